"""A table in any layout (long, wide, or a day to a row) to a batch of series."""

from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import NOT_LOAD, SERIES, Batch, Description, Ledger
from metercast.readings.cells import cleaned, distinct
from metercast.readings.columns import Column, Descriptors, describe_columns, find_descriptors, named
from metercast.readings.days import Slots, add_clocks, find_slots
from metercast.readings.durations import DAY, HOUR, MINUTE, is_interval
from metercast.readings.numbers import as_numbers, decimal_mark
from metercast.readings.options import Options
from metercast.readings.series import find_subjects, list_series, stated_unit
from metercast.readings.sources import NoReadingsError
from metercast.readings.tables import Table
from metercast.readings.timing import TimeColumns, Times, find_time_columns, read_ends, read_times
from metercast.readings.values import Value, as_meters, choose_values, is_foreign, unit_by_circuit
from metercast.readings.vocabulary import plain, terms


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
    cells = load_cells(
        table, plan.label_columns, plan.value_columns, ledger, spare=len(plan.slots) and len(plan.value_columns) // 24
    )
    times = read_times(table, plan.time, cells, options)
    subjects = find_subjects(table, plan.descriptors, cells)
    unit = stated_unit(table, plan.value_columns) or unit_by_circuit(
        table, plan.values[0].column, plan.columns, options
    )
    series = list_series(table, subjects.table, plan.values, unit, ledger)

    base = cells.select("line", ledger.file(table.name), time=times.time, series=subjects.of_rows)
    base = base.with_columns(
        *_flags(plan.descriptors.quality, cells), *([] if times.clock is None else [times.clock.alias("clock")])
    )
    step, totals = _stated_step(table, plan, times, cells, options)
    rows = _stack(plan, base.with_columns(total=totals), cells, subjects.table.height)
    rows = ledger.without(rows, pl.col("total"), "a total over a longer period").drop("total")
    rows = _of_the_load(rows, series, plan.descriptors.meter is not None, ledger)

    about = _describe(table, plan, series, times, options)
    if "clock" in rows.columns:
        rows = add_clocks(rows, table.name, options.timezone, about.stamps == "end")
    if plan.slots and not about.units and (rows["value"].fill_nan(None) > 1000).mean() == 1:
        raise InputError(f"{table.name}: no unit is stated and the values are large for kWh; give --unit")
    return Batch(series.select(*SERIES), rows, about, step, plain=_is_plain(plan))


def _plan(table: Table, options: Options) -> _Plan:
    if not table.sample.drop("line").select(pl.any_horizontal(pl.all().is_not_null()).any()).item():
        raise NoReadingsError(f"{table.name}: there are no rows below the header; export the file again")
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
    """The columns in full, in one pass that keeps no text. The last `spare` numbers may be left off a row."""
    mark = decimal_mark(table, [column.key for column in numbers], ledger.options.decimal)
    as_labels = {
        column.key: pl.col(column.key).cast(pl.Categorical(pl.Categories.random()))
        if column.sample.dtype == pl.String
        else pl.col(column.key)
        for column in labels
    }
    wanted = [*as_labels.values(), *(as_numbers(column.key, column.sample.dtype, mark) for column in numbers)]
    try:
        cells = table.cells.select("line", *wanted).collect(engine="streaming")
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


def _flags(quality: list[Column], cells: pl.DataFrame) -> list[pl.Expr]:
    """The `flagged` column, if the table has quality flags."""
    flags = []
    for column in quality:
        marks, places = distinct(cells[column.key])
        bad = terms("cells", "invalid") | (terms("cells", "no") if column.label.has("valid") else set())
        flags.append(pl.Series([plain(mark or "") in bad for mark in cleaned(marks)], dtype=pl.Boolean).gather(places))
    return [pl.any_horizontal(flags).alias("flagged")] if flags else []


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
            pieces.append(rows.with_columns(value=cells[value.column.key]))
            continue
        slots = plan.slots[number]
        day = [
            rows.with_columns(value=cells[column.key], clock=pl.lit(start, pl.Duration("us")))
            for column, start in zip(slots.columns, slots.starts, strict=True)
        ]
        pieces.append(pl.concat(day).sort("line", maintain_order=True))
    return pl.concat(pieces)


def _of_the_load(rows: pl.DataFrame, series: pl.DataFrame, has_ids: bool, ledger: Ledger) -> pl.DataFrame:
    """The rows that are part of a meter's load, in kWh or kW."""
    if series["flow"].has_nulls():
        rows = ledger.without(rows, series["flow"].is_null().gather(rows["series"]), NOT_LOAD)
    if has_ids and series["meter"].has_nulls():
        rows = ledger.without(rows, series["meter"].is_null().gather(rows["series"]), "no meter id")
    if (series["factor"] != 1).any():
        rows = rows.with_columns(pl.col("value") * series["factor"].gather(rows["series"]))
    return rows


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
    about = Description(
        table.name,
        "messages" if table.messages else layout,
        {role: [column.name for column in columns] for role, columns in roles.items() if columns},
        series.drop_nulls("flow")["unit"].drop_nulls().unique(maintain_order=True).to_list(),
    )
    # Slots are placed by their starts, whichever edge their names give.
    if plan.slots or times.step:
        return about
    return replace(about, stamps=options.stamps or (None if _is_plain(plan) else times.edge) or "start")
