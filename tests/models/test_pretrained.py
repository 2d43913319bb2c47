import importlib
from pathlib import Path

import numpy as np

from metercast.compute import evaluate_loss
from metercast.compute.cpu import CpuNetwork
from metercast.models.gated import GatedModel


def test_the_shipped_weights_fit_the_features_that_the_script_makes_today(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "pretraining")
    script, model = importlib.import_module("train"), GatedModel()
    x, y = script.generate([script.invent(seed) for seed in range(8)], 0)
    outputs = CpuNetwork(model.architecture).predict(model.initial_weights(0), x)
    linear_alone = np.tile(np.quantile(y, [0.5, 0.1, 0.5, 0.9]).astype(np.float32), (len(y), 1))
    assert evaluate_loss(model.loss, outputs, y).mean() < 0.9 * evaluate_loss(model.loss, linear_alone, y).mean()
