"""The network's inputs for one lead.

The first TERMS are rival guesses at the target, as distances from a reference forecast in units of its
expected error. The network weighs them; the other inputs tell it how.
"""

import math

from metercast._jit import device
from metercast.compute.simd import Vector, lanes, splat, sqrt, where
from metercast.fleet.features import same_time
from metercast.fleet.features import workspace as w
from metercast.fleet.features.motifs import LONG, MEDIUM, SHORT, follow_motif
from metercast.fleet.features.statistics import summarise
from metercast.fleet.features.workspace import Workspace

TERMS = 52
FEATURES = 124
REFERENCE, UNIT, DOUBT, FLOOR, CEILING, ROW = range(FEATURES, FEATURES + 6)  # follow the features in `Workspace.row`
TERM_SIZE = 0.25  # of one unit of error
_CONTEXT = TERMS + 23


@device
def _squash(value: Vector) -> Vector:
    return value / (1 + abs(value))


@device
def _contrast(first: Vector, second: Vector) -> Vector:
    """Like the logarithm of a ratio, but between -1 and 1."""
    first, second = sqrt(abs(first)), sqrt(abs(second))
    return (first - second) / (first + second + 1e-9)


@device
def describe_lead(space: Workspace, lead: int, covariates: int) -> None:
    """Fill `space.row` for one lead."""
    planes, facts, row = lanes(space.planes), lanes(space.facts), lanes(space.row)
    per_day, stride, last = space.per_day, space.stride, space.origin - 1
    t = space.origin + lead
    yesterday = space.origin + lead % per_day - per_day
    profile, weather = planes[w.PROFILE * stride + t], planes[w.WEATHER_EFFECT * stride + t]
    day_effect, surprise = planes[w.DAY_EFFECT * stride + t], planes[w.SURPRISE * stride + t]
    reference = profile + weather + day_effect + surprise
    # A smooth load is far surer in the next minutes than tomorrow.
    unsure = (lead + 1) * facts[w.SURPRISE_FIT] / (1 + lead * facts[w.SURPRISE_FIT])
    jolt = max(abs(planes[w.SURPRISE * stride + last]), abs(planes[w.SURPRISE_FAST * stride + last]))
    scale = max(facts[w.SCALE], 0.75 * facts[w.SCALE] + 0.25 * facts[w.RECENT_SCALE])
    unit = max(scale * sqrt(0.02 + 0.98 * unsure), jolt / 12)

    like_surprise, like_change, miss, same_weekday, peak = same_time.pool_alike(space, lead)
    alike, usual = summarise(space, same_time.ALIKE, profile), same_time.usual_around(space, lead, 0, 0)
    narrow = same_time.usual_around(space, lead, 1 + per_day // 96, (per_day + 95) // 96)
    wide = same_time.usual_around(space, lead, 4, (per_day + 47) // 48)
    carried = same_time.carry_over(space, lead, w.SURPRISE), same_time.carry_over(space, lead, w.SURPRISE_FAST)
    short_motif, short_spread = follow_motif(space, SHORT, lead, usual[0])
    medium_motif, medium_spread = follow_motif(space, MEDIUM, lead, usual[0])
    long_motif, long_spread = follow_motif(space, LONG, lead, usual[0])
    has = planes[w.HAS_TEMPERATURE * stride + t] if covariates else splat(0)
    heat, cool = has * planes[w.SLOW_HEAT * stride + t], has * planes[w.COOL * stride + t]
    same_time.pool_nearby(space, lead)
    nearby = summarise(space, same_time.USUAL, profile)
    guesses = (
        *usual,
        *narrow,
        *wide,
        *alike,
        *nearby,
        facts[w.LAST],
        planes[yesterday],
        facts[w.DAY_LOW],
        facts[w.DAY_MEDIAN],
        facts[w.HOURS_MEAN],
        facts[w.LAST] + like_change,
        facts[w.CYCLE_LEVEL] + planes[w.CYCLE * stride + t],
        same_weekday,
        short_motif,
        medium_motif,
        long_motif,
    )
    shifts = (
        unit * 2,
        weather,
        day_effect,
        surprise,
        like_surprise,
        *carried,
        short_spread,
        medium_spread,
        planes[w.SMOOTH_WEEKLY * stride + t],
        0.2 * heat * abs(usual[0]),
        0.2 * (heat - has * planes[w.SLOW_HEAT * stride + yesterday]) * abs(usual[0]),
        0.2 * cool * abs(usual[0]),
        planes[w.LIKE_DAY_RESIDUAL * stride + t],
        planes[w.SURPRISE * stride + last],
        planes[w.SURPRISE_FAST * stride + last],
        planes[w.SURPRISE_SLOW * stride + last],
        planes[w.RECENT_RESIDUAL * stride + t],
        planes[w.WEEKLY_RESIDUAL * stride + t],
        planes[w.TOWARDS_SMOOTH * stride + t],
        planes[w.DAY_OFF_GAP * stride + t] * max(planes[w.HOLIDAY * stride + t], planes[w.QUIET * stride + t]),
    )
    size = TERM_SIZE / unit
    for k in range(len(guesses)):
        row[k] = min(max((guesses[k] - reference) * size, -8), 8)
    for k in range(len(shifts)):
        row[len(guesses) + k] = min(max(shifts[k] * size, -8), 8)

    spread = usual[3] - usual[1] + 0.02 * unit
    contrasts = (
        _contrast(spread, unit),
        _contrast(wide[3] - wide[1], spread),
        _contrast(facts[w.RAGGED], 0.3 * facts[w.SCALE]),
        _squash((usual[0] - narrow[0]) / (facts[w.RAGGED] + 0.01 * unit)),
        _squash((usual[2] - wide[2]) / spread * 4),
        _contrast(alike[3] - alike[1], spread),
        _contrast(nearby[3] - nearby[1], spread),
        _contrast(facts[w.DAY_HIGH] - facts[w.DAY_LOW], unit),
        _contrast(facts[w.HOURS_HIGH] - facts[w.HOURS_LOW], unit),
        _contrast(facts[w.HOURS_STEP], unit),
        _contrast(short_spread, spread / 3),
        _contrast(medium_spread, spread / 3),
        _contrast(long_spread, spread / 3),
        _contrast(miss, facts[w.SCALE]),
        _contrast(facts[w.RECENT_SCALE], facts[w.SCALE]),
        _contrast(usual[2] - usual[1], usual[3] - usual[2]),
        _contrast(facts[w.LAST] - facts[w.DAY_LOW], unit),
        _contrast(reference, unit * 4),
        _squash((facts[w.LAST] - planes[last - 1]) / unit),
        _squash(planes[w.SURPRISE * stride + last - 1] / unit),
        _squash((planes[yesterday] - usual[2]) / spread * 2),
        _squash((planes[yesterday - per_day] - usual[2]) / spread * 2),
        _squash((facts[w.DAY_MEAN] - facts[w.LEVEL]) / facts[w.SCALE]),
    )
    for k in range(len(contrasts)):
        row[TERMS + k] = 2 * contrasts[k]
    _describe_context(space, lead, covariates)

    # Forecasts keep the sign that a meter has always had, and stay at zero where it always is, like PV at night.
    idle = peak + abs(nearby[0]) + max(3 * per_day - facts[w.COUNT], 0) <= 0
    row[REFERENCE], row[UNIT] = reference * facts[w.SIZE], unit * facts[w.SIZE]
    unseen = max(1 - facts[w.COUNT] / (per_day + 2), 0)
    row[DOUBT] = 1.5 * unseen * unseen
    row[FLOOR] = where(idle, 0, where(facts[w.LOWEST] >= 0, 0, -math.inf))
    exports_only = max(facts[w.HIGHEST], 0) + max(7 * per_day - facts[w.COUNT], 0) <= 0
    row[CEILING] = where(idle, 0, where(exports_only, 0, math.inf))


@device
def _describe_context(space: Workspace, lead: int, covariates: int) -> None:
    """The lead, the calendar, the weather, and how well each part of the linear forecast fits this meter."""
    planes, facts, row = lanes(space.planes), lanes(space.facts), lanes(space.row)
    per_day, stride, last = space.per_day, space.stride, space.origin - 1
    t, days = space.origin + lead, (lead + 1) / per_day
    weekday, yesterday = planes[w.WEEKDAY * stride + t], space.origin + lead % per_day - per_day
    leads = (
        1 / (lead + 1),
        4 / (lead + 4),
        1 / (1 + 12 * days),
        1 / (1 + 2 * days),
        days / (days + 3),
        1 - 2 * min(days, 1) * (1 - min(days, 1)) * 2,
        math.log(per_day / 48) / (1 + abs(math.log(per_day / 48))),
    )
    for k in range(len(leads)):
        row[_CONTEXT + k] = 2 * leads[k] - 0.5
    has = planes[w.HAS_TEMPERATURE * stride + t] if covariates else splat(0)
    # The clock has turned this far since the origin.
    turn = 2 * math.pi * lead / per_day
    sine = facts[w.SINE] * math.cos(turn) + facts[w.COSINE] * math.sin(turn)
    cosine = facts[w.COSINE] * math.cos(turn) - facts[w.SINE] * math.sin(turn)
    context = (
        sine,
        cosine,
        2 * sine * cosine,
        cosine * cosine - sine * sine,
        where(weekday >= 5, 1, 0),
        where(weekday == 0, 1, 0),
        where(weekday == 4, 1, 0),
        where(weekday == 5, 1, 0),
        where(planes[w.WEEKDAY * stride + last] >= 5, 1, 0),
        where(planes[w.WEEKDAY * stride + yesterday] >= 5, 1, 0),
        planes[w.HOLIDAY * stride + t],
        planes[w.QUIET * stride + t],
        planes[w.HOLIDAY * stride + yesterday] + 0.5 * planes[w.QUIET * stride + yesterday],
        has * planes[w.TEMPERATURE * stride + t],
        has * planes[w.SLOW_TEMPERATURE * stride + t],
        has * planes[w.HEAT * stride + t],
        has * planes[w.SLOW_HEAT * stride + t],
        has * planes[w.COOL * stride + t],
        has * planes[w.SLOW_COOL * stride + t],
        has * (planes[w.SLOW_HEAT * stride + t] - planes[w.SLOW_HEAT * stride + yesterday]),
        has * (planes[w.COOL * stride + t] - planes[w.COOL * stride + yesterday]),
        has * (planes[w.HEAT * stride + t] - planes[w.HEAT * stride + last]),
        has * (planes[w.COOL * stride + t] - planes[w.COOL * stride + last]),
        2 * sqrt(1 - facts[w.WEATHER_FIT]),
        3 * sqrt(1 - facts[w.DAY_FIT]) - 1,
        3 * sqrt(facts[w.SURPRISE_FIT]) - 2,
        3 * sqrt(facts[w.CYCLE_FIT]) - 2,
        3 * facts[w.CLOSEST_HOURS] - 1.5,
        4 * facts[w.CLOSEST_DAY] - 3,
        4 * facts[w.CLOSEST_MOTIF + SHORT] - 0.5,
        3 * facts[w.CLOSEST_MOTIF + MEDIUM] - 1,
        4 * facts[w.CLOSEST_MOTIF + LONG] - 2.5,
        3 * per_day / (facts[w.COUNT] + 2 * per_day),
        1 - facts[w.DAY_KNOWN],
        1 - planes[w.KNOWN * stride + yesterday],
        2 * _contrast(facts[w.SCALE], splat(0.2)),
        where(facts[w.LOWEST] < 0, 1, 0),
        _squash(planes[w.DAY_OFF_GAP * stride + t] / facts[w.SCALE]),
        _squash((planes[w.PROFILE * stride + t] - facts[w.LEVEL]) / facts[w.SCALE]),
        _squash((planes[w.PROFILE * stride + t] - planes[w.PROFILE * stride + last]) / facts[w.SCALE]),
        _squash((planes[w.PROFILE * stride + t + 1] - planes[w.PROFILE * stride + t - 1]) / facts[w.SCALE]),
        _squash(planes[w.SMOOTH_RESIDUAL * stride + t] / facts[w.SCALE]),
    )
    for k in range(len(context)):
        row[_CONTEXT + len(leads) + k] = min(max(context[k], -4), 4)
