import numpy as np
import pytest
import torch

from metercast.compute.cpu import CpuNetwork
from metercast.compute.gpu import GpuNetwork
from metercast.compute.placement.pipeline import Pipeline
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
