"""Draws the mock instances of ECG and MD."""

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import Floats

BAND_OUTPUTS = 4  # a mean, p10, p50 and p90
_LEVELS = np.array([0, 0.1, 0.5, 0.9, 1])


def noise_factor(offsets: NDArray[np.float64]) -> Floats:
    """An upper triangle that turns rows of white noise into rows that vary, and vary together, as `offsets` do."""
    spread = np.sqrt(np.mean(offsets**2, axis=0))
    scaled = offsets / np.where(spread > 0, spread, 1)
    correlation = scaled.T @ scaled / len(scaled) + 1e-6 * np.eye(len(spread))
    factor: Floats = (np.linalg.cholesky(correlation).T * spread).astype(np.float32)
    return factor


def inputs(mean: Floats, factor: Floats, count: int, seed: int) -> Floats:
    """The same inputs on every node, so that only the model's answers need travel."""
    # NumPy promises never to change RandomState's stream, and makes no such promise for Generator.
    white = np.random.RandomState(seed).standard_normal((count, len(mean))).astype(np.float32)
    return mean + white @ np.triu(factor)


def targets(answers: Floats, error: float, random: np.random.Generator) -> Floats:
    """One target for each row of a model's answers.

    A lone prediction gets the standard `error` as noise, as in the slides. That would collapse a band, so a band
    gives a draw from a distribution with its three quantiles, whose tails make up its mean.
    """
    if answers.shape[1] == 1:
        return answers[:, 0] + error * random.standard_normal(len(answers), np.float32)
    low, median, high = np.sort(answers[:, 1:], axis=1).T
    knots = np.stack([1.5 * low - 0.5 * median, low, median, high, 1.5 * high - 0.5 * median], axis=1)
    lacking = answers[:, 0] - (knots[:, 1:] + knots[:, :-1]) @ np.diff(_LEVELS) / 2
    knots[:, 0] += np.minimum(lacking, 0) * 2 / _LEVELS[1]
    knots[:, -1] += np.maximum(lacking, 0) * 2 / _LEVELS[1]
    place = np.interp(random.random(len(answers)), _LEVELS, np.arange(len(_LEVELS)))
    rows, piece = np.arange(len(answers)), place.astype(np.int64)
    drawn: Floats = knots[rows, piece] + (place - piece) * (knots[rows, piece + 1] - knots[rows, piece])
    return drawn.astype(np.float32)
