"""Another node as this one knows it: its meters, whether it answers, and the readings held for it."""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import polars as pl

from metercast.fleet.fleet import Fleet
from metercast.fleet.history import HISTORY_DAYS
from metercast.fleet.strays import Batch, StrayGate
from metercast.fleet.weather import Weather
from metercast.service.peers.messages import Heartbeat
from metercast.service.peers.share import Share
from metercast.service.peers.shelf import Shelf
from metercast.service.peers.spool import Spool

_log = logging.getLogger("metercast")
_SPARE_ROWS = 1_000_000
_MOST_COPIES = 1000


class Peer:
    """`lock` guards the spool and the fresh readings. Take it before the cluster's lock, never after."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.lock = name, folder, threading.RLock()
        self.shelf, self.share, self.spool = Shelf(folder), Share(), Spool(folder / "readings")
        values, arrays = self.shelf.get()
        self.url: str | None = values.get("url")
        self.heartbeat = Heartbeat.model_validate(values["heartbeat"]) if values else None
        self.share.restore(arrays)
        self.up = False
        self.behind = True  # it has been away, and has yet to be handed what came meanwhile
        self.copies: deque[tuple[str, pl.DataFrame]] = deque(maxlen=_MOST_COPIES)
        """Readings for an absent third node, to be held there too."""
        self.called = threading.Event()  # for its courier
        self._waiters: list[Future[None]] = []
        self._fresh: tuple[Fleet, StrayGate] | None = None

    @property
    def stranded(self) -> bool:
        """Whether a stand-in should answer for it."""
        return self.behind or not self.up

    @property
    def stands_in(self) -> bool:
        return self.up and self.heartbeat is not None and self.heartbeat.stand_in

    def hold(self, readings: pl.DataFrame) -> None:
        """Return once readings for this node are on disk here."""
        with self.lock:
            self.spool.append(readings)
            if self._fresh is not None:
                self._take_in(readings, *self._fresh)
            terms = self.share.terms
            ring = len(self.share.roster) * HISTORY_DAYS * (terms.grid.per_day if terms else 0)
            if self.spool.rows > (most := 2 * ring + _SPARE_ROWS):
                _log.warning(
                    "Node %s has been away for twice the history that it keeps; dropping the oldest.", self.name
                )
                self.spool.trim(most)

    def next_round(self) -> Future[None]:
        """Done once the courier has tried all that is waiting now."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self.lock:
            self._waiters.append(done)
        self.called.set()
        return done

    def take_waiters(self) -> list[Future[None]]:
        with self.lock:
            waiters, self._waiters = self._waiters, []
        return waiters

    def settle(self) -> None:
        with self.lock:
            if self.up and not self.spool.rows:
                self.behind, self._fresh = False, None

    def erase(self, meters: pl.Series) -> None:
        with self.lock:
            others = ~pl.col("meter").is_in(meters.implode())
            self.spool.rewrite(lambda table: table.filter(others))
            self._fresh = None
            self.copies.clear()

    def fresh(self) -> Fleet:
        """The readings held, as a fleet. Its row 0 is empty, and stands for every meter without any."""
        terms = self.share.terms
        assert terms is not None
        if self._fresh is None or self._fresh[0].grid != terms.grid:
            fleet, gate = Fleet(terms.grid, terms.calendar(), Weather()), StrayGate()
            fleet.roster.enrol(pl.Series([""]), fleet.reserve)
            gate.frontier, gate.passed = self.share.watermark, len(self.share.roster)
            for readings in self.spool:
                self._take_in(readings, fleet, gate)
            self._fresh = fleet, gate
        return self._fresh[0]

    @staticmethod
    def _take_in(readings: pl.DataFrame, fleet: Fleet, gate: StrayGate) -> None:
        slots, _ = fleet.grid.slots(readings["time"].to_numpy())
        rows = fleet.roster.enrol(readings["meter"], fleet.reserve)
        batch, _ = gate.admit(Batch(rows, slots, readings["value"].to_numpy().astype(np.float32)), fleet)
        fleet.history.write(*batch, np.zeros(4, np.int64), len(batch.rows) + 1, 0)
