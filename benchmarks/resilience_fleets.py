"""The failure drill on unlike real fleets, cut down to the strategy that was chosen for each failure.

python benchmarks/resilience_fleets.py DATA_FOLDER [campus | households | swiss]
"""

import argparse
from pathlib import Path
from statistics import fmean

from cases import CASES

from metercast import Forecaster
from metercast.cli.terminal import print_table
from metercast.evaluation.drill.experiment import run_drill
from metercast.evaluation.drill.nodes import Node
from metercast.evaluation.drill.report import describe, failures, outages
from metercast.readings import infer_interval
from metercast.resilience import STRATEGIES

DRILLS = {"campus": ["campus", "solar"], "households": ["sydney"], "swiss": ["swiss"]}


def node(folder, name):
    readings, _ = CASES[name].load(folder)
    return Node.of(name, readings, infer_interval(readings), CASES[name].timezone, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("case", nargs="?", choices=DRILLS, default="campus")
    options = parser.parse_args()
    nodes = [node(options.data, name) for name in DRILLS[options.case]]
    drill = run_drill(nodes if len(nodes) > 1 else nodes[0].split(3), lambda node: Forecaster(None, node.grid.timezone))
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


if __name__ == "__main__":
    main()
