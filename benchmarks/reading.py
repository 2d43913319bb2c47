"""Reading speed beside Polars, or a folder of sample files beside their right answers.

python benchmarks/reading.py [--rows 10000000]
python benchmarks/reading.py --samples FOLDER     # FOLDER holds the files and expected.json
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from metercast import InputError
from metercast.evaluation.inspection import summarise
from metercast.readings import survey

READERS = {
    "polars.read_csv": "polars.read_csv(path, try_parse_dates=True)",
    "metercast.read": "metercast.readings.read(path)",
}
# Each run has a process of its own, so that its peak memory is its own.
TIMED = """
import re, sys, time, polars, metercast.readings
path = sys.argv[1]
wall, cpu = time.perf_counter(), time.process_time()
table = {call}
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(wall, cpu, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024, table.height)
"""
ROW_BYTES = 16 + 8 + 8  # a short text, a stamp and a float
# Name, meters, whether rows are in order of meter rather than time, and the form of the stamps.
FLEETS = [
    ("1,000 meters by time", 1_000, False, "%Y-%m-%d %H:%M:%S"),
    ("100 meters by meter, UTC", 100, True, "%Y-%m-%dT%H:%M:%SZ"),
    ("100,000 meters by time", 100_000, False, "%Y-%m-%dT%H:%M:%S"),
]
FIELDS = [
    "meters",
    "interval_minutes",
    "readings",
    "total_kwh",
    "export_kwh",
    "first_start",
    "timezone",
    "missing_intervals",
]


def write_fleet(path: Path, rows: int, meters: int, by_meter: bool, stamps: str) -> None:
    row = pl.int_range(rows, dtype=pl.Int64)
    each = rows // meters
    meter, slot = (row // each, row % each) if by_meter else (row % meters, row // meters)
    pl.select(
        meter=pl.format("M{}", meter.cast(pl.String).str.zfill(7)),
        time=pl.lit(datetime(2020, 1, 1)) + pl.duration(minutes=30 * slot),
        value=pl.Series(np.random.default_rng(0).gamma(2, 0.2, rows).round(3)),
    ).write_csv(path, datetime_format=stamps)


def compare_speed(rows: int, repeats: int) -> None:
    print(f"{'file':<26}{'reader':<17}{'seconds':>8}{'CPU s':>8}{'peak MiB':>10}{'result MiB':>12}{'time ratio':>12}")
    for name, *shape in FLEETS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "readings.csv"
            write_fleet(path, rows, *shape)
            runs = {reader: [] for reader in READERS}
            for _ in range(repeats):
                for reader, call in READERS.items():
                    output = subprocess.check_output([sys.executable, "-c", TIMED.format(call=call), path])
                    runs[reader].append([float(figure) for figure in output.split()])
        baseline = min(runs["polars.read_csv"])[0]
        for reader, figures in runs.items():
            wall, cpu, peak, height = min(figures)
            assert height == rows
            memory = f"{peak:>10,.0f}{rows * ROW_BYTES / 2**20:>12,.0f}"
            print(f"{name:<26}{reader:<17}{wall:>8.2f}{cpu:>8.2f}{memory}{wall / baseline:>12.2f}", flush=True)


def matches(found: object, expected: object) -> bool:
    if isinstance(found, datetime):
        return isinstance(expected, str) and found == datetime.fromisoformat(expected)
    if isinstance(found, float) and isinstance(expected, float):
        return math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-3)
    return found == expected


def check_sample(path: Path, expected: dict) -> str:
    """What differs from the right answer. A file that is refused for want of a unit is read as MWh."""
    options = {"timezone": expected["timezone"]}
    try:
        found = summarise(survey(path, **options))
    except InputError as error:
        if "--unit" not in str(error):
            return f"WRONG: {error}"
        options["unit"] = "MWh"
        found = summarise(survey(path, **options))
    wrong = [
        f"{name} {getattr(found, name)}, not {expected[name]}"
        for name in FIELDS
        if not matches(getattr(found, name), expected[name])
    ]
    return f"WRONG: {'; '.join(wrong)}" if wrong else "right" + (" with --unit" if "unit" in options else "")


def check_samples(folder: Path) -> bool:
    answers = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    verdicts = {name: check_sample(folder / name, expected) for name, expected in answers.items()}
    for name, verdict in verdicts.items():
        print(f"{name:<38}{verdict}")
    right = sum(verdict.startswith("right") for verdict in verdicts.values())
    print(f"{right} of {len(verdicts)} right")
    return right == len(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--samples", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if arguments.samples:
        sys.exit(not check_samples(arguments.samples))
    compare_speed(arguments.rows, arguments.repeats)
