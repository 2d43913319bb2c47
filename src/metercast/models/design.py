"""The experts' regressors: drivers from the calendar and the weather, each times its own daily harmonics."""

import functools

import numpy as np
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.fleet.calendar import HOLIDAY, QUIET, WEEKDAY
from metercast.fleet.view import View

_CALENDAR_HARMONICS = (20, 8, 5, 3, 2, 3, 3, 1, 3)
_MILD = 15  # °C, at which every temperature driver is zero
_FELT_HOURS = np.array([0.5, 3, 30])  # how long each felt temperature takes to follow the air's
_TEMPERATURE_HARMONICS = (1,) * 4 + (2,) * 4 + (1,) * 4


@functools.cache
def harmonics(per_day: int, covariates: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each regressor's driver, and its wave by time of day."""
    orders = _CALENDAR_HARMONICS + (_TEMPERATURE_HARMONICS + (1,) * (covariates - 1) if covariates else ())
    counts = [min(2 * order + 1, per_day) for order in orders]
    terms = np.concatenate([np.arange(count) for count in counts])
    angles = np.arange(per_day) * (2 * np.pi / per_day)
    waves = np.cos(((terms + 1) // 2)[:, None] * angles - ((terms % 2 == 0) & (terms > 0))[:, None] * np.pi / 2)
    return np.repeat(np.arange(len(counts)), counts), waves


def drivers(view: View, station: int, spreads: NDArray[np.float64], first: int) -> NDArray[np.float64]:
    """By driver and position, with NaN where the weather is unknown or lies before position `first`.

    `spreads` scale the covariates. One whose spread is infinite is left out.
    """
    days, weather, per_day = view.timeline.days, view.weather[station].copy(), view.history.per_day
    weather[:, :first] = np.nan
    weather[np.isinf(spreads)] = _MILD
    count = len(_CALENDAR_HARMONICS) + (len(_TEMPERATURE_HARMONICS) + len(weather) - 1 if len(weather) else 0)
    out = np.empty((count, days.shape[1]))
    _calendar_drivers(days, per_day, out)
    if len(weather):
        _temperature_drivers(weather[0], 1 - np.exp(-24 / per_day / _FELT_HOURS), out[len(_CALENDAR_HARMONICS) :])
        out[count - len(weather) + 1 :] = 0.5 * weather[1:] / spreads[1 : len(weather), None]
    return out


@kernel
def _calendar_drivers(days: NDArray[np.float32], per_day: int, out: NDArray[np.float64]) -> None:
    for t in range(days.shape[1]):
        weekday, off = days[WEEKDAY, t], days[WEEKDAY, t] >= 5
        after_off = days[WEEKDAY, max(t - per_day, 0)] >= 5
        out[0, t], out[1, t], out[2, t] = 1, off, 0.7 * (weekday == 6)
        out[3, t], out[4, t] = 0.7 * days[HOLIDAY, t], 0.7 * days[QUIET, t]
        out[5, t], out[6, t], out[7, t] = 0.5 * (weekday == 0), 0.5 * (weekday == 4), 0.3 * (weekday == 1)
        out[8, t] = 0.5 * (after_off and not off)


@kernel
def _temperature_drivers(air: NDArray[np.float32], rates: NDArray[np.float64], out: NDArray[np.float64]) -> None:
    """A straight line in each felt temperature, with bends where heating and cooling set in."""
    for speed in range(len(rates)):
        felt = np.nan
        for t in range(len(air)):
            felt = felt + rates[speed] * (air[t] - felt) if felt == felt else air[t]
            out[4 * speed, t] = (felt - _MILD) / 16
            out[4 * speed + 1, t] = max(14 - felt, 0) / 16
            out[4 * speed + 2, t] = max(felt - 20, 0) / 16
            out[4 * speed + 3, t] = max(felt - 26, 0) / 16
