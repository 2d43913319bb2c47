"""Which columns and row labels hold the load, whose it is, and which way it flows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from metercast.errors import InputError
from metercast.readings.columns import ID_TAGS, Column, listed
from metercast.readings.header import UNNAMED_COLUMN
from metercast.readings.numbers import decimal_mark, with_numbers
from metercast.readings.options import Options
from metercast.readings.sources import NoReadingsError
from metercast.readings.tables import Table
from metercast.readings.units import UNITS, Unit, split_unit
from metercast.readings.vocabulary import Label, among, label, plain

_QUANTITY = ("measure", "import", "export", "generation", "net", "register", "power")
_FOREIGN = ("other", "voltage", "current", "temperature", "quality", "bookkeeping")
_CALENDAR = ("time", "period", "year", "month", "day", "minute", "start", "end")


@dataclass(frozen=True)
class Value:
    """A column of values. `meter` is set where the column is a meter's own, and `label` is what it measures."""

    column: Column
    label: Label
    meter: str | None = None
    part: str = ""  # keeps apart columns that the caller wants added


def is_foreign(name: Label) -> bool:
    """Whether a name is that of something other than active energy or power."""
    # "Current" is in amperes, but "current consumption" is not.
    adjective = name.unit or (name.has(*_QUANTITY) and not plain(name.text).endswith("current"))
    tags = name.tags - {"current"} if adjective else name.tags
    return not tags.isdisjoint(_FOREIGN)


def flow_of(name: Label) -> str | None:
    # Some name the tariffs of the supply from the grid "feed in tariff 1".
    if name.has("export", "generation") and not re.search(r"feed in tariff \d", plain(name.text)):
        return "export"
    return "import" if name.has("import") else None


def choose_values(table: Table, columns: list[Column], has_meter: bool, options: Options) -> list[Value]:
    """The value columns, out of those that play no other part."""
    numeric = [column for column in columns if _may_hold_values(column)]
    literal = [column for column in numeric if plain(column.name) == "value"]
    numeric = numeric if has_meter else _without_chance_codes(numeric)
    numeric = _relabelled(numeric, among([column.label for column in numeric]))
    if options.layout == "wide" and (wide := [each for each in numeric if not _is_plainly_no_meter(each.label)]):
        return as_meters(wide)
    if literal:
        return [Value(column, column.label) for column in _addends(table, literal, options)]
    loads = [
        column
        for column in numeric
        if not is_foreign(column.label) and not _is_plainly_no_meter(column.label, totals=False)
    ]
    measures = [column for column in loads if _is_measure(column.label)] or _measures_of_one(loads)
    # One column called Solar does not make channels of a table of places.
    of_one_meter = any(column.label.unit for column in measures) or (measures and 2 * len(measures) >= len(loads))
    may_be_wide = not (of_one_meter or has_meter or table.messages or options.layout == "long")
    if may_be_wide and len(meters := _meter_columns(numeric, loads)) > 1:
        return as_meters(meters)
    chosen = _with_other_flow(measures, loads) or _best(loads, lambda name: name.unit or name.has(*_QUANTITY))
    if not any(column.kind != "empty" for column in chosen) or (table.messages and not measures):
        raise NoReadingsError(
            f"{table.name}: no column of electricity readings was found among {listed(columns) or 'its columns'}; "
            "name it with --value-column"
        )
    if len(chosen) == 1 and not has_meter and _names_a_meter(chosen[0].label):
        return as_meters(chosen)
    return [Value(column, column.label) for column in _channels(table, chosen, options)]


def _with_other_flow(measures: list[Column], loads: list[Column]) -> list[Column]:
    """The export beside an import is no less a channel for a word in its name that the vocabulary lacks."""
    flows = {flow_of(column.label) or "import" for column in measures}
    others = [column for column in loads if column.label.unit and flow_of(column.label) not in (None, *flows)]
    return measures + others if measures else []


def _may_hold_values(column: Column) -> bool:
    # A number of eight digits can look like a date.
    numeric = column.kind in ("number", "empty") or (column.kind == "date" and column.examples[0].isdigit())
    if not column.name:
        return False
    return numeric or plain(column.name) == "value" or (column.kind == "text" and bool(column.label.unit))


def _without_chance_codes(columns: list[Column]) -> list[Column]:
    """B1 is the export channel beside E1. Elsewhere a name so short is a building's, whatever else it spells."""
    if any(plain(column.name) == "e1" for column in columns):
        return columns
    return [
        replace(column, label=Label(column.name, frozenset(), None, "", plain(column.name)))
        if len(column.name) <= 2 and not column.label.unit
        else column
        for column in columns
    ]


def _relabelled(columns: list[Column], labels: list[Label]) -> list[Column]:
    return [replace(column, label=name) for column, name in zip(columns, labels, strict=True)]


def _measures_of_one(columns: list[Column]) -> list[Column]:
    """All the columns, if each is a measure once the words that they all share are taken for the meter's name."""
    words = [column.label.rest.split() for column in columns]
    shared = set(words[0]).intersection(*words) if words[1:] else set()
    own = (" ".join(word for word in each if word not in shared) for each in words)
    labels = [replace(column.label, rest=rest) for column, rest in zip(columns, own, strict=True)]
    apart = {(flow_of(name), name.part, name.rest, name.unit) for name in labels}
    return _relabelled(columns, labels) if all(map(_is_measure, labels)) and len(apart) == len(labels) else []


def _names_a_meter(name: Label) -> bool:
    numbered = re.search(r"\d", name.rest) and not name.rest.startswith(UNNAMED_COLUMN)
    return bool(numbered or name.has("holder")) and not name.has(*_QUANTITY)


