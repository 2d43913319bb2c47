"""Ridge regression by running sums. At this size, BLAS spends longer waking its threads than working."""

import numpy as np
from numpy.typing import NDArray

from metercast._jit import kernel


def sums_of(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """The upper triangle of X'X, with X'y as one more column, for `rows` of x followed by y."""
    sums = np.zeros((rows.shape[1] - 1, rows.shape[1]))
    _add_rows(sums, np.ascontiguousarray(rows))
    return sums


def solve(sums: NDArray[np.float64], penalty: float) -> NDArray[np.float64]:
    work = sums.copy()
    _eliminate(work, penalty)
    return work[:, -1]


@kernel
def _add_rows(sums: NDArray[np.float64], rows: NDArray[np.float64]) -> None:
    for i in range(len(sums)):
        total = sums[i, i:]
        for n in range(len(rows)):
            rest = rows[n, i:]
            factor = rest[0]
            if factor != 0:
                for j in range(len(total)):
                    total[j] += factor * rest[j]


@kernel
def _eliminate(sums: NDArray[np.float64], penalty: float) -> None:
    """Leave the coefficients in the last column."""
    size = len(sums)
    for k in range(size):
        sums[k, k] += penalty
        for i in range(k + 1, size):
            factor, row, pivot_row = sums[k, i] / sums[k, k], sums[i, i:], sums[k, i:]
            for j in range(len(row)):
                row[j] -= factor * pivot_row[j]
    for k in range(size - 1, -1, -1):
        left = sums[k, size]
        for j in range(k + 1, size):
            left -= sums[k, j] * sums[j, size]
        sums[k, size] = left / sums[k, k]
