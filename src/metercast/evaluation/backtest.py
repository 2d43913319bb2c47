"""Replay readings in time order through one Forecaster, and score what it would have forecast."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.errors import InputError
from metercast.evaluation.actuals import Actuals
from metercast.evaluation.baselines import LOOK_BACK_DAYS, baselines
from metercast.evaluation.group_sums import GroupSums, rows_of
from metercast.evaluation.metrics import MODEL, REFERENCE, Outcome, Scores
from metercast.evaluation.schedule import Schedule
from metercast.evaluation.traces import Traces
from metercast.forecaster import Forecaster
from metercast.forecaster.settings import BAND, name_levels, parse_horizon
from metercast.readings import as_readings, infer_interval, parse_duration, parse_time

_ROWS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Results:
    """For the meters, or for the groups."""

    scores: Scores
    traces: Traces


@dataclass(frozen=True)
class Backtest:
    forecaster: Forecaster
    readings: int
    interval: timedelta
    horizon: timedelta
    every: timedelta
    delay: timedelta
    levels: tuple[float, ...]
    issued: pl.Series
    meters: Results
    groups: Results | None


def backtest(
    readings: Any,
    forecaster: Forecaster | None = None,
    *,
    horizon: str | timedelta = "24h",
    every: str | timedelta = "24h",
    start: str | datetime | None = None,
    delay: str | timedelta = "0h",
    quantiles: Sequence[float] = BAND,
    weather: Any = None,
    groups: Any = None,
    on_forecast: Callable[[pl.DataFrame], None] = lambda table: None,
    progress: Callable[[int], None] | None = None,
) -> Backtest:
    """Issue a forecast at `start`, `start + every`, ... for every meter seen so far, and score it beside the baselines.

    `forecaster` carries the settings and must have learned nothing yet. It and the baselines get each reading
    `delay` after its interval ends. `groups` is a `meter, group` table. `on_forecast` is handed each table of
    forecasts, for meters or for groups, and `progress` each further count of readings learned.
    """
    horizon, every, delay = parse_horizon(horizon), parse_duration(every), parse_duration(delay)
    levels = tuple(name_levels(quantiles).values())
    if not levels:
        raise InputError("there are no quantiles to score; give at least one, such as 0.5")
    if forecaster is not None and forecaster.watermark is not None:
        raise InputError("this forecaster has learned already, so it may know the future; give the backtest a new one")
    timezone = forecaster.settings.timezone if forecaster else None
    table = as_readings(readings, timezone)
    interval = (forecaster.interval if forecaster else None) or infer_interval(table)
    forecaster = forecaster or Forecaster(interval)
    actuals = Actuals.of(table, interval, timezone)
    moment = None if start is None else parse_time(start, timezone)
    if moment and actuals.grid.zoned:
        moment = moment.replace(tzinfo=UTC)
    schedule = Schedule.over(actuals, horizon, every, delay, moment)

    if groups is not None:
        forecaster.set_groups(groups)
    forecaster.learn(weather=weather)
    replay = _Replay(forecaster, actuals, schedule, horizon, levels, on_forecast)
    replay.run(progress)
    if replay.meters.scores.overall().is_empty():
        raise InputError("no reading falls inside a forecast; check --start, --horizon and --exclude")
    count = len(actuals.readings.rows)
    return Backtest(
        forecaster, count, interval, horizon, every, delay, levels, replay.issued, replay.meters, replay.groups
    )


def meter_batches(forecaster: Forecaster, horizon: timedelta, meters: Sequence[str]) -> Iterator[list[str]]:
    """`meters` in order, so few at a time that a table of their forecasts stays small."""
    assert forecaster.interval is not None
    size = max(1, _ROWS_AT_ONCE // -(-horizon // forecaster.interval))
    ordered = sorted(meters)
    return (ordered[first : first + size] for first in range(0, len(ordered), size))


class _Replay:
    def __init__(
        self,
        forecaster: Forecaster,
        actuals: Actuals,
        schedule: Schedule,
        horizon: timedelta,
        levels: tuple[float, ...],
        on_forecast: Callable[[pl.DataFrame], None],
    ) -> None:
        self._forecaster, self._actuals, self._schedule = forecaster, actuals, schedule
        self._horizon, self._levels, self._on_forecast = horizon, levels, on_forecast
        self._latest = np.full(len(actuals.meters), np.nan, np.float32)
        self.issued = actuals.grid.stamps(schedule.issues).alias("issued")
        self.meters = self._results(actuals.meters, actuals.ends())
        self.groups: Results | None = None
        self._sums: GroupSums | None = None
        if forecaster.groups is not None:
            self._sums = GroupSums(forecaster.groups, actuals.meters, schedule.horizon)
            self.groups = self._results(self._sums.names, np.full(len(self._sums.names), actuals.end))

    def _results(self, names: pl.Series, ends: NDArray[np.int64]) -> Results:
        minutes = np.arange(self._schedule.horizon) * (24 * 60 // self._actuals.grid.per_day)
        scores = Scores(names, minutes, self.issued, np.array(self._levels))
        return Results(scores, Traces(names, ends, self._actuals.grid, self._schedule))

    def run(self, progress: Callable[[int], None] | None) -> None:
        known = self._actuals.first
        for issue, slot in enumerate(self._schedule.issues.tolist()):
            arrived = self._actuals.between(known, slot - self._schedule.delay)
            known = slot - self._schedule.delay
            if len(arrived.rows):
                self._forecaster.learn(self._actuals.table(arrived), progress=progress)
                self._latest[arrived.rows] = arrived.values
            for outcome in self._meter_outcomes(slot):
                self.meters.scores.add(issue, outcome)
                self.meters.traces.add(slot, outcome)
                if self._sums:
                    self._sums.add(outcome)
            if self._sums and self.groups:
                table = self._forecaster.forecast_groups(self._horizon, at=self.issued[issue], quantiles=self._levels)
                outcome = self._sums.take(*self._unpack(table, self._sums.names))
                self.groups.scores.add(issue, outcome)
                self.groups.traces.add(slot, outcome)

    def _meter_outcomes(self, slot: int) -> Iterator[Outcome]:
        actuals, schedule, forecaster = self._actuals, self._schedule, self._forecaster
        known, at = slot - schedule.delay, actuals.grid.moment(slot)
        week = actuals.window(known - LOOK_BACK_DAYS * actuals.grid.per_day, known)
        future = actuals.window(slot, slot + schedule.horizon)
        ahead = schedule.delay + np.arange(schedule.horizon)
        for meters in meter_batches(forecaster, self._horizon, forecaster.meters):
            table = forecaster.forecast(self._horizon, meters=meters, at=at, quantiles=self._levels)
            rows, mean, quantiles = self._unpack(table, actuals.meters)
            plain = baselines(week[rows], self._latest[rows], ahead, np.array(self._levels))
            means = np.concatenate([mean[None], plain.means])
            yield Outcome(rows, future[rows], means, {MODEL: quantiles, REFERENCE: plain.quantiles})

    def _unpack(
        self, table: pl.DataFrame, names: pl.Series
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
        """Publish a table of forecasts, and give its rows among `names`, its means and its quantiles."""
        self._on_forecast(table)
        series, _, _, *figures = table.get_columns()
        leads = self._schedule.horizon
        values = np.array([figure.to_numpy() for figure in figures], np.float64).reshape(len(figures), -1, leads)
        return rows_of(series.gather_every(leads), names), values[0], values[1:]
