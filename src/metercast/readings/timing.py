"""When each row of a table is: which columns say so, and what they say together."""

import functools
import re
from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from metercast.readings.batch import Ledger
from metercast.readings.cells import cleaned, distinct, is_date
from metercast.readings.columns import ID_TAGS, Column, listed, named
from metercast.readings.durations import DAY
from metercast.readings.options import Edge, Options
from metercast.readings.sources import NoReadingsError
from metercast.readings.stamps import as_times, parse_clocks, parse_stamps
from metercast.readings.swaps import swap_repairs
from metercast.readings.tables import Table
from metercast.readings.zones import INSTANT, NAIVE, is_zoned

SLOTS_PER_DAY = (24, 48, 96, 144, 288, 1440)
_END_OF_DAY = r"[ T]24:00"
_MONTH_FIRST_ZONES = ("US/", "America/New_York", "America/Chicago", "America/Denver", "America/Phoenix", "America/Los_")


@dataclass(frozen=True)
class TimeColumns:
    stamp: list[Column]  # a date with or without a time, or a year, a month and a day
    clock: list[Column]  # a time of day, the number of a period, or an hour and a minute
    end: Column | None  # where each row's interval ends, beside a start
    unused: list[Column]

    @property
    def used(self) -> list[Column]:
        return list(dict.fromkeys([*self.stamp, *self.clock]))

    @property
    def dates_only(self) -> bool:
        return bool(self.stamp) and not self.clock and not _has_clock(self.stamp[0])


@dataclass(frozen=True)
class Times:
    """A time for each row. Where the day and the time of day came apart, `clock` is still to be added to `time`."""

    time: pl.Series
    clock: pl.Series | None = None
    edge: Edge | None = None
    step: timedelta | None = None


def find_time_columns(table: Table, columns: list[Column], name: str | None) -> TimeColumns:
    if all(column.sample.count() == 0 for column in columns) and not table.messages:
        raise NoReadingsError(f"{table.name}: there are no rows below the header; export the file again")
    dates = [column for column in columns if _holds_stamps(column)]
    clocks = [column for column in columns if column.kind == "clock" or _is_numeric_clock(column)]
    pieces = [_piece(columns, tag) for tag in ("year", "month", "day")]
    if name:
        stamp = [named(table, columns, name)]
    elif dates:
        stamp = [min(_finest(table, dates, clocks), key=lambda column: _preference(column, with_clock=not clocks))]
    elif headed := [column for column in clocks if any(map(is_date, column.examples))]:
        # Each date heads its day's times in one column.
        return TimeColumns(headed[:1], headed[:1], None, [])
    elif all(pieces):
        stamp = [column for column in pieces if column]
    elif table.messages:
        stamp = []
    else:
        raise NoReadingsError(
            f"{table.name}: no column of dates was found among {listed(columns)}; name it with --time-column"
        )
    clock = []
    if stamp and not _has_clock(stamp[0]):
        period = _piece(columns, "period")
        minute = _piece(columns, "minute") if period else None
        clock = [min(clocks, key=_preference)] if clocks else list(filter(None, [period, minute]))
    spare = [column for column in [*dates, *clocks, *filter(None, pieces)] if column not in (*stamp, *clock)]
    ends = [column for column in spare if column.label.has("end") and not clock and _has_clock(column)]
    return TimeColumns(stamp, clock, next((end for end in ends if end.kind == "date"), None), spare)


def _finest(table: Table, dates: list[Column], clocks: list[Column]) -> list[Column]:
    """The columns that, alone or with a time of day, tell about as many moments apart as any does."""
    if len(dates) == 1:
        return dates
    keys = {date: [date.key, *(clock.key for clock in clocks if not _has_clock(date))] for date in dates}
    moments = {date: table.sample.select(keys[date]).n_unique() for date in dates}
    return [date for date in dates if 2 * moments[date] >= max(moments.values())]


def _holds_stamps(column: Column) -> bool:
    titled = column.label.has("time", "start", "end") and not column.label.unit
    if column.kind == "date":
        # A run of digits is a date only under a name that says so.
        return titled or not (column.examples[0].isdigit() or column.label.has(*ID_TAGS))
    if column.kind != "number" or not (titled or (column.key == "0" and not column.label.tags)):
        return False
    return 2 * parse_stamps(pl.Series(column.examples), "", "ymd")["wall"].count() > len(column.examples) and (
        titled or (column.sample.drop_nulls().cast(pl.String).is_sorted() and len(column.examples) > 20)
    )


def _is_numeric_clock(column: Column) -> bool:
    """Whether a column has times of day as a spreadsheet's fractions of a day, or as 1830 or 18.30."""
    if column.kind != "number" or not column.label.only("time", "start", "end") or column.label.unit:
        return False
    forms = (r"0([.,]\d+)?", r"[012]?\d?[0-5]\d|\d", r"[012]?\d\.[0-5]\d")
    counted = all(cell.isdigit() and int(cell) <= len(column.examples) + 1 for cell in column.examples)
    fitting = any(all(re.fullmatch(form, cell) for cell in column.examples) for form in forms)
    return fitting and not counted and any(len(cell) > 2 for cell in column.examples)


