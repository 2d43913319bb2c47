"""Meter ids, and the row that each one has in the fleet's arrays."""

import hashlib
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast._jit import kernel


def grown(array: NDArray[Any], rows: int, fill: float) -> NDArray[Any]:
    """`array` with at least `rows` rows, the new ones set to `fill`. It stays valid for a thread that is reading it."""
    held, buffer = len(array), array.base
    if rows <= held:
        return array
    if not isinstance(buffer, _Buffer) or len(buffer) < rows:
        # Spare rows take no memory until they are written, and spare a growing fleet most copies.
        buffer = _Buffer((rows + rows // 2, *array.shape[1:]), array.dtype)
        buffer[:held] = array
    buffer[held:rows] = fill
    return np.ndarray((rows, *array.shape[1:]), array.dtype, buffer)


class _Buffer(np.ndarray[Any, Any]):
    """Marks memory that `grown` made, whose further rows are free to use."""


def stable_keys(names: pl.Series) -> NDArray[np.uint64]:
    """A hash of each id that is the same on every machine and in every release."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "<u8")


class Roster:
    """Finds rows through a hash table of its own, so that a lookup costs the same in any size of fleet.

    Other threads may look up ids while one enrols them: a row is found only once everything about it is in place.
    """

    def __init__(self) -> None:
        self.names = pl.Series("meter", [], pl.String)
        self.keys = np.empty(0, np.uint64)
        # Ids are told apart by a 64-bit hash. A secret seed keeps anyone from choosing two that collide.
        self._seed = secrets.randbits(63)
        self._table = np.zeros((16, 2), np.int64)  # hash, row + 1
        self._sorted = self.names, np.empty(0, np.int64)
        self.retired: list[int] = []  # the rows of meters that were forgotten

    def __len__(self) -> int:
        return len(self.names)

    def find(self, names: pl.Series) -> NDArray[np.int64]:
        """The row of each id, or -1."""
        return self._probe(self._table, names, -1)

    def enrol(self, names: pl.Series, reserve: Callable[[int], object] = int) -> NDArray[np.int64]:
        """The row of each id, with new ids given the next rows. `reserve` is told the new count first."""
        rows = self.find(names)
        absent = np.flatnonzero(rows < 0)
        if len(absent):
            strangers = names.gather(absent)
            new = strangers.unique(maintain_order=True)
            reserve(len(self) + len(new))
            self._add(new)
            rows[absent] = self.find(strangers)
        return rows

    def retire(self, rows: NDArray[np.int64]) -> None:
        """Take the ids off some rows. One that comes again gets a new row."""
        self.names = self.names.clone().scatter(rows, [f"\0{secrets.token_hex(8)}" for _ in rows])
        self.retired += rows.tolist()
        self._rebuild()

    def by_name(self) -> NDArray[np.int64]:
        names, (sorted_names, order) = self.names, self._sorted
        if sorted_names is not names:
            order = names.arg_sort().to_numpy().astype(np.int64)
            self._sorted = names, order
        return order

    def _add(self, names: pl.Series) -> None:
        first = len(self)
        self.keys = grown(self.keys, first + len(names), 0)
        self.keys[first:] = stable_keys(names)
        # A fresh copy, or the ids would keep alive the buffers of the table that they came in.
        self.names = pl.concat([self.names, pl.Series("meter", names.to_list(), pl.String)], rechunk=True)
        if 2 * len(self) > len(self._table):
            self._rebuild()
        else:
            self._probe(self._table, names, first)

    def _rebuild(self) -> None:
        table = np.zeros((2 << len(self).bit_length(), 2), np.int64)
        self._probe(table, self.names, 0)
        self._table = table

    def _probe(self, table: NDArray[np.int64], names: pl.Series, first_new: int) -> NDArray[np.int64]:
        rows = names.hash(self._seed).to_numpy(writable=True).view(np.int64)
        _probe(table, rows, first_new)
        return rows


@kernel
def _probe(table: NDArray[np.int64], hashes: NDArray[np.int64], first_new: int) -> None:
    """Replace each hash by its row. With `first_new` at zero or above, enter them as rows from there on."""
    mask = len(table) - 1
    for i in range(len(hashes)):
        place = (hashes[i] >> 20) & mask
        while table[place, 1] != 0 and table[place, 0] != hashes[i]:
            place = (place + 1) & mask
        if first_new >= 0:
            table[place, 0] = hashes[i]
            table[place, 1] = first_new + i + 1
        # Another thread may just have filled the empty place at which the search ended.
        row = table[place, 1] - 1
        hashes[i] = row if table[place, 0] == hashes[i] else -1
