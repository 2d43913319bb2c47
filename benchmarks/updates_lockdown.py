"""Adaptive updates against weekly full retraining, through the March 2020 lockdown, with the default model.

    python benchmarks/updates_lockdown.py DATA_FOLDER [--plot docs/lockdown.png]

The folder holds cambridge_buildings.parquet and france_covid.parquet. A 24-hour forecast is
issued every 23 hours. An error is RMSE over that of the last 7 days' mean, as a geometric mean across meters.
"""

import argparse
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from cases import CASES, Case, utc

from metercast.cli.terminal import print_table
from metercast.updates import UpdateSummary

LOCKDOWNS = {"campus": utc("2020-03-20"), "france": utc("2020-03-17")}
SEEDS = {"campus": 1, "france": 4}  # one series is noisier, and cheap
WEEK = timedelta(days=7)
LOCKDOWN_WEEKS = 4
LINES = {"adaptive": "#0b63ce", "weekly full retraining": "#e08a00", "frozen when scoring starts": "#8a94a3"}


def replay(case: Case, folder: Path, policy: str, seed: int) -> tuple[pl.DataFrame, UpdateSummary]:
    """Each forecast's squared error and the plain baseline's, and what learning cost."""
    readings, weather = case.load(folder)
    week_mean = pl.col("value").rolling_mean_by("time", WEEK, closed="left").over("meter", "clock")
    table = readings.with_columns(clock=pl.col("time").dt.time()).with_columns(plain=week_mean)
    forecaster = case.forecaster(policy=policy, seed=seed)
    forecaster.learn(weather=weather)
    forecasts, done = [], 0
    for issue in pl.datetime_range(utc(case.start), utc(case.end) - timedelta(days=1), "23h", eager=True):
        known = table["time"].search_sorted(issue)
        forecaster.learn(readings[done:known])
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
        ends = [LOCKDOWNS[name] + timedelta(days=day) for day in days]
        for squares, (label, colour) in zip(runs.values(), LINES.items(), strict=True):
            axes.plot(days, [error(squares, end - WEEK, end) for end in ends], color=colour, label=label)
        axes.axvline(0, color="black", linewidth=0.5)
        axes.set(title=name, xlabel=f"days from {LOCKDOWNS[name]:%d %B %Y}", ylabel="error over the last 7 days")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--case", choices=LOCKDOWNS, action="append")
    arguments = parser.parse_args()
    rows, results = [], {}
    for name in arguments.case or LOCKDOWNS:
        case, lockdown, results[name] = CASES[name], LOCKDOWNS[name], {}
        weeks = [(lockdown + week * WEEK, lockdown + (week + 1) * WEEK) for week in range(LOCKDOWN_WEEKS)]
        for policy in ("adaptive", "periodic:7d", f"frozen:{(utc(case.start) - utc(case.first)).days}d"):
            runs = [replay(case, arguments.folder, policy, seed) for seed in range(SEEDS[name])]
            squares, updates = pl.concat(squares for squares, _ in runs), runs[0][1]
            results[name][policy] = squares
            errors = [f"{error(squares, *span):.3f}" for span in [(utc(case.start), utc(case.end)), *weeks]]
            events = [f"{datetime.fromtimestamp(event.start, UTC):%Y-%m-%d}" for event in updates.drift_events]
            rows.append([name, policy, *errors, f"{updates.train_seconds:.2f}", " ".join(events)])
    headings = [f"lockdown week {week + 1}" for week in range(LOCKDOWN_WEEKS)]
    print_table(["case", "policy", "error", *headings, "train s (modelled)", "drift events"], rows, labels=2)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
