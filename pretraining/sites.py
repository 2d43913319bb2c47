"""Invented buildings, regions and series of no particular kind."""

import numpy as np
from world import STEPS_PER_DAY, STEPS_PER_HOUR, smooth


def building(world):
    random = world.random
    weekend = world.spread(0.01, 1.2)
    by_weekday = np.r_[1 + random.normal(0, world.spread(0.01, 0.15), 5), weekend, weekend * random.uniform(0.3, 1)]
    by_weekday[4] *= random.uniform(0.8, 1)
    busy = np.where(world.holiday * world.chance(0.35), 1, by_weekday[world.weekday]) * _closures(world)
    busy *= (1 - random.uniform(0, 0.8) * world.quiet) * np.exp(
        world.spread(0.02, 0.22) * world.daily(world.spread(0.5, 5))
    )
    busy += world.chance(0.4) * (random.random(world.days) < 0.07) * random.uniform(0, 0.7, world.days)
    opens, closes, jitter = random.normal(8, 1), random.normal(18, 1.7), world.spread(0.05, 0.7)
    people = world.between(
        opens + jitter * world.daily(0.5) / 2, closes + jitter * world.daily(0.5), random.uniform(1, 5)
    )
    people *= busy[world.day] * np.exp(
        0.12 * world.tiled(world.shape(7, 0.5)) + world.spread(0.02, 0.25) * world.wander(3)
    )
    drift = (
        world.spread(0.01, 0.1) * world.wander(world.spread(20, 400))
        + world.spread(0.01, 0.15) * world.regimes(25)[world.day]
    )
    base = world.spread(0.25, 6) * np.exp(drift) * (0.85 + 0.15 * smooth(busy[world.day], STEPS_PER_DAY))
    load, running = base + people, 1.0
    for _ in range(random.integers(0, 4)):
        start = random.uniform(3, 9) if world.chance(0.75) else random.uniform(0, 20)
        shift = np.round(world.chance(0.4) * world.regimes(35))
        days = np.where(np.arange(7) < 5, 1, world.chance(0.4))[
            np.where(world.holiday * world.chance(0.6), 0, world.weekday)
        ]
        running = world.each_day(start + shift, random.uniform(3, 15), days * (world.regimes(50) > -1))
        load += world.spread(0.04, 0.7) * running * np.exp(0.1 * world.wander(10))
    for need in random.uniform(10, 17) - world.felt(1, 20), world.felt(0.5, 6) - random.uniform(10, 22):
        if world.chance(0.5):
            load += world.spread(0.005, 0.08) * np.maximum(need, 0) * (random.uniform(0, 1) + running)
    size = load.mean()
    for _ in range(random.integers(0, 3)):  # weekly routines
        on_days = (random.random(7) < 0.3)[world.weekday] * (random.random(world.days) < 0.9)
        load += world.each_day(random.uniform(5, 20), world.spread(0.5, 6), size * world.spread(0.03, 0.5) * on_days)
    if world.chance(0.2):  # plant that cycles
        pace = np.exp(0.3 * world.wander(5)) / (world.spread(0.7, 6) * STEPS_PER_HOUR)
        load += size * world.spread(0.03, 0.4) * (np.cumsum(pace) % 1 < 0.4)
    for _ in range(random.integers(0, 3)):
        load += (
            size
            * world.spread(0.02, 0.3)
            * world.spells(world.spread(0.005, 0.5) * (0.2 + people), world.spread(0.5, 40))
        )
    load -= size * world.chance(0.2) * world.spread(0.03, 0.5) * world.irradiance
    return load * np.exp(world.spread(0.005, 0.12) * world.wander(0.25) + world.spread(0.003, 0.04) * world.wander(4))


def _closures(world):
    """By day, how full a site is: terms, leave and lockdowns."""
    shut = world.spells(1 / (24 * world.spread(25, 200)), 24 * world.spread(5, 60))[::STEPS_PER_DAY]
    return 1 - world.random.uniform(0.1, 1) * smooth(shut, world.spread(0.2, 4))


