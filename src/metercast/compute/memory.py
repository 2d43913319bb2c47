"""Arrays laid out for vector instructions."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float32]

LANES = 16  # float32 numbers in a vector, and in a cache line


def padded(width: int) -> int:
    """`width` rounded up to whole vectors."""
    return -(-width // LANES) * LANES


def aligned(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    block = np.zeros(size + LANES, np.float32)
    skip = -block.ctypes.data % (4 * LANES) // 4
    return block[skip : skip + size].reshape(shape)


def aligned_copy(values: ArrayLike) -> Floats:
    copy = aligned(*np.shape(values))
    copy[...] = values
    return copy
