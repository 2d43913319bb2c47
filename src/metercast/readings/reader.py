"""The whole way from files to readings, and an account of what was understood."""

import logging
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import NO_VALUE, NOT_LOAD, Batch, Description, Ledger, SetAside, join
from metercast.readings.clocks import standard_meters
from metercast.readings.durations import MINUTE
from metercast.readings.flows import combine, with_positive_exports
from metercast.readings.formats import read_batches
from metercast.readings.intervals import micros, own_steps, step_runs
from metercast.readings.merge import merge, name_meters
from metercast.readings.options import Options
from metercast.readings.resample import common_interval, resample, sampled_interval
from metercast.readings.spans import mark_registers, measure, register_spans
from metercast.readings.tidy import in_order, tidy

_MOST_WARNINGS = 10


@dataclass(frozen=True)
class Understood:
    """Readings, with all that was decided in reading them."""

    readings: pl.DataFrame
    interval: timedelta | None  # that of the readings; None only if there are none
    timezone: str | None  # as given, or as the format fixes it
    irregular: bool  # whether the readings were made from samples that keep to no interval
    meters: int
    import_kwh: float | None
    export_kwh: float | None
    imports: pl.DataFrame  # `series, time` of each interval with an import value, or of each irregular sample
    series: pl.DataFrame
    files: list[Description]
    set_aside: list[SetAside]
    notes: list[str]


def read(*sources: Any, **options: Any) -> pl.DataFrame:
    """Read meter data to a table of `meter`, `time` (the start of the interval) and `value`, in that order.

    A source is a path, a folder, ``-`` for standard input, an open file, or a table in memory. Values are kWh
    where a unit is known and as written otherwise. Times are UTC where a zone is known and as written otherwise.
    Rows that cannot be used are set aside with a warning. What cannot be told without a guess raises `InputError`.

    Args:
        timezone: The IANA zone of the meters, for stamps that have no offset.
        clock: Whether those stamps follow daylight saving (``local``) or keep ``standard`` time all year.
        interval: Resample to this, such as ``"30m"``, conserving energy.
        unit: ``kWh``, ``Wh``, ``MWh``, or for mean power ``kW``, ``W``, ``MW``.
        channel: ``net`` (import less export), ``import`` or ``export``.
        stamps: Whether a stamp is the ``start`` or the ``end`` of its interval.
        date_order: ``dmy``, ``mdy`` or ``ymd``.
        decimal: ``point`` or ``comma``.
        cumulative: Whether values are a running total.
        layout: Whether value columns are channels (``long``), meters (``wide``) or the slots of a ``day``.
        meter_column, time_column, value_column: Columns by name. Several value columns are added.
        meter_id: The id for files that name no meter.
        sheet: The sheet of a workbook.
        encoding: The encoding of text.
        skip_bad_rows: Set aside rows that do not fit the header, instead of refusing the file.

    >>> import io
    >>> read(io.StringIO("Zeit bis;Leistung [kW]\\n15.01.2024 00:30;1,0\\n15.01.2024 01:00;0,5")).row(0)
    ('meter', datetime.datetime(2024, 1, 15, 0, 0), 0.5)
    """
    return examine(*sources, **options).readings


def examine(*sources: Any, **options: Any) -> Understood:
    """As `read`, with what was understood."""
    understood = survey(*sources, **options)
    if understood.readings.is_empty():
        cause = _main_loss(understood.set_aside, understood.files)
        raise InputError(f"{cause} no whole interval; give a longer period or a shorter --interval")
    warn(understood.set_aside, understood.notes)
    return understood


def _main_loss(set_aside: list[SetAside], files: list[Description]) -> str:
    most = max(set_aside, key=lambda aside: aside.count, default=None)
    return f"{most}, which leaves" if most else f"{files[0].file}: it gives"


def warn(set_aside: list[SetAside], notes: list[str]) -> None:
    lines = [*notes, *(str(aside) for aside in set_aside if aside.reason not in (NO_VALUE, NOT_LOAD))]
    if len(lines) > _MOST_WARNINGS:
        lines[_MOST_WARNINGS:] = [f"and {len(lines) - _MOST_WARNINGS} more notices, which `metercast inspect` lists"]
    for line in lines:
        logging.getLogger("metercast").warning("%s", line)