def _is_measure(name: Label) -> bool:
    """Whether a name says what is measured and nothing else, so that it cannot be a meter's."""
    tariff = name.has("import", "export", "part") and re.fullmatch("[1-4]", name.rest)
    return bool(
        (not name.rest or tariff)
        and (name.unit or name.has(*_QUANTITY))
        and not (name.has("holder") and not (name.unit or name.part))
    )


def _is_plainly_no_meter(name: Label, totals: bool = True) -> bool:
    if name.rest or name.has("holder"):
        return False
    if name.unit or name.has(*_QUANTITY):
        return is_foreign(name) or (totals and name.has("total"))
    return name.has(*_FOREIGN, *_CALENDAR, "name", "channel") or (totals and name.has("total"))


def _meter_columns(numeric: list[Column], loads: list[Column]) -> list[Column]:
    """The columns that would be meters in a wide table."""
    if sum(bool(column.label.unit) for column in loads) * 2 > len(loads):
        return [column for column in loads if column.label.unit]
    # Among names such as "Town hall", "Water works" is a place too.
    places = any(not column.label.has(*_QUANTITY) for column in loads)
    return [column for column in (numeric if places else loads) if not _is_plainly_no_meter(column.label)]


def as_meters(columns: list[Column]) -> list[Value]:
    exports = {column.label.rest for column in columns if column.label.has("export", "generation")}
    paired = exports & {
        column.label.rest
        for column in columns
        if column.label.has("import", "measure") and flow_of(column.label) != "export"
    }
    values = []
    for column in columns:
        name = column.label
        if name.rest in paired:
            values.append(Value(column, name, _owner(name)))
        else:
            measure = Label(name.text, name.tags & {"register"}, name.unit, "", "")
            values.append(Value(column, measure, _tidy(split_unit(name.text)[1]) if name.unit else name.text))
    return values


def _owner(name: Label) -> str:
    """A column's name without the words for what it measures."""
    words = re.split(r"([\W_]+)", split_unit(name.text)[1])
    return _tidy(
        "".join(word for word in words if not label(word).only(*_QUANTITY, "part") or label(word).has(*ID_TAGS))
    )


def _tidy(name: str) -> str:
    return re.sub(r"[(\[\uff08]\s*[)\]\uff09]", "", name).strip(" _-:,/.")


def _best(columns: list[Column], test: Callable[[Label], object]) -> list[Column]:
    """The columns whose names pass a test, or all of them if none does."""
    return [column for column in columns if test(column.label)] or columns


def _channels(table: Table, columns: list[Column], options: Options) -> list[Column]:
    """Of several measures of one meter, those that add up to its import and to its export, each counted once."""
    filled = [column for column in columns if column.kind != "empty"]
    columns = _best(
        filled, lambda name: not (name.unit.power if name.unit else name.has("power") and not name.has("measure"))
    )
    columns = _best(columns, lambda name: name.has("register") == bool(options.cumulative))
    exports = [column for column in columns if flow_of(column.label) == "export"]
    imports = [column for column in columns if column not in exports]
    # Import and export are measured at the grid. Consumption is measured at the load, and pairs with generation.
    imports = _best(imports, lambda name: not name.has("net"))
    if any(column.label.has("import") for column in imports):
        imports = [column for column in imports if column.label.has("import", "part")]
    exports = _best(exports, lambda name: name.has("export"))
    if imports and imports[0].label.has("net") and not imports[0].label.has("import"):
        exports = []
    elif any(column.label.has("import") for column in imports):
        exports = [column for column in exports if column.label.has("export")]
    return [*_addends(table, imports, options), *_addends(table, exports, options)]


def _addends(table: Table, columns: list[Column], options: Options) -> list[Column]:
    if len(columns) < 2:
        return columns
    parts = [column for column in columns if column.label.part or column.label.rest.isdigit()]
    wholes = _best([column for column in columns if column not in parts], lambda name: name.unit)
    wholes = [column for column in wholes if len(column.examples) > 1] or wholes
    totals = _best(wholes, lambda name: name.has("total")) if parts else wholes
    if not totals:
        return parts
    sample = _sample(table, columns, options)
    whole = sample[totals[0].key]
    if not all(_agree(whole, sample[other.key]) for other in totals[1:]):
        raise InputError(
            f"{table.name}: any of {listed(totals)} could be the load; name it with --value-column, "
            "or give --layout wide if each is a meter"
        )
    circuits = [column for column in parts if column.label.has("circuit")]
    return [totals[0], *([] if totals[0].label.has("total") else circuits)]


def _sample(table: Table, columns: Sequence[Column], options: Options) -> pl.DataFrame:
    keys = [column.key for column in columns]
    return with_numbers(table.sample.lazy(), keys, decimal_mark(table, keys, options.decimal)).fill_nan(None)


def _agree(first: pl.Series, second: pl.Series) -> bool:
    return float((first - second).abs().sum()) <= 0.02 * float(first.abs().sum())


def unit_by_circuit(table: Table, power: Column, columns: list[Column], options: Options) -> Unit | None:
    """The unit of a column of power, where volts times amperes beside it bears one out."""
    circuit = [
        next((each for each in columns if each.label.has(tag) and each.kind == "number"), None)
        for tag in ("voltage", "current")
    ]
    if not all(circuit) or not power.label.has("power") or power in circuit:
        return None
    watts, volts, amperes = _sample(table, [power, *filter(None, circuit)], options).drop_nulls().get_columns()
    kilowatts = float((volts * amperes).sum()) / 1000
    # The power factor and the number of phases are unknown, but units are a thousand apart.
    fitting = (
        unit
        for unit in UNITS.values()
        if unit.power and 0.2 * kilowatts < float(watts.sum()) * unit.factor < 4 * kilowatts
    )
    return next(fitting, None)
