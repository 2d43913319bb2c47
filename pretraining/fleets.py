"""Turns invented loads into training instances, through the same features that a live fleet gets."""

import numpy as np
import polars as pl
from households import household, photovoltaic
from sites import anything, building, region
from world import STEPS_PER_DAY, World

from metercast.fleet.calendar import Calendar
from metercast.fleet.features import build_features
from metercast.fleet.fleet import Fleet
from metercast.fleet.grid import DAY, Grid
from metercast.fleet.history import HISTORY_DAYS, NEVER
from metercast.fleet.lessons import draw_leads
from metercast.fleet.view import WINDOW_DAYS
from metercast.fleet.weather import Weather
from metercast.models.gated import scaled_errors

DAYS = 84
METERS = 16
PAIRS = 384
KINDS = {household: 0.48, building: 0.24, region: 0.17, anything: 0.09, photovoltaic: 0.02}
PER_DAY = {288: 0.015, 144: 0.015, 96: 0.2, 48: 0.36, 24: 0.31, 12: 0.02, 4: 0.02, 1: 0.06}
COUNTRIES = [Calendar(code) for code in ("DE-BY", "IT", "US", "NZ", "SE", "ES", "JP", "IE")]


def pick(random, shares):
    return list(shares)[random.choice(len(shares), p=list(shares.values()))]


def metered(world, load, per_day):
    """A load as a meter reports it: summed over intervals, rounded, with gaps and the odd fault."""
    random = world.random
    readings = load.reshape(-1, STEPS_PER_DAY // per_day).mean(axis=1)
    if world.chance(0.3):
        step = world.spread(0.003, 0.1) * np.abs(readings).mean() + 1e-9
        readings = np.diff(np.floor(np.cumsum(readings) / step), prepend=0) * step
    for _ in range(random.poisson(0.8)):
        start, length = random.integers(len(readings)), 1 + int(world.spread(0.02, 5) * per_day)
        readings[start : start + length] = np.nan if world.chance(0.8) else readings[start] * world.chance(0.4)
    if world.chance(0.1):
        readings[random.random(len(readings)) < world.spread(0.003, 0.3)] = np.nan
    if world.chance(0.1):
        readings[random.integers(len(readings), size=2)] *= world.spread(3, 100)
    return readings


def invent(seed):
    """An empty fleet with its calendar and weather, the slot at which its readings start, and the readings."""
    random = np.random.default_rng(seed)
    per_day, calendar = pick(random, PER_DAY), COUNTRIES[random.integers(len(COUNTRIES))]
    first_day = int(random.integers(15000, 20000))
    weekday, holiday, quiet = calendar.days(first_day, first_day + DAYS)
    world = World(random, weekday.astype(int), holiday > 0, quiet)
    weather = Weather()
    if world.chance(0.65):
        hours = pl.Series(first_day * DAY + np.arange(DAYS * 24) * (DAY // 24)).cast(pl.Datetime("us"))
        error = world.spread(0.1, 1.5) * world.wander(8)
        table = pl.DataFrame({"time": hours, "temperature": (world.temperature + error)[:: STEPS_PER_DAY // 24]})
        if world.chance(0.15):
            table = table.with_columns(irradiance=world.irradiance[:: STEPS_PER_DAY // 24])
        weather.add(table, None)
    # Some users name no country, so their holidays come unannounced.
    fleet = Fleet(
        Grid(DAY // per_day, 0, None, False, False), calendar if world.chance(0.85) else Calendar(None), weather
    )
    loads = np.stack([metered(world, pick(random, KINDS)(world), per_day) for _ in range(METERS)]).astype(np.float32)
    return fleet, first_day * per_day, loads


def instances(seed):
    """The inputs and targets of one invented fleet."""
    fleet, first, loads = invent(seed)
    random, per_day = np.random.default_rng([seed, 1]), fleet.grid.per_day
    # Each pair gets a row of its own, holding the weeks before its origin.
    leads = draw_leads(random, PAIRS, per_day)
    meters = np.arange(PAIRS) % METERS
    origins = random.integers(WINDOW_DAYS * per_day, DAYS * per_day - leads.max(axis=1))
    ages = np.where(random.random(PAIRS) < 0.2, np.ceil(random.random(PAIRS) ** 2 * WINDOW_DAYS * per_day), np.inf)
    length = HISTORY_DAYS * per_day
    back = (first + origins[:, None] - 1 - np.arange(length)) % length
    past = origins[:, None] - 1 - back
    rows = fleet.roster.enrol(pl.Series(np.arange(PAIRS)).cast(pl.String))
    fleet.reserve()
    fleet.history.values[rows] = np.where((past >= 0) & (back < ages[:, None]), loads[meters[:, None], past], np.nan)
    fleet.history.newest[rows] = first + origins - 1
    targets = loads[meters[:, None], origins[:, None] + leads]
    usable = np.isfinite(targets) & (fleet.history.ends_by(rows, -NEVER) == first + origins)[:, None]
    for part in fleet.parts(first + origins, PAIRS, leads[:, 0] // per_day):
        features = build_features(fleet.view(rows[part], first + origins[part]), np.where(usable, leads, -1)[part])
        yield features.x, scaled_errors(features, targets[part][usable[part]])
