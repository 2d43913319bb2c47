"""A network, described once: a list of layers over one flat float32 parameter vector."""

import math
from dataclasses import astuple, dataclass, field
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np

from metercast.compute.memory import Floats as Floats
from metercast.compute.memory import aligned
from metercast.errors import InputError

Shape: TypeAlias = tuple[int, ...]  # of one sample: (features,), or (steps, channels) for a sequence
_Vector = TypeVar("_Vector", bound=Any)


@dataclass(frozen=True)
class Dense:
    """Fully connected; it flattens a sequence first. Arrays: kernel [inputs, units], bias [units]."""

    units: int


@dataclass(frozen=True)
class Conv1D:
    """Stride 1, no padding. Arrays: kernel [kernel, channels, filters], bias [filters]."""

    filters: int
    kernel: int


@dataclass(frozen=True)
class MaxPool:
    """The largest of each `size` steps. Steps left over at the end are dropped."""

    size: int


@dataclass(frozen=True)
class LSTM:
    """Gives its last state, or every step's when the layers after it need a sequence.

    Arrays: kernel [channels, 4 units], recurrent kernel [units, 4 units], bias [4 units].
    The gates are in the order input, forget, candidate, output.
    """

    units: int


@dataclass(frozen=True)
class ReLU:
    """max(0, x)."""


@dataclass(frozen=True)
class Tanh:
    """The hyperbolic tangent."""


@dataclass(frozen=True)
class Sigmoid:
    """1 / (1 + exp(−x))."""


@dataclass(frozen=True)
class Mix:
    """A gated linear model: out[h] = Σ g[h·terms + k]·x[k], where x is the start of the network's own input."""

    heads: int
    terms: int


Activation: TypeAlias = ReLU | Tanh | Sigmoid
SequenceLayer: TypeAlias = Conv1D | MaxPool | LSTM
Layer: TypeAlias = Dense | SequenceLayer | Activation | Mix


@dataclass(frozen=True)
class Stage:
    """A layer in its place: what it takes and gives, and where its arrays lie in the parameter vector."""

    layer: Layer
    takes: Shape
    gives: Shape
    offset: int
    arrays: tuple[Shape, ...]

    @property
    def end(self) -> int:
        return self.offset + sum(map(math.prod, self.arrays))

    def views(self, weights: _Vector) -> tuple[_Vector, ...]:
        """The layer's arrays within `weights`, which may be a NumPy array or a tensor."""
        views, start = [], self.offset
        for shape in self.arrays:
            views.append(weights[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return tuple(views)


@dataclass(frozen=True)
class Architecture:
    """Layers applied in order to samples of `input_shape`. A list that cannot run raises InputError.

    >>> network = Architecture((3,), (Dense(8), ReLU(), Dense(2)))
    >>> network.size, network.outputs
    (50, 2)
    """

    input_shape: Shape
    layers: tuple[Layer, ...]
    stages: tuple[Stage, ...] = field(init=False, repr=False, compare=False)
    size: int = field(init=False, repr=False, compare=False)
    outputs: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        input_shape, layers = tuple(self.input_shape), tuple(self.layers)
        stages = _place(input_shape, layers)
        vars(self).update(
            input_shape=input_shape, layers=layers, stages=stages, size=stages[-1].end, outputs=stages[-1].gives[0]
        )

    def views(self, weights: Floats) -> list[tuple[Floats, ...]]:
        """Each layer's arrays, as views of `weights`. A layer without any has an empty tuple."""
        return [stage.views(weights) for stage in self.stages]

    def initial_weights(self, seed: int) -> Floats:
        """Uniform kernels, scaled as by He before a ReLU and as by Glorot elsewhere. Forget gates start open."""
        random = np.random.default_rng(seed)
        weights = aligned(self.size)
        for layer, following, arrays in zip(self.layers, (*self.layers[1:], None), self.views(weights), strict=True):
            for kernel in arrays[:-1]:
                fan_in, fan_out = kernel.size // kernel.shape[-1], kernel.size // kernel.shape[-2]
                limit = math.sqrt(6 / (fan_in if isinstance(following, ReLU) else fan_in + fan_out))
                kernel[...] = random.uniform(-limit, limit, kernel.shape)
            if isinstance(layer, LSTM):
                arrays[-1][layer.units : 2 * layer.units] = 1
        return weights


def _place(input_shape: Shape, layers: tuple[Layer, ...]) -> tuple[Stage, ...]:
    if len(input_shape) not in (1, 2) or not _are_sizes(input_shape):
        raise InputError(f"The input shape {input_shape} cannot be used. Give (features,) or (steps, channels).")
    stages, shape, offset = [], input_shape, 0
    for position, layer in enumerate(layers):
        if reason := _objection(layer, shape, input_shape):
            raise InputError(f"Layer {position + 1}, {layer!r}, {reason}.")
        gives, arrays = _shapes(layer, shape, layers[position + 1 :])
        stages.append(Stage(layer, shape, gives, offset, arrays))
        shape, offset = gives, stages[-1].end
    if not offset:
        raise InputError("The layer list has no weights to learn. Add a Dense, Conv1D or LSTM layer.")
    if len(shape) != 1:
        raise InputError(f"The layer list ends in a sequence of shape {shape}. End it with a Dense or LSTM layer.")
    return tuple(stages)


def _are_sizes(sizes: tuple[object, ...]) -> bool:
    return all(isinstance(size, Integral) and int(size) > 0 for size in sizes)


def _objection(layer: Layer, shape: Shape, input_shape: Shape) -> str | None:
    """Why `layer` cannot take samples of `shape`, if it cannot."""
    if not isinstance(layer, Layer):
        return "is not a layer. Use Dense, Conv1D, MaxPool, LSTM, ReLU, Tanh, Sigmoid or Mix"
    if not _are_sizes(astuple(layer)):
        return "has an impossible size. Use whole numbers from 1 up"
    if isinstance(layer, SequenceLayer) and len(shape) != 2:
        return f"needs a sequence but gets {shape[0]} plain values. Give an input of (steps, channels), and Dense last"
    match layer:
        case Conv1D(kernel=span) | MaxPool(size=span) if span > shape[0]:
            return f"spans {span} steps but gets only {shape[0]}. Shorten it or lengthen the input"
        case Mix(heads, terms) if shape != (heads * terms,):
            return f"needs {heads * terms} values but gets shape {shape}. Put Dense({heads * terms}) before it"
        case Mix(_, terms) if terms > math.prod(input_shape):
            return f"mixes {terms} inputs but the network has {math.prod(input_shape)}. Use fewer terms"
    return None


def _shapes(layer: Layer, shape: Shape, later: tuple[Layer, ...]) -> tuple[Shape, tuple[Shape, ...]]:
    """The shape that `layer` gives, and those of its arrays."""
    steps, channels = shape[0], shape[-1]
    match layer:
        case Dense(units):
            return (units,), ((math.prod(shape), units), (units,))
        case Conv1D(filters, kernel):
            return (steps - kernel + 1, filters), ((kernel, channels, filters), (filters,))
        case MaxPool(size):
            return (steps // size, channels), ()
        case LSTM(units):
            reader = next((other for other in later if not isinstance(other, Activation)), None)
            gives = (steps, units) if isinstance(reader, SequenceLayer) else (units,)
            return gives, ((channels, 4 * units), (units, 4 * units), (4 * units,))
        case Mix(heads):
            return (heads,), ()
    return shape, ()
