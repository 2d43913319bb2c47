import numpy as np
import pytest

from metercast.models import ridge


@pytest.mark.parametrize(("rows", "size"), [(0, 3), (5, 20), (300, 41)])
def test_running_sums_solve_like_numpy(rows, size):
    table = np.random.default_rng(0).normal(size=(rows, size + 1))
    x, y = table[:, :-1], table[:, -1]
    sums = ridge.sums_of(table[:3]) + ridge.sums_of(table[3:])
    assert ridge.solve(sums, 0.1) == pytest.approx(np.linalg.solve(x.T @ x + 0.1 * np.eye(size), x.T @ y))
