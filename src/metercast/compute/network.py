"""What a back end provides."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import Architecture
from metercast.compute.losses import Loss
from metercast.compute.memory import Floats
from metercast.compute.optimiser import Adam, Weights


class Network(Protocol):
    """Runs one architecture. It keeps no weights of its own, so the same weights run on any back end."""

    @property
    def architecture(self) -> Architecture: ...

    def predict(self, weights: Floats, x: Floats) -> Floats:
        """A row of outputs for each sample of `x`."""

    def train(
        self, state: Weights, x: Floats, y: Floats, order: NDArray[np.int64], batch: int, loss: Loss, adam: Adam
    ) -> float:
        """Take one step for each run of `batch` entries in `order`, which indexes `x` and `y`.

        The last run may be shorter. Returns the mean loss of the samples, each scored before its step.
        """
