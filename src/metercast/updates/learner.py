"""Keeps one network up to date on a stream of instances."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metercast.compute import Adam, Loss, Network, Weights, evaluate_loss
from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.updates.drift import DriftEvent, DriftMonitor
from metercast.updates.instances import Instances, Rows
from metercast.updates.policies import Fixed, Plan, Policy, Situation, parse_policy
from metercast.updates.settings import DAY, UpdateSettings

_CALM_BUDGET = 0.4  # the share of the budget that `room` lets a calm stream take; the rest is for drift
_RATE_MEMORY = 3  # staleness periods over which the arrival rate is averaged
_RECENT_PERIODS = 7  # the mean age of a recent instance, in staleness periods
_OLD_DAYS = 100  # old instances number no more than the readings of this many days, so a small fleet's state is small
_HISTORY_MEMORY = 10  # times the usual memory, for a policy that keeps the whole history
_JUDGED = 96  # the newest instances, on which an update is judged
_CLEARLY_WORSE = 1.5
_WEIGHT_NAMES = ("current", "averaged", "first_moment", "second_moment")


@dataclass(frozen=True)
class UpdateSummary:
    """What learning has done so far."""

    updates: int
    rollbacks: int  # updates that were undone; `updates` includes them
    samples: int
    train_seconds: float  # by the stored cost model, not by a clock
    trained_share: float  # of the readings that came, at most this share was a target in training
    queue: int
    max_queue: int
    last_batch: int
    last_epochs: float
    loss_ratio: float  # the windowed loss over its usual level
    drift_events: tuple[DriftEvent, ...]


@dataclass
class _Tally:
    """The learner's scalar state."""

    last_offer: float | None = None  # on the caller's clock
    # The policy's clock, at the last offer and the last update. It counts the seconds that offers have covered, so
    # it moves while history is being filled in and the caller's clock stands still.
    covered: float = 0.0
    last_update: float = 0.0
    # Exponentially weighted sums, for the arrival rates.
    recent_seconds: float = 0.0
    recent_instances: float = 0.0
    recent_readings: float = 0.0
    readings: int = 0
    queued_readings: float = 0.0
    trained_readings: float = 0.0
    updates: int = 0
    rollbacks: int = 0
    samples: int = 0
    max_queue: int = 0
    last_batch: int = 0
    last_epochs: float = 0.0


