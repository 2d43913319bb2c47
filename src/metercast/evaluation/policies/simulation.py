"""Plays a stream into the product's `Learner`, with one trainer whose updates take simulated time."""

import time
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute import Adam, Weights
from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import Floats
from metercast.evaluation.policies.stream import Stream
from metercast.models.cnn_lstm import CnnLstm
from metercast.updates import CostFit, CostModel, Learner, UpdateSettings, UpdateSummary
from metercast.updates.settings import DAY

PAPER_COST = CostModel(per_sample=0.0001, per_update=0.09)
PAPER_RATE = 340.0
_TICK = 8  # an idle trainer looks at the queue after this many arrivals


class Profile(NamedTuple):
    """A trainer's costs, and the instances that reach it each second."""

    cost: CostModel
    rate: float


class Contender(NamedTuple):
    """A policy and its settings. ``batch`` is how many instances come in one staleness period."""

    policy: str
    batch: float = 128
    epochs: float = 4
    share: float = 0.5  # of the trainer's time, for the policies that keep to a budget
    replay: float = UpdateSettings.replay
    adam: Adam = CnnLstm.adam


@dataclass(frozen=True)
class Outcome:
    errors: Floats  # of each instance's forecast, by the weights that were served when it came
    queue: NDArray[np.float64]  # rows of simulated seconds and queue length
    training_rmse: float
    held_out_rmse: float
    train_seconds: float
    summary: UpdateSummary

    @property
    def rmse(self) -> float:
        return rms(self.errors)


def rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(errors, dtype=np.float64)))) if len(errors) else float("nan")


def measure_cost() -> CostModel:
    """This machine's own profile, fitted to timed updates of the CNN-LSTM."""
    model, fit = CnnLstm(), CostFit()
    network, weights = CpuNetwork(model.architecture), Weights.start(model.initial_weights(0))
    x = np.random.default_rng(0).random((256, *model.architecture.input_shape), np.float32)
    y = x[:, -1, 0].copy()
    for samples in (1, 32, 256, 1_024) * 12:
        began = time.perf_counter()
        network.train(weights.copy(), x, y, np.arange(samples) % len(y), model.batch, model.loss, model.adam)
        fit.observe(samples, time.perf_counter() - began)
    return fit.model()


class Simulation:
    """One run. Forecasts come from the last update that has finished, while the next one trains.

    The learner's clock runs faster than the simulated one, by the factor that makes one instance last one metering
    interval. A policy such as ``periodic:7d`` then means a week of readings, as it does everywhere else.
    """

    def __init__(self, stream: Stream, contender: Contender, profile: Profile, interval: timedelta, seed: int) -> None:
        self._stream, self._speed = stream, profile.rate * interval.total_seconds()
        cost = CostModel(profile.cost.per_sample * self._speed, profile.cost.per_update * self._speed)
        # On a fast stream, a period must still leave time to train after the update's overhead.
        staleness = max(contender.batch * interval.total_seconds(), 1.5 * cost.seconds(1) / contender.share)
        settings = UpdateSettings(
            staleness, 3 * staleness, contender.epochs, contender.share * DAY, cost, contender.replay
        )
        model = CnnLstm()
        self._network = CpuNetwork(model.architecture)
        self._learner = Learner(
            self._network,
            model.loss,
            model.initial_weights(seed),
            adam=contender.adam,
            batch=model.batch,
            policy=contender.policy,
            settings=settings,
            seed=seed,
        )

    def run(self) -> Outcome:
        stream, learner = self._stream, self._learner
        arrivals, owners = stream.arrivals * self._speed, np.zeros(len(stream.y), np.uint64)
        errors, training_errors, queue = [], [stream.y[:0]], []
        served, now, done, busy = learner.weights, 0.0, 0, 0.0
        while done < len(arrivals):
            seconds = busy or arrivals[min(done + _TICK, len(arrivals)) - 1] - now
            now += seconds
            came = slice(done, int(np.searchsorted(arrivals, now * (1 + 1e-12), "right")))
            done, x, y = came.stop, stream.x[came], stream.y[came]
            errors.append(self._errors(served, x, y))
            learner.enqueue(x, y, owners[came], now, seconds, len(y))
            queue.append((now / self._speed, learner.summary().queue))
            served = learner.weights
            if busy := learner.update(now) or 0.0:
                queue.append((now / self._speed, learner.summary().queue))
                training_errors.append(self._training_errors(done))
        summary = learner.summary()
        return Outcome(
            errors=np.concatenate(errors),
            queue=np.array(queue),
            training_rmse=rms(np.concatenate(training_errors)),
            held_out_rmse=rms(self._errors(learner.weights, stream.held_out_x, stream.held_out_y)),
            train_seconds=summary.train_seconds / self._speed,
            summary=summary,
        )

    def _training_errors(self, arrived: int) -> Floats:
        """The errors of the update just made, on the instances that it took."""
        summary = self._learner.summary()
        end = arrived - summary.queue
        taken = slice(end - summary.last_batch, end)
        return self._errors(self._learner.weights, self._stream.x[taken], self._stream.y[taken])

    def _errors(self, weights: Floats, x: Floats, y: Floats) -> Floats:
        return np.subtract(self._network.predict(weights, x)[:, 0], y)
