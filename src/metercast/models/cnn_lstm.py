"""Kim, Lee and Youn's forecaster: 36 readings in, the next one out.

It reaches further by feeding its forecasts back in, for one day, and repeats that day beyond. Its band starts as the
meter's recent spread, which calibration then stretches for each lead.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute import Adam, Loss, Squared
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.layers import Floats
from metercast.fleet.view import WINDOW_DAYS, View
from metercast.models.model import Bands, Instances, Run

LOOK_BACK = CNN_LSTM.input_shape[0]
_LONGEST_GAP = 4  # readings
_SCALE_DAYS = 3
_LARGEST = 10  # in spreads from the meter's level; a spike teaches no more than this


def fill_gaps(windows: Floats) -> Floats:
    """Fill each row's short gaps by quadratic interpolation, held between the readings on either side.

    The parabola passes through those two and the next reading outward, or is a line if there is none. A gap that is
    long, or open at either end of its row, stays NaN. So nothing outside a row can leak into it.

    >>> fill_gaps(np.float32([[0, 1, np.nan, 9, np.nan]]))
    array([[ 0.,  1.,  4.,  9., nan]], dtype=float32)
    """
    known, width = ~np.isnan(windows), windows.shape[1]
    if known.all():
        return windows
    before = np.maximum.accumulate(np.where(known, np.arange(width), -width), axis=1)
    after = np.minimum.accumulate(np.where(known, np.arange(width), 2 * width)[:, ::-1], axis=1)[:, ::-1]
    row, at = np.nonzero(~known & (before >= 0) & (after < width) & (after - before <= _LONGEST_GAP + 1))
    left, right = before[row, at], after[row, at]
    filled = np.pad(windows, ((0, 0), (0, 1)), constant_values=np.nan)  # one step off either end reads NaN
    first, last = filled[row, left], filled[row, right]
    slope = (last - first) / (right - left)
    bend_before = (slope - (first - filled[row, left - 1])) / (right - left + 1)
    bend_after = ((filled[row, right + 1] - last) - slope) / (right - left + 1)
    bend = np.nan_to_num(np.where(np.isnan(bend_before), bend_after, bend_before))
    curve = first + (at - left) * (slope + bend * (at - right))
    filled[row, at] = np.clip(curve, np.minimum(first, last), np.maximum(first, last))
    return filled[:, :width]


class _Scale(NamedTuple):
    """Each meter's recent level and spread, as columns. Scaling by them lets one network serve unlike meters."""

    level: Floats
    spread: Floats
    lowest: Floats
    highest: Floats
    doubt: Floats  # widens the band of a meter with few readings

    @classmethod
    def of(cls, view: View) -> "_Scale":
        count = max(LOOK_BACK, _SCALE_DAYS * view.history.per_day)
        readings = _readings(view, np.arange(-count, 0)[None]).astype(np.float64)
        known = np.isfinite(readings).sum(axis=1, keepdims=True, dtype=np.float32)
        readings[known[:, 0] == 0] = 0
        level, deviation, lowest, highest = (
            statistic(readings, axis=1, keepdims=True).astype(np.float32)
            for statistic in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)
        )
        doubt = np.where(level, np.abs(level), 1) / known.clip(min=1) ** 2
        return cls(level, deviation + 0.05 * np.abs(level), lowest, highest, doubt)

    def apply(self, values: Floats) -> Floats:
        """Scaled values. A gap that was too long to fill reads as the level."""
        limit = _LARGEST * self.spread
        scaled: Floats = np.clip(np.nan_to_num(values - self.level), -limit, limit) / np.where(limit, self.spread, 1)
        return scaled


def _readings(view: View, leads: NDArray[np.int64]) -> Floats:
    # With daily readings, the look-back is longer than the view.
    earliest = -WINDOW_DAYS * view.history.per_day
    return np.where(leads < earliest, np.nan, view.readings(leads.clip(min=earliest)))


class CnnLstm:
    architecture = CNN_LSTM
    loss: Loss = (Squared(),)
    adam = Adam(1e-3, clip=1.0, average=0.1)
    batch = 32

    def initial_weights(self, seed: int) -> Floats:
        return CNN_LSTM.initial_weights(seed)

    def forecast(self, view: View, leads: NDArray[np.int64], run: Run) -> Bands:
        return _roll_forward(view, leads, _Scale.of(view), run)

    def review(self, view: View, leads: NDArray[np.int64], targets: Floats, run: Run) -> tuple[Bands, Instances]:
        """An instance is a target and the true readings just before it. Only those inputs are ever filled."""
        scale, wanted = _Scale.of(view), leads >= 0
        pairs = np.nonzero(wanted)[0]
        windows = _readings(view, (leads[..., None] + np.arange(-LOOK_BACK, 0)).reshape(len(leads), -1))
        own_scale = _Scale(*(column[pairs] for column in scale))
        x = own_scale.apply(fill_gaps(windows.reshape(*leads.shape, LOOK_BACK)[wanted]))
        y = own_scale.apply(targets[:, None])[:, 0]
        return _roll_forward(view, leads, scale, run), Instances(x[..., None], y, view.rows[pairs])


def _roll_forward(view: View, leads: NDArray[np.int64], scale: _Scale, run: Run) -> Bands:
    steps = np.where(leads >= 0, leads % view.history.per_day, -1)
    furthest = steps.max(axis=1)
    path = np.zeros((len(leads), LOOK_BACK + furthest.max(initial=0) + 1), np.float32)
    path[:, :LOOK_BACK] = scale.apply(fill_gaps(_readings(view, np.arange(-LOOK_BACK, 0)[None])))
    # Fed its own output, a network can run away, so it is held to the range that the meter has lately had.
    lowest, highest = scale.apply(scale.lowest)[:, 0], scale.apply(scale.highest)[:, 0]
    for step in range(furthest.max(initial=-1) + 1):
        active = np.flatnonzero(furthest >= step)
        following = run(path[active, step : step + LOOK_BACK, None])[:, 0]
        path[active, LOOK_BACK + step] = following.clip(lowest[active], highest[active])
    pairs, columns = np.nonzero(leads >= 0)
    middle = scale.level[pairs] + scale.spread[pairs] * path[pairs, LOOK_BACK + steps[pairs, columns], None]
    values = middle + (scale.spread + scale.doubt)[pairs] * np.array([0, -1, 0, 1], np.float32)
    floor = np.where(scale.lowest[pairs, 0] < 0, np.float32(-np.inf), np.float32(0))
    return Bands(values, floor, np.full_like(floor, np.inf))
