import numpy as np
import polars as pl
import pytest

from metercast.fleet.history import NEVER, History
from metercast.fleet.roster import Roster, stable_keys


@pytest.mark.parametrize("seed", range(5))
def test_the_ring_agrees_with_a_dictionary(seed):
    random, history, held, counts = np.random.default_rng(seed), History(1), {}, np.zeros(4, np.int64)
    history.reserve(3)
    rows = random.integers(3, size=600)
    slots = np.cumsum(random.choice([0, 1, 60], 600, p=[0.7, 0.29, 0.01])) - random.integers(50, size=600) - 100
    values = random.integers(3, size=600).astype(np.float32)
    history.write(rows, slots, values, counts, 10**9, NEVER)
    expected = [0, 0, 0, 0]
    for row, slot, value in zip(rows, slots, values, strict=True):
        if slot <= max((s for r, s in held if r == row), default=slot) - 42:
            expected[3] += 1
        else:
            expected[0 if (row, slot) not in held else 2 if held[row, slot] == value else 1] += 1
            held[row, slot] = value
    assert counts.tolist() == expected
    for row in range(3):
        newest = max(slot for r, slot in held if r == row)
        around = np.arange(newest - 60, newest + 5)
        kept = [held.get((row, slot), np.nan) if slot > newest - 42 else np.nan for slot in around]
        np.testing.assert_array_equal(history.read(np.array(row), around), kept)


def test_the_roster_numbers_ids_as_they_first_appear():
    random, roster, rows = np.random.default_rng(0), Roster(), {}
    for size in 1, 10, 3000, 5:
        names = [f"é{number:03}" for number in random.integers(2000, size=size)]
        assert roster.enrol(pl.Series(names)).tolist() == [rows.setdefault(name, len(rows)) for name in names]
    assert roster.find(pl.Series(["e001", ""])).tolist() == [-1, -1]


def test_keys_never_change_since_saved_shards_depend_on_them():
    assert stable_keys(pl.Series(["007"])).tolist() == [13655456112802015817]
