"""A node's running score: the forecasts that each learning step reviews, against the 7-day mean."""

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import Floats
from metercast.fleet.history import History

COLUMNS = ("slot", "forecasts", "rmse", "baseline_rmse", "coverage")
_STEPS_KEPT = 90
_BASELINE_DAYS = 7


class Scorecard:
    def __init__(self) -> None:
        self.steps: list[list[float]] = []  # rows of COLUMNS; replaced, never changed in place

    def add(self, history: History, rows: NDArray[np.int64], slots: NDArray[np.int64], forecasts: Floats) -> None:
        """Score the mean, p10 and p90 that were forecast for these readings less than a day ahead."""
        week = history.read(rows[:, None], slots[:, None] - history.per_day * np.arange(1, _BASELINE_DAYS + 1))
        days = np.isfinite(week).sum(axis=1)
        if not (known := days > 0).any():
            return
        actual, (mean, low, high) = history.read(rows[known], slots[known]), forecasts[:, known]
        baseline = np.nansum(week[known], axis=1) / days[known]
        errors = np.sqrt(np.mean(np.square([mean - actual, baseline - actual], dtype=np.float64), axis=1))
        row = [int(slots.max()) + 1, len(actual), *errors.tolist(), float(np.mean((low <= actual) & (actual <= high)))]
        self.steps = [*self.steps[1 - _STEPS_KEPT :], row]
