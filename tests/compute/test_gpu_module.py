"""A user's own PyTorch module as the network."""

import copy

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from metercast import Forecaster
from metercast.compute import Adam, Squared, Weights
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.gpu_module import ModuleNetwork, module_weights
from metercast.errors import InputError
from metercast.models import MODELS

FEATURES = MODELS["default"]().architecture.input_shape[0]


class Recurrent(nn.Module):
    def __init__(self, units=6, dropout=0.2):
        super().__init__()
        self.cell, self.drop, self.head = nn.GRU(1, units, batch_first=True), nn.Dropout(dropout), nn.Linear(units, 1)

    def forward(self, x):
        return self.head(self.drop(self.cell(x[:, -6:])[0][:, -1]))[:, 0]


def linear():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 1))


def test_it_trains_as_pytorch_itself_would_and_the_callers_module_is_untouched(weights_and_samples):
    module = Recurrent(dropout=0)
    module.head.bias.requires_grad_(False)
    own, before, x = copy.deepcopy(module), module_weights(module), weights_and_samples(CNN_LSTM, 16)[1]
    optimiser, y = torch.optim.AdamW(own.parameters(), 0.01, weight_decay=0), x[:, -1].copy()
    for _ in range(5):
        optimiser.zero_grad()
        nn.functional.mse_loss(own(torch.tensor(x)[..., None]), torch.tensor(y)).backward()
        optimiser.step()
    state, network = Weights.start(before), ModuleNetwork(module, CNN_LSTM, torch.device("cpu"))
    network.train(state, x, y, np.tile(np.arange(16), 5), 16, (Squared(),), Adam(0.01))
    assert state.current == pytest.approx(module_weights(own), abs=1e-5)
    assert np.array_equal(module_weights(module), before)


def test_it_learns_under_the_policy(fleet):
    readings = fleet(meters=list("abcdef"), days=31)
    last_day = pl.col("time").dt.date() == pl.col("time").dt.date().max()

    def error(policy):
        forecaster = Forecaster(model="cnn-lstm", module=linear(), policy=policy)
        forecaster.learn(readings.filter(~last_day))
        scored = forecaster.forecast().join(readings, on=("meter", "time"))
        return (scored["mean"] - scored["value"]).abs().mean()

    assert error("adaptive") < 0.5 * error("frozen:1d")


@pytest.mark.parametrize(("model", "make"), [("cnn-lstm", Recurrent), ("default", lambda: nn.Linear(FEATURES, 4))])
def test_saved_weights_carry_on_in_a_fresh_module(fleet, tmp_path, model, make):
    """Dropout included, and without disturbing the caller's random numbers."""
    readings = fleet(days=6).sort("time")
    first, fresh = Forecaster(model=model, module=make()), make()
    random_state = torch.get_rng_state()
    first.learn(readings[:288])
    first.save(tmp_path)
    second = Forecaster.load(tmp_path, module=fresh)
    updates = first.updates.updates
    for forecaster in first, second:
        forecaster.learn(readings[288:])
    assert 0 < updates < second.updates.updates
    assert second.forecast().equals(first.forecast())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".json", ".safetensors", ".lock"}


@pytest.mark.parametrize(
    ("saved", "given", "cause"),
    [(Recurrent(), None, "module="), (Recurrent(), Recurrent(7), "same layers"), (None, Recurrent(), "without one")],
)
def test_state_needs_the_module_that_it_was_saved_with(tmp_path, saved, given, cause):
    Forecaster(model="cnn-lstm", module=saved).save(tmp_path)
    with pytest.raises(InputError, match=cause):
        Forecaster.load(tmp_path, module=given)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Recurrent, "give an instance"),
        (nn.ReLU(), "nothing to learn"),
        (nn.LazyLinear(1), "lazy"),
        (nn.Linear(36, 1), r"fails on the model's inputs .* \[n, 36, 1\] into \[n, 1\]"),
        (nn.Sequential(nn.Flatten(), nn.Linear(36, 2)), r"gives \[3, 2\]"),
        (nn.LSTM(1, 1), "gives a tuple"),
        (nn.Sequential(nn.Flatten(), nn.BatchNorm1d(36), nn.Linear(36, 1)), "LayerNorm"),
    ],
)
def test_a_module_that_cannot_serve_is_refused_at_once(module, cause):
    with pytest.raises(InputError, match=cause):
        Forecaster(model="cnn-lstm", module=module)


def test_the_fpga_takes_no_module():
    with pytest.raises(InputError, match="cannot run a PyTorch module"):
        Forecaster(model="cnn-lstm", module=linear(), device="fpga")
