"""Turns a layer list into the instructions of its forward and backward passes, and lays out their memory."""

import math
from dataclasses import dataclass, replace

from metercast.compute.cpu import operations
from metercast.compute.cpu.matmul import FROM_BIAS, FROM_TARGET, FROM_ZERO, GATE, PLAIN, RECTIFY, multiply, transpose
from metercast.compute.cpu.program import Argument, Instruction, Operand, Register, rows
from metercast.compute.cpu.update import adam_step, collect
from metercast.compute.layers import LSTM, Architecture, Conv1D, Dense, Layer, MaxPool, Mix, ReLU, Sigmoid, Stage, Tanh
from metercast.compute.simd import LANES

_ACTIVATIONS: dict[Layer, int] = {ReLU(): operations.RELU, Tanh(): operations.TANH, Sigmoid(): operations.SIGMOID}


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


@dataclass(frozen=True)
class _Buffer:
    """Scratch memory of [step, row, channel]. With steps outermost, any run of steps is one matrix."""

    start: Operand
    steps: int
    width: int

    @property
    def stride(self) -> int:
        return padded(self.width)

    def at(self, step: int) -> Operand:
        return self.start.skip(per_row=step * self.stride)

    def part(self, first: int, steps: int = 1) -> "_Buffer":
        return _Buffer(self.at(first), steps, self.width)


@dataclass(frozen=True)
class _Signal:
    """What one layer hands to the next."""

    values: _Buffer
    gradient: _Buffer | None  # None before the first weights, where nothing needs it
    gated: bool = False  # a ReLU's output, whose reader must apply the ReLU's derivative

    def part(self, first: int, steps: int = 1) -> "_Signal":
        return _Signal(self.values.part(first, steps), self.gradient and self.gradient.part(first, steps), self.gated)


@dataclass(frozen=True)
class _Matrix:
    """Weights with padded rows. They and their gradient lie at the same offset from their registers."""

    offset: int
    height: int
    stride: int

    @property
    def values(self) -> Operand:
        return Operand(Register.PACKED).skip(self.offset)

    @property
    def gradient(self) -> Operand:
        return Operand(Register.GRADIENT).skip(self.offset)

    def part(self, first: int, height: int) -> "_Matrix":
        return _Matrix(self.offset + first * self.stride, height, self.stride)


