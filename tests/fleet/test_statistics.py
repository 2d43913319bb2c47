"""The vector kernels against NumPy, lane by lane."""

import numba
import numpy as np
import pytest

from metercast.compute.simd import store
from metercast.fleet.features import workspace as w
from metercast.fleet.features.statistics import fit_ridge, regression, summarise


@numba.njit
def fitted(space, count, first, out):
    store(out, 0, fit_ridge(space, count, first, 40.0, 3.0, 0.5))
    store(out, 1, regression(space, count, space.origin))


@numba.njit
def summary(space, out):
    for k, vector in enumerate(summarise(space, 1, -1.0)):
        store(out, k, vector)


def test_ridge():
    random, space, out = np.random.default_rng(0), w.Workspace.allocate(4, 1), np.zeros((2, 16), np.float32)
    planes = space.planes.reshape(-1, space.stride, 16)
    planes[:3] = random.normal(size=planes[:3].shape)
    planes[3] = planes[0] - 2 * np.roll(planes[1], 1, axis=0) + random.normal(size=planes[0].shape)
    planes[w.TRUST] = random.random(planes[0].shape)
    space.regressors[:4] = np.arange(4) * space.stride - [0, 1, 0, 0]
    rows = np.arange(space.origin - 100, space.origin)
    fitted(space, 3, rows[0], out)
    for lane in range(16):
        table = space.planes[space.regressors[:4] + rows[:, None], lane].astype(float)
        weights = planes[w.TRUST, rows, lane] * 0.5 ** ((space.origin - 1 - rows) // 4 * 4 / 40)
        gram = (table.T * weights) @ table
        beta = np.linalg.solve(gram[:3, :3] + 1.5 * np.eye(3), gram[:3, 3])
        assert out[0, lane] == pytest.approx(1 - beta @ gram[:3, 3] / gram[3, 3], abs=1e-3)
        assert out[1, lane] == pytest.approx(beta @ space.planes[space.regressors[:3] + space.origin, lane], abs=2e-3)


def test_weighted_quantiles():
    random, space, out = np.random.default_rng(0), w.Workspace.allocate(1, 1), np.zeros((4, 16), np.float32)
    space.pool[0] = random.integers(12, size=(w.POOL, 16))
    space.pool[1] = random.random((w.POOL, 16)) * (random.random((w.POOL, 16)) < 0.6)
    space.pool[1, :, 15] = 0
    summary(space, out)
    for lane in range(15):
        values, weights = space.pool[:2, :, lane]
        quantiles = np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
        assert out[:, lane] == pytest.approx([np.average(values, weights=weights), *quantiles], rel=1e-5)
    assert out[:, 15].tolist() == [-1] * 4
