import subprocess
import sys

import numpy as np
import pytest

from metercast.compute.architectures import CNN_LSTM
from metercast.compute.layers import LSTM, Architecture, Conv1D, Dense, MaxPool, Mix, ReLU, Tanh
from metercast.errors import InputError


def test_the_cnn_lstm_has_the_papers_parameter_count():
    assert (CNN_LSTM.size, CNN_LSTM.outputs) == (24_267, 1)


def test_views_cover_the_weights_once_and_in_order():
    weights = np.arange(CNN_LSTM.size, dtype=np.float32)
    views = CNN_LSTM.views(weights)
    assert [array.shape for array in views[6]] == [(64, 128), (32, 128), (128,)]
    assert all(np.shares_memory(array, weights) for layer in views for array in layer)
    np.testing.assert_array_equal(np.concatenate([array.ravel() for layer in views for array in layer]), weights)


def test_initial_weights_follow_the_seed_and_the_usual_scales():
    architecture = Architecture((50, 2), (LSTM(100), Dense(200), ReLU(), Dense(300)))
    weights = architecture.initial_weights(3)
    np.testing.assert_array_equal(weights, architecture.initial_weights(3))
    assert not np.array_equal(weights, architecture.initial_weights(4))
    (_, _, gate_bias), (before_relu, _), _, (last, _) = architecture.views(weights)
    assert gate_bias.reshape(4, -1).mean(axis=1).tolist() == [0, 1, 0, 0]
    assert before_relu.var() == pytest.approx(2 / 100, rel=0.05)
    assert last.var() == pytest.approx(2 / (200 + 300), rel=0.05)


def test_an_lstm_gives_a_sequence_only_to_layers_that_need_one():
    architecture = Architecture((9, 2), (LSTM(3), Tanh(), MaxPool(2), LSTM(5), Tanh(), Dense(1)))
    assert [stage.gives for stage in architecture.stages] == [(9, 3), (9, 3), (4, 3), (5,), (5,), (1,)]


@pytest.mark.parametrize(
    ("shape", "layers", "reason"),
    [
        ((4,), [], "no weights"),
        ((4,), [ReLU()], "no weights"),
        ((0,), [Dense(1)], "input shape"),
        ((2, 2, 2), [Dense(1)], "input shape"),
        ((4,), [Dense(0)], "Layer 1.*impossible size"),
        ((4,), [Dense(2.5)], "impossible size"),
        ((4,), [Dense(2), ReLU], "Layer 2.*not a layer"),
        ((4, 1), [Dense(3), LSTM(2)], "needs a sequence"),
        ((4, 1), [Conv1D(2, 5), Dense(1)], "spans 5 steps but gets only 4"),
        ((4, 1), [Conv1D(2, 2), MaxPool(4), Dense(1)], "spans 4 steps but gets only 3"),
        ((4, 1), [Conv1D(2, 2)], "ends in a sequence"),
        ((4,), [Dense(5), Mix(2, 3)], r"Put Dense\(6\) before it"),
        ((4,), [Dense(10), Mix(2, 5)], "mixes 5 inputs but the network has 4"),
    ],
)
def test_impossible_lists_are_refused_with_the_reason(shape, layers, reason):
    with pytest.raises(InputError, match=reason):
        Architecture(shape, layers)


def test_describing_a_network_loads_no_back_end():
    script = "import sys, metercast.compute.architectures; print({'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
