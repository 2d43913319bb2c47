"""Every kind of value (energy, mean power, a register) as energy over a span of time.

A span is a row with `series, time, length, value`, the length in microseconds. One of length 0 is a lump of energy.
"""

from dataclasses import replace

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import Batch, Ledger
from metercast.readings.durations import DAY, HOUR, format_duration
from metercast.readings.intervals import UNKNOWN_INTERVAL, lengths, micros, off_grid, snapped
from metercast.readings.tidy import NO_STAMP, in_order, repeats, without_repeats
from metercast.readings.zones import is_zoned

_ENOUGH_MOVES = 20
_REGISTER_LEVEL = 1000  # in typical steps
_BILLING_STEP = 6 * DAY
_LONGEST_HOLD = HOUR
_LONGEST_SPREAD = 3 * HOUR
_LONGEST_IDLE = 14 * DAY


def mark_registers(batch: Batch, ledger: Ledger) -> Batch:
    """Settle which series are running totals, by their names and by whether they only ever rise."""
    given = ledger.options.cumulative
    verdict = _look_cumulative(batch) if given is None else pl.lit(given)
    series = batch.series.with_columns(register=verdict & ~pl.col("power"))
    batch.about.cumulative = bool(series.drop_nulls("flow")["register"].any())
    if given is None and batch.plain and batch.about.cumulative:
        ledger.notes.append(
            f"{batch.about.file}: values only rise, so they are read as a running total; --no-cumulative if not"
        )
    return replace(batch, series=series)


def _look_cumulative(batch: Batch) -> pl.Expr:
    # The first rows of an ordered batch are enough to show that a plain table is none.
    rows = batch.rows.head(100_000) if batch.plain else batch.rows
    move = pl.when(pl.col("series") == pl.col("series").shift()).then(pl.col("value").diff())
    rise, time = pl.col("move").filter(pl.col("move") > 0), pl.col("time").to_physical()
    shown = (
        rows.with_columns(move=move)
        .group_by("series")
        .agg(
            rises=rise.len(),
            falls=(pl.col("move") < 0).sum(),
            high=pl.col("value").mean() > 50 * rise.median(),
            uneven=rise.std() > 0.01 * rise.mean(),
            level=pl.col("value").abs().mean() / pl.col("move").filter(pl.col("move") != 0).abs().median(),
            days=(time.max() - time.min()) / micros(DAY),
        )
    )
    shown = batch.series.with_row_index("series").join(shown, on="series", how="left", maintain_order="left")
    # A series that hardly moves, such as an idle export register, goes with the rest of its file.
    lively = pl.col("rises") + pl.col("falls") >= _ENOUGH_MOVES
    own = lively & (not batch.plain)
    rises, falls = (pl.when(own).then(name).otherwise(pl.col(name).sum()) for name in ("rises", "falls"))
    high, uneven = (pl.when(own).then(name).otherwise(pl.col(name).any()) for name in ("high", "uneven"))
    days, moves = pl.col("days").max(), rises + falls
    enough = moves >= _ENOUGH_MOVES
    named = pl.col("register") & pl.when(enough).then(falls < 0.3 * moves).otherwise(falls <= rises + 1)
    if batch.plain:
        verdict = named | (enough & (falls <= 0.01 * moves) & uneven & (days >= 1))
    else:
        # A counter that starts afresh each day falls now and then, and is never high.
        rising = enough & (falls <= 0.1 * moves) & (high | (uneven & (days >= 1)))
        verdict = named | rising | (high & (rises >= 3) & (falls == 0))
    # One that runs backwards while exporting shows only in being far larger than its steps, as a smooth load is too.
    level, energy = pl.col("level"), lively & ~pl.col("power")
    verdict = (verdict | (lively & pl.col("register") & (level > _REGISTER_LEVEL))).fill_null(False)
    unsure = (energy & ~verdict & (level > pl.when("register").then(50).otherwise(_REGISTER_LEVEL))).fill_null(False)
    unsure = unsure & (not batch.plain)
    usual = verdict.filter(energy & ~unsure).mean() > 0.5
    verdicts = shown.select(pl.when(unsure).then(usual).otherwise(verdict)).to_series()
    if verdicts.has_nulls():
        raise InputError(
            f"{batch.about.file}: the values could be a steady load or a register that also runs backwards; "
            "give --cumulative or --no-cumulative"
        )
    return pl.lit(verdicts)


def measure(batch: Batch, ledger: Ledger) -> tuple[Batch, bool]:
    """Turn the series that are no registers into spans. Also gives whether they kept to an interval."""
    samples, rows = batch.split(pl.col("register"))
    rows, regular = ledger.without(rows, pl.col("time").is_null(), NO_STAMP), True
    if rows.height:
        if "length" not in rows.columns:
            rows, regular = _with_lengths(batch, _without_bills(batch, rows, ledger), ledger)
        rows = _on_grid(batch, rows, ledger) if regular else _irregular(batch, rows, ledger)
    return replace(batch, rows=pl.concat([rows, samples], how="diagonal") if samples.height else rows), regular


