import numba
import numpy as np
import pytest

from metercast.compute.memory import LANES, aligned
from metercast.compute.simd import lanes, load, load_first, splat, sqrt, store, store_first, total, where

A = np.linspace(-3, 4.5, LANES, dtype=np.float32)
B = np.float32([np.nan, -2.5, *np.linspace(5, -5, LANES - 2)])


def test_operators_agree_with_numpy():
    @numba.njit
    def compute(left, right, out):
        a, b, view = load(left, 0), load(right, 0), lanes(out)
        view[0], view[1], view[2], view[3] = a + b, 2 - a, a * 0.5, a / b
        view[4], view[5], view[6], view[7] = -a, sqrt(abs(a)), min(a, b), max(b, a)
        view[8] = where(a < b, 1, 0) + where(a <= b, 2, 0) + where(a > b, 4, 0) + where(a >= b, 8, 0)
        view[9] = where(a == b, splat(7), b)
        a += 1
        a *= b
        view[10] = a

    out = np.zeros((11, LANES), np.float32)
    compute(A, B, out)
    compared = (A < B) + 2 * (A <= B) + 4 * (A > B) + 8 * (A >= B)
    # With a NaN, min and max give their second operand.
    expected = A + B, 2 - A, A / 2, A / B, -A, np.sqrt(abs(A)), np.minimum(A, B), np.fmax(B, A), compared
    np.testing.assert_allclose(out, [*expected, np.where(A == B, 7, B), (A + 1) * B], rtol=1e-6)


def test_indices_follow_the_strides_of_an_array():
    @numba.njit
    def move(source, target):
        store(target, (1, 3), lanes(source)[1, 2])
        store(target, 0, 9)

    source, target = np.arange(2 * 6 * LANES, dtype=np.float32).reshape(2, 6, LANES)[:, ::2], aligned(2, 20)
    move(source, target)
    assert target.tolist() == [[9] * LANES + [0] * 4, [0, 0, 0, *source[1, 2], 0]]


@numba.njit
def move_first(source, loaded, stored, count):
    store(loaded, 0, load_first(source, 0, count))
    store_first(stored, 0, count, load(source, 0))
    return total(load_first(source, 0, count))


@pytest.mark.parametrize("count", [0, 1, 7, 15, 16, 17, 2**32 + 1])
def test_partial_moves_touch_only_the_first_lanes(count):
    loaded, stored = np.full((2, LANES), 99, np.float32)
    assert move_first(A, loaded, stored, count) == A[:count].sum()
    first = np.arange(LANES) < count
    np.testing.assert_array_equal([loaded, stored], [np.where(first, A, 0), np.where(first, A, 99)])


@pytest.mark.parametrize("shape", [(1,), (3, 5), (1000, LANES)])
def test_aligned_arrays_are_zeros_on_a_cache_line(shape):
    array = aligned(*shape)
    assert (array.shape, array.dtype, array.ctypes.data % 64, array.any()) == (shape, np.float32, 0, False)
