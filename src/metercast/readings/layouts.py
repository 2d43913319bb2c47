"""A table in any layout (long, wide, or a day to a row) to a batch of series."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import NOT_LOAD, SERIES, Batch, Description, Ledger
from metercast.readings.cells import cleaned, distinct
from metercast.readings.columns import Column, Descriptors, describe_columns, find_descriptors, named
from metercast.readings.days import Slots, add_clocks, find_slots
from metercast.readings.durations import DAY, HOUR, MINUTE, is_interval
from metercast.readings.numbers import decimal_mark, with_numbers
from metercast.readings.options import Edge, Options
from metercast.readings.series import find_subjects, list_series, stated_unit
from metercast.readings.tables import Table
from metercast.readings.timing import TimeColumns, Times, find_time_columns, own_zone, read_ends, read_times
from metercast.readings.values import Value, as_meters, choose_values, is_foreign, unit_by_circuit
from metercast.readings.vocabulary import label, plain, terms


@dataclass(frozen=True)
class _Plan:
    """The part that each column plays."""

    columns: list[Column]
    time: TimeColumns
    descriptors: Descriptors
    values: list[Value]
    slots: list[Slots]  # one for each value, in a table with a day to a row

    @property
    def value_columns(self) -> list[Column]:
        return [column for each in self.slots for column in each.columns] or [value.column for value in self.values]

    @property
    def label_columns(self) -> list[Column]:
        return [*self.time.used, *filter(None, [self.time.end]), *self.descriptors.columns]


def table_batch(table: Table, ledger: Ledger) -> Batch:
    options = ledger.options
    plan = _plan(table, options)
    # A day of 23 hours is an hour's slots short.
    spare = len(plan.value_columns) // 24 if plan.slots else 0
    cells = load_cells(table, plan.label_columns, plan.value_columns, ledger, spare)
    times = read_times(table, plan.time, cells, ledger)
    subjects = find_subjects(table, plan.descriptors, cells)
    unit = stated_unit(table, plan.value_columns)
    unit = unit or unit_by_circuit(table, plan.values[0].column, plan.columns, options)
    series = list_series(table, subjects.table, plan.values, unit, options)

    step, totals = _stated_step(table, plan, times, cells, options)
    base = cells.select("line", ledger.file(table.name), time=times.time, series=subjects.of_rows, total=totals)
    if times.clock is not None:
        base = base.with_columns(clock=times.clock)
    rows = _stack(plan, base, cells, subjects.table.height)
    rows = ledger.without(rows, pl.col("total"), "a total over a longer period").drop("total")
    rows = _of_the_load(rows, series, plan.descriptors.meter is not None, ledger)

    about = _describe(table, plan, series, times, options)
    _note_unexplained(plan, about, ledger)
    # Slots are already placed by their starts, whichever edge their names give.
    ends = about.stamps == "end" and not plan.slots and not times.step
    if "clock" in rows.columns:
        rows = add_clocks(rows, table.name, options.timezone, ends)
    if plan.slots and not about.units and (rows["value"].fill_nan(None) > 1000).mean() == 1:
        raise InputError(f"{table.name}: no unit is stated and the values are large for kWh; give --unit")
    return Batch(series.select(*SERIES), rows, about, ends, step, own_zone(plan.time), plain=_is_plain(plan))


def _plan(table: Table, options: Options) -> _Plan:
    columns = describe_columns(table)
    given = [named(table, columns, name) for name in options.value_columns]
    ids = [named(table, columns, options.meter_column)] if options.meter_column else []
    time = find_time_columns(table, [column for column in columns if column not in given + ids], options.time_column)
    free = [column for column in columns if column not in (*time.used, *time.unused, *given)]
    by_day = options.layout == "day" or (options.layout is None and time.dates_only and not given)
    slots = [each for each in find_slots(free, options) if not is_foreign(each.label)] if by_day else []
    if options.layout == "day" and not slots:
        raise InputError(f"{table.name}: no columns are named for the times or periods of a day; leave out --layout")
    taken = {column for each in slots for column in each.columns}
    descriptors = find_descriptors(
        table, [column for column in free if column not in taken], time.used, options.meter_column
    )
    if slots:
        values = [Value(each.columns[0], each.label) for each in slots]
    elif given:
        added = [Value(column, column.label, part=column.name if given[1:] else "") for column in given]
        values = as_meters(given) if options.layout == "wide" else added
    else:
        free = [column for column in free if column not in descriptors.columns]
        values = choose_values(table, free, descriptors.meter is not None, options)
    return _Plan(columns, time, descriptors, values, slots)


def load_cells(
    table: Table, labels: list[Column], numbers: list[Column], ledger: Ledger, spare: int = 0
) -> pl.DataFrame:
    """The columns in full, keeping no text. The last `spare` numbers may be left off a row."""
    mark = decimal_mark(table, [column.key for column in numbers], ledger.options.decimal)
    as_labels = {
        column.key: pl.col(column.key).cast(pl.Categorical(pl.Categories.random()))
        if column.sample.dtype == pl.String
        else pl.col(column.key)
        for column in labels
    }
    try:
        cells = with_numbers(table.cells, [column.key for column in numbers], mark, pl.col("line"), *as_labels.values())
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{table.name}: {str(error).splitlines()[0]}; export the file again") from None
    if table.ragged.height:
        cells = cells.filter(~pl.col("line").is_in(_misfits(table, cells, numbers, spare, ledger).implode()))
    blank = cells.select(pl.all_horizontal(pl.exclude("line").is_null())).to_series()
    return cells.filter(~blank) if blank.any() else cells


def _misfits(table: Table, cells: pl.DataFrame, numbers: list[Column], spare: int, ledger: Ledger) -> pl.Series:
    """Report the rows whose fields cannot be matched to the header, and give their lines."""
    width, fields = len(table.names), pl.col("fields")
    # Titles and notes between the rows are not expected to fit.
    has_values = pl.any_horizontal(pl.col(column.key).is_not_nan() for column in numbers).fill_null(False)
    ragged = table.ragged.join(cells.select("line", has_values=has_values), on="line", maintain_order="left")
    needed = 1 + max(int(key) for key in cells.columns if key != "line")
    cut = ragged.filter("cut", fields <= needed)
    long = ragged.filter("has_values", fields > width)
    # Some programs leave off empty fields at the end. Where that is rare, a field may be missing from anywhere.
    short = ragged.filter(~pl.col("cut"), fields > 1, fields <= max(int(each.key) for each in numbers) - spare)
    short = short if short.height <= max(3, cells.height / 100) else short.clear()
    too_few = f"fewer fields than the {width} of the header"
    ledger.record(short.filter(~pl.col("has_values")).with_columns(ledger.file(table.name)), too_few)
    ledger.misfits(table.name, long, f"more fields than the {width} of the header")
    ledger.misfits(table.name, short.filter("has_values"), too_few)
    ledger.misfits(table.name, cut, "the file stops in the middle of a row")
    return pl.concat([long, short, cut])["line"]


def _with_values(rows: pl.DataFrame, column: Column, plan: _Plan, cells: pl.DataFrame) -> pl.DataFrame:
    """The rows with a column's `value`, and whether each is `flagged` if the table has quality flags."""
    rows, quality = rows.with_columns(value=cells[column.key]), plan.descriptors.quality
    if not quality:
        return rows
    # The flags that follow a column are its own. One without any goes by all the others.
    after = (each for each in plan.columns if int(each.key) > int(column.key))
    own = [each for each in takewhile(lambda each: each.kind != "number" or each in quality, after) if each in quality]
    return rows.with_columns(flagged=pl.any_horizontal(_is_invalid(each, cells[each.key]) for each in own or quality))


