"""The optimiser's settings, and the state that training changes."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

from metercast.compute.memory import Floats, aligned, aligned_copy
from metercast.errors import InputError


@dataclass(frozen=True)
class Adam:
    """Adam with decoupled weight decay (AdamW).

    Each step scales the gradient down to a norm of at most `clip`, and moves the averaged weights
    the share `average` of the way to the current ones. With `average` 0 the two stay equal.
    """

    rate: float
    decay: float = 0.0
    clip: float = math.inf
    average: float = 0.0

    BETAS: ClassVar = (0.9, 0.999)
    EPSILON: ClassVar = 1e-8

    def __post_init__(self) -> None:
        if not (0 <= self.rate < math.inf and 0 <= self.decay < math.inf and self.clip > 0 and 0 <= self.average <= 1):
            raise InputError(f"{self} is out of range. Keep rate and decay from 0 up, clip above 0, average in 0 to 1.")


@dataclass(eq=False)
class Weights:
    """Training state. `train` changes the arrays in place, so serve a copy while it runs."""

    current: Floats
    averaged: Floats
    first_moment: Floats
    second_moment: Floats
    steps: int = 0

    @classmethod
    def start(cls, weights: Floats) -> Self:
        """The state before any training, from a copy of `weights`."""
        return cls(aligned_copy(weights), aligned_copy(weights), aligned(len(weights)), aligned(len(weights)))

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.current, self.averaged, self.first_moment, self.second_moment

    def copy(self) -> "Weights":
        current, averaged, first, second = map(aligned_copy, self.arrays)
        return Weights(current, averaged, first, second, self.steps)
