"""The Forecaster as a node drives it: one thread makes changes while any number of others read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from metercast.errors import UnknownMeterError
from metercast.fleet.grid import DAY, Grid
from metercast.fleet.history import NEVER
from metercast.forecaster.api import Forecaster
from metercast.forecaster.engine import Trainer
from metercast.forecaster.scorecard import COLUMNS
from metercast.forecaster.settings import name_levels
from metercast.forecaster.state import Snapshot

_ROWS_AT_ONCE = 24_576
_METERS_AT_ONCE = 2048
_MOSTLY_IN = 0.9


class LiveForecaster(Forecaster):
    def train_with(self, trainer: Trainer) -> None:
        self._state.trainer = trainer

    def snapshot(self) -> Snapshot:
        """The state as it stands. Readings may be learned while it is written, but nothing may be forgotten."""
        return self._state.snapshot(lasting=True)

    @property
    def grid(self) -> Grid | None:
        return self.engine.fleet.grid if self.engine else None

    @property
    def zoned(self) -> bool | None:
        """Whether stamps are instants, once that is settled."""
        return self._state.zoned if self.settings.timezone is None else True

    @property
    def memos(self) -> Mapping[str, Any]:
        return self._state.memos

    @property
    def tombstones(self) -> frozenset[int]:
        return self._state.tombstones

    @property
    def periods(self) -> int:
        """How many closed days and exclusions are set. They only ever add up."""
        return len(self._state.calendar.closed) + len(self._state.exclusions)

    @property
    def enrolled(self) -> int:
        roster = self.engine.fleet.roster if self.engine else None
        return len(roster) - len(roster.retired) if roster else 0

    @property
    def meter_count(self) -> int:
        return int(np.count_nonzero(self.engine.fleet.history.newest != NEVER)) if self.engine else 0

    @property
    def untaught(self) -> int:
        """How many readings have come since the last learning step."""
        return self.engine.pace.readings - self.engine.pace.stepped_at if self.engine else 0

    @property
    def step_overdue(self) -> bool:
        return self.engine is not None and self.engine.pace.overdue

    def steps_in(self, tables: Sequence[pl.DataFrame]) -> float:
        """About how many learning steps these readings will bring."""
        quota = self.engine.pace.quota if self.engine else 1
        spans = (np.ptp(table["time"].to_physical().to_numpy()) / DAY for table in tables)
        return float(1 + min(sum(map(len, tables)) / quota, sum(spans)))

    def strangers(self, meters: pl.Series) -> pl.Series:
        """The distinct ids among `meters` that are not enrolled."""
        if self.engine is not None:
            meters = meters.gather(np.flatnonzero(self.engine.fleet.roster.find(meters) < 0))
        return meters.unique(maintain_order=True)

    def with_readings(self, meters: Sequence[str]) -> list[str]:
        if self.engine is None:
            return []
        names, fleet = pl.Series(meters, dtype=pl.String), self.engine.fleet
        rows = fleet.roster.find(names)
        return names.filter((rows >= 0) & (fleet.history.newest[rows] != NEVER)).to_list()

    def deleted(self, meters: pl.Series) -> pl.Series:
        return self._state.deleted(meters)

    def has_met(self, meter: str) -> bool:
        """Whether the meter is enrolled, is known to an input, or has a tombstone."""
        name = pl.Series([meter])
        return self.strangers(name).is_empty() or meter in self.memos or self.deleted(name).any()

    @property
    def accuracy(self) -> pl.DataFrame:
        """`time, forecasts, rmse, baseline_rmse, coverage` for each recent learning step."""
        steps = self.engine.scorecard.steps if self.engine else []
        table = pl.DataFrame(steps, dict.fromkeys(COLUMNS, pl.Float64), orient="row")
        slots = table["slot"].cast(pl.Int64).to_numpy()
        times = self.grid.stamps(slots) if self.grid and len(slots) else pl.Series(dtype=pl.Datetime("us"))
        return table.select(times.alias("time"), pl.exclude("slot"))

    def forecast_in_parts(
        self, horizon: timedelta, meters: Iterable[str] | None, quantiles: Sequence[float], page: slice
    ) -> tuple[int, Iterator[pl.DataFrame]]:
        """The most rows that there will be, and tables of them. All share one issue time, however long they take."""
        levels = name_levels(quantiles)
        if self.watermark is None:
            for meter in meters or ():
                raise UnknownMeterError(meter)
            schema: dict[str, Any] = {"meter": pl.String} | dict.fromkeys(["issued", "time"], pl.Datetime("us", "UTC"))
            return 0, iter([pl.DataFrame(schema=schema | dict.fromkeys(["mean", *levels], pl.Float32))])
        engine, first = self._issue(None)
        count, rows = self._leads(engine, first, horizon), self._rows(engine, meters)[page]
        parts = np.array_split(rows, min(len(rows) * count // _ROWS_AT_ONCE, len(rows) // 16) + 1)
        return len(rows) * count, (self._forecast_rows(engine, part, first, count, levels) for part in parts)

    def recent(self, meters: Iterable[str] | None, days: int) -> pl.DataFrame:
        """`time, value`: the sum of `meters` up to the watermark, with null where many have not reported."""
        if self.watermark is None:
            raise UnknownMeterError(next(iter(meters or ()), ""))
        engine, end = self._issue(None)
        fleet, rows = engine.fleet, self._rows(engine, meters)
        slots = np.arange(end - max(days * fleet.grid.per_day, 28), end)
        sums, counts = np.zeros(len(slots)), np.zeros(len(slots))
        for part in np.array_split(rows, len(rows) // _METERS_AT_ONCE + 1):
            values = fleet.history.read(part[:, None], slots)
            sums += np.nansum(values, axis=0, dtype=np.float64)
            counts += np.isfinite(values).sum(axis=0)
        sums[counts < max(_MOSTLY_IN * counts.max(), 1)] = np.nan
        return pl.DataFrame([fleet.grid.stamps(slots).alias("time"), pl.Series("value", sums, nan_to_null=True)])
