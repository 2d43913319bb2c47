"""Runs a network whose blocks lie on different devices."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Protocol, TypeVar

from metercast.compute.layers import Floats
from metercast.compute.spans import Span

_Place = TypeVar("_Place")


class Runner(Protocol):
    def run(self, span: Span, weights: Floats, rows: Floats) -> Floats:
        """A flat row of outputs for each of the span's rows."""


def legs(blocks: Sequence[Span], places: Sequence[_Place]) -> list[tuple[Span, _Place]]:
    """Neighbouring blocks that have the same place, joined."""
    joined = []
    for place, pairs in groupby(zip(blocks, places, strict=True), key=lambda pair: pair[1]):
        run = [block for block, _ in pairs]
        joined.append((Span(run[0].architecture, run[0].start, run[-1].stop), place))
    return joined


class Pipeline:
    """Data stay on a device for as long as consecutive blocks do."""

    def __init__(self, blocks: Sequence[Span], runners: Sequence[Runner]) -> None:
        self._legs, self._width = legs(blocks, runners), math.prod(blocks[0].takes)

    def predict(self, weights: Floats, x: Floats) -> Floats:
        values = x = x.reshape(len(x), self._width)
        for span, runner in self._legs:
            values = runner.run(span, weights, span.rows(values, x))
        return values
