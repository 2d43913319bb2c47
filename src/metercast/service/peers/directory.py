"""Which node owns each meter."""

import threading
import time

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.errors import StateError
from metercast.forecaster.live import LiveForecaster
from metercast.service.peers.messages import Entries, Terms
from metercast.service.peers.peer import Peer
from metercast.service.peers.share import NO_CLAIM, OwnShare, Rows, Share
from metercast.service.peers.shelf import Contents, Shelf

_HOLD = 30_000_000  # microseconds for which a partition's holder keeps a meter against another holder


def now() -> int:
    return time.time_ns() // 1000


class Directory:
    """A claim's rank is when the node first received the meter. A Kafka partition's holder outranks them all."""

    def __init__(self, name: str, forecaster: LiveForecaster, profiles: bool, shelf: Shelf) -> None:
        self.name, self._forecaster, self._profiles = name, forecaster, profiles
        self.lock = threading.RLock()
        self.own, self._shelf = OwnShare(), shelf
        self.own.restore(shelf.get()[1])
        self.peers: dict[str, Peer] = {}  # replaced, never changed in place
        self.deliveries = 0
        self.contested = True  # whether a claim has been made since `lost` was last asked

    def foreign(self, meters: pl.Series) -> list[tuple[Peer, NDArray[np.bool_]]]:
        """Each other node that owns some of `meters`, and which. A meter that this node claims counts as its own."""
        with self.lock:
            unclaimed = self.own.ranks_of(meters) == NO_CLAIM
            if not (self.peers and unclaimed.any()):
                return []
            peers, ranks = self._claims(meters)
        winners = np.where(unclaimed & (ranks.min(axis=0) != NO_CLAIM), ranks.argmin(axis=0), -1)
        return [(peer, winners == number) for number, peer in enumerate(peers) if (winners == number).any()]

    def owner(self, meter: str) -> Peer | None:
        return next((peer for peer, _ in self.foreign(pl.Series([meter]))), None)

    def own_rows(self, meters: pl.Series) -> Rows | None:
        """The rows of `meters` if this node claims them all, as it nearly always does."""
        with self.lock:
            rows = self.own.roster.find(meters)
            return None if (self.own.ranks[rows] == NO_CLAIM).any() else rows

    def count(self, rows: Rows) -> None:
        """Note that a reading has been stored for each of these rows."""
        with self.lock:
            np.subtract.at(self.own.until_due, rows, 1)
            self.deliveries += 1

    def unclaimed(self, meters: pl.Series) -> pl.Series:
        with self.lock:
            return meters.filter(self.own.ranks_of(meters) == NO_CLAIM)

    def claim(self, meters: pl.Series, rank: int | NDArray[np.int64]) -> None:
        engine = self._forecaster.engine
        assert engine is not None
        calendar, country = engine.fleet.calendar, self._forecaster.settings.country
        terms = Terms(grid=engine.fleet.grid, country=country, closed=sorted(calendar.closed), profiles=self._profiles)
        with self.lock:
            rows = self.own.enrol(meters, terms)
            self.own.ranks[rows], self.contested = rank, True

    def may_take(self, peer: Peer, meters: pl.Series) -> NDArray[np.bool_]:
        """Which of a live peer's meters may pass to their partition's holder. Unkeyed ones must not go to and fro."""
        with self.lock:
            return peer.share.ranks_of(meters) > _HOLD - now()

    def own_entries(self, rows: Rows) -> Entries:
        engine = self._forecaster.engine
        return self.own.entries(rows)._replace(watermark=engine.watermark if engine else None)

    def absorb(self, peer: Peer, entries: Entries) -> None:
        with self.lock:
            self.contested |= bool((peer.share.ranks_of(entries.meters) != entries.ranks).any())
            peer.share.absorb(entries)

    def lost(self) -> list[tuple[Peer, Rows]]:
        """Each node with a better claim on some of this node's meters, and their rows here."""
        with self.lock:
            rows = self.own.claimed()
            if not (self.peers and len(rows)):
                return []
            peers, ranks = self._claims(self.own.roster.names.gather(rows))
            own, best, winners = self.own.ranks[rows], ranks.min(axis=0), ranks.argmin(axis=0)
        first = np.array([peer.name < self.name for peer in peers])[winners]
        winners[(best > own) | ((best == own) & ~first)] = -1
        return [(peer, rows[winners == number]) for number, peer in enumerate(peers) if (winners == number).any()]

    def shares(self) -> list[Share]:
        return [self.own, *(peer.share for peer in self.peers.values())]

    def named(self, keys: NDArray[np.uint64]) -> pl.Series:
        """The ids that any node has claimed, among those with these keys."""
        with self.lock:
            rosters = [share.roster for share in self.shares()]
            rows = [np.setdiff1d(np.flatnonzero(np.isin(each.keys, keys)), each.retired) for each in rosters]
            return pl.concat([each.names.gather(some) for each, some in zip(rosters, rows, strict=True)]).unique()

    def save(self) -> None:
        """Write down every share that has changed."""
        if self.own.unsaved:
            self._save(self._shelf, {}, self.own)
        for peer in self.peers.values():
            if peer.share.unsaved:
                self.save_peer(peer)

    def save_peer(self, peer: Peer) -> None:
        assert peer.heartbeat is not None
        self._save(peer.shelf, {"url": peer.url, "heartbeat": peer.heartbeat.model_dump()}, peer.share)

    def _save(self, shelf: Shelf, values: dict[str, object], share: Share) -> None:
        def contents() -> Contents:
            with self.lock:
                return values, share.saved()

        try:
            shelf.put(contents)
        except (StateError, OSError):
            share.unsaved = True
            raise

    def _claims(self, meters: pl.Series) -> tuple[list[Peer], NDArray[np.int64]]:
        peers = [peer for _, peer in sorted(self.peers.items())]
        return peers, np.array([peer.share.ranks_of(meters) for peer in peers])
