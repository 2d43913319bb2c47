"""Keeps intervals honest by adaptive conformal inference (Gibbs and Candès, 2021).

Each side of a band is stretched when it misses more often than it should, and shrunk when less. The
fleet has a stretch for each level and lead group; each series adds its own, for each side and lead group.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.compute.layers import Floats
from metercast.fleet.roster import grown
from metercast.models.model import HIGH, LOW, MEAN, MEDIAN, Bands

LEAD_GROUP_HOURS = (1, 4, 12, 24, 72)  # where each group but the last ends
LEAD_GROUPS = len(LEAD_GROUP_HOURS) + 1
TAILS = np.array([0.3, 0.1, 0.03, 0.01, 0.002])  # the share beyond each tracked level, on either side
_BAND = 1  # the tail that a model's own band aims at
_NORMAL = NormalDist()
_SCORES = np.array([0, *(-_NORMAL.inv_cdf(tail) for tail in TAILS)])


class Rates(NamedTuple):
    """The change in a stretch's logarithm after a day on which everything was missed."""

    shared: float
    own: float
    limit: float  # of the logarithm of a series' own stretch


def lead_groups(leads: NDArray[np.int64], per_day: int) -> NDArray[np.int64]:
    return np.searchsorted(np.array(LEAD_GROUP_HOURS) * per_day / 24, leads, "right")


class Calibration:
    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        # Logarithms, by lead group, side and tail. Load has heavier tails than a normal distribution.
        self.shared = np.tile(np.log(_SCORES[1:] / _SCORES[1 + _BAND]) * 1.25, (LEAD_GROUPS, 2, 1))
        self.own = np.zeros((0, LEAD_GROUPS, 2), np.float32)

    def reserve(self, series: int) -> None:
        self.own = grown(self.own, series, 0)

    def reaches(self, levels: Sequence[float]) -> NDArray[np.float64]:
        """By lead group, how far each level lies from the median, in widths of its side of the band."""
        scores = np.array([_NORMAL.inv_cdf(level) for level in levels])
        reach = np.pad(np.maximum.accumulate(np.exp(self.shared), axis=2), ((0, 0), (0, 0), (1, 0)))
        knots = np.concatenate([-_SCORES[:0:-1], _SCORES])
        return np.array([np.interp(scores, knots, np.concatenate([-low[:0:-1], high])) for low, high in reach])

    def apply(
        self, bands: Bands, rows: NDArray[np.int64], groups: NDArray[np.int64], reaches: NDArray[np.float64]
    ) -> Floats:
        """The mean, then each level of `reaches`, for forecasts of series `rows` in lead groups `groups`."""
        out = np.empty((1 + reaches.shape[1], len(rows)), np.float32)
        _apply(*bands, rows, groups, self.own, reaches, out)
        return out

    def learn(self, bands: Bands, rows: NDArray[np.int64], groups: NDArray[np.int64], targets: Floats) -> None:
        """Adjust to one day's forecasts. A forecast pinned to one value, like PV at night, says nothing."""
        levels = self.apply(bands, rows, groups, np.exp(self.shared).reshape(LEAD_GROUPS, -1) * _SIDES)[1:]
        series, cells = np.unique(rows, return_inverse=True)
        own, shared = np.zeros((len(series), LEAD_GROUPS, 3)), np.zeros((LEAD_GROUPS, 1 + len(_SIDES)))
        _count_misses(levels, targets, cells, groups, own, shared)
        rates = self._rates
        count = shared[:, :1, None]
        excess = (shared[:, 1:].reshape(self.shared.shape) - count * TAILS) / (count + 20)
        # Rare misses carry more news each.
        self.shared = np.clip(self.shared + rates.shared * np.sqrt(TAILS[_BAND] / TAILS) * excess, -3, 4)
        excess = (own[..., 1:] - own[..., :1] * TAILS[_BAND]) / (own[..., :1] + 10)
        self.own[series] = np.clip(self.own[series] + rates.own * excess, -rates.limit, rates.limit)


_SIDES = np.repeat([-1, 1], len(TAILS))


@kernel
def _apply(
    values: Floats,
    floor: Floats,
    ceiling: Floats,
    rows: NDArray[np.int64],
    groups: NDArray[np.int64],
    own: Floats,
    reaches: NDArray[np.float64],
    out: Floats,
) -> None:
    row, group, stretch_low, stretch_high = -1, -1, 1.0, 1.0
    for i in range(len(rows)):
        if rows[i] != row or groups[i] != group:
            row, group = rows[i], groups[i]
            stretch_low, stretch_high = np.exp(own[row, group, 0]), np.exp(own[row, group, 1])
        a, b, c = values[i, LOW], values[i, MEDIAN], values[i, HIGH]
        low, median, high = min(a, b, c), max(min(a, b), min(max(a, b), c)), max(a, b, c)
        # A side of no width could never be stretched.
        below, above = max(median - low, 0.02 * (high - low)), max(high - median, 0.02 * (high - low))
        out[0, i] = min(max(values[i, MEAN], floor[i]), ceiling[i])
        for level in range(reaches.shape[1]):
            reach = reaches[group, level]
            value = median + reach * (below * stretch_low if reach < 0 else above * stretch_high)
            out[1 + level, i] = min(max(value, floor[i]), ceiling[i])


@kernel
def _count_misses(
    levels: Floats,
    targets: Floats,
    series: NDArray[np.int64],
    groups: NDArray[np.int64],
    own: NDArray[np.float64],
    shared: NDArray[np.float64],
) -> None:
    """Count forecasts, then misses, by series and lead group for the band, and by lead group for every level."""
    tails = len(levels) // 2
    for i in range(len(targets)):
        if levels[_BAND, i] < levels[tails + _BAND, i]:
            own[series[i], groups[i], 0] += 1
            shared[groups[i], 0] += 1
            for level in range(len(levels)):
                missed = targets[i] < levels[level, i] if level < tails else targets[i] > levels[level, i]
                shared[groups[i], 1 + level] += missed
                if level % tails == _BAND:
                    own[series[i], groups[i], 1 + level // tails] += missed
