import numpy as np
import pytest

from metercast.compute import Adam, Weights
from metercast.errors import InputError


@pytest.mark.parametrize("change", [{"rate": -1}, {"rate": np.nan}, {"decay": -1}, {"clip": 0}, {"average": 2}])
def test_impossible_settings_are_refused(change):
    with pytest.raises(InputError, match="out of range"):
        Adam(**{"rate": 0.1} | change)


def test_a_copy_is_equal_separate_and_aligned():
    state = Weights(*np.arange(20, dtype=np.float32).reshape(4, 5), steps=7)
    copy = state.copy()
    assert copy.steps == 7
    for copied, original in zip(copy.arrays, state.arrays, strict=True):
        np.testing.assert_array_equal(copied, original)
        assert not np.shares_memory(copied, original)
        assert copied.ctypes.data % 64 == 0
