"""The usual online-forecasting test on ETTh2, with the default settings and no use of the future.

python benchmarks/etth2.py DATA
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import metercast

SCALED_ON, FIRST, END = 2880, 3600, 14400
HORIZONS = (1, 24, 48)


def mean_squared_errors(table, stride=1):
    wide = table.pivot("meter", index="time", values="value", sort_columns=True).sort("time").drop("time").to_numpy()
    channels, spreads = wide.shape[1], wide[:SCALED_ON].std(axis=0)
    table, forecaster, learned = table.sort("time"), metercast.Forecaster("1h"), 0
    errors = {horizon: [] for horizon in HORIZONS}
    for row in range(FIRST, END, stride):
        forecaster.learn(table[learned * channels : row * channels])
        learned = row
        means = forecaster.forecast(f"{max(HORIZONS)}h")["mean"].to_numpy().reshape(channels, -1).T
        for horizon in HORIZONS:
            if row + horizon <= END:
                errors[horizon].append((((means[:horizon] - wide[row : row + horizon]) / spreads) ** 2).mean(axis=0))
    return {horizon: np.mean(each, axis=0) for horizon, each in errors.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds etth2.parquet")
    table = pl.read_parquet(parser.parse_args().data / "etth2.parquet")
    for horizon, by_channel in mean_squared_errors(table).items():
        print(f"horizon {horizon:2}: MSE {by_channel.mean():.3f}, by channel {by_channel.round(2)}")


if __name__ == "__main__":
    main()
