import numpy as np
import pytest
import torch

from metercast.compute.architectures import CNN_LSTM
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga.build import Routed
from metercast.compute.fpga.driver import FpgaDriver
from metercast.compute.fpga.simulator import Simulator
from metercast.compute.gpu import GpuNetwork
from metercast.compute.layers import Architecture, Dense, Mix, ReLU
from metercast.compute.placement import measure
from metercast.compute.placement.scheduler import Device, Task, exact
from metercast.compute.spans import blocks, whole

GATED = Architecture((40,), (Dense(32), ReLU(), Dense(20), Mix(2, 10)))


def test_the_fpgas_profile_foretells_its_cycles_and_traffic():
    class Counting(Simulator):
        words = 0

        def exchange(self, words, expected):
            self.words += words.size + expected
            return super().exchange(words, expected)

    link = Counting()
    FpgaDriver(CpuNetwork(GATED), link).run(whole(GATED), GATED.initial_weights(1), np.ones((200, 40), np.float32))
    seconds = link.cycles / Routed.shipped().mhz / 1e6 + 2 * link.words / 40e6 + 250e-6
    task = Task(blocks(GATED), {"fpga": measure.count_fpga(GATED)}, 200)
    assert exact(task, [Device("fpga", "fpga", 1)]).finish == pytest.approx(seconds, rel=0.001)


def test_the_fpga_neither_trains_nor_runs_the_lstm():
    profile = measure.count_fpga(CNN_LSTM)
    assert (profile.source, profile.training) == ("simulated", None)
    assert [position for position, timing in enumerate(profile.inference) if timing is None] == [4]


def test_a_clocks_readings_become_each_layers_costs(monkeypatch):
    """The clock is a made-up one, moved by the network's own calls."""
    now = [0.0]

    class Clocked(GpuNetwork):
        def run(self, span, weights, rows):
            now[0] += sum(1e-3 + 1e-6 * len(rows) * block.outputs for block in blocks(GATED) if block in span)

        def train(self, state, x, y, order, *_):
            now[0] += 0.02 + 3e-5 * len(order)

    monkeypatch.setattr(measure.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(measure.subprocess, "run", lambda *_, **__: now.append(now.pop() + 4))
    profile = measure.measure_gpu(Clocked(GATED, torch.device("cpu")), 8)
    assert np.array(profile.inference) == pytest.approx(np.array([[32e-6, 1e-3], [20e-6, 1e-3], [2e-6, 1e-3]]), 1e-3)
    assert (*profile.training, profile.start_up) == pytest.approx((3e-5, 0.02, 4))


def test_a_profile_is_measured_once_and_kept(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("METERCAST_CACHE", str(tmp_path))
    first = measure.profile_of("cpu", GATED, 8)
    assert measure.profile_of("cpu", GATED, 8) == first != measure.profile_of("cpu", GATED, 8, refresh=True)
    monkeypatch.setenv("METERCAST_CACHE", str(next(tmp_path.iterdir())))  # a file, so nothing can be kept in it
    assert measure.profile_of("cpu", GATED, 8).source == "measured"
    assert "Cannot keep the profile" in caplog.text
