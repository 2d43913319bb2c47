"""An invented stretch of time, with its calendar and weather, and the random processes that loads are made of."""

from dataclasses import dataclass

import numpy as np
from numba import njit

STEPS_PER_HOUR = 12
STEPS_PER_DAY = 24 * STEPS_PER_HOUR


def log_uniform(random, low, high):
    return np.exp(random.uniform(np.log(low), np.log(high)))


@njit(cache=True)
def smooth(values, steps):
    """An exponential moving average with a time constant of `steps`."""
    out, level, rate = np.empty(len(values)), values[0], 1 - np.exp(-1 / steps)
    for t in range(len(values)):
        level += rate * (values[t] - level)
        out[t] = level
    return out


@njit(cache=True)
def switch(on_rate, off_rate, chances):
    """A two-state Markov chain whose rates, per step, vary with time."""
    out, on = np.empty(len(chances)), False
    for t in range(len(chances)):
        on = chances[t] >= off_rate[t] if on else chances[t] < on_rate[t]
        out[t] = on
    return out


@njit(cache=True)
def pulses(length, starts, durations, powers):
    """A sum of rectangular pulses, with starts and durations in steps."""
    out = np.zeros(length)
    for i in range(len(starts)):
        start, end = starts[i], starts[i] + durations[i]
        for t in range(max(int(start), 0), min(int(end) + 1, length)):
            out[t] += powers[i] * max(min(end, t + 1) - max(start, t), 0)
    return out


@dataclass
class World:
    random: np.random.Generator
    weekday: np.ndarray  # by day; a holiday counts as 6
    holiday: np.ndarray
    quiet: np.ndarray

    def __post_init__(self):
        self.days = len(self.weekday)
        self.length = self.days * STEPS_PER_DAY
        self.day = np.arange(self.length) // STEPS_PER_DAY
        self.hour = np.arange(self.length) % STEPS_PER_DAY / STEPS_PER_HOUR
        self.off = self.weekday >= 5
        random, season = self.random, np.linspace(-0.5, 0.5, self.length)
        daylight = random.uniform(8.5, 15.5) + random.uniform(-3.5, 3.5) * season
        self.sun = np.maximum(np.cos(np.clip((self.hour - random.uniform(11.5, 13.5)) / daylight, -1, 1) * np.pi), 0)
        cloud = self.wander(24) + 0.6 * self.wander(1.5) + random.uniform(-2, 1)
        self.irradiance = self.sun**1.3 * (1 - 0.85 / (1 + np.exp(-2 * cloud)))
        swing = smooth(self.irradiance, 2.5 * STEPS_PER_HOUR) * random.uniform(5, 18)
        spells = smooth(self.wander(60), 6 * STEPS_PER_HOUR) * random.uniform(2, 5) + 0.5 * self.wander(4)
        self.temperature = random.uniform(0, 23) + random.normal(0, 6) * season + spells + swing

    def chance(self, probability):
        return self.random.random() < probability

    def spread(self, low, high):
        return log_uniform(self.random, low, high)

    def wander(self, hours):
        """A stationary random walk of unit variance that forgets in `hours`."""
        steps = hours * STEPS_PER_HOUR
        noise = self.random.standard_normal(self.length) * np.sqrt((1 + np.exp(-1 / steps)) / (1 - np.exp(-1 / steps)))
        noise[0] = self.random.standard_normal()
        return smooth(noise, steps)

    def daily(self, memory):
        """The same by day, forgetting in `memory` days."""
        return self.wander(24 * memory)[::STEPS_PER_DAY]

    def regimes(self, days):
        """By day, a normal value that is drawn afresh about every `days`."""
        return self.random.standard_normal(self.days + 1)[np.cumsum(self.random.random(self.days) < 1 / days)]

    def spells(self, on_rate, hours):
        """On and off, starting at `on_rate` an hour and lasting about `hours`."""
        rates = (np.broadcast_to(rate / STEPS_PER_HOUR, self.length).copy() for rate in (on_rate, 1 / hours))
        return switch(*rates, self.random.random(self.length))

    def shape(self, harmonics, roughness=1.0):
        """A random smooth daily curve of unit variance, by step of the day."""
        orders = np.arange(1, harmonics + 1)[:, None]
        phases = self.random.uniform(0, 2 * np.pi, orders.shape)
        waves = np.cos(orders * self.hour[:STEPS_PER_DAY] * np.pi / 12 + phases)
        curve = (self.random.standard_normal(orders.shape) / orders**roughness * waves).sum(axis=0)
        return curve / curve.std()

    def tiled(self, curve):
        return np.tile(curve, self.days)

    def between(self, start, end, ramp):
        """1 from hour `start` to hour `end` of each day, with soft edges. Both may vary by day."""
        hours = self.hour[:STEPS_PER_DAY]
        start, end = (np.broadcast_to(edge, self.days)[:, None] for edge in (start, end))
        return (np.clip((hours - start) / ramp + 0.5, 0, 1) * np.clip((end - hours) / ramp + 0.5, 0, 1)).ravel()

    def each_day(self, start, hours, power):
        """One pulse a day."""
        starts = (np.arange(self.days) * 24 + start) * STEPS_PER_HOUR
        durations, powers = (np.broadcast_to(value, self.days).astype(float) for value in (hours, power))
        return pulses(self.length, starts, np.maximum(durations, 0) * STEPS_PER_HOUR, powers)

    def felt(self, shortest, longest):
        """The temperature as a building with some inertia feels it."""
        return smooth(self.temperature, self.spread(shortest, longest) * STEPS_PER_HOUR)
