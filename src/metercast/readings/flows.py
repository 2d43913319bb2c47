"""The channels of each meter to one value: its import, its export, or the one less the other."""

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
    """`meter, time, value` for the chosen channel, from rows on one grid."""
    channel, value = ledger.options.channel, pl.col("value")
    series = batch.series.with_columns(exports=pl.col("flow") == "export")
    series = series.with_columns(two_way=pl.col("exports").any().over("meter"))
    rows = batch.rows
    if channel == "net":
        if series["exports"].any():
            rows = rows.with_columns(
                value=pl.when(series["exports"].gather(rows["series"])).then(0 - value).otherwise(value)
            )
    else:
        # A meter with one signed channel exports when that is negative.
        exports, two_way = (series[name].gather(rows["series"]) for name in ("exports", "two_way"))
        signed = (value if channel == "import" else 0 - value).clip(lower_bound=0)
        rows = rows.with_columns(value=pl.when(two_way).then(value).otherwise(signed))
        rows = rows.filter(~two_way | (exports == (channel == "export")))
    rows = rows.with_columns(meter=series["meter"].gather(rows["series"]))
    if series["meter"].is_unique().all():
        return rows.select("meter", "time", "value")
    rows = rows.with_columns(exports=series["exports"].gather(rows["series"]))
    rows = ledger.without(rows, _lacks_a_channel(rows), "another channel of the meter has no value then")
    return rows.group_by("meter", "time").agg(value.sum()).sort("meter", "time")


def _lacks_a_channel(rows: pl.DataFrame) -> pl.Series:
    """The rows at times when their meter's sum would be short of a channel."""
    # Tariffs that take turns are one channel, and so are flows that are only listed while they run.
    together = pl.len().over("meter", "exports", "time") > 1
    rows = rows.with_columns(together=together, shared=pl.len().over("meter", "time") > 1)
    channel = pl.when(pl.col("together").any().over("meter", "exports")).then(pl.col("series") + 2).otherwise("exports")
    rows = rows.with_columns(
        channel=channel * pl.col("shared").any().over("meter"), slot=pl.col("time").rank("dense").over("meter")
    )
    slot = pl.col("slot")
    spans = rows.group_by("meter", "channel").agg(
        pl.col("exports").first(), first=slot.min(), last=slot.max(), count=pl.len()
    )
    dense = spans.filter(pl.col("count") >= _DENSE * (pl.col("last") - pl.col("first") + 1) - 1, pl.col("count") > 2)
    # Export that starts late is a new solar system, but export alone never makes a meter's net load.
    only_import = (
        ~pl.col("exports")
        & ((~pl.col("exports")).sum().over("meter") == 1)
        & (pl.col("count") == pl.col("count").filter(~pl.col("exports")).max().over("meter"))
    )
    slots = rows.select("meter", "slot").unique()
    due = slots.join(dense.with_columns(always=only_import), on="meter").filter(
        pl.col("always") | slot.is_between("first", "last")
    )
    lacking = due.join(rows, on=["meter", "channel", "slot"], how="anti").select("meter", "slot", lacking=True).unique()
    return rows.join(lacking, on=["meter", "slot"], how="left", maintain_order="left")["lacking"]
