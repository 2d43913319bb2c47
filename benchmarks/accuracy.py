"""Accuracy under the default settings: day ahead, with readings a day late, and from three days of history.

python benchmarks/accuracy.py DATA [CASE ...]
"""

import argparse
import logging
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from cases import CASES, utc

from metercast.evaluation.backtest import backtest

DAY = timedelta(days=1)
OURS = pl.col("method") == "metercast"
COLD_STARTS = 8  # moments at which meters are made new
ALONE = 12  # meters at each


def day_ahead(case, readings, weather):
    prompt, late = (
        backtest(readings, case.forecaster(), every=case.every, start=utc(case.start), delay=delay, weather=weather)
        for delay in ("0h", "24h")
    )
    scores = prompt.meters.scores
    by_meter = scores.by_series().filter(OURS)["coverage"]
    by_lead = scores.by_lead([0, 120, 360, 720]).filter(OURS)["coverage"]
    return {
        "day": scores.overall().filter(OURS)["relative_rmse"].item(),
        "a day late": late.meters.scores.overall().filter(OURS)["relative_rmse"].item(),
        "coverage": scores.overall().filter(OURS)["coverage"].item(),
        "middle 80% of meters": f"{by_meter.quantile(0.1):.2f}-{by_meter.quantile(0.9):.2f}",
        "by lead": f"{by_lead.min():.2f}-{by_lead.max():.2f}",
    }


def cold_start(case, readings, weather):
    """RMSE over that of the three days' mean at each time. The fleet never sees the meters that join it."""
    names = readings["meter"].unique().sort()
    joining, fleet = names.gather_every(3).head(ALONE).to_list(), case.forecaster()
    kinds = ("alone", "in a fleet") if len(names) > 1 else ("alone",)
    fleet.learn(weather=weather)
    span, learned, scored = utc(case.end) - utc(case.start) - DAY, utc(case.first), []
    for n in range(COLD_STARTS):
        issued = utc(case.start) + timedelta(hours=span * n // COLD_STARTS // timedelta(hours=1))
        new = readings.filter(pl.col("meter").is_in(joining), pl.col("time").is_between(issued - 3 * DAY, issued + DAY))
        new = new.with_columns(name="meter", meter=pl.col("meter") + f"/{n}", clock=pl.col("time").dt.time())
        known = new.filter(pl.col("time") < issued)
        others = readings.filter(~pl.col("meter").is_in(joining), pl.col("time").is_between(learned, issued, "left"))
        fleet.learn(pl.concat([others, known.select(others.columns)]))
        learned = issued
        for own in known.partition_by("meter"):
            alone = case.forecaster(interval=fleet.interval)
            alone.learn(own, weather=weather)
            both = new.join(own.group_by("meter", "clock").agg(plain=pl.mean("value")), on=["meter", "clock"])
            for name, forecaster in zip(kinds, (alone, fleet), strict=False):
                forecast = forecaster.forecast(meters=[own["meter"][0]], at=issued)
                both = both.join(forecast.select("time", pl.col("mean").alias(name)), on="time")
            scored.append(both)
    squares = (pl.col("plain", *kinds) - pl.col("value")).pow(2).mean()
    errors = pl.concat(scored).group_by("name").agg(squares).filter(pl.col("plain") > 0)
    return {f"3 days, {kind}": np.exp((errors[kind] / errors["plain"]).log().mean() / 2) for kind in kinds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = []
    for name in args.cases or CASES:
        loaded = CASES[name].load(args.data)
        rows.append({"case": name} | day_ahead(CASES[name], *loaded) | cold_start(CASES[name], *loaded))
    with pl.Config(tbl_cols=-1, tbl_width_chars=200, float_precision=3, tbl_hide_column_data_types=True):
        print(pl.DataFrame(rows))


if __name__ == "__main__":
    main()
