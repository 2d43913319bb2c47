"""CpuNetwork: checks the arguments, lends out memory and spreads the work over the cores."""

import functools
import math
import time
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from metercast.compute import threads
from metercast.compute.cpu import interpreter
from metercast.compute.cpu.interpreter import CLAIMS, LINE, Integers
from metercast.compute.cpu.passes import Passes, padded
from metercast.compute.cpu.program import Program, Register, assemble
from metercast.compute.layers import Architecture, Floats
from metercast.compute.losses import Loss, loss_table
from metercast.compute.optimiser import Adam, Weights
from metercast.compute.simd import aligned
from metercast.errors import InputError

# Rows go through all the layers in blocks whose scratch memory stays in a core's own cache.
_BLOCK_FLOATS = 100_000
# Multiply-adds of forward work that repay waking a thread, and that repay a separate share of a batch.
_THREAD_WORK = 8_000_000
_SHARE_WORK = 1_000_000
_MOST_SHARES = 8
_NAP = 1e-4  # seconds that a thread sleeps when the one it waits for has lost its core

_ONE = np.ones(1, np.float32)


class _Workspace:
    """The memory that one call needs. Pages that a call never touches cost nothing."""

    def __init__(self, passes: Passes, block: int, size: int) -> None:
        self.gradients = aligned(_MOST_SHARES, passes.gradient_size)
        self.flat_gradient = aligned(padded(size))
        self._fixed: dict[Register, NDArray[Any]] = {
            Register.ONE: _ONE,
            Register.SCRATCH: aligned(block * passes.scratch_size),
            Register.PACKED: aligned(passes.packed_size),
            Register.ORDER: np.arange(block, dtype=np.int64),
            Register.FLAT_GRADIENT: self.flat_gradient,
        }
        self.registers = np.zeros(len(Register), np.int64)
        _point(self.registers, self._fixed)


