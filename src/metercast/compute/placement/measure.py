"""Makes profiles: by the clock on a CPU or GPU, and by counting cycles in the FPGA simulator."""

import functools
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metercast.compute import Adam, Squared, Weights
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga.instructions import WORD, Words
from metercast.compute.layers import Architecture, Floats
from metercast.compute.placement.pipeline import legs
from metercast.compute.placement.profile import FREE, Profile, Timing
from metercast.compute.spans import Span, blocks

if TYPE_CHECKING:
    from metercast.compute.gpu import GpuNetwork

# No board has been measured. These are taken for a USB 2.0 FIFO bridge.
LINK_BYTES_A_SECOND = 40e6
LINK_LATENCY = 125e-6  # each way

_SIZES = 1, 4096  # samples in the two calls that fix θp and θc
_SIMULATED_SIZES = 1, 3
_STEPS = 32  # in the longer of two updates
_REPEATS = 7


def profile_of(kind: str, architecture: Architecture, batch: int, *, refresh: bool = False) -> Profile:
    """The cached profile of a cpu, gpu or fpga, made now if there is none. Updates take steps of `batch`."""
    if kind == "fpga":
        return count_fpga(architecture)  # quick, exact, and never behind the gateware
    if not refresh and (profile := Profile.cached(kind, architecture)):
        return profile
    if kind == "gpu":
        from metercast.compute.gpu import GpuNetwork, find_gpu

        profile = measure_gpu(GpuNetwork(architecture, find_gpu()), batch)
    else:
        profile = measure_host(CpuNetwork(architecture), batch)
    try:
        profile.save(kind, architecture)
    except OSError as error:
        logging.getLogger("metercast").warning(
            "Cannot keep the profile in %s: %s. Name another folder in METERCAST_CACHE.", error.filename, error.strerror
        )
    return profile


def measure_host(network: "CpuNetwork | GpuNetwork", batch: int, link: Timing = FREE) -> Profile:
    architecture, every = network.architecture, blocks(network.architecture)
    weights = architecture.initial_weights(0)

    def infer(span: Span) -> Timing:
        rows = _rows(_SIZES[-1], span.width)
        return _fit(_SIZES, lambda count: network.run(span, weights, rows[:count]))

    x, loss = _rows(_STEPS * batch, every[0].width), (Squared(),) * architecture.outputs

    def update(count: int) -> None:
        network.train(Weights.start(weights), x, x[:, 0], np.arange(count), batch, loss, Adam(1e-4, clip=1))

    inference = _by_block(every, [True] * len(every), infer, link)
    return Profile("measured", inference, (0.0,) * len(every), _fit((1, len(x)), update), link)


def measure_gpu(network: "GpuNetwork", batch: int) -> Profile:
    architecture, numbers = network.architecture, _rows(1, 2**20)[0]
    there_and_back = _fit((16, len(numbers)), lambda count: network.upload(numbers[:count]).cpu())
    link = Timing(there_and_back.per_item / 2, there_and_back.per_call / 2)
    sizes = [block.stages[-1].end - block.stages[0].offset for block in blocks(architecture)]
    reconfigure = tuple(link.seconds(architecture.size) * size / architecture.size for size in sizes)
    # This process has PyTorch running already, so a fresh one has to tell how long that takes.
    start = f"import torch; one = torch.ones(9, 9, device='{network.device}'); (one @ one).cpu()"
    start_up = _seconds(lambda: subprocess.run([sys.executable, "-P", "-c", start], capture_output=True))
    return replace(measure_host(network, batch, link), reconfigure=reconfigure, start_up=start_up)


class _TimedLink:
    """A transport that adds up what its traffic would take on a board: the engine's cycles, plus the link."""

    def __init__(self) -> None:
        from metercast.compute.fpga.build import Routed
        from metercast.compute.fpga.simulator import Simulator

        self._simulator, self._cycle, self.seconds = Simulator(), 1e-6 / Routed.shipped().mhz, 0.0
        self.timing = Timing(self._cycle + WORD / 8 / LINK_BYTES_A_SECOND, LINK_LATENCY)

    def exchange(self, words: Words, expected: int) -> NDArray[np.uint32]:
        before = self._simulator.cycles
        replies = self._simulator.exchange(words, expected)
        self.seconds += (self._simulator.cycles - before) * self._cycle
        self.seconds += (words.size + expected) * WORD / 8 / LINK_BYTES_A_SECOND + 2 * LINK_LATENCY * bool(expected)
        return replies


def count_fpga(architecture: Architecture) -> Profile:
    from metercast.compute.fpga.driver import FpgaDriver

    link, every, weights = _TimedLink(), blocks(architecture), architecture.initial_weights(0)
    driver = FpgaDriver(CpuNetwork(architecture), link)

    def seconds(span: Span, count: int) -> float:
        link.seconds = 0.0
        driver.run(span, weights, np.zeros((count, span.width), np.float32))
        return link.seconds

    def infer(span: Span) -> Timing:
        return Timing.through(_SIMULATED_SIZES, [seconds(span, count) for count in _SIMULATED_SIZES])

    able = [block in driver.rows for block in every]
    # With no samples, a block's first run only loads its weights.
    reconfigure = tuple(seconds(block, 0) if runs else 0.0 for block, runs in zip(every, able, strict=True))
    return Profile("simulated", _by_block(every, able, infer, link.timing), reconfigure, None, link.timing)


def _by_block(
    every: Sequence[Span], able: Sequence[bool], infer: Callable[[Span], Timing], link: Timing
) -> tuple[Timing | None, ...]:
    """Each block's own time. Blocks run faster together than alone, so they share out their time together."""

    def without_link(span: Span) -> NDArray[np.float64]:
        moving = link.per_item * (span.width + span.outputs), 2 * link.per_call
        return np.maximum(np.subtract(infer(span), moving), 1e-12)

    timings: list[Timing | None] = []
    for span, runs in legs(every, able):
        inside = [block for block in every if block in span]
        if runs:
            alone = np.array([without_link(block) for block in inside])
            timings += [Timing(*row) for row in (alone / alone.sum(axis=0) * without_link(span)).tolist()]
        else:
            timings += [None] * len(inside)
    return tuple(timings)


def _fit(sizes: Sequence[int], work: Callable[[int], object]) -> Timing:
    """From the best of several runs, which leaves out compiling and other programs' load."""
    best = [min(_seconds(functools.partial(work, size)) for _ in range(_REPEATS)) for size in sizes]
    return Timing.through(sizes, best)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _rows(count: int, width: int) -> Floats:
    return np.random.default_rng(0).standard_normal((count, width), np.float32)
