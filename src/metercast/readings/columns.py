"""The columns of a table, and which of them say whose each row is and what it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import clean, is_clock, is_date, is_number
from metercast.readings.tables import Table
from metercast.readings.vocabulary import Label, label, plain, section, terms

Kind = Literal["date", "clock", "number", "text", "empty"]

ID_TAGS = ("point", "meter", "holder", "name")
_ID_WORDS = {*ID_TAGS, "entity", "group", "measure"}
_FEW_LABELS = 40
# A spreadsheet holds a time of day as a stamp at its epoch.
_SPREADSHEET_DAY = re.compile(r"^(1899|1900|1904)-\d\d-\d\d ")


@dataclass(frozen=True, eq=False)
class Column:
    key: str  # its name in the table's cells
    label: Label
    kind: Kind
    sample: pl.Series
    examples: list[str]  # different cells, none of them empty

    @property
    def name(self) -> str:
        return self.label.text


@dataclass(frozen=True)
class Descriptors:
    meter: Column | None
    channels: list[Column]  # the direction, tariff or unit of each row
    quality: list[Column]

    @property
    def columns(self) -> list[Column]:
        return [*filter(None, [self.meter]), *self.channels, *self.quality]


def describe_columns(table: Table) -> list[Column]:
    columns = []
    for at, name in enumerate(table.names):
        sample = table.sample[str(at)]
        if sample.dtype.is_nested() or sample.dtype in (pl.Binary, pl.Object, pl.Duration):
            continue
        cells = sample.drop_nulls().unique(maintain_order=True).head(_FEW_LABELS + 1).cast(pl.String)
        examples = [_SPREADSHEET_DAY.sub("", cell) for cell in map(clean, cells) if cell]
        # A single word such as "power" has a known unit only in a device's message.
        meaning = _field_label(name) if table.messages or " " in plain(name) else label(name)
        columns.append(Column(str(at), meaning, _kind(examples), sample, examples))
    return columns


def _field_label(name: str) -> Label:
    for pattern, meaning in section("fields").items():
        if found := re.fullmatch(pattern, plain(name)):
            known = label(found.expand(meaning))
            return Label(name, known.tags, known.unit, known.part, "")
    return label(name)


def _kind(examples: list[str]) -> Kind:
    cells = [cell for cell in examples[:12] if not is_blank(cell)]
    tests: dict[Kind, Callable[[str], bool]] = {"date": is_date, "clock": is_clock, "number": is_number}
    if not cells:
        return "empty"
    return next((kind for kind, test in tests.items() if 2 * sum(map(test, cells)) >= len(cells)), "text")


def is_blank(cell: str) -> bool:
    return not cell[:1].isdigit() and plain(cell) in {"", "nan", "inf", *terms("cells", "empty")}


def listed(columns: list[Column]) -> str:
    names = [repr(column.name) for column in columns if column.name]
    return ", ".join(names[:8]) + (", ..." if names[8:] else "")


def named(table: Table, columns: list[Column], name: str) -> Column:
    """The column that the caller named."""
    exact = [column for column in columns if column.name == name]
    if found := exact or [column for column in columns if plain(column.name) == plain(name)]:
        return found[0]
    raise InputError(f"{table.name}: no column is named {name!r}; its columns are {listed(columns)}")


def find_descriptors(table: Table, columns: list[Column], times: list[Column], meter_name: str | None) -> Descriptors:
    """Sort out the columns that hold neither stamps nor values."""
    repeats = _repeat(table, times)
    meter = named(table, columns, meter_name) if meter_name else find_meter(table, columns, times)
    others = [column for column in columns if column is not meter and column.kind != "empty"]
    quality = [column for column in others if column.label.has("quality") and not column.label.unit]
    others = [column for column in others if column not in quality and len(column.examples) <= _FEW_LABELS]
    shared = _repeat(table, [*times, *filter(None, [meter])])
    channels = [column for column in others if _is_channel(column, shared, _varies(table, column, meter))]
    if meter is None and repeats and not channels:
        meter = _tells_rows_apart(table, [column for column in columns if column not in quality], times)
    return Descriptors(meter, channels, quality)


def _repeat(table: Table, columns: list[Column]) -> bool:
    """Whether many rows agree with another in all of these columns."""
    return bool(columns) and table.sample.select(each.key for each in columns).n_unique() < 0.9 * table.sample.height


def _varies(table: Table, column: Column, meter: Column | None) -> bool:
    """Whether a column changes among the rows of a meter."""
    if meter is None:
        return len(column.examples) > 1
    return table.sample.select(meter.key, column.key).n_unique() > meter.sample.n_unique()


def find_meter(table: Table, columns: list[Column], times: list[Column]) -> Column | None:
    if len(columns) > 1 and (literal := [column for column in columns if column.name == "meter"]):
        return literal[0]
    ranked = [(rank, at) for at, column in enumerate(columns) if (rank := _id_rank(column)) is not None]
    choices = [columns[at] for _, at in sorted(ranked) if _behaves_as_ids(table, columns[at], times)]
    if not choices or choices[0].label.has("point"):
        return next(iter(choices), None)
    # An account with several meters must not swallow them, so the surest column that tells the rows apart wins.
    apart = {column: table.sample.select(each.key for each in (column, *times)).n_unique() for column in choices}
    return next(column for column in choices if apart[column] >= 0.9 * max(apart.values()))


def _behaves_as_ids(table: Table, column: Column, times: list[Column]) -> bool:
    if column.kind == "text" and column.label.only("point", "meter"):
        return True
    # A column that never repeats numbers the rows, unless each meter has but one row.
    if not times or table.sample.select(each.key for each in times).n_unique() == 1:
        return True
    # Small whole numbers repeat too, but ids do not change from row to row unless the stamps wait for them.
    return _repeat(table, [column]) and (column.kind == "text" or _repeat(table, times) or _is_steady(column))


def _is_steady(column: Column) -> bool:
    first = column.sample.head(1000)
    return len(first.rle()) <= max(first.n_unique(), len(first) / 20)


def _id_rank(column: Column) -> float | None:
    """How surely a column holds meter ids, the surest being 0. None if it does not."""
    name = column.label
    if column.kind == "empty":
        return 1 if plain(name.text) == "meter" else None
    if name.unit or name.tags - _ID_WORDS or column.kind == "clock":
        return None
    if column.kind == "number":
        # Columns such as "house 1" and "meter reading" hold values.
        fractional = any(re.search(r"[.,]\d*[1-9]", cell) and "E+" not in cell for cell in column.examples)
        if fractional or (name.has("measure") and not name.has("name")):
            return None
    rank = next((float(rank) for rank, tag in enumerate(ID_TAGS) if name.has(tag)), None)
    if rank != 0 and all(re.fullmatch(section("forms")["point"], cell) for cell in column.examples):
        return min(1.5, rank or 1.5)
    if rank is None or (
        name.rest and column.kind == "number" and (not name.has("name", "point") or name.rest.isdigit())
    ):
        return None
    return rank + 0.2 * bool(name.rest) + 0.1 * (name.has("name") and "name" in plain(name.text))


def _is_channel(column: Column, shared: bool, varies: bool) -> bool:
    """Whether a column says what each row measures. `shared` is whether rows of a meter share their stamps."""
    name, cells = column.label, [label(cell) for cell in column.examples]
    if name.has("unit") and not name.unit and any(cell.unit or cell.only("other") for cell in cells):
        return True
    if name.unit or (name.has(*ID_TAGS, "other") and not name.has("channel")):
        return False
    if any(cell.only("import", "export") or (cell.unit and cell.has("measure", "import", "export")) for cell in cells):
        return True
    titled = name.only("channel") or (name.has("channel") and not name.has("measure", "import", "export"))
    if titled and not name.has(*ID_TAGS) and any(cell.has("import", "export") or cell.only("other") for cell in cells):
        return True
    # A word that stays the same for a meter, such as "solar", describes the customer.
    if varies and any(cell.only("generation") for cell in cells):
        return True
    # A tariff that is only noted on each row is no channel: a register would be counted once for each.
    return shared and varies and (titled or all(cell.only("part", "measure", "other") for cell in cells))


def _tells_rows_apart(table: Table, columns: list[Column], times: list[Column]) -> Column | None:
    """A column of ids under a name that the vocabulary lacks."""
    keys = [column.key for column in times]
    for column in sorted(columns, key=lambda column: column.kind != "text"):
        whole = column.kind == "text" or all(cell.isdigit() for cell in column.examples)
        if whole and not column.label.unit and not column.label.has("measure") and column.examples:
            rows = table.sample.height
            if (
                column.sample.n_unique() < 0.6 * rows
                and table.sample.select(column.key, *keys).n_unique() > 0.95 * rows
            ):
                return column
    return None


def title_value(table: Table, *tags: str) -> str | None:
    """What the rows above the header give for a key with one of the tags: beside it, under it or after a colon."""
    for tag in tags:
        for row, below in pairwise([*table.titles, []]):
            for at, cell in enumerate(row):
                key, _, inline = cell.partition(":")
                if label(key).only(tag) and label(key).tags <= {tag, "name", "channel", "measure", *ID_TAGS}:
                    beside = row[at + 1 : at + 2] if sum(map(bool, row)) == 2 else below[at : at + 1]
                    if value := inline.strip() or "".join(beside):
                        return value
    return None
