"""Scratch memory of the feature kernels. Each of a vector's 16 lanes is one (meter, origin) pair.

A plane is a series on the local clock: WINDOW_DAYS before the origin, then the days being forecast.
All planes share one array, so that a regressor, lagged or not, is just an offset.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from metercast.compute.simd import LANES, aligned
from metercast.fleet.view import AHEAD_DAYS, WINDOW_DAYS
from metercast.fleet.weather import MAX_COVARIATES

POOL = 36
MOST_REGRESSORS = 16

(
    VALUE,  # the reading over the meter's mean size; gaps take the profile
    KNOWN,  # 1 where there is a reading
    WEEKDAY,  # these three follow the calendar's rows
    HOLIDAY,
    QUIET,
    PROFILE,  # the usual value at this time on this kind of day, from earlier days only
    DAY_OFF_GAP,  # the profile of days off less that of work days
    TRUST,  # the weight of this position in a fit
    WEATHER_EFFECT,
    RESIDUAL,  # the value less profile and weather effect
    TOWARDS_SLOW,  # from here to SMOOTH_RESIDUAL: what earlier days say of the residual
    TOWARDS_SMOOTH,
    RECENT_RESIDUAL,
    LIKE_DAY_RESIDUAL,
    LEVEL_RESIDUAL,
    WEEKLY_RESIDUAL,
    SMOOTH_WEEKLY,
    SMOOTH_RESIDUAL,
    DAY_EFFECT,  # their fitted sum
    SURPRISE,  # the residual less the day effect
    SURPRISE_FAST,
    SURPRISE_SLOW,
    CYCLE,  # the value less its recent level, where appliance cycles show
    ROOT,  # the value with its peaks compressed
    MATCH,  # three planes, one for each length of motif
    _,
    _,
    OTHER_DAY_RESIDUAL,
    WORK,
    TEMPERATURE,
    SLOW_TEMPERATURE,
    HAS_TEMPERATURE,
    HEAT_BY_LOAD,
    COOL_BY_LOAD,
    HEAT,  # from here on: drivers of load, each less its own profile
    SLOW_HEAT,
    COOL,
    SLOW_COOL,
    OTHER_COVARIATES,
) = range(39)

(
    SIZE,  # mean absolute reading, in the meter's unit; all else is relative to it
    COUNT,
    LEVEL,
    LOWEST,
    HIGHEST,
    SCALE,  # the typical residual
    RECENT_SCALE,
    WEATHER_FIT,  # each fit is the share of variance left unexplained
    DAY_FIT,
    SURPRISE_FIT,
    CYCLE_FIT,
    CYCLE_LEVEL,
    LAST,
    DAY_MEAN,
    DAY_LOW,
    DAY_MEDIAN,
    DAY_HIGH,
    HOURS_LOW,
    HOURS_HIGH,
    HOURS_MEAN,
    HOURS_STEP,
    CLOSEST_HOURS,
    CLOSEST_DAY,
    DAY_KNOWN,
    RAGGED,
    CLOSEST_MOTIF,
    _,
    _,
    SINE,  # of the time of day at the origin
    COSINE,
    FACTS,
) = range(31)


class Workspace(NamedTuple):
    per_day: int
    origin: int  # position of the first lead in a plane
    stride: int  # from one plane to the next
    planes: NDArray[np.float32]
    facts: NDArray[np.float32]  # one vector per fact about the window
    distances: NDArray[np.float32]  # from the last hours, and the last day, to the same stretch of earlier days
    pool: NDArray[np.float32]  # values, and two sets of weights, to take quantiles of
    profiles: NDArray[np.float32]  # running sums by time of day
    usual: NDArray[np.float32]  # the mean and quantiles by time of day
    gram: NDArray[np.float32]
    regressors: NDArray[np.int64]
    row: NDArray[np.float32]  # the features of one lead
    sources: NDArray[np.int64]  # the position and station that each lane's calendar and weather came from
    waiting: NDArray[np.int64]  # by lead and lane, the output row to fill, or -1

    @classmethod
    def allocate(cls, per_day: int, features: int) -> Self:
        margin = 7 * per_day + 16  # zeros, for lags that reach back before the window
        origin = margin + WINDOW_DAYS * per_day
        stride = (origin + (AHEAD_DAYS + 2) * per_day + 16) | 1  # odd, so that planes spread over the cache
        return cls(
            per_day,
            origin,
            stride,
            aligned((OTHER_COVARIATES + MAX_COVARIATES) * stride, LANES),
            aligned(FACTS, LANES),
            aligned(2, WINDOW_DAYS + AHEAD_DAYS, LANES),
            aligned(3, POOL, LANES),
            aligned(per_day, 6, LANES),
            aligned(per_day, 4, LANES),
            aligned(MOST_REGRESSORS + 1, MOST_REGRESSORS + 1, LANES),
            np.zeros(MOST_REGRESSORS + 1, np.int64),
            aligned(features, LANES),
            np.zeros((LANES, 2), np.int64),
            np.full((AHEAD_DAYS * per_day, LANES + 1), -1, np.int64),
        )
