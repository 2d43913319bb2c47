"""The channels of each meter to one value: its import, its export, or the one less the other."""

import numpy as np
import polars as pl

from metercast.readings.batch import Batch, Ledger

# A channel with a value in this share of its meter's intervals is meant to have one in all of them.
_DENSE = 0.9


def with_positive_exports(batch: Batch) -> pl.DataFrame:
    """The rows, with any export channel that is written as negative numbers turned over."""
    if not (batch.series["flow"] == "export").any():
        return batch.rows
    negative = (
        batch.of_rows(pl.col("flow") == "export")
        & batch.rows.select(pl.col("value").max().over("series") <= 0).to_series()
    )
    return batch.rows.with_columns(pl.when(negative).then(pl.col("value").abs()).otherwise("value").alias("value"))


def combine(batch: Batch, ledger: Ledger) -> pl.DataFrame:
    """`meter, time, value` for the chosen channel, from ordered rows on one grid."""
    series = batch.series.with_columns(exports=pl.col("flow") == "export", owner=pl.col("meter").rle_id())
    rows = _signed(batch.rows, series, ledger.options.channel)
    if series["meter"].is_unique().all():
        return rows.select(meter=series["meter"].gather(rows["series"]), time="time", value="value")
    rows = rows.with_columns(series[name].gather(rows["series"]) for name in ("owner", "exports"))
    sums = _summed(rows)
    # Most meters have every channel in every interval, and need no closer look.
    uneven = sums.group_by("owner").agg(pl.col("count").sum(), times=pl.len())
    uneven = uneven.join(rows.group_by("owner").agg(pl.col("series").n_unique()), on="owner")
    uneven = uneven.filter(pl.col("count") != pl.col("times") * pl.col("series"))
    lacking = _lacking(rows.join(uneven, on="owner", how="semi"))
    if lacking.height:
        ledger.record(rows.join(lacking, on=["owner", "time"]), "another channel of the meter has no value then")
        sums = sums.join(lacking, on=["owner", "time"], how="anti", maintain_order="left")
    meters = series["meter"].unique(maintain_order=True)
    return sums.select(meter=meters.gather(sums["owner"]), time="time", value="value")


def _signed(rows: pl.DataFrame, series: pl.DataFrame, channel: str) -> pl.DataFrame:
    """The rows that count towards a channel, each as it is to be added."""
    value = pl.col("value")
    if channel == "net" and not series["exports"].any():
        return rows
    exports = series["exports"].gather(rows["series"])
    if channel == "net":
        return rows.with_columns(value=pl.when(exports).then(0 - value).otherwise(value))
    # A meter with one signed channel exports when that is negative.
    two_way = series.select(pl.col("exports").any().over("owner")).to_series().gather(rows["series"])
    one_way = (value if channel == "import" else 0 - value).clip(lower_bound=0)
    rows = rows.with_columns(value=pl.when(two_way).then(value).otherwise(one_way))
    return rows.filter(~two_way | (exports == (channel == "export")))


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    """The sum and `count` of values for each `owner, time`, in that order."""
    owner, time = rows["owner"].to_numpy(), rows["time"].to_physical().to_numpy()
    order = np.lexsort((time, owner))
    changes = (np.diff(owner[order]) != 0) | (np.diff(time[order]) != 0)
    starts = np.flatnonzero(np.r_[len(order) > 0, changes])
    sums = np.add.reduceat(rows["value"].to_numpy()[order], starts)
    return rows.select("owner", "time")[order[starts]].with_columns(
        value=sums, count=np.diff(starts, append=len(order))
    )


def _lacking(rows: pl.DataFrame) -> pl.DataFrame:
    """Each `owner, time` whose sum would be short of a channel."""
    slot, count, imports = pl.col("slot"), pl.col("count"), ~pl.col("exports")
    # Tariffs that take turns are one channel, and so are flows that are only listed while they run.
    rows = rows.with_columns(
        beside=pl.len().over("owner", "exports", "time") > 1, shared=pl.len().over("owner", "time") > 1
    )
    channel = pl.when(pl.col("beside").any().over("owner", "exports")).then(pl.col("series") + 2).otherwise("exports")
    rows = rows.with_columns(
        channel=channel * pl.col("shared").any().over("owner"), slot=pl.col("time").rank("dense").over("owner")
    )
    spans = rows.group_by("owner", "channel").agg(
        pl.col("exports").first(), first=slot.min(), last=slot.max(), count=pl.len()
    )
    # Export that starts late is a new solar system, but export alone never makes a meter's net load.
    spans = spans.with_columns(always=imports & (imports.sum().over("owner") == 1))
    dense = spans.filter(count >= _DENSE * (pl.col("last") - pl.col("first") + 1) - 1, count > 2)
    due = rows.select("owner", "time", "slot").unique().join(dense, on="owner")
    due = due.filter(pl.col("always") | slot.is_between("first", "last"))
    return due.join(rows, on=["owner", "channel", "slot"], how="anti").select("owner", "time").unique()
