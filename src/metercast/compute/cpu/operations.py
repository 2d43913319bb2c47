"""The operations of a forward and a backward pass, other than matrix products.

A buffer holds [step, row, channel], with the channels padded to whole vectors. A `stride` is a padded width.
"""

from metercast._jit import device
from metercast.compute.cpu.program import DoublePointer, IndexPointer, Pointer
from metercast.compute.memory import LANES, padded
from metercast.compute.simd import Vector, load, load_first, splat, store, store_first, total, where

RELU, TANH, SIGMOID = range(3)


def gather(
    target: Pointer, x: Pointer, order: IndexPointer, rows: int, x_width: int, steps: int, width: int, stride: int
) -> None:
    """Fill a buffer from the rows of `x` named by `order`, taking `steps` runs of `width` numbers from each."""
    for step in range(steps):
        for column in range(0, width, LANES):
            for row in range(rows):
                value = load_first(x, order[row] * x_width + step * width + column, width - column)
                store(target, (step * rows + row) * stride + column, value)


def pad(target: Pointer, source: Pointer, rows: int, width: int, stride: int) -> None:
    for row in range(rows):
        for column in range(0, width, LANES):
            store(target, row * stride + column, load_first(source, row * width + column, width - column))


def scatter(out: Pointer, source: Pointer, rows: int, steps: int, width: int, stride: int) -> None:
    """Copy a buffer to `out` as [row, step, channel], without its padding."""
    for step in range(steps):
        for row in range(rows):
            for column in range(0, width, LANES):
                value = load(source, (step * rows + row) * stride + column)
                store_first(out, (row * steps + step) * width + column, width - column, value)


@device
def _tanh(x: Vector) -> Vector:
    """A rational fit, as good as float32's own rounding. Beyond ±8, tanh rounds to ±1."""
    x = min(8.0, max(-8.0, x))
    square = x * x
    above = 1.0 + square * (0.134467948 + square * (3.57431273e-3 + square * (2.19391143e-5 + square * 1.52924465e-8)))
    below = 1.0 + square * (0.467801241 + square * (2.61748016e-2 + square * (3.41571763e-4 + square * 8.54768861e-7)))
    return min(1.0, max(-1.0, x * above / below))


@device
def _sigmoid(x: Vector) -> Vector:
    return 0.5 + 0.5 * _tanh(0.5 * x)


def activate(target: Pointer, source: Pointer, count: int, kind: int) -> None:
    for at in range(0, count, LANES):
        x = load(source, at)
        store(target, at, max(0.0, x) if kind == RELU else _tanh(x) if kind == TANH else _sigmoid(x))


def activate_backward(gradient: Pointer, output: Pointer, count: int, kind: int) -> None:
    for at in range(0, count, LANES):
        y = load(output, at)
        slope = where(y > 0.0, 1.0, 0.0) if kind == RELU else 1.0 - y * y if kind == TANH else y * (1.0 - y)
        store(gradient, at, slope * load(gradient, at))


