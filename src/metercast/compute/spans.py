"""Runs of consecutive layers, which are what a device is given when a network is split."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from metercast.compute.layers import Architecture, Floats, Mix, ReLU, Shape, Stage


@dataclass(frozen=True)
class Span:
    """Layers `start` up to `stop`. It runs on the whole network's weights, and on flat rows of `width` numbers.

    A row is the first layer's input. If that is not the network's input, the terms of any Mix follow it.
    """

    architecture: Architecture
    start: int
    stop: int

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.architecture.stages[self.start : self.stop]

    @property
    def takes(self) -> Shape:
        return self.stages[0].takes

    @property
    def inputs(self) -> int:
        return math.prod(self.takes)

    @property
    def outputs(self) -> int:
        return math.prod(self.stages[-1].gives)

    @property
    def mixed(self) -> int:
        """How many of the network's own first inputs these layers need too."""
        return max((stage.layer.terms for stage in self.stages if isinstance(stage.layer, Mix)), default=0)

    @property
    def terms_at(self) -> int:
        """The column at which a Mix finds its terms."""
        return self.inputs if self.start else 0

    @property
    def width(self) -> int:
        return max(self.inputs, self.terms_at + self.mixed)

    def rows(self, values: Floats, x: Floats) -> Floats:
        """This span's rows, from the flat outputs of the layer before it and the network's flat inputs."""
        return np.hstack([values, x[:, : self.mixed]]) if self.width > self.inputs else values

    def __contains__(self, other: "Span") -> bool:
        return self.start <= other.start and other.stop <= self.stop

    def __str__(self) -> str:
        return " + ".join(f"{type(stage.layer).__name__}{_sizes(stage)}" for stage in self.stages)


def _sizes(stage: Stage) -> str:
    sizes = ", ".join(map(str, vars(stage.layer).values()))
    return sizes and f"({sizes})"


def whole(architecture: Architecture) -> Span:
    return Span(architecture, 0, len(architecture.layers))


def blocks(architecture: Architecture) -> tuple[Span, ...]:
    """The smallest spans that are placed: each layer with the ReLU after it, which costs no device anything.

    >>> from metercast.compute.layers import Dense
    >>> [str(block) for block in blocks(Architecture((3,), (Dense(8), ReLU(), Dense(2))))]
    ['Dense(8) + ReLU', 'Dense(2)']
    """
    starts = [at for at, layer in enumerate(architecture.layers) if not (at and isinstance(layer, ReLU))]
    return tuple(Span(architecture, *ends) for ends in pairwise([*starts, len(architecture.layers)]))
