"""Telling the format of each file by its contents, and reading all that a caller's source holds."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from metercast.readings.batch import Batch, Ledger
from metercast.readings.frames import as_frame
from metercast.readings.green_button import green_button_batch, is_xml
from metercast.readings.layouts import table_batch
from metercast.readings.messages import is_json, json_tables
from metercast.readings.nem12 import is_nem12, nem12_batch
from metercast.readings.sources import ENCODINGS, NoReadingsError, Source, open_sources
from metercast.readings.tables import Table, frame_table, parquet_table, text_table, workbook_tables

_IN_MEMORY = "the table"


def read_batches(source: Any, ledger: Ledger) -> list[Batch]:
    """A batch for each table or document. Those without readings are passed over, so long as one has some."""
    batches, passed = [], []
    for read in _readers(source, ledger):
        try:
            batches.append(read())
        except NoReadingsError as error:
            passed.append(error)
    if not batches:
        raise passed[0] if passed else NoReadingsError(f"{source}: it holds no tables; give a file of meter readings")
    # A log of messages has many kinds that are no readings, and a file that gave some needs no excuse.
    read_from = {batch.about.file for batch in batches}
    ledger.notes += [f"passed over {error}" for error in passed if not str(error).startswith(tuple(read_from))]
    return batches


def read_tables(source: Any, ledger: Ledger, encodings: Sequence[str]) -> Iterator[Table]:
    """The tables of a source that need not hold meter readings."""
    if not _is_location(source):
        yield frame_table(_IN_MEMORY, as_frame(source))
        return
    for file in open_sources(source):
        yield from _tables(_decoded(file, ledger, encodings), ledger)


def _is_location(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or callable(getattr(type(source), "read", None))


def _readers(source: Any, ledger: Ledger) -> Iterator[Callable[[], Batch]]:
    if not _is_location(source):
        yield partial(table_batch, frame_table(_IN_MEMORY, as_frame(source)), ledger)
        return
    for file in open_sources(source):
        try:
            if is_xml(file):
                yield partial(green_button_batch, file, ledger)
            elif is_nem12(file := _decoded(file, ledger, ENCODINGS)):
                yield partial(nem12_batch, file, ledger)
            else:
                yield from (partial(table_batch, table, ledger) for table in _tables(file, ledger))
        except NoReadingsError as error:
            yield partial(_raise, error)


def _raise(error: NoReadingsError) -> Batch:
    raise error


def _decoded(file: Source, ledger: Ledger, encodings: Sequence[str]) -> Source:
    return file if file.is_parquet or file.is_workbook else file.as_utf8(ledger.options.encoding, encodings)


def _tables(file: Source, ledger: Ledger) -> Iterator[Table]:
    if file.is_parquet:
        yield parquet_table(file)
    elif file.is_workbook:
        yield from workbook_tables(file, ledger.options.sheet)
    elif is_json(file):
        yield from json_tables(file, ledger)
    else:
        yield text_table(file)
