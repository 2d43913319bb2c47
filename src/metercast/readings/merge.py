"""Many files to one batch: whose the unnamed readings are, and what holds where files overlap."""

from dataclasses import replace
from pathlib import PurePath

import polars as pl

from metercast.readings.batch import NOT_LOAD, Batch, Ledger, join
from metercast.readings.durations import DAY, HOUR
from metercast.readings.intervals import micros
from metercast.readings.tidy import in_order, repeats, without_repeats

UNNAMED_METER = "meter"


def name_meters(batches: list[Batch], ledger: Ledger) -> list[Batch]:
    """Files that name no meter are periods of one, unless they disagree where they overlap: then each is its own."""
    given = ledger.options.meter_id
    unnamed = {at: batch.split(pl.col("meter").is_null())[0] for at, batch in enumerate(batches)}
    unnamed = {at: rows for at, rows in unnamed.items() if rows.height}
    names = dict.fromkeys(unnamed, given or UNNAMED_METER)
    if not given and len(unnamed) > 1 and _disagree([replace(batches[at], rows=rows) for at, rows in unnamed.items()]):
        names = dict(zip(unnamed, _file_names([batches[at].about.file for at in unnamed]), strict=True))
        ledger.notes.append(
            "the files name no meter and differ where they overlap, so each is a meter; --meter-id joins them"
        )
    return [
        replace(batch, series=batch.series.with_columns(pl.col("meter").fill_null(names.get(at, UNNAMED_METER))))
        for at, batch in enumerate(batches)
    ]


def _disagree(batches: list[Batch]) -> bool:
    rows = in_order(join(batches).rows)
    repeated = repeats(rows)
    # Zeros agree by chance, and a day or two at the end of an export may have been corrected since.
    value = rows["value"]
    compared = repeated & ((value != 0) | (value.shift(-1) != 0))
    differing = (compared & (value != value.shift(-1))).sum()
    return differing > compared.sum() / 2 and repeated.sum() > sorted(batch.rows.height for batch in batches)[-2] / 4


def _file_names(files: list[str]) -> list[str]:
    stems = [PurePath(file.removesuffix(".gz")).stem for file in files]
    return stems if len(set(stems)) == len(stems) else files


def merge(batches: list[Batch], ledger: Ledger) -> Batch:
    """One ordered batch of spans and register samples. The later file wins, but a finer reading beats a coarser."""
    batch = _without_redundant_power(join([_in_use(batch) for batch in batches]), ledger)
    energy = batch.series.with_columns(power=False)
    batch = join([replace(batch, series=energy)]) if batch.series["power"].any() else batch
    rows, length = batch.rows, pl.col("length")
    mixed = rows["length"].min() != rows["length"].max()
    if (
        len(batches) == 1
        and not mixed
        and rows["series"].is_sorted()
        and batch.series.height == batches[0].series.height
    ):
        return batch
    rows = in_order(rows.sort("length", descending=True, maintain_order=True) if mixed else rows)
    rows = without_repeats(rows, repeats(rows), ledger)
    if mixed:
        step = pl.when(pl.col("series") == pl.col("series").shift(-1)).then(
            pl.col("time").to_physical().diff().shift(-1)
        )
        slack = pl.when(length > micros(HOUR), length <= micros(DAY)).then(micros(HOUR)).otherwise(0)
        rows = ledger.without(rows, step < length - slack, "overlaps finer readings")
    return replace(batch, rows=rows)


def _in_use(batch: Batch) -> Batch:
    """The batch without series that have no rows, and with a `length` column."""
    rows = batch.rows if "length" in batch.rows.columns else batch.rows.with_columns(length=pl.lit(None, pl.Int64))
    used = rows["series"].unique().sort()
    if len(used) == batch.series.height:
        return replace(batch, rows=rows)
    return replace(batch, series=batch.series[used], rows=rows.with_columns(series=used.search_sorted(rows["series"])))


def _without_redundant_power(batch: Batch, ledger: Ledger) -> Batch:
    """A device that reports both a register and its power is read by the register."""
    redundant, kept = batch.split(pl.col("power") & pl.col("register").any().over("meter"))
    ledger.record(redundant, NOT_LOAD)
    return _in_use(replace(batch, rows=kept)) if redundant.height else batch
