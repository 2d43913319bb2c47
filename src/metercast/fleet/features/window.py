"""Loads readings, calendar and weather into the planes, and takes each one's daily profile."""

import numpy as np
from numpy.typing import NDArray

from metercast._jit import device
from metercast.compute.simd import Vector, lanes, splat, where
from metercast.fleet.features import workspace as w
from metercast.fleet.features.statistics import TINY
from metercast.fleet.features.workspace import Workspace
from metercast.fleet.view import WINDOW_DAYS

HEATING_BELOW, COOLING_ABOVE = 16.0, 19.0  # °C


@device
def load_readings(
    space: Workspace, lane: int, ring: NDArray[np.float32], newest: int, slots: NDArray[np.int64], position: int
) -> None:
    length, days = len(ring), WINDOW_DAYS * space.per_day
    oldest = newest - length + 1
    oldest_cell = oldest % length
    for i in range(-days, 0):
        age = slots[position + i] - oldest
        cell = oldest_cell + age
        held = 0 <= age < length
        space.planes[space.origin + i, lane] = ring[cell - length if cell >= length else cell] if held else np.nan


@device
def load_signal(space: Workspace, lane: int, plane: int, signal: NDArray[np.float32], position: int, end: int) -> None:
    for t in range(space.origin - WINDOW_DAYS * space.per_day, end):
        space.planes[plane * space.stride + t, lane] = signal[position + t - space.origin]


@device
def normalise(space: Workspace, end: int) -> None:
    """Divide by the meter's size, and treat as a gap any peak that stands far above those of all other days."""
    planes, facts, per_day = lanes(space.planes), lanes(space.facts), space.per_day
    first, known = space.origin - WINDOW_DAYS * per_day, w.KNOWN * space.stride
    top = second_top = splat(-np.inf)
    bottom = second_bottom = splat(np.inf)
    days = splat(0)
    for day in range(first, space.origin, per_day):
        high, low = splat(-np.inf), splat(np.inf)
        for t in range(day, day + per_day):
            high, low = max(planes[t], high), min(planes[t], low)
        second_top, top = max(second_top, min(top, high)), max(top, high)
        second_bottom, bottom = min(second_bottom, max(bottom, low)), min(bottom, low)
        days += where(high >= low, 1, 0)
    room = 0.5 * (second_top - second_bottom) + 0.1 * abs(second_top)
    top = where(days > 2, min(top, second_top + room), top)
    bottom = where(days > 2, max(bottom, second_bottom - room), bottom)
    # A level that holds at the origin is no peak until it has ended.
    last, before = planes[space.origin - 1], planes[space.origin - 2]
    held = abs(last - before) < 0.3 * abs(last + before)
    top, bottom = where(held, max(max(last, before), top), top), where(held, min(min(last, before), bottom), bottom)
    count = total = size = splat(0)
    for t in range(first, space.origin):
        cut = min(max(bottom, planes[t]), top)
        # The last reading may be the start of something, so it is only cut down.
        present = cut == planes[t] if t < space.origin - 1 else planes[t] == planes[t]
        value = where(present, cut, 0)
        planes[t], planes[known + t] = value, where(present, 1, 0)
        count += planes[known + t]
        total += value
        size += abs(value)
    size = where(size > 1e-25, size / count, 1)
    for t in range(first, space.origin):
        planes[t] /= size
    for t in range(space.origin, end):
        planes[t] = planes[known + t] = splat(0)
    facts[w.SIZE], facts[w.COUNT], facts[w.LEVEL] = size, count, total / size / max(count, 1)
    facts[w.LOWEST], facts[w.HIGHEST] = where(days > 0, bottom / size, 0), where(days > 0, top / size, 0)


