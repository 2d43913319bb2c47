"""Forecaster: tables in, tables out."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.compute.backend import own_module_layout
from metercast.compute.layers import Floats
from metercast.errors import InputError, StateError, UnknownMeterError
from metercast.fleet.calendar import Calendar
from metercast.fleet.exclusions import Exclusion
from metercast.fleet.grid import MICROSECOND, Grid, microseconds
from metercast.fleet.history import NEVER
from metercast.fleet.roster import stable_keys
from metercast.forecaster import storage
from metercast.forecaster.changes import Change
from metercast.forecaster.engine import Engine, Part, Terms
from metercast.forecaster.health import STATES, assess
from metercast.forecaster.intake import Intake, refuse_longer_intervals, to_batch, valid_rows
from metercast.forecaster.settings import BAND, Settings, name_levels, parse_horizon
from metercast.forecaster.state import State
from metercast.models.groups import Groups
from metercast.readings import as_frame, as_instants, as_readings, infer_interval, parse_interval, parse_time
from metercast.readings.frames import as_ids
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
        if weather is not None:
            self._add_weather(weather)
        intake = Intake() if readings is None else self._add_readings(readings, None, progress or int)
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
        return self._forecast_rows(engine, self._rows(engine, meters), first, count, levels)

    @staticmethod
    def _forecast_rows(
        engine: Engine, rows: NDArray[np.int64], first: int, count: int, levels: dict[str, float]
    ) -> pl.DataFrame:
        rows, origins = engine.fleet.known_by(rows, first)
        values = np.empty((1 + len(levels), len(rows), count), np.float32)

        def keep(part: Part) -> None:
            values[:, part.which] = part.values.reshape(len(values), -1, count)

        engine.forecast(rows, origins, first, count, list(levels.values()), keep)
        return forecast_table(engine.fleet.roster.names.gather(rows), engine.fleet.grid, first, levels, values)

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
        return forecast_table(groups.names.gather(rows), engine.fleet.grid, first, levels, values)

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
                state.engine.find_watermark()

    def close_days(self, days: Iterable[date | str]) -> None:
        """Treat these local dates as holidays."""
        self._state.calendar.close(days)

    def set_groups(self, table: Any) -> None:
        """Sum meters by a `meter, group` table. An empty one gives just the fleet's total."""
        members = self.without_deleted(as_frame(table)) if len(table) else pl.DataFrame()
        self._state.groups = Groups.of(members, self._state.groups)

    def forget(self, meter: str) -> None:
        """Erase a meter, and set its readings aside until `readmit`. What the network learned from it stays."""
        self._state.forget(str(meter))

    def readmit(self, meter: str) -> None:
        self._state.tombstones -= {int(stable_keys(_ids(meter))[0])}

    def without_deleted(self, table: pl.DataFrame) -> pl.DataFrame:
        if not self._state.tombstones or "meter" not in table.columns:
            return table
        return table.filter(~self._state.deleted(as_ids(table["meter"])).fill_null(False))

    def apply(self, change: Change) -> Intake:
        """Make a change that a node has journaled. The same changes always give the same state."""
        state, values = self._state, change.values
        terms = Terms(*values["terms"]) if "terms" in values else None
        if "interval" in values:
            state.settings = replace(state.settings, interval=parse_interval(values["interval"]))
        state.memos.update(values.get("memos", {}))
        match change.kind:
            case "readings" if change.table is not None:
                return self._add_readings(change.table, terms, int)
            case "weather":
                self._add_weather(change.table)
            case "groups":
                self.set_groups(change.table)
            case "forget":
                self.forget(values["meter"])
            case "readmit":
                self.readmit(values["meter"])
            case "tombstones":
                state.tombstones = frozenset(values["keys"])
            case "release" if change.table is not None:
                state.release(change.table["meter"])
            case "step":
                state.trainer(lambda: self._engine().step(state.groups, terms, values["idle"]))
        return Intake()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the whole state. If this fails or is interrupted, what the folder held stays whole."""
        values, parts, _ = self._state.snapshot()
        storage.save(Path(folder), values, parts)

    @classmethod
    def load(cls, folder: str | PathLike[str], *, device: str = "auto", module: Any = None) -> Self:
        """State loads on any `device`. If it was saved with a PyTorch `module`, give one built the same way.

        A node's folder loads with every reading that it has acknowledged, even while it runs.
        """
        while True:
            version = storage.version(Path(folder))
            try:
                return cls._load(Path(folder), device, module)
            except StateError:
                if version == storage.version(Path(folder)):  # otherwise a writer took away the files of this version
                    raise

    @classmethod
    def _load(cls, folder: Path, device: str, module: Any) -> Self:
        forecaster, (values, parts) = cls(device=device), storage.load(folder)
        if values.get("module") != own_module_layout(module):
            if values.get("module") is None:
                raise InputError(f"{folder} was saved without a PyTorch module; load it without one")
            raise InputError(f"{folder} holds a PyTorch module's weights; load it with module= one of the same layers")
        try:
            forecaster._state = State.restored(values, parts, device, module)
        except (KeyError, TypeError, ValueError) as error:
            raise storage.damaged(folder / storage.MANIFEST) from error
        for change in storage.journaled(folder, values):
            with contextlib.suppress(InputError):  # the node refused it in the same way
                forecaster.apply(change)
        return forecaster

    @staticmethod
    def saved_in(folder: str | PathLike[str]) -> bool:
        return storage.holds_state(Path(folder))

    @property
    def engine(self) -> Engine | None:
        return self._state.engine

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
        slot = engine.watermark if engine else None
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

    def _add_readings(self, readings: Any, terms: Terms | None, progress: Callable[[int], object]) -> Intake:
        state, intake = self._state, Intake()
        valid = valid_rows(as_readings(readings, state.settings.timezone), intake)
        table = self.without_deleted(valid)
        intake.deleted = len(valid) - len(table)
        if not len(table):
            return intake
        self._check_zoned(table["time"], "readings")
        if state.engine is None and self.interval and terms is None:
            refuse_longer_intervals(table, self.interval)
        engine = state.engine or self._start(table)
        fleet = engine.fleet
        batch = to_batch(table, fleet.grid, fleet.roster, engine.reserve, intake)
        if len(recalled := state.gate.recall(batch, fleet, engine.watermark)):
            name = fleet.roster.names[int(recalled[0])]
            _log.warning("Dropped readings stamped years ahead of those that followed, such as meter %r's.", name)
            engine.restart(recalled)
        batch, strays = state.gate.admit(batch, fleet)
        admitted = len(batch.rows)
        for exclusion in state.exclusions:
            batch = exclusion.screen(fleet, batch)
        intake.stray, intake.excluded = intake.stray + strays, admitted - len(batch.rows)
        if intake.excluded:
            engine.find_watermark()
        counts = np.zeros(4, np.int64)
        step = partial(state.trainer, partial(engine.step, state.groups, terms))
        engine.learn(batch, counts, step, terms.steps if terms else None, progress)
        intake.accepted, intake.corrected, intake.duplicate, intake.too_old = counts.tolist()
        return intake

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
        table = as_instants(self.without_deleted(as_frame(weather)), self.settings.timezone)
        if len(table):
            self._check_zoned(table["time"], "weather")
            watermark = self.watermark
            self._state.change_weather(lambda held: held.add(table, microseconds(watermark) if watermark else None))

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
        grid, watermark = engine.fleet.grid, engine.watermark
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
        roster, history = engine.fleet.roster, engine.fleet.history
        if meters is None:
            rows = roster.by_name()
            return np.extract(history.newest[rows] != NEVER, rows)
        names = _ids(meters)
        rows = roster.find(names)
        if (unknown := (rows < 0) | (history.newest[rows] == NEVER)).any():
            raise UnknownMeterError(names[int(unknown.argmax())])
        return rows


def _ids(meters: Iterable[str]) -> pl.Series:
    several = isinstance(meters, Iterable) and not isinstance(meters, str)
    return pl.Series(sorted(set(map(str, meters if several else [meters]))), dtype=pl.String)


def forecast_table(names: pl.Series, grid: Grid, first: int, levels: Iterable[str], values: Floats) -> pl.DataFrame:
    _, series, count = values.shape
    starts = grid.starts(np.arange(first, first + count))
    columns = {
        names.name: names.gather(np.repeat(np.arange(series, dtype=np.uint32), count)),
        "issued": pl.Series(np.full(series * count, starts[0])).cast(grid.dtype),
        "time": pl.Series(np.tile(starts, series)).cast(grid.dtype),
    }
    return pl.DataFrame(columns | dict(zip(["mean", *levels], values.reshape(len(values), -1), strict=True)))
