"""The three kinds of drift of Wang et al.: telling them apart, and making them.

Virtual drift changes P(x). Actual drift changes P(y) too. Total drift also changes P(y|x).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metercast.errors import InputError
from metercast.resilience.summaries import as_points

KINDS = ("virtual", "actual", "total")
_FEWEST, _MOST = 30, 4000  # instances of each sample that are compared
_SHIFT = 0.15  # the least Kolmogorov-Smirnov distance that matters, however significant
_CHANCE = 0.001  # of a false alarm on independent instances, for each test
_GAIN = 0.05  # the least share of the error that a rule of its own must save
_CURVES = 32
_FOLDS, _RUNS = 4, 64


def detect_drift(before: tuple[ArrayLike, ArrayLike], after: tuple[ArrayLike, ArrayLike]) -> str | None:
    """The deepest kind of drift between two samples of (x, y), or None.

    >>> random = np.random.default_rng(0)
    >>> x = random.normal(size=(2, 500, 3))
    >>> y = x @ [1, 2, 0] + random.normal(size=(2, 500))
    >>> [detect_drift((x[0], y[0]), apply_drift(x[1], y[1], kind)) for kind in KINDS]
    ['virtual', 'actual', 'total']
    >>> detect_drift((x[0], y[0]), (x[1], y[1]))
    """
    from scipy.stats import ks_2samp

    samples = [as_points(*sample)[0] for sample in (before, after)]
    old, new = (points[:: -(-len(points) // _MOST)] for points in samples)
    if min(len(old), len(new)) < _FEWEST or old.shape[1] != new.shape[1]:
        raise InputError(
            f"the samples cannot be compared; give two of {_FEWEST} or more instances with the same inputs"
        )
    if _rule_changed(old, new):
        return "total"
    test = ks_2samp(old, new, method="asymp")
    moved = (test.statistic > _SHIFT) & (test.pvalue < _CHANCE / old.shape[1])
    return "actual" if moved[-1] else "virtual" if moved.any() else None


def _rule_changed(old: NDArray[np.float64], new: NDArray[np.float64]) -> bool:
    """Whether knowing which sample an instance is from helps to predict its target, or the size of its error.

    One flexible fit to both samples follows a rule into new ground, where a fit to the old one alone would fail.
    """
    points, random = np.vstack([old, new]), np.random.default_rng(0)
    spread = points.std(axis=0)
    points = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1)
    x, y = points[:, :-1].clip(-6, 6), points[:, -1].clip(-6, 6)
    bends = x @ random.normal(0, 1 / math.sqrt(x.shape[1]), (x.shape[1], _CURVES)) + random.normal(size=_CURVES)
    shared = np.column_stack([np.ones(len(x)), x, np.tanh(bends)])
    apart = np.hstack([shared, shared * (np.arange(len(x)) >= len(old))[:, None]])
    for _ in ("mean", "spread"):
        together, separately = _held_out_errors(shared, y), _held_out_errors(apart, y)
        gain = together**2 - separately**2
        if gain.mean() > max(_GAIN * np.mean(together**2), 3.1 * gain.std() / math.sqrt(len(gain)), 1e-3):
            return True
        y = np.abs(separately)
    return False


def _held_out_errors(terms: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    errors, gram, moments = np.empty(len(y)), terms.T @ terms + 0.1 * np.eye(terms.shape[1]), terms.T @ y
    # Neighbouring instances are often alike, so they are held out together.
    folds = np.arange(len(y)) * _RUNS // len(y) % _FOLDS
    for fold in range(_FOLDS):
        held, targets = terms[folds == fold], y[folds == fold]
        errors[folds == fold] = targets - held @ np.linalg.solve(gram - held.T @ held, moments - held.T @ targets)
    return errors


def apply_drift(
    x: ArrayLike, y: ArrayLike, kind: str, *, size: float = 2.0, seed: int = 0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Regression instances after a drift of `size` standard deviations, judged by their linear fit.

    Virtual drift moves x where y does not depend on it; a lone input has no such direction, so it gets noise.
    Actual drift moves x where y does, and y with it. Total drift does that and reverses the slope.
    """
    check_kind(kind)
    points, shape = as_points(x, y)
    inputs, targets, random = points[:, :-1], points[:, -1], np.random.default_rng(seed)
    spread = inputs.std(axis=0)
    scaled = (inputs - inputs.mean(axis=0)) / np.where(spread > 0, spread, 1)
    slope = np.linalg.lstsq(scaled, targets - targets.mean())[0]
    along = slope / max(float(np.linalg.norm(slope)), 1e-30)
    if kind != "virtual":
        move = size * along
        targets = targets + move @ slope - (2 * scaled @ slope if kind == "total" else 0)
    elif len(slope) == 1:
        move = size / 2 * random.standard_normal(scaled.shape)
    else:
        across = random.standard_normal(len(slope))
        across -= (across @ along) * along
        move = size * across / np.linalg.norm(across)
    return (inputs + move * spread).reshape(-1, *shape), targets


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise InputError(f"there is no drift {kind!r}; choose from {', '.join(KINDS)}")
