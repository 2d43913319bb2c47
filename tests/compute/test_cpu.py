"""The CPU back end against PyTorch's autograd and AdamW, computed in float64."""

import copy
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from metercast.compute import Absolute, Adam, Huber, Pinball, Squared, Weights, evaluate_loss, threads
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import LSTM, Architecture, Conv1D, Dense, MaxPool, Mix, ReLU, Sigmoid, Tanh
from metercast.compute.torch_network import TorchNetwork
from metercast.errors import InputError

GATED = Architecture((100,), (Dense(128), ReLU(), Dense(96), ReLU(), Dense(120), Mix(6, 20)))
SMALL = Architecture((5,), (Dense(7), Tanh(), Dense(2)))
TERMS = Huber(0.7, 2.0), Pinball(0.1), Squared(0.5), Absolute(), Pinball(0.95, 3.0)

torch.set_num_threads(1)  # its threads spin, which is slow on a busy machine


def problem(architecture, samples, seed=0):
    """Weights with no zero biases, inputs, targets and a loss."""
    random = np.random.default_rng(seed)
    weights = architecture.initial_weights(seed)
    weights += random.normal(0, 0.05, architecture.size)
    x = random.standard_normal((samples, *architecture.input_shape), np.float32)
    loss = tuple(TERMS[(seed + output) % len(TERMS)] for output in range(architecture.outputs))
    return weights, x, random.standard_normal(samples, np.float32), loss


def assert_close(actual, expected, tolerance=1e-4):
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected) + 1e-9


