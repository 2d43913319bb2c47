"""Forecast tables written a part at a time, so that none has to fit in memory."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from metercast.cli.outputs import replacing
from metercast.evaluation.text import inert

Write = Callable[[pl.DataFrame], None]

_PART_ROWS = 500_000
_PART_TABLES = 500
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. `read` takes it off again.
_FORMULA = r"^('*[=+\-@\t\r])"


@contextlib.contextmanager
def table_file(path: Path | None, timezone: str | None) -> Iterator[Write]:
    """Appends to `path` in the format of its extension. With no path the tables are dropped."""
    if path is None:
        yield lambda table: None
        return
    kind = path.suffix.lower()
    with replacing(path) as draft:
        if kind == ".parquet":
            with _parquet(draft) as write, _in_parts(write) as append:
                yield append
        else:
            with draft.open("wb") as file, _text(file, kind, timezone) as write, _in_parts(write) as append:
                yield append


@contextlib.contextmanager
def table_stdout(timezone: str | None) -> Iterator[Write]:
    """Appends CSV to standard output."""
    with _text(sys.stdout.buffer, ".csv", timezone) as write:
        yield (lambda table: write(_for_terminal(table))) if sys.stdout.isatty() else write


@contextlib.contextmanager
def _in_parts(write: Write) -> Iterator[Write]:
    """Gathers small tables, since each write has a fixed cost."""
    waiting: list[pl.DataFrame] = []
    rows = 0

    def append(table: pl.DataFrame) -> None:
        nonlocal rows
        if rows >= _PART_ROWS or len(waiting) >= _PART_TABLES:
            write(pl.concat(waiting, rechunk=True))
            waiting.clear()
            rows = 0
        waiting.append(table)
        rows += len(table)

    yield append
    write(pl.concat(waiting, rechunk=True))


@contextlib.contextmanager
def _parquet(draft: Path) -> Iterator[Write]:
    parts: list[Path] = []

    def write(table: pl.DataFrame) -> None:
        parts.append(draft.with_name(f"{len(parts)}.part"))
        with parts[-1].open("wb") as file:
            table.write_parquet(file)

    yield write
    if len(parts) == 1:
        parts[0].rename(draft)
    else:
        pl.scan_parquet(parts, glob=False).sink_parquet(draft)


@contextlib.contextmanager
def _text(file: IO[bytes], kind: str, timezone: str | None) -> Iterator[Write]:
    first = True

    def write(table: pl.DataFrame) -> None:
        nonlocal first
        stamps = [_iso(table[name], timezone) for name in ("issued", "time")]
        # The model works in single precision, so further digits would be noise.
        table = table.with_columns(stamps).cast({pl.Float64: pl.Float32})
        if kind == ".csv":
            text = table.with_columns(pl.first().str.replace(_FORMULA, "'$1")).write_csv(include_header=first)
        elif kind == ".json":
            text = ("[" if first else ",") + table.write_json()[1:-1]
        else:
            text = table.write_ndjson()
        file.write(text.encode())
        first = False

    yield write
    if kind == ".json":
        file.write(b"]\n")


def _iso(stamps: pl.Series, timezone: str | None) -> pl.Series:
    """Local time with its offset, or as written when there is no zone. Each distinct stamp is formatted once."""
    distinct = stamps.unique()
    if stamps.dtype == pl.Datetime("us"):
        text = distinct.dt.strftime("%Y-%m-%dT%H:%M:%S")
    else:
        text = distinct.dt.convert_time_zone(timezone or "UTC").dt.strftime("%Y-%m-%dT%H:%M:%S%:z")
    return stamps.replace_strict(distinct, text)


def _for_terminal(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.first().replace({name: inert(name) for name in table.to_series().unique()}))
