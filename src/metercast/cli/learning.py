"""The options of every command that learns, and the Forecaster that they describe."""

import dataclasses
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metercast.cli.periods import closed_days, exclusion
from metercast.cli.reading import ReadingOptions
from metercast.cli.terminal import tell
from metercast.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from metercast.forecaster import Forecaster
    from metercast.readings import Understood


def _option(description: str, metavar: str) -> Any:
    return typer.Option(help=description, metavar=metavar)


Model = Annotated[str | None, _option("default, or the paper's cnn-lstm.", "NAME")]
Seed = Annotated[int | None, _option("The same seed gives the same result; 0 unless given.", "N")]


@dataclasses.dataclass(frozen=True)
class LearningOptions:
    """None means not given, so that a saved setting can be told from one that contradicts it."""

    country: Annotated[str | None, _option("Whose public holidays apply, such as FR or AU-VIC.", "CODE")] = None
    weather: Annotated[Path | None, _option("Table of time, temperature; future rows are its forecast.", "FILE")] = None
    closed: Annotated[
        list[str] | None, _option("Your own days off: DATE, DATE..DATE or a file of them. Repeatable.", "DAYS")
    ] = None
    exclude: Annotated[
        list[str] | None, _option("Do not learn from START..END or METER=START..END. Repeatable.", "PERIOD")
    ] = None
    model: Model = None
    policy: Annotated[
        str | None,
        _option(
            "When to retrain: adaptive (default), paper, continuum, best-effort, fixed, periodic or frozen.", "NAME"
        ),
    ] = None
    device: Annotated[str | None, _option("auto (default), cpu, gpu, or fpga, which is simulated.", "NAME")] = None
    seed: Seed = None

    @property
    def files(self) -> list[Path | None]:
        return [self.weather, *map(Path, self.closed or ())]

    def check(self) -> None:
        """Refuse a bad option now, not after the readings have been read."""
        from metercast.forecaster import Forecaster

        Forecaster(closed_days=self._closed_days(), **self.settings())
        for text in self.exclude or ():
            exclusion(text, "UTC")
        if self.weather and not self.weather.exists():
            raise InputError(f"--weather {self.weather} does not exist; check the path")

    def new_forecaster(self, understood: "Understood") -> "Forecaster":
        from metercast.forecaster import Forecaster
        from metercast.readings import infer_interval
        from metercast.readings.zones import is_zoned

        if understood.timezone is None and is_zoned(understood.readings["time"]):
            tell("No local zone is known, so days and daily profiles run on UTC. Give the zone with --timezone.")
        interval = understood.interval or infer_interval(understood.readings)
        return self.with_periods(Forecaster(interval, understood.timezone, **self.settings()), understood.readings)

    def load(self, folder: Path, reading: ReadingOptions) -> "Forecaster":
        """The saved Forecaster, unless an option contradicts it."""
        from metercast.forecaster import Forecaster

        forecaster = Forecaster.load(folder, device=self.device or "auto")
        self.check_against(forecaster, folder, reading)
        return forecaster

    def check_against(self, forecaster: "Forecaster", folder: Path, reading: ReadingOptions) -> None:
        from metercast.readings import parse_interval

        saved = {**dataclasses.asdict(forecaster.settings), "interval": forecaster.interval}
        interval = reading.interval and parse_interval(reading.interval)
        for name, value in {**self.settings(), "timezone": reading.timezone, "interval": interval}.items():
            if value is not None and _shown(value).lower() != _shown(saved[name]).lower():
                was = f"no --{name}" if saved[name] is None else f"--{name} {_shown(saved[name])}"
                raise InputError(
                    f"--{name} {_shown(value)} contradicts the state in {folder}, which was built with {was}; "
                    "drop the option, or learn again from the files with `forecast --rebuild`"
                )

    def with_periods(self, forecaster: "Forecaster", readings: "pl.DataFrame | None") -> "Forecaster":
        """`forecaster` with the closed days and exclusions, ahead of learning `readings`."""
        forecaster.close_days(self._closed_days())
        periods = [exclusion(text, forecaster.settings.timezone) for text in self.exclude or ()]
        for meter in absent_meters(
            [meter for period in periods for meter in period.meters or ()], forecaster, readings
        ):
            tell(f"--exclude names {meter!r}, which has no readings so far.")
        for period in periods:
            forecaster.exclude(*period)
        return forecaster

    def read_weather(self, timezone: str | None) -> "pl.DataFrame | None":
        from metercast.readings import read_weather

        return read_weather(self.weather, timezone=timezone) if self.weather else None

    def settings(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("country", "model", "policy", "device", "seed")}
        return {name: value for name, value in values.items() if value is not None}

    def _closed_days(self) -> list[date]:
        return [day for text in self.closed or () for day in closed_days(text)]


def absent_meters(meters: list[str], forecaster: "Forecaster", readings: "pl.DataFrame | None") -> list[str]:
    """Those of `meters` that neither the Forecaster nor the readings have."""
    if not meters:
        return []
    return sorted(set(meters).difference(forecaster.meters, () if readings is None else readings["meter"].unique()))


def _shown(setting: object) -> str:
    from metercast.readings import format_duration

    return format_duration(setting) if isinstance(setting, timedelta) else str(setting)
