"""Time zones, and turning wall-clock stamps into instants across clock changes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from metercast.errors import InputError

NAIVE = pl.Datetime("us")
INSTANT = pl.Datetime("us", "UTC")


def check_timezone(name: str) -> ZoneInfo:
    """The IANA zone of that name, or an error that suggests the nearest one."""
    try:
        pl.Series([0], dtype=NAIVE).dt.replace_time_zone(name)
        zone = ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError, pl.exceptions.PolarsError):
        near = sorted(known for known in available_timezones() if f"/{known}".lower().endswith(f"/{name}".lower()))
        hint = f"did you mean {near[0]}?" if near else "use an IANA name such as Europe/London or UTC"
        raise InputError(f"unknown time zone {name!r}; {hint}") from None
    return zone


def parse_time(time: str | datetime, timezone: str | None = None) -> datetime:
    """Read one ISO 8601 time: in UTC if it has an offset or `timezone` is given, otherwise as written.

    >>> parse_time("2024-07-01 12:00", "Europe/Paris").isoformat()
    '2024-07-01T10:00:00+00:00'
    """
    try:
        moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time).strip())
    except ValueError:
        raise InputError(f"{time!r} is not a time; write it like 2024-03-01 or 2024-03-01T18:30") from None
    if moment.tzinfo is None and timezone is not None:
        moment = moment.replace(tzinfo=check_timezone(timezone))
    try:
        return moment if moment.tzinfo is None else moment.astimezone(UTC)
    except OverflowError:
        raise InputError(f"{time!r} is outside the calendar; check the year") from None


def is_zoned(times: pl.Series) -> bool:
    return isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone is not None


def localize(frame: pl.DataFrame, timezone: str, series: Sequence[str]) -> pl.Series:
    """The wall-clock `time` column as UTC instants; null for a time that the clocks skipped.

    The order of the rows of each series settles the hour that occurs twice.
    """
    # A fleet shares its stamps, so the zone's rules are applied once to each.
    distinct = frame["time"].unique()
    first, second = (
        distinct.dt.replace_time_zone(timezone, ambiguous=which, non_existent="null").dt.convert_time_zone("UTC")
        for which in ("earliest", "latest")
    )
    instants = frame["time"].replace_strict(distinct, first, return_dtype=INSTANT)
    twice = first != second
    if not twice.any():
        return instants
    rows = (
        frame.select(*series, "time")
        .with_row_index("row")
        .filter(pl.col("time").is_in(distinct.filter(twice).implode()))
    )
    later = rows.filter(_second_pass(series, newest_first(frame, series))) if rows.height else rows
    return instants.scatter(later["row"], later["time"].replace_strict(distinct, second, return_dtype=INSTANT))


def newest_first(frame: pl.DataFrame, series: Sequence[str]) -> bool:
    """Whether most steps from one row of a series to its next go back in time."""
    step = pl.col("time").to_physical().diff()
    steps = frame.head(200_000).select((step.over(series) if series else step).sign().sum())
    return bool(steps.item() < 0)


def _second_pass(series: Sequence[str], backwards: bool) -> pl.Expr:
    """Among rows in a repeated hour, those from after the clocks went back."""
    time, night = pl.col("time"), [*series, pl.col("time").dt.date()]
    occurrence = time.cum_count(reverse=backwards).over([*series, "time"])
    # Stamps on a grid repeat, as a block or interleaved. Irregular ones only step back once.
    stepped_back = (time < time.shift(-1 if backwards else 1)).fill_null(False).cum_max(reverse=backwards)
    return pl.when(time.is_duplicated().any().over(night)).then(occurrence % 2 == 0).otherwise(stepped_back.over(night))
