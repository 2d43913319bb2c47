"""A fleet split into nodes, and the drifts that a drill applies to their readings."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.evaluation.actuals import Actuals
from metercast.fleet.grid import Grid
from metercast.resilience.drift import check_kind

FEWEST_DAYS, MOST_DAYS = 35, 182
MOST_METERS = 1000  # a larger fleet is sampled
_TEST_DAYS, _DRIFT_DAYS = 14, 28
_CHARGE_HOURS = 4


@dataclass(frozen=True)
class Node:
    """Readings by meter and slot, from slot `first`. Drift begins at `drifts`, and the node fails at `fails`."""

    name: str
    grid: Grid
    meters: pl.Series
    first: int
    values: Floats

    @classmethod
    def of(cls, name: str, readings: pl.DataFrame, interval: timedelta, timezone: str | None, seed: int) -> Self:
        """The latest stretch of up to MOST_DAYS in which most meters report, and those that report through it."""
        ids = readings["meter"].unique().sort()
        if len(ids) > MOST_METERS:
            readings = readings.filter(pl.col("meter").is_in(ids.sample(MOST_METERS, seed=seed).implode()))
        actuals = Actuals.of(readings, interval, timezone)
        per_day = actuals.grid.per_day
        daily = np.bincount((actuals.end - 1 - actuals.readings.slots) // per_day)  # newest first
        days = min(MOST_DAYS, (actuals.end - actuals.first) // per_day)
        if days < FEWEST_DAYS:
            raise InputError(f"a drill needs {FEWEST_DAYS} days of readings and there are {days}; give a longer file")
        totals = np.convolve(daily, np.ones(days), "valid")
        end = actuals.end - per_day * int(np.argmax(totals >= 0.98 * totals.max()))
        values = actuals.window(end - days * per_day, end)
        held = [np.isfinite(part).mean(axis=1) > 0.5 for part in (values, values[:, -_TEST_DAYS * per_day :])]
        steady = held[0] & held[1] & (np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
        if not steady.any():
            raise InputError(f"no meter has varying readings through {days} days; give a file with fewer gaps")
        return cls(name, actuals.grid, actuals.meters.filter(steady), end - days * per_day, values[steady])

    @property
    def end(self) -> int:
        return self.first + int(self.values.shape[1])

    @property
    def fails(self) -> int:
        return self.end - min(_TEST_DAYS, self._days // 5) * self.grid.per_day

    @property
    def drifts(self) -> int:
        return self.fails - min(_DRIFT_DAYS, self._days // 3) * self.grid.per_day

    @property
    def _days(self) -> int:
        return (self.end - self.first) // self.grid.per_day

    def between(self, first: int, end: int) -> Floats:
        return self.values[:, first - self.first : end - self.first]

    def table(self, first: int, end: int) -> pl.DataFrame:
        values = self.between(first, end).T
        slots, rows = np.nonzero(np.isfinite(values))
        times = self.grid.stamps(first + slots)
        return pl.DataFrame({"meter": self.meters.gather(rows), "time": times, "value": values[slots, rows]})

    def drifted(self, kind: str, seed: int) -> Self:
        """Each kind adds to the one before.

        Virtual: every habit moves three hours, so the readings take the same values at other times.
        Actual: on half the days a charger runs for four hours, at twice the meter's mean load.
        Total: every second day also runs twelve hours out of step, so that yesterday misleads.
        """
        check_kind(kind)
        per_day, random, values = self.grid.per_day, np.random.default_rng(seed), self.values.copy()
        days = np.roll(self.values, max(1, per_day // 8), axis=1)[:, self.drifts - self.first :]
        days = days.reshape(len(values), -1, per_day)
        if kind != "virtual":
            starts = random.integers(per_day, size=(len(values), 1, 1))
            hours = (np.arange(per_day) - starts) % per_day < per_day * _CHARGE_HOURS / 24
            charging = hours & (random.random((*days.shape[:2], 1)) < 0.5)
            days += 2 * np.nanmean(np.abs(self.values), axis=1)[:, None, None] * charging
        if kind == "total":
            days[:, ::2] = np.roll(days[:, ::2], per_day // 2, axis=2)
        values[:, self.drifts - self.first :] = days.reshape(len(values), -1)
        return replace(self, values=values)

    def split(self, count: int) -> list[Self]:
        """Nodes of nearly equal size, each of meters that are alike: in order along the main axis of their habits."""
        if len(self.meters) < count:
            raise InputError(
                f"{count} nodes need {count} meters with steady readings and there are {len(self.meters)}; "
                "give more meters or fewer --nodes"
            )
        habits = self._habits()
        habits = (habits - habits.mean(axis=0)) / (habits.std(axis=0) + 1e-9)
        axis = np.linalg.svd(habits, full_matrices=False).Vh[0]
        order = np.argsort(habits @ (axis * np.sign(axis.sum())), kind="stable")
        return [
            replace(self, name=chr(ord("A") + number), meters=self.meters.gather(rows), values=self.values[rows])
            for number, rows in enumerate(map(np.sort, np.array_split(order, count)))
        ]

    def _habits(self) -> NDArray[np.float64]:
        """How much each meter varies for its size, and how like the last reading, day and week each reading is."""
        values, per_day = self.values.astype(np.float64), self.grid.per_day
        spread = np.nanstd(values, axis=1, keepdims=True)
        scores = np.nan_to_num((values - np.nanmean(values, axis=1, keepdims=True)) / spread)
        likeness = [(scores[:, lag:] * scores[:, :-lag]).mean(axis=1) for lag in (1, per_day, 7 * per_day)]
        return np.column_stack([np.log(spread[:, 0] / np.nanmean(np.abs(values), axis=1)), *likeness])
