"""Places in memory, as a program sees them, and the three matrix products between them."""

from dataclasses import dataclass

from metercast.compute.cpu.matmul import GATE, PLAIN, multiply
from metercast.compute.cpu.program import Argument, Instruction, Operand, Register, rows
from metercast.compute.memory import padded


@dataclass(frozen=True)
class Buffer:
    """Scratch memory of [step, row, channel]. With steps outermost, any run of steps is one matrix."""

    start: Operand
    steps: int
    width: int

    @property
    def stride(self) -> int:
        return padded(self.width)

    def at(self, step: int) -> Operand:
        return self.start.skip(per_row=step * self.stride)

    def part(self, first: int, steps: int = 1) -> "Buffer":
        return Buffer(self.at(first), steps, self.width)


@dataclass(frozen=True)
class Signal:
    """What one layer hands to the next."""

    values: Buffer
    gradient: Buffer | None  # None before the first weights, where nothing needs it
    gated: bool = False  # a ReLU's output, whose reader must apply the ReLU's derivative

    def part(self, first: int, steps: int = 1) -> "Signal":
        return Signal(self.values.part(first, steps), self.gradient and self.gradient.part(first, steps), self.gated)


@dataclass(frozen=True)
class Matrix:
    """Weights whose rows are whole vectors, and the place of their gradient."""

    values: Operand
    gradient: Operand
    height: int
    stride: int

    def part(self, first: int, height: int = 1) -> "Matrix":
        offset = first * self.stride
        return Matrix(self.values.skip(offset), self.gradient.skip(offset), height, self.stride)


def product(
    target: Buffer, source: Buffer, kernel: Matrix, start: int, bias: Matrix, finish: int = PLAIN, pitch: Argument = 1
) -> Instruction:
    """source @ kernel, where the source's channels lie `pitch` apart."""
    sizes, strides = (rows(target.steps), kernel.height, kernel.stride), (source.stride, pitch)
    return multiply, target.start, source.start, kernel.values, *sizes, *strides, start, bias.values, finish


def kernel_gradient(kernel: Matrix, source: Buffer, gradient: Buffer, pitch: Argument = 1) -> Instruction:
    """sourceᵀ @ gradient, added to that of earlier blocks."""
    sizes, strides = (kernel.height, rows(gradient.steps), kernel.stride), (pitch, source.stride)
    return multiply, kernel.gradient, source.start, gradient.start, *sizes, *strides, Register.RESUME


def bias_gradient(bias: Matrix, gradient: Buffer) -> Instruction:
    """A bias is a kernel whose source is a single 1, with no width to step over."""
    return kernel_gradient(bias, Buffer(Operand(Register.ONE), 1, 0), gradient)


def input_gradient(source: Signal, gradient: Buffer, transposed: Operand, start: int) -> Instruction:
    """gradient @ kernelᵀ."""
    assert source.gradient
    sizes, strides = (rows(gradient.steps), gradient.width, source.gradient.stride), (gradient.stride, 1)
    gate = GATE if source.gated else PLAIN, source.values.start
    return multiply, source.gradient.start, gradient.start, transposed, *sizes, *strides, start, 0, *gate
