"""Each meter's own linear forecast, fitted afresh on its window.

    value = profile + weather effect + day effect + surprise

The day effect is what earlier days say of today's residual, and the surprise follows an autoregression.
Each part is carried on past the origin, where the network decides how far to believe it.
"""

from metercast._jit import device
from metercast.compute.simd import lanes, splat, where
from metercast.fleet.features import workspace as w
from metercast.fleet.features.statistics import fit_ridge, regression
from metercast.fleet.features.workspace import Workspace
from metercast.fleet.view import WINDOW_DAYS


@device
def fit_weather(space: Workspace, covariates: int, end: int) -> None:
    """Fill WEATHER_EFFECT and RESIDUAL, and put the expected value into the gaps of VALUE."""
    planes, facts, per_day, stride = lanes(space.planes), lanes(space.facts), space.per_day, space.stride
    first = space.origin - WINDOW_DAYS * per_day
    for t in range(first, end):
        profile = planes[w.PROFILE * stride + t]
        planes[w.RESIDUAL * stride + t] = planes[w.KNOWN * stride + t] * (planes[t] - profile)
        if covariates:
            # Heating and cooling add most at the times when a meter is busy anyway.
            busy = min(max(profile - facts[w.LEVEL], -2), 4)
            planes[w.HEAT_BY_LOAD * stride + t] = planes[w.SLOW_HEAT * stride + t] * busy
            planes[w.COOL_BY_LOAD * stride + t] = planes[w.COOL * stride + t] * busy
    count = 0
    facts[w.WEATHER_FIT] = 1
    if covariates:
        for plane in range(w.HEAT_BY_LOAD, w.OTHER_COVARIATES + covariates - 1):
            space.regressors[count] = plane * stride
            count += 1
        space.regressors[count] = w.RESIDUAL * stride
        facts[w.WEATHER_FIT] = fit_ridge(space, count, first + per_day, 21.0 * per_day, 1.0 * per_day, 0.15)
    for t in range(first, end):
        effect = min(max(regression(space, count, t), -20), 20)
        planes[w.WEATHER_EFFECT * stride + t] = effect
        planes[w.RESIDUAL * stride + t] -= planes[w.KNOWN * stride + t] * effect
        planes[t] = where(planes[w.KNOWN * stride + t] > 0, planes[t], planes[w.PROFILE * stride + t] + effect)


@device
def fit_days(space: Workspace, end: int) -> None:
    """Fill DAY_EFFECT, and SURPRISE up to the origin."""
    planes, per_day, stride = lanes(space.planes), space.per_day, space.stride
    first, residual = space.origin - WINDOW_DAYS * per_day, w.RESIDUAL * stride
    for t in range(first, space.origin):
        _recall(space, t)
    count = w.SMOOTH_RESIDUAL - w.TOWARDS_SLOW + 3
    for k in range(count - 2):
        space.regressors[k] = (w.TOWARDS_SLOW + k) * stride
    space.regressors[count - 2] = residual - per_day
    space.regressors[count - 1] = w.WEEKLY_RESIDUAL * stride - per_day
    space.regressors[count] = residual
    lanes(space.facts)[w.DAY_FIT] = fit_ridge(
        space, count, first + 5 * per_day, 21.0 * per_day, 0.25 * per_day + 8, 0.0
    )
    for t in range(first, end):
        if t >= space.origin:
            _recall(space, t)
        effect = min(max(regression(space, count, t), -50), 50)
        planes[w.DAY_EFFECT * stride + t] = effect
        planes[w.SURPRISE * stride + t] = planes[w.KNOWN * stride + t] * (planes[residual + t] - effect)
        if t >= space.origin:
            planes[residual + t] = effect


