"""How long each reading lasts, going by the steps between stamps."""

from datetime import timedelta

import numpy as np
import polars as pl

from metercast.errors import InputError
from metercast.readings.durations import DAY, HOUR, MINUTE
from metercast.readings.frames import as_readings
from metercast.readings.tidy import in_order

UNKNOWN_INTERVAL = "the interval cannot be told from the stamps; give it with --interval, such as 30m"

_USUAL_MINUTES = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 720, 1440)
_ENOUGH_STEPS = 3
# This many equal steps in a row are a meter that was set to another interval, not gaps.
_LASTING_RUN = 24


def micros(length: timedelta) -> int:
    return length // timedelta(microseconds=1)


def infer_interval(readings: pl.DataFrame) -> timedelta:
    """The most common interval of a `meter, time, value` table: whole minutes that divide a day."""
    typed = as_readings(readings).drop_nulls(["meter", "time"])
    rows = in_order(
        typed.select("time", series=pl.col("meter").cast(pl.Categorical(pl.Categories.random())).to_physical())
    )
    own = own_steps(step_runs(rows)).filter("regular")
    if own.is_empty():
        raise InputError(UNKNOWN_INTERVAL)
    return timedelta(microseconds=_most_common(own)["step"][0])


def step_runs(rows: pl.DataFrame) -> pl.DataFrame:
    """Ordered rows as runs of `count` equal steps to the next stamp. The last row of a series has step 0."""
    series, time = rows["series"].to_numpy(), rows["time"].to_physical().to_numpy()
    steps = np.zeros(len(time), np.int64)
    np.subtract(time[1:], time[:-1], out=steps[:-1], where=series[1:] == series[:-1])
    changes = np.ones(len(time), bool)
    changes[1:] = (steps[1:] != steps[:-1]) | (series[1:] != series[:-1])
    starts = np.flatnonzero(changes)
    runs = pl.DataFrame({"series": series[starts], "step": steps[starts], "count": np.diff(starts, append=len(time))})
    # A day is a day, whatever the clocks did in it.
    return runs.with_columns(pl.col("step").replace([micros(DAY - HOUR), micros(DAY + HOUR)], micros(DAY)))


def _is_interval(step: pl.Expr) -> pl.Expr:
    return (step > 0) & (step % micros(MINUTE) == 0) & (micros(DAY) % step == 0)


def _is_lasting() -> pl.Expr:
    return _is_interval(pl.col("step")) & (pl.col("count") >= _LASTING_RUN)


def own_steps(runs: pl.DataFrame, share: float = 0.6) -> pl.DataFrame:
    """Each series' most common `step`, its `count`, and whether at least `share` of all its steps fit it."""
    step, count = pl.col("step"), pl.col("count")
    runs = runs.filter(step > 0)
    tally = runs.group_by("series", "step").agg(count.sum())
    modes = tally.sort(count, step, descending=[True, False]).unique("series", keep="first")
    # Days and other long steps are an hour out across a clock change.
    grain = pl.when(pl.col("mode") > micros(HOUR)).then(micros(HOUR / 2)).otherwise("mode")
    fits = ((step % grain == 0) & ((step >= pl.col("mode")) | (step + micros(HOUR) == pl.col("mode")))) | _is_lasting()
    beside = runs.join(modes.select("series", mode="step"), on="series").group_by("series")
    fitting = beside.agg(fitting=count.filter(fits).sum(), steps=count.sum())
    regular = _is_interval(step) & (pl.col("fitting") >= share * pl.col("steps")) & (count >= 0.15 * pl.col("steps"))
    return modes.join(fitting, on="series").select("series", "step", "count", regular=regular)


def _most_common(own: pl.DataFrame) -> pl.DataFrame:
    return own.group_by("step").agg(pl.col("count").sum()).sort("count", "step", descending=[True, False])


def lengths(rows: pl.DataFrame, expected: timedelta | None) -> pl.Series | None:
    """The length of each ordered row in microseconds, or None if no series keeps to an interval.

    A series with too few steps of its own takes that of the others, or else the `expected` one.
    """
    runs = step_runs(rows)
    own = own_steps(runs)
    regular = own.filter("regular")
    common = _most_common(regular)
    if (
        expected
        and (common.is_empty() or common["count"][0] < _ENOUGH_STEPS)
        and (runs["step"] % micros(expected) == 0).all()
    ):
        fallback = micros(expected)
    elif common.is_empty() or 2 * regular.height < own.filter(pl.col("count") >= _ENOUGH_STEPS).height:
        return None
    else:
        fallback = common["step"][0]
    sure = regular.filter((pl.col("count") >= _ENOUGH_STEPS) | (pl.col("step") < fallback)).select("series", own="step")
    lasting = pl.when(_is_lasting()).then("step")
    changed = (lasting != pl.col("own")).any().over("series")
    around = lasting.forward_fill().backward_fill().over("series")
    length = pl.when(changed).then(around).otherwise(pl.col("own").fill_null(fallback))
    each = runs.join(sure, on="series", how="left", maintain_order="left").select(length).to_series()
    if each.n_unique() == 1:
        return pl.repeat(each[0], rows.height, dtype=pl.Int64, eager=True)
    return pl.Series(np.repeat(each.to_numpy(), runs["count"].to_numpy()))


def snapped(rows: pl.DataFrame, loosely: bool) -> pl.DataFrame:
    """Rows with stamps moved onto the minute that they miss by seconds, or `loosely` onto the grid they drift about."""
    time = pl.col("time").to_physical()
    if not loosely and not rows.select((time % micros(MINUTE) != 0).any()).item():
        return rows
    typical = time.diff().median().over("series")
    nominal = pl.coalesce(
        pl.when((typical / micros(minutes * MINUTE)).is_between(0.9, 1.1)).then(
            pl.lit(micros(minutes * MINUTE), pl.Int64)
        )
        for minutes in _USUAL_MINUTES
    )
    rows = rows.with_columns(nominal=nominal)
    grid = pl.col("nominal").clip(upper_bound=micros(HOUR)) if loosely else pl.lit(micros(MINUTE))
    nearest = (time + grid // 2) // grid * grid
    near = (time - nearest).abs() <= (grid // 5 if loosely else grid // 4)
    moved = pl.when(near & pl.col("nominal").is_not_null()).then(nearest).otherwise(time)
    return rows.with_columns(time=moved.cast(rows["time"].dtype)).drop("nominal")


def phase(length: pl.Expr) -> pl.Expr:
    """Where in its interval a stamp lies. Past an hour this only goes by the hour, since clocks change."""
    grain = (
        pl.when(length <= micros(HOUR))
        .then(length)
        .when(length % micros(HOUR) == 0)
        .then(micros(HOUR))
        .otherwise(micros(MINUTE))
    )
    return pl.col("time").to_physical() % grain


def off_grid(rows: pl.DataFrame) -> pl.Series:
    """The rows that are out of step with most of their series."""
    phases = rows.select(phase=phase(pl.col("length"))).to_series()
    if phases.min() == phases.max():
        return pl.repeat(False, rows.height, eager=True)
    usual = pl.col("phase").mode().min().over("series", "length")
    return rows.select("series", "length", phase=phases).select(pl.col("phase") != usual).to_series()
