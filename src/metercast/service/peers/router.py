"""What a node's writer does for its peers: it sends readings their owner's way, gives up meters, and deletes them."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from metercast.fleet.roster import stable_keys
from metercast.forecaster.changes import Change
from metercast.service.node import Delivery, Diverted, Node
from metercast.service.peers.directory import Directory, now
from metercast.service.peers.ledger import Ledger, stamped
from metercast.service.peers.messages import READINGS
from metercast.service.peers.peer import Peer
from metercast.service.peers.share import Rows as ShareRows
from metercast.service.peers.shelf import Shelf
from metercast.service.peers.tombstones import Tombstones, Verdicts
from metercast.service.rows import Rows
from metercast.service.screening import check_grid, check_zone

PEER = "peer"  # the source of readings that another node received first
_OVERRULED = "an interval whose value has since been replaced"
_METERS_AT_ONCE = 256


class Router:
    """Its methods run on the writer's thread, between two changes, except `copy`."""

    def __init__(self, node: Node, directory: Directory, folder: Path) -> None:
        self._node, self._directory = node, directory
        self.ledger, self.tombstones = Ledger(folder / "ledger"), Tombstones(Shelf(folder / "tombstones"))
        self.settled = False
        """Whether every peer answers and holds nothing for an absent node."""

    def divert(self, delivery: Delivery) -> Diverted:
        """Take other nodes' readings out of a delivery, once they are on disk here."""
        rows, moment, directory = delivery.rows, now(), self._directory
        own = directory.own_rows(rows.table["meter"])
        diverted = self._pass_on(delivery, moment) if own is None else Diverted(stored=lambda _: directory.count(own))
        if delivery.source == PEER and len(rows.table):
            later = self.ledger.received(rows.table, int(rows.table["received"].to_numpy().min()))
            rows.reject((later > rows.table["received"]).fill_null(False), _OVERRULED)
        if len(staying := self._node.forecaster.without_deleted(rows.table)):
            self.ledger.note(staying, moment, self.settled)
        return diverted

    def _pass_on(self, delivery: Delivery, moment: int) -> Diverted:
        rows, directory = delivery.rows, self._directory
        meters, count, rounds = rows.table["meter"], 0, list[Future[None]]()
        passed, taken = np.zeros((2, len(meters)), np.bool_)
        for peer, theirs in directory.foreign(meters):
            if delivery.source == "kafka" and not peer.stranded:
                taken |= theirs & directory.may_take(peer, meters)
            passed |= theirs & ~taken
            passing = _screened(Rows(stamped(rows.table.filter(theirs & ~taken), moment), rows.rejections), peer)
            count, rounds = count + len(passing), rounds + self.spread(peer, passing)
        rows.table = rows.table.filter(~passed)
        return Diverted(count, rounds, partial(self._claim, meters.filter(taken)))

    def _claim(self, taken: pl.Series, change: Change) -> None:
        """Claim the meters whose readings were stored here. Those `taken` from a peer outrank its claim."""
        if change.table is not None:
            meters, directory = change.table["meter"], self._directory
            if len(taken):
                directory.claim(taken.filter(taken.is_in(meters.implode())), -now())
            if len(new := directory.unclaimed(meters)):
                directory.claim(new, now())
            directory.count(directory.own.roster.find(meters))

    def spread(self, owner: Peer, readings: pl.DataFrame) -> list[Future[None]]:
        """Hold readings for their owner. While it is away, every other stand-in gets them too, in case it is next."""
        if readings.is_empty():
            return []
        owner.hold(readings)
        return ([owner.next_round()] if owner.up else []) + (self.copy(owner, readings) if owner.stranded else [])

    def copy(self, owner: Peer, readings: pl.DataFrame) -> list[Future[None]]:
        others = [peer for peer in self._directory.peers.values() if peer is not owner and peer.stands_in]
        for peer in others:
            peer.copies.append((owner.name, readings))
        return [peer.next_round() for peer in others]

    def made(self, change: Change) -> None:
        """Follow a deletion, or its undoing."""
        if change.kind in ("forget", "readmit"):
            meters = pl.Series([change.values["meter"]])
            self.tombstones.decide(stable_keys(meters).tolist(), change.kind == "forget", now())
            if change.kind == "forget":
                self._erase(meters)

    def resume(self) -> None:
        """Agree with the forecaster, which may have been primed from files or be ahead after a crash."""
        forecaster, directory = self._node.forecaster, self._directory
        if forecaster.engine is not None:
            meters = directory.unclaimed(pl.Series("meter", forecaster.meters, pl.String))
            directory.claim(meters, self.ledger.first_received(meters, now()).to_numpy())
        self.tombstones.decide(forecaster.tombstones - self.tombstones.verdicts.keys(), True, now())
        self.bury({})

    def bury(self, verdicts: Verdicts) -> None:
        """Take in a peer's deletions."""
        forecaster = self._node.forecaster
        self.tombstones.merge(verdicts)
        deleted = self.tombstones.deleted()
        for meter in self._directory.named(np.fromiter(deleted, np.uint64)):
            self._node.make(Change("forget", None, {"meter": meter}))
        if deleted != forecaster.tombstones:
            self._node.make(Change("tombstones", None, {"keys": sorted(deleted)}))

    def cede(self) -> None:
        """Hand each meter that another node claimed first to that node, with its history."""
        for peer, rows in self._directory.lost():
            meters = self._directory.own.roster.names.gather(rows)
            for first in range(0, len(rows), _METERS_AT_ONCE):
                self.spread(peer, self._history(rows[first : first + _METERS_AT_ONCE]))
            self._node.make(Change("release", meters.to_frame()))
            with self._directory.lock:
                self._directory.own.release(rows)

    def _history(self, rows: ShareRows) -> pl.DataFrame:
        """A reading that the ledger has let go came no earlier than the claim."""
        own, forecaster = self._directory.own, self._node.forecaster
        claims = pl.DataFrame({"meter": own.roster.names.gather(rows), "claimed": np.abs(own.ranks[rows])})
        history = forecaster.history(forecaster.with_readings(claims["meter"].to_list())).join(claims, on="meter")
        history = history.with_columns(pl.col("time").to_physical(), zoned=bool(forecaster.zoned))
        received = self.ledger.received(history, 0).fill_null(history["claimed"])
        return history.with_columns(received=received).select(*READINGS).cast(READINGS)

    def _erase(self, meters: pl.Series) -> None:
        directory = self._directory
        self.ledger.forget(meters)
        with directory.lock:
            for share in directory.shares():
                share.erase(meters)
        for peer in directory.peers.values():
            peer.erase(meters)
        directory.save()


def _screened(rows: Rows, owner: Peer) -> pl.DataFrame:
    """What the owner would refuse is refused here, while the sender can still be told."""
    assert owner.share.terms is not None
    check_zone(rows, owner.share.terms.grid.zoned)
    check_grid(rows, owner.share.terms.grid)
    return rows.table.select(*READINGS)
