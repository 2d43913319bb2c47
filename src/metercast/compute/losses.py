"""Losses. A loss has one term for each output of a network, all against the same scalar target."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from metercast.compute.memory import Floats
from metercast.errors import InputError


@dataclass(frozen=True)
class Squared:
    """error², for the mean."""

    weight: float = 1.0


@dataclass(frozen=True)
class Absolute:
    """|error|, for the median."""

    weight: float = 1.0


@dataclass(frozen=True)
class Huber:
    """error²/2 up to `delta`, and linear beyond."""

    delta: float = 1.0
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not self.delta > 0:
            raise InputError(f"Huber's delta is {self.delta}. Give a number above 0.")


@dataclass(frozen=True)
class Pinball:
    """Least when the output is the target's quantile at `level`."""

    level: float
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(f"The quantile level is {self.level}. Give a number between 0 and 1.")


Term: TypeAlias = Squared | Absolute | Huber | Pinball
Loss: TypeAlias = tuple[Term, ...]

# The curvature at a kink: so high that any error but zero reaches the slope's limit.
_KINK = 1e30


def _curve(term: Term) -> tuple[float, float, float]:
    match term:
        case Squared():
            return 2, -math.inf, math.inf
        case Absolute():
            return _KINK, -1, 1
        case Huber(delta):
            return 1, -delta, delta
        case Pinball(level):
            return _KINK, -level, 1 - level


def loss_table(loss: Loss, outputs: int) -> Floats:
    """Rows of curvature, lowest slope, highest slope and weight, with a column for each term.

    Every term is a parabola whose slope is clipped. With error = output − target,
    slope = clip(curvature·error, lowest, highest) and loss = weight·slope·(error − slope/(2·curvature)).
    """
    if len(loss) != outputs:
        raise InputError(f"The loss has {len(loss)} terms for {outputs} outputs. Give one term for each output.")
    return np.array([(*_curve(term), term.weight) for term in loss], np.float32).T


def evaluate_loss(loss: Loss, outputs: Floats, y: Floats) -> Floats:
    """Each row's loss, summed over the terms.

    >>> evaluate_loss((Squared(), Pinball(0.75)), np.float32([[3, 0]]), np.float32([1]))
    array([4.75], dtype=float32)
    """
    curvature, lowest, highest, weight = loss_table(loss, outputs.shape[1])[..., None]
    with np.errstate(over="ignore", invalid="ignore"):  # a diverged network scores inf or NaN
        error = np.subtract(outputs.T, y, dtype=np.float32, order="C")
        slope = np.clip(curvature * error, lowest, highest)
        total: Floats = (weight * slope * (error - slope / (2 * curvature))).sum(axis=0)
    return total
