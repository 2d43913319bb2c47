"""Forecasts and readings as a node sends them."""

import io
import json
from collections.abc import Iterable, Iterator

import polars as pl

from metercast.evaluation.table_text import TextTable, iso_stamps
from metercast.service import limits
from metercast.service.limits import TooLargeError


def forecast_documents(
    table: pl.DataFrame, timezone: str | None, served_by: str, stand_in: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Each meter's or group's id, and its forecast as a JSON object, from a table in which all have the same times."""
    if table.is_empty():
        return
    names = table.to_series()
    leads = names.rle().struct.field("len")[0]
    times = iso_stamps(table["time"][:leads], timezone)
    for first in range(0, len(table), leads):
        head = {names.name: names[first], "issued": times[0], "served_by": served_by, "stand_in": stand_in}
        points = pl.DataFrame([times, *table.slice(first, leads).get_columns()[3:]]).write_json()
        yield names[first], f'{json.dumps(head, separators=(",", ":"))[:-1]},"points":{points}}}'.encode()


def as_records(table: pl.DataFrame, timezone: str | None) -> bytes:
    stamps = [iso_stamps(column, timezone) for column in table if column.dtype == pl.Datetime]
    return table.with_columns(stamps).write_json().encode()


def text_parts(tables: Iterable[pl.DataFrame], kind: str, timezone: str | None) -> Iterator[bytes]:
    text = TextTable(f".{kind}", timezone)
    yield from map(text.encode, tables)
    yield text.end()


def columnar(tables: Iterable[pl.DataFrame], kind: str) -> bytes:
    table, file = pl.concat(tables, rechunk=False), io.BytesIO()
    if kind == "parquet":
        table.write_parquet(file)
    else:
        table.write_ipc_stream(file, compression="zstd", compat_level=pl.CompatLevel.oldest())
    return file.getvalue()


def check_columnar(rows: int) -> None:
    if rows > limits.TABLE_ROWS:
        raise TooLargeError(
            f"that is {rows:,} rows, and Parquet or Arrow gives up to {limits.TABLE_ROWS:,}; "
            "ask for CSV or JSON, or for pages with offset and limit"
        )
