"""The PyTorch back end against autograd and AdamW in float64, on CPU tensors and on a GPU if there is one."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from metercast.compute import Absolute, Adam, Huber, Pinball, Squared, Weights, gpu
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fallback import WithFallback
from metercast.compute.gpu import GpuNetwork
from metercast.compute.layers import Architecture, Dense, Mix, ReLU
from metercast.compute.torch_network import TorchNetwork

GATED = Architecture((12,), (Dense(16), ReLU(), Dense(16), Mix(4, 4)))
TERMS = Huber(0.7, 2.0), Pinball(0.1), Squared(0.5), Absolute()
CPU = torch.device("cpu")


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def device(request):
    return torch.device(request.param)


@pytest.fixture
def update(weights_and_samples):
    """Trains a fresh state twice, with a short last batch and repeated rows, and gives it with the losses."""

    def run(network, adam=Adam(0.01, decay=0.1, clip=0.5, average=0.2)):  # noqa: B008
        weights, x = weights_and_samples(network.architecture, 50)
        state, loss = Weights.start(weights), TERMS[: network.architecture.outputs]
        orders = np.random.default_rng(0).integers(5, 45, (2, 100))
        return state, [network.train(state, x, x[:, 1].copy(), order, 37, loss, adam) for order in orders]

    return run


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected) + 1e-9


def assert_same_update(actual, expected):
    assert actual[0].steps == expected[0].steps == 6
    assert actual[1] == pytest.approx(expected[1], rel=1e-4)
    for arrays in zip(actual[0].arrays, expected[0].arrays, strict=True):
        assert_close(*arrays)


def test_random_layer_lists_match_float64(device, random_architecture, weights_and_samples):
    for seed in range(30):
        architecture = random_architecture(np.random.default_rng(seed))
        network, oracle = GpuNetwork(architecture, device), TorchNetwork(architecture, torch.float64)
        (weights, x), loss = weights_and_samples(architecture, 9, seed), (TERMS * 30)[: architecture.outputs]
        assert_close(network.predict(weights, x), oracle.predict(weights, x))
        # After one step, Adam's first moment is a tenth of the gradient.
        state, y = Weights.start(weights), x[:, 0].copy()
        network.train(state, x, y, np.arange(9), 9, loss, Adam(0))
        assert_close(10 * state.first_moment, oracle.gradient(weights, x, y, loss))


@pytest.mark.parametrize("architecture", [GATED, CNN_LSTM], ids=["gated", "cnn-lstm"])
def test_updates_match_adamw(device, architecture, update):
    assert_same_update(update(GpuNetwork(architecture, device)), update(TorchNetwork(architecture, torch.float64)))


def test_changed_weights_are_sent_again(device, weights_and_samples):
    network, (weights, x) = GpuNetwork(GATED, device), weights_and_samples(GATED, 3)
    network.predict(weights, x)
    weights *= 2
    assert_close(network.predict(weights, x), CpuNetwork(GATED).predict(weights, x))
    assert network.predict(weights, x[:0]).shape == (0, 4)


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it notes each operation with its tensors and scalars, and repeats just those."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert operation not in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default)
        result = operation(*arguments, **keywords or {})
        self.calls.append((operation, arguments, keywords or {}, result))
        return result

    @torch.inference_mode()
    def replay(self):
        for operation, arguments, keywords, kept in self.calls:
            # A view, or an operation that only reshapes in place, launches nothing.
            if operation.is_view or torch.Tag.inplace_view in operation.tags:
                continue
            fresh = operation(*arguments, **keywords)
            for old, new in zip(*map(torch.utils._pytree.tree_leaves, (kept, fresh)), strict=True):
                if not old.is_set_to(new):
                    old.copy_(new)


@pytest.mark.parametrize("architecture", [GATED, CNN_LSTM], ids=["gated", "cnn-lstm"])
def test_a_step_can_be_recorded_once_and_replayed(architecture, update, monkeypatch):
    def recorded(work):
        with Recording() as recording:
            work()
        return recording.replay

    expected = update(GpuNetwork(architecture, CPU))
    monkeypatch.setattr(gpu, "captured", recorded)
    monkeypatch.setattr(GpuNetwork, "_replays", True)
    assert_same_update(update(GpuNetwork(architecture, CPU)), expected)


@pytest.mark.parametrize("steps_before_fault", [0, 2, 4])
def test_running_out_of_memory_mid_update_hands_the_intact_model_to_the_cpu(
    device, steps_before_fault, update, monkeypatch, caplog
):
    select, calls = torch.index_select, iter(range(2 * steps_before_fault))

    def failing(*arguments, **keywords):
        if next(calls, None) is None:
            raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")
        return select(*arguments, **keywords)

    monkeypatch.setattr(torch, "index_select", failing)
    network = WithFallback("GPU", lambda: GpuNetwork(GATED, device), CpuNetwork(GATED))
    assert_same_update(update(network), update(CpuNetwork(GATED)))
    assert caplog.messages == ["The GPU failed, so the CPU takes over: CUDA out of memory."]
