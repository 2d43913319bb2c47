"""Adaptive updates against weekly full retraining, through the March 2020 lockdown, with the default model.

    python benchmarks/updates_lockdown.py DATA_FOLDER [--plot docs/lockdown.png]

The folder holds cambridge_buildings.parquet and france_covid.parquet (see docs/updates.md). A 24-hour forecast is
issued every 23 hours. An error is RMSE over that of the last 7 days' mean, as a geometric mean across meters.
"""

import argparse
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import polars as pl

import metercast
from metercast.cli.terminal import print_table
from metercast.updates import UpdateSummary


class Case(NamedTuple):
    file: str
    timezone: str
    country: str
    seeds: int
    first: datetime
    start: datetime  # of scoring
    lockdown: datetime
    end: datetime


def utc(*dates: str) -> list[datetime]:
    return [datetime.fromisoformat(date).replace(tzinfo=UTC) for date in dates]


CASES = {
    "campus": Case(
        "cambridge_buildings.parquet",
        "Europe/London",
        "GB-ENG",
        1,
        *utc("2019-07-01", "2020-01-06", "2020-03-20", "2021-01-01"),
    ),
    "france": Case(
        "france_covid.parquet", "UTC", "FR", 4, *utc("2019-09-01", "2020-02-01", "2020-03-17", "2020-06-07")
    ),
}
WEEK = timedelta(days=7)
LOCKDOWN_WEEKS = 4


def load(case: Case, folder: Path) -> pl.DataFrame:
    """The readings, each with the mean of the last 7 days at its time. The campus file writes a gap as 0."""
    table = (
        pl.read_parquet(folder / case.file)
        .with_columns(pl.col("time").dt.replace_time_zone("UTC").dt.cast_time_unit("us"), pl.col("value").cast(float))
        .filter(pl.col("time").is_between(case.first, case.end, closed="left"), pl.col("value") != 0)
        .sort("time", "meter")
    )
    week_mean = pl.col("value").rolling_mean_by("time", WEEK, closed="left")
    return table.with_columns(clock=pl.col("time").dt.time()).with_columns(plain=week_mean.over("meter", "clock"))


def replay(case: Case, table: pl.DataFrame, policy: str, seed: int) -> tuple[pl.DataFrame, UpdateSummary]:
    """Each forecast's squared error and the plain baseline's, and what learning cost."""
    forecaster = metercast.Forecaster(timezone=case.timezone, country=case.country, policy=policy, seed=seed)
    forecaster.learn(weather=table.select("time", "temperature").unique("time", maintain_order=True))
    forecasts, done = [], 0
    for issue in pl.datetime_range(case.start, case.end - timedelta(days=1), "23h", eager=True):
        known = table["time"].search_sorted(issue)
        forecaster.learn(table[done:known].select("meter", "time", "value"))
        forecasts.append(forecaster.forecast("24h", at=issue).select("meter", "time", "mean"))
        done = known
    scored = pl.concat(forecasts).with_columns(pl.col("time").dt.convert_time_zone("UTC"))
    scored = scored.join(table.drop_nulls("plain"), on=["meter", "time"])
    value = pl.col("value")
    squares = scored.select("meter", "time", ours=(pl.col("mean") - value) ** 2, plain=(pl.col("plain") - value) ** 2)
    return squares, forecaster.updates


def error(squares: pl.DataFrame, start: datetime, end: datetime) -> float:
    meters = squares.filter(pl.col("time").is_between(start, end, closed="left")).group_by("meter").mean()
    ratio = (pl.col("ours") / pl.col("plain")).clip(1e-2, 1e2)
    return meters.filter(pl.col("plain") > 0).select(ratio.log().mean().exp().sqrt()).item()


def plot(results: dict[str, dict[str, pl.DataFrame]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.8), layout="constrained")
    days = range(-21, 64)
    for axes, (name, runs) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        ends = [CASES[name].lockdown + timedelta(days=day) for day in days]
        for (policy, squares), colour in zip(runs.items(), ("#0b63ce", "#e08a00", "#8a94a3"), strict=True):
            axes.plot(days, [error(squares, end - WEEK, end) for end in ends], color=colour, label=policy.split(":")[0])
        axes.axvline(0, color="black", linewidth=0.5)
        axes.set(title=name, xlabel=f"days from {CASES[name].lockdown:%d %B %Y}", ylabel="error over the last 7 days")
        axes.legend(frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    rows, results = [], {}
    for name in arguments.case or CASES:
        case = CASES[name]
        table, results[name] = load(case, arguments.folder), {}
        for policy in ("adaptive", "periodic:7d", f"frozen:{(case.start - case.first).days}d"):
            runs, (updates, *_) = zip(*(replay(case, table, policy, seed) for seed in range(case.seeds)), strict=True)
            results[name][policy] = squares = pl.concat(runs)
            weeks = [(case.lockdown + week * WEEK, case.lockdown + (week + 1) * WEEK) for week in range(LOCKDOWN_WEEKS)]
            errors = [f"{error(squares, *span):.3f}" for span in [(case.start, case.end), *weeks]]
            events = [f"{datetime.fromtimestamp(event.start, UTC):%Y-%m-%d}" for event in updates.drift_events]
            rows.append([name, policy, *errors, f"{updates.train_seconds:.2f}", " ".join(events)])
    weeks = [f"lockdown week {week + 1}" for week in range(LOCKDOWN_WEEKS)]
    print_table(["case", "policy", "error", *weeks, "train s (modelled)", "drift events"], rows, labels=2)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