def pool(target: Pointer, source: Pointer, steps: int, size: int, span: int) -> None:
    """The largest of each `size` steps, where a step is `span` numbers. NaN passes through."""
    for step in range(steps // size):
        for at in range(0, span, LANES):
            largest = load(source, step * size * span + at)
            for other in range(step * size + 1, step * size + size):
                largest = where(largest == largest, max(largest, load(source, other * span + at)), largest)
            store(target, step * span + at, largest)


def add(target: Pointer, first: Pointer, second: Pointer, count: int) -> None:
    for at in range(0, count, LANES):
        store(target, at, load(first, at) + load(second, at))


def difference_steps(target: Pointer, source: Pointer, pairs: int, span: int) -> None:
    """Three runs of `pairs` steps: each odd step b of `source`, then a − b and c − b for its neighbours a and c."""
    for pair in range(pairs):
        for at in range(0, span, LANES):
            odd, to = (2 * pair + 1) * span + at, pair * span + at
            before, middle, after = load(source, odd - span), load(source, odd), load(source, odd + span)
            store(target, to, middle)
            store(target, to + pairs * span, before - middle)
            store(target, to + 2 * pairs * span, after - middle)


def pool_backward(
    target: Pointer, gradient: Pointer, source: Pointer, output: Pointer, steps: int, size: int, span: int, gated: int
) -> None:
    """Hand each gradient to the first of the largest inputs. `gated` also undoes a ReLU before the pool."""
    for step in range(steps // size):
        for at in range(0, span, LANES):
            largest, unclaimed = load(output, step * span + at), load(gradient, step * span + at)
            if gated:
                unclaimed = where(largest > 0.0, unclaimed, 0.0)
            for other in range(step * size, step * size + size):
                chosen = load(source, other * span + at) == largest
                store(target, other * span + at, where(chosen, unclaimed, 0.0))
                unclaimed = where(chosen, 0.0, unclaimed)
    for at in range(steps // size * size * span, steps * span, LANES):
        store(target, at, 0.0)


def lstm_cell(hidden: Pointer, cell: Pointer, gates: Pointer, rows: int, stride: int, first: int) -> None:
    """One step. `gates` arrives as sums and is left activated. The step before lies just ahead of `cell`."""
    for row in range(rows):
        for unit in range(0, stride, LANES):
            at, gate = row * stride + unit, 4 * row * stride + unit
            enter, keep = _sigmoid(load(gates, gate)), _sigmoid(load(gates, gate + stride))
            candidate, show = _tanh(load(gates, gate + 2 * stride)), _sigmoid(load(gates, gate + 3 * stride))
            store(gates, gate, enter)
            store(gates, gate + stride, keep)
            store(gates, gate + 2 * stride, candidate)
            store(gates, gate + 3 * stride, show)
            before = splat(0.0) if first else load(cell, at - rows * stride)
            store(cell, at, enter * candidate + keep * before)
    # A second loop halves the chain of dependent instructions, so more of them overlap.
    for row in range(rows):
        for unit in range(0, stride, LANES):
            at = row * stride + unit
            store(hidden, at, load(gates, (4 * row + 3) * stride + unit) * _tanh(load(cell, at)))


def lstm_cell_backward(
    gates: Pointer, carry: Pointer, gradient: Pointer, cell: Pointer, rows: int, stride: int, first: int, last: int
) -> None:
    """Replace one step's gates by the gradients of their sums. `carry` takes the cell's gradient back in time."""
    for row in range(rows):
        for unit in range(0, stride, LANES):
            at, gate = row * stride + unit, 4 * row * stride + unit
            enter, keep = load(gates, gate), load(gates, gate + stride)
            candidate, show = load(gates, gate + 2 * stride), load(gates, gate + 3 * stride)
            shown, of_hidden = _tanh(load(cell, at)), load(gradient, at)
            of_cell = of_hidden * show * (1.0 - shown * shown) + (splat(0.0) if last else load(carry, at))
            before = splat(0.0) if first else load(cell, at - rows * stride)
            store(gates, gate, of_cell * candidate * enter * (1.0 - enter))
            store(gates, gate + stride, of_cell * before * keep * (1.0 - keep))
            store(gates, gate + 2 * stride, of_cell * enter * (1.0 - candidate * candidate))
            store(gates, gate + 3 * stride, of_hidden * shown * show * (1.0 - show))
            store(carry, at, of_cell * keep)


_padded = device(padded)


def mix(target: Pointer, gains: Pointer, x: Pointer, rows: int, heads: int, terms: int) -> None:
    for row in range(rows):
        store(target, (row + 1) * _padded(heads) - LANES, 0.0)
        for head in range(heads):
            sums, start = splat(0.0), row * _padded(heads * terms) + head * terms
            for term in range(0, terms, LANES):
                sums += load_first(gains, start + term, terms - term) * load(x, row * _padded(terms) + term)
            target[row * _padded(heads) + head] = total(sums)


def mix_backward(target: Pointer, gradient: Pointer, x: Pointer, rows: int, heads: int, terms: int) -> None:
    for row in range(rows):
        store(target, (row + 1) * _padded(heads * terms) - LANES, 0.0)
        for head in range(heads):
            factor, start = gradient[row * _padded(heads) + head], row * _padded(heads * terms) + head * terms
            for term in range(0, terms, LANES):
                store_first(target, start + term, terms - term, factor * load(x, row * _padded(terms) + term))


def score(
    gradient: Pointer,
    loss_sum: DoublePointer,
    output: Pointer,
    y: Pointer,
    order: IndexPointer,
    table: Pointer,
    rows: int,
    stride: int,
) -> None:
    """Add the rows' loss to `loss_sum` and write its gradient. `table` is a padded `loss_table`."""
    sums = splat(0.0)
    for column in range(0, stride, LANES):
        curvature, lowest = load(table, column), load(table, stride + column)
        highest, weight = load(table, 2 * stride + column), load(table, 3 * stride + column)
        for row in range(rows):
            error = load(output, row * stride + column) - y[order[row]]
            slope = min(highest, max(lowest, curvature * error))
            store(gradient, row * stride + column, weight * slope)
            sums += weight * slope * (error - slope * (0.5 / curvature))
    loss_sum[0] += total(sums)
