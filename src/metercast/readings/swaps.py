"""Dates whose day and month a spreadsheet swapped, which it can do only on days 1 to 12."""

import polars as pl


def swap_repairs(days: pl.Series, may_be_all: bool) -> pl.Series | None:
    """How far to move each date, if swapping day and month back joins scattered days into a run.

    The run must carry on into days past the 12th, which cannot be swapped, unless it `may_be_all` there is.
    """
    day = pl.col("day")
    mended = pl.when(day.dt.day() <= 12).then(
        pl.date(day.dt.year(), day.dt.day().clip(upper_bound=12), day.dt.month().cast(pl.Int8))
    )
    dates = days.drop_nulls().unique(maintain_order=True).to_frame("day").with_columns(mended=mended.otherwise(day))

    def apart(dates: pl.Expr) -> pl.Expr:
        return dates.diff().dt.total_days().abs() > 1

    def breaks(name: str) -> int:
        # A whole year has the same dates either way, and only their order in the file tells.
        return int(dates.select(apart(pl.col(name)).sum() + apart(pl.col(name).sort()).sum()).item())

    if 2 * breaks("mended") >= breaks("day"):
        return None
    late, ordered = day.dt.day() > 12, dates.sort("mended")
    joined = ordered.select(((late != late.shift()) & ~apart(pl.col("mended"))).any()).item()
    if not joined and not (may_be_all and dates.height > 2):
        return None
    return days.replace_strict(dates["day"], dates["mended"] - dates["day"], return_dtype=pl.Duration("us"))