class Learner:
    """Queues instances, trains when the policy says so, and undoes an update that went wrong.

    It has no clock: ``now`` is passed in, in seconds. The same seed and offers always give the same weights.
    `weights` is replaced after an update and never changed in place, so another thread may forecast from it.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        weights: Floats,
        *,
        adam: Adam,
        batch: int,
        policy: str | Policy = "adaptive",
        settings: UpdateSettings = UpdateSettings(),  # noqa: B008 (it is frozen)
        seed: int = 0,
    ) -> None:
        self.policy = policy if isinstance(policy, Policy) else parse_policy(policy)
        self.settings = settings
        self.weights: Floats = np.array(weights, np.float32)
        self._network, self._loss, self._adam, self._batch = network, loss, adam, batch
        self._first_weights = self.weights
        self._training = Weights.start(self.weights)
        self._random = np.random.default_rng(seed)
        self._instances = self._allocate(network.architecture.input_shape)
        self._drift = DriftMonitor(settings.staleness)
        self._tally = _Tally()

    def _allocate(self, shape: tuple[int, ...]) -> Instances:
        rows = self.settings.memory // Instances.row_bytes(shape)
        queue = max(1, rows // 6)
        if isinstance(self.policy, Fixed) and self.policy.batch > queue:
            raise InputError(f"a batch of {self.policy.batch} would never fill; the queue holds {queue}, so give less")
        if self.policy.keeps_history:
            return Instances(shape, _HISTORY_MEMORY * queue, 0, _HISTORY_MEMORY * 5 * queue, self._random)
        return Instances(shape, queue, 2 * queue, 3 * queue, self._random)

    def room(self, seconds: float) -> int:
        """How many new instances are worth building for this much data time. More would not be trained on."""
        settings = self.settings
        samples = _CALM_BUDGET * settings.cost.samples_within(settings.share * settings.staleness)
        per_period = min(samples / settings.epochs, self._instances.queue.capacity)
        return math.ceil(per_period * seconds / settings.staleness)

    def offer(self, x: Floats, y: Floats, owners: NDArray[np.uint64], now: float, seconds: float, arrived: int) -> None:
        """`enqueue`, then run every update that is due."""
        self.enqueue(x, y, owners, now, seconds, arrived)
        while self.update(now) is not None:
            pass

    def enqueue(
        self, x: Floats, y: Floats, owners: NDArray[np.uint64], now: float, seconds: float, arrived: int
    ) -> None:
        """Score and queue new instances, sampled from ``arrived`` readings of the ``seconds`` before ``now``.

        ``owners`` are the meters' keys, for `forget`. Instances that are not finite are left out.
        """
        losses = self._score(self.weights, x, y) if len(y) else y
        if not (np.isfinite(losses).all() and np.isfinite(x).all()):
            sound = np.isfinite(losses) & np.isfinite(x).reshape(len(x), -1).all(axis=1)
            x, y, owners, losses = x[sound], y[sound], owners[sound], losses[sound]
        count = len(y)
        self._count_arrivals(count, arrived, float(now), float(seconds))
        self._drift.observe(float(losses.sum(dtype=np.float64)), count, float(now), float(seconds))
        if count:
            queue, tally = self._instances.queue, self._tally
            waiting = queue.size + count
            self._instances.enqueue(x, y, owners, tally.covered - seconds + np.arange(count) * (seconds / count))
            tally.queued_readings = (tally.queued_readings + min(count, int(arrived))) * queue.size / waiting
            tally.max_queue = max(tally.max_queue, queue.size)

    def _count_arrivals(self, count: int, arrived: int, now: float, seconds: float) -> None:
        tally = self._tally
        elapsed = seconds if tally.last_offer is None else max(seconds, now - tally.last_offer)
        # An update during a silence may have run ahead of this offer.
        tally.covered = max(tally.covered + elapsed, tally.last_update + seconds)
        keep = math.exp(-elapsed / (_RATE_MEMORY * self.settings.staleness))
        tally.recent_seconds = keep * tally.recent_seconds + elapsed
        tally.recent_instances = keep * tally.recent_instances + count
        tally.recent_readings = keep * tally.recent_readings + int(arrived)
        tally.readings += int(arrived)
        tally.last_offer = now

    def update(self, now: float) -> float | None:
        """Run one update if one is due, and return the seconds that it costs. Call it as time passes in a silence."""
        tally, instances = self._tally, self._instances
        if not instances.queue.size or tally.last_offer is None or not tally.recent_seconds:
            return None
        # After a long silence the estimate underflows, but what waits did arrive.
        rate = max(tally.recent_instances, 1.0) / tally.recent_seconds
        clock = tally.covered + max(0.0, float(now) - tally.last_offer)
        situation = Situation(clock, instances.arrivals, rate, self._drift.ratio, clock - tally.last_update)
        if (plan := self.policy.plan(situation, self.settings)) is None:
            return None
        taken_readings = tally.queued_readings * plan.batch / instances.queue.size
        tally.queued_readings -= taken_readings
        tally.last_update = clock
        seconds = 0.0
        if plan.epochs:
            tally.trained_readings += taken_readings * min(1.0, plan.epochs)
            seconds = self._run(plan)
        instances.dequeue(plan.batch)
        return seconds

    def _run(self, plan: Plan) -> float:
        instances, tally = self._instances, self._tally
        if self.policy.keeps_history:
            instances.remember(plan.batch, recent=0, old=math.inf)
            order = instances.passes(instances.old.start, instances.old.size, round(instances.old.size * plan.epochs))
            self._train(Weights.start(self._first_weights), order, plan.batch)
        else:
            order = self._mix(plan)
            self._train(self._training.copy(), order, plan.batch)
            if self.policy.replays(self.settings):
                recent = _RECENT_PERIODS * self.settings.staleness * tally.recent_instances / tally.recent_seconds
                instances.remember(plan.batch, recent, _OLD_DAYS * DAY * tally.recent_readings / tally.recent_seconds)
        tally.updates += 1
        tally.samples += len(order)
        tally.last_batch, tally.last_epochs = plan.batch, plan.epochs
        return self.settings.cost.seconds(len(order))

    def _mix(self, plan: Plan) -> Rows:
        """The rows of one update, shuffled. Every new instance is used before any sample goes to replay."""
        instances = self._instances
        samples = max(1, round(plan.batch * plan.epochs))
        # Under drift, earlier instances would hold the model back: what it adds goes to new ones, and old ones fade.
        calm = min(plan.epochs, self.settings.epochs)
        replayed = plan.batch * min(calm - 1, calm * plan.replay)
        recent, old = round(replayed / 2), round(replayed / 2 * (calm / plan.epochs) ** 2)
        if recent <= 0 or not (instances.recent.size and instances.old.size):
            return instances.passes(0, plan.batch, samples)
        order = np.concatenate(
            [
                instances.passes(0, plan.batch, samples - recent - old),
                instances.sample(instances.recent, recent),
                instances.sample(instances.old, old),
            ]
        )
        self._random.shuffle(order)
        return order

    def _train(self, trial: Weights, order: Rows, taken: int) -> None:
        """Train ``trial`` and serve it, unless it diverged or is clearly worse on the newest instances.

        Old instances have no say, so an update that follows real drift is never vetoed.
        """
        x, y = self._instances.x, self._instances.y
        # Steps of equal size: a last step on a few samples would be mostly noise.
        steps = max(1, round(len(order) / self._batch))
        self._network.train(trial, x, y, order, math.ceil(len(order) / steps), self._loss, self._adam)
        newest = slice(max(0, taken - _JUDGED), taken)
        finite = all(np.isfinite(array).all() for array in trial.arrays)
        if finite and self._acceptable(trial.averaged, x[newest], y[newest]):
            self._training, self.weights = trial, trial.averaged
        else:
            self._tally.rollbacks += 1

    def _acceptable(self, weights: Floats, x: Floats, y: Floats) -> bool:
        loss = self._score(weights, x, y).mean(dtype=np.float64)
        # An ordinary loss passes at once, which spares scoring the served weights.
        return bool(
            loss <= _CLEARLY_WORSE * self._drift.usual
            or loss <= _CLEARLY_WORSE * self._score(self.weights, x, y).mean(dtype=np.float64)
        )

    def _score(self, weights: Floats, x: Floats, y: Floats) -> Floats:
        return evaluate_loss(self._loss, self._network.predict(weights, x), y)

    def forget(self, owner: int) -> None:
        """Drop a meter's instances from the queue and from replay. What the weights have learned stays."""
        queue = self._instances.queue
        waiting = max(1, queue.size)
        self._instances.forget(owner)
        self._tally.queued_readings *= queue.size / waiting

    def summary(self) -> UpdateSummary:
        tally, cost = self._tally, self.settings.cost
        return UpdateSummary(
            updates=tally.updates,
            rollbacks=tally.rollbacks,
            samples=tally.samples,
            train_seconds=cost.per_sample * tally.samples + cost.per_update * tally.updates,
            trained_share=min(1.0, tally.trained_readings / max(1, tally.readings)),
            queue=self._instances.queue.size,
            max_queue=tally.max_queue,
            last_batch=tally.last_batch,
            last_epochs=tally.last_epochs,
            loss_ratio=self._drift.ratio,
            drift_events=tuple(self._drift.events),
        )

    def state(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """All that `restore` needs: JSON values, and arrays that are valid until the next offer."""
        remembered, arrays = self._instances.state()
        values = {
            "tally": asdict(self._tally),
            "drift": self._drift.state(),
            "random": self._random.bit_generator.state,
            "remembered": remembered,
            "steps": self._training.steps,
        }
        return values, arrays | dict(zip(_WEIGHT_NAMES, self._training.arrays, strict=True))

    def restore(self, values: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        """Carry on from `state`, in a learner that was built with the same arguments."""
        self._tally = _Tally(**values["tally"])
        self._drift.restore(values["drift"])
        self._random.bit_generator.state = values["random"]
        self._instances.restore(values["remembered"], arrays)
        current, averaged, first, second = (np.array(arrays[name], np.float32) for name in _WEIGHT_NAMES)
        self._training, self.weights = Weights(current, averaged, first, second, values["steps"]), averaged
