"""What a meter did at the target's time of day on earlier days."""

from metercast._jit import device
from metercast.compute.simd import Vector, lanes, splat, where
from metercast.fleet.features import workspace as w
from metercast.fleet.features.statistics import summarise
from metercast.fleet.features.workspace import POOL, Workspace
from metercast.fleet.view import WINDOW_DAYS

USUAL, ALIKE = 1, 2  # rows of weights in the pool


@device
def _pool_usual(space: Workspace, lead: int) -> None:
    """Pool this time of day, weighted by recency and by how like the target's each kind of day is."""
    planes, pool, per_day, stride = lanes(space.planes), lanes(space.pool), space.per_day, space.stride
    weekday, recency = planes[w.WEEKDAY * stride + space.origin + lead], 1.0
    for day in range(WINDOW_DAYS):
        t = space.origin + lead % per_day - (day + 1) * per_day
        then = planes[w.WEEKDAY * stride + t]
        likeness = where(then == weekday, 1.4, where((then - 4.5) * (weekday - 4.5) > 0, 1, 0.25))
        pool[0, day], pool[USUAL, day] = planes[t], planes[w.KNOWN * stride + t] * likeness * recency
        recency *= 0.96
    for spare in range(WINDOW_DAYS, POOL):
        pool[0, spare], pool[USUAL, spare], pool[ALIKE, spare] = pool[0, 0], splat(0), splat(0)


@device
def summarise_day(space: Workspace, day: int) -> None:
    """The usual mean and quantiles at each time of the `day`-th day ahead, and how ragged the means are."""
    planes, usual, per_day = lanes(space.planes), lanes(space.usual), space.per_day
    for column in range(per_day):
        lead = day * per_day + column
        _pool_usual(space, lead)
        found = summarise(space, USUAL, planes[w.PROFILE * space.stride + space.origin + lead])
        usual[column, 0], usual[column, 1], usual[column, 2], usual[column, 3] = found
    ragged, step = splat(0), (per_day + 47) // 48
    for column in range(per_day):
        beside = usual[(column + step) % per_day, 0] + usual[(column - step) % per_day, 0]
        ragged += abs(usual[column, 0] - beside / 2)
    lanes(space.facts)[w.RAGGED] = ragged / per_day


@device
def usual_around(space: Workspace, lead: int, reach: int, step: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The usual mean and quantiles, averaged over `reach` steps either side: five weeks are few for a quantile."""
    usual = lanes(space.usual)
    mean = low = median = high = splat(0)
    for side in range(-reach, reach + 1):
        column, share = (lead + side * step) % space.per_day, (reach + 1 - abs(side)) / (reach + 1) ** 2
        mean, low = mean + share * usual[column, 0], low + share * usual[column, 1]
        median, high = median + share * usual[column, 2], high + share * usual[column, 3]
    return mean, low, median, high


@device
def pool_alike(space: Workspace, lead: int) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """Pool this time of day, with the ALIKE weights going to days that began like today.

    Returns those days' surprise and their change since the origin's time, then the usual size of a
    surprise, the mean of this weekday, and the largest size in the last two weeks.
    """
    planes, pool, distances = lanes(space.planes), lanes(space.pool), lanes(space.distances)
    per_day, stride = space.per_day, space.stride
    _pool_usual(space, lead)
    weekday, ahead = planes[w.WEEKDAY * stride + space.origin + lead], lead // per_day
    hours_share = 1 / (1 + lead * 8 / per_day)
    surprise = change = miss = same = peak = splat(0)
    like_total = total = same_total = splat(1e-20)
    recency = 1.0
    for day in range(WINDOW_DAYS):
        t, weight = space.origin + lead % per_day - (day + 1) * per_day, pool[USUAL, day]
        distance = 0.15 + hours_share * distances[0, day + ahead] + (1 - hours_share) * distances[1, day + ahead]
        distance *= distance
        like = pool[ALIKE, day] = weight * recency / (distance * distance * distance)
        surprise += like * planes[w.SURPRISE * stride + t]
        change += like * (planes[t] - planes[max(t - lead - 1, 0)])
        like_total += like
        miss += weight * abs(planes[w.SURPRISE * stride + t])
        total += weight
        weight = where(planes[w.WEEKDAY * stride + t] == weekday, weight, 0)
        same, same_total = same + weight * planes[t], same_total + weight
        if day < 14:
            peak = max(peak, abs(planes[t]))
        recency *= 0.97
    same = where(same_total > 1e-9, same / same_total, planes[w.PROFILE * stride + space.origin + lead])
    return surprise / like_total, change / like_total, miss / total, same, peak


@device
def carry_over(space: Workspace, lead: int, plane: int) -> Vector:
    """The surprise to expect from `plane` at the origin, going by this time of day on earlier days."""
    planes, pool, per_day = lanes(space.planes), lanes(space.pool), space.per_day
    last, ahead = plane * space.stride + space.origin - 1, lead // per_day
    target = w.SURPRISE * space.stride + space.origin + lead
    product, square = splat(0), splat(1e-12)
    for day in range(WINDOW_DAYS - 1 - ahead):
        back = (day + ahead + 1) * per_day
        weighted = pool[USUAL, day] * planes[last - back]
        product += weighted * planes[target - back]
        square += weighted * planes[last - back]
    return planes[last] * product / (1.1 * square + 0.5 * planes[last] * planes[last])


@device
def pool_nearby(space: Workspace, lead: int) -> None:
    """Pool the hour either side of this time of day, on the last week's days."""
    planes, pool, per_day = lanes(space.planes), lanes(space.pool), space.per_day
    spacing = (per_day + 24) // 48
    for i in range(POOL):
        day, side = i // 5, i % 5 - 2
        t = space.origin + (lead + side * spacing + per_day) % per_day - (day + 1) * per_day
        pool[0, i], pool[USUAL, i] = planes[t], planes[w.KNOWN * space.stride + t] * ((3 - abs(side)) / (2 + day))
