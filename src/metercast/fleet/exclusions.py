"""Periods that the user keeps out of learning."""

from typing import NamedTuple

import numpy as np
import polars as pl

from metercast.fleet.fleet import Fleet
from metercast.fleet.grid import Grid
from metercast.fleet.strays import Batch


class Exclusion(NamedTuple):
    start: int  # microseconds since 1970
    end: int
    meters: list[str] | None  # None is the whole fleet

    def slots(self, grid: Grid) -> tuple[int, int]:
        """The first slot that overlaps the period, and the one after the last."""
        return grid.slot(self.start), grid.slot(self.end - 1) + 1

    def blank(self, fleet: Fleet) -> None:
        """Drop the period from the history already held."""
        roster = fleet.roster
        rows = np.arange(len(roster)) if self.meters is None else roster.find(pl.Series(self.meters, dtype=pl.String))
        fleet.history.blank(rows[rows >= 0], *self.slots(fleet.grid))

    def screen(self, fleet: Fleet, batch: Batch) -> Batch:
        """The readings outside the period. Those inside still move the watermark."""
        first, end = self.slots(fleet.grid)
        inside = (batch.slots >= first) & (batch.slots < end)
        if not inside.any():
            return batch
        if self.meters is not None:
            inside &= np.isin(batch.rows, fleet.roster.find(pl.Series(self.meters, dtype=pl.String)))
        np.maximum.at(fleet.excluded_until, batch.rows[inside], batch.slots[inside] + 1)
        return batch.take(~inside)
