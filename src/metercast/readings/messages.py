"""JSON and JSON Lines, of plain records or of device messages as ``{"topic": ..., "payload": ...}``."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import Ledger
from metercast.readings.sources import NoReadingsError, Source
from metercast.readings.tables import Table, frame_table
from metercast.readings.vocabulary import label, plain, terms

Record = dict[str, str | None]

MAX_FIELDS = 10_000
# Numbers stay as written, so that an id keeps its digits.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def is_json(source: Source) -> bool:
    return bool(re.match(rb'\s*(\[\s*)?\{\s*"', source.data))


def json_tables(source: Source, ledger: Ledger) -> Iterator[Table]:
    """One table of plain records, and one for each kind of device message."""
    kinds: dict[frozenset[str], list[tuple[int, Record]]] = {}
    items, envelope = _items(source, ledger)
    titles = [[name, value] for name, value in envelope.items() if value]
    for line, item in items:
        wrapped = isinstance(item.get("topic"), str) and "payload" in item
        record = message_record(item) if wrapped else flatten(item)
        kinds.setdefault(frozenset(record if wrapped else ()), []).append((line, record))
    for fields, numbered in kinds.items():
        names = list(dict.fromkeys(name for _, record in numbered for name in record))
        if len(names) > MAX_FIELDS:
            raise NoReadingsError(f"{source.name}: over {MAX_FIELDS:,} different fields; give a record per reading")
        frame = pl.from_dicts([record for _, record in numbered], schema=dict.fromkeys(names, pl.String))
        lines = pl.Series([line for line, _ in numbered], dtype=pl.UInt32)
        yield replace(frame_table(source.name, frame, lines), titles=titles, messages=bool(fields))


def message_record(message: dict[str, Any]) -> Record:
    """The fields of a message's payload, with the `meter` that its topic names and any time logged beside it."""
    levels, payload = message["topic"].split("/"), message["payload"]
    if isinstance(payload, str) and payload.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            payload = _decode(payload)
    # A bare value is named by the last level of its topic.
    fields = flatten(payload) if isinstance(payload, dict) else flatten({levels.pop(): payload})
    logged = {f"{name} (updated)": value for name, value in flatten(message).items() if label(name).only("time")}
    # Shelly reports the power and the energy of one input as em:0 and emdata:0.
    levels = [level.replace("data:", ":") for level in levels]
    device = "/".join(level for level in levels if plain(level) not in terms("cells", "topic"))
    return {"meter": device or message["topic"], **logged, **fields}


def flatten(item: dict[str, Any], prefix: str = "") -> Record:
    """Nested objects as one, with names such as ``ENERGY.Total``. Lists are left out."""
    flat: Record = {}
    for name, value in item.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            flat[prefix + name] = None if value is None else str(value)
    return flat


def _items(source: Source, ledger: Ledger) -> tuple[Iterator[tuple[int, dict[str, Any]]], Record]:
    """The objects of a file with their lines, or those of a document's longest list and the fields around it."""
    text = source.data.decode()
    try:
        document = _decode(text)
    except json.JSONDecodeError as error:
        if not re.match(r"\s*\{.*\}\s*\n", text):
            raise InputError(
                f"{source.name}, line {error.lineno}: the JSON is broken or cut short; export it again"
            ) from None
        return _lines(source.name, text, ledger), {}
    except RecursionError:
        raise InputError(f"{source.name}: the JSON is nested too deeply; give a record per reading") from None
    longest = max([[], *_lists(document)], key=len)
    return enumerate(longest or [document], 1), flatten(document) if longest and isinstance(document, dict) else {}


def _lists(value: Any) -> Iterator[list[dict[str, Any]]]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        yield value
    for inner in value.values() if isinstance(value, dict) else value[:1] if isinstance(value, list) else ():
        yield from _lists(inner)


def _lines(name: str, text: str, ledger: Ledger) -> Iterator[tuple[int, dict[str, Any]]]:
    broken = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            item = _decode(line.strip().removesuffix(","))
        except (ValueError, RecursionError):
            item = None
        if isinstance(item, dict):
            yield number, item
        else:
            broken.append(number)
    ledger.misfits(name, pl.DataFrame({"line": broken}), "not a whole JSON object")
