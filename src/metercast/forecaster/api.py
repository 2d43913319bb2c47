"""Forecaster: tables in, tables out."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.compute.backend import own_module_layout
from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.fleet.calendar import Calendar
from metercast.fleet.exclusions import Exclusion
from metercast.fleet.grid import MICROSECOND, Grid, microseconds
from metercast.fleet.history import NEVER
from metercast.forecaster import storage
from metercast.forecaster.engine import Engine, Part
from metercast.forecaster.health import STATES, assess
from metercast.forecaster.intake import Intake, to_batch, valid_rows
from metercast.forecaster.settings import BAND, Settings, name_levels, parse_horizon
from metercast.forecaster.state import State
from metercast.models.groups import Groups
from metercast.readings import as_frame, as_instants, as_readings, infer_interval, parse_interval, parse_time
from metercast.updates import UpdateSummary

_log = logging.getLogger("metercast")


class Forecaster:
    """Forecasts every meter of a fleet, and keeps learning from the readings that it is given.

    It has no clock, thread or socket of its own: the same readings always give the same forecasts.

    >>> import polars as pl
    >>> from datetime import datetime
    >>> times = pl.datetime_range(datetime(2026, 3, 2), datetime(2026, 3, 16), "1h", closed="left", eager=True)
    >>> forecaster = Forecaster()
    >>> forecaster.learn(pl.DataFrame({"meter": "shop", "time": times, "value": 1 + times.dt.hour() / 8})).accepted
    336
    >>> forecaster.forecast("2h").select(pl.col("time").dt.to_string("%d %b %H:%M"), pl.col("mean").round(1)).rows()
    ... # doctest: +ELLIPSIS
    [('16 Mar 00:00', 1.0), ('16 Mar 01:00', 1.1...)]
    """

    def __init__(
        self,
        interval: str | timedelta | None = None,
        timezone: str | None = None,
        *,
        country: str | None = None,
        closed_days: Iterable[date | str] = (),
        groups: Any = None,
        model: str = "default",
        module: Any = None,
        policy: str = "adaptive",
        device: str = "auto",
        seed: int = 0,
    ) -> None:
        length = None if interval is None else parse_interval(interval)
        self._state = State(Settings(length, timezone, country, model, policy, device, seed), Calendar(country), module)
        self._weather_warned: int | None = None
        self.close_days(closed_days)
        if groups is not None:
            self.set_groups(groups)

    def learn(
        self, readings: Any = None, *, weather: Any = None, progress: Callable[[int], object] | None = None
    ) -> Intake:
        """Take in a `meter, time, value` table, in time order whatever the order of its rows.

        `weather` has `time`, optionally `meter`, and `temperature` or other numbers; its future rows are the
        weather forecast. `progress` is called with each further count of rows done.
        """
        state, intake = self._state, Intake()
        if weather is not None:
            self._add_weather(weather)
        if readings is None:
            return intake
        table = valid_rows(as_readings(readings, state.settings.timezone), intake)
        if len(table):
            self._check_zoned(table["time"], "readings")
            engine = state.engine or self._start(table)
            fleet = engine.fleet
            batch = to_batch(table, fleet.grid, fleet.roster, intake)
            engine.reserve()
            batch, strays = state.gate.admit(batch, fleet)
            admitted = len(batch.rows)
            for exclusion in state.exclusions:
                batch = exclusion.screen(fleet, batch)
            counts = np.zeros(4, np.int64)
            engine.learn(batch, counts, state.groups, progress or int)
            intake.accepted, intake.corrected, intake.duplicate, intake.too_old = counts.tolist()
            intake.stray, intake.excluded = intake.stray + strays, admitted - len(batch.rows)
        intake.warn()
        return intake

    def forecast(
        self,
        horizon: str | timedelta = "24h",
        *,
        meters: Iterable[str] | None = None,
        at: datetime | str | None = None,
        quantiles: Sequence[float] = BAND,
    ) -> pl.DataFrame:
        """`meter, issued, time, mean` and each quantile, by meter and time, from `at` or the watermark."""
        levels, (engine, first) = name_levels(quantiles), self._issue(at)
        count = self._leads(engine, first, horizon)
        rows, origins = engine.fleet.known_by(self._rows(engine, meters), first)
        values = np.empty((1 + len(levels), len(rows), count), np.float32)

        def keep(part: Part) -> None:
            values[:, part.which] = part.values.reshape(len(values), -1, count)

        engine.forecast(rows, origins, first, count, list(levels.values()), keep)
        return _forecast_table(engine.fleet.roster.names.gather(rows), engine.fleet.grid, first, levels, values)

    def forecast_groups(
        self, horizon: str | timedelta = "24h", *, at: datetime | str | None = None, quantiles: Sequence[float] = BAND
    ) -> pl.DataFrame:
        """The same for each group and the fleet's `total`. A group's mean is the sum of its meters' means."""
        if (groups := self._state.groups) is None:
            raise InputError("no groups are set; give groups= before learning, so that their intervals are calibrated")
        levels, (engine, first) = name_levels(quantiles), self._issue(at)
        count = self._leads(engine, first, horizon)
        rows, values = engine.forecast_groups(groups, first, count, list(levels.values()))
        values = values.reshape(len(values), len(rows), count)
        return _forecast_table(groups.names.gather(rows), engine.fleet.grid, first, levels, values)

    def health(self, meters: Iterable[str] | None = None, at: datetime | str | None = None) -> pl.DataFrame:
        """`meter, health, last_reading`. Health is ok, cold_start, silent, stuck or outside_band."""
        engine, now = self._issue(at)
        fleet = engine.fleet
        rows, ends = fleet.known_by(self._rows(engine, meters), now)
        health = pl.Series("health", STATES).gather(assess(engine, rows, ends, now))
        return pl.DataFrame(
            [fleet.roster.names.gather(rows), health, fleet.grid.stamps(ends - 1).alias("last_reading")]
        )

    def history(self, meters: Iterable[str] | None = None) -> pl.DataFrame:
        """The readings held: each meter's last six weeks, as `meter, time, value`."""
        engine = self._engine()
        fleet, rows = engine.fleet, self._rows(engine, meters)
        slots = fleet.history.newest[rows, None] + np.arange(1 - fleet.history.values.shape[1], 1)
        values = fleet.history.read(rows[:, None], slots)
        held = np.isfinite(values)
        names = fleet.roster.names.gather(np.repeat(rows, held.sum(axis=1)))
        return pl.DataFrame({"meter": names, "time": fleet.grid.stamps(slots[held]), "value": values[held]})

    def exclude(self, start: datetime | str, end: datetime | str, meters: Iterable[str] | None = None) -> None:
        """Treat readings from `start` up to `end` as a gap. What was already trained on is not unlearned."""
        state = self._state
        period = Exclusion(self._time(start), self._time(end), None if meters is None else _ids(meters).to_list())
        if period.start >= period.end:
            raise InputError(f"the period from {start} to {end} is empty; give the earlier time first")
        if period not in state.exclusions:
            state.exclusions.append(period)
            if state.engine is not None:
                period.blank(state.engine.fleet)

    def close_days(self, days: Iterable[date | str]) -> None:
        """Treat these local dates as holidays."""
        self._state.calendar.close(days)

    def set_groups(self, table: Any) -> None:
        """Sum meters by a `meter, group` table. An empty one gives just the fleet's total."""
        self._state.groups = Groups.of(as_frame(table) if len(table) else pl.DataFrame(), self._state.groups)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the whole state. If this fails or is interrupted, what the folder held stays whole."""
        storage.save(Path(folder), *self._state.saved())

    @classmethod
    def load(cls, folder: str | PathLike[str], *, device: str = "auto", module: Any = None) -> Self:
        """State loads on any `device`. If it was saved with a PyTorch `module`, give one built the same way."""
        forecaster, (values, parts) = cls(device=device), storage.load(Path(folder))
        if values.get("module") != own_module_layout(module):
            if values.get("module") is None:
                raise InputError(f"{folder} was saved without a PyTorch module; load it without one")
            raise InputError(f"{folder} holds a PyTorch module's weights; load it with module= one of the same layers")
        try:
            forecaster._state = State.restored(values, parts, device, module)
        except (KeyError, TypeError, ValueError) as error:
            raise storage.damaged(Path(folder) / storage.MANIFEST) from error
        return forecaster

    @staticmethod
    def saved_in(folder: str | PathLike[str]) -> bool:
        return (Path(folder) / storage.MANIFEST).exists()

    @property
    def settings(self) -> Settings:
        return self._state.settings

    @property
    def interval(self) -> timedelta | None:
        return self.settings.interval

    @property
    def groups(self) -> pl.DataFrame | None:
        return self._state.groups.table if self._state.groups else None

    @property
    def watermark(self) -> datetime | None:
        """The end of the fleet's newest readings."""
        engine = self._state.engine
        slot = engine.fleet.watermark() if engine else None
        return None if engine is None or slot is None else engine.fleet.grid.moment(slot)

    @property
    def meters(self) -> list[str]:
        engine = self._state.engine
        return engine.fleet.roster.names.gather(self._rows(engine, None)).to_list() if engine else []

    @property
    def readings(self) -> int:
        """How many distinct readings have been accepted."""
        return self._state.engine.pace.readings if self._state.engine else 0

    @property
    def updates(self) -> UpdateSummary:
        return self._engine().learner.summary()

    def _start(self, readings: pl.DataFrame) -> Engine:
        state = self._state
        interval = self.interval or infer_interval(readings)
        state.settings = replace(state.settings, interval=interval)
        times = readings["time"].to_physical().gather_every(len(readings) // 100_000 + 1).to_numpy()
        return state.start(Grid.through(times, interval, state.settings.timezone, bool(state.zoned)))

    def _engine(self) -> Engine:
        if self._state.engine is None:
            raise InputError("there are no readings yet; call learn first")
        return self._state.engine

    def _add_weather(self, weather: Any) -> None:
        table = as_instants(as_frame(weather), self.settings.timezone)
        if len(table):
            self._check_zoned(table["time"], "weather")
            watermark = self.watermark
            self._state.weather.add(table, microseconds(watermark) if watermark else None)

    def _check_zoned(self, stamps: pl.Series, what: str) -> None:
        zoned = stamps.dtype != pl.Datetime("us", None)
        if self._state.zoned not in (None, zoned):
            raise InputError(
                f"the stamps of the {what} have {'a' if zoned else 'no'} time zone, unlike those before; "
                "give the timezone that the plain ones are in"
            )
        self._state.zoned = zoned

    def _time(self, moment: datetime | str) -> int:
        parsed = parse_time(moment, self.settings.timezone)
        if parsed.tzinfo and self._state.zoned is False:
            raise InputError(f"{moment} has a time zone and the readings have none; leave it out")
        return microseconds(parsed)

    def _issue(self, at: datetime | str | None) -> tuple[Engine, int]:
        """The slot at which a forecast starts."""
        engine = self._engine()
        grid, watermark = engine.fleet.grid, engine.fleet.watermark()
        if watermark is None:
            raise InputError("no reading has been accepted yet; call learn with more")
        slot = watermark if at is None else grid.slot(self._time(at))
        if slot < watermark:
            raise InputError(
                f"readings up to {grid.moment(watermark)} are already learned, so a forecast at {at} "
                "would know its future; use a backtest"
            )
        return engine, slot

    def _leads(self, engine: Engine, first: int, horizon: str | timedelta) -> int:
        grid = engine.fleet.grid
        count = -(-(parse_horizon(horizon) // MICROSECOND) // grid.interval)
        weather, end = self._state.weather, microseconds(grid.moment(first + count - 1))
        if weather.runs_out_before(end) and weather.ends != self._weather_warned:
            self._weather_warned = weather.ends
            _log.warning("The weather ends before the forecast does; from there on, usual weather is assumed.")
        return count

    @staticmethod
    def _rows(engine: Engine, meters: Iterable[str] | None) -> NDArray[np.int64]:
        """The rows of `meters`, or of all that have a reading, in the order of their ids."""
        roster, newest = engine.fleet.roster, engine.fleet.history.newest
        if meters is None:
            return np.extract(newest[roster.by_name()] != NEVER, roster.by_name())
        names = _ids(meters)
        rows = roster.find(names)
        if (unknown := (rows < 0) | (newest[rows] == NEVER)).any():
            raise InputError(f"there is no reading of meter {names[int(unknown.argmax())]!r}; check its id")
        return rows


def _ids(meters: Iterable[str]) -> pl.Series:
    return pl.Series([meters] if isinstance(meters, str) else sorted(set(map(str, meters))), dtype=pl.String)


def _forecast_table(names: pl.Series, grid: Grid, first: int, levels: Iterable[str], values: Floats) -> pl.DataFrame:
    _, series, count = values.shape
    starts = grid.starts(np.arange(first, first + count))
    columns = {
        names.name: names.gather(np.repeat(np.arange(series, dtype=np.uint32), count)),
        "issued": pl.Series(np.full(series * count, starts[0])).cast(grid.dtype),
        "time": pl.Series(np.tile(starts, series)).cast(grid.dtype),
    }
    return pl.DataFrame(columns | dict(zip(["mean", *levels], values.reshape(len(values), -1), strict=True)))
