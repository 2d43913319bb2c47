"""Facts about the hours and the day before the origin, and which earlier days they resemble."""

import numpy as np

from metercast._jit import device
from metercast.compute.simd import lanes, splat, sqrt, where
from metercast.fleet.features import workspace as w
from metercast.fleet.features.statistics import TINY, summarise
from metercast.fleet.features.workspace import POOL, Workspace
from metercast.fleet.view import AHEAD_DAYS, WINDOW_DAYS


@device
def measure_scale(space: Workspace) -> None:
    """The typical size of a residual. A young meter starts from a wide guess that its readings wear down."""
    planes, facts, per_day, stride = lanes(space.planes), lanes(space.facts), space.per_day, space.stride
    total = weight = recent = recent_weight = splat(0)
    for t in range(space.origin - WINDOW_DAYS * per_day, space.origin):
        trust = planes[w.TRUST * stride + t] + 0.01 * planes[w.KNOWN * stride + t]
        miss = trust * (abs(planes[w.SURPRISE * stride + t]) + abs(planes[w.RESIDUAL * stride + t])) / 2
        total += miss
        weight += trust
        if t >= space.origin - per_day:
            recent += miss
            recent_weight += trust
    youth = max(1 - facts[w.COUNT] / (3 * per_day + 3), 0)
    guess = youth * youth * (0.02 * per_day + 0.1) + TINY
    floor = where(facts[w.HIGHEST] > facts[w.LOWEST], 1e-3, 1e-5)
    facts[w.SCALE] = (total + 0.5 * guess) / (weight + guess) + floor
    facts[w.RECENT_SCALE] = (recent + 1e-3 * facts[w.SCALE]) / (recent_weight + 1e-3)


@device
def describe_last_day(space: Workspace) -> None:
    planes, facts, pool = lanes(space.planes), lanes(space.facts), lanes(space.pool)
    per_day, last = space.per_day, space.origin - 1
    span, known = max(per_day, 7), splat(0)
    for i in range(POOL):
        t = last - i * span // POOL
        pool[0, i], pool[1, i] = planes[t], planes[w.KNOWN * space.stride + t] * (1 - 0.7 * i / POOL)
        known += planes[w.KNOWN * space.stride + t] / POOL
    facts[w.DAY_MEAN], facts[w.DAY_LOW], facts[w.DAY_MEDIAN], facts[w.DAY_HIGH] = summarise(space, 1, planes[last])
    facts[w.LAST], facts[w.DAY_KNOWN] = planes[last], known
    span = max(per_day // 8, 3)
    low, high, total, steps = splat(np.inf), splat(-np.inf), splat(0), splat(0)
    for t in range(space.origin - span, space.origin):
        low, high = min(low, planes[t]), max(high, planes[t])
        total += planes[t]
        steps += abs(planes[t] - planes[t - 1])
    facts[w.HOURS_LOW], facts[w.HOURS_HIGH] = low, high
    facts[w.HOURS_MEAN], facts[w.HOURS_STEP] = total / span, steps / span


@device
def compare_days(space: Workspace) -> None:
    """How unlike the last hours, and the last day, the same stretch of each earlier day was. The mean is 1."""
    planes, facts, distances = lanes(space.planes), lanes(space.facts), lanes(space.distances)
    per_day, last = space.per_day, space.origin - 1
    for kind in range(2):
        span = per_day if kind else max(per_day // 6, 1)
        fade = 0.5 ** (2 / span) if kind else 0.5 ** (5 / span)
        total, days = splat(TINY), splat(TINY)
        for day in range(WINDOW_DAYS - 1):
            then, distance, weight = last - (day + 1) * per_day, splat(1e-4), 1.0
            for i in range(span):
                distance += weight * sqrt(abs(planes[last - i] - planes[then - i]))
                weight *= fade
            distances[kind, day] = distance
            total += distance * planes[w.KNOWN * space.stride + then]
            days += planes[w.KNOWN * space.stride + then]
        closest = splat(1)
        for day in range(WINDOW_DAYS + AHEAD_DAYS):
            known = planes[w.KNOWN * space.stride + last - (day + 1) * per_day] if day < WINDOW_DAYS - 1 else splat(0)
            distances[kind, day] = where(known > 0, distances[kind, day] * days / total, 1)
            closest = min(closest, distances[kind, day])
        facts[w.CLOSEST_HOURS + kind] = closest
