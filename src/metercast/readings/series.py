"""From the labels on a table's rows and columns to its series: a meter, a flow, a part and a unit for each."""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import Ledger
from metercast.readings.cells import cleaned, distinct
from metercast.readings.columns import Column, Descriptors, title_value
from metercast.readings.tables import Table
from metercast.readings.units import Unit, split_unit
from metercast.readings.values import Value, flow_of, is_foreign
from metercast.readings.vocabulary import Label, label, plain, section

_CHANNEL = {
    "owner": pl.String,
    "flow": pl.String,
    "part": pl.String,
    "power": pl.Boolean,
    "register": pl.Boolean,
    "unit": pl.String,
    "factor": pl.Float64,
}


@dataclass(frozen=True)
class Subjects:
    """The different combinations of meter and labels in a table's rows."""

    table: pl.DataFrame  # meter, and label as one text
    of_rows: pl.Series


def find_subjects(table: Table, descriptors: Descriptors, cells: pl.DataFrame) -> Subjects:
    found = pl.DataFrame({"meter": [_titled_meter(table)], "label": [""]}, schema_overrides={"meter": pl.String})
    places = pl.zeros(cells.height, pl.UInt32, eager=True)
    if descriptors.meter:
        ids, places = distinct(_carried_down(cells[descriptors.meter.key]))
        found = pl.DataFrame({"meter": _checked_ids(table, table.ids(ids)), "label": ""})
        if descriptors.meter.label.has("entity"):
            found = _entities(found["meter"])
    for column in descriptors.channels:
        labels, label_places = distinct(cells[column.key])
        pairs, places = distinct(places.cast(pl.UInt64) * len(labels) + label_places)
        text = cleaned(labels).fill_null("").gather(pairs % len(labels))
        found = found[pairs // len(labels)].with_columns(label=pl.col("label") + " " + text)
    return Subjects(found, places)


def _carried_down(ids: pl.Series) -> pl.Series:
    """An id that is written once, in a merged cell, holds for the rows below."""
    return ids.fill_null(strategy="forward") if 2 * ids.null_count() > len(ids) else ids


def _checked_ids(table: Table, ids: pl.Series) -> pl.Series:
    rounded = ids.filter(ids.str.contains(r"^\d[.,]\d+E\+\d\d$"))
    if ids.count() > len(rounded) > 0 or len(rounded) > 1:
        raise InputError(f"{table.name}: a spreadsheet has rounded the meter id {rounded[0]}; export the file again")
    return ids


def _titled_meter(table: Table) -> str | None:
    """The meter that a table without a column of ids names in its title or its header."""
    form = re.compile(rf"(?<![\w.])(?:{section('forms')['point']})(?![\w.])")
    inline = {found for row in [*table.titles, table.names] for cell in row for found in form.findall(cell)}
    titled = title_value(table, "point", "meter", "holder")
    if len(inline) == 1:
        return str(inline.pop())
    return titled if titled and re.search(r"\d", titled) else None


def _entities(ids: pl.Series) -> pl.DataFrame:
    """Home Assistant names a sensor for what it measures. Those that differ only in tariff or flow are one meter."""
    names = {entity: label(entity) for entity in ids.drop_nulls()}
    kept = {entity: name for entity, name in names.items() if not is_foreign(name)} or names
    energy = {name.rest for name in kept.values() if not _is_power(name)}
    kept = {entity: name for entity, name in kept.items() if not _is_power(name) or name.rest not in energy}
    kin: dict[str, list[str]] = {}
    for entity, name in sorted(kept.items()):
        kin.setdefault(name.rest, []).append(entity)
    rows = []
    for entity in ids:
        if entity not in kept:
            rows.append((entity, "unrelated"))
            continue
        name = kept[entity]
        channels = {(flow_of(kept[each]) == "export", kept[each].part) for each in kin[name.rest]}
        joined = 1 < len(channels) == len(kin[name.rest])
        unit = name.unit.name if name.unit else "power" if _is_power(name) else ""
        rows.append((kin[name.rest][0], f"{flow_of(name) or ''} {name.part} {unit}") if joined else (entity, unit))
    return pl.DataFrame(rows, schema={"meter": pl.String, "label": pl.String}, orient="row")


def _is_power(name: Label) -> bool:
    if name.unit:
        return name.unit.power
    return name.has("power") and not re.search("energ|consum|usage|verbr|import|export", plain(name.text))


def list_series(
    table: Table, subjects: pl.DataFrame, values: list[Value], unit: Unit | None, ledger: Ledger
) -> pl.DataFrame:
    """A row for each value column and subject, in that order. A null `flow` marks what is no part of the load."""
    texts = subjects["label"].unique(maintain_order=True).to_list()
    if len(texts) * len(values) > 100_000:
        raise InputError(f"{table.name}: too many kinds of row and column; name the values with --value-column")
    rows = [_channel(table, value, label(text), unit, ledger) for value in values for text in texts]
    channels = pl.DataFrame(rows, schema=_CHANNEL, orient="row")
    keys = pl.DataFrame({"column": range(len(values))}).join(
        pl.DataFrame({"label": texts}), how="cross", maintain_order="left_right"
    )
    channels = keys.hstack(channels).with_columns(_unless_counted_twice(texts, len(values)))
    listed = keys.select("column").unique(maintain_order=True).join(subjects, how="cross", maintain_order="left_right")
    listed = listed.join(channels, on=["column", "label"], how="left", maintain_order="left")
    meter = pl.concat_str("meter", "owner", separator="/", ignore_nulls=True).replace("", None)
    wide = any(value.meter for value in values) and subjects["meter"].n_unique() == 1
    return listed.with_columns(meter=pl.col("owner") if wide else meter).drop("owner", "column")


def _unless_counted_twice(texts: list[str], columns: int) -> pl.Expr:
    """The flow, or null for labels that repeat others: a total beside parts, net beside import, power beside energy."""
    names = [label(text) for text in texts]
    loads = [name for name in names if not is_foreign(name)]
    flows = Counter(flow_of(name) == "export" for name in loads if name.part)
    twice = [
        (name.has("total") and flows[flow_of(name) == "export"] > 1)
        or (name.has("net") and any(other.has("import") for other in loads if other is not name))
        or (name.has("generation") and any(other.has("export") for other in loads if other is not name))
        or (
            _is_power(name)
            and any(other.unit and not other.unit.power and flow_of(other) == flow_of(name) for other in loads)
        )
        for name in names
    ]
    return pl.when(~pl.lit(pl.Series(twice * columns))).then("flow").alias("flow")


def _channel(table: Table, value: Value, row: Label, fallback: Unit | None, ledger: Ledger) -> tuple[object, ...]:
    column = value.label
    unit = ledger.options.given_unit or row.unit or column.unit or fallback
    flow = flow_of(row) or flow_of(column) or _titled_flow(table) or "import"
    foreign = is_foreign(row)
    if unit is None and not foreign and (_is_power(column) or _is_power(row)):
        raise InputError(f"{table.name}: {value.column.name!r} is power in no stated unit; give --unit W, kW or MW")
    # A label in unknown words may be a second circuit or the export, so it is neither added nor netted.
    unknown = row.rest if row.rest and not row.has("import", "export", "generation", "part", "measure") else None
    owner = "/".join(filter(None, [value.meter, unknown])) or None
    part = " ".join(
        filter(None, [column.part, row.part, *(name.rest for name in (column, row) if name.rest.isdigit())])
    )
    register = column.has("register") or row.has("register")
    power = unit is not None and unit.power
    return (
        owner,
        None if foreign else flow,
        part or value.part,
        power,
        register,
        unit and unit.name,
        unit.factor if unit else 1.0,
    )


def _titled_flow(table: Table) -> str | None:
    return flow_of(label(title_value(table, "direction") or ""))


def stated_unit(table: Table, values: list[Column]) -> Unit | None:
    """The one unit that the cells themselves or the title give."""
    titles = [cell for row in table.titles for cell in row]
    cells = [cell for column in values[:50] for cell in column.examples[:3] if cell[-1].isalpha()]
    places = [[re.sub(r"^[\d.,-]+", "", cell) for cell in cells], [title_value(table, "unit") or ""], titles]
    for texts in places:
        units = {unit for text in texts if (unit := split_unit(text)[0]) and (len(unit.name) > 1 or len(text) < 4)}
        if len(units) == 1:
            return units.pop()
    return None
