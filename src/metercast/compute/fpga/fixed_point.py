"""Float layers as 16-bit integers. A number with `fraction` f is stored as round(value · 2^f)."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from metercast.compute.fpga.instructions import LONGEST_SHIFT, WORD, Words
from metercast.compute.layers import Floats, Mix
from metercast.compute.spans import Span

_HEADROOM = 2  # activations may be this many times the largest that the probes reach
_COARSER = 4  # bits of precision given up for range, for a sample that does not fit
_LARGEST_ONE = WORD - 2  # as a power of two
_SMALLEST = 2.0**-24


@dataclass(frozen=True)
class FixedBlock:
    """A block in integers. Its result is (one·bias + Σ activation·kernel) / 2^shift, rounded and saturated."""

    takes: int  # the fraction of its input
    gives: int  # and of its output
    shift: int = 0
    one: int = 0
    matrix: Words | None = None  # the bias, then the kernel's rows
    of_terms: int = 0  # the fraction of a Mix's terms

    def coarser(self) -> "FixedBlock":
        """For larger activations, with the same weights in the engine."""
        same = replace(self, takes=self.takes - _COARSER, gives=self.gives - _COARSER)
        if self.matrix is not None:
            return replace(same, one=self.one >> _COARSER)
        # A Mix's terms are coarser too, which takes the place of that much shift.
        spare = min(self.shift, _COARSER)
        return replace(same, of_terms=self.of_terms - spare, shift=self.shift - spare)


def to_fixed(values: Floats, fraction: int) -> tuple[Words, NDArray[np.bool_]]:
    """The integers, and whether any in each row saturated. NaN counts as saturated."""
    with np.errstate(over="ignore"):
        scaled = np.rint(np.ldexp(values, fraction))
    held = np.nan_to_num(scaled).clip(-(2 ** (WORD - 1)), 2 ** (WORD - 1) - 1)
    return held.astype(np.int16), (held != scaled).any(axis=-1)


def to_float(words: Words, fraction: int) -> Floats:
    values: Floats = np.ldexp(words.astype(np.float32), -fraction)
    return values


def fraction_for(values: Floats, headroom: float = 1) -> int:
    """The finest scale that holds `headroom` times the largest of `values`.

    >>> fraction_for(np.float32([0.1, -3]))
    13
    """
    return WORD - 1 - math.frexp(max(headroom * float(np.abs(values).max()), _SMALLEST))[1]


def probes(width: int) -> Floats:
    """Inputs that set the scales. They are fixed, so that no row's result depends on the rows sent with it."""
    return np.random.default_rng(0).standard_normal((128, width), np.float32)


def activation_fraction(probed: Floats) -> int:
    return fraction_for(probed, _HEADROOM)


def fix_block(block: Span, weights: Floats, takes: int, wanted: int, of_terms: int) -> FixedBlock:
    """`wanted` is the fraction that would suit the output, and `of_terms` that of the network's input."""
    stage = block.stages[0]
    if isinstance(stage.layer, Mix):
        gives = min(max(wanted, takes + of_terms - LONGEST_SHIFT), takes + of_terms)
        return FixedBlock(takes, gives, takes + of_terms - gives, of_terms=of_terms)
    if not stage.arrays:
        return FixedBlock(takes, takes)
    kernel, bias = stage.views(weights)
    of_sum = min(takes + fraction_for(kernel), fraction_for(bias) + _LARGEST_ONE, wanted + LONGEST_SHIFT)
    of_bias, gives = min(fraction_for(bias), of_sum - _COARSER), min(wanted, of_sum)
    matrix = np.vstack([to_fixed(bias, of_bias)[0], to_fixed(kernel.reshape(-1, len(bias)), of_sum - takes)[0]])
    return FixedBlock(takes, gives, of_sum - gives, 2 ** (of_sum - of_bias), matrix)
