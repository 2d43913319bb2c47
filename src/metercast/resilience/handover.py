"""The pace at which profiles are made."""

import numpy as np
from numpy.typing import NDArray

from metercast.fleet.fleet import Fleet
from metercast.resilience.profiles import MATURE, MATURE_DAYS, Profiles, take_profiles

REFRESH_DAYS = 7
_YOUNG_GROWTH = 8


def readings_until_due(profiles: Profiles, held: NDArray[np.int64], per_day: int) -> NDArray[np.int64]:
    """How many more readings each meter needs for a new profile, given those `held` when its last one was made.

    Two profiles made a day apart would give that day away by their difference, so a mature meter waits a week.
    """
    to_maturity = np.where(held < MATURE_DAYS * per_day, MATURE_DAYS * per_day - held, per_day)
    young = np.minimum(to_maturity, (_YOUNG_GROWTH - 1) * held).clip(1)
    return np.where(profiles["age"] == MATURE, REFRESH_DAYS * per_day, young)


def renew(
    fleet: Fleet, rows: NDArray[np.int64], profiles: Profiles, held: NDArray[np.int64]
) -> tuple[Profiles, NDArray[np.int64]]:
    """The `profiles` of the meters in `rows` and the readings `held` behind them, remade where a week is new."""
    week = REFRESH_DAYS * fleet.grid.per_day
    fresh, now_held = take_profiles(fleet, rows)
    due = (profiles["age"] != MATURE) | (fresh["until"] - profiles["until"] >= week) | (now_held - held >= week)
    return np.where(due, fresh, profiles), np.where(due, now_held, held)
