"""Tables that a caller already holds in memory."""

import sys
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import distinct
from metercast.readings.stamps import as_times, parse_stamps
from metercast.readings.zones import INSTANT, NAIVE, check_timezone, is_zoned, localize


def as_frame(table: Any) -> pl.DataFrame:
    """A Polars, pandas or Arrow table as a Polars frame."""
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(table, pandas.DataFrame):
            levels = [name for name in table.index.names if name and name not in table.columns]
            return _from_pandas(table.reset_index(levels) if levels else table)
        if isinstance(table, dict) or hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
            return pl.DataFrame(table)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"the table cannot be converted ({str(error).splitlines()[0]}); give each column one type"
        ) from None
    raise InputError(
        f"expected a Polars, pandas or Arrow table, not {type(table).__name__}; for a file, use metercast.read"
    )


def _from_pandas(table: Any) -> pl.DataFrame:
    if sys.modules.get("pyarrow"):  # pandas imports it whenever it is installed
        return pl.DataFrame(pl.from_pandas(table))
    # Polars needs PyArrow for all but NumPy's own types.
    columns = []
    for name, column in table.items():
        if zone := getattr(column.dtype, "tz", None):
            utc = pl.Series(str(name), column.dt.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
            columns.append(utc.dt.convert_time_zone(getattr(zone, "key", "UTC")))
        else:
            native = type(column.dtype).__module__.startswith("numpy") and column.dtype.kind != "O"
            cells = column.to_numpy() if native else column.to_numpy(object, na_value=None).tolist()
            columns.append(pl.Series(str(name), cells, nan_to_null=True))
    return pl.DataFrame(columns)


def as_readings(table: Any, timezone: str | None = None) -> pl.DataFrame:
    """The `meter, time, value` columns of a table in the types that `read` gives, row for row."""
    frame = as_frame(table)
    if absent := [name for name in ("meter", "time", "value") if name not in frame.schema]:
        raise InputError(f"the table has no {' or '.join(absent)} column; readings need meter, time and value")
    meter, value = frame["meter"], frame["value"]
    if not (value.dtype.is_numeric() or value.dtype in (pl.String, pl.Null)):
        raise InputError(f"the value column holds {value.dtype}; readings need numbers")
    typed = pl.DataFrame([as_ids(meter), frame["time"], value.cast(pl.Float64, strict=False)])
    return as_instants(typed, timezone)


def as_ids(ids: pl.Series) -> pl.Series:
    """Ids as text. Whole numbers that were stored as floats lose their ``.0``."""
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        raise InputError(f"the {ids.name} column holds {ids.dtype}; ids must be text or numbers")
    text = ids.cast(pl.String)
    return text.str.strip_suffix(".0") if ids.dtype.is_float() else text


def as_instants(frame: pl.DataFrame, timezone: str | None = None) -> pl.DataFrame:
    """The frame with `time` in UTC if it has a zone or `timezone` gives it one, and otherwise as written.

    A wall-clock time that the clocks skipped becomes null.
    """
    if "time" not in frame.schema:
        raise InputError("the table has no time column; name the column of time stamps 'time'")
    times = frame["time"]
    if times.dtype == INSTANT or (times.dtype == NAIVE and timezone is None):
        return frame
    if times.dtype == pl.String:
        return frame.with_columns(_parsed(times, timezone)).pipe(as_instants, timezone)
    if times.dtype not in (pl.Datetime, pl.Date, pl.Null):
        raise InputError(f"the time column holds {times.dtype}; give dates and times, or ISO 8601 text")
    if is_zoned(times):
        return frame.with_columns(times.dt.convert_time_zone("UTC").dt.cast_time_unit("us"))
    frame = frame.with_columns(times.cast(NAIVE))
    if timezone is None:
        return frame
    check_timezone(timezone)
    return frame.with_columns(localize(frame, timezone, ["meter"] if "meter" in frame.schema else []))


def _parsed(text: pl.Series, timezone: str | None) -> pl.Series:
    written, places = distinct(text)
    times = as_times(parse_stamps(written, "the table", None), "the table", timezone)
    if written.count() and not times.count():
        raise InputError(f"the time column holds text such as {written.drop_nulls()[0]!r}; write times in ISO 8601")
    return times.gather(places).rename("time")