def _piece(columns: list[Column], tag: str) -> Column | None:
    """A column of whole numbers that is one piece of a stamp."""
    tags = (tag, "time") if tag == "period" else (tag,)
    for column in columns:
        counted = column.kind == "number" and all(cell.removesuffix(".0").isdigit() for cell in column.examples)
        if counted and column.label.only(*tags) and not column.label.unit and not column.label.has("measure", "other"):
            calendar = tag == "period" and column.label.has("day", "month", "year") and not column.label.has("period")
            if not calendar and max(map(float, column.examples)) < 3000 and (tag != "period" or column.examples[1:]):
                return column
    return None


@functools.lru_cache(maxsize=16)
def _has_clock(column: Column) -> bool:
    """Whether any stamp of a column is not at midnight."""
    cells = pl.Series(column.examples, dtype=pl.String)
    walls = pl.concat(parse_stamps(cells, "", order)["wall"] for order in ("dmy", "mdy"))
    return bool((walls != walls.dt.truncate("1d")).any())


def _preference(column: Column, with_clock: bool = False) -> tuple[int, ...]:
    name = column.label
    edge = 0 if name.has("start") and not name.has("end") else 2 if name.has("end") else 1
    aside = name.has("other", "bookkeeping")
    timed = column.kind != "clock" and _has_clock(column)
    varies = len(column.examples) > 1
    return (
        aside,
        not (timed and varies),
        with_clock and not timed,
        not varies,
        edge,
        not name.has("utc"),
        bool(name.rest),
    )


def own_zone(columns: TimeColumns) -> str | None:
    """The local zone that a typed column of stamps carries."""
    zone = getattr(columns.stamp[0].sample.dtype, "time_zone", None) if columns.stamp else None
    return zone if zone and "/" in zone and zone != "Etc/UTC" else None


def read_times(table: Table, columns: TimeColumns, cells: pl.DataFrame, ledger: Ledger) -> Times:
    """Interpret the time columns, which `cells` holds in full."""
    options = ledger.options
    if not columns.stamp:
        return Times(pl.Series(dtype=NAIVE).clear(cells.height))
    written, places = distinct(_stamp_cells(columns, cells))
    stamps, swapped = _parse(table, written, options, sub_daily=not columns.dates_only)
    if swapped:
        ledger.notes.append(f"{table.name}: day and month were swapped on days 1 to 12, and have been put back")
    last = columns.used[-1].label if len(columns.clock) == 1 else columns.stamp[0].label
    edge = next(filter(None, (_stated_edge(column) for column in reversed(columns.used))), None)
    utc = any(column.label.has("utc") for column in columns.used) and not _names_offset(last.text)
    if columns.clock:
        return _with_clock(table, columns, cells, stamps["wall"].dt.truncate("1d").gather(places), edge, utc, options)
    time = as_times(stamps.with_columns(pl.col("offset").fill_null(0)) if utc else stamps, table.name, options.timezone)
    if edge is None and columns.stamp[0].sample.dtype == pl.String:
        edge = "end" if written.cast(pl.String).str.contains(_END_OF_DAY).any() else None
    return Times(
        time.gather(places),
        edge=edge or _edge_by_span(_local(stamps["wall"], time, options.timezone or own_zone(columns))),
    )


def read_ends(table: Table, column: pl.Series, options: Options) -> pl.Series:
    written, places = distinct(column)
    return as_times(_parse(table, written, options, sub_daily=True)[0], table.name, options.timezone).gather(places)


def _stamp_cells(columns: TimeColumns, cells: pl.DataFrame) -> pl.Series:
    if len(columns.stamp) > 1:
        pieces = (
            pl.col(column.key).cast(pl.String).str.strip_chars().str.strip_suffix(".0") for column in columns.stamp
        )
        return cells.select(pl.concat_str(pieces, separator="-")).to_series()
    stamps = cells[columns.stamp[0].key]
    if columns.stamp == columns.clock:
        stamps = cleaned(stamps).str.extract(r"^([^:]+)$")
    # A date may be written once, against the first time of its day.
    return stamps.fill_null(strategy="forward") if columns.clock and 2 * stamps.null_count() > len(stamps) else stamps


