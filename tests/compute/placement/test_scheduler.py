import itertools
import math

import numpy as np
import pytest

from metercast.compute.layers import Architecture, Dense, ReLU
from metercast.compute.placement.profile import FREE, Profile, Timing
from metercast.compute.placement.scheduler import Device, Scheduler, Task, by_load_rate, exact
from metercast.compute.spans import blocks
from metercast.errors import InputError


def chain(*widths):
    return blocks(Architecture(widths[:1], [layer for width in widths[1:] for layer in (Dense(width), ReLU())]))


def steady(*seconds, reconfigure=0.0, training=None):
    """A profile with a fixed time for each stage."""
    timings = tuple(each and Timing(0, each) for each in seconds)
    return Profile("assumed", timings, (reconfigure,) * len(seconds), training and Timing(0, training))


def random_case(random):
    stages = int(random.integers(1, 5))

    def profile(kind):
        timings = [Timing(*random.uniform(0, [0.1, 2])) for _ in range(stages)]
        timings = [None if kind == "fpga" and random.random() < 0.3 else timing for timing in timings]
        link = FREE if kind == "cpu" else Timing(*random.uniform(0, [0.003, 0.3]))
        return Profile("assumed", tuple(timings), tuple(random.uniform(0, 1, stages) * (kind != "cpu")), None, link)

    profiles = {kind: profile(kind) for kind in ("cpu", "gpu", "fpga")}
    devices = [
        Device(f"{kind}{copy}", kind, random.uniform(1, 9), random.choice([0, random.uniform(0, 6)]), held, {0, 2})
        for kind in profiles
        for copy, held in enumerate(random.choice(["ours", "theirs"], 2))
    ]
    every, deadline = chain(*random.integers(1, 40, stages + 1)), 1 + random.uniform(0, 3) * stages
    return Task(every, profiles, int(random.integers(1, 20)), False, 1.0, deadline, "ours"), devices


def walk(task, devices):
    """The finish and cost of one assignment, worked out a leg at a time."""
    now, cost = task.arrival, 0.0
    for device, run in itertools.groupby(range(len(devices)), devices.__getitem__):
        stages, profile = list(run), task.profiles[device.kind]
        if any(profile.inference[stage] is None for stage in stages):
            return None
        numbers = task.samples * (task.blocks[stages[0]].inputs + task.blocks[stages[-1]].outputs)
        busy = numbers * profile.link.per_item + 2 * profile.link.per_call
        for stage in stages:
            busy += task.samples * profile.inference[stage].per_item + profile.inference[stage].per_call
            if device.weights != task.weights or stage not in device.loaded:
                busy += profile.reconfigure[stage]
        now, cost = max(now, device.free_at) + busy, cost + busy * device.price
    return now, cost


def test_exact_placement_equals_brute_force():
    in_time = split = 0
    for seed in range(300):
        task, devices = random_case(np.random.default_rng(seed))
        outcomes = list(filter(None, (walk(task, each) for each in itertools.product(devices, repeat=task.stages))))
        timely = [cost for finish, cost in outcomes if finish <= task.deadline]
        placement, papers = exact(task, devices), by_load_rate(task, devices)
        for each in placement, papers:
            assert (each.finish, each.cost) == pytest.approx(walk(task, each.devices))
        if timely:
            assert placement.finish <= task.deadline
            assert placement.cost == pytest.approx(min(timely))
        else:
            assert placement.finish == pytest.approx(min(outcomes)[0])
        in_time, split = in_time + bool(timely), split + (len(set(placement.devices)) > 1)
    assert 60 < in_time < 240 and split > 60


@pytest.mark.parametrize(
    ("deadline", "chosen"),
    [
        (math.inf, ["slow", "slow"]),
        (12.1, ["slow", "slow"]),
        # The loads are 2 and 6, so the first stage gets a quarter of the time, too little for the slow device.
        (11.9, ["fast", "slow"]),
        # The second stage gets all that the first left.
        (10.1, ["fast", "slow"]),
        (9.9, ["fast", "fast"]),
        (0.1, ["fast", "fast"]),
    ],
)
def test_the_papers_rule_shares_the_deadline_by_load_rate(deadline, chosen):
    profiles = {"slow": steady(3, 9), "fast": steady(1, 3)}
    task = Task(chain(1, 1, 1), profiles, 1, arrival=100, deadline=100 + deadline)
    placement = by_load_rate(task, [Device("slow", "slow", 1), Device("fast", "fast", 10)])
    assert [device.name for device in placement.devices] == chosen


@pytest.mark.parametrize("rule", [exact, by_load_rate])
def test_a_device_finishes_one_task_before_the_next_and_a_miss_is_counted(rule):
    profiles = {"cpu": steady(2, training=4), "fpga": steady(1, reconfigure=0.5)}
    scheduler = Scheduler([Device("cpu", "cpu", 10), Device("fpga", "fpga", 1)], rule)

    def submit(deadline, **others):
        placement = scheduler.submit(Task(chain(1, 1), profiles, 1, deadline=deadline, **others))
        return placement.devices[0].name, placement.finish

    assert submit(9, weights=1) == ("fpga", 1.5)
    assert submit(9, weights=1) == ("fpga", 2.5)  # it waits, but the weights are loaded
    assert submit(3, weights=1) == ("cpu", 2)
    assert submit(9, training=True) == ("cpu", 6)
    assert scheduler.misses == 0
    assert submit(1, weights=2) == ("fpga", 4)  # impossible, so the fastest
    assert (scheduler.misses, scheduler.cost) == (1, 1.5 + 1 + 20 + 40 + 1.5)


def test_work_that_no_device_can_do_is_refused():
    task = Task(chain(1, 1), {"fpga": steady(1)}, 1, training=True)
    with pytest.raises(InputError, match="none of the devices can train"):
        exact(task, [Device("fpga", "fpga", 1)])
