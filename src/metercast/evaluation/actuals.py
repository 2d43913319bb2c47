"""The readings that a backtest replays and scores against, in time order on their grid."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.errors import InputError
from metercast.fleet.grid import Grid
from metercast.fleet.strays import Batch, StrayGate
from metercast.readings import format_duration


@dataclass(frozen=True)
class Actuals:
    """A reading's row is its meter's place in `meters`, which is sorted."""

    grid: Grid
    meters: pl.Series
    readings: Batch

    @classmethod
    def of(cls, table: pl.DataFrame, interval: timedelta, timezone: str | None) -> Self:
        """Sets aside what a Forecaster would, so that it is neither scored nor taken for the start or the end."""
        usable = table.with_columns(pl.col("value").cast(pl.Float32)).drop_nulls().filter(pl.col("value").is_finite())
        if usable.is_empty():
            raise InputError("there are no readings to replay; give a table with a meter, time and value in each row")
        times = usable["time"].to_physical().to_numpy()
        grid = Grid.through(times, interval, timezone, zoned=usable["time"].dtype != pl.Datetime("us"))
        meters = usable["meter"].unique().sort()
        rows = usable["meter"].cast(pl.Enum(meters)).to_physical().cast(pl.Int64).to_numpy()
        slots, on_grid = grid.slots(times)
        batch = Batch(rows, slots, usable["value"].to_numpy())
        readings, stray = StrayGate(grid.per_day).admit(batch if on_grid.all() else batch.take(on_grid), len(meters))
        reasons = {
            "with no meter, time or finite value": len(table) - len(usable),
            f"stamped off the {format_duration(interval)} grid": int((~on_grid).sum()),
            "stamped far from all the others": stray,
        }
        if any(reasons.values()):
            counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
            logging.getLogger("metercast").warning("Readings left out of the backtest: %s.", counts)
        return cls(grid, meters, readings)

    @property
    def first(self) -> int:
        return int(self.readings.slots[0])

    @property
    def end(self) -> int:
        return int(self.readings.slots[-1]) + 1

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