def _parse(table: Table, written: pl.Series, options: Options, sub_daily: bool) -> tuple[pl.DataFrame, bool]:
    """Distinct stamps as `wall` and `offset`, and whether a spreadsheet had swapped their days and months."""
    stamps = _as_written(table, written, options)
    if not isinstance(written.dtype, pl.String | pl.Categorical) or options.date_order == "ymd":
        return stamps, False
    rolled_over = written.cast(pl.String).str.contains(_END_OF_DAY).cast(pl.Int64) * pl.Series([DAY])
    # Text with no day past the 12th has had its order settled, but a workbook's dates come with the wrong one built in.
    moves = swap_repairs((stamps["wall"] - rolled_over).dt.date(), may_be_all=sub_daily and not table.separator)
    return (stamps, False) if moves is None else (stamps.with_columns(pl.col("wall") + moves), True)


def _as_written(table: Table, written: pl.Series, options: Options) -> pl.DataFrame:
    if written.dtype in (pl.Datetime, pl.Date):
        zoned = is_zoned(written)
        wall = written.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if zoned else written
        return pl.DataFrame({"wall": wall.cast(NAIVE)}).with_columns(offset=pl.lit(0 if zoned else None, pl.Int64))
    zone = options.timezone or "UTC"
    likely = "dmy" if table.separator == ";" or zone.startswith(("Europe/", "Australia/")) else None
    return parse_stamps(
        written, table.name, options.date_order, "mdy" if zone.startswith(_MONTH_FIRST_ZONES) else likely
    )


def _names_offset(name: str) -> bool:
    return any(f"{zone}{sign}" in name.lower().replace(" ", "") for zone in ("utc", "gmt") for sign in "+-")


def _stated_edge(column: Column) -> Edge | None:
    return "start" if column.label.has("start") else "end" if column.label.has("end") else None


def _local(wall: pl.Series, time: pl.Series, timezone: str | None) -> pl.Series:
    return time.dt.convert_time_zone(timezone).dt.replace_time_zone(None) if is_zoned(time) and timezone else wall


def _edge_by_span(walls: pl.Series) -> Edge | None:
    """An export of whole days that opens one step after midnight and closes at midnight has end stamps."""
    walls = walls.drop_nulls().unique().sort()
    if len(walls) < 3:
        return None
    clocks = walls - walls.dt.truncate("1d")
    step = walls[1] - walls[0]
    return "end" if step < DAY / 2 and clocks[0] == step and not clocks[-1] else None


def _with_clock(
    table: Table,
    columns: TimeColumns,
    cells: pl.DataFrame,
    day: pl.Series,
    edge: Edge | None,
    utc: bool,
    options: Options,
) -> Times:
    if columns.clock[0].kind == "number" and not _is_numeric_clock(columns.clock[0]):
        times = _counted(day, *(cleaned(cells[column.key]).cast(pl.Float64, strict=False) for column in columns.clock))
        return replace(times, time=day.cast(INSTANT)) if utc else times
    written, places = distinct(cells[columns.clock[0].key])
    parsed = parse_clocks(written)
    clock = parsed["clock"].gather(places)
    if parsed["range"].any():
        edge = "start"
    elif _midnight_ends_day(day, clock):
        clock = clock.replace(timedelta(), DAY)
    if edge is None:
        edge = "end" if (clock >= DAY).any() else _edge_by_span(day + clock)
    if utc or parsed["offset"].count():
        stamps = pl.DataFrame({"wall": day + clock, "offset": parsed["offset"].gather(places)})
        return Times(as_times(stamps.fill_null(0) if utc else stamps, table.name, options.timezone), edge=edge)
    return Times(day, clock, edge)


def _counted(day: pl.Series, number: pl.Series, minute: pl.Series | None = None) -> Times:
    """Times from the numbers of the periods of each day, which count from 0 or 1."""
    if minute is not None:
        return Times(day, pl.select(pl.duration(minutes=pl.lit(60 * number + minute), time_unit="us")).to_series())
    number = number - (0 if (number == 0).any() else 1)
    step = slot_length(len(number.drop_nulls().unique()))
    return Times(
        day,
        pl.select(pl.duration(seconds=pl.lit(number) * step.total_seconds(), time_unit="us")).to_series(),
        "start",
        step,
    )


def slot_length(count: int) -> timedelta:
    """The length of a day's slots, given how many are numbered. The day that has 25 hours needs a few more."""
    return DAY / next((slots for slots in SLOTS_PER_DAY if count <= slots * 25 / 24), SLOTS_PER_DAY[-1])


def _midnight_ends_day(day: pl.Series, clock: pl.Series) -> bool:
    """Whether 00:00 stands for 24:00, as it does where it follows the last time of the same date."""
    stamps = pl.DataFrame({"day": day, "clock": clock}).head(100_000).drop_nulls().unique(maintain_order=True)
    if stamps.select((pl.col("day") + pl.col("clock")).diff().dt.total_seconds().sign().sum()).item() < 0:
        stamps = stamps.reverse()
    closes = (pl.col("day") == pl.col("day").shift()) & (pl.col("clock").shift() == pl.col("clock").max())
    midnights = stamps.select(closes.filter(pl.col("clock") == timedelta()).fill_null(False)).to_series()
    return 2 * midnights.sum() > len(midnights)
