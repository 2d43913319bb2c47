"""Checks readings on their way in, and counts what became of them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.errors import InputError
from metercast.fleet.grid import HOUR, MICROSECOND, Grid, microseconds
from metercast.fleet.history import HISTORY_DAYS
from metercast.fleet.roster import Roster
from metercast.fleet.strays import Batch
from metercast.readings import format_duration

_LARGEST = 1e30  # sums of a window must stay within float32
_ENOUGH_ROWS = 12  # to tell a shorter interval from a few odd stamps
_YEARS = microseconds(datetime(1900, 1, 1)), microseconds(datetime(2200, 1, 1))


def _set_aside(reason: str) -> int:
    return field(default=0, metadata={"reason": reason})


@dataclass
class Intake:
    """What one call of `learn` did with its rows."""

    accepted: int = 0
    corrected: int = 0
    duplicate: int = 0
    too_old: int = _set_aside(f"over {HISTORY_DAYS} days behind their meter's newest (rebuild from files to use them)")
    stray: int = _set_aside("stamped far from the rest (used if later readings bear them out)")
    off_grid: int = _set_aside("not at the start of an interval, or shorter than one")
    invalid: int = _set_aside("without a meter, a time or a finite value")
    deleted: int = _set_aside("of meters that were deleted")
    excluded: int = 0

    def warn(self) -> None:
        counts = [(getattr(self, each.name), each.metadata.get("reason")) for each in fields(self)]
        if causes := [f"{count:,} {reason}" for count, reason in counts if count and reason]:
            logging.getLogger("metercast").warning("Readings set aside: %s.", "; ".join(causes))


def valid_rows(readings: pl.DataFrame, intake: Intake) -> pl.DataFrame:
    """The rows that have a meter, a plausible time and a finite value."""
    meter, time, value = readings["meter"], readings["time"].to_physical(), readings["value"]
    valid = (value.abs() < _LARGEST) & (meter.str.len_bytes() > 0) & time.is_not_null()
    plausible = valid & (time >= _YEARS[0]) & (time < _YEARS[1])
    kept, usable = int(plausible.sum()), int(valid.sum())
    intake.invalid += len(readings) - usable
    intake.stray += usable - kept
    return readings if kept == len(readings) else readings.filter(plausible)


def refuse_longer_intervals(readings: pl.DataFrame, interval: timedelta) -> None:
    """Hourly readings would pass for half-hours with gaps between them, and double the forecast."""
    times = readings["time"].to_physical().unique().to_numpy()
    spacing = int(np.gcd.reduce(times - times[0])) * MICROSECOND
    if len(times) >= 2 * _ENOUGH_ROWS and spacing > interval:
        raise InputError(
            f"the readings are {format_duration(spacing)} apart, not {format_duration(interval)}; resample them with "
            f"metercast.read(..., interval='{format_duration(interval)}'), or use a Forecaster with their interval"
        )


def to_batch(
    readings: pl.DataFrame, grid: Grid, roster: Roster, reserve: Callable[[int], object], intake: Intake
) -> Batch:
    """Valid rows as meter rows, slots and values. New meters are enrolled."""
    slots, on_grid = grid.slots(readings["time"].to_physical().to_numpy())
    if grid.interval > HOUR:
        # A stamp may be an hour out after a clock change, but not beside an exact one of the same meter.
        exact = readings["time"].to_physical().to_numpy() == grid.starts(slots)
        if exact.any() and not exact.all():
            on_grid &= exact | ~_shares_slot(readings, slots, exact)
    if not on_grid.all():
        on_grid = _whole_intervals(readings, slots, on_grid, grid, len(roster))
        readings, slots = readings.filter(on_grid), slots[on_grid]
        intake.off_grid += len(on_grid) - len(slots)
    return Batch(roster.enrol(readings["meter"], reserve), slots, readings["value"].to_numpy().astype(np.float32))


def _shares_slot(readings: pl.DataFrame, slots: NDArray[np.int64], marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each row has the meter and slot of a marked one."""
    rows = pl.DataFrame({"meter": readings["meter"], "slot": slots, "marked": marked})
    return rows.select(pl.col("marked").any().over("meter", "slot")).to_series().to_numpy()


def _whole_intervals(
    readings: pl.DataFrame, slots: NDArray[np.int64], on_grid: NDArray[np.bool_], grid: Grid, meters: int
) -> NDArray[np.bool_]:
    """The rows to keep. Keeping every other reading of a shorter interval would halve its meter's forecasts.

    A table that is mostly such is refused outright.
    """
    astray = readings.filter(~on_grid)["meter"]
    if 3 * len(astray) > len(readings) >= _ENOUGH_ROWS and 2 * astray.n_unique() > max(
        meters, readings["meter"].n_unique()
    ):
        interval = format_duration(grid.interval * MICROSECOND)
        raise InputError(
            f"many readings do not start a {interval} interval; resample them with metercast.read(..., "
            f"interval='{interval}'), or use a Forecaster with their interval"
        )
    shorter = astray.to_frame().filter(pl.len().over("meter") >= _ENOUGH_ROWS)["meter"].unique()
    theirs = np.flatnonzero(readings["meter"].is_in(shorter.implode()))
    whole = on_grid.copy()
    whole[theirs] = ~_shares_slot(readings[theirs], slots[theirs], ~on_grid[theirs])
    return whole
