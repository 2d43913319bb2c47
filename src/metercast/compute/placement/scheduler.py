"""Chooses a device for each stage of a task. It has no clock: times are seconds, passed in."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from metercast.compute.placement.profile import Profile, Timing
from metercast.compute.spans import Span
from metercast.errors import InputError


@dataclass(eq=False)
class Device:
    """It does one thing at a time, and is never interrupted. It holds the weights of one task's model."""

    name: str
    kind: str
    price: float  # for each second of work, in money or watts
    free_at: float = 0.0
    weights: Hashable = None
    loaded: set[int] = field(default_factory=set)  # the stages whose weights it holds


@dataclass(frozen=True)
class Task:
    """Inference has a stage for each block. An update is one stage, since every step needs every layer."""

    blocks: Sequence[Span]
    profiles: Mapping[str, Profile]  # by kind of device
    samples: int
    training: bool = False
    arrival: float = 0.0
    deadline: float = math.inf
    weights: Hashable = None  # tells one set of weights from another

    @property
    def stages(self) -> int:
        return 1 if self.training else len(self.blocks)

    def timing(self, stage: int, device: Device) -> Timing | None:
        profile = self.profiles[device.kind]
        return profile.training if self.training else profile.inference[stage]

    def work(self, stage: int, device: Device) -> float:
        """Seconds of computing and reconfiguring (τ + rc)."""
        timing = self.timing(stage, device)
        assert timing is not None
        ready = self.training or (device.weights == self.weights and stage in device.loaded)
        return timing.seconds(self.samples) + (0 if ready else self.profiles[device.kind].reconfigure[stage])

    def transfer(self, numbers: int, device: Device) -> float:
        return 0 if self.training else self.profiles[device.kind].link.seconds(self.samples * numbers)


class Placement(NamedTuple):
    """Devices for a task's stages so far, when each lets go of its device, and what all of that costs."""

    devices: tuple[Device, ...]
    releases: tuple[float, ...]
    finish: float
    cost: float

    @classmethod
    def begin(cls, task: Task) -> "Placement":
        return cls((), (), task.arrival, 0.0)

    def then(self, task: Task, device: Device) -> "Placement":
        """With the next stage on `device`. Data pass between devices through the host, and end there."""
        stage, stays = len(self.devices), self.devices[-1:] == (device,)
        before = self if stays or not stage else self._returned(task)
        busy = task.work(stage, device) + (0 if stays else task.transfer(task.blocks[stage].width, device))
        finish = max(before.finish, device.free_at) + busy
        after = Placement(
            (*self.devices, device), (*before.releases, finish), finish, before.cost + device.price * busy
        )
        return after._returned(task) if stage + 1 == task.stages else after

    def _returned(self, task: Task) -> "Placement":
        device = self.devices[-1]
        busy = task.transfer(task.blocks[len(self.devices) - 1].outputs, device)
        finish = self.finish + busy
        return Placement(self.devices, (*self.releases[:-1], finish), finish, self.cost + device.price * busy)


Rule: TypeAlias = Callable[[Task, Sequence[Device]], Placement]


def capable(task: Task, stage: int, devices: Sequence[Device]) -> list[Device]:
    if found := [device for device in devices if task.timing(stage, device) is not None]:
        return found
    what = "train" if task.training else f"run {task.blocks[stage]}"
    raise InputError(f"none of the devices can {what}; add the CPU")


def cheapest_in_time(placements: Sequence[Placement], deadline: float) -> Placement:
    """The fastest, if none is in time."""
    if timely := [placement for placement in placements if placement.finish <= deadline]:
        return min(timely, key=lambda placement: (placement.cost, placement.finish))
    return min(placements, key=lambda placement: (placement.finish, placement.cost))


def exact(task: Task, devices: Sequence[Device]) -> Placement:
    """The cheapest of all placements that meet the deadline.

    Of two beginnings that end on the same device, one that is both later and dearer can never win, so only the
    others are carried on.
    """
    beginnings = [Placement.begin(task)]
    for stage in range(task.stages):
        beginnings = [
            placement
            for device in capable(task, stage, devices)
            for placement in _unbeaten([beginning.then(task, device) for beginning in beginnings])
        ]
    return cheapest_in_time(beginnings, task.deadline)


def _unbeaten(placements: list[Placement]) -> list[Placement]:
    kept: list[Placement] = []
    for placement in sorted(placements, key=lambda placement: (placement.finish, placement.cost)):
        if not kept or placement.cost < kept[-1].cost:
            kept.append(placement)
    return kept


def by_load_rate(task: Task, devices: Sequence[Device]) -> Placement:
    """The paper's rule (Eq. 28 to 31): each stage in turn takes the cheapest device that meets its sub-deadline.

    That is the time left, shared among the stages left by their mean time on the devices that can run them.
    """
    choices = [capable(task, stage, devices) for stage in range(task.stages)]
    loads = [sum(task.work(stage, device) for device in able) / len(able) for stage, able in enumerate(choices)]
    placement = Placement.begin(task)
    for stage, able in enumerate(choices):
        load_rate = loads[stage] / sum(loads[stage:]) if loads[stage] else 1 / (task.stages - stage)
        sub_deadline = placement.finish + load_rate * (task.deadline - placement.finish)
        placement = cheapest_in_time([placement.then(task, device) for device in able], sub_deadline)
    return placement


class Scheduler:
    """Places tasks as they arrive, and keeps each device's queue and the totals."""

    def __init__(self, devices: Sequence[Device], rule: Rule = exact) -> None:
        self.devices, self._rule = devices, rule
        self.cost, self.misses = 0.0, 0

    def submit(self, task: Task) -> Placement:
        placement = self._rule(task, self.devices)
        for stage, (device, release) in enumerate(zip(placement.devices, placement.releases, strict=True)):
            device.free_at = release
            if not task.training:
                held = device.loaded if device.weights == task.weights else set()
                device.weights, device.loaded = task.weights, held | {stage}
        self.cost += placement.cost
        self.misses += placement.finish > task.deadline
        return placement
