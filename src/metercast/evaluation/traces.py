"""The last stretch of a backtest's forecasts, kept for charts."""

import numpy as np
import polars as pl

from metercast.evaluation.actuals import Actuals
from metercast.evaluation.metrics import MODEL, Outcome
from metercast.evaluation.schedule import Schedule

_DAYS = 7
_FEWEST_SLOTS = 90
# Which meters are worth a chart is known only at the end, so all are kept, and a large fleet gets a shorter stretch.
_MOST_CELLS = 8_000_000
_COLUMNS = ("actual", "mean", "low", "high")


class Traces:
    """Each interval holds the latest forecast that was issued for it."""

    def __init__(self, names: pl.Series, actuals: Actuals, schedule: Schedule) -> None:
        end = min(actuals.end, int(schedule.issues[-1]) + schedule.horizon)
        length = min(max(_DAYS * actuals.grid.per_day, _FEWEST_SLOTS), max(_MOST_CELLS // len(names), 1))
        self._first = max(end - length, int(schedule.issues[0]))
        self._names = names
        self._times = actuals.grid.stamps(np.arange(self._first, end))
        self._values = np.full((len(_COLUMNS), len(names), len(self._times)), np.nan, np.float32)

    def add(self, issued: int, outcome: Outcome) -> None:
        offset = issued - self._first
        first, end = max(offset, 0), min(offset + outcome.actual.shape[1], len(self._times))
        if first < end:
            quantiles = outcome.quantiles[MODEL]
            columns = np.stack([outcome.actual, outcome.means[0], quantiles[0], quantiles[-1]])
            self._values[:, outcome.rows, first:end] = columns[:, :, first - offset : end - offset]

    def of(self, name: str) -> pl.DataFrame:
        """`time, actual, mean, low, high` for one meter or group."""
        values = self._values[:, self._names.search_sorted(name)]
        return pl.DataFrame({"time": self._times, **dict(zip(_COLUMNS, values, strict=True))}, nan_to_null=True)
