"""The tables that go with meter data: weather, and groups of meters."""

import re
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import NO_VALUE, Ledger
from metercast.readings.columns import ID_TAGS, Column, describe_columns, find_meter, listed, title_value
from metercast.readings.days import add_clocks
from metercast.readings.formats import read_tables
from metercast.readings.frames import as_instants
from metercast.readings.layouts import load_cells
from metercast.readings.options import Options
from metercast.readings.reader import warn
from metercast.readings.sources import ENCODINGS, NoReadingsError
from metercast.readings.tables import Table
from metercast.readings.tidy import NO_STAMP, without_strays
from metercast.readings.timing import find_time_columns, read_times
from metercast.readings.vocabulary import plain

# The bytes of a Western "°F" also spell a Korean syllable, and the unit matters more here.
_ENCODINGS = [name for name in ENCODINGS if name != "cp949"]
_POSSIBLE_CELSIUS = (-90, 60)
_NOT_WEATHER = ("measure", "import", "export", "net", "period", "year", "month", "day", "minute", "quality", *ID_TAGS)


def read_weather(source: Any, *, timezone: str | None = None, by_meter: bool = False, **options: Any) -> pl.DataFrame:
    """Read weather to `time`, `meter` if it differs by meter, `temperature` in °C, and any other numeric columns.

    It takes the sources that `read` does, and its options for dates, numbers and text. With `by_meter`, a column
    named `meter` is kept even if it names just one.
    """
    ledger = Ledger(Options(timezone=timezone, **options))
    found = list(read_tables(source, ledger, _ENCODINGS))
    tables, named = [_weather(table, ledger) for table in found], any("meter" in table.names for table in found)
    if not tables:
        raise InputError(f"{source}: it holds no tables; give one with time and temperature")
    try:
        weather = pl.concat(tables, how="diagonal")
    except pl.exceptions.SchemaError:
        raise InputError(f"{source}: only some of its stamps have a zone; give --timezone") from None
    if "meter" in weather.columns and weather["meter"].n_unique() == 1 and not (by_meter and named):
        weather = weather.drop("meter")
    keys = [name for name in ("meter", "time") if name in weather.columns]
    warn(ledger.set_aside(), ledger.notes)
    return weather.unique(keys, keep="last").sort(keys)


def _weather(table: Table, ledger: Ledger) -> pl.DataFrame:
    columns = describe_columns(table)
    time = find_time_columns(table, columns, ledger.options.time_column)
    free = [column for column in columns if column not in (*time.used, *time.unused)]
    meter = find_meter(table, free, time.used)
    names = _covariates(table, [column for column in free if column is not meter])
    cells = load_cells(table, [*time.used, *filter(None, [meter])], list(names), ledger)
    times = read_times(table, time, cells, ledger)
    rows = cells.select(
        "line",
        ledger.file(table.name),
        *(pl.col(column.key).alias(f" {name}") for column, name in names.items()),
        time=times.time,
    )
    if meter:
        rows = rows.with_columns(meter=table.ids(cells[meter.key]))
        if not meter.label.has("point", "meter") and rows["meter"].drop_nulls().n_unique() > 1:
            raise InputError(f"{table.name}: {meter.name!r} has several places; keep one, or give a meter column")
    if times.clock is not None:
        rows = add_clocks(
            rows.with_columns(clock=times.clock, value=1.0), table.name, ledger.options.timezone, times.edge == "end"
        )
    rows = without_strays(ledger.without(rows, pl.col("time").is_null(), NO_STAMP), ledger)
    rows = ledger.without(as_instants(rows, ledger.options.timezone), pl.col("time").is_null(), NO_VALUE)
    if rows.is_empty():
        raise InputError(f"{table.name}: no row has a readable time stamp; write them like 2024-03-01 18:00")
    values = [_values(table, column, name, rows[f" {name}"]) for column, name in names.items()]
    return rows.select("time", *(["meter"] if meter else []), *values)


