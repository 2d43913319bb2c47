"""Update policies: given what waits in the queue, train now or not, and on how much."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.errors import InputError
from metercast.readings import parse_duration
from metercast.updates.settings import DAY, UpdateSettings
from metercast.updates.solver import algorithm_1, solve


class Situation(NamedTuple):
    """All that a policy may know. Times are seconds of the data's own time, from the first offer's start."""

    now: float
    arrivals: NDArray[np.float64]  # of the queued instances, oldest first; never empty
    rate: float  # instances a second (λ)
    loss: float  # the windowed loss over its usual level, at least 1
    since_update: float


class Plan(NamedTuple):
    """Take the oldest ``batch`` instances off the queue and train on ``batch × epochs`` samples."""

    batch: int
    epochs: float
    replay: float = 0.0  # the share of the samples that come from earlier instances


class Policy:
    """Decides updates. A policy holds no state, so saving a `Learner` saves all that matters."""

    keeps_history: ClassVar[bool] = False
    """Whether each update starts again from the first weights, on every instance kept."""

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        """The update to run now, or None to wait."""
        raise NotImplementedError

    def replays(self, settings: UpdateSettings) -> bool:
        """Whether instances must be kept after their update."""
        return self.keeps_history


@dataclass(frozen=True)
class Adaptive(Policy):
    """Follows `solve`, with replay, and never outspends the budget."""

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        wait, epochs = solve(situation.rate, situation.loss, settings)
        queued = len(situation.arrivals)
        # The rate is only an estimate, so the budget is held to the time that has really passed.
        affordable = settings.cost.samples_within(settings.share * situation.since_update) / queued
        overdue = situation.now - situation.arrivals[0] >= wait and affordable * queued >= 1
        if overdue or (queued >= situation.rate * wait and affordable >= epochs):
            return Plan(queued, min(epochs, affordable), settings.replay)
        return None

    def replays(self, settings: UpdateSettings) -> bool:
        return settings.replay > 0


@dataclass(frozen=True)
class Paper(Policy):
    """Algorithm 1 with only its sign fixed. It treats the budget as its whole machine, and fills it."""

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        choice = algorithm_1(situation.rate, situation.loss, situation.since_update, settings)
        return Plan(*choice) if choice and len(situation.arrivals) >= choice[0] else None


@dataclass(frozen=True)
class Continuum(Policy):
    """Tian, Yu and Wang's cost-aware policy, where cost = weight × training time + total waiting.

    It trains once two updates, split at the best point in hindsight, would have cost weight × θc less than one.
    """

    weight: float = 100.0

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        cost, queued = settings.cost, len(situation.arrivals)
        first = np.arange(1, queued)
        per_instance = cost.per_sample * settings.epochs
        # Moments are relative to now. The arrival times add the same to both costs, and cancel.
        first_done = situation.arrivals[:-1] - situation.now + per_instance * first + cost.per_update
        rest_done = first_done.clip(min=0) + per_instance * (queued - first) + cost.per_update
        split = (first * first_done + (queued - first) * rest_done).min(initial=math.inf)
        overhead = self.weight * cost.per_update
        regret = queued * cost.seconds(queued * settings.epochs) - (split + overhead)
        return Plan(queued, settings.epochs) if regret > overhead else None


@dataclass(frozen=True)
class BestEffort(Policy):
    """Continuum's other policy: whenever the trainer is idle, train on all that waits."""

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        return Plan(len(situation.arrivals), settings.epochs)


@dataclass(frozen=True)
class Fixed(Policy):
    """One update for every ``batch`` instances."""

    batch: int = 256

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        return Plan(self.batch, settings.epochs) if len(situation.arrivals) >= self.batch else None


@dataclass(frozen=True)
class Periodic(Policy):
    """Every ``period`` seconds, retrain from the first weights on the whole history."""

    period: float = 7 * DAY
    keeps_history = True

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        return Plan(len(situation.arrivals), settings.epochs) if situation.since_update >= self.period else None


@dataclass(frozen=True)
class Frozen(Adaptive):
    """Adaptive for the first ``after`` seconds, then never trains again."""

    after: float = 0.0

    def plan(self, situation: Situation, settings: UpdateSettings) -> Plan | None:
        if situation.now <= self.after:
            return super().plan(situation, settings)
        return Plan(len(situation.arrivals), 0)

    def replays(self, settings: UpdateSettings) -> bool:
        return self.after > 0 and super().replays(settings)


def _seconds(text: str) -> float:
    return parse_duration(text).total_seconds()


# Each name's class and, if it takes a parameter, how to read it and an example.
_POLICIES: dict[str, tuple[Callable[..., Policy], Callable[[str], float] | None, str]] = {
    "adaptive": (Adaptive, None, ""),
    "paper": (Paper, None, ""),
    "continuum": (Continuum, float, ":100"),
    "best-effort": (BestEffort, None, ""),
    "fixed": (Fixed, int, ":256"),
    "periodic": (Periodic, _seconds, ":7d"),
    "frozen": (Frozen, _seconds, ":28d"),
}


def parse_policy(text: str) -> Policy:
    """Read a policy's name, with its parameter after a colon if it has one.

    >>> parse_policy("fixed:64"), parse_policy("periodic")
    (Fixed(batch=64), Periodic(period=604800.0))
    """
    name, colon, parameter = (part.strip() for part in str(text).lower().partition(":"))
    if name not in _POLICIES:
        raise InputError(f"{text!r} is not an update policy; choose one of {', '.join(_POLICIES)}")
    build, read, example = _POLICIES[name]
    if not colon:
        return build()
    if read is None:
        raise InputError(f"the {name} policy takes no parameter; write just {name}")
    try:
        value = read(parameter)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{parameter!r} does not suit the {name} policy; give a value above 0, as in {name}{example}")
    return build(value)
