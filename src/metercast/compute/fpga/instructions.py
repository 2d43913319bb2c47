"""What the engine is told. The gateware and the host both take the format from here."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WORD = 16  # bits of every activation, weight and stream transfer
LANES = 16  # multipliers, each with its own weight memory
ADDRESS = 12
DEPTH = 2**ADDRESS  # words of activation memory, and rows of each weight memory
LONGEST_SHIFT = 31

Words = NDArray[np.int16]


class Op(IntEnum):
    RECEIVE = 0  # the stream's next words, to activations from `target` on
    LOAD = 1  # the stream's next words, to weight rows from `row` on; each position is a lane
    MULTIPLY = 2  # each group sums its terms times their weights, in every lane at once
    MAXIMUM = 3  # each group gives its largest term
    SEND = 4  # activations, to the stream


class Instruction(NamedTuple):
    """Three nested loops: positions, groups, terms. Results go to consecutive activations from `target` on.

    A term is the activation at source + position·position_stride + term·term_stride, plus the group under
    MAXIMUM. Each term takes the next weight row, and each position starts again from `row`.

    Under MULTIPLY the first term is replaced by `one`, so that its row is the bias. A sum is divided by 2^shift,
    rounded and saturated. A group gives LANES results, and a position's last group `tail`. Results leave one a
    cycle, so a group must have at least as many terms as results.
    """

    op: Op
    terms: int
    groups: int = 1
    positions: int = 1
    source: int = 0
    term_stride: int = 1
    position_stride: int = 0
    row: int = 0
    target: int = 0
    one: int = 0
    shift: int = 0
    tail: int = 1
    rectify: bool = False

    def words(self) -> Words:
        packed = 0
        for name, bits in reversed(FIELDS.items()):
            packed = packed << bits | (getattr(self, name) - (name in _COUNTS)) % 2**bits
        return np.frombuffer(packed.to_bytes(2 * INSTRUCTION_WORDS, "little"), "<i2")


# From the lowest bit of the first word up. Counts are sent less one.
FIELDS = {
    "op": 3,
    **dict.fromkeys(("terms", "groups", "positions"), ADDRESS),
    **dict.fromkeys(("source", "term_stride", "position_stride", "row", "target"), ADDRESS),
    "one": WORD - 1,
    "shift": 5,
    "tail": 5,
    "rectify": 1,
}
_COUNTS = ("terms", "groups", "positions")
INSTRUCTION_WORDS = -(-sum(FIELDS.values()) // WORD)
