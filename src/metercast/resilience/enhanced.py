"""Enhanced models: trained on a node's own instances and on its neighbours' summaries, so as to serve them all."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metercast.compute import Adam, Loss, Network, Weights
from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.resilience.summaries import Summary

_SAMPLES = 30_000  # of each node, in one maintenance
_MOST_PASSES = 12  # over one summary; more would learn its few instances by heart


class EnhancedNetwork:
    """One of our networks, maintained incrementally.

    Every maintenance replays the node's own instances and every neighbour's latest summary, so none is forgotten.
    `weights` is replaced and never changed in place, so another thread may forecast from it.
    """

    def __init__(self, network: Network, weights: Floats, loss: Loss, adam: Adam, batch: int, seed: int = 0) -> None:
        self.weights = weights
        self.summaries: dict[str, Summary] = {}
        self.copies: dict[str, Floats] = {}
        self._network, self._loss, self._adam, self._batch, self._seed = network, loss, adam, batch, seed

    def weights_for(self, node: str) -> Floats:
        """What stands in for `node`: a copy of its own weights if that is what it last sent."""
        return self.copies.get(node, self.weights)

    def maintain(self, node: str, summary: Summary, x: Floats, y: Floats, start: Floats | None = None) -> None:
        """Learn a neighbour's summary beside this node's own instances. One that cannot be learned changes nothing.

        Training goes on from `weights`, or from `start`. A node whose own model keeps learning should start from
        that, or maintenance after maintenance would learn the same few instances by heart.
        """
        architecture = self._network.architecture
        fitting = (architecture.size,) if summary.strategy == "weights" else architecture.input_shape
        if summary.shape != fitting or summary.classes:
            raise InputError(f"the summary from {node} is for another model; run the same model on every node")
        if summary.strategy == "weights":
            self.copies = self.copies | {node: summary.weights}
            return
        summaries = self.summaries | {node: summary}
        self.weights = self._trained(summaries, x, y, self.weights if start is None else start)
        self.summaries, self.copies = summaries, {name: copy for name, copy in self.copies.items() if name != node}

    def refresh(self, x: Floats, y: Floats, start: Floats) -> None:
        """Catch up with this node's own model, and learn the summaries held again."""
        self.weights = self._trained(self.summaries, x, y, start)

    def _trained(self, summaries: dict[str, Summary], x: Floats, y: Floats, start: Floats) -> Floats:
        random = np.random.default_rng(self._seed)
        own = np.resize(random.permutation(len(y)), min(_SAMPLES, _MOST_PASSES * len(y)))
        parts = [(x[own], y[own])]
        for summary in summaries.values():
            for _ in range(min(_MOST_PASSES, -(-_SAMPLES // len(summary)))):
                inputs, targets = summary.instances(random)
                some = random.permutation(len(targets))[:_SAMPLES]
                parts.append((inputs[some], targets[some]))
        x, y = (np.concatenate(column) for column in zip(*parts, strict=True))
        trial = Weights.start(start)
        self._network.train(trial, x, y, random.permutation(len(y)), self._batch, self._loss, self._adam)
        if not np.isfinite(trial.averaged).all():
            raise InputError("training on the summary diverged, so it was set aside; scale the inputs")
        return trial.averaged


class EnhancedEstimator:
    """Any scikit-learn regressor or classifier, maintained by retraining on all that the node holds.

    >>> from sklearn.linear_model import LinearRegression
    >>> from metercast.resilience import summarise
    >>> here, there = np.linspace(0, 1, 100)[:, None], np.linspace(1, 2, 100)[:, None]
    >>> model = EnhancedEstimator(LinearRegression(), here, 2 * here[:, 0])
    >>> model.maintain("B", summarise(there, 2 * there[:, 0], "CG"))
    >>> model.predict([[1.5]]).round(2)
    array([3.])
    """

    def __init__(self, estimator: Any, x: ArrayLike, y: ArrayLike, seed: int = 0) -> None:
        self._own, self._random = (np.asarray(x), np.asarray(y)), np.random.default_rng(seed)
        self._received: dict[str, list[tuple[Any, Any]]] = {}
        self.estimator = self._fitted(estimator, self._received)

    def maintain(self, node: str, summary: Summary, *, replace: bool = False) -> None:
        """Retrain with a neighbour's summary. Its last one is kept too, unless total drift calls for `replace`."""
        if summary.shape != self._own[0].shape[1:]:
            raise InputError(
                f"the summary from {node} has inputs of shape {summary.shape}; send the model's own inputs"
            )
        earlier = [] if replace else self._received.get(node, [])[-1:]
        received = self._received | {node: [*earlier, summary.instances(self._random)]}
        self.estimator, self._received = self._fitted(self.estimator, received), received

    def predict(self, x: ArrayLike) -> Any:
        return self.estimator.predict(x)

    def _fitted(self, estimator: Any, received: dict[str, list[tuple[Any, Any]]]) -> Any:
        from sklearn.base import clone

        parts = [self._own, *(part for each in received.values() for part in each)]
        return clone(estimator).fit(*(np.concatenate(column) for column in zip(*parts, strict=True)))
