"""Plain `meter, time, value` tables from CSV and Parquet."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.readings.durations import is_interval, parse_interval
from metercast.readings.frames import as_instants, as_readings


@dataclass(frozen=True)
class Understood:
    readings: pl.DataFrame
    interval: timedelta | None
    timezone: str | None


def _table(source: str | Path) -> pl.DataFrame:
    try:
        if Path(source).suffix == ".parquet":
            return pl.read_parquet(source)
        return pl.read_csv(source, schema_overrides={"meter": pl.String}, try_parse_dates=True)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from None


def examine(
    *sources: str | Path, timezone: str | None = None, interval: str | timedelta | None = None, **_: Any
) -> Understood:
    rows = pl.concat(as_readings(_table(source), timezone) for source in sources)
    rows = rows.drop_nulls().filter(pl.col("value").is_finite())
    rows = rows.unique(["meter", "time"], keep="last").sort("meter", "time")
    return Understood(rows, parse_interval(interval) if interval else infer_interval(rows), timezone)


def read(*sources: str | Path, **options: Any) -> pl.DataFrame:
    return examine(*sources, **options).readings


def infer_interval(readings: pl.DataFrame) -> timedelta:
    steps = readings.sort("meter", "time").select(pl.col("time").diff().over("meter")).to_series().drop_nulls()
    step: timedelta | None = steps.mode().sort().item(0) if len(steps) else None
    if step is None or not is_interval(step):
        raise InputError("the interval cannot be told from the stamps; give it with --interval, such as 30m")
    return step


def read_weather(source: str | Path, *, timezone: str | None = None) -> pl.DataFrame:
    return as_instants(_table(source), timezone).with_columns(pl.selectors.numeric().cast(pl.Float64))


def read_groups(source: str | Path) -> pl.DataFrame:
    return _table(source).select(pl.col("meter", "group").cast(pl.String))
