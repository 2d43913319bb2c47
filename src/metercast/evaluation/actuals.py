"""The readings that a backtest replays and scores against, in time order on their grid."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.errors import InputError
from metercast.fleet.calendar import Calendar
from metercast.fleet.fleet import Fleet
from metercast.fleet.grid import Grid
from metercast.fleet.strays import Batch, StrayGate
from metercast.fleet.weather import Weather
from metercast.forecaster.intake import Intake, to_batch, valid_rows
from metercast.readings.zones import is_zoned

_GRID_SAMPLE = 100_000


@dataclass(frozen=True)
class Actuals:
    """A reading's row is its meter's place in `meters`, which is sorted."""

    grid: Grid
    meters: pl.Series
    readings: Batch

    @classmethod
    def of(cls, table: pl.DataFrame, interval: timedelta, timezone: str | None) -> Self:
        """Sets aside what a Forecaster would, so that it is neither scored nor taken for the start or the end."""
        intake = Intake()
        table = valid_rows(table, intake)
        if table.is_empty():
            raise InputError("there are no readings to replay; give a table with a meter, time and value in each row")
        times = table["time"].to_physical().gather_every(len(table) // _GRID_SAMPLE + 1).to_numpy()
        fleet = Fleet(Grid.through(times, interval, timezone, is_zoned(table["time"])), Calendar(None), Weather())
        batch = to_batch(table, fleet.grid, fleet.roster, lambda meters: None, intake)
        batch, strays = StrayGate().admit(batch, fleet)
        intake.stray += strays
        intake.warn()
        order = fleet.roster.by_name()
        return cls(fleet.grid, fleet.roster.names.gather(order), batch._replace(rows=np.argsort(order)[batch.rows]))

    @property
    def first(self) -> int:
        return int(self.readings.slots[0])

    @property
    def end(self) -> int:
        return int(self.readings.slots[-1]) + 1

    def ends(self) -> NDArray[np.int64]:
        """The slot at which each meter's readings end."""
        ends = np.full(len(self.meters), self.first, np.int64)
        ends[self.readings.rows] = self.readings.slots + 1
        return ends

    def between(self, first: int, end: int) -> Batch:
        return self.readings.take(slice(*self.readings.slots.searchsorted((first, end))))

    def window(self, first: int, end: int) -> NDArray[np.float32]:
        """Slots `first` to `end` as (meter, slot), with NaN for a gap."""
        window = np.full((len(self.meters), end - first), np.nan, np.float32)
        rows, slots, values = self.between(first, end)
        window[rows, slots - first] = values
        return window

    def table(self, batch: Batch) -> pl.DataFrame:
        meters = self.meters.gather(batch.rows)
        return pl.DataFrame({"meter": meters, "time": self.grid.stamps(batch.slots), "value": batch.values})
