"""Count the simulated FPGA engine's cycles, and compare real forecasts made through it with float32.

    python benchmarks/devices_fpga.py [FILE...]

Each file is backtested on a few of its meters, over its last days. With no file, the bundled households are used.
Nothing here is timed by a clock.
"""

import sys
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

import metercast
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga import program
from metercast.compute.fpga.build import Routed
from metercast.compute.fpga.driver import FpgaDriver
from metercast.compute.fpga.instructions import LANES
from metercast.compute.fpga.simulator import Simulator
from metercast.compute.placement.pipeline import legs
from metercast.compute.spans import blocks
from metercast.evaluation.backtest import backtest
from metercast.models import MODELS

METERS = 8
DAYS = 60
METER_DAYS = {"default": 80, "cnn-lstm": 24}  # to forecast; the simulator is slow


def print_cycles() -> None:
    routed = Routed.shipped()
    print(f"Simulated, at the {routed.mhz:g} MHz routed for an {routed.part}; the link is left out\n")
    print("| model | cycles a sample | µs a sample | multipliers busy |\n|---|--:|--:|--:|")
    for name, model in MODELS.items():
        architecture, simulator, samples = model().architecture, Simulator(), 32
        driver, every = FpgaDriver(CpuNetwork(architecture), simulator), blocks(architecture)
        spans = [span for span, able in legs(every, [block in driver.rows for block in every]) if able]
        for _ in range(2):  # the first round loads the weights
            simulator.cycles = 0
            for span in spans:
                driver.run(span, architecture.initial_weights(0), np.zeros((samples, span.width), np.float32))
        cycles = simulator.cycles / samples
        busy = sum(map(program.products, driver.rows)) / (LANES * cycles)
        print(f"| {name} | {cycles:,.0f} | {cycles / routed.mhz:.1f} | {busy:.1%} |")


def forecasts(readings: pl.DataFrame, model: str, device: str) -> pl.DataFrame:
    days = min(DAYS // 2, METER_DAYS[model] // readings["meter"].n_unique())
    tables, start = [], readings["time"].max() - timedelta(days=days)
    backtest(readings, metercast.Forecaster(model=model, device=device), start=start, on_forecast=tables.append)
    return pl.concat(tables).join(readings, on=("meter", "time"), maintain_order="left")


def print_accuracy(paths: list[Path]) -> None:
    print("\n| data | model | forecasts | RMSE, float32 | RMSE, simulated FPGA | change | RMS difference / RMSE |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for path in paths:
        readings = metercast.read(path)
        latest = readings.group_by("meter").agg(pl.col("time").max()).sort("time", "meter").tail(METERS)
        first = latest["time"].max() - timedelta(days=DAYS)
        readings = readings.filter(pl.col("meter").is_in(latest["meter"].implode()), pl.col("time") > first)
        for model in METER_DAYS:
            exact, fixed = (forecasts(readings, model, device) for device in ("cpu", "fpga"))
            pairs = (exact["mean"], exact["value"]), (fixed["mean"], fixed["value"]), (fixed["mean"], exact["mean"])
            before, after, apart = (((one - other) ** 2).mean() ** 0.5 for one, other in pairs)
            figures = f"{len(exact):,} | {before:.5g} | {after:.5g} | {after / before - 1:+.3%} | {apart / before:.2%}"
            print(f"| {path.stem} | {model} | {figures} |", flush=True)


if __name__ == "__main__":
    print_cycles()
    print_accuracy([Path(name) for name in sys.argv[1:] or [str(files("metercast") / "data/households.parquet")]])
