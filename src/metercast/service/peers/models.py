"""The enhanced model with which a node stands in for its peers."""

import threading
import zlib

import numpy as np

from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import Floats
from metercast.forecaster.live import LiveForecaster
from metercast.models import MODELS
from metercast.resilience import EnhancedNetwork, Summary
from metercast.resilience.graph import PLAIN
from metercast.resilience.trials import SUMMARY_DAYS, SUMMARY_INSTANCES, Trial, draw_trial
from metercast.service.peers.shelf import Contents, Shelf


class Enhancer:
    """It is apart from the model that serves the node's own meters, which no summary can touch."""

    def __init__(self, forecaster: LiveForecaster, shelf: Shelf) -> None:
        self._forecaster, self._shelf, self._lock = forecaster, shelf, threading.Lock()
        self.model = model = MODELS[forecaster.settings.model]()
        self.network = CpuNetwork(model.architecture)
        values, arrays = shelf.get()
        weights = arrays.pop("weights") if values else self._own_weights()
        self._enhanced = EnhancedNetwork(self.network, weights, model.loss, model.adam, model.batch)
        for key, array in arrays.items():
            kind, _, node = key.partition(" ")
            if kind == "copy":
                self._enhanced.copies[node] = array
            else:
                self._enhanced.summaries[node] = Summary.decode(array.tobytes())

    def weights_for(self, node: str) -> Floats:
        return self._enhanced.weights_for(node)

    def serves(self, node: str) -> tuple[str, int]:
        """The strategy behind the weights for a node, and their checksum."""
        enhanced = self._enhanced
        summary = enhanced.summaries.get(node)
        strategy = "weights" if node in enhanced.copies else PLAIN if summary is None else summary.strategy
        return strategy, checksum(self.weights_for(node))

    def offer(self, node: str) -> Floats:
        """The weights for a node to measure. Until a summary has been learned, they are this node's latest."""
        with self._lock:
            if not self._enhanced.summaries and node not in self._enhanced.copies:
                self._enhanced.weights = self._own_weights()
                self._shelf.put(self._contents)
            return self.weights_for(node)

    def maintain(self, node: str, message: bytes) -> None:
        summary = Summary.decode(message)
        with self._lock:
            own = self.trial(0 if summary.strategy == "weights" else SUMMARY_INSTANCES, len(message))
            self._enhanced.maintain(node, summary, own.x, own.y, self._own_weights())
            self._shelf.put(self._contents)

    def trial(self, count: int, seed: int) -> Trial:
        """Some of this node's recent instances."""
        if (engine := self._forecaster.engine) is None:
            shape = self.model.architecture.input_shape
            return Trial(self.network, np.empty((0, *shape), np.float32), np.empty(0, np.float32))
        return draw_trial(engine.fleet, self.model, self.network, SUMMARY_DAYS, count, seed)

    def _own_weights(self) -> Floats:
        engine = self._forecaster.engine
        return engine.learner.weights if engine else self.model.initial_weights(self._forecaster.settings.seed)

    def _contents(self) -> Contents:
        enhanced = self._enhanced
        arrays = {
            f"summary {node}": np.frombuffer(each.encode(), np.uint8) for node, each in enhanced.summaries.items()
        }
        copies = {f"copy {node}": weights for node, weights in enhanced.copies.items()}
        return {"model": self._forecaster.settings.model}, {"weights": enhanced.weights, **copies, **arrays}


def checksum(weights: Floats) -> int:
    return zlib.crc32(weights.tobytes())
