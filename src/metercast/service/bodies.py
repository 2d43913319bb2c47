"""Request bodies to tables, by content type."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic_core import from_json

from metercast.errors import InputError, MetercastError
from metercast.forecaster import Settings
from metercast.readings import read
from metercast.readings.cells import cleaned
from metercast.readings.tables import frame_table
from metercast.service import limits
from metercast.service.limits import TooLargeError
from metercast.service.rows import COLUMNS, Rows, from_records, from_table

MEDIA_TYPES = {
    "json": "application/json",
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.stream",
}
_ALIASES = {
    "application/x-parquet": "parquet",
    "application/parquet": "parquet",
    "application/vnd.apache.arrow.file": "arrow",
    "application/jsonl": "jsonl",
}


class UnknownFormatError(MetercastError):
    """A body's content type is none that a node reads."""


def format_of(media_type: str) -> str | None:
    name = media_type.partition(";")[0].strip().lower()
    return next((kind for kind, known in MEDIA_TYPES.items() if known == name), _ALIASES.get(name))


def require_format(content_type: str) -> str:
    if (kind := format_of(content_type)) is None:
        raise UnknownFormatError(f"set Content-Type to one of {', '.join(MEDIA_TYPES.values())}")
    return kind


def decode_json(text: bytes | bytearray) -> Any:
    """The document, or None if it is no JSON."""
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        return None


def readings(body: bytes, kind: str, settings: Settings) -> Rows:
    if kind in ("json", "jsonl"):
        return from_records(_records(body, kind), settings.timezone)
    if kind == "csv":
        return _csv(body, settings)
    return from_table(_columnar(body, kind), settings.timezone)


def as_source(body: bytes, kind: str) -> io.BytesIO | pl.DataFrame:
    """A body as something that the readers of files take."""
    return _columnar(body, kind) if kind in ("parquet", "arrow") else io.BytesIO(body)


def _records(body: bytes, kind: str) -> list[Any]:
    # Counting separators bounds the objects that parsing would make, whatever they are.
    _check_rows(max(body.count(b"\n") // 8, body.count(b",") // 8, body.count(b"{")))
    records = (
        [decode_json(line) for line in body.splitlines() if line.strip()] if kind == "jsonl" else decode_json(body)
    )
    if not isinstance(records, list | dict):
        raise InputError("the body is not valid JSON readings; send an array of {meter, time, value}")
    _check_rows(len(records))
    return [records] if isinstance(records, dict) else records


def _csv(body: bytes, settings: Settings) -> Rows:
    """A plain table is taken row by row. Any other is a meter export, and is read as a file would be."""
    _check_rows(body.count(b"\n") - 1)
    header = body.partition(b"\n")[0].decode("utf-8-sig", "replace").strip().lower().replace('"', "")
    names = [name.strip() for name in header.split(",")]
    if sorted(names) != list(COLUMNS):
        table = read(io.BytesIO(body), timezone=settings.timezone, interval=settings.interval)
        _check_rows(len(table))
        return from_table(table, settings.timezone)
    # Line by line, so that a stray quote spoils only its own row.
    lines = pl.Series(body.decode("utf-8-sig", "replace").splitlines()[1:], dtype=pl.String)
    lines = lines.filter(lines.str.strip_chars() != "")
    cell = r'(\s*"(?:[^"]|"")*"\s*|[^,"][^,]*|)'
    cells = lines.str.extract_groups(f"^{cell},{cell},{cell}$").struct.rename_fields(names).struct.unnest()
    quoted = cells["meter"].str.contains(r'^\s*"')
    ids = replace(frame_table("the body", cells), separator=",").ids(cells["meter"])
    ids = ids.str.replace_all('""', '"', literal=True).zip_with(quoted, ids)
    table = pl.DataFrame([ids, cleaned(cells["time"]), cleaned(cells["value"])])
    rows = from_table(table, settings.timezone)
    rows.reject(rows.table["meter"].str.contains("\ufffd", literal=True), "a meter id that is not UTF-8")
    return rows


def _columnar(body: bytes, kind: str) -> pl.DataFrame:
    scan: Callable[[io.BytesIO], pl.LazyFrame] = pl.scan_parquet if kind == "parquet" else pl.scan_ipc
    try:
        if kind == "arrow" and not body.startswith(b"ARROW1"):
            table = pl.read_ipc_stream(body, n_rows=limits.ROWS + 1)
            _check_rows(len(table))
            return table
        _check_rows(scan(io.BytesIO(body)).select(pl.len()).collect().item())
        return scan(io.BytesIO(body)).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"the body is not valid {kind.title()}; check its Content-Type") from None


def _check_rows(count: int) -> None:
    if count > limits.ROWS:
        raise TooLargeError(f"the body has over {limits.ROWS:,} rows; send it in parts")