def survey(*sources: Any, **options: Any) -> Understood:
    """As `examine`, but without warnings, and content with samples that make no whole interval."""
    ledger = Ledger(Options(**options))
    listed = [each for source in sources for each in (source if isinstance(source, list | tuple) else [source])]
    if not listed:
        raise InputError("no files were given; name at least one")
    batch, files, regular = _gather(listed, ledger)
    if batch.rows.is_empty():
        raise InputError(f"{_main_loss(ledger.set_aside(), files)} no readings; check the file and the options")
    timezone = ledger.options.timezone or batch.timezone
    spans, lengths = _spans(batch, ledger)
    irregular = not regular or lengths is None
    interval = ledger.options.given_interval
    if interval is None and spans.height:
        interval = sampled_interval(spans) if irregular or lengths is None else common_interval(lengths)
    spans = with_positive_exports(replace(batch, rows=spans))
    totals = _totals(replace(batch, rows=spans))
    if "vague" in spans.columns:
        spans = ledger.without(spans, pl.col("vague"), "in the total, but cannot be placed in time")
    placed = replace(batch, rows=resample(spans, interval, timezone, ledger) if interval else spans)
    counted = batch if irregular and ledger.options.interval is None else placed
    return Understood(
        readings=combine(placed, ledger),
        interval=interval,
        timezone=timezone,
        irregular=counted is batch,
        meters=batch.series["meter"].n_unique(),
        import_kwh=totals[0],
        export_kwh=totals[1],
        imports=counted.split(pl.col("flow") == "import")[0].select("series", "time"),
        series=batch.series,
        files=files,
        set_aside=ledger.set_aside(),
        notes=ledger.notes,
    )


def _gather(sources: list[Any], ledger: Ledger) -> tuple[Batch, list[Description], bool]:
    """All the files as one batch, what each was, and whether those without registers kept to an interval."""
    batches = [join([batch]) for source in sources for batch in read_batches(source, ledger)]
    standard = standard_meters(batches, ledger)
    # Each is taken off the list, so that its rows are not held twice.
    batches = [tidy(batches.pop(0), ledger, standard) for _ in range(len(batches))]
    files = [batch.about for batch in batches]
    batches = name_meters(batches, ledger)
    # Files that hold a single instant each have an interval only together.
    snapshots = [batch for batch in batches if batch.rows["time"].min() == batch.rows["time"].max() is not None]
    if len(snapshots) > 1:
        rest = [batch for batch in batches if not any(batch is each for each in snapshots)]
        batches = [*rest, tidy(join(snapshots), ledger, standard)]
    measured = [measure(mark_registers(batch, ledger), ledger) for batch in batches]
    return merge([batch for batch, _ in measured], ledger), files, all(regular for _, regular in measured)


def _spans(batch: Batch, ledger: Ledger) -> tuple[pl.DataFrame, pl.Series | None]:
    """The spans of all series, and the lengths of their intervals unless a register keeps to none."""
    samples, spans = batch.split(pl.col("register"))
    if spans["value"].has_nulls():
        spans = spans.drop_nulls("value")
    spans = spans.with_columns(stated=True)
    lengths = spans["length"]
    if samples.is_empty():
        return spans, lengths
    steps = own_steps(step_runs(samples.drop_nulls("time")), share=0.9)
    on_minutes = (samples["time"].to_physical() % micros(MINUTE) == 0).all()
    between = register_spans(samples, ledger).with_columns(stated=False)
    spans = in_order(pl.concat([spans, between], how="diagonal"))
    if steps.is_empty() or not (on_minutes and steps["regular"].all()):
        return spans, None
    return spans, lengths.append(between["series"].replace_strict(steps["series"], steps["step"]))


def _totals(batch: Batch) -> tuple[float | None, float | None]:
    """Energy imported and exported. A negative import is an export."""
    exports, imports = (rows["value"] for rows in batch.split(pl.col("flow") == "export"))
    negative = float(imports.clip(upper_bound=0).sum())
    imported = float(imports.sum()) - negative if len(imports) else None
    return imported, (float(exports.sum()) - negative) or None
