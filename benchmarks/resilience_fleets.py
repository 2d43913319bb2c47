"""The failure drill on unlike real fleets, cut down to the strategy that was chosen for each failure.

python benchmarks/resilience_fleets.py DATA_FOLDER [campus | households | swiss]
"""

import argparse
from datetime import timedelta
from pathlib import Path
from statistics import fmean

import polars as pl

from metercast import Forecaster
from metercast.cli.terminal import print_table
from metercast.evaluation.drill.experiment import run_drill
from metercast.evaluation.drill.nodes import Node
from metercast.evaluation.drill.report import describe, failures, outages
from metercast.resilience import STRATEGIES


def node(folder, name, file, minutes, timezone=None):
    readings = pl.read_parquet(folder / f"{file}.parquet", columns=["meter", "time", "value"])
    readings = readings.with_columns(pl.col("time").dt.cast_time_unit("us"), pl.col("value").cast(pl.Float64))
    return Node.of(name, readings, timedelta(minutes=minutes), timezone, 0)


CASES = {
    "campus": lambda folder: [
        node(folder, "campus", "cambridge_buildings", 60, "Europe/London"),
        node(folder, "homes", "fontana_solar_homes", 60),
    ],
    "households": lambda folder: node(folder, "", "sgsc_households", 30).split(3),
    "swiss": lambda folder: node(folder, "", "swiss_households", 15).split(3),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("case", nargs="?", choices=CASES, default="campus")
    options = parser.parse_args()
    drill = run_drill(
        CASES[options.case](options.data),
        lambda node: Forecaster(timedelta(microseconds=node.grid.interval), node.grid.timezone),
    )
    print(describe(drill))
    for table in (failures([row for row in drill.rows if row.chosen], ""), outages(drill)):
        print_table(table.header, table.rows, labels=table.labels)
        print()
    cells = []
    for strategy in STRATEGIES:
        rows = [row for row in drill.rows if row.strategy == strategy]
        excess = [row.rmse_stand_in / row.rmse_local - 1 for row in rows]
        others = max((row.rmse_others / row.rmse_others_before - 1 for row in rows), key=abs)
        coverage = sorted(row.coverage for row in rows)
        size, spread = fmean(row.bytes for row in rows), f"{coverage[0]:.0%} to {coverage[-1]:.0%}"
        cells.append(
            [strategy, f"{size:,.0f}", f"{fmean(excess):+.1%}", f"{max(excess):+.1%}", spread, f"{others:+.1%}"]
        )
    print_table(["strategy", "bytes", "mean", "worst", "coverage", "others, most"], cells)
    print("detected:", [(row.drift, row.node, row.detected) for row in drill.rows if row.strategy == "GS"])


if __name__ == "__main__":
    main()
