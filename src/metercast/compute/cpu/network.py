"""CpuNetwork: lends out memory and spreads the work over the cores."""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute import threads
from metercast.compute.cpu import interpreter
from metercast.compute.cpu.arguments import as_order, as_samples, as_targets, as_weights, check_state
from metercast.compute.cpu.interpreter import CLAIMS, LINE, Integers
from metercast.compute.cpu.passes import Passes
from metercast.compute.cpu.program import Program, Register, assemble
from metercast.compute.cpu.update import NORM_STRIDE
from metercast.compute.layers import Architecture
from metercast.compute.losses import Loss, loss_table
from metercast.compute.memory import Floats, aligned, padded
from metercast.compute.optimiser import Adam, Weights
from metercast.compute.spans import Span, whole
from metercast.errors import InputError

# Rows go through all the layers in blocks whose scratch memory stays in a core's own cache.
_BLOCK_FLOATS = 100_000
# Multiply-adds that repay waking another thread.
_THREAD_WORK = 8_000_000
# Multiply-adds in a batch's forward pass that repay cutting the batch in two.
_SHARE_WORK = 1_500_000
_MOST_SHARES = 8
# Seconds that a thread first sleeps when the one it waits for has lost its core, and the most it backs off to.
_NAP, _LONGEST_NAP = 0.001, 0.032


class _Workspace:
    """The memory that one call needs. Pages that a call never touches cost nothing."""

    def __init__(self, uses: tuple[Passes, ...], block: int, size: int) -> None:
        self.gradients = aligned(_MOST_SHARES, max(use.gradient_size for use in uses))
        self.flat = aligned(size + NORM_STRIDE)
        self._arrays: dict[Register, NDArray[np.generic]] = {
            Register.ONE: np.ones(1, np.float32),
            Register.SCRATCH: aligned(block * max(use.scratch_size for use in uses)),
            Register.PACKED: aligned(max(use.packed_size for use in uses)),
            Register.ORDER: np.arange(block, dtype=np.int64),
            Register.FLAT: self.flat,
        }
        self.registers = np.zeros(len(Register), np.int64)
        for register, array in self._arrays.items():
            self.registers[register] = array.ctypes.data


