"""The device `auto` on a machine with a profiled GPU."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from metercast.compute.cpu import CpuNetwork
from metercast.compute.fallback import WithFallback
from metercast.compute.layers import Floats
from metercast.compute.losses import Loss
from metercast.compute.optimiser import Adam, Weights
from metercast.compute.placement.pipeline import Pipeline
from metercast.compute.placement.profile import Profile
from metercast.compute.placement.scheduler import Device, Task, exact
from metercast.compute.spans import Span, blocks


def fastest(
    every: tuple[Span, ...], profiles: Mapping[str, Profile], samples: int, calls: float, training: bool = False
) -> list[str]:
    """The kind of device for each stage of a job of `calls` like calls.

    Starting a device counts against every job, whether or not an earlier one has done it. So the choice follows
    from the job's size and the profiles alone, and results repeat.
    """
    task = Task(every, profiles, samples, training, deadline=0)

    def best_of(kinds: list[str]) -> tuple[float, list[str]]:
        placement = exact(task, [Device(kind, kind, 1, loaded=set(range(len(every)))) for kind in kinds])
        chosen = [device.kind for device in placement.devices]
        return calls * placement.finish + sum(profiles[kind].start_up for kind in set(chosen)), chosen

    return min(best_of(["cpu"]), best_of(list(profiles)))[1]


class Automatic:
    """A `Network` that sends each call to the devices that will finish its job soonest."""

    def __init__(self, cpu: CpuNetwork, gpu: WithFallback, profiles: Mapping[str, Profile]) -> None:
        self.architecture, self._blocks = cpu.architecture, blocks(cpu.architecture)
        self._cpu, self._gpu = cpu, gpu
        self._fastest = functools.lru_cache(256)(functools.partial(fastest, self._blocks, profiles))
        # The CPU ends any smaller job before the GPU could have started.
        host, start_up = profiles["cpu"], profiles["gpu"].start_up
        self._small_job = start_up / sum(timing.seconds(1) for timing in host.inference if timing)
        self._small_update = start_up / host.training.seconds(1) if host.training else 0

    def predict(self, weights: Floats, x: Floats, job: int = 0) -> Floats:
        """`job` is the number of samples in all the calls that this one belongs with."""
        if len(x) and (job := max(job, len(x))) > self._small_job:
            samples = _rounded(len(x))
            if "gpu" in (kinds := self._fastest(samples, _rounded(job) / samples)):
                runners = [self._gpu if kind == "gpu" else self._cpu for kind in kinds]
                return Pipeline(self._blocks, runners).predict(weights, x)
        return self._cpu.predict(weights, x)

    def train(
        self, state: Weights, x: Floats, y: Floats, order: NDArray[np.int64], batch: int, loss: Loss, adam: Adam
    ) -> float:
        on_gpu = len(order) > self._small_update and self._fastest(_rounded(len(order)), 1, True) == ["gpu"]
        return (self._gpu if on_gpu else self._cpu).train(state, x, y, order, batch, loss, adam)


def _rounded(count: int) -> int:
    """To five binary digits, so that few placements need working out."""
    dropped = max(0, count.bit_length() - 5)
    return count >> dropped << dropped
