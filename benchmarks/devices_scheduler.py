"""Simulate a mixed stream of training and inference tasks under five placement rules.

    python benchmarks/devices_scheduler.py

There are two devices of each kind. The profiles are those of `metercast devices`: the CPU's is measured and the FPGA's
simulated. Where there is no GPU, its profile is made up from the round figures below, which describe no real card.
"""

import itertools
from dataclasses import replace

import numpy as np

from metercast.compute.placement.profile import Profile, Timing
from metercast.compute.placement.scheduler import Device, Placement, Rule, Scheduler, Task, by_load_rate, exact
from metercast.compute.placement.survey import USUAL_PRICES, Survey
from metercast.compute.spans import blocks
from metercast.models import MODELS

TASKS = 2_000
TRAINING_SHARE = 0.1
SAMPLES = 50, 100_000  # drawn evenly on a logarithmic scale
SLACK = 1.2, 100  # likewise: a deadline over the least time that idle devices could take
LOADS = 0.2, 0.8, 1.6  # the stream's work over what the CPUs alone can do


def assumed_gpu(cpu: Profile) -> Profile:
    """20 times the CPU's inference and 4 times its training, 30 µs a layer, and a link of 12 GB/s and 10 µs."""
    inference = tuple(Timing(timing.per_item / 20, 30e-6) for timing in cpu.inference)
    training = Timing(cpu.training.per_item / 4, 1e-3)
    return Profile("assumed", inference, (5e-6,) * len(inference), training, Timing(4 / 12e9, 10e-6))


def idle_devices(*kinds: str) -> list[Device]:
    return [Device(f"{kind}{copy}", kind, USUAL_PRICES[kind]) for kind in kinds for copy in range(2)]


def round_robin() -> Rule:
    """Whole tasks to each device in turn, passing over one that cannot run every stage."""
    turns = itertools.count()

    def rule(task: Task, devices: list[Device]) -> Placement:
        while True:
            device = devices[next(turns) % len(devices)]
            if all(task.timing(stage, device) for stage in range(task.stages)):
                return exact(task, [device])

    return rule


def stream(surveys: list[Survey], load: float) -> list[Task]:
    """Poisson arrivals. Each update gives its model new weights, which devices must then load."""
    random, versions, tasks = np.random.default_rng(0), [0] * len(surveys), []
    for _ in range(TASKS):
        model, training = int(random.integers(len(surveys))), random.random() < TRAINING_SHARE
        samples, survey = round(np.exp(random.uniform(*np.log(SAMPLES)))), surveys[model]
        versions[model] += training
        weights = model, versions[model]
        tasks.append(Task(blocks(survey.architecture), survey.profiles, samples, training, 0, 0, weights))
    work = np.mean([exact(task, idle_devices("cpu")).finish for task in tasks])
    arrivals = random.exponential(work / (2 * load), TASKS).cumsum()
    least = np.array([exact(task, idle_devices(*USUAL_PRICES)).finish for task in tasks])
    deadlines = arrivals + least * np.exp(random.uniform(*np.log(SLACK), TASKS))
    return [replace(task, arrival=a, deadline=d) for task, a, d in zip(tasks, arrivals, deadlines, strict=True)]


def outcomes(tasks: list[Task]) -> dict[str, str]:
    schedulers = {
        "CPU only": Scheduler(idle_devices("cpu")),
        "GPU only": Scheduler(idle_devices("gpu")),
        "round robin": Scheduler(idle_devices(*USUAL_PRICES), round_robin()),
        "the paper's rule": Scheduler(idle_devices(*USUAL_PRICES), by_load_rate),
        "exact": Scheduler(idle_devices(*USUAL_PRICES)),
    }
    for scheduler, task in itertools.product(schedulers.values(), tasks):
        scheduler.submit(task)
    return {name: f"{each.cost:,.0f} | {each.misses / len(tasks):.1%}" for name, each in schedulers.items()}


def main() -> None:
    surveys = [Survey.take(model().architecture, model().batch) for model in MODELS.values()]
    for survey in surveys:
        survey.profiles.setdefault("gpu", assumed_gpu(survey.profiles["cpu"]))
    sources = ", ".join(f"{kind} {profile.source}" for kind, profile in surveys[0].profiles.items())
    print(f"{TASKS:,} simulated tasks. Profiles: {sources}. Watts, assumed: {USUAL_PRICES}\n")
    results = [outcomes(stream(surveys, load)) for load in LOADS]
    print("| rule |", " | ".join(f"joules at load {load} | missed" for load in LOADS), "|")
    print("|---|" + "--:|" * 2 * len(LOADS))
    for name in results[0]:
        print(f"| {name} |", " | ".join(result[name] for result in results), "|")


if __name__ == "__main__":
    main()
