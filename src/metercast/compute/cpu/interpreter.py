"""The kernels that Python calls. They run the programs of any layer list."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from metercast._jit import device, kernel
from metercast.compute.cpu.program import Program, Register, run
from metercast.compute.memory import LANES, Floats
from metercast.compute.simd import load_first, lowered, store

Integers = NDArray[np.int64]
Doubles = NDArray[np.float64]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# Threads that share an update meet on a board of counters, one to a cache line.
LINE = 8
BEGUN = 0  # 1 once a thread has taken on the first packing
OPEN = 1  # how many steps may start
FINISHED = 2  # shares finished, over all steps
CLAIMS = 3  # and on: for each share, the last step for which a thread took it

# Looks at the board before a waiting thread gives up its core: some hundreds of microseconds.
_PATIENCE = 500_000


@lowered
def _address(typing: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, cgutils.intp_t)

    return types.int64(array), lower


def _counter(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    board = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(board.data, [builder.mul(values[1], values[1].type(LINE))])


@lowered
def _read(typing: Any, board: Any, counter: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, values), "acquire", 8)

    return types.int64(board, types.int64), lower


@lowered
def _raise_to(typing: Any, board: Any, counter: Any, value: Any) -> Any:
    """Atomically raise a counter to at least `value`, and give what it held."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("max", _counter(context, builder, signature, values), values[2], "acq_rel")

    return types.int64(board, types.int64, types.int64), lower


@lowered
def _increment(typing: Any, board: Any, counter: Any) -> Any:
    """Atomically add one to a counter, and give what it held."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _counter(context, builder, signature, values), values[1].type(1), "acq_rel")

    return types.int64(board, types.int64), lower


def _kernel_for(*signature: Any) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """A kernel with one signature, compiled on first use. Else each mix of read-only arrays would compile anew."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        dispatcher: Any = kernel(function)
        compiled = functools.cache(lambda: dispatcher.compile(signature))
        return lambda *arguments, **_: compiled()(*arguments)

    return decorate


_INTEGER, _INTEGERS, _PROGRAM = types.int64, types.int64[::1], types.int64[:, :, ::1]
_VECTOR, _MATRIX = types.float32[::1], types.float32[:, ::1]


@_kernel_for(_PROGRAM, _PROGRAM, _INTEGERS, _VECTOR, _VECTOR, _MATRIX, _MATRIX, _INTEGER)
def predict(
    pack: Program,
    forward: Program,
    registers: Integers,
    weights: Floats,
    spare: Floats,
    x: Floats,
    out: Floats,
    block: int,
) -> None:
    """Run the rows forward a block at a time. Weights that start off a cache line are first copied to `spare`."""
    registers[Register.CURRENT.value] = _address(weights)
    if _address(weights) % (4 * LANES):
        for at in range(0, len(weights), LANES):
            store(spare, at, load_first(weights, at, len(weights) - at))
        registers[Register.CURRENT.value] = _address(spare)
    run(pack, registers)
    for first in range(0, len(x), block):
        registers[Register.ROWS.value] = min(block, len(x) - first)
        registers[Register.X.value] = _address(x) + 4 * first * x.shape[1]
        registers[Register.OUT.value] = _address(out) + 4 * first * out.shape[1]
        run(forward, registers)


@_kernel_for(_INTEGERS, *[_VECTOR] * 4, types.float64[::1], _MATRIX, _VECTOR, _MATRIX)
def bind(
    registers: Integers,
    current: Floats,
    averaged: Floats,
    first: Floats,
    second: Floats,
    settings: Doubles,
    x: Floats,
    y: Floats,
    loss_table: Floats,
) -> None:
    """Point the registers at an update's arrays, which the caller keeps alive."""
    registers[Register.CURRENT.value], registers[Register.AVERAGED.value] = _address(current), _address(averaged)
    registers[Register.FIRST_MOMENT.value] = _address(first)
    registers[Register.SECOND_MOMENT.value] = _address(second)
    registers[Register.X.value], registers[Register.Y.value] = _address(x), _address(y)
    registers[Register.SETTINGS.value], registers[Register.LOSS_TABLE.value] = _address(settings), _address(loss_table)


@device
def _learn_share(learn: Program, registers: Integers, order: int, count: int, block: int) -> None:
    """Sum the gradient of `count` rows. An empty share still runs once, which clears its gradient."""
    for first in range(0, max(count, 1), block):
        registers[Register.ROWS.value] = min(block, count - first)
        registers[Register.ORDER.value] = order + 8 * first
        registers[Register.RESUME.value] = first > 0
        run(learn, registers)


@_kernel_for(
    *[_PROGRAM] * 3, _INTEGERS, _MATRIX, types.float64[:, ::1], _INTEGERS, *[_INTEGER] * 3, _INTEGERS, _INTEGER
)
def train(
    prepare: Program,
    learn: Program,
    update: Program,
    board: Integers,
    gradients: Floats,
    loss_sums: Doubles,
    order: Integers,
    batch: int,
    block: int,
    steps_before: int,
    registers: Integers,
    seat: int,
) -> bool:
    """Work on an update until it is complete (True), or until waiting for another thread drags on (False).

    Each batch is cut into fixed shares, which any thread may take, starting from its `seat`. Whoever
    finishes a step's last share applies the step and opens the next. Each share has its own sums, so the
    result does not depend on who took it, and one thread alone can do the whole update.
    """
    steps, shares = (len(order) + batch - 1) // batch, len(gradients)
    if _raise_to(board, BEGUN, 1) == 0:
        run(prepare, registers)
        _increment(board, OPEN)
    step = waited = 0
    while waited < _PATIENCE:
        seen, step = step, _read(board, OPEN)
        if step > steps:
            return True
        if step == seen:
            waited += 1
            continue
        waited, first = 0, (step - 1) * batch
        count = min(batch, len(order) - first)
        for turn in range(shares):
            share = (seat + turn) % shares
            if _raise_to(board, CLAIMS + share, step) >= step:
                continue
            begin, end = first + count * share // shares, first + count * (share + 1) // shares
            registers[Register.GRADIENT.value] = _address(gradients) + share * gradients.strides[0]
            registers[Register.LOSS_SUM.value] = _address(loss_sums) + share * loss_sums.strides[0]
            _learn_share(learn, registers, _address(order) + 8 * begin, end - begin, block)
            if _increment(board, FINISHED) + 1 == step * shares:
                registers[Register.GRADIENT.value], registers[Register.SHARES.value] = _address(gradients), shares
                registers[Register.BATCH.value], registers[Register.STEP.value] = count, steps_before + step
                run(update, registers)
                if step < steps:
                    run(prepare, registers)
                _increment(board, OPEN)
    return False
