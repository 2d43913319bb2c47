"""A change to a Forecaster as data, so that it can be journaled first and made again after a restart."""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

Kind = Literal["readings", "weather", "groups", "forget", "readmit", "tombstones", "release", "step"]
_SIZES = struct.Struct("<II")


@dataclass(frozen=True)
class Change:
    """`values` are JSON. Besides a `meter`, they hold what a node decided: `terms`, `interval`, `memos`, `idle`."""

    kind: Kind
    table: pl.DataFrame | None = None
    values: dict[str, Any] = field(default_factory=dict)


def encode(changes: Sequence[Change]) -> bytes:
    """For each change, two sizes, a JSON header, and its table as Arrow."""
    pieces = []
    for change in changes:
        header = json.dumps([change.kind, change.values], separators=(",", ":")).encode()
        table = b"" if change.table is None else _arrow(change.table)
        pieces += [_SIZES.pack(len(header), len(table)), header, table]
    return b"".join(pieces)


def decode(payload: bytes) -> Iterator[Change]:
    end = 0
    while end < len(payload):
        header_size, table_size = _SIZES.unpack_from(payload, end)
        middle = end + _SIZES.size + header_size
        kind, values = json.loads(payload[end + _SIZES.size : middle])
        end = middle + table_size
        yield Change(kind, pl.read_ipc_stream(payload[middle:end]) if table_size else None, values)


def _arrow(table: pl.DataFrame) -> bytes:
    # The newer string layout would carry along the text of rows that were filtered out, deleted meters' included.
    layout = pl.CompatLevel.oldest()
    return table.rechunk().write_ipc_stream(None, compression="zstd", compat_level=layout).getvalue()
