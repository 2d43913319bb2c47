"""Finds earlier stretches, at any time of day, that look like the latest readings, and what followed them.

Short motifs tell how long an appliance stays on. Long ones find cycles, such as a tank reheating every five hours.
"""

import numpy as np

from metercast._jit import device
from metercast.compute.simd import Vector, lanes, splat, sqrt
from metercast.fleet.features import workspace as w
from metercast.fleet.features.statistics import TINY
from metercast.fleet.features.workspace import Workspace
from metercast.fleet.view import WINDOW_DAYS

SHORT, MEDIUM, LONG = range(3)
_LENGTHS = (4, 16, 56)  # readings
_FADES = (0.45, 0.88, 0.97)  # of a reading's weight, for each step back
_SEARCHED = (448, 448, 192)  # positions before the origin
_FURTHEST = (12, 32, 192)  # leads at which a match still says something


@device
def _searched(space: Workspace, kind: int) -> int:
    return min(_SEARCHED[kind], (WINDOW_DAYS - 2) * space.per_day // 4 * 4)


@device
def match_motifs(space: Workspace) -> None:
    """Weigh each recent position by how well the readings before it match those before the origin."""
    planes, facts, per_day, stride = lanes(space.planes), lanes(space.facts), space.per_day, space.stride
    root, first = w.ROOT * stride, space.origin - WINDOW_DAYS * per_day
    for t in range(max(first, space.origin - _SEARCHED[SHORT] - _LENGTHS[LONG]), space.origin):
        above = planes[t] - facts[w.DAY_LOW]
        planes[root + t] = above / sqrt(abs(above) + 0.3 * facts[w.SCALE])
    for kind in range(3):
        searched, match = _searched(space, kind), (w.MATCH + kind) * stride
        for t in range(space.origin - searched, space.origin, 4):
            d0 = d1 = d2 = d3 = splat(0)
            weight = 1.0
            for back in range(1, min(_LENGTHS[kind], 7 * per_day) + 1):
                latest, then = planes[root + space.origin - back], root + t - back
                d0, d1 = d0 + weight * abs(planes[then] - latest), d1 + weight * abs(planes[then + 1] - latest)
                d2, d3 = d2 + weight * abs(planes[then + 2] - latest), d3 + weight * abs(planes[then + 3] - latest)
                weight *= _FADES[kind]
            planes[match + t], planes[match + t + 1], planes[match + t + 2], planes[match + t + 3] = d0, d1, d2, d3
        closest, usual = splat(np.inf), splat(TINY)
        for t in range(space.origin - searched, space.origin):
            usual += planes[match + t] / searched
            planes[match + t] += (1 - planes[w.KNOWN * stride + t]) * 1e6
            if t < space.origin - kind:  # any smooth series matches itself one step back
                closest = min(closest, planes[match + t])
        facts[w.CLOSEST_MOTIF + kind] = min(closest / usual, 1)
        for t in range(space.origin - searched, space.origin):
            likeness = min((closest + 0.02 * usual) / (planes[match + t] + 0.02 * usual), 1)
            likeness = max(likeness, 0.02) * planes[w.KNOWN * stride + t]
            weight4 = likeness * likeness * likeness * likeness
            hours_apart = abs((space.origin - t + per_day // 2) % per_day - per_day // 2) * 24 / per_day
            nearness = (0.25 + kind + 2 / (2 + hours_apart)) / (2 + (space.origin - t) / per_day)
            planes[match + t] = nearness * weight4 * (weight4 if kind else splat(1))


@device
def follow_motif(space: Workspace, kind: int, lead: int, otherwise: Vector) -> tuple[Vector, Vector]:
    """The mean and standard deviation of what came `lead` after the matches."""
    planes, match = lanes(space.planes), (w.MATCH + kind) * space.stride
    weight, total, square = splat(1e-12), splat(0), splat(0)
    if lead < _FURTHEST[kind]:
        for t in range(space.origin - _searched(space, kind), space.origin - lead - 1, 2):
            first, second = planes[t + lead] - otherwise, planes[t + lead + 1] - otherwise
            a, b = planes[match + t] * first, planes[match + t + 1] * second
            weight += planes[match + t] + planes[match + t + 1]
            total += a + b
            square += a * first + b * second
    mean = total / weight
    return otherwise + mean, sqrt(abs(square / weight - mean * mean))
