"""The drill: build every stand-in, apply each drift to each node, maintain its stand-in, and fail it."""

import copy
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from metercast.evaluation.drill.lives import Course, Life, Moment
from metercast.evaluation.drill.nodes import Node
from metercast.evaluation.drill.outage import Outage, measure_outages
from metercast.forecaster import Forecaster
from metercast.resilience import STRATEGIES, Edge, EnhancedNetwork, StandInGraph, Summary, detect_drift
from metercast.resilience.drift import KINDS
from metercast.resilience.graph import PLAIN
from metercast.resilience.trials import SUMMARY_BYTES

SHARE = 0.01  # of the bytes of the raw instances, that a summary aims to stay within
USUAL = ("ECG", "MD", "weights")  # what a node may send unless told otherwise
_SWEEP = (0.4, 3)


class Row(NamedTuple):
    """One failure. Errors are RMSE in the network's scaled units, on instances from after the failure."""

    drift: str
    node: str
    stand_in: str
    strategy: str
    bytes: int
    raw_bytes: int
    rmse_local: float  # the failed node's own model
    rmse_plain: float  # the stand-in's own model, sent nothing
    rmse_unmaintained: float  # its enhanced model from before the drift
    rmse_stand_in: float  # that model, maintained
    coverage: float | None
    rmse_others: float  # the maintained model on every other node
    rmse_others_before: float
    rmse_pre_drift: float  # the maintained model on the failed node's instances from before the drift
    rmse_pre_drift_before: float
    detected: str | None
    chosen: bool = False  # by the graph, from what was measured before the failure


@dataclass
class Drill:
    nodes: Sequence[Node]
    graph: StandInGraph = field(default_factory=StandInGraph)  # before any drift
    rows: list[Row] = field(default_factory=list)
    sweep: list[Row] = field(default_factory=list)  # total drift again, with smaller and larger summaries
    outages: list[Outage] = field(default_factory=list)


def steps(nodes: int) -> int:
    """How often a drill calls its `progress`."""
    return nodes * (3 + len(KINDS))


def run_drill(
    nodes: Sequence[Node],
    new_forecaster: Callable[[Node], Forecaster],
    *,
    sweep: bool = False,
    seed: int = 0,
    progress: Callable[[int], object] = int,
) -> Drill:
    drill = Drill(nodes)
    with tempfile.TemporaryDirectory(prefix="metercast-") as folder:
        lives = {}
        for number, node in enumerate(nodes):
            lives[node.name] = Life(node, new_forecaster, Path(folder) / str(number), seed)
            progress(1)
        network = _Neighbourhood(lives, drill.graph, seed)
        for name in lives:
            network.build(name)
            progress(1)
        for name in lives:
            drill.outages += network.outages(name)
            progress(1)
        network.catch_up()
        for kind, name in itertools.product(KINDS, lives):
            course = lives[name].course(kind)
            drill.rows += network.fail(kind, name, course, STRATEGIES, 1)
            for scale in _SWEEP if sweep and kind == KINDS[-1] else ():
                drill.sweep += network.fail(kind, name, course, STRATEGIES[:-1], scale)
            progress(1)
    return drill


class _Neighbourhood:
    def __init__(self, lives: dict[str, Life], graph: StandInGraph, seed: int) -> None:
        self._lives, self._graph, self._seed = lives, graph, seed
        self._calm = {name: life.course(None) for name, life in lives.items()}
        self._enhanced: dict[tuple[str, str], EnhancedNetwork] = {}  # by stand-in and strategy

    def _others(self, name: str) -> Iterator[str]:
        return (other for other in self._lives if other != name)

    def _message(self, name: str, moment: Moment, strategy: str, scale: float = 1) -> bytes:
        size = scale * min(SUMMARY_BYTES, SHARE * self._calm[name].raw_bytes)
        return moment.recent.summary(strategy, moment.weights, int(size), self._seed)

    def build(self, name: str) -> None:
        """Send the node's summaries to every neighbour, and measure each one."""
        before = self._lives[name].before
        own = before.check.score(before.weights).rmse
        for other in self._others(name):
            plain = before.check.score(self._lives[other].before.weights).rmse
            self._graph.record(Edge(name, other, PLAIN, plain, own, 0))
        for strategy in STRATEGIES:
            message = self._message(name, before, strategy)
            for other in self._others(name):
                life, recent = self._lives[other], self._lives[other].before.recent
                fresh = EnhancedNetwork(
                    recent.network, life.before.weights, life.model.loss, life.model.adam, life.model.batch, self._seed
                )
                model = self._enhanced.setdefault((other, strategy), fresh)
                model.maintain(name, Summary.decode(message), recent.x, recent.y, life.before.weights)
                rmse = before.check.score(model.weights_for(name)).rmse
                self._graph.record(Edge(name, other, strategy, rmse, own, len(message)))

    def catch_up(self) -> None:
        """Let each enhanced model learn its own node's latest weeks, so that only a summary differs in what follows."""
        for (stand_in, _), model in self._enhanced.items():
            weights, recent, _ = self._calm[stand_in].failed
            model.refresh(recent.x, recent.y, weights)

    def _best(self, name: str, strategy: str) -> str:
        graph = StandInGraph(edge for edge in self._graph.edges if edge.strategy == strategy)
        return graph.ranking(name, self._others(name))[0]

    def fail(self, kind: str, name: str, course: Course, strategies: Sequence[str], scale: float) -> list[Row]:
        """Maintain the node's best stand-in by each strategy, then score it on what the node never saw."""
        before, failed, stand_in = self._lives[name].before, course.failed, self._best(name, "ECG")
        host, rows, measured = self._calm[stand_in].failed, [], StandInGraph()
        detected = detect_drift((before.recent.x, before.recent.y), (failed.recent.x, failed.recent.y))
        local, plain = (course.test.score(moment.weights).rmse for moment in (failed, host))
        own = failed.check.score(failed.weights).rmse
        for strategy in strategies:
            old, message = self._enhanced[stand_in, strategy], self._message(name, failed, strategy, scale)
            new = copy.copy(old)
            new.maintain(name, Summary.decode(message), host.recent.x, host.recent.y, host.weights)
            checked = failed.check.score(new.weights_for(name))
            measured.record(Edge(name, stand_in, strategy, checked.rmse, own, len(message)))
            score = course.test.score(new.weights_for(name), checked.stretch)
            rows.append(
                Row(
                    *(kind, name, stand_in, strategy, len(message), course.raw_bytes, local, plain),
                    *(course.test.score(old.weights_for(name)).rmse, score.rmse, score.coverage),
                    *(self._on_others(new, name), self._on_others(old, name)),
                    *(before.check.score(new.weights_for(name)).rmse, before.check.score(old.weights_for(name)).rmse),
                    detected,
                )
            )
        best = measured.best(name, stand_in, USUAL, SHARE * course.raw_bytes)
        return [row._replace(chosen=best is not None and row.strategy == best.strategy) for row in rows]

    def _on_others(self, model: EnhancedNetwork, name: str) -> float:
        scores = [self._calm[other].test.score(model.weights_for(other)).rmse for other in self._others(name)]
        return float(np.mean(scores))

    def outages(self, name: str) -> list[Outage]:
        stand_in, life = self._best(name, "ECG"), self._lives[name]
        best = self._graph.best(name, stand_in, USUAL, np.inf)
        assert best is not None
        weights = self._enhanced[stand_in, best.strategy].weights_for(name)
        return measure_outages(life, weights, life.before.check.score(weights).stretch)
