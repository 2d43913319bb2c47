"""From rows as a file has them to rows in order, each with a real time and a number, and each once."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import NO_VALUE, Batch, Ledger
from metercast.readings.clocks import instants
from metercast.readings.days import is_change_day
from metercast.readings.durations import HOUR
from metercast.readings.zones import is_zoned

NO_STAMP = "no readable time stamp"

_STRAY_GAP_DAYS = 366
_STRAY_STAMPS = 48
_PLAUSIBLE_YEARS = (1980, 2090)


def tidy(batch: Batch, ledger: Ledger, standard: pl.Series) -> Batch:
    """`standard` lists the meters that keep standard time all year."""
    rows, timezone = batch.rows, ledger.options.timezone
    # A device's messages may carry no time at all. They are then counted, and nothing more.
    if rows["time"].count() or batch.about.layout != "messages":
        rows = ledger.without(rows, pl.col("time").is_null(), NO_STAMP)
        rows = without_strays(rows, ledger)
    if not is_zoned(rows["time"]) and timezone:
        rows = rows.with_columns(time=instants(replace(batch, rows=rows), timezone, standard))
        skipped = pl.col("time").is_null() & (batch.rows["time"].count() > 0)
        rows = ledger.without(rows, skipped & (pl.col("value").fill_null(0) == 0), NO_VALUE)
        rows = ledger.without(rows, skipped, f"a time that the clocks of {timezone} skipped")
    if "flagged" in rows.columns:
        rows = ledger.without(rows, pl.col("flagged"), "flagged as invalid").drop("flagged")
    rows = ledger.without(rows, pl.col("value").is_null(), NO_VALUE)
    rows = ledger.without(rows, ~pl.col("value").is_finite(), "not a finite number")
    rows = in_order(rows)
    repeated = repeats(rows)
    if repeated.any():
        _check_repeats(batch, rows, repeated)
    return replace(batch, rows=without_repeats(rows, repeated, ledger))


def without_strays(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Set aside stamps such as 1970 and 2099: over a year from all the rest, and either few or in no likely year."""
    time = pl.col("time")
    span = rows.select(time.max() - time.min()).item()
    if span is None or span.days < _STRAY_GAP_DAYS:
        return rows
    stamps = rows.select(time.unique().sort())
    era = (time.diff().dt.total_days() >= _STRAY_GAP_DAYS).fill_null(False).cum_sum().alias("era")
    eras = stamps.group_by(era).agg(first=time.min(), last=time.max(), count=pl.len())
    eras = eras.with_columns(likely=pl.col("first").dt.year().is_between(*_PLAUSIBLE_YEARS))
    main = eras.sort("likely", "count").row(-1, named=True)
    few = pl.col("count") <= min(_STRAY_STAMPS, main["count"] // 2)
    strays = eras.filter(pl.col("era") != main["era"], few | ~pl.col("likely"))
    if strays.is_empty():
        return rows
    starts = eras.sort("first").select("first", stray=pl.col("era").is_in(strays["era"].implode()))
    stray = starts["stray"].gather(starts["first"].search_sorted(rows["time"], side="right") - 1)
    return ledger.without(rows, stray, "a stray time stamp, years from the others")


def in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """By series and time. Rows that tie keep their order."""
    if not rows["series"].is_sorted():
        series = rows["series"].to_numpy()
        # NumPy sorts 16-bit keys by radix, several times faster than wider ones.
        order = np.argsort(series.astype(np.uint16), kind="stable")
        if series.max() >> 16:
            order = order[np.argsort((series[order] >> 16).astype(np.uint16), kind="stable")]
        rows = rows[pl.Series(order, dtype=pl.UInt32)]
    backwards = (pl.col("time") > pl.col("time").shift(-1)) & (pl.col("series") == pl.col("series").shift(-1))
    return rows.sort("series", "time", maintain_order=True) if rows.select(backwards.any()).item() else rows


def repeats(rows: pl.DataFrame) -> pl.Series:
    """Among ordered rows, those whose series and time come again."""
    again = (pl.col("time") == pl.col("time").shift(-1)) & (pl.col("series") == pl.col("series").shift(-1))
    return rows.select(again.fill_null(False)).to_series()


def without_repeats(rows: pl.DataFrame, repeated: pl.Series, ledger: Ledger) -> pl.DataFrame:
    if not repeated.any():
        return rows
    same = _same_as_next(rows)
    ledger.record(rows.filter(repeated & same), "an exact duplicate")
    ledger.record(rows.filter(repeated & ~same), "replaced by a later row for the same time")
    return rows.filter(~repeated)


def _same_as_next(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.col("value").is_close(pl.col("value").shift(-1), rel_tol=1e-6).fill_null(False)).to_series()


def _check_repeats(batch: Batch, rows: pl.DataFrame, repeated: pl.Series) -> None:
    """Refuse repeats that are no corrections: a clock change in an unknown zone, or meters not told apart."""
    name, differing = batch.about.file, repeated & ~_same_as_next(rows)
    keyed = batch.plain and not batch.series["meter"].has_nulls()
    if not keyed and differing.sum() > max(3, rows.height / 4):
        raise InputError(
            f"{name}, line {rows.filter(differing)['line'][0]}: many rows share a time but not a value; "
            "name the column that tells them apart with --meter-column"
        )
    if not is_zoned(rows["time"]) and (change := _repeated_hour(rows, repeated, differing)):
        raise InputError(
            f"{name}, line {change[1]}: the hour from {change[0]:%Y-%m-%d %H:%M} comes twice, as when clocks go back; "
            "give --timezone, such as Europe/London"
        )


def _repeated_hour(rows: pl.DataFrame, repeated: pl.Series, differing: pl.Series) -> tuple[datetime, int] | None:
    """The start and line of an hour of a Sunday night that a series has twice, before it carries straight on."""
    time = pl.col("time")
    marked = rows.with_columns(differing=differing, onward=time.shift(-2) - time).filter(repeated, is_change_day(time))
    nights = marked.group_by("series", time.dt.date().alias("day")).agg(
        first=time.min(),
        last=time.max(),
        line=pl.col("line").min(),
        count=pl.len(),
        differing=pl.col("differing").any(),
        onward=pl.col("onward").last(),
    )
    whole_hour = pl.col("last") - pl.col("first") + pl.col("onward") == HOUR
    found = nights.filter(
        whole_hour, pl.col("first").dt.hour().is_between(1, 3), pl.col("differing") | (pl.col("count") > 1)
    )
    return (found.sort("line")["first"][0], found["line"].sort()[0]) if found.height else None
