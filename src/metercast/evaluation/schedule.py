"""When a backtest issues its forecasts."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np
from numpy.typing import NDArray

from metercast.errors import InputError
from metercast.evaluation.actuals import Actuals
from metercast.evaluation.baselines import LOOK_BACK_DAYS
from metercast.fleet.grid import MICROSECOND, Grid, microseconds
from metercast.readings import format_duration

_WARM_UP_DAYS = 28


@dataclass(frozen=True)
class Schedule:
    """Counted in slots. A forecast issued at T covers T to T + `horizon`, and knows the slots before T - `delay`."""

    horizon: int
    delay: int
    issues: NDArray[np.int64]

    @classmethod
    def over(
        cls, actuals: Actuals, horizon: timedelta, every: timedelta, delay: timedelta, start: datetime | None
    ) -> Self:
        grid = actuals.grid
        interval = grid.interval * MICROSECOND
        if every < interval or every % interval:
            raise InputError(
                f"forecasts cannot be issued every {format_duration(every)} on readings of "
                f"{format_duration(interval)}; make --every a multiple of {format_duration(interval)}"
            )
        if delay < timedelta():
            raise InputError("a negative delay would show the forecaster the future; give 0h or more")
        leads, held = -(-horizon // interval), -(-delay // interval)
        first = _default_start(actuals, held) if start is None else _slot_starting(grid, start)
        issues = _issues(actuals, first, every // interval, leads, held)
        if not len(issues):
            raise InputError(
                f"no forecast can be scored on readings from {grid.moment(actuals.first).isoformat()} to "
                f"{grid.moment(actuals.end).isoformat()}; give more readings, a --start between those times, "
                "or a shorter --every or --delay"
            )
        return cls(leads, held, issues)


def _default_start(actuals: Actuals, delay: int) -> int:
    """The first local midnight after four weeks of learning, or after half the readings if that is sooner."""
    per_day, known = actuals.grid.per_day, actuals.first + delay
    start = known + max(1, min(_WARM_UP_DAYS * per_day, (actuals.end - known) // 2))
    if actuals.end - start < 2 * per_day:
        return start
    clock = actuals.grid.clock_slots(start, start + per_day)
    return start + int(np.argmin(clock % per_day))


def _slot_starting(grid: Grid, start: datetime) -> int:
    if grid.zoned != (start.tzinfo is not None):
        raise InputError("the start has a UTC offset but the readings have no zone; drop it, or give --timezone")
    slot = grid.slot(microseconds(start))
    if grid.moment(slot) != start:
        raise InputError(
            f"no interval begins at {start.isoformat()}; start at one that does, such as "
            f"{grid.moment(slot + 1).isoformat()}"
        )
    return slot


def _issues(actuals: Actuals, start: int, every: int, horizon: int, delay: int) -> NDArray[np.int64]:
    """Start, start + every, ... to the last reading, passing over long spans in which no meter reports."""
    slots = actuals.readings.slots
    reach = delay + LOOK_BACK_DAYS * actuals.grid.per_day
    gaps = np.flatnonzero(np.diff(slots) > reach + horizon)
    firsts = np.maximum([actuals.first + delay + 1, *(slots[gaps + 1] - horizon + 1)], start)
    firsts = np.maximum(firsts, firsts[0])
    ends = [*(slots[gaps] + reach + 1), actuals.end]
    spans = [np.arange(first + (start - first) % every, end, every) for first, end in zip(firsts, ends, strict=True)]
    return np.concatenate(spans)
