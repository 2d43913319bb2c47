"""A node's state folder: the lock, the journal, and the snapshots that keep the journal short."""

import contextlib
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from metercast.errors import StateError
from metercast.forecaster import storage
from metercast.forecaster.changes import Change, encode
from metercast.forecaster.journal import Journal, segments
from metercast.forecaster.live import LiveForecaster
from metercast.forecaster.state import Snapshot
from metercast.service.limits import UnavailableError

_log = logging.getLogger("metercast")
_REPLAY_SECONDS = 3.0
_RETRY_SECONDS = 10.0
_OVERDRAFT = 4  # while snapshots fail, the journal may grow to this many times its usual limit


class Store:
    """Used by the node's writer alone. The caller holds the folder's lock."""

    def __init__(self, folder: Path, forecaster: LiveForecaster, journal_bytes: int) -> None:
        self._folder, self._forecaster, self._limit = folder, forecaster, journal_bytes
        self._journal = Journal(folder, storage.first_segment(folder))
        self._thread = ThreadPoolExecutor(1, "snapshots")
        self._writing: Future[None] | None = None
        self._retry_at = self._probe_at = 0.0
        self.journal_bytes = self._measure()
        self.replay_seconds = math.inf if self.journal_bytes else 0.0
        """How long a restart would take to make the journal's changes again."""
        self.fault: str | None = None
        self.bytes_journaled = self.bytes_in_snapshots = self.snapshots = 0

    def append(self, changes: Sequence[Change]) -> None:
        """Return once the changes are on disk."""
        try:
            if self.journal_bytes > _OVERDRAFT * self._limit:
                self._catch_up()
            size = self._journal.append(encode(changes))
        except (OSError, StateError) as error:
            self.fault = f"the journal cannot be written ({getattr(error, 'strerror', error)}); free some disk space"
            self._probe_at = time.monotonic() + _RETRY_SECONDS
            _log.error("Readings are refused: %s.", self.fault)
            raise UnavailableError(self.fault) from error
        self.fault = None
        self.journal_bytes += size
        self.bytes_journaled += size

    def probe(self) -> None:
        """After a fault, try an empty write now and then: a node that reports bad health may be sent nothing."""
        if self.fault and time.monotonic() >= self._probe_at:
            with contextlib.suppress(UnavailableError):
                self.append([Change("readings")])

    @property
    def snapshotting(self) -> bool:
        return self._writing is not None

    def snapshot_due(self) -> bool:
        if self._writing is not None and self._writing.done():
            self.finish_snapshot()
        long = self.replay_seconds > _REPLAY_SECONDS or self.journal_bytes > self._limit
        return long and self._writing is None and time.monotonic() >= self._retry_at

    def start_snapshot(self) -> Future[None]:
        """Fix the state as it stands, between two changes and with no training under way, and write it aside."""
        self.finish_snapshot()
        self.replay_seconds = 0.0
        self._writing = Future()
        try:
            self._writing = self._thread.submit(self._write, self._journal.rotate(), self._forecaster.snapshot())
        except OSError as error:
            self._writing.set_exception(StateError(f"cannot save to {self._folder}: {error.strerror}"))
        return self._writing

    def finish_snapshot(self) -> None:
        if self._writing is None:
            return
        if error := self._writing.exception():
            _log.error("A snapshot failed and will be tried again: %s", error)
            self.replay_seconds, self._retry_at = math.inf, time.monotonic() + _RETRY_SECONDS
        self._writing, self.journal_bytes = None, self._measure()

    def close(self) -> None:
        self.finish_snapshot()
        self._thread.shutdown()
        self._journal.close()

    def _write(self, segment: int, snapshot: Snapshot) -> None:
        with contextlib.closing(snapshot):
            self.bytes_in_snapshots += storage.write(self._folder, snapshot.values, snapshot.parts, segment)
        self.snapshots += 1

    def _catch_up(self) -> None:
        self.finish_snapshot()
        if self.journal_bytes > _OVERDRAFT * self._limit and time.monotonic() < self._retry_at:
            raise StateError("it is at its limit and snapshots are failing")

    def _measure(self) -> int:
        return sum(path.stat().st_size for path in segments(self._folder).values())
