import math

import numpy as np
import pytest
import torch

from metercast.compute.layers import LSTM, Architecture, Conv1D, Dense, MaxPool, Mix, ReLU, Sigmoid, Tanh

torch.set_num_threads(1)  # the networks are tiny, and its threads spin when the cores are busy


@pytest.fixture(scope="session")
def random_architecture():
    return _random_architecture


@pytest.fixture(scope="session")
def weights_and_samples():
    """Makes weights with no zero biases, and flat samples."""

    def make(architecture, samples, seed=0):
        random = np.random.default_rng(seed)
        weights = architecture.initial_weights(seed)
        weights += random.normal(0, 0.05, architecture.size)
        return weights, random.standard_normal((samples, math.prod(architecture.input_shape)), np.float32)

    return make


def _random_architecture(random):
    def size():
        return int(random.choice([1, 2, 3, 7, 15, 16, 17, 32, 33, 50, 64, 81]))

    def activations():
        return [random.choice([ReLU(), ReLU(), Tanh(), Sigmoid()]) for _ in range(random.choice([0, 1, 1, 2]))]

    steps = int(random.integers(1, 14))
    shape = (size(),) if random.random() < 0.25 else (steps, int(random.choice([1, size()])))
    layers = activations()
    for _ in range(random.integers(5) * (len(shape) - 1)):
        span = int(random.integers(1, min(steps, 4) + 1))
        choices = (Conv1D(size(), span), steps - span + 1), (MaxPool(span), steps // span), (LSTM(size()), steps)
        layer, steps = choices[random.integers(3)]
        layers += [layer, *activations()]
    for _ in range(random.integers(1, 3)):
        layers += [Dense(size()), *activations()]
    if random.random() < 0.4:
        heads, terms = int(random.integers(1, 19)), min(size(), math.prod(shape))
        layers += [Dense(heads * terms), *activations(), Mix(heads, terms), *activations()]
    return Architecture(shape, layers)