def _covariates(table: Table, columns: list[Column]) -> dict[Column, str]:
    """The columns of weather, with the name that each will have."""
    numeric = [column for column in columns if column.kind == "number" and column.name]
    warm = [
        column
        for column in numeric
        if column.label.has("temperature") or ("°" in column.name and not column.label.has("other"))
    ]
    # The air temperature comes before the dew point, and before what it feels like.
    warm.sort(key=lambda column: (column.label.has("other"), len(column.label.rest.split())))
    temperature = warm[0] if warm else numeric[0] if len(numeric) == 1 and not numeric[0].label.has("other") else None
    # A table of readings with a temperature column must not bring its own load along as weather.
    others = [
        column
        for column in numeric
        if column is not temperature
        and not column.label.only(*_NOT_WEATHER)
        and not (column.label.unit and "/" not in column.name)
        and plain(column.name) not in ("pv", "index", "row", "unnamed 0", "temperature", "time", "meter")
    ]
    if temperature is None and not others:
        raise NoReadingsError(
            f"{table.name}: no temperatures were found in {listed(columns) or 'it'}; give a column of them"
        )
    names = {column.name: column for column in others}
    return ({temperature: "temperature"} if temperature else {}) | {column: name for name, column in names.items()}


def _values(table: Table, column: Column, name: str, values: pl.Series) -> pl.Series:
    values = values.set(~values.is_finite().fill_null(True), None).rename(name)
    if name != "temperature":
        return values
    stated = plain(" ".join([column.name, title_value(table, "unit") or "", column.examples[0]]))
    if re.search(r"\b(f|degf|tempf|tmpf|fahrenheit)\b", stated):
        values = (values - 32) / 1.8
    elif (
        re.search(r"\b(k|kelvin)\b", stated)
        or 200 < (values.drop_nulls().sort()[values.count() // 2] if values.count() else 0) < 330
    ):
        values = values - 273.15
    low, high = _POSSIBLE_CELSIUS
    if values.is_between(high, 135).sum() > values.count() / 50:
        raise InputError(f"{table.name}: {column.name!r} is too hot for °C; if it is Fahrenheit, put (°F) in its name")
    # Stations write -999 and the like for no reading.
    return values.set(~values.is_between(low, high).fill_null(True), None)


def read_groups(source: Any) -> pl.DataFrame:
    """Read a table of `meter, group`. A meter may be in several groups, and one with no group is left out."""
    ledger = Ledger(Options())
    tables = [_groups(table) for table in read_tables(source, ledger, ENCODINGS)]
    if not tables:
        raise InputError(f"{source}: it holds no tables; give one with meter and group")
    return pl.concat(tables).drop_nulls().unique(maintain_order=True)


def _groups(table: Table) -> pl.DataFrame:
    columns = [column for column in describe_columns(table) if column.name]
    groups = sorted(
        (column for column in columns if column.label.has("group")), key=lambda column: plain(column.name) != "group"
    )
    meters = [column for tag in ID_TAGS for column in columns if column.label.only(tag) and column not in groups[:1]]
    others = [column for column in columns if column not in (*groups[:1], *meters[:1])]
    if len(others) == 1 and bool(groups) != bool(meters):
        groups, meters = groups or others, meters or others
    if not groups or not meters:
        raise InputError(f"{table.name}: its columns are {listed(columns)}; give it the header meter,group")
    long = table.ragged.filter(pl.col("fields") > len(table.names))
    if long.height:
        raise InputError(
            f"{table.name}, line {long['line'][0]}: more fields than the header; put quotes around the names"
        )
    cells = table.cells.select(meter=meters[0].key, group=groups[0].key).collect()
    pairs = pl.DataFrame([table.ids(ids) for ids in cells])
    if pairs.drop_nulls().is_empty() and (pairs["meter"].count() or pairs["group"].count()):
        raise InputError(f"{table.name}: no row has both a meter and a group; fill in both columns")
    return pairs
