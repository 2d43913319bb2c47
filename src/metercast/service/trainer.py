"""Learning beside ingestion and inference, held to a share of the wall clock by its measured cost."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from metercast.compute import threads
from metercast.forecaster.engine import Step, Terms
from metercast.updates import CostFit, CostModel

_SAVED_UP = 80.0  # wall-clock seconds whose share may be spent at once, on a history that comes in bulk
_FEWEST_INSTANCES = 256
_UNMEASURED = CostModel(per_sample=5e-6, per_update=5e-3)


class Trainer:
    """Runs the second half of each learning step on a thread of its own, and sets the terms of the next ones.

    With time to spare the terms do not bind, and a node learns exactly as a backtest does.
    """

    def __init__(self, share: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._share, self._clock = share, clock
        self._thread = ThreadPoolExecutor(1, "trainer", threads.keep_to_one_core)  # the other cores are for serving
        self._running: Future[None] | None = None
        self._fit = CostFit()
        self._unspent, self._counted_at, self._counted_seconds = share * _SAVED_UP, clock(), 0.0
        self.cost = _UNMEASURED
        """Seconds for each instance that a step builds and trains on (θp), and for the step itself (θc)."""
        self.seconds = 0.0
        self.last_step_at: float | None = None

    def terms(self, steps: float) -> Terms:
        """What about this many steps may cost now. Short of time, they sample fewer instances, and then skip days."""
        now, seconds = self._clock(), self.seconds
        earned = self._share * (now - self._counted_at) - (seconds - self._counted_seconds)
        self._unspent = min(self._unspent + earned, self._share * _SAVED_UP)
        self._counted_at, self._counted_seconds = now, seconds
        cost, full = self.cost, self._unspent >= self._share * _SAVED_UP
        instances = max(cost.samples_within(self._unspent / max(steps, 1)), _FEWEST_INSTANCES)
        # A step that costs more than can be saved up must still be taken some time.
        return Terms(max(math.floor(self._unspent / cost.seconds(instances) + 1e-9), int(full)), int(instances))

    def __call__(self, step: Step) -> None:
        """Review on the caller's thread, which has stopped writing for it, then train on ours."""
        self.wait()
        began = self._clock()
        train = step()
        self._running = self._thread.submit(self._finish, train, began)

    def _finish(self, train: Callable[[], int], began: float) -> None:
        try:
            instances = train()
        except Exception:
            logging.getLogger("metercast").exception("An update failed, and the model stays as it was.")
            return
        self.last_step_at = self._clock()
        self.seconds += self.last_step_at - began
        if instances:
            self._fit.observe(instances, self.last_step_at - began)
            self.cost = self._fit.model()

    @property
    def busy(self) -> bool:
        return self._running is not None and not self._running.done()

    def wait(self) -> None:
        if self._running is not None:
            self._running.result()

    def close(self) -> None:
        self._thread.shutdown()
