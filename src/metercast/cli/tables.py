"""Forecast tables written a part at a time, so that none has to fit in memory."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from metercast.cli.outputs import replacing
from metercast.evaluation.table_text import TextTable
from metercast.evaluation.text import inert

Write = Callable[[pl.DataFrame], None]

_PART_ROWS = 500_000
_PART_TABLES = 500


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
    text = TextTable(kind, timezone)

    def write(table: pl.DataFrame) -> None:
        file.write(text.encode(table))

    yield write
    file.write(text.end())


def _for_terminal(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.first().replace({name: inert(name) for name in table.to_series().unique()}))
