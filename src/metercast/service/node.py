"""The node: one thread journals each change and then makes it. Any other thread may read the forecaster."""

import logging
import math
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import polars as pl

from metercast.errors import InputError, StateError
from metercast.fleet.history import HISTORY_DAYS
from metercast.forecaster import Intake
from metercast.forecaster.changes import Change
from metercast.forecaster.live import LiveForecaster
from metercast.service.limits import UnavailableError
from metercast.service.rows import Rejections, Rows
from metercast.service.screening import Screen
from metercast.service.store import Store
from metercast.service.trainer import Trainer

NO_GROUPS = pl.DataFrame(schema={"meter": pl.String, "group": pl.String})
_log = logging.getLogger("metercast")
_TICK = 0.5
_GROUP_ROWS = 100_000
_RATE_SECONDS = 10
_TOO_OLD = f"a time over {HISTORY_DAYS} days behind its meter's newest"
_STRAY = "stamped far from the rest, and kept until later readings bear them out"


@dataclass(frozen=True)
class NodeSettings:
    name: str
    folder: Path
    max_meters: int
    learn_share: float
    learn_wait: timedelta
    journal_bytes: int

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,64}", self.name):
            raise InputError(f"a node cannot be named {self.name!r}; use up to 64 letters, digits, dots and dashes")
        if not 0 < self.learn_share <= 1:
            raise InputError(f"the share for learning cannot be {self.learn_share:g}; give more than 0 and up to 1")
        if self.learn_wait <= timedelta():
            raise InputError("the wait before learning cannot be 0; give a length such as 1h")


@dataclass(frozen=True)
class Delivery:
    """Readings from one input, with what that input must remember about their meters."""

    source: str
    rows: Rows
    memos: dict[str, Any] = field(default_factory=dict)


class Diverted(NamedTuple):
    """The readings of a delivery that were for other nodes' meters."""

    readings: int = 0
    rounds: Sequence[Future[None]] = ()  # each is done once a peer has been offered them
    stored: Callable[[Change], object] = id  # to call once the rest have been


class Receipt(NamedTuple):
    """What became of a delivery, all of it on disk by now."""

    intake: Intake
    rejections: Rejections
    diverted: Diverted


_Work = Delivery | Change | Callable[[], object]


class _Job(NamedTuple):
    work: _Work
    done: Future[Any]


