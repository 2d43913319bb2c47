"""Chooses the past forecasts to learn from: those whose targets have just arrived."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute.simd import LANES
from metercast.fleet.fleet import Fleet
from metercast.fleet.history import NEVER
from metercast.fleet.view import AHEAD_DAYS

LEADS_PER_PAIR = 24
_FRESH_DAYS = 7


class Lessons(NamedTuple):
    """Pairs of a meter and an origin, each with leads to try. Targets before `fresh_from` were used before."""

    rows: NDArray[np.int64]
    origins: NDArray[np.int64]
    leads: NDArray[np.int64]
    fresh_from: NDArray[np.int64]


def _span(per_day: int) -> int:
    """A day of leads, or as many whole days as hold seven."""
    return per_day * -(-7 // per_day)


def draw_leads(random: np.random.Generator, pairs: int, per_day: int, most: int = LEADS_PER_PAIR) -> NDArray[np.int64]:
    """Leads within one span for each pair. Most start at the origin; the rest teach long horizons and late data."""
    blocks = -(-pairs // LANES)
    span = _span(per_day)
    count = min(most, span)
    # The 16 pairs of a vector share their leads, which makes them cheap. Short leads are favoured.
    priority = random.exponential(size=(blocks, span)) / (1 + span / 6 / np.arange(1, span + 1))
    columns = np.argpartition(priority, count - 1, axis=1)[:, :count]
    chance = random.random(pairs)
    far = 1 + (random.random(pairs) ** 2 * (AHEAD_DAYS - span // per_day)).astype(np.int64)
    days = np.sort(np.where(chance < 0.76, 0, np.where(chance < 0.88, 1, far)))
    leads: NDArray[np.int64] = np.repeat(columns, LANES, axis=0)[:pairs] + days[:, None] * per_day
    return leads


def draw_lessons(fleet: Fleet, taught: NDArray[np.int64], instances: int, random: np.random.Generator) -> Lessons:
    """About `instances` targets among the readings at or after each meter's slot in `taught`."""
    history, per_day = fleet.history, fleet.grid.per_day
    fresh = np.flatnonzero(history.newest >= np.maximum(taught, NEVER + 1))
    # About half of a pair's leads land on fresh readings.
    pairs = LANES * -(-2 * instances // (LANES * min(LEADS_PER_PAIR, per_day))) if len(fresh) else 0
    # Ranking by id, not by row, makes the choice the same however the meters came to be enrolled.
    ranks = fleet.roster.keys[fresh] * (random.integers(2**63, dtype=np.uint64) * np.uint64(2) + np.uint64(1))
    if pairs < len(fresh):
        lowest = np.argpartition(ranks, pairs)[:pairs]
        fresh, ranks = fresh[lowest], ranks[lowest]
    rows = np.resize(fresh[np.argsort(ranks)], pairs)
    ends = history.newest[rows] + 1
    fresh_from = np.maximum(taught[rows], ends - _FRESH_DAYS * per_day)
    leads = draw_leads(random, pairs, per_day)
    days = leads.min(axis=1) // per_day
    origins = history.ends_by(rows, random.integers(fresh_from - _span(per_day) + 1, ends) - days * per_day)
    known = origins != NEVER
    return Lessons(rows[known], origins[known], leads[known], fresh_from[known])
