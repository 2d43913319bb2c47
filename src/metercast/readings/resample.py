"""Spans of energy onto one grid, with their energy conserved."""

import math
from datetime import datetime, timedelta

import polars as pl

from metercast.readings.batch import Ledger
from metercast.readings.durations import DAY, HOUR, MINUTE, format_duration
from metercast.readings.intervals import micros, phase
from metercast.readings.tidy import in_order
from metercast.readings.zones import check_timezone, is_zoned

# A rare coarse meter is spread, rather than costing all the others their detail.
_LEAST_SHARE = 0.1
_SAMPLED_INTERVALS = (15 * MINUTE, 30 * MINUTE, HOUR)


def common_interval(lengths: pl.Series) -> timedelta:
    """The shortest interval that each of the common lengths divides."""
    if lengths.min() == lengths.max():
        return timedelta(microseconds=lengths[0])
    covered = (
        lengths.rename("length").value_counts().with_columns(time=pl.col("length") * pl.col("count").cast(pl.Float64))
    )
    common = covered.filter(
        pl.col("time") >= pl.min_horizontal(_LEAST_SHARE * pl.col("time").sum(), pl.col("time").max())
    )
    return timedelta(microseconds=math.lcm(*common["length"]))


def sampled_interval(spans: pl.DataFrame) -> timedelta:
    """An interval for irregular samples: no finer than they are for most of the time that energy flows."""
    flowing = spans.filter(pl.col("value") != 0).sort("length")
    middle = pl.col("length").filter(pl.col("value").abs().cum_sum() >= pl.col("value").abs().sum() / 2).first()
    typical = timedelta(microseconds=flowing.select(middle).item() or 0)
    return DAY if typical > DAY / 2 else next((each for each in _SAMPLED_INTERVALS if 1.1 * each >= typical), HOUR)


def resample(spans: pl.DataFrame, interval: timedelta, timezone: str | None, ledger: Ledger) -> pl.DataFrame:
    """Ordered spans as whole intervals. An interval that they only partly cover is a gap."""
    step = micros(interval)
    length, where = pl.col("length"), phase(pl.lit(step))
    if spans.select(((length == step).all() & (where.min() == where.max())) | (pl.len() == 0)).item():
        return spans
    if coarse := spans.filter(length > 1.5 * step, length % step == 0, pl.col("stated")).select(length.max()).item():
        longest = format_duration(timedelta(microseconds=coarse))
        ledger.notes.append(f"readings of {longest} were spread evenly over intervals of {format_duration(interval)}")
    local = timezone if is_zoned(spans["time"]) else None
    pieces = _pieces(spans, _Grid(interval, local, spans))
    whole = pieces.group_by("series", "time", maintain_order=True).agg(
        pl.col("value").sum(),
        pl.col("file", "line").first(),
        full=(pl.col("covered").sum() >= pl.col("size").first()) | (pl.col("covered") == 0).all(),
    )
    whole = ledger.without(whole, ~pl.col("full"), f"covers only part of an interval of {format_duration(interval)}")
    return in_order(whole.drop("full"))


class _Grid:
    """Numbered intervals. Days run from local midnight, and all others are evenly spaced in real time."""

    def __init__(self, interval: timedelta, timezone: str | None, spans: pl.DataFrame) -> None:
        self.step = micros(interval)
        self.days_of = timezone if interval == DAY else None
        self.origin = 0
        if timezone:
            local: datetime = spans["time"][0].astimezone(check_timezone(timezone))
            self.origin = -micros((local.utcoffset() or timedelta()) - (local.dst() or timedelta()))
        native = spans.filter(pl.col("length") == self.step, pl.col("stated"))
        if native.height and not self.days_of:
            self.origin = native.select((pl.col("time").to_physical() % self.step).mode().min()).item()

    def number(self, time: pl.Expr) -> pl.Expr:
        if self.days_of:
            return time.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(self.days_of).dt.date().cast(pl.Int64)
        return (time - self.origin) // self.step

    def start(self, number: pl.Expr) -> pl.Expr:
        if not self.days_of:
            return number * self.step + self.origin
        # Some zones skip midnight itself, and their day then starts at one.
        midnight = number.cast(pl.Date).cast(pl.Datetime("us"))
        starts = (midnight, midnight + HOUR)
        local = (each.dt.replace_time_zone(self.days_of, ambiguous="earliest", non_existent="null") for each in starts)
        return pl.coalesce(local).to_physical()

    def end(self, start: pl.Expr, length: pl.Expr) -> pl.Expr:
        """Where a span ends. A daily reading from midnight ends at the next, however long that day is."""
        if not self.days_of:
            return start + length
        day = self.number(start)
        return (
            pl.when(length == self.step, self.start(day) == start).then(self.start(day + 1)).otherwise(start + length)
        )


def _pieces(spans: pl.DataFrame, grid: _Grid) -> pl.DataFrame:
    """Each span cut at the edges of the intervals, with its energy shared by time."""
    start, end, number = pl.col("start"), pl.col("end"), pl.col("number")
    bounded = (
        spans.lazy()
        .with_columns(start=pl.col("time").to_physical())
        .with_columns(end=grid.end(start, pl.col("length")))
    )
    numbers = pl.int_ranges(grid.number(start), grid.number(pl.max_horizontal(start, end - 1)) + 1)
    cut = bounded.with_columns(number=numbers).explode("number", empty_as_null=False)
    cut = cut.with_columns(opens=grid.start(number), closes=grid.start(number + 1))
    covered = pl.min_horizontal(end, "closes") - pl.max_horizontal(start, "opens")
    return cut.select(
        "series",
        "file",
        "line",
        time=pl.col("opens").cast(spans["time"].dtype),
        value=pl.when(covered == end - start).then("value").otherwise(pl.col("value") * covered / (end - start)),
        covered=covered,
        size=pl.col("closes") - pl.col("opens"),
    ).collect()