class Node:
    """The caller holds the lock of the folder, which `forecaster` was loaded from or saved to.

    Inputs bound what they have waiting here.
    """

    def __init__(self, forecaster: LiveForecaster, settings: NodeSettings) -> None:
        self.forecaster, self.settings = forecaster, settings
        self.store = Store(settings.folder, forecaster, settings.journal_bytes)
        self.trainer = Trainer(settings.learn_share)
        forecaster.train_with(self.trainer)
        self.listeners: list[Callable[[Change], None]] = []
        """Called on the writer's thread with each change once it is durable and made. They must be quick."""
        self.divert: Callable[[Delivery], Diverted] = lambda delivery: Diverted()
        """Called on the writer's thread with each delivery, to take out what belongs to a peer."""
        self.peers: Callable[[], list[dict[str, Any]]] = list
        """The state of each peer."""
        self.links: dict[str, bool] = {}
        """Whether each broker is connected."""
        self.outcomes: Counter[tuple[str, str]] = Counter()  # by source and outcome
        self.rejected: Counter[tuple[str, str]] = Counter()  # by source and reason
        self.version = 0  # counts changes
        self.started_at = self._quiet_since = time.monotonic()
        self._arrivals: deque[tuple[float, int]] = deque([(self.started_at, 0)])
        self._arrived, self._trained_seconds = 0, 0.0
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._work, name="writer")
        self._writer.start()

    def deliver(self, delivery: Delivery) -> Future[Receipt]:
        return self._submit(delivery)

    def change(self, change: Change) -> Future[None]:
        """Any change but readings. Forgetting a meter is done only once no file holds its data."""
        return self._submit(change)

    def run(self, work: Callable[[], object]) -> Future[None]:
        """Have the writer call `work` between two changes. Only such work may call `make`."""
        return self._submit(work)

    def make(self, change: Change) -> None:
        """Journal and make any change but readings. One that removes meters brings the next snapshot forward."""
        self.trainer.wait()
        if removes := change.kind in ("forget", "release"):
            self.store.finish_snapshot()
        self.store.append([change])
        self._make(change)
        if removes:
            self.store.replay_seconds = math.inf

    @property
    def waiting(self) -> int:
        return self._jobs.qsize()

    @property
    def arrival_rate(self) -> float:
        """Readings a second, over the last ten."""
        since, arrived = self._arrivals[0]
        return (self._arrived - arrived) / max(time.monotonic() - since, 1)

    def close(self) -> None:
        """Finish what is waiting, and leave a snapshot with an empty journal."""
        if self._closing.is_set():
            return
        self._closing.set()
        self._jobs.put(None)
        self._writer.join()
        self.trainer.close()
        self.store.finish_snapshot()
        if self.store.journal_bytes:
            self.store.start_snapshot()
        self.store.close()

    def _submit(self, work: _Work) -> Future[Any]:
        job = _Job(work, Future())
        # A sender that hangs up does not take back what it sent.
        job.done.set_running_or_notify_cancel()
        if self._closing.is_set():
            job.done.set_exception(UnavailableError("the node is stopping; send this again when it is back"))
        else:
            self._jobs.put(job)
        return job.done

    def _work(self) -> None:
        waiting: deque[_Job | None] = deque()
        while not waiting or waiting[0] is not None:
            group = self._next_group(waiting)
            try:
                if group:
                    self._commit(group)
                self._keep_house()
            except Exception as error:
                if not isinstance(error, UnavailableError):
                    _log.exception("A change failed.")
                    # A snapshot keeps a restart from meeting the same fault in the journal.
                    self.store.replay_seconds = math.inf
                for job in group:
                    if not job.done.done():
                        job.done.set_exception(error)

    def _next_group(self, waiting: deque[_Job | None]) -> list[_Job]:
        """The jobs that share one sync: deliveries that follow each other once the grid is fixed, or one other."""
        try:
            if not waiting:
                waiting.append(self._jobs.get(timeout=_TICK))
            while True:
                waiting.append(self._jobs.get_nowait())
        except Empty:
            pass
        group: list[_Job] = []
        rows = 0
        while waiting and (job := waiting[0]) and rows < _GROUP_ROWS:
            if not isinstance(job.work, Delivery) or self.forecaster.grid is None:
                if group:
                    break
                rows = _GROUP_ROWS
            else:
                rows += len(job.work.rows.table)
            group.append(job)
            waiting.popleft()
        return group

    def _commit(self, group: list[_Job]) -> None:
        if isinstance(change := group[0].work, Change):
            self._commit_change(change, group[0].done)
            return
        if callable(work := group[0].work):
            work()
            group[0].done.set_result(None)
            return
        screen = Screen(self.forecaster, self.settings.max_meters)
        deliveries = [job.work for job in group if isinstance(job.work, Delivery)]
        diversions = list(map(self.divert, deliveries))
        changes = [screen.change(delivery.rows, delivery.memos) for delivery in deliveries]
        tables = [change.table for change in changes if change.table is not None]
        terms = self.trainer.terms(self.forecaster.steps_in(tables))
        for change in changes:
            if change.table is not None:
                change.values["terms"] = terms
        if worth_keeping := [change for change in changes if change.table is not None or change.values]:
            self.store.append(worth_keeping)
        for job, delivery, change, diverted in zip(group, deliveries, changes, diversions, strict=True):
            receipt = Receipt(self._make(change), delivery.rows.rejections, diverted)
            self._count(delivery.source, receipt)
            diverted.stored(change)
            job.done.set_result(receipt)

    def _commit_change(self, change: Change, done: Future[None]) -> None:
        try:
            self.make(change)
        except InputError as error:
            done.set_exception(error)
            return
        if change.kind == "forget":
            self.store.start_snapshot().add_done_callback(lambda written: _pass_on(written, done))
        else:
            done.set_result(None)

    def _make(self, change: Change) -> Intake:
        began, waiting = time.thread_time(), self.forecaster.untaught
        intake = self.forecaster.apply(change)
        self.store.replay_seconds += time.thread_time() - began
        if not waiting or self.forecaster.untaught < waiting + intake.accepted:
            self._quiet_since = time.monotonic()
        self.version += 1
        for listener in self.listeners:
            listener(change)
        return intake

    def _count(self, source: str, receipt: Receipt) -> None:
        intake, counts = receipt.intake, receipt.rejections.counts
        if intake.too_old:
            counts[_TOO_OLD] += intake.too_old
        outcomes = {name: getattr(intake, name) for name in ("accepted", "corrected", "duplicate", "excluded")}
        outcomes |= {"held": intake.stray, "rejected": counts.total()}
        if receipt.diverted.readings:
            outcomes["forwarded"] = receipt.diverted.readings
        self.outcomes.update({(source, outcome): count for outcome, count in outcomes.items()})
        self.rejected.update({(source, reason): count for reason, count in counts.items()})
        self._arrived += sum(outcomes.values())
        for reason, count in counts.items():
            _log.warning("Rejected from %s, for %s: %d.", source, reason, count)
        if intake.stray:
            _log.warning("From %s, %s: %d.", source, _STRAY, intake.stray)

    def _keep_house(self) -> None:
        now, trainer = time.monotonic(), self.trainer
        if now - self._arrivals[-1][0] >= 1:
            self._arrivals.append((now, self._arrived))
            while now - self._arrivals[0][0] > _RATE_SECONDS:
                self._arrivals.popleft()
        self.store.probe()
        if trainer.busy:
            return
        self.store.replay_seconds += trainer.seconds - self._trained_seconds
        self._trained_seconds = trainer.seconds
        if self.store.snapshot_due():
            self.store.start_snapshot()
        idle = now - self._quiet_since
        stalled = self.forecaster.untaught and idle >= self.settings.learn_wait.total_seconds()
        if (stalled or self.forecaster.step_overdue) and not self.store.fault and (terms := trainer.terms(1)).steps:
            step = Change("step", None, {"terms": terms, "idle": idle if stalled else 0})
            self.store.append([step])
            self._make(step)


def _pass_on(written: Future[None], done: Future[None]) -> None:
    if error := written.exception():
        cause = error if isinstance(error, StateError) else "a snapshot failed"
        done.set_exception(UnavailableError(f"the meter is deleted, but not yet from every file: {cause}"))
    else:
        done.set_result(None)