def assert_matches_autograd(architecture, samples, seed=0):
    weights, x, y, loss = problem(architecture, samples, seed)
    network, oracle = CpuNetwork(architecture), TorchNetwork(architecture, torch.float64)
    assert_close(network.predict(weights, x), oracle.predict(weights, x))
    gradients = [architecture.views(each.gradient(weights, x, y, loss)) for each in (network, oracle)]
    for layers in zip(*gradients, strict=True):
        for actual, expected in zip(*layers, strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("seed", range(150))
def test_random_layer_lists_match_autograd(seed, random_architecture):
    random = np.random.default_rng(seed)
    assert_matches_autograd(random_architecture(random), int(random.choice([1, 2, 5, 13, 67])), seed)


@pytest.mark.parametrize("samples", [1, 8, 301])
@pytest.mark.parametrize(
    "architecture",
    [
        CNN_LSTM,
        GATED,
        Architecture((9, 3), (LSTM(5), LSTM(18))),
        Architecture((6,), (Mix(2, 3), Dense(6), Mix(1, 6), Dense(1))),
    ],
    ids=["cnn-lstm", "gated", "ends in an LSTM", "starts with a Mix"],
)
def test_known_networks_match_autograd(architecture, samples):
    assert_matches_autograd(architecture, samples)


@pytest.mark.parametrize(("steps", "channels", "filters"), [(3, 17, 1), (4, 32, 16), (9, 33, 50), (12, 64, 7)])
def test_the_three_product_convolution_matches_autograd(steps, channels, filters):
    layers = Conv1D(filters, 2), ReLU(), MaxPool(2), Tanh(), Dense(3)
    assert_matches_autograd(Architecture((steps, channels), layers), 29)


def test_a_pool_gives_a_tied_gradient_to_one_step():
    architecture = Architecture((6, 1), (Conv1D(3, 1), MaxPool(3), Dense(1)))
    weights, x, y, loss = problem(architecture, 4)
    x[:] = 0.5
    expected = TorchNetwork(architecture).gradient(weights, x, y, loss)
    assert_close(CpuNetwork(architecture).gradient(weights, x, y, loss), expected)


@pytest.mark.parametrize(("activation", "exact"), [(Tanh(), np.tanh), (Sigmoid(), lambda x: (1 + np.tanh(x / 2)) / 2)])
def test_activations_are_accurate_and_bounded(activation, exact):
    x = np.float32([*np.linspace(-20, 20, 20001), -1e30, 1e30])[:, None]
    actual = CpuNetwork(Architecture((1,), (Dense(1), activation))).predict(np.float32([1, 0]), x)
    np.testing.assert_allclose(actual, exact(x.astype(float)), rtol=0, atol=5e-7)
    assert exact(-np.inf) <= actual.min() and actual.max() <= 1


@pytest.mark.parametrize("adam", [Adam(0.01), Adam(0.003, decay=0.5, clip=0.2, average=0.1), Adam(0.01, clip=1e3)])
@pytest.mark.parametrize(("architecture", "batch"), [(SMALL, 7), (GATED, 100), (CNN_LSTM, 50)])
def test_training_matches_adamw(architecture, batch, adam):
    weights, x, y, loss = problem(architecture, 90)
    order = np.random.default_rng(1).integers(0, len(x), 2 * batch + 1)  # the last step has one row
    states, losses = [Weights.start(weights), Weights.start(weights)], []
    for network, state in zip(
        (CpuNetwork(architecture), TorchNetwork(architecture, torch.float64)), states, strict=True
    ):
        losses.append([network.train(state, x, y, order, batch, loss, adam) for _ in range(2)])
    actual, expected = states
    assert actual.steps == expected.steps == 6
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    for ours, theirs, start in zip(actual.arrays, expected.arrays, (weights, weights, 0, 0), strict=True):
        assert_close(ours - start, theirs - start, 1e-3)


def test_the_reported_loss_is_evaluate_loss():
    weights, x, y, loss = problem(GATED, 200)
    network = CpuNetwork(GATED)
    expected = evaluate_loss(loss, network.predict(weights, x), y).mean()
    assert network.train(Weights.start(weights), x, y, np.arange(200), 64, loss, Adam(0)) == pytest.approx(expected)


def trained(architecture, batch, calls=1):
    weights, x, y, loss = problem(architecture, 6 * batch)
    network, state, adam = CpuNetwork(architecture), Weights.start(weights), Adam(0.01, 0.1, 1.0, 0.1)
    losses = [network.train(state, x, y, order, batch, loss, adam) for order in np.split(np.arange(len(x)), calls)]
    return np.concatenate([*state.arrays, network.predict(state.averaged, x).ravel()]).tobytes(), losses


@pytest.mark.parametrize(("architecture", "batch"), [(GATED, 128), (GATED, 1000), (CNN_LSTM, 64)])
def test_results_do_not_depend_on_threads_or_on_how_calls_are_cut(architecture, batch, monkeypatch):
    expected = trained(architecture, batch)
    assert trained(architecture, batch, calls=3)[0] == expected[0]
    monkeypatch.setattr(threads, "cores", lambda: 1)
    assert trained(architecture, batch) == expected
    # More threads than cores, so that some lose their core in the middle of a share.
    with ThreadPoolExecutor(8) as pool:
        monkeypatch.setattr(threads, "cores", lambda: 8)
        monkeypatch.setattr(threads, "run", lambda function, items: list(pool.map(function, items)))
        assert [trained(architecture, batch) for _ in range(3)] == [expected] * 3


@pytest.mark.parametrize("architecture", [GATED, CNN_LSTM])
def test_a_row_does_not_depend_on_the_others_even_bad_ones(architecture):
    weights, x, _, _ = problem(architecture, 700)
    network = CpuNetwork(architecture)
    expected = network.predict(weights, x)
    for count in range(15):
        np.testing.assert_array_equal(network.predict(weights, x[count : 2 * count]), expected[count : 2 * count])
    x[::3, 4], x[1::3] = np.nan, np.inf
    actual = network.predict(weights, x)
    np.testing.assert_array_equal(actual[2::3], expected[2::3])
    assert np.isnan(actual[::3]).all()


def test_a_diverged_update_reports_nan_and_leaves_no_trace():
    weights, x, y, loss = problem(CNN_LSTM, 20)
    network = CpuNetwork(CNN_LSTM)
    expected = network.gradient(weights, x, y, loss)
    assert math.isnan(network.train(Weights.start(weights), x * np.nan, y, np.arange(20), 8, loss, Adam(0.1)))
    np.testing.assert_array_equal(network.gradient(weights, x, y, loss), expected)
    state = Weights.start(weights)
    network.train(state, x, y, np.arange(20), 8, loss, Adam(0.1, clip=1e-12))
    assert np.abs(state.current - weights).max() < 1e-3


def test_threads_share_a_network():
    network, (_, x, _, _) = CpuNetwork(GATED), problem(GATED, 300)
    weights = [GATED.initial_weights(seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda each: network.predict(each, x), weights))
    np.testing.assert_array_equal(actual, [network.predict(each, x) for each in weights])


def test_dead_units_never_reach_the_denormals():
    weights, x, y, loss = problem(SMALL, 4)
    network, state, adam = CpuNetwork(SMALL), Weights.start(weights), Adam(0.01, decay=1.0, average=0.1)
    network.train(state, x, y, np.arange(4), 4, loss, adam)
    for _ in range(100):
        network.train(state, 0 * x, y, np.zeros(1000, int), 1, loss, adam)
        values = np.abs(state.arrays)
        assert not ((values > 0) & (values < np.finfo(np.float32).tiny)).any()
    assert not SMALL.views(state.second_moment)[0][0].any()


def test_any_layout_of_the_inputs_gives_the_same_result():
    weights, x, y, loss = problem(GATED, 30)
    network, expected, shifted = CpuNetwork(GATED), Weights.start(weights), np.append(np.float32(0), weights)[1:]
    x.flags.writeable = False
    for same_weights, same_x in (shifted, np.asfortranarray(x)), (weights.astype(float), x.tolist()):
        np.testing.assert_array_equal(network.predict(same_weights, same_x), network.predict(weights, x))
    actual = Weights(shifted, *Weights.start(weights).arrays[1:])
    network.train(expected, x, y, np.arange(30), 8, loss, Adam(0.01))
    network.train(actual, x.astype(float), y.tolist(), np.arange(30, dtype=np.uint8), np.int32(8), loss, Adam(0.01))
    np.testing.assert_array_equal(actual.arrays, expected.arrays)


def test_a_deep_copy_has_memory_of_its_own():
    weights, x, _, _ = problem(SMALL, 3)
    network = CpuNetwork(SMALL)
    expected = network.predict(weights, x)
    twin = copy.deepcopy(network)
    assert not twin._idle
    np.testing.assert_array_equal(twin.predict(weights, x), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((4, 6))}, r"samples have shape \(6,\)"),
        ({"y": np.zeros(3)}, "targets have shape"),
        ({"order": [0, 4]}, "row that does not exist"),
        ({"order": [-1]}, "row that does not exist"),
        ({"order": [0.5]}, "row number"),
        ({"order": np.arange(0)}, "no rows"),
        ({"batch": 0}, "batch size"),
        ({"loss": (Squared(),)}, "1 terms for 2 outputs"),
        ({"state": Weights.start(np.zeros(3))}, "weights have shape"),
        ({"state": Weights(*np.zeros((4, SMALL.size)))}, "float32"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    weights, x, y, loss = problem(SMALL, 4)
    arguments = {"state": Weights.start(weights), "x": x, "y": y, "order": [0], "batch": 1, "loss": loss}
    with pytest.raises(InputError, match=message):
        CpuNetwork(SMALL).train(**arguments | change, adam=Adam(0.1))


def test_the_tiles_for_narrow_vectors_give_the_same_gradients(tmp_path):
    """Compiled for the baseline CPU, which every machine can run, and which has neither AVX-512 nor masked moves."""
    script = """
import sys, numpy as np
from metercast.compute import Squared
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.cpu import CpuNetwork
given = np.load(sys.argv[1])
sys.stdout.buffer.write(CpuNetwork(CNN_LSTM).gradient(*given.values(), (Squared(),)).tobytes())
"""
    weights, x, y, _ = problem(CNN_LSTM, 21)
    np.savez(tmp_path / "given.npz", weights, x, y)
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "given.npz"], env=environment)
    assert_close(np.frombuffer(output, np.float32), TorchNetwork(CNN_LSTM).gradient(weights, x, y, (Squared(),)))


def test_the_run_that_compiles_gives_the_same_bits_as_the_runs_that_load_its_cache(tmp_path):
    script = """
import sys, numpy as np
from metercast.compute import Adam, Huber, Weights
from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import *
layers = Conv1D(20, 2), ReLU(), MaxPool(2), LSTM(9), Dense(7), Tanh(), Dense(5), Sigmoid(), Mix(1, 5)
network = CpuNetwork(Architecture((8, 17), layers))
state, x = Weights.start(network.architecture.initial_weights(0)), np.random.default_rng(0).normal(size=(99, 8, 17))
network.train(state, x, x[:, 0, 0], np.arange(99), 10, (Huber(),), Adam(0.01, 0.1, 0.1, 0.1))
sys.stdout.buffer.write(np.concatenate([*state.arrays, network.predict(state.averaged, x)[:, 0]]).tobytes())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    first, second = (subprocess.run(command, env=environment, capture_output=True, check=True) for _ in range(2))
    assert b"Compiling" in first.stderr
    assert not second.stderr
    assert first.stdout == second.stdout