@device
def take_profile(space: Workspace, source: int, known: int, level: Vector, end: int) -> None:
    """Fill PROFILE and its companions from plane `source`. Each position uses earlier days only."""
    planes, per_day, stride = lanes(space.planes), space.per_day, space.stride
    sums, column = lanes(space.profiles), 0
    for j in range(per_day):
        sums[j, 0] = sums[j, 1] = sums[j, 2] = sums[j, 3] = splat(0)
        sums[j, 4], sums[j, 5] = level * 1e-3, splat(1e-3)
    for t in range(space.origin - WINDOW_DAYS * per_day, end):
        work, work_weight, rest, rest_weight = sums[column, 0], sums[column, 1], sums[column, 2], sums[column, 3]
        slow, slow_weight = sums[column, 4], sums[column, 5]
        off, quiet = where(planes[w.WEEKDAY * stride + t] >= 5, 1, 0), planes[w.QUIET * stride + t]
        slow_mean = slow / slow_weight
        work_mean = (work + 0.02 * slow_mean) / (work_weight + 0.02)
        gap = (rest + 0.02 * slow_mean) / (rest_weight + 0.02) - work_mean
        profile = work_mean + (off + 0.3 * quiet) * gap
        planes[w.PROFILE * stride + t], planes[w.TOWARDS_SLOW * stride + t] = profile, slow_mean - profile
        if t >= space.origin:
            planes[w.DAY_OFF_GAP * stride + t], planes[w.TRUST * stride + t] = gap, splat(0)
        else:
            seen, value = planes[known * stride + t], planes[source * stride + t]
            usual = seen * (1 - 0.8 * quiet) * (1 - 0.5 * planes[w.HOLIDAY * stride + t])
            like_days = work_weight + off * (rest_weight - work_weight)
            planes[w.TRUST * stride + t] = usual * min(0.5 * like_days + 0.05 * slow_weight, 1)
            on_work, on_rest = usual * (1 - off), usual * off
            sums[column, 0] += on_work * (value - 0.15 * work)
            sums[column, 1] += on_work * (1 - 0.15 * work_weight)
            sums[column, 2] += on_rest * (value - 0.2 * rest)
            sums[column, 3] += on_rest * (1 - 0.2 * rest_weight)
            sums[column, 4] += seen * (value - 0.04 * slow)
            sums[column, 5] += seen * (1 - 0.04 * slow_weight)
        column = 0 if column == per_day - 1 else column + 1


@device
def take_anomaly(space: Workspace, plane: int, end: int) -> None:
    """Replace a driver by its distance from its own profile. Where it is unknown, the distance fades."""
    planes, stride = lanes(space.planes), space.stride
    first, at = space.origin - WINDOW_DAYS * space.per_day, plane * stride
    total, count = splat(0), splat(TINY)
    for t in range(first, end):
        present = planes[at + t] == planes[at + t]
        planes[w.WORK * stride + t] = where(present, 1, 0)
        planes[at + t] = where(present, planes[at + t], 0)
        if t < space.origin:
            total += planes[at + t]
            count += planes[w.WORK * stride + t]
    take_profile(space, plane, w.WORK, total / count, end)
    size = splat(TINY)
    anomaly, fade = splat(0), 0.7 ** (1 / space.per_day)
    for t in range(first, end):
        distance = planes[at + t] - planes[w.PROFILE * stride + t]
        anomaly = where(planes[w.WORK * stride + t] * count > 0.5, distance, anomaly * fade)
        planes[at + t] = anomaly
        if t < space.origin:
            size += abs(anomaly)
    if plane >= w.OTHER_COVARIATES:  # whose units are unknown
        for t in range(first, end):
            planes[at + t] = min(max(planes[at + t] * count / size, -30), 30)


@device
def derive_drivers(space: Workspace, covariates: int, end: int) -> None:
    """Turn temperature into heating and cooling needs, as felt over hours and over a day."""
    planes, stride = lanes(space.planes), space.stride
    fast = slow = splat(np.nan)
    fast_rate, slow_rate = 1 - 0.5 ** (16 / space.per_day), 1 - 0.5 ** (1.5 / space.per_day)
    for t in range(space.origin - WINDOW_DAYS * space.per_day, end):
        now = planes[w.TEMPERATURE * stride + t]
        fast = where(fast == fast, fast + fast_rate * (now - fast), now)
        slow = where(slow == slow, slow + slow_rate * (now - slow), now)
        planes[w.HEAT * stride + t] = max(0, HEATING_BELOW - fast) / 5
        planes[w.SLOW_HEAT * stride + t] = max(0, HEATING_BELOW - slow) / 5
        planes[w.COOL * stride + t] = max(0, fast - COOLING_ABOVE) / 5
        planes[w.SLOW_COOL * stride + t] = max(0, slow - COOLING_ABOVE + 2) / 5
        planes[w.HAS_TEMPERATURE * stride + t] = where(now == now, 1, 0)
        planes[w.TEMPERATURE * stride + t] = where(now == now, (fast - 15) / 10, 0)
        planes[w.SLOW_TEMPERATURE * stride + t] = where(now == now, (slow - 15) / 10, 0)
    for plane in range(w.HEAT, w.OTHER_COVARIATES + covariates - 1):
        take_anomaly(space, plane, end)
