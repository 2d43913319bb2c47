"""Each node's own forecaster, taken through a drill."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.evaluation.drill.nodes import Node
from metercast.forecaster import Forecaster
from metercast.forecaster.engine import Engine
from metercast.resilience.trials import SUMMARY_DAYS, SUMMARY_INSTANCES, Trial, draw_trial

_TEST_INSTANCES = 30_000


class Moment(NamedTuple):
    """A node at one time: its weights, the instances that it summarises, and others that it tries stand-ins on."""

    weights: Floats
    recent: Trial
    check: Trial

    @classmethod
    def of(cls, forecaster: Forecaster, days: int, seed: int) -> Self:
        days = min(days, SUMMARY_DAYS)
        recent, check = (_trial(forecaster, days, SUMMARY_INSTANCES, 2 * seed + number) for number in range(2))
        return cls(engine_of(forecaster).learner.weights, recent, check)


@dataclass(frozen=True)
class Course:
    """How a node went on from the start of the drift: how it stood when it failed, and the instances that followed."""

    failed: Moment
    test: Trial
    raw_bytes: int  # of one instance for each reading since the drift began


class Life:
    """Learns a node's readings up to the drift, and from there can go on in several ways."""

    def __init__(self, node: Node, new_forecaster: Callable[[Node], Forecaster], folder: Path, seed: int) -> None:
        self.node, self._folder, self._seed = node, folder, seed
        forecaster = new_forecaster(node)
        forecaster.learn(node.table(node.first, node.drifts))
        forecaster.save(folder)
        self.model = engine_of(forecaster).model
        self.before = Moment.of(forecaster, SUMMARY_DAYS, seed)

    def resume(self) -> Forecaster:
        return Forecaster.load(self._folder)

    def course(self, drift: str | None) -> Course:
        node = self.node if drift is None else self.node.drifted(drift, self._seed)
        forecaster, per_day = self.resume(), node.grid.per_day
        readings = forecaster.learn(node.table(node.drifts, node.fails)).accepted
        failed = Moment.of(forecaster, (node.fails - node.drifts) // per_day, self._seed)
        forecaster.learn(node.table(node.fails, node.end))
        test = _trial(forecaster, (node.end - node.fails) // per_day, _TEST_INSTANCES, self._seed)
        return Course(failed, test, readings * (test.x[0].nbytes + np.float32().nbytes))


def engine_of(forecaster: Forecaster) -> Engine:
    if forecaster.engine is None:
        raise InputError("no reading comes before the drift; give a file whose meters start earlier, or exclude less")
    return forecaster.engine


def _trial(forecaster: Forecaster, days: int, count: int, seed: int) -> Trial:
    engine = engine_of(forecaster)
    return draw_trial(engine.fleet, engine.model, CpuNetwork(engine.model.architecture), days, count, seed)