@device
def _recall(space: Workspace, t: int) -> None:
    """What earlier days say about position `t`."""
    planes, per_day, stride = lanes(space.planes), space.per_day, space.stride
    near, far = per_day // 24, per_day // 12
    profile, yesterday = w.PROFILE * stride + t, w.RESIDUAL * stride + t - per_day
    around = planes[profile - far] + planes[profile - near] + planes[profile + near] + planes[profile + far]
    planes[w.TOWARDS_SMOOTH * stride + t] = 0.25 * around - planes[profile]
    around = planes[yesterday - far] + planes[yesterday - near] + planes[yesterday + near] + planes[yesterday + far]
    planes[w.SMOOTH_RESIDUAL * stride + t] = 0.25 * around
    recent = w.RECENT_RESIDUAL * stride + t
    planes[recent] = 0.65 * planes[recent - per_day] + 0.35 * planes[yesterday]
    level = w.LEVEL_RESIDUAL * stride + t
    planes[level] = planes[level - 1] + (planes[yesterday] - planes[level - 1]) * (2 / (2 + per_day))
    # The last day of the same kind: Friday for a Monday, Sunday for a Saturday.
    weekday, like, other = w.WEEKDAY * stride + t, w.LIKE_DAY_RESIDUAL * stride + t, w.OTHER_DAY_RESIDUAL * stride + t
    same = (planes[weekday] - 4.5) * (planes[weekday - per_day] - 4.5) > 0
    planes[like] = where(same, planes[yesterday], planes[other - per_day])
    planes[other] = where(same, planes[other - per_day], planes[yesterday])
    # What was peculiar to this weekday, apart from how that whole week ran.
    then = t - 7 * per_day
    peculiar = planes[w.RESIDUAL * stride + then] - 0.5 * planes[w.RECENT_RESIDUAL * stride + then]
    weekly = planes[w.WEEKLY_RESIDUAL * stride + then]
    smooth, week_ago = planes[w.SMOOTH_WEEKLY * stride + then], planes[w.SMOOTH_RESIDUAL * stride + then + per_day]
    week_ago -= 0.5 * planes[w.LEVEL_RESIDUAL * stride + then]
    planes[w.SMOOTH_WEEKLY * stride + t] = smooth + 0.3 * planes[w.TRUST * stride + then] * (week_ago - 0.5 * smooth)
    planes[w.WEEKLY_RESIDUAL * stride + t] = weekly + 0.35 * planes[w.TRUST * stride + then] * (peculiar - 0.7 * weekly)


@device
def fit_surprises(space: Workspace, end: int) -> None:
    """Carry SURPRISE past the origin by an autoregression on its last values and its running means."""
    planes, per_day, stride = lanes(space.planes), space.per_day, space.stride
    surprise, days = w.SURPRISE * stride, max(14, min(WINDOW_DAYS, 300 // per_day))
    for k in range(4):
        space.regressors[k] = surprise - 1 - k
    space.regressors[4], space.regressors[5] = w.SURPRISE_FAST * stride - 1, w.SURPRISE_SLOW * stride - 1
    space.regressors[6] = surprise
    fast_rate, slow_rate = 1 / (1 + per_day / 12), 1 / (3 + per_day / 2)
    fast = slow = bound = splat(0)
    for t in range(space.origin - WINDOW_DAYS * per_day, end):
        if t == space.origin:
            lanes(space.facts)[w.SURPRISE_FIT] = fit_ridge(space, 6, t - days * per_day, 0.5 * days * per_day, 0.3, 0.0)
        if t >= space.origin:
            planes[surprise + t] = min(max(regression(space, 6, t), -bound), bound)
        bound = max(bound, abs(planes[surprise + t]))
        fast += fast_rate * (planes[surprise + t] - fast)
        slow += slow_rate * (planes[surprise + t] - slow)
        planes[w.SURPRISE_FAST * stride + t], planes[w.SURPRISE_SLOW * stride + t] = fast, slow


@device
def fit_cycles(space: Workspace, end: int) -> None:
    """Carry CYCLE past the origin: an autoregression on the last two days alone, which follows a fridge or a pump."""
    planes, facts, cycle = lanes(space.planes), lanes(space.facts), w.CYCLE * space.stride
    lags = 12
    rows = min(max(2 * space.per_day, 96), WINDOW_DAYS * space.per_day - lags - 4)
    level, bound = splat(0), splat(0)
    for t in range(space.origin - rows // 2, space.origin):
        level += planes[t] / (rows // 2)
    for t in range(space.origin - rows - lags - 4, space.origin):
        planes[cycle + t] = planes[t] - level
        bound = max(bound, abs(planes[cycle + t]))
    for k in range(lags):
        space.regressors[k] = cycle - 1 - k
    space.regressors[lags] = cycle
    facts[w.CYCLE_LEVEL], facts[w.CYCLE_FIT] = level, fit_ridge(space, lags, space.origin - rows, 0.4 * rows, 3.0, 0.0)
    for t in range(space.origin, end):
        planes[cycle + t] = min(max(regression(space, lags, t), -bound), bound)
