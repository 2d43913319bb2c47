"""Speed and memory of a whole fleet under the default settings, beside River's Holt-Winters.

python benchmarks/fleet.py DATA [--meters 1000 100000 1000000]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import metercast

PER_DAY = 48
START = datetime(2026, 1, 5, tzinfo=UTC)


class Fleet:
    """Real households, repeated with a shift of whole weeks and a scale of their own."""

    def __init__(self, data, meters):
        table = pl.read_parquet(data / "sgsc_households.parquet").filter(pl.col("time").dt.year() == 2013)
        wide = table.pivot("meter", index="time", values="value", aggregate_function="last").sort("time")
        self.homes = wide.drop("time").fill_null(strategy="mean").to_numpy()
        random = np.random.default_rng(0)
        self.names = pl.Series("meter", random.permutation(meters) + 10**9).cast(pl.String).str.pad_start(18, "5")
        self.home = random.integers(self.homes.shape[1], size=meters)
        self.shift = random.integers(40, size=meters) * 7 * PER_DAY
        self.scale = random.lognormal(0, 0.3, meters)

    def readings(self, first, end):
        slots = np.arange(first, end)
        values = self.homes[slots[:, None] + self.shift, self.home] * self.scale
        times = pl.Series([START + timedelta(minutes=30 * slot) for slot in range(first, end)])
        return pl.DataFrame(
            {
                "meter": self.names.gather(np.tile(np.arange(len(self.names)), len(slots))),
                "time": times.gather(np.repeat(slots - first, len(self.names))),
                "value": values.ravel(),
            }
        )


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def ours(data, meters, days):
    fleet, warm = Fleet(data, meters), metercast.Forecaster("30m", "Australia/Sydney")
    warm.learn(Fleet(data, 20).readings(0, 200))
    warm.forecast()
    forecaster, before, seconds = metercast.Forecaster("30m", "Australia/Sydney"), resident(), 0.0
    at_once = min(PER_DAY, max(1, 1_000_000 // meters))
    for first in range(0, days * PER_DAY, at_once):
        readings = fleet.readings(first, min(first + at_once, days * PER_DAY))
        began = time.perf_counter()
        forecaster.learn(readings)
        seconds += time.perf_counter() - began
    del readings
    row = {"meters": meters, "days": days, "learn readings/s": round(forecaster.readings / seconds)}
    row |= {
        "trained on": f"{forecaster.updates.trained_share:.2%}",
        "resident B/meter": (resident() - before) // meters,
    }
    if meters < 100_000:  # what the allocator happens to hold would swamp it
        row["resident B/meter"] = None
    some = None if meters <= 100_000 else forecaster.meters[:100_000]
    times = []
    for _ in range(3):
        began = time.perf_counter()
        forecaster.forecast("24h", meters=some)
        times.append(time.perf_counter() - began)
    row["forecast meters/s"] = round(min(meters, 100_000) / np.median(times))
    if meters <= 100_000:
        with tempfile.TemporaryDirectory() as folder:
            forecaster.save(folder)
            row["saved B/meter"] = sum(path.stat().st_size for path in Path(folder).iterdir()) // meters
    return row


def river(data, meters):
    """Readings a second, timed once every model has seen the two seasons that it needs to start."""
    from river.time_series import HoltWinters

    fleet = Fleet(data, meters)
    models = {name: HoltWinters(alpha=0.1, beta=0.01, gamma=0.1, seasonality=PER_DAY) for name in fleet.names}
    for slot in range(2 * PER_DAY + 4):
        readings = fleet.readings(slot, slot + 1)
        pairs = readings["meter"].to_list(), readings["value"].to_list()
        if slot == 2 * PER_DAY:
            seconds = 0.0
        began = time.perf_counter()
        for name, value in zip(*pairs, strict=True):
            models[name].learn_one(value)
        if slot >= 2 * PER_DAY:
            seconds += time.perf_counter() - began
    return 4 * meters / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sgsc_households.parquet")
    parser.add_argument("--meters", type=int, nargs="+", default=[1_000, 10_000, 100_000, 1_000_000])
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    rows = []
    # A fresh process for each run, so that memory figures do not mix.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for meters in args.meters:
            rows.append(pool.apply(ours, (args.data, meters, 42 if meters <= 100_000 else 4)))
            if meters == 100_000 and not args.no_peer:
                peer = pool.apply(river, (args.data, meters))
                rows[-1] |= {"River readings/s": round(peer), "ratio": round(rows[-1]["learn readings/s"] / peer, 1)}
    with pl.Config(tbl_cols=-1, tbl_width_chars=200, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True):
        print(pl.DataFrame(rows))


if __name__ == "__main__":
    main()