def _is_invalid(quality: Column, cells: pl.Series) -> pl.Series:
    marks, places = distinct(cells)
    bad = terms("cells", "invalid") | (terms("cells", "no") if quality.label.has("valid") else set())
    if not quality.label.has("valid") and 2 * (quality.sample.cast(pl.String) == "N").sum() > len(quality.sample):
        bad -= {"n"}  # On most rows, N is normal rather than null.
    return pl.Series([plain(mark or "") in bad for mark in cleaned(marks)], dtype=pl.Boolean).gather(places)


def _stated_step(
    table: Table, plan: _Plan, times: Times, cells: pl.DataFrame, options: Options
) -> tuple[timedelta | None, pl.Expr]:
    """The interval that the table states, and which of its rows are totals of a day or more among shorter ones."""
    step = plan.slots[0].step if plan.slots else times.step
    if plan.time.end is None:
        return step, pl.lit(False)
    ends = read_ends(table, cells[plan.time.end.key], options)
    if ends.dtype != times.time.dtype or not ends.count():
        return step, pl.lit(False)
    spans = ends - times.time
    usual = spans.drop_nulls().mode().sort()[0]
    # An end may be the last minute or second inside the interval.
    step = next((each for each in (usual, usual + MINUTE, usual + MINUTE / 60) if is_interval(each)), None)
    return step, pl.lit(spans > DAY - 2 * HOUR) & (usual < DAY / 2)