def _without_bills(batch: Batch, rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Set aside weekly and monthly readings among finer ones, where they would pass for huge single intervals."""
    far = rows.select(pl.col("time").diff() >= _BILLING_STEP).to_series()
    if not far.any():
        return rows
    follows = (pl.col("series") == pl.col("series").shift()).fill_null(False)
    opens = pl.lit(far) | ~follows
    alone = opens & opens.shift(-1, fill_value=True)
    pair = alone & alone.shift(fill_value=False) & follows
    bills = rows.select(pair | pair.shift(-1, fill_value=False)).to_series()
    # A channel that is seldom listed, such as a Sunday tariff, has the interval of its meter's others.
    used, billed = rows["series"].unique(), rows["series"].filter(bills).unique()
    fine = batch.series["meter"].gather(used.filter(~used.is_in(billed.implode())))
    bills &= ~batch.of_rows(pl.col("meter").is_in(fine.implode()))
    return rows if bills.all() else ledger.without(rows, bills, "weekly or monthly readings, too coarse to forecast")


def _with_lengths(batch: Batch, rows: pl.DataFrame, ledger: Ledger) -> tuple[pl.DataFrame, bool]:
    for loosely in (False, True):
        moved = snapped(rows, loosely)
        if (length := lengths(moved, batch.step or ledger.options.given_interval)) is not None:
            moved = moved.with_columns(length=length)
            if batch.ends and length.min() != length.max():
                # Where the interval changes, an end stamp closes the step before it.
                moved = moved.with_columns(pl.coalesce(pl.col("length").shift().over("series"), "length"))
            if not loosely or off_grid(moved).sum() < moved.height / 10:
                return without_repeats(moved, repeats(moved), ledger), True
    return rows, False


def _on_grid(batch: Batch, rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    rows = ledger.without(rows, off_grid(rows), "off the grid of its meter's other stamps")
    length, timezone = pl.col("length"), ledger.options.timezone
    if batch.ends:
        start = pl.col("time") - length.cast(pl.Duration("us"))
        if timezone and is_zoned(rows["time"]) and (rows["length"] == micros(DAY)).any():
            yesterday = pl.col("time").dt.convert_time_zone(timezone).dt.offset_by("-1d").dt.convert_time_zone("UTC")
            start = pl.when(length == micros(DAY)).then(yesterday).otherwise(start)
        rows = rows.with_columns(time=start)
    return _as_energy(batch, rows)


def _as_energy(batch: Batch, rows: pl.DataFrame) -> pl.DataFrame:
    if not batch.series["power"].any():
        return rows
    hours = pl.when(batch.series["power"].gather(rows["series"])).then(pl.col("length") / micros(HOUR)).otherwise(1)
    return rows.with_columns(pl.col("value") * hours)


def _irregular(batch: Batch, rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Samples of power hold until the next. Energy goes to the interval that the caller gives."""
    time = pl.col("time").to_physical()
    step = (time.shift(-1) - time).over("series")
    typical = rows.select(step.median()).item() or 0
    if typical > micros(DAY + HOUR):
        apart = format_duration(round(typical / micros(DAY)) * DAY)
        raise InputError(f"{batch.about.file}: readings are about {apart} apart; export them by the day or finer")
    power = batch.series["power"].gather(rows["series"])
    if not power.all() and ledger.options.interval is None:
        raise InputError(f"{batch.about.file}: {UNKNOWN_INTERVAL}")
    # A sensor that reports changes only is silent for as long as it reads zero.
    held = pl.when((step <= max(micros(_LONGEST_HOLD), 3 * typical)) | (pl.col("value") == 0)).then(step)
    rows = rows.with_columns(length=pl.when(power).then(held).otherwise(0))
    if batch.ends:
        rows = rows.with_columns(time=(time - (pl.col("length") == 0)).cast(rows["time"].dtype))
    return _as_energy(batch, rows).with_columns(pl.when(pl.col("length").is_not_null()).then("value").alias("value"))


def register_spans(samples: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """The spans between ordered samples of registers. Those too long to say when their energy was used are `vague`."""
    from metercast.readings.registers import register_steps

    # Samples without a time still give a total.
    timed = samples["time"].count() > 0
    counted = (pl.int_range(pl.len(), dtype=pl.Int64) * micros(HOUR)).cast(samples["time"].dtype)
    samples = samples.drop_nulls("time") if timed else samples.with_columns(time=counted)
    spans = in_order(register_steps(samples))
    placed = samples.join_asof(
        spans.select("series", "time", "end", "level"), on="time", by="series", check_sortedness=False
    )
    passed_over = (pl.col("value") != pl.col("level")) & (pl.col("time") != pl.col("end"))
    ledger.record(placed.filter(passed_over), "a glitch of the register")
    spans = spans.join(
        samples.select("series", "file", "line", end="time"), on=["series", "end"], maintain_order="left"
    )
    spans = ledger.without(spans, pl.col("value").is_null(), "energy unknown across a reset or a new meter")
    length, value = pl.col("length"), pl.col("value").abs()
    spans = spans.with_columns(length=(pl.col("end") - pl.col("time")).to_physical()).drop("end", "level")
    # An idle register is not reported, so a long span with no more than an hour's energy is no outage.
    busy_hour = (value * micros(HOUR) / length).filter(value > 0).quantile(0.9).fill_null(0).over("series")
    long = length > pl.max_horizontal(micros(_LONGEST_SPREAD), 3 * length.median().over("series"))
    return spans.with_columns(vague=(long & (value > busy_hour)) | (length > micros(_LONGEST_IDLE)) | (not timed))
