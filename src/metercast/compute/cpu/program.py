"""Programs: lists of calls to compiled operations, held in an integer array."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from metercast._jit import cached, device
from metercast.compute.simd import lowered

Program: TypeAlias = NDArray[np.int64]  # [instruction, operand, (constant, per row, register)]

# The types of an operation's parameters. A plain `int` is an int64.
Pointer = types.CPointer(types.float32)
DoublePointer = types.CPointer(types.float64)
IndexPointer = types.CPointer(types.int64)
_MOST_PARAMETERS = 12


class Register(IntEnum):
    """What changes from one run of a program to the next. Most hold an address."""

    ZERO = 0
    ONE = auto()  # the address of a 1.0
    ROWS = auto()  # samples in this block
    SCRATCH = auto()  # this thread's layer outputs and their gradients
    PACKED = auto()  # copies of weights: transposed, or with their rows padded to whole vectors
    X = auto()
    Y = auto()
    ORDER = auto()  # the rows of X and Y that make up this block
    OUT = auto()
    LOSS_TABLE = auto()
    LOSS_SUM = auto()
    GRADIENT = auto()  # one share's, with padded rows
    RESUME = auto()  # 1 when GRADIENT already holds earlier blocks, else 0
    SHARES = auto()  # how many gradients there are to add up
    BATCH = auto()  # samples in this step
    STEP = auto()  # Adam's count, from 1
    FLAT = auto()  # the mean gradient, laid out like CURRENT
    SETTINGS = auto()
    CURRENT = auto()
    AVERAGED = auto()
    FIRST_MOMENT = auto()
    SECOND_MOMENT = auto()


@dataclass(frozen=True)
class Operand:
    """An argument worth `register + constant + per_row × ROWS` when the program runs."""

    register: Register = Register.ZERO
    constant: int = 0
    per_row: int = 0

    def skip(self, floats: int = 0, *, per_row: int = 0) -> "Operand":
        """This address, moved on by a number of floats."""
        return Operand(self.register, self.constant + 4 * floats, self.per_row + 4 * per_row)


def rows(times: int = 1) -> Operand:
    return Operand(per_row=times)


Argument: TypeAlias = Operand | Register | int
Instruction: TypeAlias = tuple[Callable[..., None], *tuple[Argument, ...]]


def assemble(instructions: Iterable[Instruction]) -> Program:
    """Encode calls for `run`, compiling any operation that is new. Arguments left off the end of a call are 0."""
    calls = [(_address(operation), *arguments) for operation, *arguments in instructions]
    program = np.zeros((len(calls), 1 + _MOST_PARAMETERS, 3), np.int64)
    for encoded, call in zip(program, calls, strict=True):
        encoded[: len(call)] = [_encode(argument) for argument in call]
    return program


def _encode(argument: Argument) -> tuple[int, int, int]:
    if isinstance(argument, Operand):
        return argument.constant, argument.per_row, argument.register
    return (0, 0, argument) if isinstance(argument, Register) else (argument, 0, Register.ZERO)


@functools.cache
def _compile(operation: Callable[..., None]) -> Any:
    """An operation's machine code, for the types in its annotations. This cache keeps the code alive."""
    kinds = [parameter.annotation for parameter in inspect.signature(operation).parameters.values()]
    signature = tuple(types.int64 if kind is int else kind for kind in kinds)
    dispatcher: Any = cached(device(operation))
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def _address(operation: Callable[..., None]) -> int:
    with global_compiler_lock:  # or two threads could make two copies, of which the cache would keep one
        code = _compile(operation)
        return int(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


@lowered
def run(typing: Any, program: Any, registers: Any) -> Any:
    """Make each of a program's calls in turn.

    Every call passes the same number of 64-bit arguments. In the C calling convention the caller
    clears the stack, so an operation with fewer parameters just never reads the rest.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        code, state = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        word = ir.IntType(64)

        def read(pointer: Any, index: Any) -> Any:
            return builder.load(builder.gep(pointer, [word(int(index)) if isinstance(index, int) else index]))

        def resolve(instruction: Any, position: int) -> Any:
            constant, per_row, register = (read(instruction, 3 * position + part) for part in range(3))
            scaled = builder.mul(per_row, read(state.data, Register.ROWS))
            return builder.add(builder.add(constant, scaled), read(state.data, register))

        kinds = [types.int64] * _MOST_PARAMETERS
        pointer = context.call_conv.get_function_type(types.none, kinds).as_pointer()
        with cgutils.for_range(builder, builder.extract_value(code.shape, 0)) as loop:
            instruction = builder.gep(code.data, [builder.mul(loop.index, word(3 * (1 + _MOST_PARAMETERS)))])
            arguments = [resolve(instruction, 1 + position) for position in range(_MOST_PARAMETERS)]
            operation = builder.inttoptr(read(instruction, 0), pointer)
            context.call_conv.call_function(builder, operation, types.none, kinds, arguments)

    return types.void(program, registers), lower