def _stack(plan: _Plan, base: pl.DataFrame, cells: pl.DataFrame, subjects: int) -> pl.DataFrame:
    """A row for each value."""
    pieces = []
    for number, value in enumerate(plan.values):
        rows = base.with_columns(pl.col("series") + number * subjects) if number else base
        if not plan.slots:
            pieces.append(_with_values(rows, value.column, plan, cells))
            continue
        slots = plan.slots[number]
        day = [
            _with_values(rows, column, plan, cells).with_columns(clock=pl.lit(start, pl.Duration("us")))
            for column, start in zip(slots.columns, slots.starts, strict=True)
        ]
        pieces.append(pl.concat(day).sort("line", maintain_order=True))
    return pl.concat(pieces)


def _of_the_load(rows: pl.DataFrame, series: pl.DataFrame, has_ids: bool, ledger: Ledger) -> pl.DataFrame:
    """The rows that are part of a meter's load, in kWh or kW."""
    if series["flow"].has_nulls():
        rows = ledger.without(rows, series["flow"].is_null().gather(rows["series"]), NOT_LOAD)
        unread = series.filter(pl.col("flow").is_null().all().over("meter"))["meter"].drop_nulls()
        if len(unread):
            ledger.notes.append(
                f"{unread.n_unique():,} meters, such as {unread[0]}, measure no electricity and were left out"
            )
    if has_ids and series["meter"].has_nulls():
        rows = ledger.without(rows, series["meter"].is_null().gather(rows["series"]), "no meter id")
    if (series["factor"] != 1).any():
        rows = rows.with_columns(pl.col("value") * series["factor"].gather(rows["series"]))
    return rows


def _note_unexplained(plan: _Plan, about: Description, ledger: Ledger) -> None:
    """Warn of columns of energy that were left out only because their names are not in the vocabulary."""
    names = [label(name) for name in about.columns.get("ignored", [])]
    unknown = [name.text for name in names if name.unit and name.rest and not name.unit.power and not is_foreign(name)]
    if unknown and not ledger.options.value_columns and about.layout == "long" and not _is_plain(plan):
        ledger.notes.append(f"{about.file}: the column {unknown[0]!r} was left out; --value-column picks others")


def _is_plain(plan: _Plan) -> bool:
    return [plain(column.name) for column in (*plan.time.used, *plan.value_columns)] == ["time", "value"]


def _describe(table: Table, plan: _Plan, series: pl.DataFrame, times: Times, options: Options) -> Description:
    roles = {
        "meter": list(filter(None, [plan.descriptors.meter])),
        "time": [*plan.time.used, *filter(None, [plan.time.end])],
        "value": plan.value_columns,
        "channel": plan.descriptors.channels,
        "quality": plan.descriptors.quality,
    }
    used = {column.key for columns in roles.values() for column in columns}
    roles["ignored"] = [column for column in plan.columns if column.key not in used and column.name]
    layout = "day per row" if plan.slots else "wide" if any(value.meter for value in plan.values) else "long"
    return Description(
        table.name,
        "messages" if table.messages else layout,
        {role: [column.name for column in columns] for role, columns in roles.items() if columns},
        series.drop_nulls("flow")["unit"].drop_nulls().unique(maintain_order=True).to_list(),
        _edge(plan, times, options),
    )


def _edge(plan: _Plan, times: Times, options: Options) -> Edge:
    if plan.slots or times.step:
        return "end" if any(slots.ends for slots in plan.slots) else "start"
    return options.stamps or (None if _is_plain(plan) else times.edge) or "start"
