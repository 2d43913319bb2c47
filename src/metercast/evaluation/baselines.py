"""The plain forecasts that a model has to beat."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BASELINES = ("persistence", "yesterday", "last_week", "mean_7d")
LOOK_BACK_DAYS = 7


class Baselines(NamedTuple):
    means: NDArray[np.float32]  # (baseline, meter, lead)
    quantiles: NDArray[np.float32]  # (level, meter, lead), of the days behind the 7-day mean


def baselines(
    week: NDArray[np.float32], latest: NDArray[np.float32], ahead: NDArray[np.int64], levels: NDArray[np.float64]
) -> Baselines:
    """Forecasts for the slots `ahead` of the end of `week`, the last seven known days as (meter, slot).

    `latest` is each meter's last known reading. A baseline whose reading is missing takes the 7-day mean,
    and that takes `latest`, so all are scored on every interval.
    """
    per_day = week.shape[1] // LOOK_BACK_DAYS
    days = week.reshape(len(week), LOOK_BACK_DAYS, per_day).transpose(1, 0, 2)[:, :, ahead % per_day]
    present = ~np.isnan(days)
    count = present.sum(axis=0)
    persistence = np.broadcast_to(latest[:, None], count.shape)
    total = np.where(present, days, 0).sum(axis=0, dtype=np.float64)
    mean = np.where(count > 0, total / np.maximum(count, 1), persistence).astype(np.float32)
    means = np.stack([persistence, days[-1], week[:, ahead % week.shape[1]], mean])

    # The k-th of n ordered values estimates the quantile k / (n + 1).
    sizes = np.arange(LOOK_BACK_DAYS + 1)
    ranks = np.clip(np.round(levels[:, None] * (sizes + 1)), 1, np.maximum(sizes, 1)).astype(np.intp) - 1
    quantiles = np.take_along_axis(np.sort(days, axis=0), ranks[:, count], axis=0)
    return Baselines(np.where(np.isnan(means), mean, means), np.where(count > 0, quantiles, mean))
