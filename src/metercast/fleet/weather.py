"""Temperature and other covariates, for the fleet or per meter, at whatever spacing they come in."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.errors import InputError
from metercast.fleet.grid import DAY, HOUR
from metercast.fleet.roster import Roster
from metercast.readings.frames import as_ids

MAX_COVARIATES = 8
FLEET = np.uint64(0)  # the station of rows that name no meter; a meter's own station is its key
_KEPT = 400 * DAY
_KEPT_PER_METER = 60 * DAY
_LONGEST_HOLE = 12 * HOUR
_AIR_TEMPERATURES = (-70, 65)  # °C; anything else is a placeholder such as -999
_SCHEMA = pl.Schema({"station": pl.UInt64, "covariate": pl.UInt8, "time": pl.Int64, "value": pl.Float32})


class Weather:
    """Observations sorted by station, covariate and time. Covariate 0 is always temperature."""

    def __init__(self) -> None:
        self.covariates: list[str] = []
        self._keep(pl.DataFrame(schema=_SCHEMA))

    def add(self, table: pl.DataFrame, now: int | None) -> None:
        """Merge `time`, optional `meter` and numeric columns; a later row replaces an earlier one."""
        if table.schema.get("temperature") == pl.String:
            table = table.with_columns(pl.col("temperature").str.strip_chars().cast(pl.Float64, strict=False))
        names = [name for name, kind in table.schema.items() if name not in ("time", "meter") and kind.is_numeric()]
        if not names:
            raise InputError("the weather has no numeric column: give it `time` and `temperature`")
        covariates = list(dict.fromkeys(["temperature", *self.covariates, *names]))
        if len(covariates) > MAX_COVARIATES:
            raise InputError(f"the weather has over {MAX_COVARIATES} covariates: leave out those that matter least")
        if "temperature" in names:
            _check_celsius(table["temperature"])
        self.covariates = covariates
        keyed = table.select(time=pl.col("time").dt.epoch("us"), station=_stations(table))
        new = [
            keyed.select("station", pl.lit(covariates.index(name)).alias("covariate"), "time", value=table[name])
            .cast(_SCHEMA)
            .filter(pl.col("value").is_between(*_AIR_TEMPERATURES if name == "temperature" else (-1e15, 1e15)))
            for name in names
        ]
        held = pl.DataFrame(self.arrays, schema=_SCHEMA)
        if now is not None:
            held = held.filter(
                pl.col("time") > now - pl.when(pl.col("station") == 0).then(_KEPT).otherwise(_KEPT_PER_METER)
            )
        key = ["station", "covariate", "time"]
        self._keep(pl.concat([held, *new]).drop_nulls().unique(key, keep="last").sort(key))

    def forget(self, key: int) -> None:
        """Drop one meter's own weather."""
        self._keep(pl.DataFrame(self.arrays, schema=_SCHEMA).filter(pl.col("station") != np.uint64(key)))

    def restore(self, covariates: list[str], arrays: dict[str, NDArray[Any]]) -> None:
        self.covariates = covariates
        self._keep(pl.DataFrame(arrays, schema=_SCHEMA))

    def at(
        self, keys: NDArray[np.uint64], starts: NDArray[np.int64], interval: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Each meter's station, and means by (station, covariate, interval) with NaN where unknown.

        Station 0 is the fleet's weather, which also fills what a meter's own lacks.
        """
        own = np.searchsorted(self._stations, keys, "right") > np.searchsorted(self._stations, keys)
        wanted = np.concatenate([[FLEET], np.unique(keys[own])])
        found = np.full((len(wanted), len(self.covariates), len(starts)), np.nan, np.float32)
        if self.covariates:
            station, covariate, times, values = (self.arrays[name] for name in _SCHEMA)
            bounds = np.stack([np.searchsorted(station, wanted), np.searchsorted(station, wanted, "right")], axis=1)
            _interpolate(covariate, times, values, bounds, starts, interval, found)
            found[1:] = np.where(np.isnan(found[1:]), found[0], found[1:])
        return np.searchsorted(wanted, keys) * own, found

    def runs_out_before(self, time: int) -> bool:
        return self.ends is not None and self.ends + self._reach < time

    def _keep(self, table: pl.DataFrame) -> None:
        self.arrays = {name: table[name].to_numpy(writable=True) for name in _SCHEMA}
        self._stations = np.setdiff1d(self.arrays["station"], [FLEET])
        last = table.group_by("station", "covariate").agg(pl.max("time"), reach=pl.col("time").diff().last())
        self.ends = int(last["time"].to_numpy().min()) if len(last) else None  # where the shortest series ends
        self._reach = DAY if (last["reach"] > DAY // 2).all() else HOUR


def _check_celsius(temperatures: pl.Series) -> None:
    """Placeholders are passed over, but not a column that is mostly Fahrenheit or kelvin."""
    values = temperatures.cast(pl.Float64)
    if values.is_between(_AIR_TEMPERATURES[1], 340, closed="right").sum() > max(values.count() / 4, 2):
        raise InputError(f"many temperatures are over {_AIR_TEMPERATURES[1]}; convert Fahrenheit or kelvin to °C")


def _stations(table: pl.DataFrame) -> pl.Expr | pl.Series:
    if "meter" not in table.columns:
        return pl.lit(0, pl.UInt64)
    roster = Roster()
    rows = roster.enrol(as_ids(table["meter"]).fill_null(""))
    return pl.Series(np.where((roster.names == "").to_numpy(), FLEET, roster.keys)[rows])


@kernel
def _interpolate(
    covariates: NDArray[np.uint8],
    times: NDArray[np.int64],
    values: NDArray[np.float32],
    bounds: NDArray[np.int64],
    starts: NDArray[np.int64],
    interval: int,
    found: NDArray[np.float32],
) -> None:
    """Average a linear interpolation over each interval, sampled hourly."""
    samples = max(interval // HOUR, 1)
    for station in range(len(bounds)):
        first, station_end = bounds[station, 0], bounds[station, 1]
        while first < station_end:
            end, beyond = first + 1, station_end
            while end < beyond:
                middle = (end + beyond) // 2
                end, beyond = (middle + 1, beyond) if covariates[middle] == covariates[first] else (end, middle)
            # Daily weather has no holes just because it is daily.
            daily = end - first > 1 and min(times[first + 1] - times[first], times[end - 1] - times[end - 2]) > DAY // 2
            longest, reach = (DAY + HOUR, DAY) if daily else (_LONGEST_HOLE, HOUR)
            after = first
            for i in range(len(starts)):
                total, count = 0.0, 0
                for sample in range(samples):
                    time = starts[i] + (2 * sample + 1) * interval // (2 * samples)
                    while after < end and times[after] <= time:
                        after += 1
                    left, right = max(after - 1, first), min(after, end - 1)
                    if left < right and times[right] - times[left] <= longest:
                        share = max(time - times[left], 0) / (times[right] - times[left])
                        total += values[left] + share * (values[right] - values[left])
                        count += 1
                    elif abs(time - times[left]) <= reach:
                        total += values[left]
                        count += 1
                if count:
                    found[station, covariates[first], i] = total / count
            first = end
