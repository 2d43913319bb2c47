"""Runs each policy through each scenario."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from metercast.compute import threads
from metercast.errors import InputError
from metercast.evaluation.policies.simulation import (
    PAPER_COST,
    PAPER_RATE,
    Contender,
    Outcome,
    Profile,
    Simulation,
    measure_cost,
    rms,
)
from metercast.evaluation.policies.stream import Customer, build_stream
from metercast.readings import format_duration

_PAPER_LOAD = PAPER_COST.per_sample * PAPER_RATE
_RATES = (1e-3, 1e9)
_MOST_EPOCHS = 16  # on a slow stream, half of a trainer would be thousands of epochs, and hours of real time
_WINDOWS = 60
_OVERLOAD = 1.3
_OVERLOAD_INSTANCES = 4_000


class Result(NamedTuple):
    scenario: str
    policy: str
    outcome: Outcome

    @property
    def window_rmse(self) -> list[float]:
        """The inference RMSE (Eq. 32) of each equal stretch of the stream."""
        return [rms(errors) for errors in np.array_split(self.outcome.errors, _WINDOWS)]

    @property
    def seconds_per_instance(self) -> float:
        """Time spent training, for each instance. The paper's Eq. 33 also counts the time spent idle."""
        return self.outcome.train_seconds / len(self.outcome.errors)


def choose_profile(name: str, rate: float | None) -> Profile:
    """The paper's costs or this machine's. Unless a rate is given, the stream loads either as much as the paper's."""
    if rate is not None and not _RATES[0] <= rate <= _RATES[1]:
        raise InputError(f"a rate of {rate:g} instances a second is out of range; give {_RATES[0]:g} to {_RATES[1]:g}")
    if name == "paper":
        return Profile(PAPER_COST, rate or PAPER_RATE)
    cost = measure_cost()
    return Profile(cost, rate or _PAPER_LOAD / cost.per_sample)


def usual_policies(interval: timedelta) -> list[str]:
    spell = format_duration(1_344 * interval)  # four weeks of half hours
    baselines = ["continuum:25", "continuum:400", "best-effort", "fixed:64", "fixed:512"]
    return ["adaptive", "paper", *baselines, f"periodic:{spell}", f"frozen:{spell}"]


@dataclass(frozen=True)
class Experiment:
    customers: list[Customer]
    interval: timedelta
    profile: Profile
    seed: int

    def run(self, scenario: str, contender: Contender) -> Outcome:
        stream = build_stream(self.customers, scenario, self.profile.rate, self.seed)
        return Simulation(stream, contender, self.profile, self.interval, self.seed).run()

    def compare(
        self, scenarios: Sequence[str], policies: Sequence[str], progress: Callable[[int], None]
    ) -> list[Result]:
        """Experiments 1 to 3, and the training times of 4. Every policy gets the same settings."""
        usual, cost = Contender("adaptive"), self.profile.cost
        share = min(usual.share, self.profile.rate * cost.seconds(usual.batch * _MOST_EPOCHS) / usual.batch)
        if (lasts := sum(len(each.y) for each in self.customers) / self.profile.rate) < 10 * cost.per_update:
            logging.getLogger("metercast").warning(
                f"The stream lasts {lasts:.2g} s, too short for more than a few updates. Give it more readings."
            )

        def result(pair: tuple[str, str]) -> Result:
            scenario, policy = pair
            outcome = self.run(scenario, usual._replace(policy=policy, share=share))
            progress(1)
            return Result(scenario, policy, outcome)

        return threads.run(result, [(scenario, policy) for scenario in scenarios for policy in policies])

    def overload(self) -> dict[str, Outcome]:
        """The queues of experiment 4, when the settings ask for more epochs than the trainer can give."""
        cost = self.profile.cost
        rate = _PAPER_LOAD / cost.per_sample
        batch = max(Contender("adaptive").batch, 4 * cost.per_update * rate)
        bounded = Contender("adaptive", batch, epochs=_OVERLOAD / _PAPER_LOAD, share=1)
        # With no bound, the solver would give a calm stream exactly the batch and epochs of its settings.
        unbounded = bounded._replace(policy=f"fixed:{math.ceil(batch)}")
        each = _OVERLOAD_INSTANCES // len(self.customers)
        shorter = [Customer(meter, x[:each], y[:each]) for meter, x, y in self.customers]
        experiment = Experiment(shorter, self.interval, Profile(cost, rate), self.seed)
        outcomes = threads.run(lambda contender: experiment.run("interleaved", contender), [bounded, unbounded])
        return dict(zip(("with the bound", "without it"), outcomes, strict=True))

    def row(self, result: Result) -> dict[str, Any]:
        outcome = result.outcome
        return {
            "scenario": result.scenario,
            "policy": result.policy,
            "rmse": outcome.rmse,
            "train_seconds": outcome.train_seconds,
            "max_queue": outcome.summary.max_queue,
            "rmse_spread": float(np.std(result.window_rmse)),
            "training_rmse": outcome.training_rmse,
            "held_out_rmse": outcome.held_out_rmse,
            "seconds_per_instance": result.seconds_per_instance,
            "trained_share": outcome.summary.trained_share,
            "updates": outcome.summary.updates,
            "rollbacks": outcome.summary.rollbacks,
            "drift_events": len(outcome.summary.drift_events),
            "rate": self.profile.rate,
            "per_sample_seconds": self.profile.cost.per_sample,
            "per_update_seconds": self.profile.cost.per_update,
        }
