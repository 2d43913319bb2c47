"""The operations that end a training step: add up the gradient, clip it, and apply AdamW."""

import math

from metercast._jit import device
from metercast.compute.cpu.program import DoublePointer, Pointer
from metercast.compute.optimiser import Adam
from metercast.compute.simd import LANES, Vector, load, load_first, splat, sqrt, store_first, total, where

_BETA1, _BETA2 = Adam.BETAS
_EPSILON = Adam.EPSILON
NORM_STRIDE = 4 * LANES  # the norm is summed in runs of this length, so the gradient is padded with as many zeros


def collect(
    flat: Pointer, gradients: Pointer, shares: int, spacing: int, batch: int, rows: int, width: int, stride: int
) -> None:
    """flat[rows, width] = the batch's mean gradient, from the padded sums of `shares` shares, `spacing` apart."""
    scale = splat(1 / batch)
    for row in range(rows):
        for column in range(0, width, LANES):
            sums = load(gradients, row * stride + column)
            for share in range(1, shares):
                sums += load(gradients, share * spacing + row * stride + column)
            store_first(flat, row * width + column, width - column, sums * scale)


@device
def _flushed(value: Vector) -> Vector:
    """A dead unit's moments decay for ever. Stop them short of the denormals, where some CPUs crawl."""
    return where(abs(value) < 1e-30, 0.0, value)


@device
def _norm(values: Pointer, size: int) -> float:
    squares = splat(0.0)
    for at in range(0, size, NORM_STRIDE):
        a, b, c, d = (
            load(values, at),
            load(values, at + LANES),
            load(values, at + 2 * LANES),
            load(values, at + 3 * LANES),
        )
        squares += (a * a + b * b) + (c * c + d * d)
    return math.sqrt(total(squares))


def adam_step(
    current: Pointer,
    averaged: Pointer,
    first_moment: Pointer,
    second_moment: Pointer,
    gradient: Pointer,
    size: int,
    step: int,
    settings: DoublePointer,
) -> None:
    """`settings` holds Adam's fields in order."""
    rate, decay, clip, average = settings[0], settings[1], settings[2], settings[3]
    norm = _norm(gradient, size) if clip < math.inf else 0.0
    shrink = splat(clip / norm if norm > clip else 1.0)
    correction = math.sqrt(1 - math.pow(_BETA2, step))
    pace = splat(rate * correction / (1 - math.pow(_BETA1, step)))
    for at in range(0, size, LANES):
        left, slope = size - at, shrink * load(gradient, at)
        first = _flushed(_BETA1 * load_first(first_moment, at, left) + (1 - _BETA1) * slope)
        second = _flushed(_BETA2 * load_first(second_moment, at, left) + (1 - _BETA2) * slope * slope)
        weight, mean = load_first(current, at, left), load_first(averaged, at, left)
        weight = _flushed(weight - rate * decay * weight - pace * first / (sqrt(second) + _EPSILON * correction))
        mean = _flushed(mean + average * (weight - mean)) if average else weight
        store_first(first_moment, at, left, first)
        store_first(second_moment, at, left, second)
        store_first(current, at, left, weight)
        store_first(averaged, at, left, mean)