class _Examples(NamedTuple):
    """What an update learns from, checked."""

    x: Floats
    y: Floats
    loss_table: Floats
    order: Integers
    batch: int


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

    def __init__(self, architecture: Architecture, _span: Span | None = None) -> None:
        self.architecture = architecture
        span = _span or whole(architecture)
        self._passes, self._prediction = Passes(span, training=True), Passes(span, training=False)
        self._parts: dict[Span, CpuNetwork] = {}
        self._block = max(12, _BLOCK_FLOATS // self._passes.scratch_size // 12 * 12)  # whole tiles of 4 or 6 rows
        self._idle: list[_Workspace] = []

    def __reduce__(self) -> tuple[type["CpuNetwork"], tuple[Architecture]]:
        """A copy starts afresh: programs and workspaces hold addresses that are this object's own."""
        return CpuNetwork, (self.architecture,)

    def predict(self, weights: Floats, x: Floats) -> Floats:
        """A row of outputs for each sample of `x`."""
        weights, x = as_weights(self.architecture, weights), as_samples(self.architecture, x)
        out = np.empty((len(x), self.architecture.outputs), np.float32)
        parts = _threads_for(len(x) * self._passes.products)
        if parts == 1:
            self._predict(weights, x, out)
        else:
            self._predict_in(parts, weights, x, out)
        return out

    def run(self, span: Span, weights: Floats, rows: Floats) -> Floats:
        """A flat row of outputs for each of the rows of `span`, which is part of this network."""
        weights, rows = as_weights(span.architecture, weights), np.ascontiguousarray(rows, np.float32)
        if rows.shape[1:] != (span.width,):
            raise InputError(f"The rows have shape {rows.shape[1:]}. These layers need ({span.width},).")
        part = self._parts.get(span) or self._parts.setdefault(span, CpuNetwork(span.architecture, span))
        out = np.empty((len(rows), span.outputs), np.float32)
        part._predict_in(_threads_for(len(rows) * part._passes.products), weights, rows, out)
        return out

    def train(self, state: Weights, x: Floats, y: Floats, order: Integers, batch: int, loss: Loss, adam: Adam) -> float:
        """Take one step for each run of `batch` entries in `order`, which indexes `x` and `y`.

        The last run may be shorter. Returns the mean loss of the samples, each scored before its step.
        """
        check_state(self.architecture, state)
        examples, workspace = self._examples(x, y, order, batch, loss), self._borrow()
        mean_loss = self._learn(workspace, state, adam, examples)
        self._idle.append(workspace)
        state.steps += -(-len(examples.order) // examples.batch)
        return mean_loss

    def gradient(self, weights: Floats, x: Floats, y: Floats, loss: Loss) -> Floats:
        """The gradient of the mean loss over all of `x`, laid out like `weights`."""
        state = Weights.start(as_weights(self.architecture, weights))
        examples, workspace = self._examples(x, y, np.arange(len(x)), len(x), loss), self._borrow()
        self._learn(workspace, state, Adam(rate=0), examples)
        gradient = workspace.flat[: self.architecture.size].copy()
        self._idle.append(workspace)
        return gradient

    def _predict_in(self, parts: int, weights: Floats, x: Floats, out: Floats) -> None:
        cuts = [slice(len(x) * part // parts, len(x) * (part + 1) // parts) for part in range(parts)]
        threads.run(lambda cut: self._predict(weights, x[cut], out[cut]), cuts)

    def _predict(self, weights: Floats, x: Floats, out: Floats) -> None:
        workspace, (pack, forward) = self._borrow(), self._predicting
        interpreter.predict(pack, forward, workspace.registers, weights, workspace.flat, x, out, self._block)
        self._idle.append(workspace)

    def _examples(self, x: Floats, y: Floats, order: Integers, batch: int, loss: Loss) -> _Examples:
        x = as_samples(self.architecture, x)
        y, order = as_targets(y, len(x)), as_order(order, len(x))
        if batch < 1:
            raise InputError(f"The batch size is {batch}. Give 1 or more.")
        table = _padded_table(tuple(loss), self.architecture.outputs)
        return _Examples(x, y, table, order, min(int(batch), len(order)))

    def _learn(self, shared: _Workspace, state: Weights, adam: Adam, examples: _Examples) -> float:
        """One update, with its packed weights and gradients in `shared`. Returns the mean loss."""
        x, y, table, order, batch = examples
        registers, settings = shared.registers.copy(), np.array([adam.rate, adam.decay, adam.clip, adam.average], float)
        interpreter.bind(registers, *state.arrays, settings, x, y, table)
        shares = _shares(batch * self._passes.products)
        seats = min(shares, _threads_for(3 * len(order) * self._passes.products))  # backward is twice forward
        board, loss_sums = np.zeros((CLAIMS + shares) * LINE, np.int64), np.zeros((shares, LINE))
        sums, sizes = (shared.gradients[:shares], loss_sums), (batch, self._block, int(state.steps))
        take_part = functools.partial(interpreter.train, *self._training, board, *sums, order, *sizes)
        if seats == 1:
            take_part(registers, 0)
        else:
            self._learn_together(take_part, registers, [seat * shares // seats for seat in range(seats)])
        return float(sum(loss_sums[:, 0].tolist()) / len(order))

    def _learn_together(self, take_part: Callable[..., bool], registers: Integers, seats: list[int]) -> None:
        """A thread for each seat, with scratch memory of its own."""
        complete = threading.Event()

        def work(seat: int) -> None:
            own, workspace, nap = registers.copy(), self._borrow(), _NAP
            own[Register.SCRATCH] = workspace.registers[Register.SCRATCH]
            while not (take_part(own, seat) or complete.wait(nap)):
                nap = min(2 * nap, _LONGEST_NAP)
            complete.set()
            self._idle.append(workspace)

        threads.run(work, seats)

    def _borrow(self) -> _Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return _Workspace((self._passes, self._prediction), self._block, self.architecture.size)

    @functools.cached_property
    def _predicting(self) -> tuple[Program, Program]:
        passes = self._prediction
        return assemble(passes.pack), assemble(passes.forward + passes.emit)

    @functools.cached_property
    def _training(self) -> tuple[Program, Program, Program]:
        passes = self._passes
        prepare, learn = assemble(passes.pack + passes.transpose), assemble(passes.forward + passes.backward)
        return prepare, learn, assemble(passes.update)


def _threads_for(work: int) -> int:
    return 1 if work < 2 * _THREAD_WORK else min(work // _THREAD_WORK, threads.cores())


def _shares(work: int) -> int:
    """How many parts a batch is cut into. It follows from the work alone, so results do not depend on the cores.

    Each share adds a gradient to sum, so past two, a doubling needs eight times the work.
    """
    shares, needed = 1, _SHARE_WORK
    while shares < _MOST_SHARES and work >= needed:
        shares, needed = 2 * shares, 8 * needed
    return shares


@functools.lru_cache(maxsize=16)
def _padded_table(loss: Loss, outputs: int) -> Floats:
    table = aligned(4, padded(outputs))
    table[0] = 1  # `score` divides by the curvature, in the padding too
    table[:, :outputs] = loss_table(loss, outputs)
    return table
