"""A node's background work for its peers: contested meters, profiles, its files, and the care of its stand-ins."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from metercast.errors import MetercastError
from metercast.fleet.fleet import Fleet
from metercast.resilience.handover import readings_until_due, renew
from metercast.resilience.profiles import ABSENT
from metercast.service.node import Node
from metercast.service.peers.directory import Directory
from metercast.service.peers.link import Link
from metercast.service.peers.router import Router
from metercast.service.peers.share import NO_CLAIM, Rows
from metercast.service.peers.upkeep import Upkeep

_log = logging.getLogger("metercast")
_TICK = 0.25
_RETRY_SECONDS = 5
_METERS_AT_ONCE = 2048
_FEWEST_STEPS = 3  # of about a day each; before that, a summary would say little beyond the few readings behind it
_BUSY = 10_000  # readings a second
_BUSY_SHARE = 0.01


class _Pace:
    """Holds a chore to a `share` of one core, and to a far smaller one while readings pour in."""

    def __init__(self, share: float, spent: float = 0.0) -> None:
        self._share, self._spent, self._ended = share, spent, time.monotonic()

    def allows(self, busy: bool) -> bool:
        return time.monotonic() >= self._ended + self._spent * (1 / (_BUSY_SHARE if busy else self._share) - 1)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._spent, self._ended = time.thread_time() - began, time.monotonic()


class Chores:
    def __init__(self, node: Node, directory: Directory, router: Router, upkeep: Upkeep, links: Sequence[Link]) -> None:
        self._node, self._directory, self._router, self._upkeep, self._links = node, directory, router, upkeep, links
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=chores, name="chores", daemon=True)
            for chores in ((self._watch, self._profile, self._save), (self._attend,))
        ]
        # The first summary is the dearest, so a node that starts out busy saves up for it.
        self._profiling, self._saving, self._attending = _Pace(1), _Pace(0.05), _Pace(0.25, spent=0.5)
        self._busy, self._counted = False, (time.monotonic(), node.forecaster.readings)
        self._busy_until = 0.0
        self._profiled = -1  # the count of deliveries at which none was due
        self._passed_over = -1  # the share's version when only profiles that can wait were due
        self._attended: dict[str, tuple[int, int]] = {}

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(_RETRY_SECONDS)

    def _repeat(self, *chores: Callable[[], None]) -> None:
        while not self._stopping.wait(_TICK):
            for chore in chores:
                try:
                    chore()
                except Exception as error:
                    expected = isinstance(error, MetercastError | OSError)
                    if not self._stopping.is_set():
                        _log.warning(
                            "Work for the peers failed, and will be retried: %s", str(error), exc_info=not expected
                        )
                    self._stopping.wait(_RETRY_SECONDS)

    def _watch(self) -> None:
        moment, readings, directory = time.monotonic(), self._node.forecaster.readings, self._directory
        if readings - self._counted[1] > _BUSY * (moment - self._counted[0]):
            self._busy_until = moment + 1
        self._busy, self._counted = moment < self._busy_until, (moment, readings)
        peers = [link.peer for link in self._links if not link.is_self]
        self._router.settled = all(
            peer and peer.heartbeat and not (peer.stranded or peer.heartbeat.waiting) for peer in peers
        )
        if directory.contested:
            directory.contested = False
            if directory.lost():
                directory.contested = True  # until a look finds none lost
                self._node.run(self._router.cede).result()

    def _profile(self) -> None:
        """Make the profiles that are due. A meter without any never waits."""
        engine, own, version = self._node.forecaster.engine, self._directory.own, self._directory.deliveries
        if engine is None or own.terms is None or not own.terms.profiles or self._profiled == version:
            return
        if own.version == self._passed_over and not self._profiling.allows(self._busy):
            return
        with self._directory.lock:
            due = np.flatnonzero((own.until_due <= 0) & (own.ranks[:-1] != NO_CLAIM))
            first = own.profiles["age"][due] == ABSENT
        for rows in _parts(due[first]):
            self._renew(engine.fleet, rows)
        for rows in _parts(due[~first]):
            if self._stopping.is_set() or not self._profiling.allows(self._busy):
                self._passed_over = own.version
                return
            with self._profiling.working():
                self._renew(engine.fleet, rows)
        self._profiled = version

    def _renew(self, fleet: Fleet, rows: Rows) -> None:
        directory, own = self._directory, self._directory.own
        with directory.lock:
            found = fleet.roster.find(own.roster.names.gather(rows))
            rows, found = rows[found >= 0], found[found >= 0]
            old, held, counted = own.profiles[rows], own.held[rows], own.until_due[rows]
        profiles, held = renew(fleet, found, old, held)
        wait = readings_until_due(profiles, held, fleet.grid.per_day)
        with directory.lock:
            kept = own.ranks[rows] != NO_CLAIM
            own.profiles[rows[kept]], own.held[rows[kept]] = profiles[kept], held[kept]
            own.until_due[rows[kept]] += (wait - counted)[kept]
            own.touch(rows[kept & (profiles != old)])
        for peer in directory.peers.values():
            peer.called.set()

    def _save(self) -> None:
        if any(share.unsaved for share in self._directory.shares()) and self._saving.allows(self._busy):
            with self._saving.working():
                self._directory.save()

    def _attend(self) -> None:
        """Measure each stand-in after every learning step here, and whenever its weights have changed."""
        engine, model = self._node.forecaster.engine, self._node.forecaster.settings.model
        for link in self._links:
            peer = link.peer
            if not (engine and peer and peer.stands_in and peer.heartbeat and peer.heartbeat.model == model):
                continue
            state = engine.pace.steps, peer.heartbeat.serves.get(self._directory.name, ("", 0))[1]
            mature = engine.pace.steps >= _FEWEST_STEPS
            if mature and state != self._attended.get(peer.name) and self._attending.allows(self._busy):
                with self._attending.working():
                    self._upkeep.attend(link, engine.learner.weights, engine.pace.steps)
                self._attended[peer.name] = state


def _parts(rows: Rows) -> Iterator[Rows]:
    return (rows[first : first + _METERS_AT_ONCE] for first in range(0, len(rows), _METERS_AT_ONCE))
