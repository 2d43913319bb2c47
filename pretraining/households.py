"""Invented households, built up from people and appliances. Power is in kW."""

import numpy as np
from world import STEPS_PER_DAY, STEPS_PER_HOUR, pulses


def household(world):
    home, activity = _people(world)
    load = _standby(world, home) + _lights(world, activity) + _appliances(world, activity)
    extras = (
        (0.3, _water_heater),
        (0.25, _thermostat),
        (0.2, _timer),
        (0.17, _heat_pump),
        (0.06, _storage_heater),
        (0.4, _room_units),
        (0.07, _car),
    )
    for probability, appliance in extras:
        if world.chance(probability):
            load += appliance(world, home, activity)
    if world.chance(0.11):
        load -= photovoltaic(world) * world.random.uniform(1.5, 6)
        load = np.maximum(load, 0) if world.chance(0.25) else load
    return load


def photovoltaic(world):
    shade = np.exp(0.1 * world.tiled(world.shape(5)) + 0.05 * world.wander(0.5))
    return np.minimum(world.irradiance * shade, world.random.uniform(0.75, 1.3))


def _people(world):
    """Whether anyone lives there at each step, and how busy they are."""
    random = world.random
    away = world.spells(1 / (24 * world.spread(15, 200)), 24 * world.spread(1.5, 25))
    if world.chance(0.06):
        away = 1 - world.spells(1 / (24 * world.spread(5, 60)), 24 * world.spread(1, 6))
    away = np.repeat(away[random.integers(8, 18) * STEPS_PER_HOUR :: STEPS_PER_DAY], STEPS_PER_DAY)
    home = 1 - np.roll(away, random.integers(7, 20) * STEPS_PER_HOUR)
    jitter, late = world.spread(0.1, 1.2), random.uniform(0, 2) * world.off
    wake = random.normal(6.7, 1) + late + random.normal(0, jitter, world.days) * 0.6 + 0.3 * world.regimes(40)
    hours_up = random.normal(16.3, 1) + random.normal(0, jitter, world.days) - 0.7 * late
    awake = np.minimum(world.each_day(wake, hours_up, 1), 1)
    at_work = random.uniform(0, 1) ** 0.5 * world.chance(0.6)
    works = (random.random(7) < 0.85)[world.weekday] * ~world.off * (random.random(world.days) > 0.08 + world.quiet / 2)
    out = world.between(
        wake + random.uniform(1, 2.5), random.normal(17, 1.3) + random.normal(0, jitter, world.days), 0.5
    )
    errands = world.spells(world.spread(0.02, 0.2) * world.sun, world.spread(2, 6))
    evening = np.exp(-0.5 * ((world.hour - random.normal(19, 1.3)) / random.uniform(1, 2.5)) ** 2)
    habits = np.stack([world.shape(8, 0.5) for _ in range(7)])[world.weekday].ravel()
    mood = (
        random.uniform(0.2, 0.7) * world.tiled(world.shape(8, 0.5))
        + world.spread(0.05, 0.4) * habits
        + random.uniform(0.1, 0.5) * world.wander(world.spread(1.5, 8))
        + random.uniform(0.05, 0.3) * world.wander(24 * world.spread(1, 15))
        + 0.15 * world.regimes(40)[world.day]
    )
    present = (1 - at_work * out * works[world.day]) * (1 - 0.95 * errands)
    return home, home * (awake * present + world.spread(0.003, 0.1)) * (0.6 + evening) * np.exp(mood)


def _standby(world, home):
    random = world.random
    drift = world.spread(0.02, 0.3) * world.wander(world.spread(10, 300)) + 0.15 * world.regimes(30)[world.day]
    load = world.spread(0.01, 0.25) * np.exp(drift) * (1 - random.uniform(0, 0.6) * (1 - home))
    load += world.spread(0.005, 0.12) * world.spells(world.spread(0.01, 0.2), world.spread(2, 20)) * home
    for _ in range(random.integers(1, 3)):
        pace = np.exp(world.spread(0.03, 0.4) * world.wander(1.5)) / (world.spread(0.5, 3) * STEPS_PER_HOUR)
        duty = random.uniform(0.25, 0.6) * np.exp(0.02 * (world.felt(4, 12) - 15))
        load += world.spread(0.03, 0.14) * (np.cumsum(pace) % 1 < duty)
    if world.chance(0.6):  # defrosting
        load += _cycling(
            world, 1 + 0.1 * world.wander(10), world.spread(7, 50), world.spread(0.15, 0.5), world.spread(0.1, 0.4)
        )
    return load


def _cycling(world, pace, every_hours, for_hours, power):
    starts = np.flatnonzero(
        np.diff(np.floor(world.random.random() + np.cumsum(pace) / every_hours / STEPS_PER_HOUR)) > 0
    )
    durations = for_hours * STEPS_PER_HOUR * world.random.lognormal(0, 0.12, len(starts))
    return pulses(world.length, starts.astype(float), durations, np.full(len(starts), power))


def _thermostat(world, home, activity):
    """A small tank that reheats as it cools, and sooner when water is drawn."""
    draws = (world.random.random(world.length) < activity * world.spread(0.003, 0.03)) * world.random.exponential(
        1, world.length
    )
    pace = np.exp(world.spread(0.03, 0.2) * world.wander(8)) + 15 * draws
    power = _power(world)
    reheats = _cycling(world, pace, world.spread(2, 12), world.spread(0.07, 0.35), power)
    showers = np.flatnonzero(draws > 1)
    return np.maximum(
        reheats, np.minimum(pulses(world.length, showers * 1.0, 3 * draws[showers], 0 * showers + power), power)
    )


