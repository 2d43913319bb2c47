"""Turns invented loads into training instances, through the same features that a live fleet gets."""

import numpy as np
import polars as pl
from households import household, photovoltaic
from metering import metered, varied
from sites import anything, building, region
from world import STEPS_PER_DAY, World

from metercast.fleet.calendar import Calendar
from metercast.fleet.features import build_features
from metercast.fleet.fleet import Fleet
from metercast.fleet.grid import DAY, Grid
from metercast.fleet.history import History
from metercast.fleet.lessons import draw_leads
from metercast.fleet.view import WINDOW_DAYS
from metercast.fleet.weather import Weather
from metercast.models.gated import scaled_errors

DAYS = 84
METERS = 16
PAIRS = 384
LEADS = 16
KINDS = {household: 0.44, building: 0.22, region: 0.25, anything: 0.07, photovoltaic: 0.02}
PER_DAY = {288: 0.015, 144: 0.015, 96: 0.2, 48: 0.36, 24: 0.31, 12: 0.02, 4: 0.02, 1: 0.06}
COUNTRIES = [Calendar(code) for code in ("DE-BY", "IT", "US", "NZ", "SE", "ES", "JP", "IE")]


def pick(random, shares):
    return list(shares)[random.choice(len(shares), p=list(shares.values()))]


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
    loads = np.stack([pick(random, KINDS)(world).reshape(DAYS * per_day, -1).mean(axis=1) for _ in range(METERS)])
    return fleet, first_day * per_day, loads.astype(np.float32)


def instances(invented, random):
    """Inputs and targets from one fleet. Every call mixes and meters its loads afresh."""
    fleet, first, loads = invented
    per_day, length = fleet.grid.per_day, loads.shape[1]
    readings = np.stack([metered(random, varied(random, loads, meter, per_day), per_day) for meter in range(METERS)])
    fleet.roster.enrol(pl.Series(np.arange(METERS)).cast(pl.String))
    fleet.history = History.holding(readings.astype(np.float32), first + length - 1, per_day)
    leads = draw_leads(random, PAIRS, per_day, LEADS)
    rows = random.integers(METERS, size=PAIRS)
    origins = first + random.integers(WINDOW_DAYS * per_day, length - leads.max(axis=1))
    targets = fleet.history.read(rows[:, None], origins[:, None] + leads)
    usable = np.isfinite(targets) & (fleet.history.ends_by(rows, origins) == origins)[:, None]
    for part in fleet.parts(origins, PAIRS, leads[:, 0] // per_day):
        features = build_features(fleet.view(rows[part], origins[part]), np.where(usable, leads, -1)[part])
        yield features.x, scaled_errors(features, targets[part][usable[part]])
