"""Each meter's last six weeks of readings, in a ring.

A reading is one write to its own cell and every feature is derived from the ring on demand, so the
order in which readings arrive cannot matter.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.fleet.roster import grown

HISTORY_DAYS = 42
NEVER = -(2**60)
ACCEPTED, CORRECTED, DUPLICATE, TOO_OLD = range(4)


class History:
    def __init__(self, per_day: int) -> None:
        self.per_day = per_day
        self.values = np.empty((0, HISTORY_DAYS * per_day), np.float32)  # NaN is a gap
        self.newest = np.empty(0, np.int64)

    @classmethod
    def holding(cls, values: NDArray[np.float32], newest: int, per_day: int) -> Self:
        """A history of the series in `values`, whose last column is at slot `newest`."""
        history = cls(per_day)
        history.values, history.newest = np.roll(values, newest + 1, axis=1), np.full(len(values), newest)
        return history

    def reserve(self, meters: int) -> None:
        self.values = grown(self.values, meters, np.nan)
        self.newest = grown(self.newest, meters, NEVER)

    def write(
        self,
        rows: NDArray[np.int64],
        slots: NDArray[np.int64],
        values: NDArray[np.float32],
        counts: NDArray[np.int64],
        quota: int,
        last_slot: int,
    ) -> tuple[int, int]:
        """Store readings, adding to `counts`, until `quota` are new and the slot of the last new one is complete.

        Returns how many were dealt with, and the slot of the last new one.
        """
        return _write(self.values, self.newest, rows, slots, values, counts, quota, last_slot)

    def read(self, rows: NDArray[np.int64], slots: NDArray[np.int64]) -> NDArray[np.float32]:
        """The readings at `rows` and `slots`, which broadcast, with NaN for those not held."""
        length = self.values.shape[1]
        age = self.newest[rows] - slots
        return np.where((age >= 0) & (age < length), self.values[rows, slots % length], np.float32(np.nan))

    def ends_by(self, rows: NDArray[np.int64], slots: NDArray[np.int64] | int) -> NDArray[np.int64]:
        """Where each meter's last reading before its slot ends, or NEVER."""
        ends = np.full(len(rows), slots)
        _ends_by(self.values, self.newest, rows, ends)
        return ends

    def blank(self, rows: NDArray[np.int64], first: int, end: int) -> None:
        length = self.values.shape[1]
        for part in np.array_split(rows, len(rows) // 1024 + 1):
            newest = self.newest[part, None]
            slots = newest - (newest - np.arange(length)) % length
            self.values[part] = np.where((slots >= first) & (slots < end), np.nan, self.values[part])

    def erase(self, rows: NDArray[np.int64]) -> None:
        self.newest[rows] = NEVER
        self.values[rows] = np.nan


class FrozenHistory:
    """A history as it stood, read while it goes on being written. Only the cells written over are copied."""

    def __init__(self, history: History) -> None:
        self._history, self._kept_until = history, history.newest.copy()
        self._kept: list[tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]] = []

    def keep(self, rows: NDArray[np.int64], slots: NDArray[np.int64]) -> None:
        """Call this before writing these readings. Writing also clears the cells that a meter skips."""
        until, values = self._kept_until, self._history.values
        rows, slots = rows[rows < len(until)], slots[rows < len(until)]
        behind, moved = slots <= until[rows], np.unique(rows)
        starts = until[moved] + 1
        np.maximum.at(until, rows, slots)
        counts = np.minimum(until[moved] + 1 - starts, values.shape[1])
        ahead = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        rows, cells = (
            np.append(rows[behind], np.repeat(moved, counts)),
            np.append(slots[behind], ahead) % values.shape[1],
        )
        self._kept.append((rows, cells, values[rows, cells]))

    def values(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """The rings of `rows`."""
        rings = self._history.values.take(rows, axis=0)
        places = np.full(len(self._kept_until), -1)
        places[rows] = np.arange(len(rows))
        # The list is read after the copy, so it covers every write that the copy saw. The earliest entry wins.
        for kept_rows, cells, values in self._kept[::-1]:
            mine = np.flatnonzero(places[kept_rows] >= 0)
            rings[places[kept_rows[mine]], cells[mine]] = values[mine]
        return rings


@kernel
def _write(
    ring: NDArray[np.float32],
    newest: NDArray[np.int64],
    rows: NDArray[np.int64],
    slots: NDArray[np.int64],
    values: NDArray[np.float32],
    counts: NDArray[np.int64],
    quota: int,
    last_slot: int,
) -> tuple[int, int]:
    length = ring.shape[1]
    for i in range(len(rows)):
        row, slot = rows[i], slots[i]
        if quota <= 0 and slot != last_slot:
            return i, last_slot
        if slot <= newest[row] - length:
            counts[TOO_OLD] += 1
            continue
        if slot > newest[row]:
            if newest[row] != NEVER:
                for skipped in range(max(newest[row] + 1, slot - length), slot):
                    ring[row, skipped % length] = np.nan
            outcome = ACCEPTED
        else:
            held = ring[row, slot % length]
            outcome = ACCEPTED if held != held else DUPLICATE if held == values[i] else CORRECTED
        ring[row, slot % length] = values[i]
        newest[row] = max(newest[row], slot)  # last, for the sake of threads that are reading
        counts[outcome] += 1
        if outcome == ACCEPTED:
            quota -= 1
            last_slot = slot
    return len(rows), last_slot


@kernel
def _ends_by(
    ring: NDArray[np.float32], newest: NDArray[np.int64], rows: NDArray[np.int64], ends: NDArray[np.int64]
) -> None:
    length = ring.shape[1]
    for i in range(len(rows)):
        end, ends[i] = ends[i], NEVER
        for slot in range(min(newest[rows[i]], end - 1), newest[rows[i]] - length, -1):
            value = ring[rows[i], slot % length]
            if value == value:
                ends[i] = slot + 1
                break