def _lights(world, activity):
    load = world.spread(0.02, 0.3) * np.minimum(activity, 1.5) * (1.3 - world.sun)
    for _ in range(2):
        hours = world.spread(0.7, 4)
        load += world.spread(0.03, 0.35) * world.spells(activity / hours, hours * np.minimum(0.1 + activity, 1))
    return load


def _appliances(world, activity):
    random, load, use = world.random, np.zeros(world.length), world.spread(0.5, 3)
    for per_day, hours, power in (6, 0.07, 2), (1.6, 0.35, 2), (0.6, 1.1, 1.4), (0.25, 2, 2):
        timing = np.exp(random.uniform(0.3, 1.5) * world.tiled(world.shape(8, 0.4)))
        rate = activity * timing / timing.mean() * use * world.spread(0.3, 2) * per_day / STEPS_PER_DAY
        starts = np.flatnonzero(random.random(world.length) < rate).astype(float)
        durations = hours * STEPS_PER_HOUR * random.lognormal(0, 0.5, len(starts))
        load += pulses(
            world.length, starts, durations, power * world.spread(0.5, 1.5) * random.lognormal(0, 0.3, len(starts))
        )
    return load


def _water_heater(world, home, activity):
    """Released at set times, to run until the tank is hot."""
    random, power = world.random, _power(world)
    used = np.roll(activity.reshape(world.days, -1).mean(axis=1), 1) / (activity.mean() + 0.05)
    load = np.zeros(world.length)
    for start in (random.normal(0, 2.5), random.uniform(10, 17))[: 1 + world.chance(0.3)]:
        start = start + world.chance(0.4) * random.normal(0, world.spread(0.05, 1), world.days)
        start = (
            start + world.chance(0.2) * np.round(world.regimes(20)) + world.chance(0.2) * world.off * random.normal()
        )
        hours = world.spread(0.6, 3) * (0.3 + 0.7 * used) * random.lognormal(0, world.spread(0.08, 0.5), world.days)
        load += world.each_day(start, hours, power)
    return load


def _power(world):
    return world.spread(1.5, 6)


def _timer(world, home, activity):
    random = world.random
    start = random.uniform(0, 24) + world.chance(0.5) * world.regimes(25) * 1.5
    running = (world.regimes(40) > -1) * (random.random(world.days) > world.spread(0.005, 0.3))
    return world.each_day(start, world.spread(0.7, 9) * np.exp(0.2 * world.regimes(25)), world.spread(0.1, 2) * running)


def _heat_pump(world, home, activity):
    random = world.random
    need = np.maximum(random.uniform(12, 19) - world.felt(1, 24) - random.uniform(0, 6) * world.irradiance, 0)
    need *= np.exp(random.uniform(0, 0.5) * world.tiled(world.shape(6)) + world.spread(0.03, 0.25) * world.wander(20))
    need *= 1 - world.chance(0.5) * 0.6 * (1 - world.between(random.uniform(4, 7), random.uniform(21, 23.5), 0.2))
    need *= (1 - random.uniform(0, 0.8) * (1 - home)) / random.uniform(18, 35)
    allowed = np.ones(world.length)
    for _ in range(random.integers(0, 4)):
        start = random.integers(24, 88) / 4
        allowed *= (
            1
            - world.between(start, start + random.integers(4, 9) / 4, 0.01)
            * ~(world.off & world.chance(0.3))[world.day]
        )
    if world.chance(0.25):
        return _power(world) * allowed * need * np.exp(0.25 * world.wander(0.5))
    pace = np.exp(world.spread(0.05, 0.6) * world.wander(2)) / (world.spread(0.5, 4) * STEPS_PER_HOUR)
    phase = np.cumsum(pace)
    # A blocked heater starts afresh when it is released.
    phase -= np.maximum.accumulate(phase * (1 - allowed))
    return _power(world) * allowed * (phase % 1 < need)


def _storage_heater(world, home, activity):
    random = world.random
    cold = np.maximum(random.uniform(14, 20) - world.felt(8, 30)[::STEPS_PER_DAY], 0)
    load, backwards = np.zeros(world.length), world.chance(0.3)
    for _ in range(random.integers(1, 4)):
        hours = np.minimum(cold * random.uniform(0.2, 0.5) * random.lognormal(0, 0.15, world.days), 8)
        load += world.each_day(6 - hours if backwards else -2, hours, _power(world))
    return load


def _room_units(world, home, activity):
    """Heaters and air conditioners that people switch on when they feel the need."""
    random, felt, load = world.random, world.felt(0.5, 6), np.zeros(world.length)
    habit = np.exp(random.uniform(0.3, 1) * world.wander(24 * world.spread(1, 10)))
    for need in random.uniform(10, 17) - felt, felt - random.uniform(21, 28):
        if world.chance(0.7):
            need = np.clip(need / 6, 0, 2)
            hours = world.spread(1.5, 8) * np.minimum(0.2 + 2 * activity, 1) * np.minimum(0.3 + need, 1)
            on = world.spells(world.spread(0.05, 1) * need * activity * habit, hours)
            load += on * world.spread(0.5, 3) * (0.6 + 0.4 * need) * np.exp(0.3 * world.wander(1))
    return load


def _car(world, home, activity):
    random = world.random
    start = random.uniform(17, 26) + world.chance(0.6) * random.normal(0, 1.5, world.days)
    charges = (random.random(world.days) < world.spread(0.03, 0.8)) * home[::STEPS_PER_DAY]
    return world.each_day(start, random.lognormal(1, 0.4, world.days), random.choice([2.3, 3.7, 7, 11]) * charges)