class CpuNetwork:
    """Runs an architecture on the CPU. Any number of threads may use it at once, and the GIL is released.

    Results are the same to the bit from run to run and for any number of cores, and a row's
    prediction does not depend on the other rows.

    >>> from metercast.compute import Squared
    >>> from metercast.compute.layers import Dense
    >>> network = CpuNetwork(Architecture((1,), (Dense(1),)))
    >>> state = Weights.start(network.architecture.initial_weights(seed=0))
    >>> x = np.float32([[0], [1], [2]])
    >>> loss = network.train(state, x, 2 * x[:, 0] + 1, np.arange(1500) % 3, 3, (Squared(),), Adam(0.1))
    >>> round(network.predict(state.current, np.float32([[10]])).item())
    21
    """

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self._passes = Passes(architecture)
        self._block = max(12, _BLOCK_FLOATS // self._passes.scratch_size // 12 * 12)  # whole tiles of 4 or 6 rows
        self._idle: list[_Workspace] = []

    def __reduce__(self) -> tuple[type["CpuNetwork"], tuple[Architecture]]:
        """A copy starts afresh: programs and workspaces hold addresses that are this object's own."""
        return CpuNetwork, (self.architecture,)

    def predict(self, weights: Floats, x: Floats) -> Floats:
        """A row of outputs for each sample of `x`."""
        weights, x = self._checked_weights(weights), self._checked_samples(x)
        out = np.empty((len(x), self.architecture.outputs), np.float32)
        work = len(x) * self._passes.products // _THREAD_WORK
        parts = min(work, threads.cores()) if work > 1 else 1
        if parts == 1:
            self._predict(weights, x, out)
        else:
            cuts = [slice(len(x) * part // parts, len(x) * (part + 1) // parts) for part in range(parts)]
            threads.run(lambda cut: self._predict(weights, x[cut], out[cut]), cuts)
        return out

    def train(self, state: Weights, x: Floats, y: Floats, order: Integers, batch: int, loss: Loss, adam: Adam) -> float:
        """Take one step for each run of `batch` entries in `order`, which indexes `x` and `y`.

        The last run may be shorter. Returns the mean loss of the samples, each scored before its step.
        """
        for array in state.arrays:
            if self._checked_weights(array) is not array or not array.flags.writeable:
                raise InputError("Training needs writable, contiguous float32 arrays. Use Weights.start or .copy().")
        settings = np.array([adam.rate, adam.decay, adam.clip, adam.average], np.float64)
        names = Register.CURRENT, Register.AVERAGED, Register.FIRST_MOMENT, Register.SECOND_MOMENT, Register.SETTINGS
        arrays = dict(zip(names, (*state.arrays, settings), strict=True))
        workspace = self._borrow()
        mean_loss = self._learn(workspace, self._update, arrays, x, y, order, batch, loss, state.steps)
        self._idle.append(workspace)
        state.steps += math.ceil(len(order) / batch)
        return mean_loss

    def gradient(self, weights: Floats, x: Floats, y: Floats, loss: Loss) -> Floats:
        """The gradient of the mean loss over all of `x`, laid out like `weights`."""
        workspace, arrays = self._borrow(), {Register.CURRENT: self._checked_weights(weights)}
        self._learn(workspace, self._collect, arrays, x, y, np.arange(len(x)), len(x), loss, 0)
        gradient = workspace.flat_gradient[: self.architecture.size].copy()
        self._idle.append(workspace)
        return gradient

    def _predict(self, weights: Floats, x: Floats, out: Floats) -> None:
        workspace = self._borrow()
        _predict_kernel()(self._pack, self._forward, workspace.registers, weights, x, out, self._block)
        self._idle.append(workspace)

    def _learn(
        self,
        shared: _Workspace,
        update: Program,
        arrays: dict[Register, NDArray[Any]],
        x: Floats,
        y: Floats,
        order: Integers,
        batch: int,
        loss: Loss,
        steps_before: int,
    ) -> float:
        x = self._checked_samples(x)
        y, order = _checked_examples(len(x), y, order, batch)
        table = _padded_table(tuple(loss), self.architecture.outputs)
        registers = shared.registers.copy()
        _point(registers, {**arrays, Register.X: x, Register.Y: y, Register.LOSS_TABLE: table})
        batch = min(int(batch), len(order))
        shares = _shares(batch * self._passes.products)
        board, loss_sums = np.zeros((CLAIMS + shares) * LINE, np.int64), np.zeros((shares, LINE))
        kernel, programs = _train_kernel(), (self._prepare, self._learn_block, update)
        job = board, shared.gradients[:shares], loss_sums, order, batch, self._block, int(steps_before)
        seats = max(1, min(shares, threads.cores(), 3 * len(order) * self._passes.products // _THREAD_WORK))

        def work(seat: int) -> None:
            own, workspace = registers.copy(), self._borrow() if seat else shared
            own[Register.SCRATCH] = workspace.registers[Register.SCRATCH]
            while not kernel(*programs, own, *job, seat * shares // seats):
                time.sleep(_NAP)
            if seat:
                self._idle.append(workspace)

        threads.run(work, range(seats))
        return float(sum(loss_sums[:, 0].tolist()) / len(order))

    def _borrow(self) -> _Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return _Workspace(self._passes, self._block, self.architecture.size)

    def _checked_weights(self, weights: Floats) -> Floats:
        weights, size = np.ascontiguousarray(weights, np.float32), self.architecture.size
        if weights.shape != (size,):
            raise InputError(f"The weights have shape {weights.shape}. This network needs ({size},).")
        return weights

    def _checked_samples(self, x: Floats) -> Floats:
        x, shape = np.ascontiguousarray(x, np.float32), self.architecture.input_shape
        width = math.prod(shape)
        if x.shape[1:] not in (shape, (width,)):
            raise InputError(f"The samples have shape {x.shape[1:]}. This network needs {shape}.")
        return x.reshape(len(x), width)

    @functools.cached_property
    def _pack(self) -> Program:
        return assemble(self._passes.pack)

    @functools.cached_property
    def _forward(self) -> Program:
        return assemble(self._passes.forward + self._passes.emit)

    @functools.cached_property
    def _prepare(self) -> Program:
        return assemble(self._passes.pack + self._passes.transpose)

    @functools.cached_property
    def _learn_block(self) -> Program:
        return assemble(self._passes.forward + self._passes.backward)

    @functools.cached_property
    def _collect(self) -> Program:
        return assemble(self._passes.collect)

    @functools.cached_property
    def _update(self) -> Program:
        return assemble(self._passes.collect + self._passes.step)


def _shares(work: int) -> int:
    """How many parts a batch is cut into. It follows from the work alone, so results do not depend on the machine.

    Each share adds a gradient to sum, so past two, a doubling needs eight times the work.
    """
    shares, needed = 1, 2 * _SHARE_WORK
    while shares < _MOST_SHARES and work >= needed:
        shares, needed = 2 * shares, 8 * needed
    return shares


def _checked_examples(samples: int, y: Floats, order: Integers, batch: int) -> tuple[Floats, Integers]:
    y, order = np.ascontiguousarray(y, np.float32), np.ascontiguousarray(order)
    if y.shape != (samples,):
        raise InputError(f"The targets have shape {y.shape} for {samples} samples. Give one number for each sample.")
    if order.ndim != 1 or order.dtype.kind not in "iu" or not len(order) or batch < 1:
        raise InputError("There is nothing to train on. Give a list of row numbers and a batch of at least 1.")
    order = order.astype(np.int64, copy=False)
    if order.view(np.uint64).max() >= samples:  # a negative number looks huge
        raise InputError(f"The order names a row that does not exist. Keep it from 0 to {samples - 1}.")
    return y, order


@functools.lru_cache(maxsize=16)
def _padded_table(loss: Loss, outputs: int) -> Floats:
    table = aligned(4, padded(outputs))
    table[0] = 1  # `score` divides by the curvature, in the padding too
    table[:, :outputs] = loss_table(loss, outputs)
    return table


def _point(registers: Integers, arrays: dict[Register, NDArray[Any]]) -> None:
    for register, array in arrays.items():
        registers[register] = array.ctypes.data


def _fixed(kernel: Any, *signature: Any) -> Any:
    """Compile for one signature only. Otherwise a read-only array would cost a compilation of its own."""
    kernel.compile(signature)
    return kernel.overloads[signature].entry_point


def _input(kind: Any, dimensions: int) -> Any:
    return types.Array(kind, dimensions, "C", readonly=True)


@functools.cache
def _predict_kernel() -> Any:
    program, arrays = (
        _input(types.int64, 3),
        (_input(types.float32, 1), _input(types.float32, 2), types.float32[:, ::1]),
    )
    return _fixed(interpreter.predict, program, program, types.int64[::1], *arrays, types.int64)


@functools.cache
def _train_kernel() -> Any:
    programs, counters = [_input(types.int64, 3)] * 3, [types.int64[::1]] * 2
    arrays = types.float32[:, ::1], types.float64[:, ::1], _input(types.int64, 1)
    return _fixed(interpreter.train, *programs, *counters, *arrays, *[types.int64] * 4)
