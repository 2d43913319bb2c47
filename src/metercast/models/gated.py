"""The default model: one small network for the fleet, which weighs each meter's own rival guesses."""

from importlib.resources import files

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from metercast.compute import Adam, Huber, Loss, Pinball
from metercast.compute.layers import Architecture, Dense, Floats, Mix, ReLU
from metercast.fleet.features import FEATURES, TERMS, Features, build_features
from metercast.fleet.view import View
from metercast.models.model import HIGH, LOW, MEDIAN, Bands, Instances, Run

_LARGEST_ERROR = 40  # in units of expected error; a spike teaches no more than this


class GatedModel:
    architecture = Architecture(
        (FEATURES,), (Dense(80), ReLU(), Dense(64), ReLU(), Dense(48), ReLU(), Dense(4 * TERMS), Mix(4, TERMS))
    )
    loss: Loss = (Huber(10.0, 0.15), Pinball(0.1, 1 / 3), Pinball(0.5, 1 / 3), Pinball(0.9, 1 / 3))
    adam = Adam(1e-4, decay=0.01, clip=1.0, average=0.1)
    batch = 256

    def initial_weights(self, seed: int) -> Floats:
        """Weights pretrained on synthetic load, whatever the seed."""
        return safetensors.numpy.load(files(__package__).joinpath("pretrained.safetensors").read_bytes())["weights"]

    def forecast(self, view: View, leads: NDArray[np.int64], run: Run) -> Bands:
        return _bands(build_features(view, leads), run)

    def review(self, view: View, leads: NDArray[np.int64], targets: Floats, run: Run) -> tuple[Bands, Instances]:
        features = build_features(view, leads)
        rows = np.repeat(view.rows, np.count_nonzero(leads >= 0, axis=1))
        return _bands(features, run), Instances(features.x, scaled_errors(features, targets), rows)


def scaled_errors(features: Features, targets: Floats) -> Floats:
    """What the network should have given."""
    limit = _LARGEST_ERROR * features.unit
    errors: Floats = np.clip(targets - features.reference, -limit, limit) / features.unit
    return errors


def _bands(features: Features, run: Run) -> Bands:
    values = np.clip(run(features.x), -_LARGEST_ERROR, _LARGEST_ERROR)
    if features.doubt.any():
        values[:, LOW] = np.minimum(values[:, LOW], values[:, MEDIAN] - features.doubt)
        values[:, HIGH] = np.maximum(values[:, HIGH], values[:, MEDIAN] + features.doubt)
    values *= features.unit[:, None]
    values += features.reference[:, None]
    return Bands(values, features.floor, features.ceiling)
