"""Ridge regression and weighted quantiles, for 16 series at once."""

import numpy as np

from metercast._jit import device
from metercast.compute.simd import Vector, lanes, splat, where
from metercast.fleet.features.workspace import MOST_REGRESSORS, POOL, TRUST, Workspace

TINY = 1e-12


@device
def fit_ridge(space: Workspace, count: int, first: int, half_life: float, prior_rows: float, typical: float) -> Vector:
    """Regress the plane at `regressors[count]` on those at `regressors[:count]`, from `first` to the origin.

    Rows count by their trust and recency. The penalty is worth `prior_rows` rows that show no effect,
    with regressors of variance `typical`; zero stands for the target's own variance.
    Returns the share of variance left; `regression` then gives fitted values.
    """
    planes, gram, offsets = lanes(space.planes), lanes(space.gram), space.regressors
    for i in range(count + 1):
        for j in range(i + 1):
            gram[i, j] = 0
    rows = splat(TINY)
    recency, fade = 1.0, 0.5 ** (4 / half_life)
    # Four rows a turn, as storing the sums is what takes the time.
    for t in range(space.origin - 4, first - 4, -4):
        trust = TRUST * space.stride + t
        w0, w1 = planes[trust] * recency, planes[trust + 1] * recency
        w2, w3 = planes[trust + 2] * recency, planes[trust + 3] * recency
        rows += w0 + w1 + w2 + w3
        recency *= fade
        for i in range(count + 1):
            at = offsets[i] + t
            x0, x1, x2, x3 = planes[at] * w0, planes[at + 1] * w1, planes[at + 2] * w2, planes[at + 3] * w3
            for j in range(i + 1):
                at = offsets[j] + t
                gram[i, j] += x0 * planes[at] + x1 * planes[at + 1] + x2 * planes[at + 2] + x3 * planes[at + 3]
    penalty = prior_rows * (splat(typical) if typical else gram[count, count] / rows)
    return _solve(space, count, penalty)


@device
def _solve(space: Workspace, count: int, penalty: Vector) -> Vector:
    """Gaussian elimination on the lower triangle. The coefficients end up in the last row of `gram`."""
    gram = lanes(space.gram)
    variance = gram[count, count] + TINY
    for i in range(count):
        gram[i, i] = gram[i, i] * 1.0001 + penalty + TINY
    for k in range(count):
        for i in range(k + 1, count + 1):
            factor = gram[i, k] / gram[k, k]
            for j in range(k + 1, i + 1):
                gram[i, j] -= factor * gram[j, k]
    left = (gram[count, count] + TINY) / variance
    for k in range(count - 1, -1, -1):
        total = gram[count, k]
        for i in range(k + 1, count):
            total -= gram[i, k] * gram[MOST_REGRESSORS, i]
        gram[MOST_REGRESSORS, k] = min(max(total / gram[k, k], -1e3), 1e3)
    return min(max(left, 1e-5), 1)


@device
def regression(space: Workspace, count: int, t: int) -> Vector:
    planes, gram = lanes(space.planes), lanes(space.gram)
    total = splat(0)
    for k in range(count):
        total += gram[MOST_REGRESSORS, k] * planes[space.regressors[k] + t]
    return total


@device
def summarise(space: Workspace, weights: int, otherwise: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """The mean and the 10%, 50% and 90% quantiles of the pool, under the weights in its row `weights`."""
    pool = lanes(space.pool)
    total, mean = splat(0), splat(0)
    for i in range(POOL):
        total += pool[weights, i]
        mean += pool[weights, i] * pool[0, i]
    low = median = high = splat(np.inf)
    # Ranking by counting beats sorting at this size, as it has no branches.
    for i in range(0, POOL, 4):
        values = pool[0, i], pool[0, i + 1], pool[0, i + 2], pool[0, i + 3]
        r0 = r1 = r2 = r3 = splat(0)
        for j in range(POOL):
            other, weight = pool[0, j], pool[weights, j]
            r0 = where(other <= values[0], r0 + weight, r0)
            r1 = where(other <= values[1], r1 + weight, r1)
            r2 = where(other <= values[2], r2 + weight, r2)
            r3 = where(other <= values[3], r3 + weight, r3)
        ranks = r0, r1, r2, r3
        for k in range(4):
            low = where(ranks[k] >= 0.1 * total, min(values[k], low), low)
            median = where(ranks[k] >= 0.5 * total, min(values[k], median), median)
            high = where(ranks[k] >= 0.9 * total, min(values[k], high), high)
    some = total > 0
    return (
        where(some, mean / total, otherwise),
        where(some, low, otherwise),
        where(some, median, otherwise),
        where(some, high, otherwise),
    )
