"""What a model provides. It keeps no state: the weights belong to the learner and the readings to the fleet."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metercast.compute import Adam, Loss
from metercast.compute.layers import Architecture, Floats
from metercast.fleet.view import View

Run: TypeAlias = Callable[[Floats], Floats]  # the network with its served weights
MEAN, LOW, MEDIAN, HIGH = range(4)


class Bands(NamedTuple):
    """Forecasts before calibration, in the meters' units: one row for each lead that is not negative, pair by pair."""

    values: Floats  # MEAN, and the 10%, 50% and 90% quantiles
    floor: Floats
    ceiling: Floats


class Instances(NamedTuple):
    x: Floats
    y: Floats
    rows: NDArray[np.int64]  # the meter of each


class Model(Protocol):
    architecture: Architecture
    loss: Loss
    adam: Adam
    batch: int

    def initial_weights(self, seed: int) -> Floats: ...

    def forecast(self, view: View, leads: NDArray[np.int64], run: Run) -> Bands:
        """Forecast each pair at its row of `leads`, from the readings before its origin."""

    def review(self, view: View, leads: NDArray[np.int64], targets: Floats, run: Run) -> tuple[Bands, Instances]:
        """The same forecasts, and instances to train on, where the readings turned out to be `targets`."""
