"""The instance queue and the two replay buffers, as three regions of one table so that training copies nothing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


@dataclass
class _Region:
    start: int
    capacity: int
    size: int = 0

    @property
    def filled(self) -> slice:
        return slice(self.start, self.start + self.size)


class Instances:
    """Bounded storage. The system gives memory only to the rows that get written.

    The queue (Eq. 4) is in order of arrival and starts at row 0. The recent buffer overwrites at random, so an
    instance's chance of still being there falls exponentially. The old buffer is a uniform sample of all that came.
    """

    def __init__(self, shape: tuple[int, ...], queue: int, recent: int, old: int, random: np.random.Generator) -> None:
        rows = queue + recent + old
        self.x = np.zeros((rows, *shape), np.float32)
        self.y = np.zeros(rows, np.float32)
        self._owners = np.zeros(rows, np.uint64)
        self._arrivals = np.zeros(rows)
        self._columns: dict[str, NDArray[Any]] = {
            "x": self.x,
            "y": self.y,
            "owners": self._owners,
            "arrivals": self._arrivals,
        }
        self.queue = _Region(0, queue)
        self.recent = _Region(queue, recent)
        self.old = _Region(queue + recent, old)
        self._regions = {"queue": self.queue, "recent": self.recent, "old": self.old}
        self._retired = 0
        self._random = random

    @staticmethod
    def row_bytes(shape: tuple[int, ...]) -> int:
        return 4 * math.prod(shape) + 4 + 8 + 8

    @property
    def arrivals(self) -> NDArray[np.float64]:
        """When each queued instance came, oldest first."""
        return self._arrivals[self.queue.filled]

    def enqueue(self, *columns: NDArray[Any]) -> None:
        """Queue x, y, owners and arrivals. What does not fit is left out at random, from old and new alike."""
        queue = self.queue
        if (total := queue.size + len(columns[0])) > queue.capacity:
            keep = np.zeros(total, bool)
            # The oldest stays, because the longest wait is counted from it.
            keep[0] = True
            keep[1 + self._random.choice(total - 1, queue.capacity - 1, replace=False, shuffle=False)] = True
            columns = tuple(column[keep[queue.size :]] for column in columns)
            self._keep(queue, keep[: queue.size])
        rows = slice(queue.size, queue.size + len(columns[0]))
        for stored, column in zip(self._columns.values(), columns, strict=True):
            stored[rows] = column
        queue.size = rows.stop

    def remember(self, count: int, recent: float, old: float) -> None:
        """Copy the oldest ``count`` queued instances to the replay buffers, which may grow to the sizes given."""
        self._retired += count
        self._admit(self.recent, count, recent, seen=0)
        self._admit(self.old, count, old, seen=self._retired)

    def _admit(self, region: _Region, count: int, size: float, seen: int) -> None:
        """Append while there is room. Then each instance replaces one at random, with a chance of size/seen."""
        appended = min(count, max(0, math.ceil(min(size, region.capacity)) - region.size))
        end = region.start + region.size
        if appended:
            self._copy(slice(0, appended), slice(end, end + appended))
            region.size += appended
        if appended < count and region.size:
            slots = self._draw(max(seen, region.size), count - appended)
            (admitted,) = np.nonzero(slots < region.size)
            self._copy(appended + admitted, region.start + slots[admitted])

    def dequeue(self, count: int) -> None:
        self._copy(slice(count, self.queue.size), slice(0, self.queue.size - count))
        self.queue.size -= count

    def sample(self, region: _Region, count: int) -> Rows:
        return region.start + self._draw(region.size, count)

    def passes(self, start: int, size: int, count: int) -> Rows:
        """``count`` rows from ``size`` consecutive ones, each used as evenly as can be."""
        return start + np.resize(self._random.permutation(size), count)

    def forget(self, owner: int) -> None:
        for region in self._regions.values():
            self._keep(region, self._owners[region.filled] != np.uint64(owner))

    def _draw(self, below: int, count: int) -> Rows:
        # For small counts this is several times quicker than Generator.integers.
        return (self._random.random(count) * below).astype(np.int64)

    def _copy(self, source: slice | Rows, target: slice | Rows) -> None:
        for column in self._columns.values():
            column[target] = column[source]

    def _keep(self, region: _Region, keep: NDArray[np.bool_]) -> None:
        rows = region.start + np.flatnonzero(keep)
        region.size = len(rows)
        self._copy(rows, region.filled)

    def state(self) -> tuple[int, dict[str, NDArray[Any]]]:
        """The count of instances ever remembered, and views of the filled rows."""
        return self._retired, {
            f"{name}.{field}": column[region.filled]
            for name, region in self._regions.items()
            for field, column in self._columns.items()
        }

    def restore(self, retired: int, arrays: dict[str, NDArray[Any]]) -> None:
        self._retired = retired
        for name, region in self._regions.items():
            region.size = min(len(arrays[f"{name}.y"]), region.capacity)
            for field, column in self._columns.items():
                column[region.filled] = arrays[f"{name}.{field}"][: region.size]
