"""What a stand-in is told of each meter: its typical work day and day off, never its readings.

Every figure is an average over weeks, kept to 8 bits. A young meter's typical day would be its readings, so until it
has 14 days it gives only its size, to the nearest power of two.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.compute.layers import Floats
from metercast.fleet.calendar import WEEKDAY
from metercast.fleet.fleet import Fleet
from metercast.fleet.view import WINDOW_DAYS
from metercast.resilience.wire import Arrays, refusal

Profiles = NDArray[Any]  # of the record that `layout` gives
MATURE_DAYS = 14
BAND_STEP = 1 / 16
PERSISTENCE = np.array([0, 0.3, 0.5, 0.65, 0.77, 0.86, 0.92, 0.96])
ABSENT, YOUNG, MATURE = range(3)
_MOST_BINS = 48
_RECENCY = 0.92  # the weight of a day, over that of the day after
_FEWEST = 4  # readings of its own in a bin; with fewer it takes those of both kinds of day
_STEPS_PER_OCTAVE = 64
_METERS_AT_ONCE = 256


def layout(per_day: int) -> np.dtype[Any]:
    day = (2, min(per_day, _MOST_BINS))  # work days, then days off
    return np.dtype(
        [
            ("age", "u1"),
            ("until", "<i8"),  # the slot at which the readings behind it end
            ("sign", "i1"),  # 1 if they were never negative, -1 if never positive
            ("scales", "<i2", 2),  # the logarithms of what 127 stands for in `mean` and in `spread`
            ("mean", "i1", day),
            ("spread", "i1", day),  # the mean distance from the mean
            ("band", "i1", 3),  # p10, p50 and p90 of that distance in later weeks, in steps of a spread
            ("persistence", "u1"),  # how long a departure from the mean lasts: an index into PERSISTENCE
        ]
    )


def to_columns(profiles: Profiles) -> Arrays:
    """Arrays for a message or a file. Only mature meters have rows in those of a typical day."""
    return {name: profiles[name][_rows_in(name, profiles)] for name in profiles.dtype.names or ()}


def from_columns(arrays: Arrays, count: int, per_day: int) -> Profiles:
    profiles = np.zeros(count, layout(per_day))
    for name in profiles.dtype.names or ():
        rows = _rows_in(name, profiles)
        blank = profiles[name][rows]
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (blank.shape, blank.dtype):
            raise refusal("its profiles are not whole")
        profiles[name][rows] = arrays[name]
    return profiles


def _rows_in(column: str, profiles: Profiles) -> NDArray[np.bool_] | slice:
    return profiles["age"] == MATURE if column in ("mean", "spread") else slice(None)


def bins_of(clock_slots: NDArray[np.int64], per_day: int) -> NDArray[np.int64]:
    return clock_slots % per_day * min(per_day, _MOST_BINS) // per_day


def sizes_of(profiles: Profiles) -> Floats:
    """What 127 stands for in each profile's mean, and in its spread."""
    sizes: Floats = np.exp2(profiles["scales"].clip(-6400, 6400) / np.float32(_STEPS_PER_OCTAVE))
    return sizes


def take_profiles(fleet: Fleet, rows: NDArray[np.int64]) -> tuple[Profiles, NDArray[np.int64]]:
    """The profiles of the meters in `rows`, and how many readings each one holds."""
    per_day, profiles = fleet.grid.per_day, np.zeros(len(rows), layout(fleet.grid.per_day))
    held, size, lowest, highest = measures = np.empty((4, len(rows)))
    _measure(fleet.history.values, rows, measures)
    profiles["until"] = fleet.history.newest[rows] + 1
    profiles["age"] = np.where(held > 0, YOUNG, ABSENT)
    profiles["persistence"] = len(PERSISTENCE) // 2
    profiles["sign"] = np.where(lowest >= 0, 1, np.where(highest <= 0, -1, 0))
    # The middle of an octave, which no round reading equals.
    profiles["scales"] = _STEPS_PER_OCTAVE * (np.floor(np.log2(size.clip(1e-30)))[:, None] + 0.5)
    old = np.flatnonzero(held >= MATURE_DAYS * per_day)
    for part in fleet.parts(profiles["until"][old], _METERS_AT_ONCE, old):
        some = old[part]
        days, off = _last_days(fleet, rows[some], profiles["until"][some])
        # The ring reaches further back than the window does.
        enough = np.isfinite(days).sum(axis=(1, 2)) >= MATURE_DAYS * per_day
        profiles[some[enough]] = _describe(profiles[some[enough]], days[enough], off[enough])
    return profiles, held.astype(np.int64)


@kernel
def _measure(rings: Floats, rows: NDArray[np.int64], out: NDArray[np.float64]) -> None:
    """The count, mean size, lowest and highest of each row's readings."""
    for i in range(len(rows)):
        count, total, lowest, highest = 0, 0.0, np.inf, -np.inf
        for value in rings[rows[i]]:
            if value == value:
                count, total, lowest, highest = count + 1, total + abs(value), min(lowest, value), max(highest, value)
        out[0, i], out[1, i], out[2, i], out[3, i] = count, total / max(count, 1), lowest, highest


