"""What a node tells a neighbour about its instances (Wang, Anagnostopoulos, Mateo Fornes, Kolomvatsos and Vrachimis,
"Maintenance of Model Resilience in Distributed Edge Learning Environments", 2023).

GS is a sample, CG centroids, ECG fewer centroids with the noise to draw around them, and MD statistics of the inputs
with the model's answers on inputs drawn from them. Copying the weights is their rival.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.resilience import mock, wire
from metercast.resilience.clusters import SMALLEST_CLUSTER, cluster

STRATEGIES = ("GS", "CG", "ECG", "MD", "weights")
INTENSITY = 10
_TABLES = {"GS": "x y", "CG": "x y", "ECG": "x y noise", "MD": "mean noise y", "weights": "weights"}
_WIDE = 16  # columns, from which a table travels in 8 bits and not 16
_BLOCK = 256  # weights that share one range
_MOST_VALUES = 1 << 26  # in the instances that one summary expands to


@dataclass(frozen=True, eq=False)
class Summary:
    """Made by `summarise` or `Summary.of_weights`, and read back by `Summary.decode`."""

    strategy: str
    shape: tuple[int, ...]  # of one input; of the parameter vector, for weights
    tables: dict[str, Floats]
    intensity: int = 1  # λ: instances for each centroid
    classes: tuple[str | int | float, ...] = ()  # for a classifier, where y counts into them
    seed: int = 0  # of MD's inputs

    @classmethod
    def of_weights(cls, weights: Floats) -> Self:
        blocks = np.pad(weights, (0, -len(weights) % _BLOCK), "edge").reshape(-1, _BLOCK)
        return cls("weights", weights.shape, {"weights": blocks.T})

    @property
    def weights(self) -> Floats:
        return self.tables["weights"].T.ravel()[: self.shape[0]]

    def __len__(self) -> int:
        """|Γ|: how many instances it stands for."""
        return len(self.tables.get("y", ())) * self.intensity

    def instances(self, random: np.random.Generator) -> tuple[Floats, NDArray[Any]]:
        """Γ: inputs and targets to train on. ECG and MD draw fresh noise at each call."""
        if self.strategy == "weights":
            raise InputError("copied weights hold no instances; give this model a GS, CG, ECG or MD summary")
        tables = self.tables
        if self.strategy == "MD":
            x = mock.inputs(tables["mean"][0], tables["noise"][:-1, :-1], len(self), self.seed)
            y = mock.targets(tables["y"], float(tables["noise"][-1, -1]), random)
        else:
            points = np.repeat(np.hstack([tables["x"], tables["y"]]), self.intensity, axis=0)
            if self.strategy == "ECG":
                drawn = np.arange(len(points)) % self.intensity > 0
                points[drawn] += random.standard_normal(points[drawn].shape, np.float32) @ np.triu(tables["noise"])
            x, y = points[:, :-1], points[:, -1]
        x = np.ascontiguousarray(x, np.float32).reshape(-1, *self.shape)
        if self.classes:
            return x, np.array(self.classes)[np.rint(y).astype(np.int64).clip(0, len(self.classes) - 1)]
        return x, np.ascontiguousarray(y, np.float32)

    def encode(self) -> bytes:
        """The wire form. Its length is what the summary costs."""
        arrays: wire.Arrays = {}
        for name, table in self.tables.items():
            if len(table) <= 4 or (name == "noise" and table.shape[1] < _WIDE):  # a range would cost more than it saves
                arrays[name] = table
            else:
                arrays |= wire.quantise(name, table, np.uint8 if table.shape[1] >= _WIDE else np.uint16)
        fields = ("strategy", "shape", "intensity", "classes", "seed")
        return wire.pack({field: getattr(self, field) for field in fields}, arrays)

    @classmethod
    def decode(cls, message: bytes) -> Self:
        """Read a wire form. One that is damaged, too large, not finite or of another version raises InputError."""
        values, arrays = wire.unpack(message)
        try:
            tables = {
                name: wire.dequantise(name, arrays) if f"{name}.range" in arrays else arrays[name]
                for name in _TABLES[values["strategy"]].split()
            }
            values.update(shape=tuple(values["shape"]), classes=tuple(values["classes"]))
            summary = cls(**values, tables=tables)
            if summary._is_sound():
                return summary
        except (KeyError, TypeError):
            pass
        raise wire.refusal("it is not a whole summary")

    def _is_sound(self) -> bool:
        counts = (*self.shape, self.intensity, self.seed + 1)
        if not (self.shape and all(type(count) is int and 0 < count < 2**32 for count in counts)):
            return False
        width, rows = math.prod(self.shape), len(self.tables.get("y", ()))
        answers = {(rows, 1), (rows, mock.BAND_OUTPUTS if self.strategy == "MD" else 1)}
        shapes = {"x": {(rows, width)}, "y": answers, "mean": {(1, width)}, "noise": {(width + 1, width + 1)}}
        shapes["weights"] = {(_BLOCK, -(-width // _BLOCK))}
        return (
            all(table.dtype == np.float32 and table.shape in shapes[name] for name, table in self.tables.items())
            and (self.strategy == "weights" or 0 < len(self) * width <= _MOST_VALUES)
            and (self.strategy == "ECG" or self.intensity == 1)
            and all(isinstance(label, str | int | float) for label in self.classes)
        )


def summarise(
    x: ArrayLike,
    y: ArrayLike,
    strategy: str = "ECG",
    *,
    mixing: float = 0.1,
    intensity: int = INTENSITY,
    model: Callable[[Any], ArrayLike] | None = None,
    labels: bool = False,
    seed: int = 0,
) -> Summary:
    """Summarise instances in about `mixing` (α) times as many. ECG sends one centroid for each `intensity` (λ).

    MD needs the node's `model`, a function from inputs to predictions. With `labels`, y holds classes.
    Only GS discloses instances: every other figure is an average of at least five distinct ones.

    >>> x = np.random.default_rng(0).normal(size=(2000, 3))
    >>> summary = Summary.decode(summarise(x, x.sum(axis=1), "ECG", mixing=0.1, intensity=10).encode())
    >>> len(summary), len(summary.tables["x"])
    (200, 20)
    """
    strategy = parse_strategy(strategy)
    if not (0 < mixing <= 1 and intensity >= 1):
        raise InputError(f"mixing is {mixing} and intensity {intensity}; give a share up to 1, and a count from 1 up")
    classes, targets = np.unique(np.asarray(y), return_inverse=True) if labels else (np.empty(0), y)
    points, shape = as_points(x, targets)
    count, random = max(1, round(mixing * len(points))), np.random.default_rng(seed)
    intensity, seed = int(intensity) if strategy == "ECG" else 1, int(random.integers(2**31))
    if count * points.shape[1] > _MOST_VALUES:
        raise InputError(f"a summary of {count:,} such instances is too large; lower the mixing rate")
    if strategy == "GS":
        tables = _split(points[random.choice(len(points), count, replace=False)])
    elif strategy in ("CG", "ECG"):
        tables = _centroids(_distinct(points), math.ceil(count / intensity), labels, random)
    elif strategy == "MD" and model is not None:
        tables = _statistics(_distinct(points), labels)
        inputs = mock.inputs(tables["mean"][0], tables["noise"][:-1, :-1], count, seed)
        answers = np.asarray(model(inputs.reshape(count, *shape)))
        tables["y"] = (np.searchsorted(classes, answers) if labels else answers).reshape(count, -1).astype(np.float32)
        if not np.isfinite(tables["y"]).all() or tables["y"].shape[1] not in (1, mock.BAND_OUTPUTS):
            raise InputError("the model must give each input a finite prediction, or a mean, p10, p50 and p90")
    else:
        raise InputError(f"{strategy} is made from a model; give model= for MD, or use Summary.of_weights")
    kept = {name: tables[name] for name in _TABLES[strategy].split()}
    return Summary(strategy, shape, kept, intensity, tuple(classes.tolist()), seed)


def parse_strategy(name: str) -> str:
    for strategy in STRATEGIES:
        if strategy.lower() == name.lower():
            return strategy
    raise InputError(f"there is no strategy {name!r}; choose from {', '.join(STRATEGIES)}")


def as_points(x: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.float64], tuple[int, ...]]:
    """The finite instances as rows that end in their target, and the shape of one input."""
    try:
        inputs, targets = np.asarray(x, np.float64), np.asarray(y, np.float64)
        points = np.hstack([inputs.reshape(len(inputs), -1), targets.reshape(len(inputs), 1)])
    except (ValueError, TypeError):
        raise InputError("x and y are not instances; give rows of numbers, and one number or label for each") from None
    points = points[(np.abs(points) < 1e18).all(axis=1)]
    if not len(points):
        raise InputError("no instance is finite; give some without NaN or infinity")
    return points, inputs.shape[1:] or (1,)


def _distinct(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """An average of five copies of an instance would be that instance."""
    distinct = np.unique(points, axis=0)
    if len(distinct) < SMALLEST_CLUSTER:
        raise InputError(f"{len(distinct)} distinct instances cannot be hidden in an average; give {SMALLEST_CLUSTER}")
    return distinct


def _split(points: NDArray[np.float64]) -> dict[str, Floats]:
    return {"x": points[:, :-1].astype(np.float32), "y": points[:, -1:].astype(np.float32)}


def _centroids(points: NDArray[np.float64], count: int, labels: bool, random: np.random.Generator) -> dict[str, Floats]:
    """Centroids, and the spread within clusters. None mixes classes, and a class of under five is left out."""
    kinds = [points[points[:, -1] == label] for label in np.unique(points[:, -1])] if labels else [points]
    centroids, offsets = [], []
    for members in kinds:
        if len(members) >= SMALLEST_CLUSTER:
            numbers = cluster(members, round(count * len(members) / len(points)), random)
            sums = np.zeros((numbers.max() + 1, points.shape[1]))
            np.add.at(sums, numbers, members)
            centroids.append(sums / np.bincount(numbers)[:, None])
            offsets.append(members - centroids[-1][numbers])
    if not centroids:
        raise InputError(f"no class has {SMALLEST_CLUSTER} distinct instances; give more, or leave out labels=")
    return _split(np.vstack(centroids)) | {"noise": mock.noise_factor(np.vstack(offsets))}


def _statistics(points: NDArray[np.float64], labels: bool) -> dict[str, Floats]:
    """The inputs' mean and spread. The last corner of `noise` is the standard error of the targets' mean."""
    mean = points[:, :-1].mean(axis=0, keepdims=True)
    noise = np.pad(mock.noise_factor(points[:, :-1] - mean), (0, 1))
    noise[-1, -1] = 0 if labels else points[:, -1].std() / math.sqrt(len(points))
    return {"mean": mean.astype(np.float32), "noise": noise}
