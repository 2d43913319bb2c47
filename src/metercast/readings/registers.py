"""Cumulative registers: from samples of a running total to the energy between them.

The same code serves a file and a live stream. `Registers.advance` takes samples in any number of calls,
and keeps eight numbers for each register between them.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast._jit import device, kernel

Floats = NDArray[np.float64]

# The state of one register. `held` is its newest good sample, which stays unsettled until the next one shows that it
# was no spike. `base` is the one before. `low` is a fall that may be a glitch or a new start. Times are microseconds.
_BASE_TIME, _BASE, _HELD_TIME, _HELD, _LOW_TIME, _LOW_UNTIL, _LOW, _PEAK = range(8)
_SERIES, _START, _END, _LEVEL, _ENERGY = range(5)

_HOUR = 3.6e9
_MOMENT = _HOUR / 12
# A step is no consumption if it is beyond a home's connection and also far beyond all that the register has shown.
_HOME_KW = 25.0
_LEAP = 50.0


class Registers:
    """Any number of registers, numbered from 0, in kWh.

    >>> samples = pl.DataFrame({"series": 0, "hour": [0, 1, 2, 3], "value": [9100.0, 9100.6, 2.0, 2.3]})
    >>> samples = samples.with_columns(time=pl.datetime(2024, 1, 1, "hour"))
    >>> Registers().advance(samples, last=True)["value"].round(3).to_list()
    [0.6, None, 0.3]
    """

    def __init__(self, state: Floats | None = None) -> None:
        self.state = np.empty((0, _PEAK + 1)) if state is None else state

    def advance(self, samples: pl.DataFrame, *, last: bool = False) -> pl.DataFrame:
        """Take `series, time, value` samples, in time order within each series, and give the spans that they settle.

        A span has `series, time, end`, the register's `level` at its start, and the energy as `value`, which is
        null where it cannot be known. `last` says that no more samples will come, so each newest one is settled too.
        """
        series = samples["series"].cast(pl.Int64).to_numpy(writable=True)
        added = max(int(series.max(initial=-1)) + 1 - len(self.state), 0)
        if added:
            self.state = np.vstack([self.state, np.full((added, _PEAK + 1), np.nan)])
        times, values = (
            samples[name].to_physical().cast(pl.Float64).to_numpy(writable=True) for name in ("time", "value")
        )
        spans = np.empty(
            (len(series) + 3 * (len(self.state) if last else min(len(series), len(self.state))), _ENERGY + 1)
        )
        spans = spans[: _advance(self.state, series, times, values, last, spans)]
        return pl.DataFrame(spans, schema=["series", "time", "end", "level", "value"], orient="row").with_columns(
            pl.col("series").cast(pl.UInt32),
            pl.col("time", "end").cast(pl.Int64).cast(samples["time"].dtype),
            pl.col("value").fill_nan(None),
        )


def register_steps(samples: pl.DataFrame) -> pl.DataFrame:
    """The spans of whole registers, in order of series and time, some of which may run backwards while exporting."""
    value, series = pl.col("value"), pl.col("series")
    moves = samples.filter((value != value.shift()).over("series").fill_null(True)).with_columns(jump=_is_jump())
    # A glitch falls once. Only export falls again and again.
    falls = (value.diff() < 0) & ~pl.col("jump")
    shown = moves.group_by("series").agg(again=(falls & falls.shift()).sum(), moves=pl.len())
    two_way = series.is_in(shown.filter(pl.col("again") >= 2 + pl.col("moves") // 200)["series"].implode())
    return pl.concat([Registers().advance(samples.filter(~two_way), last=True), _signed(samples.filter(two_way))])


def _is_jump() -> pl.Expr:
    """Whether the step to a sample is no flow of energy: far beyond the usual, or a large one to or from zero."""
    level, move = pl.col("value").abs(), pl.col("value").diff().abs()
    rate = move * _HOUR / pl.col("time").to_physical().diff().clip(lower_bound=int(_HOUR))
    busy = rate.filter(rate > 0).quantile(0.75, "lower")
    at_zero = 4 * pl.min_horizontal(level, level.shift()) < move
    jump = ((rate > _HOME_KW) & (rate > _LEAP * busy)) | (at_zero & (rate > 4 * busy))
    return jump.over("series").fill_null(False)


def _signed(samples: pl.DataFrame) -> pl.DataFrame:
    """The spans of registers that run both ways. A level that is jumped to and never moves is a glitch."""
    value = pl.col("value")
    stretch = pl.col("jump").cum_sum()
    kept = samples.with_columns(jump=_is_jump()).filter((value.min() < value.max()).over("series", stretch))
    spans = kept.select(
        pl.col("series").cast(pl.UInt32),
        time=pl.col("time").shift().over("series"),
        end="time",
        level=value.shift(),
        value=pl.when(~_is_jump()).then(value.diff()),
    )
    return spans.drop_nulls("time")


@kernel
def _advance(
    states: Floats, series: NDArray[np.int64], times: Floats, values: Floats, last: bool, spans: Floats
) -> int:
    count = 0
    for row in range(len(series)):
        count = _take(states[series[row]], series[row], times[row], values[row], spans, count)
    if last:
        for number in range(len(states)):
            count = _settle(states[number], number, 0.0, spans, count)
    return count


@device
def _take(state: Floats, number: int, time: float, value: float, spans: Floats, count: int) -> int:
    held = state[_HELD]
    if not np.isfinite(value) or time <= state[_HELD_TIME] or time <= state[_LOW_UNTIL]:
        return count
    if np.isnan(held):
        state[_PEAK] = 0.0
    elif value >= held:
        # The count goes on, so any fall since was a glitch.
        count = _settle(state, number, _rate(value - held, time - state[_HELD_TIME]), spans, count)
    elif value > 0 and value >= state[_BASE] and np.isnan(state[_LOW]):
        pass  # The held sample overshot, and this one takes its place.
    elif held - value <= min(0.1 * held, max(_HOME_KW, 24 * state[_PEAK])):
        return count  # A small dip: wait until the count passes its mark again.
    elif not value > state[_LOW]:
        if value != state[_LOW]:
            state[_LOW_TIME], state[_LOW] = time, value
        state[_LOW_UNTIL] = time
        return count
    else:
        count = _restart(state, number, spans, count)
    state[_HELD_TIME], state[_HELD], state[_LOW] = time, value, np.nan
    return count


@device
def _settle(state: Floats, number: int, next_rate: float, spans: Floats, count: int) -> int:
    """Give the span from the base to the held sample, which becomes the base."""
    if state[_BASE_TIME] < state[_HELD_TIME]:
        energy = state[_HELD] - state[_BASE]
        rate = _rate(energy, state[_HELD_TIME] - state[_BASE_TIME])
        known = max(state[_PEAK], next_rate)
        leap = rate > _HOME_KW and rate > _LEAP * known and (known > 0 or state[_BASE] == 0)
        # A second leap of the same size is believed: it is a load that is seldom on.
        state[_PEAK] = max(state[_PEAK], 2 * min(rate, 1e3) / _LEAP if leap else rate)
        count = _emit(
            spans, count, number, state[_BASE_TIME], state[_HELD_TIME], state[_BASE], np.nan if leap else energy
        )
    state[_BASE_TIME], state[_BASE] = state[_HELD_TIME], state[_HELD]
    return count


@device
def _restart(state: Floats, number: int, spans: Floats, count: int) -> int:
    """The register counts up from its fall, so it was reset or the meter was swapped."""
    count = _settle(state, number, 0.0, spans, count)
    low, pause = state[_LOW], state[_LOW_TIME] - state[_HELD_TIME]
    # A value that could have built up since the last sample has counted from zero. Zero itself tells nothing of
    # what was used before the reset, unless there was next to no time for it.
    from_zero = 0 <= _rate(low, pause) <= 2 * state[_PEAK] and (low > 0 or pause <= _MOMENT)
    count = _emit(spans, count, number, state[_HELD_TIME], state[_LOW_TIME], state[_HELD], low if from_zero else np.nan)
    if state[_LOW_UNTIL] > state[_LOW_TIME]:
        count = _emit(spans, count, number, state[_LOW_TIME], state[_LOW_UNTIL], low, 0.0)
    state[_BASE_TIME], state[_BASE] = state[_LOW_UNTIL], low
    return count


@device
def _rate(energy: float, duration: float) -> float:
    """Mean kW over at least an hour, since a register ticks in steps however often it is sampled."""
    return energy * _HOUR / max(duration, _HOUR)


@device
def _emit(spans: Floats, count: int, number: int, start: float, end: float, level: float, energy: float) -> int:
    span = spans[count]
    span[_SERIES], span[_START], span[_END], span[_LEVEL], span[_ENERGY] = number, start, end, level, energy
    return count + 1
