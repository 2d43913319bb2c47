import numpy as np
import pytest
import torch

from metercast.compute.architectures import CNN_LSTM
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga.driver import FpgaDriver
from metercast.compute.fpga.simulator import Simulator
from metercast.compute.gpu import GpuNetwork
from metercast.compute.placement.pipeline import Pipeline
from metercast.compute.placement.profile import Profile, Timing
from metercast.compute.placement.scheduler import Device, Scheduler, Task
from metercast.compute.spans import blocks
from metercast.compute.torch_network import TorchNetwork


@pytest.mark.parametrize("seed", range(60))
def test_any_split_gives_the_whole_networks_outputs(seed, random_architecture, weights_and_samples):
    random = np.random.default_rng(seed)
    architecture = random_architecture(random)
    runners = CpuNetwork(architecture), CpuNetwork(architecture), GpuNetwork(architecture, torch.device("cpu"))
    every, (weights, x) = blocks(architecture), weights_and_samples(architecture, 70, seed)
    outputs = Pipeline(every, [runners[place] for place in random.integers(3, size=len(every))]).predict(weights, x)
    expected = TorchNetwork(architecture, torch.float64).predict(weights, x)
    assert np.linalg.norm(outputs - expected) <= 1e-4 * np.linalg.norm(expected)


def test_the_schedulers_choice_runs_across_all_three_kinds(weights_and_samples):
    every, cpu = blocks(CNN_LSTM), CpuNetwork(CNN_LSTM)
    runners = {"cpu": cpu, "gpu": GpuNetwork(CNN_LSTM, torch.device("cpu")), "fpga": FpgaDriver(cpu, Simulator())}
    best = ["fpga"] * 4 + ["gpu", "cpu", "fpga", "fpga"]
    profiles = {
        kind: Profile("assumed", tuple(Timing(1 + (each != kind), 0) for each in best), (0,) * len(best), None)
        for kind in runners
    }
    placement = Scheduler([Device(kind, kind, 1) for kind in runners]).submit(Task(every, profiles, 5))
    assert [device.name for device in placement.devices] == best
    weights, x = weights_and_samples(CNN_LSTM, 5)
    outputs = Pipeline(every, [runners[device.name] for device in placement.devices]).predict(weights, x)
    assert outputs == pytest.approx(cpu.predict(weights, x), abs=1e-3)
