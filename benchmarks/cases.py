"""The seven accuracy cases: which readings each one replays, and when it is scored."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl

import metercast


def utc(date):
    return datetime.fromisoformat(date).replace(tzinfo=UTC)


class Case(NamedTuple):
    file: str
    timezone: str
    country: str
    first: str
    start: str  # of scoring
    end: str
    every: str  # no whole number of days, so that the hour and weekday of issue rotate
    utc_offset: int = 0  # of the file's plain stamps

    def forecaster(self, **settings):
        return metercast.Forecaster(timezone=self.timezone, country=self.country, **settings)

    def load(self, folder):
        """The readings in time order, and the weather that occurred, or None."""
        table = self._read(folder / f"{self.file}.parquet")
        if "pv" in table.columns:
            table = table.with_columns(pl.col("value") - pl.col("pv"))
        if self.file == "cambridge_buildings":  # its publisher writes a gap as 0
            table = table.filter(pl.col("value") != 0)
        readings = table.select("meter", "time", "value").drop_nulls().unique(["meter", "time"], keep="last")
        if self.file == "swiss_households":
            table = self._read(folder / "swiss_temperature.parquet").rename({"value": "temperature"})
        weather = table.select("time", "temperature").unique("time") if "temperature" in table.columns else None
        return readings.sort("time", "meter"), weather

    def _read(self, path):
        time = pl.col("time").dt.replace_time_zone("UTC").dt.cast_time_unit("us") - timedelta(hours=self.utc_offset)
        inside = pl.col("time").is_between(utc(self.first), utc(self.end), closed="left")
        return pl.read_parquet(path).with_columns(time, pl.col("value").cast(pl.Float64)).filter(inside)


CASES = {
    "sydney": Case(
        "sgsc_households", "Australia/Sydney", "AU-NSW", "2013-01-01", "2013-02-26", "2014-01-01", "161h", 10
    ),
    "london": Case("london_households", "Europe/London", "GB-ENG", "2013-01-01", "2013-02-26", "2014-01-01", "115h"),
    "swiss": Case("swiss_households", "Europe/Zurich", "CH", "2018-10-29", "2018-11-12", "2018-12-16", "79h", 1),
    "solar": Case("fontana_solar_homes", "UTC", "US-CA", "2016-08-01", "2016-09-26", "2017-07-31", "115h"),
    "campus": Case("cambridge_buildings", "Europe/London", "GB-ENG", "2019-07-01", "2020-01-06", "2021-01-01", "271h"),
    "france": Case("france_covid", "UTC", "FR", "2019-09-01", "2020-02-01", "2020-06-07", "23h"),
    "victoria": Case("vic_elec", "Australia/Melbourne", "AU-VIC", "2013-01-01", "2014-01-01", "2014-12-31", "47h"),
}
