"""Time one decision of each policy, and one meter-year in the learner.

python benchmarks/updates_overhead.py
"""

import timeit
from functools import partial

import numpy as np

from metercast.cli.terminal import print_table
from metercast.compute.cpu import CpuNetwork
from metercast.models import MODELS
from metercast.updates import Learner, UpdateSettings, parse_policy
from metercast.updates.policies import Situation
from metercast.updates.settings import DAY

DAILY_INSTANCES = 360


def decision_seconds(name: str) -> float:
    arrivals = np.linspace(0, DAY, DAILY_INSTANCES)
    situation = Situation(DAY, arrivals, DAILY_INSTANCES / DAY, loss=1.5, since_update=DAY)
    decide = partial(parse_policy(name).plan, situation, UpdateSettings())
    return min(timeit.repeat(decide, number=200, repeat=20)) / 200


def meter_year() -> None:
    model, random = MODELS["default"](), np.random.default_rng(0)
    network = CpuNetwork(model.architecture)
    learner = Learner(network, model.loss, model.initial_weights(0), adam=model.adam, batch=model.batch)
    x = random.standard_normal((DAILY_INSTANCES, *model.architecture.input_shape), np.float32)
    y, owners = random.standard_normal(DAILY_INSTANCES, np.float32), np.zeros(DAILY_INSTANCES, np.uint64)
    for day in range(1, 366):
        learner.offer(x, y, owners, day * DAY, DAY, arrived=48)


if __name__ == "__main__":
    names = ("adaptive", "paper", "continuum", "best-effort", "fixed", "periodic")
    rows = [[f"decision, {name}", f"{decision_seconds(name) * 1e6:.1f} µs"] for name in names]
    rows.append(["one meter-year, training included", f"{min(timeit.repeat(meter_year, number=1, repeat=5)):.2f} s"])
    print_table(["work", "best time"], rows)
