"""Meters whose clocks follow daylight saving, and those that keep standard time all year."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import Batch, Ledger
from metercast.readings.durations import DAY
from metercast.readings.zones import INSTANT, NAIVE, check_timezone, is_zoned, localize

_TICK = timedelta(microseconds=1)


def standard_meters(batches: Sequence[Batch], ledger: Ledger) -> pl.Series:
    """The meters that keep standard time.

    Readings in the hour that the clocks skipped show it of a few meters among others. Of a whole export they do not,
    since some make up that hour to give every day 24.
    """
    timezone, given = ledger.options.timezone, ledger.options.clock
    naive = [batch for batch in batches if not is_zoned(batch.rows["time"])]
    if not timezone or not naive or given == "local":
        return pl.Series(dtype=pl.String)
    signs = pl.concat(_signs(batch, timezone) for batch in naive).with_columns(pl.col("repeats").any().over("meter"))
    meters = signs.filter(~pl.col("repeats"))["meter"].unique()
    filled = signs.filter("fills", ~pl.col("repeats"))
    standard = filled["meter"].unique()
    if given or standard.is_empty():
        return meters if given else standard
    cause = f"{filled['file'][0]}: readings run through the hour that the clocks of {timezone} skipped"
    local = signs.filter(pl.col("repeats") | (pl.col("skips") & ~pl.col("fills")))["meter"].n_unique()
    if len(standard) > max(local, 1) or signs["meter"].n_unique() == 1:
        raise InputError(
            f"{cause}; give --clock standard if the stamps ignore daylight saving, "
            "or --clock local if that hour was filled in"
        )
    ledger.notes.append(
        f"{cause} for {len(standard):,} meters, such as {standard.min()!s}, which were read in standard time all year; "
        "--clock local if they keep daylight saving"
    )
    return standard


def _signs(batch: Batch, timezone: str) -> pl.DataFrame:
    """For each series, whether real readings fill the hour that the clocks skip, skip it, or repeat an hour."""
    time, value = pl.col("time"), pl.col("value")
    stamps = batch.rows.select(time.unique())
    before, after = (
        time.dt.replace_time_zone("UTC").add(days * DAY).dt.convert_time_zone(timezone) for days in (-1, 1)
    )
    near = stamps.filter(before.dt.dst_offset() != after.dt.dst_offset())["time"]
    rows = batch.rows.filter(time.is_in(near.implode()))
    # Placeholders show nothing.
    real = (value != 0) & value.is_finite() & (~pl.col("flagged") if "flagged" in rows.columns else True)
    rows = rows.with_columns(instant=_by_local_clock(rows, timezone, batch.ends).cast(NAIVE)).filter(real)
    fills = rows.unique(["series", "time"]).sort("series", "time").filter(_even(time), pl.col("instant").is_null())
    moved = (time - pl.col("instant")).diff().shift(-1).over("series").dt.total_minutes()
    steady = (
        rows.drop_nulls("instant").sort("series", "instant").with_columns(moved=moved).filter(_even(pl.col("instant")))
    )
    found = {"fills": fills, "skips": steady.filter(pl.col("moved") > 0), "repeats": steady.filter(pl.col("moved") < 0)}
    number = pl.int_range(pl.len(), dtype=pl.UInt32)
    signs = {sign: number.is_in(each["series"].implode()) for sign, each in found.items()}
    return batch.series.select("meter", file=pl.lit(batch.about.file), **signs)


def _even(time: pl.Expr) -> pl.Expr:
    """Whether the step after each ordered row is about as long as the one before it."""
    step = time.to_physical().diff()
    return (step.shift(-1) / step).over("series").is_between(0.8, 1.25)


def instants(batch: Batch, timezone: str, standard: pl.Series) -> pl.Series:
    """Wall-clock stamps in UTC, each by its meter's clock. A time that the clock skipped is null."""
    rows = batch.rows
    if standard.is_empty():
        return _by_local_clock(rows, timezone, batch.ends)
    zone, years = check_timezone(timezone), rows["time"].dt.year()
    # Winter time, which Ireland's rules call the exception.
    offsets = {
        year: min(zone.utcoffset(datetime(year, month, 1)) or timedelta() for month in (1, 7))
        for year in years.drop_nulls().unique()
    }
    fixed = (rows["time"] - years.replace_strict(offsets, return_dtype=pl.Duration("us"))).cast(INSTANT)
    local = (~batch.of_rows(pl.col("meter").is_in(standard.implode(), nulls_equal=True))).arg_true()
    return fixed.scatter(local, _by_local_clock(rows[local], timezone, batch.ends))


def _by_local_clock(rows: pl.DataFrame, timezone: str, ends: bool) -> pl.Series:
    by_new_clock = localize(rows, timezone, ["series"])
    if not ends:
        return by_new_clock
    # At a clock change some write an end as the new clock shows it, and some as the old one would.
    by_old_clock = localize(rows.with_columns(pl.col("time") - _TICK), timezone, ["series"]) + _TICK
    if by_old_clock.equals(by_new_clock):
        return by_new_clock
    return max(by_new_clock, by_old_clock, key=lambda times: rows.select("series", time=times).drop_nulls().n_unique())