def _last_days(fleet: Fleet, rows: NDArray[np.int64], ends: NDArray[np.int64]) -> tuple[Floats, NDArray[np.bool_]]:
    """Readings by meter, local day and time of day, and which of those days were days off."""
    view, per_day = fleet.view(rows, ends), fleet.grid.per_day
    to_midnight = -(view.timeline.first_clock_slot + view.origins[:, None]) % per_day
    leads = to_midnight + np.arange(-WINDOW_DAYS * per_day, 0)
    off = view.timeline.days[WEEKDAY, view.origins[:, None] + leads[:, ::per_day]] >= 5
    return view.readings(leads).reshape(len(rows), WINDOW_DAYS, per_day), off


def _describe(profiles: Profiles, days: Floats, off: NDArray[np.bool_]) -> Profiles:
    mean, spread = _typical(days, off)
    for position, (name, table) in enumerate((("mean", mean), ("spread", spread))):
        largest = np.abs(table).max(axis=(1, 2), initial=1e-30)
        profiles["scales"][:, position] = np.ceil(_STEPS_PER_OCTAVE * np.log2(largest))
        profiles[name] = np.rint(127 * table / sizes_of(profiles)[:, position, None, None])
    profiles["age"], profiles["band"] = MATURE, np.rint(_band(days, off) / BAND_STEP).clip(-127, 127)
    misses = np.nan_to_num(_misses(days, off, mean, spread)).reshape(len(days), WINDOW_DAYS * days.shape[2])
    correlation = (misses[:, 1:] * misses[:, :-1]).sum(axis=1) / ((misses * misses).sum(axis=1) + 1e-9)
    profiles["persistence"] = np.abs(correlation[:, None] - PERSISTENCE).argmin(axis=1)
    return profiles


def _typical(days: Floats, off: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    mean = _average(days, off)
    return mean, _average(np.abs(days - _spread_out(mean, off, days.shape[2])), off)


def _average(days: Floats, off: NDArray[np.bool_]) -> Floats:
    """By meter, kind of day and bin. A bin with few readings leans on the other kind of day, then on the whole day."""
    per_day, known = days.shape[2], np.isfinite(days)
    starts = np.flatnonzero(np.diff(bins_of(np.arange(per_day), per_day), prepend=-1))
    kinds = np.stack([~off, off], axis=1).astype(np.float32)
    recent = kinds * _RECENCY ** np.arange(days.shape[1], dtype=np.float32)[::-1]
    present = known.astype(np.float32)
    total, weight, count = (
        np.add.reduceat(by_day @ values, starts, axis=2)
        for by_day, values in ((recent, np.where(known, days, 0)), (recent, present), (kinds, present))
    )
    estimate = np.zeros_like(total)
    for axes in ((1, 2), (1,), ()):
        totals, weights, counts = (each.sum(axis=axes, keepdims=True) for each in (total, weight, count))
        estimate = np.where(counts >= _FEWEST, totals / np.maximum(weights, 1e-9), estimate)
    return estimate


def _spread_out(table: Floats, off: NDArray[np.bool_], per_day: int) -> Floats:
    """A value for every day and time, from one for each kind of day and bin."""
    by_time = table[:, :, bins_of(np.arange(per_day), per_day)]
    return np.where(off[:, :, None], by_time[:, 1:], by_time[:, :1])


def _misses(days: Floats, off: NDArray[np.bool_], mean: Floats, spread: Floats) -> Floats:
    """Distances from the mean in spreads. A bin that never varies, like PV at night, has none."""
    mean, spread = (_spread_out(table, off, days.shape[2]) for table in (mean, spread))
    varies = spread > 1e-5 * np.abs(mean) + 1e-30
    misses: Floats = np.divide(days - mean, spread, out=np.full_like(days, np.nan), where=varies).clip(-50, 50)
    return misses


def _band(days: Floats, off: NDArray[np.bool_]) -> Floats:
    """Quantiles of each of the last weeks' misses, against a profile of the weeks before it, as a stand-in has it."""
    misses = []
    for cut in range(WINDOW_DAYS - 21, WINDOW_DAYS, 7):
        week = _misses(days[:, cut : cut + 7], off[:, cut : cut + 7], *_typical(days[:, :cut], off[:, :cut]))
        misses.append(week.reshape(len(days), 7 * days.shape[2]))
    ranked = np.sort(np.hstack(misses), axis=1)
    known = np.isfinite(ranked).sum(axis=1, keepdims=True)
    quantiles = np.take_along_axis(ranked, (known * np.array([0.1, 0.5, 0.9])).astype(np.int64), axis=1)
    return np.where(known >= 7, quantiles, np.array([-1.6, 0, 1.6], np.float32))
