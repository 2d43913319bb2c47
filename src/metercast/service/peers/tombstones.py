"""Deletions and their undoing, shared by all nodes. They name no meter, and the later verdict on one wins."""

from collections.abc import Iterable

import numpy as np

from metercast.resilience import wire
from metercast.service.peers.messages import column
from metercast.service.peers.shelf import Shelf

Verdicts = dict[int, tuple[int, bool]]  # by a meter's key: when, and whether it is deleted


class Tombstones:
    """Changed by the node's writer alone."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        _, arrays = shelf.get()
        self.verdicts = from_arrays(arrays) if arrays else {}  # replaced, never changed in place

    def deleted(self) -> set[int]:
        return {key for key, (_, deleted) in self.verdicts.items() if deleted}

    def decide(self, keys: Iterable[int], deleted: bool, now: int) -> None:
        """A verdict here outranks the one that it changes, whatever the clocks say."""
        before = {key: self.verdicts.get(key, (0, not deleted)) for key in keys}
        self.merge({key: (max(now, at + 1), deleted) for key, (at, was) in before.items() if was != deleted})

    def merge(self, others: Verdicts) -> None:
        if newer := {key: verdict for key, verdict in others.items() if verdict > self.verdicts.get(key, (0, False))}:
            merged = self.verdicts | newer
            self._shelf.put(lambda: ({}, to_arrays(merged)))
            self.verdicts = merged


def to_arrays(verdicts: Verdicts) -> wire.Arrays:
    at, deleted = np.array(list(verdicts.values()), np.int64).reshape(-1, 2).T
    return {"keys": np.fromiter(verdicts, np.uint64), "at": at, "deleted": deleted.astype(np.bool_)}


def from_arrays(arrays: wire.Arrays) -> Verdicts:
    count, kinds = np.size(arrays.get("keys", ())), {"keys": np.uint64, "at": np.int64, "deleted": np.bool_}
    keys, at, deleted = (column(arrays, name, kind, count).tolist() for name, kind in kinds.items())
    return dict(zip(keys, zip(at, deleted, strict=True), strict=True))
