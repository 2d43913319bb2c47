"""Turns blocks into the engine's instructions, and lays out its two memories."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute.fpga.fixed_point import FixedBlock, to_fixed
from metercast.compute.fpga.instructions import DEPTH, LANES, Instruction, Op, Words
from metercast.compute.layers import Conv1D, Dense, Floats, MaxPool, Mix, ReLU
from metercast.compute.spans import Span


class Step(NamedTuple):
    block: Span
    fixed: FixedBlock
    row: int  # the first of its weight rows


def allot_rows(blocks: Sequence[Span]) -> dict[Span, int]:
    """The first weight row of each block that the engine can run. All of them are held at once."""
    first_rows, free = {}, 0
    for block in blocks:
        known = isinstance(block.stages[0].layer, Dense | Conv1D | MaxPool | Mix | ReLU)
        if known and block.inputs + block.outputs <= DEPTH and free + _rows(block) <= DEPTH:
            first_rows[block] = free
            free += _rows(block)
    return first_rows


def products(block: Span) -> int:
    """The multiplications that one sample needs, biases and padding aside."""
    stage = block.stages[0]
    if isinstance(stage.layer, Mix):
        return block.inputs
    return block.outputs * math.prod(stage.arrays[0][:-1]) if stage.arrays else 0


def load(block: Span, fixed: FixedBlock, row: int) -> Words:
    """The words that put a block's weights in place."""
    if fixed.matrix is None:
        return np.empty(0, np.int16)
    (height, width), (groups, terms) = fixed.matrix.shape, _tiles(block)
    padded = np.pad(fixed.matrix, ((0, terms - height), (0, groups * LANES - width)))
    by_lane = padded.reshape(terms, groups, LANES).transpose(2, 1, 0)
    return np.concatenate([Instruction(Op.LOAD, groups * terms, positions=LANES, row=row).words(), by_lane.ravel()])


def sample_words(span: Span, steps: Sequence[Step], rows: Floats) -> tuple[Words, NDArray[np.bool_]]:
    """The stream words that take in each row, run the steps and send the result; and the rows that did not fit."""
    source, (inputs, clipped) = 0, to_fixed(rows[:, : span.inputs], steps[0].fixed.takes)
    pieces = [Instruction(Op.RECEIVE, span.inputs, target=source).words(), inputs]
    for count, (block, fixed, row) in enumerate(steps):
        # Blocks write to the two ends of the memory in turn.
        target = 0 if count % 2 else DEPTH - block.outputs
        if block.mixed:
            terms, too_large = to_fixed(rows[:, span.terms_at :][:, : block.mixed], fixed.of_terms)
            pieces += [Instruction(Op.LOAD, block.mixed, row=row + 1).words(), terms]
            clipped |= too_large
        pieces.append(_compute(block, fixed, row, source)._replace(target=target).words())
        source = target
    pieces.append(Instruction(Op.SEND, span.outputs, source=source).words())
    return np.hstack([np.broadcast_to(piece, (len(inputs), piece.shape[-1])) for piece in pieces]), clipped


def _compute(block: Span, fixed: FixedBlock, row: int, source: int) -> Instruction:
    stage, rectify = block.stages[0], isinstance(block.stages[-1].layer, ReLU)
    channels, width = stage.takes[-1], stage.gives[-1]
    # The first term stands for the bias, so reading starts one early.
    multiply = Instruction(Op.MULTIPLY, 1, source=source - 1, row=row, one=fixed.one, shift=fixed.shift)
    match stage.layer:
        case Dense() | Conv1D():
            groups, terms = _tiles(block)
            shaped = multiply._replace(terms=terms, groups=groups, tail=width - (groups - 1) * LANES)
            shaped = shaped._replace(positions=block.outputs // width, position_stride=channels)
        case Mix(heads, terms):
            # Its terms were loaded as the weights of the first lane, and each head is a position.
            shaped = multiply._replace(terms=1 + terms, positions=heads, position_stride=terms)
        case MaxPool(size):
            shaped = Instruction(Op.MAXIMUM, size, groups=channels, positions=stage.gives[0], source=source)
            shaped = shaped._replace(term_stride=channels, position_stride=size * channels)
        case _:
            shaped = Instruction(Op.MAXIMUM, 1, block.inputs, source=source)
    return shaped._replace(rectify=rectify)


def _tiles(block: Span) -> tuple[int, int]:
    """A weighted block's groups, and the rows of each. Rows of zeros give a short group's results time to leave."""
    *window, width = block.stages[0].arrays[0]
    return -(-width // LANES), max(1 + math.prod(window), min(width, LANES))


def _rows(block: Span) -> int:
    return math.prod(_tiles(block)) if block.stages[0].arrays else block.mixed and 1 + block.mixed
