"""An owner's care of its stand-ins: it measures each on its own instances, and sends a summary to one that lags."""

import logging
import time
from dataclasses import dataclass

import numpy as np

from metercast.compute.layers import Floats
from metercast.resilience import Budget, Edge, StandInGraph, Summary, detect_drift, wire
from metercast.resilience.graph import CLOSE
from metercast.resilience.trials import SUMMARY_BYTES, SUMMARY_INSTANCES, Trial
from metercast.service.peers.link import Link
from metercast.service.peers.messages import Fitness
from metercast.service.peers.models import Enhancer, checksum
from metercast.service.peers.settings import PeerSettings
from metercast.service.peers.shelf import Contents, Shelf

_log = logging.getLogger("metercast")
_CHECK_INSTANCES = 6000
_WEIGHT_BYTES = 1.06  # at most, for each weight on the wire
_FEWEST_TARGETS = 500


@dataclass
class _Held:
    """The weights with which a peer would stand in."""

    strategy: str
    checksum: int
    weights: Floats


class Upkeep:
    """Used by one thread. Summaries out and weights back both count against a peer's budget."""

    def __init__(self, name: str, settings: PeerSettings, enhancer: Enhancer, shelf: Shelf) -> None:
        self._name, self._settings, self._enhancer, self._shelf = name, settings, enhancer, shelf
        values, _ = shelf.get()
        self.graph = StandInGraph(Edge(*edge) for edge in values.get("edges", ()))
        self.fitness = {peer: Fitness(**each) for peer, each in values.get("fitness", {}).items()}
        self.budgets = {peer: Budget(settings.budget, spent) for peer, spent in values.get("spent", {}).items()}
        self._held: dict[str, _Held] = {}
        self._summarised: dict[str, Trial] = {}

    def attend(self, host: Link, own: Floats, seed: int) -> None:
        """Measure a stand-in against the node's `own` weights, and maintain it until it is close or nothing helps."""
        check = self._enhancer.trial(_CHECK_INSTANCES, 2 * seed)
        if len(np.unique(check.y)) < _FEWEST_TARGETS:
            return
        budget = self.budgets.setdefault(host.name, Budget(self._settings.budget))
        own_rmse, size = check.score(own).rmse, round(_WEIGHT_BYTES * len(own))
        sizes = {each: size + SUMMARY_BYTES * (each != "weights") for each in self._settings.strategies}
        try:
            held = self._held.get(host.name)
            if (held is None or held.checksum != host.serves()[1]) and budget.left(time.time()) >= size:
                self._fetch(host, budget)
            excess = self._measure(host.name, check, own_rmse, sizes)
            drifted = excess > CLOSE and self._drifted(host.name, check)
            untried = dict(sizes)
            while strategy := self.graph.maintenance(self._name, host.name, drifted, untried, budget.left(time.time())):
                del untried[strategy]
                self._maintain(host, strategy, own, budget, seed)
                self._summarised[host.name] = check
                excess = self._measure(host.name, check, own_rmse, sizes)
                _log.info("Sent %s to node %s, whose RMSE here is now %+.1f%%.", strategy, host.name, 100 * excess)
        finally:
            self._shelf.put(self._contents)

    def _drifted(self, peer: str, check: Trial) -> bool:
        before = self._summarised.get(peer)
        if kind := before and detect_drift((before.x, before.y), (check.x, check.y)):
            _log.info("There is %s drift since node %s was last sent a summary.", kind, peer)
        return before is None or kind is not None

    def _maintain(self, host: Link, strategy: str, own: Floats, budget: Budget, seed: int) -> None:
        recent = self._enhancer.trial(0 if strategy == "weights" else SUMMARY_INSTANCES, 2 * seed + 1)
        message = recent.summary(strategy, own, SUMMARY_BYTES, seed)
        budget.spend(len(message), time.time())
        host.send("summary", message)
        if strategy == "weights":
            weights = Summary.decode(message).weights
            self._held[host.name] = _Held(strategy, checksum(weights), weights)
        else:
            self._fetch(host, budget)

    def _fetch(self, host: Link, budget: Budget) -> None:
        message = host.send("weights", b"")
        budget.spend(len(message), time.time())
        summary = Summary.decode(message)
        if (summary.strategy, summary.shape) != ("weights", (self._enhancer.model.architecture.size,)):
            raise wire.refusal("it is not this model's weights")
        self._held[host.name] = _Held(*host.serves(), summary.weights)

    def _measure(self, peer: str, check: Trial, own_rmse: float, sizes: dict[str, int]) -> float:
        if (held := self._held.get(peer)) is None:
            return 0.0
        score = check.score(held.weights)
        edge = Edge(self._name, peer, held.strategy, score.rmse, own_rmse, sizes.get(held.strategy, 0))
        self.graph.record(edge)
        self.fitness = self.fitness | {peer: Fitness(strategy=held.strategy, excess=edge.excess, stretch=score.stretch)}
        return edge.excess

    def _contents(self) -> Contents:
        fitness = {peer: each.model_dump() for peer, each in self.fitness.items()}
        spent = {peer: list(budget.spent) for peer, budget in self.budgets.items()}
        return {"edges": self.graph.edges, "fitness": fitness, "spent": spent}, {}
