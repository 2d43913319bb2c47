"""Turns a layer list into the instructions of its forward and backward passes, and lays out their memory."""

from dataclasses import replace

from metercast.compute.cpu import operations
from metercast.compute.cpu.buffers import (
    Buffer,
    Matrix,
    Signal,
    bias_gradient,
    input_gradient,
    kernel_gradient,
    product,
)
from metercast.compute.cpu.matmul import FROM_BIAS, FROM_TARGET, FROM_ZERO, PLAIN, RECTIFY, transpose
from metercast.compute.cpu.program import Instruction, Operand, Register, rows
from metercast.compute.cpu.update import adam_step, collect
from metercast.compute.layers import LSTM, Conv1D, Dense, Layer, MaxPool, Mix, ReLU, Sigmoid, Stage, Tanh
from metercast.compute.memory import LANES, padded
from metercast.compute.spans import Span

_ACTIVATIONS: dict[Layer, int] = {ReLU(): operations.RELU, Tanh(): operations.TANH, Sigmoid(): operations.SIGMOID}


class Passes:
    """The instructions for one span of layers, and the floats of memory that they need.

    Without `training`, the forward pass may take shortcuts that leave the backward pass unusable.
    """

    def __init__(self, span: Span, training: bool) -> None:
        self.pack: list[Instruction] = []  # whenever the weights have changed
        self.transpose: list[Instruction] = []  # likewise, before a backward pass
        self.forward: list[Instruction] = []
        self.backward: list[Instruction] = []  # starts by scoring the outputs
        self.emit: list[Instruction] = []  # or hand them to the caller
        self.update: list[Instruction] = []  # ends a training step
        self.products = 0  # multiply-adds in one row's forward pass
        self.scratch_size = 0  # for each row of a block
        self.packed_size = 0
        self.gradient_size = sum(map(_padded_size, span.stages))
        self._next_gradient = Operand(Register.GRADIENT)
        self._span = span

        channels, layers = span.takes[-1], tuple(stage.layer for stage in span.stages)
        signal = Signal(self._gather(span.inputs // channels, channels), None)
        stages = enumerate(span.stages)
        for position, stage in stages:
            earlier, self.backward, after = self.backward, [], layers[position + 1 :]
            if not training and _pairs_up(stage, after):
                signal = self._convolve_and_pool(stage, signal.values)
                next(stages), next(stages)
            else:
                signal = self._add(stage, signal, layers[:position], after)
            self.backward += earlier
        output = signal.values
        sizes = rows(), output.steps, output.width, output.stride
        self.emit.append((operations.scatter, Register.OUT, output.start, *sizes))
        if signal.gradient:
            self._finish(output, signal.gradient, span.architecture.size)

    def _add(self, stage: Stage, source: Signal, before: tuple[Layer, ...], after: tuple[Layer, ...]) -> Signal:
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
        return self._activate(stage.layer, source, before[-1] if before else None, after[0] if after else None)

    def _finish(self, values: Buffer, gradient: Buffer, size: int) -> None:
        results, targets = (gradient.start, Register.LOSS_SUM), (Register.Y, Register.ORDER, Register.LOSS_TABLE)
        self.backward.insert(0, (operations.score, *results, values.start, *targets, rows(), values.stride))
        state = Register.CURRENT, Register.AVERAGED, Register.FIRST_MOMENT, Register.SECOND_MOMENT
        self.update.append((adam_step, *state, Register.FLAT, size, Register.STEP, Register.SETTINGS))

    def _convolve(self, stage: Stage, source: Signal, taps: int, after: tuple[Layer, ...]) -> Signal:
        """One product for each tap. Dense is a convolution whose kernel spans the whole input."""
        channels, steps = source.values.width, source.values.steps - taps + 1
        weights, target = self._weights(stage, steps), self._buffer(steps, stage.gives[-1])
        bias, finish = weights.part(taps * channels), RECTIFY if after[:1] == (ReLU(),) else PLAIN
        # A pool is the last to read these values, so it may write their gradient over them.
        reader = after[1:2] if finish == RECTIFY else after[:1]
        gradient = target if reader and isinstance(reader[0], MaxPool) else self._buffer(steps, target.width)
        if channels == 1 and not source.gradient:
            # The taps of a lone channel are evenly spaced, so one product covers them all.
            kernel, pitch = weights.part(0, taps), rows(source.values.stride)
            self.forward.append(product(target, source.values, kernel, FROM_BIAS, bias, finish, pitch))
            self.backward.append(kernel_gradient(kernel, source.values, gradient, pitch))
        else:
            for tap in range(taps):
                window, kernel = source.part(tap, steps), weights.part(tap * channels, channels)
                start, end = FROM_TARGET if tap else FROM_BIAS, finish if tap == taps - 1 else PLAIN
                self.forward.append(product(target, window.values, kernel, start, bias, end))
                self.backward.append(kernel_gradient(kernel, window.values, gradient))
                if source.gradient:
                    self._spread(window, gradient, kernel, reached=steps - 1 if tap else 0)
        self.backward.append(bias_gradient(bias, gradient))
        return Signal(target, gradient)

    def _convolve_and_pool(self, stage: Stage, source: Buffer) -> Signal:
        """Two taps g, h, a ReLU and a pool of two, in three products instead of four (Winograd's F(2, 2)).

        For steps a, b, c: max(a·g + b·h, b·g + c·h) = max((a − b)·g, (c − b)·h) + b·(g + h).
        """
        pairs, channels, filters = stage.gives[0] // 2, source.width, stage.gives[1]
        weights = self._weights(stage, pairs * 3 // 2)
        first, second, bias = (weights.part(tap * channels, channels) for tap in range(3))
        both = replace(first, values=self._packed(channels * weights.stride))
        self.pack.append((operations.add, both.values, first.values, second.values, channels * weights.stride))
        terms, rivals = self._buffer(3 * pairs, channels), self._buffer(2 * pairs, filters)
        target = rivals.part(0, pairs)
        self.forward += (
            (operations.difference_steps, terms.start, source.start, pairs, rows(source.stride)),
            product(target, terms.part(pairs, pairs), first, FROM_BIAS, bias),
            product(rivals.part(pairs, pairs), terms.part(2 * pairs, pairs), second, FROM_BIAS, bias),
            (operations.pool, target.start, rivals.start, 2, 2, rows(pairs * target.stride)),
            product(target, terms, both, FROM_TARGET, bias, RECTIFY),
        )
        return Signal(target, None)

    def _spread(self, window: Signal, gradient: Buffer, kernel: Matrix, reached: int = 0) -> None:
        """Pass a gradient back through a kernel. Earlier taps have already written the first `reached` steps."""
        transposed = self._transposed(kernel)
        for first, steps, start in (0, reached, FROM_TARGET), (reached, gradient.steps - reached, FROM_ZERO):
            if steps:
                parts = window.part(first, steps), gradient.part(first, steps)
                self.backward.append(input_gradient(*parts, transposed, start))

    def _recur(self, stage: Stage, source: Signal, units: int) -> Signal:
        """The inputs of all steps go through their kernel at once. Only the recurrent product is step by step."""
        steps, channels, stride = source.values.steps, source.values.width, padded(units)
        weights = self._weights(stage, steps)
        kernel, bias = weights.part(0, channels), weights.part(channels + units)
        recurrent = weights.part(channels, units)
        gates, cells, carry = self._buffer(steps, 4 * stride), self._buffer(steps, units), self._buffer(1, units)
        hidden, of_hidden = self._buffer(steps, units), self._buffer(steps, units)
        output, whole = Signal(hidden, of_hidden), len(stage.gives) == 2

        self.forward.append(product(gates, source.values, kernel, FROM_BIAS, bias))
        for step in range(steps):
            if step:
                self.forward.append(product(gates.part(step), hidden.part(step - 1), recurrent, FROM_TARGET, bias))
            buffers = hidden.at(step), cells.at(step), gates.at(step)
            self.forward.append((operations.lstm_cell, *buffers, rows(), stride, step == 0))

        transposed, start = self._transposed(recurrent), FROM_TARGET if whole else FROM_ZERO
        for step in reversed(range(steps)):
            given, ends = (carry.start, of_hidden.at(step), cells.at(step)), (step == 0, step == steps - 1)
            self.backward.append((operations.lstm_cell_backward, gates.at(step), *given, rows(), stride, *ends))
            if step:
                self.backward.append(input_gradient(output.part(step - 1), gates.part(step), transposed, start))
        self.backward.append(kernel_gradient(recurrent, hidden, gates.part(1, steps - 1)))
        self.backward += kernel_gradient(kernel, source.values, gates), bias_gradient(bias, gates)
        if source.gradient:
            self._spread(source, gates, kernel)
        return output if whole else output.part(steps - 1)

    def _pool(self, source: Signal, size: int) -> Signal:
        values = source.values
        target, sizes = self._buffer(values.steps // size, values.width), (values.steps, size, rows(values.stride))
        self.forward.append((operations.pool, target.start, values.start, *sizes))
        if not source.gradient:
            return Signal(target, None)
        gradient = self._buffer(target.steps, target.width)
        buffers = source.gradient.start, gradient.start, values.start, target.start
        self.backward.append((operations.pool_backward, *buffers, *sizes, source.gated))
        return Signal(target, gradient)

    def _mix(self, source: Signal, heads: int, terms: int) -> Signal:
        x, target = self._gather(1, terms, self._span.terms_at), self._buffer(1, heads)
        sizes = rows(), heads, terms
        self.forward.append((operations.mix, target.start, source.values.start, x.start, *sizes))
        if not source.gradient:
            return Signal(target, None)
        gradient = self._buffer(1, heads)
        self.backward.append((operations.mix_backward, source.gradient.start, gradient.start, x.start, *sizes))
        return Signal(target, gradient)

    def _activate(self, layer: Layer, source: Signal, before: Layer | None, after: Layer | None) -> Signal:
        """A ReLU costs nothing where its neighbours can do its work as they write their results."""
        target, relu = source.values, isinstance(layer, ReLU)
        sizes = rows(target.steps * target.stride), _ACTIVATIONS[layer]
        if not (relu and isinstance(before, Dense | Conv1D)):
            target = self._buffer(target.steps, target.width)
            self.forward.append((operations.activate, target.start, source.values.start, *sizes))
        gated = relu and isinstance(after, Dense | Conv1D | LSTM | MaxPool)
        if source.gradient and not gated:
            self.backward.append((operations.activate_backward, source.gradient.start, target.start, *sizes))
        return Signal(target, source.gradient, gated)

    def _gather(self, steps: int, width: int, column: int = 0) -> Buffer:
        target, x = self._buffer(steps, width), Operand(Register.X).skip(column)
        sizes = rows(), self._span.width, steps, width, target.stride
        self.forward.append((operations.gather, target.start, x, Register.ORDER, *sizes))
        return target

    def _weights(self, stage: Stage, steps: int) -> Matrix:
        """A layer's arrays as one matrix, the bias last. It is read in place if its rows are whole, aligned vectors.

        Otherwise it is read from a padded copy, in which an LSTM's gates are padded one by one.
        """
        width = stage.gives[-1]
        gates, runs = stage.arrays[-1][0] // width, (stage.end - stage.offset) // width
        sizes = runs, width, padded(width)
        values, gradient = Operand(Register.CURRENT).skip(stage.offset), self._next_gradient
        if width % LANES or stage.offset % LANES:
            values, unpadded = self._packed(_padded_size(stage)), values
            self.pack.append((operations.pad, values, unpadded, *sizes))
        flat = Operand(Register.FLAT).skip(stage.offset)
        self.update.append((collect, flat, gradient, Register.SHARES, self.gradient_size, Register.BATCH, *sizes))
        self._next_gradient = gradient.skip(_padded_size(stage))
        self.products += steps * _padded_size(stage)
        return Matrix(values, gradient, runs // gates, gates * padded(width))

    def _transposed(self, matrix: Matrix) -> Operand:
        stride = padded(matrix.height)
        target = self._packed(matrix.stride * stride)
        self.transpose.append((transpose, target, matrix.values, matrix.height, matrix.stride, stride))
        return target

    def _buffer(self, steps: int, width: int) -> Buffer:
        buffer = Buffer(Operand(Register.SCRATCH).skip(per_row=self.scratch_size), steps, width)
        self.scratch_size += steps * buffer.stride
        return buffer

    def _packed(self, size: int) -> Operand:
        start = Operand(Register.PACKED).skip(self.packed_size)
        self.packed_size += size
        return start


def _pairs_up(stage: Stage, after: tuple[Layer, ...]) -> bool:
    """Whether `_convolve_and_pool` applies, with channels enough to repay its differences."""
    two_taps = isinstance(stage.layer, Conv1D) and stage.layer.kernel == 2
    return two_taps and after[:2] == (ReLU(), MaxPool(2)) and stage.takes[1] > LANES


def _padded_size(stage: Stage) -> int:
    return (stage.end - stage.offset) // stage.gives[-1] * padded(stage.gives[-1])
