import numpy as np
import pytest

from metercast.models.calibration import Calibration, Rates
from metercast.models.model import Bands


def test_wrong_bands_come_to_cover_by_series_and_by_lead():
    random, calibration = np.random.default_rng(0), Calibration(Rates(shared=0.1, own=0.1, limit=1.0))
    calibration.reserve(2)
    rows, groups = np.repeat([0, 0, 1, 1], 100), np.tile(np.repeat([0, 3], 100), 2)
    unbounded = np.full(400, np.inf, np.float32)
    bands = Bands(np.tile(np.float32([0, -1, 0, 1]), (400, 1)), -unbounded, unbounded)

    def draw():
        return (random.laplace(size=400) * (0.5 + 0.5 * rows) * (1 + groups / 3)).astype(np.float32)

    for _ in range(800):
        calibration.learn(bands, rows, groups, draw())
    levels = [0.01, 0.1, 0.3, 0.5, 0.9, 0.95]
    quantiles = calibration.apply(bands, rows, groups, calibration.reaches(levels))[1:]
    below = np.mean([draw() < quantiles for _ in range(200)], axis=0).reshape(6, 4, 100).mean(axis=2)
    for level, by_cell in zip(levels, below, strict=True):
        assert by_cell == pytest.approx(level, abs=0.02)
