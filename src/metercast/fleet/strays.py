"""Holds back readings stamped far ahead of the fleet until enough others bear them out.

A stamp in 2099 and the first reading after a long outage look alike; only what follows tells them apart.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.fleet.fleet import Fleet
from metercast.fleet.history import NEVER

_JUMP_DAYS = 7
_YEAR_DAYS = 366
_MOST_HELD = 1_000_000


class Batch(NamedTuple):
    rows: NDArray[np.int64]
    slots: NDArray[np.int64]
    values: NDArray[np.float32]

    def take(self, which: NDArray[np.int64] | NDArray[np.bool_] | slice) -> "Batch":
        return Batch(self.rows[which], self.slots[which], self.values[which])

    def joined(self, other: "Batch") -> "Batch":
        rows, slots = np.append(self.rows, other.rows), np.append(self.slots, other.slots)
        return Batch(rows, slots, np.append(self.values, other.values))

    def in_time_order(self) -> "Batch":
        if (self.slots[1:] >= self.slots[:-1]).all():
            return self
        offsets = self.slots - self.slots.min()
        # NumPy sorts 16-bit keys in linear time.
        return self.take(np.argsort(offsets.astype(np.uint16) if offsets.max() < 2**16 else offsets, kind="stable"))


def no_readings() -> Batch:
    return Batch(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


class StrayGate:
    def __init__(self) -> None:
        self.frontier: int | None = None  # the newest slot let through
        self.passed = 0
        self.held = no_readings()

    def recall(self, batch: Batch, fleet: Fleet, watermark: int | None) -> NDArray[np.int64]:
        """The meters that were let years ahead, and that `batch` shows to have had a wrong clock.

        Unless they start again, all their true readings are too old.
        """
        per_day, newest = fleet.grid.per_day, fleet.history.newest
        # The very first stamps had nothing to be judged by.
        false_start = self.passed < 3 and len(batch.rows) >= 12
        now = int(batch.slots.max()) if false_start else watermark
        if now is None or self.frontier is None or self.frontier - now <= _YEAR_DAYS * per_day:
            return batch.rows[:0]
        ahead = newest > now + _YEAR_DAYS * per_day
        if not false_start:
            ahead &= np.isin(np.arange(len(newest)), batch.rows[np.abs(batch.slots - now) <= _JUMP_DAYS * per_day])
        if ahead.any():
            frontier = int(newest[~ahead].max(initial=NEVER))
            self.frontier = None if frontier == NEVER else frontier
        return np.flatnonzero(ahead)

    def admit(self, batch: Batch, fleet: Fleet) -> tuple[Batch, int]:
        """The readings to store, in time order, and how many of `batch` were not."""
        offered, waiting = len(batch.rows), len(self.held.rows)
        batch = (self.held.joined(batch) if waiting else batch).in_time_order()
        slots = batch.slots
        if not len(slots):
            return batch, 0
        jump = _JUMP_DAYS * fleet.grid.per_day
        behind = 0 if self.frontier is None else int(np.searchsorted(slots, self.frontier, "right"))
        ahead = np.diff(slots[behind:], prepend=slots[0] if self.frontier is None else self.frontier)
        starts = (behind + np.flatnonzero(ahead > jump)).tolist()
        keep = np.ones(len(slots), np.bool_)
        end = starts[0] if starts else len(slots)
        # With nothing before it, a stray in 1970 shows by how little there is of it.
        if self.frontier is None and starts and slots[end] - slots[0] > 52 * jump and slots[end - 1] - slots[0] < 2:
            keep[:end] = end >= len(slots) - end
        newest = int(slots[end - 1]) if end and keep[0] else self.frontier
        newest = newest if self.frontier is None or newest is None else max(newest, self.frontier)
        for first, last in zip(starts, [*starts[1:], len(slots)], strict=False):
            before = self.passed + int(keep[:first].sum())
            island = batch.take(slice(first, last))
            if newest is None or last - first > before or _borne_out(island, newest, fleet):
                newest, end = int(slots[last - 1]), last
            else:
                keep[first:last] = False
        self.frontier = newest
        self.held = batch.take(np.arange(end, min(end + _MOST_HELD, len(slots))))
        admitted = batch if keep.all() else batch.take(keep)
        self.passed += len(admitted.rows)
        return admitted, min(offered, max(offered - len(admitted.rows), 0))


def _borne_out(island: Batch, newest: int, fleet: Fleet) -> bool:
    """Within a year, a week of readings will do, or three intervals from two meters. Beyond it, a week from two."""
    intervals, per_day = len(np.unique(island.slots)), fleet.grid.per_day
    week, shared = intervals >= _JUMP_DAYS * per_day, len(np.unique(island.rows)) >= min(len(fleet.roster), 2)
    if island.slots[0] - newest <= _YEAR_DAYS * per_day:
        return week or (intervals >= 3 and shared)
    return week and (shared or len(fleet.roster) == 2)  # of two meters, neither outvotes the other
