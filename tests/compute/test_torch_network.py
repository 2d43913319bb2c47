import importlib
import sys

import numpy as np
import pytest

from metercast.compute.layers import Architecture, Conv1D, Dense, MaxPool, Mix
from metercast.compute.torch_network import TorchNetwork
from metercast.errors import MissingExtraError


def test_the_reference_reads_weights_as_the_layers_document():
    architecture = Architecture((4, 1), (Conv1D(1, 2), MaxPool(3), Dense(2), Mix(1, 2)))
    weights = np.float32([1, 10, 0.5, 1, 2, 0, 3])
    # The convolution gives 21.5, 32.5 and 43.5. The gains on x[0] and x[1] are then 43.5 and 2 × 43.5 + 3.
    assert TorchNetwork(architecture).predict(weights, np.float32([[1, 2, 3, 4]])).item() == 43.5 * 1 + 90 * 2


def test_without_pytorch_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "metercast.compute.torch_network")
    with pytest.raises(MissingExtraError, match=r"metercast\[gpu\]"):
        importlib.import_module("metercast.compute.torch_network")