def region(world):
    """Thousands of customers together."""
    random = world.random
    noise = world.spread(0.004, 0.03)
    late = random.uniform(0.5, 2) * world.off
    awake = world.between(random.normal(6.5, 0.5) + late, random.normal(22, 0.7), random.uniform(2, 4))
    by_weekday = np.r_[1 + random.normal(0, 0.03, 5), random.uniform(0.2, 0.6), random.uniform(0, 0.25)]
    busy = by_weekday[world.weekday] + world.holiday * random.uniform(0, 0.5, world.days)
    busy *= (1 - random.uniform(0.1, 0.6) * world.quiet) * (1 - 0.5 * (1 - _closures(world)))
    work = world.between(random.normal(7.5, 0.5), random.normal(18, 0.7) - 0.7 * (world.weekday == 4), 3.5)
    shifts = smooth(np.roll(busy[world.day], 4 * STEPS_PER_HOUR), random.uniform(2, 8) * STEPS_PER_HOUR)
    dusk = awake * np.exp(-world.sun * 6)
    load = 1 + world.spread(0.08, 0.8) * awake + world.spread(0.08, 0.5) * work * busy[world.day]
    load += random.uniform(0.02, 0.15) * shifts + random.uniform(0.02, 0.2) * dusk
    load = smooth(load, random.uniform(2, 8))
    load += world.spread(0.02, 0.1) * world.tiled(world.shape(6)) + world.spread(0.003, 0.02) * world.tiled(
        world.shape(24, 0.2)
    )
    load += 0.02 * world.tiled(world.shape(6)) * world.off[world.day]
    cold = np.logaddexp(0, (random.uniform(12, 17) - (world.felt(1, 5) + world.felt(15, 50)) / 2) / 2) * 2
    heat = np.logaddexp(0, (0.7 * world.felt(0.5, 3) + 0.3 * world.felt(12, 40) - random.uniform(18, 24)) / 2) * 2
    load += (
        world.spread(0.005, 0.06)
        * cold
        * (1 + random.uniform(0, 1) * awake)
        * np.exp(0.15 * world.tiled(world.shape(4)))
    )
    load += world.spread(0.003, 0.035) * heat ** random.uniform(1, 1.4) * (0.5 + awake + 0.3 * work * busy[world.day])
    load -= world.spread(0.01, 0.25) * world.irradiance
    evolving = sum(world.tiled(world.shape(4)) * world.wander(24 * world.spread(1, 20)) for _ in range(3)) * 0.3
    slow = smooth(world.wander(world.spread(20, 200)), 24) + 0.6 * smooth(world.wander(world.spread(3, 10)), 10)
    return load * np.exp(noise * (slow + evolving + world.spread(0.05, 0.6) * world.wander(0.3)))


def anything(world):
    """Trends, jumps, changing daily shapes and noise, for series that are like none of the others."""
    random = world.random
    series = world.spread(0.05, 2) * world.tiled(world.shape(random.integers(1, 12))) * np.exp(0.3 * world.wander(100))
    for hours in 0.1, world.spread(0.5, 5), world.spread(5, 50), world.spread(50, 1000):
        series += world.spread(0.05, 1) * (
            smooth(world.wander(hours), 12) if world.chance(0.3) else world.wander(hours)
        )
    series += world.spread(0.02, 0.7) * world.tiled(world.shape(5)) * world.wander(24 * world.spread(0.5, 20))
    for _ in range(random.integers(0, 3)):
        series += random.normal(0, 2) * world.spells(world.spread(0.001, 0.05), world.spread(2, 200))
    series += world.chance(0.3) * random.normal(0, 0.5, 7)[world.weekday][world.day]
    series += world.chance(0.3) * random.normal(0, 0.2) * (world.felt(1, 20) - 15)
    series += world.spread(0.3, 20)
    return np.maximum(series, 0) if world.chance(0.5) else series
