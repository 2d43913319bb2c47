"""From the labels on a table's rows and columns to its series: a meter, a flow, a part and a unit for each."""

import re
from dataclasses import dataclass

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import cleaned, distinct
from metercast.readings.columns import Column, Descriptors, title_value
from metercast.readings.options import Options
from metercast.readings.tables import Table
from metercast.readings.units import Unit, split_unit
from metercast.readings.values import Value, flow_of, is_foreign
from metercast.readings.vocabulary import Label, among, label, plain, section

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
        owners = pairs // len(labels)
        found = found[owners].with_columns(label=pl.col("label") + " " + _without_customer_kinds(text, owners))
    return Subjects(found, places)


def _without_customer_kinds(labels: pl.Series, owners: pl.Series) -> pl.Series:
    """Where no meter has two electric labels and none names a flow, "solar" or "shop" describes the customer."""
    electric = [name for name in map(label, labels.unique()) if name.text and not is_foreign(name)]
    channelled = owners.filter(labels.is_in([name.text for name in electric])).is_duplicated().any()
    if channelled or any(name.has("import", "export", "either") for name in electric):
        return labels
    return labels.replace([name.text for name in electric if not (name.unit or name.has("register", "power"))], "")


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
    table: Table, subjects: pl.DataFrame, values: list[Value], unit: Unit | None, options: Options
) -> pl.DataFrame:
    """A row for each value column and subject, in that order. A null `flow` marks what is no part of the load."""
    texts = subjects["label"].unique(maintain_order=True).to_list()
    names = among([label(text) for text in texts])
    flow = flow_of(label(title_value(table, "direction") or ""))
    channels = pl.DataFrame(
        [
            (number, text, *_channel(table, value, name, unit, flow, options))
            for number, value in enumerate(values)
            for text, name in zip(texts, names, strict=True)
        ],
        schema={"column": pl.Int64, "label": pl.String, **_CHANNEL},
        orient="row",
    )
    listed = pl.DataFrame({"column": range(len(values))}).join(subjects, how="cross", maintain_order="left_right")
    listed = listed.join(channels, on=["column", "label"], how="left", maintain_order="left")
    wide = any(value.meter for value in values) and subjects["meter"].n_unique() == 1
    meter = pl.col("owner") if wide else pl.concat_str("meter", "owner", separator="/", ignore_nulls=True)
    listed = listed.with_columns(meter=meter.replace("", None))
    if len(names) > 1:
        listed = listed.with_columns(pl.when(~_repeats_others(names)).then("flow").alias("flow"))
    return listed.drop("owner", "column", "label")


def _repeats_others(names: list[Label]) -> pl.Expr:
    """Whether a kind of row is already counted in other rows of its meter."""

    def tagged(tag: str) -> pl.Expr:
        return pl.col("label").is_in([name.text for name in names if name.has(tag)]) & pl.col("flow").is_not_null()

    parts = (tagged("part") & ~tagged("circuit")).sum().over("meter", "flow", "column")
    total = ~tagged("part") & (parts > 1)
    net = (
        tagged("net")
        & ~tagged("import")
        & (tagged("import") | (tagged("measure") & ~tagged("net"))).any().over("meter")
    )
    generation = tagged("generation") & ~tagged("export") & tagged("export").any().over("meter")
    power = pl.col("power") & (pl.col("unit").is_not_null() & ~pl.col("power")).any().over("meter", "flow")
    return total | net | generation | power


def _channel(
    table: Table, value: Value, row: Label, unit: Unit | None, flow: str | None, options: Options
) -> tuple[object, ...]:
    """The fields of `_CHANNEL` for one column and row label, given the unit and flow of the table as a whole."""
    column = value.label
    unit = options.given_unit or row.unit or column.unit or unit
    flow = None if is_foreign(row) else flow_of(row) or flow_of(column) or flow or "import"
    if unit is None and flow and (_is_power(column) or _is_power(row)):
        raise InputError(f"{table.name}: {value.column.name!r} is power in no stated unit; give --unit W, kW or MW")
    # A label in unknown words may be a second circuit or the export, so it is neither added nor netted.
    unknown = row.rest if row.rest and not row.has("import", "export", "generation", "part", "measure") else None
    owner = "/".join(filter(None, [value.meter, unknown])) or None
    numbers = (name.rest for name in (column, row) if name.rest.isdigit())
    part = " ".join(filter(None, [column.part, row.part, *numbers])) or value.part
    register = column.has("register") or row.has("register")
    return owner, flow, part, bool(unit and unit.power), register, unit and unit.name, unit.factor if unit else 1.0


def stated_unit(table: Table, values: list[Column]) -> Unit | None:
    """The one unit that the cells themselves or the title give."""
    cells = [re.sub(r"^[\d.,-]+", "", cell) for column in values[:50] for cell in column.examples[:3]]
    # In "5 kW solar system" and "12 W Main St" a quantity or a name comes with it.
    titles = [cell for row in table.titles for cell in row if not re.search(r"(?i)\d\s?[km]?w|^w\b", cell)]
    for texts in (cells, [title_value(table, "unit") or ""], titles):
        units = {unit for text in set(texts) if (unit := split_unit(text)[0])}
        if len(units) == 1:
            return units.pop()
    return None
