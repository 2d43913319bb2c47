"""What happens between a load and its readings: changes of use, shared connections, rounding and faults."""

import numpy as np
from world import log_uniform


def _spell(random, length, per_day, shortest, longest):
    start = random.integers(length)
    return slice(start, start + 1 + int(log_uniform(random, shortest, longest) * per_day))


def varied(random, loads, meter, per_day):
    """One of `loads`, perhaps with others on the same meter, or with a change in how it is used."""
    load, length = loads[meter].astype(float), loads.shape[1]
    size = np.abs(load).mean() + 1e-6

    def another():
        other = loads[random.integers(len(loads))]
        return other * size / (np.abs(other).mean() + 1e-6)

    if random.random() < 0.15:
        for _ in range(random.integers(1, 6)):
            load += log_uniform(random, 0.1, 1) * another()
    for _ in range(random.poisson(0.45)):
        kind = random.integers(7)
        spell = _spell(random, length, per_day, 1 if kind < 5 else 4, 90)
        if kind == 0:
            load[spell] *= log_uniform(random, 0.2, 5)
        elif kind == 1:
            load[spell] += log_uniform(random, 0.2, 5) * another()[spell]
        elif kind == 2:
            load[spell] += log_uniform(random, 0.1, 5) * size * (1 + 0.03 * random.standard_normal(length)[spell])
        elif kind == 3:
            load[spell] = np.minimum(load[spell], np.quantile(load, random.uniform(0, 0.3)))
        elif kind == 4:
            load[spell] *= random.random() < 0.3
        else:  # a change of circuit, or a sensor that sticks
            step = log_uniform(random, 2, 60) * load.std() * (1 if random.random() < 0.7 else -1)
            load[spell] = (load[spell] if kind == 5 else load[spell.start]) + step * (random.random() < 0.75)
    return load


def metered(random, readings, per_day):
    length = len(readings)
    if random.random() < 0.3:
        step = log_uniform(random, 0.003, 0.1) * np.abs(readings).mean() + 1e-9
        readings = np.diff(np.floor(np.cumsum(readings) / step), prepend=0) * step
    for _ in range(random.poisson(0.7)):
        fault = _spell(random, length, per_day, 0.02, 3)
        missed = np.nansum(readings[fault])
        readings[fault] = np.nan if random.random() < 0.8 else readings[fault.start] * (random.random() < 0.4)
        # Some meters report all that they missed in one reading.
        readings[fault.stop : fault.stop + 1] += missed * (random.random() < 0.15)
    if random.random() < 0.06:
        readings[random.random(length) < log_uniform(random, 0.003, 0.3)] = np.nan
    if random.random() < 0.1:
        readings[random.integers(length, size=2)] *= log_uniform(random, 3, 100)
    if random.random() < 0.25:  # a new meter
        readings[: random.integers(length // 4, length * 5 // 6)] = np.nan
    return readings