class Passes:
    """The instructions for one architecture. Scratch sizes are floats per row, and the others floats."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self.pack: list[Instruction] = []
        self.transpose: list[Instruction] = []
        self.forward: list[Instruction] = []
        self.backward: list[Instruction] = []
        self.collect: list[Instruction] = []
        self.scratch_size = 0
        self.products = 0  # multiply-adds in one row's forward pass
        self.gradient_size = sum(_packed_size(stage) for stage in architecture.stages)
        self.packed_size = self.gradient_size  # the transposes follow the weights
        self._packed = 0

        *steps, channels = architecture.input_shape
        signal = _Signal(self._gather(math.prod(steps), channels), None)
        layers = architecture.layers
        for stage, before, after in zip(architecture.stages, (None, *layers), (*layers[1:], None), strict=False):
            later, self.backward = self.backward, []
            signal = self._add(stage, signal, before, after)
            self.backward += later
        self._finish(signal)

    def _add(self, stage: Stage, source: _Signal, before: Layer | None, after: Layer | None) -> _Signal:
        match stage.layer:
            case Dense():
                return self._convolve(stage, source, source.values.steps, after)
            case Conv1D(kernel=taps):
                return self._convolve(stage, source, taps, after)
            case MaxPool(size):
                return self._pool(source, size)
            case LSTM(units):
                return self._recur(stage, source, units)
            case Mix(heads, terms):
                return self._mix(source, heads, terms)
        return self._activate(stage.layer, source, before, after)

    def _finish(self, output: _Signal) -> None:
        assert output.gradient
        values = output.values
        self.emit: list[Instruction] = [
            (operations.unpad, Register.OUT, values.start, rows(), values.width, values.stride)
        ]
        targets = Register.Y, Register.ORDER, Register.LOSS_TABLE
        self.backward.insert(
            0,
            (operations.score, output.gradient.start, Register.LOSS_SUM, values.start, *targets, rows(), values.stride),
        )
        state = Register.CURRENT, Register.AVERAGED, Register.FIRST_MOMENT, Register.SECOND_MOMENT
        self.step: list[Instruction] = [
            (adam_step, *state, Register.FLAT_GRADIENT, self._architecture.size, Register.STEP, Register.SETTINGS)
        ]

    def _convolve(self, stage: Stage, source: _Signal, taps: int, after: Layer | None) -> _Signal:
        """One product for each tap. Dense is a convolution whose kernel spans the whole input."""
        channels, steps = source.values.width, source.values.steps - taps + 1
        weights = self._weights(stage)
        bias = weights.part(taps * channels, 1)
        self.products += steps * weights.height * weights.stride
        target, gradient = self._buffer(steps, stage.gives[-1]), self._buffer(steps, stage.gives[-1])
        for tap in range(taps):
            window, kernel = source.part(tap, steps), weights.part(tap * channels, channels)
            finish = RECTIFY if isinstance(after, ReLU) and tap == taps - 1 else PLAIN
            self.forward.append(
                _product(target, window.values, kernel, FROM_TARGET if tap else FROM_BIAS, bias, finish)
            )
            self.backward.append(_kernel_gradient(kernel, window.values, gradient))
            if source.gradient:
                # Earlier taps have reached all of this window but its last step.
                transposed, reached = self._transposed(kernel), steps - 1 if tap else 0
                for first, count, start in (0, reached, FROM_TARGET), (reached, steps - reached, FROM_ZERO):
                    if count:
                        part = window.part(first, count)
                        self.backward.append(_input_gradient(part, gradient.part(first, count), transposed, start))
        self.backward.append(_bias_gradient(bias, gradient))
        return _Signal(target, gradient)

    def _recur(self, stage: Stage, source: _Signal, units: int) -> _Signal:
        steps, channels, stride = source.values.steps, source.values.width, padded(units)
        weights = self._weights(stage)
        kernel, recurrent, bias = (
            weights.part(0, channels),
            weights.part(channels, units),
            weights.part(channels + units, 1),
        )
        gates, cells, carry = self._buffer(steps, 4 * stride), self._buffer(steps, units), self._buffer(1, units)
        hidden, of_hidden = self._buffer(steps, units), self._buffer(steps, units)
        self.products += steps * weights.height * weights.stride
        output, whole = _Signal(hidden, of_hidden), len(stage.gives) == 2

        self.forward.append(_product(gates, source.values, kernel, FROM_BIAS, bias, PLAIN))
        for step in range(steps):
            if step:
                self.forward.append(
                    _product(gates.part(step), hidden.part(step - 1), recurrent, FROM_TARGET, bias, PLAIN)
                )
            self.forward.append(
                (operations.lstm_cell, hidden.at(step), cells.at(step), gates.at(step), rows(), stride, step == 0)
            )

        transposed = self._transposed(recurrent)
        for step in reversed(range(steps)):
            buffers = gates.at(step), carry.start, of_hidden.at(step), cells.at(step)
            self.backward.append(
                (operations.lstm_cell_backward, *buffers, rows(), stride, step == 0, step == steps - 1)
            )
            if step:
                start = FROM_TARGET if whole else FROM_ZERO
                self.backward.append(_input_gradient(output.part(step - 1), gates.part(step), transposed, start))
        self.backward.append(_kernel_gradient(recurrent, hidden, gates.part(1, steps - 1)))
        self.backward.append(_kernel_gradient(kernel, source.values, gates))
        self.backward.append(_bias_gradient(bias, gates))
        if source.gradient:
            self.backward.append(_input_gradient(source, gates, self._transposed(kernel), FROM_ZERO))
        return output if whole else output.part(steps - 1)

    def _pool(self, source: _Signal, size: int) -> _Signal:
        values = source.values
        target, sizes = self._buffer(values.steps // size, values.width), (values.steps, size, rows(values.stride))
        self.forward.append((operations.pool, target.start, values.start, *sizes))
        if not source.gradient:
            return _Signal(target, None)
        gradient = self._buffer(target.steps, target.width)
        buffers = source.gradient.start, gradient.start, values.start, target.start
        self.backward.append((operations.pool_backward, *buffers, *sizes, source.gated))
        return _Signal(target, gradient)

    def _mix(self, source: _Signal, heads: int, terms: int) -> _Signal:
        x, target = self._gather(1, terms), self._buffer(1, heads)
        sizes = rows(), heads, terms, target.stride, source.values.stride, x.stride
        self.forward.append((operations.mix, target.start, source.values.start, x.start, *sizes))
        if not source.gradient:
            return _Signal(target, None)
        gradient = self._buffer(1, heads)
        self.backward.append((operations.mix_backward, source.gradient.start, gradient.start, x.start, *sizes))
        return _Signal(target, gradient)

    def _activate(self, layer: Layer, source: _Signal, before: Layer | None, after: Layer | None) -> _Signal:
        """A ReLU costs nothing where its neighbours can do its work as they write their results."""
        target, relu = source.values, isinstance(layer, ReLU)
        sizes = rows(target.steps * target.stride), _ACTIVATIONS[layer]
        if not (relu and isinstance(before, Dense | Conv1D)):
            target = self._buffer(target.steps, target.width)
            self.forward.append((operations.activate, target.start, source.values.start, *sizes))
        gated = relu and isinstance(after, Dense | Conv1D | LSTM | MaxPool)
        if source.gradient and not gated:
            self.backward.append((operations.activate_backward, source.gradient.start, target.start, *sizes))
        return replace(source, values=target, gated=gated)

    def _buffer(self, steps: int, width: int) -> _Buffer:
        buffer = _Buffer(Operand(Register.SCRATCH).skip(per_row=self.scratch_size), steps, width)
        self.scratch_size += steps * buffer.stride
        return buffer

    def _gather(self, steps: int, width: int) -> _Buffer:
        target, x_width = self._buffer(steps, width), math.prod(self._architecture.input_shape)
        self.forward.append(
            (operations.gather, target.start, Register.X, Register.ORDER, rows(), x_width, steps, width, target.stride)
        )
        return target

    def _weights(self, stage: Stage) -> _Matrix:
        """A layer's arrays as one matrix, with the bias as its last row. An LSTM's gates are padded one by one."""
        offset, width = self._packed, stage.gives[-1]
        self._packed += _packed_size(stage)
        gates = stage.arrays[-1][0] // width
        runs = (stage.end - stage.offset) // width
        matrix, sizes = _Matrix(offset, runs // gates, gates * padded(width)), (runs, width, padded(width))
        self.pack.append((operations.pad, matrix.values, Operand(Register.CURRENT).skip(stage.offset), *sizes))
        flat = Operand(Register.FLAT_GRADIENT).skip(stage.offset)
        self.collect.append(
            (collect, flat, matrix.gradient, Register.SHARES, self.gradient_size, Register.BATCH, *sizes)
        )
        return matrix

    def _transposed(self, matrix: _Matrix) -> _Matrix:
        result = _Matrix(self.packed_size, matrix.stride, padded(matrix.height))
        self.packed_size += result.height * result.stride
        self.transpose.append((transpose, result.values, matrix.values, matrix.height, matrix.stride, result.stride))
        return result


def _packed_size(stage: Stage) -> int:
    return (stage.end - stage.offset) // stage.gives[-1] * padded(stage.gives[-1])


def _product(target: _Buffer, source: _Buffer, kernel: _Matrix, start: int, bias: _Matrix, finish: int) -> Instruction:
    sizes = rows(target.steps), kernel.height, kernel.stride
    return multiply, target.start, source.start, kernel.values, *sizes, source.stride, 1, start, bias.values, finish, 0


def _kernel_gradient(kernel: _Matrix, source: _Buffer, gradient: _Buffer) -> Instruction:
    sizes = kernel.height, rows(gradient.steps), kernel.stride
    return (
        multiply,
        kernel.gradient,
        source.start,
        gradient.start,
        *sizes,
        1,
        source.stride,
        Register.RESUME,
        0,
        PLAIN,
        0,
    )


def _input_gradient(source: _Signal, gradient: _Buffer, transposed: _Matrix, start: int) -> Instruction:
    assert source.gradient
    sizes = rows(gradient.steps), gradient.width, transposed.stride
    gate: tuple[Argument, Argument] = GATE if source.gated else PLAIN, source.values.start
    return (
        multiply,
        source.gradient.start,
        gradient.start,
        transposed.values,
        *sizes,
        gradient.stride,
        1,
        start,
        0,
        *gate,
    )


def _bias_gradient(bias: _Matrix, gradient: _Buffer) -> Instruction:
    """The sum of the rows, as a product with a row of ones."""
    sizes = 1, rows(gradient.steps), bias.stride
    return multiply, bias.gradient, Register.ONE, gradient.start, *sizes, 0, 0, Register.RESUME, 0, PLAIN, 0
