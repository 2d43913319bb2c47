"""Meter ids, and the row that each one has in the fleet's arrays."""

import hashlib
import secrets
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast._jit import kernel


def grown(array: NDArray[Any], rows: int, fill: float) -> NDArray[Any]:
    """`array` with room for at least `rows` rows, the new ones set to `fill`."""
    held = len(array)
    if rows <= held:
        return array
    # A little spare room keeps joining meters cheap, and resizing in place avoids a second copy of a large fleet.
    shape = (max(rows, held + held // 32), *array.shape[1:])
    if not array.flags.owndata:
        array = array.copy()
    array.resize(shape, refcheck=False)
    array[held:] = fill
    return array


def stable_keys(names: pl.Series) -> NDArray[np.uint64]:
    """A hash of each id that is the same on every machine and in every release."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "<u8")


class Roster:
    """Finds rows through a hash table of its own, so that a lookup costs the same in any size of fleet."""

    def __init__(self) -> None:
        self.names = pl.Series("meter", [], pl.String)
        self.keys = np.empty(0, np.uint64)
        # Ids are told apart by a 64-bit hash. A secret seed keeps anyone from choosing two that collide.
        self._seed = secrets.randbits(63)
        self._table = np.zeros((16, 2), np.int64)  # hash, row + 1
        self._by_name: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def find(self, names: pl.Series) -> NDArray[np.int64]:
        """The row of each id, or -1."""
        return self._probe(names, insert=False)

    def enrol(self, names: pl.Series) -> NDArray[np.int64]:
        """The row of each id, with new ids given the next rows."""
        rows = self.find(names)
        absent = np.flatnonzero(rows < 0)
        if len(absent):
            strangers = names.gather(absent)
            self._add(strangers.unique(maintain_order=True))
            rows[absent] = self.find(strangers)
        return rows

    def by_name(self) -> NDArray[np.int64]:
        if self._by_name is None:
            self._by_name = self.names.arg_sort().to_numpy().astype(np.int64)
        return self._by_name

    def _add(self, names: pl.Series) -> None:
        first = len(self)
        # A fresh copy, or the ids would keep alive the buffers of the table that they came in.
        self.names = pl.concat([self.names, pl.Series("meter", names.to_list(), pl.String)], rechunk=True)
        self.keys = np.concatenate([self.keys, stable_keys(names)])
        self._by_name = None
        if 2 * len(self) > len(self._table):
            self._table = np.zeros((2 << len(self).bit_length(), 2), np.int64)
            names, first = self.names, 0
        self._probe(names, insert=True, first=first)

    def _probe(self, names: pl.Series, insert: bool, first: int = 0) -> NDArray[np.int64]:
        rows = names.hash(self._seed).to_numpy(writable=True).view(np.int64)
        _probe(self._table, rows, first if insert else -1)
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
        hashes[i] = table[place, 1] - 1
