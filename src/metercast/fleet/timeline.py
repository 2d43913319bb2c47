"""A stretch of the grid laid out by the local clock, with its calendar."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from metercast.fleet.calendar import Calendar
from metercast.fleet.grid import Grid


class Timeline(NamedTuple):
    """Positions count local clock slots, so that a day is always `per_day` positions, even across a clock change."""

    first_slot: int
    first_clock_slot: int
    positions: NDArray[np.int64]  # of each slot from `first_slot` on
    slots: NDArray[np.int64]  # at each position; a skipped hour repeats the slot before it
    starts: NDArray[np.int64]  # the time of each position
    days: NDArray[np.float32]  # the calendar's rows at each position

    @classmethod
    def over(cls, grid: Grid, calendar: Calendar, first: int, end: int) -> Self:
        clock = grid.clock_slots(first, end)
        every = np.arange(clock[0], clock[-1] + 1)
        found = np.searchsorted(clock, every)
        slots = first + found - (clock[found] != every)
        day = every // grid.per_day
        days = calendar.days(int(day[0]), int(day[-1]) + 1)[:, day - day[0]]
        return cls(first, int(clock[0]), clock - clock[0], slots, grid.starts(slots), np.ascontiguousarray(days))

    def position(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.positions[slots - self.first_slot]

    def cut(self, first: int, end: int) -> Self:
        """The part from slot `first` to slot `end`."""
        positions = self.positions[first - self.first_slot : end - self.first_slot]
        part = slice(positions[0], positions[-1] + 1)
        days = np.ascontiguousarray(self.days[:, part])
        clock_slot = self.first_clock_slot + int(positions[0])
        return type(self)(first, clock_slot, positions - positions[0], self.slots[part], self.starts[part], days)
