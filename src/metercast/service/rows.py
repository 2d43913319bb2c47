"""Readings as they arrive, with each bad row set apart under its reason."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.fleet.grid import microseconds
from metercast.readings import as_instants, format_duration, parse_time
from metercast.readings.frames import as_ids
from metercast.readings.zones import INSTANT, NAIVE, is_zoned
from metercast.service import limits

COLUMNS = ("meter", "time", "value")
_EXAMPLES = 20
_EARLIEST = microseconds(datetime(1980, 1, 1))
_LARGEST = 1e30
_EPOCH_SECONDS = (1e8, 1e10)  # 1973 to 2286; a thousand times as much is milliseconds


@dataclass
class Rejections:
    """Reasons are fixed phrases that quote nothing of the sender's, so they can be logged and used as labels."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: list[tuple[int, str]] = field(default_factory=list)  # rows count from 0

    def add(self, reason: str, rows: Sequence[int] | pl.Series) -> None:
        self.counts[reason] += len(rows)
        self.examples = sorted([*self.examples, *((row, reason) for row in rows[:_EXAMPLES])])[:_EXAMPLES]


@dataclass
class Rows:
    """`table` has `row, meter, time, zoned, value`. `time` is microseconds since 1970, in UTC where `zoned`."""

    table: pl.DataFrame
    rejections: Rejections = field(default_factory=Rejections)

    def reject(self, bad: pl.Series, reason: str) -> None:
        if bad.any():
            self.rejections.add(reason, self.table["row"].filter(bad))
            self.table = self.table.filter(~bad)

    def readings(self, zoned: bool) -> pl.DataFrame:
        table = self.table
        return pl.DataFrame([table["meter"], table["time"].cast(INSTANT if zoned else NAIVE), table["value"]])


def from_records(records: list[Any], timezone: str | None) -> Rows:
    """Decoded JSON, which should be `{meter, time, value}` objects."""
    if set(map(type, records)) - {dict}:
        records = [record if isinstance(record, dict) else {} for record in records]
    meters, times, values = ([record.get(name) for record in records] for name in COLUMNS)
    columns = [
        pl.Series("meter", _each(meters, {str}, _id), pl.String),
        pl.Series("time", _each(times, {str}, _stamp), pl.String),
        pl.Series("value", _each(values, {float}, _number), pl.Float64),
    ]
    return from_table(pl.DataFrame(columns), timezone)


def from_table(table: pl.DataFrame, timezone: str | None) -> Rows:
    """A table with `meter, time, value` columns, typed or as text."""
    if absent := [name for name in COLUMNS if name not in table.columns]:
        raise InputError(f"the table has no {' or '.join(absent)} column; readings need meter, time and value")
    meters, values = as_ids(table["meter"]), table["value"]
    if not (values.dtype.is_numeric() or values.dtype in (pl.String, pl.Null)):
        raise InputError(f"the value column holds {values.dtype}; readings need numbers")
    values = values.cast(pl.Float64, strict=False)
    times, zoned = _instants(table["time"])
    rows = Rows(pl.DataFrame([meters, times.alias("time"), zoned.alias("zoned"), values]).with_row_index("row"))
    rows.reject(meters.is_null() & times.is_null(), "not a row of meter, time and value")
    for reason, name, sound in _CHECKS:
        rows.reject(~sound(rows.table[name]).fill_null(False), reason)
    if timezone is not None and not rows.table["zoned"].all():
        _localize(rows, timezone)
    return rows


def sound_ids(ids: pl.Series) -> pl.Series:
    return (ids.str.len_bytes() <= limits.ID_BYTES) & ~ids.str.contains(r"\p{Cc}")


_CHECKS: tuple[tuple[str, str, Callable[[pl.Series], pl.Series]], ...] = (
    ("no meter id", "meter", lambda ids: ids != ""),
    (f"a meter id with control codes or over {limits.ID_BYTES} bytes", "meter", sound_ids),
    ("no time in ISO 8601 or Unix form", "time", pl.Series.is_not_null),
    ("a time before 1980", "time", lambda times: times >= _EARLIEST),
    (
        f"a time over {format_duration(limits.FUTURE)} in the future",
        "time",
        lambda times: times <= microseconds(datetime.now(UTC) + limits.FUTURE),
    ),
    ("no finite value", "value", lambda values: values.abs() < _LARGEST),
)


def _each(cells: list[Any], usual: set[type], convert: Callable[[Any], Any]) -> list[Any]:
    return cells if set(map(type, cells)) <= usual else list(map(convert, cells))


def _id(cell: Any) -> str | None:
    return str(cell) if type(cell) in (str, int) else None


def _stamp(cell: Any) -> str | None:
    return str(cell) if type(cell) in (str, int, float) else None


def _number(cell: Any) -> float:
    try:
        return math.nan if isinstance(cell, bool) else float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _instants(times: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Microseconds, null where unreadable, and whether each is in UTC."""
    if times.dtype in (pl.Datetime, pl.Date):
        return times.dt.epoch("us"), pl.repeat(is_zoned(times), len(times), eager=True)
    if times.dtype.is_nested() or times.dtype == pl.Binary:
        raise InputError(f"the time column holds {times.dtype}; give dates and times, or ISO 8601 text")
    times = times.cast(pl.String).fill_null("")
    # A fleet shares its stamps, so each is read once.
    distinct = times.unique().sort()
    parsed = pl.DataFrame([_parse(text) for text in distinct], {"time": pl.Int64, "zoned": pl.Boolean}, orient="row")
    found = parsed[distinct.search_sorted(times)]
    return found["time"], found["zoned"]


def _parse(text: str) -> tuple[int | None, bool]:
    number = _number(text)
    for per_second in (1, 1000):
        if _EPOCH_SECONDS[0] <= number / per_second < _EPOCH_SECONDS[1]:
            return round(number * (10**6 // per_second)), True
    try:
        moment = parse_time(text)
    except InputError:
        return None, False
    return microseconds(moment), moment.tzinfo is not None


def _localize(rows: Rows, timezone: str) -> None:
    table = rows.table
    plain = (~table["zoned"]).arg_true()
    instants = as_instants(table[plain].select("meter", pl.col("time").cast(NAIVE)), timezone)["time"].to_physical()
    rows.table = table.with_columns(time=table["time"].clone().scatter(plain, instants), zoned=True)
    rows.reject(rows.table["time"].is_null(), "a local time that the clocks skipped")
