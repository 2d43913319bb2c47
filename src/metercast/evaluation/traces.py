"""The last stretch of each series' forecasts in a backtest, kept for charts."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.evaluation.metrics import MODEL, Outcome
from metercast.evaluation.schedule import Schedule
from metercast.fleet.grid import Grid

_DAYS = 7
_FEWEST_SLOTS = 90
# Which meters are worth a chart is known only at the end, so all are kept, and a large fleet gets a shorter stretch.
_MOST_CELLS = 8_000_000
_COLUMNS = ("actual", "mean", "low", "high")


class Traces:
    """Each interval holds the latest forecast that was issued for it."""

    def __init__(self, names: pl.Series, ends: NDArray[np.int64], grid: Grid, schedule: Schedule) -> None:
        """`ends` is the slot at which each series' readings end."""
        self._names, self._grid = names, grid
        self.length = min(max(_DAYS * grid.per_day, _FEWEST_SLOTS), max(_MOST_CELLS // len(names), 1))
        last_issues = schedule.issues[np.maximum(schedule.issues.searchsorted(ends) - 1, 0)]
        self._firsts = np.minimum(ends, last_issues + schedule.horizon) - self.length
        self._values = np.full((len(_COLUMNS), len(names), self.length), np.nan, np.float32)

    def add(self, issued: int, outcome: Outcome) -> None:
        places = (issued - self._firsts[outcome.rows])[:, None] + np.arange(outcome.actual.shape[1])
        series, leads = np.nonzero((places >= 0) & (places < self.length))
        if len(series):
            quantiles = outcome.quantiles[MODEL]
            columns = np.stack([outcome.actual, outcome.means[0], quantiles[0], quantiles[-1]])
            self._values[:, outcome.rows[series], places[series, leads]] = columns[:, series, leads]

    def of(self, name: str) -> pl.DataFrame:
        """`time, actual, mean, low, high` for one meter or group, from its first forecast in the stretch."""
        row = self._names.search_sorted(name)
        times = self._grid.stamps(self._firsts[row] + np.arange(self.length))
        table = pl.DataFrame(
            {"time": times, **dict(zip(_COLUMNS, self._values[:, row], strict=True))}, nan_to_null=True
        )
        return table.filter(pl.col("mean").is_not_null().cum_max())
