"""Forecasts another node's meters from their profiles, and from any readings that have come since it failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import Floats
from metercast.fleet.calendar import WEEKDAY
from metercast.fleet.fleet import Fleet
from metercast.fleet.history import NEVER, History
from metercast.fleet.view import WINDOW_DAYS, View
from metercast.models.calibration import Calibration, Rates
from metercast.models.model import LOW, MEAN, MEDIAN, Bands, Model, Run
from metercast.resilience.profiles import ABSENT, BAND_STEP, MATURE, PERSISTENCE, Profiles, bins_of, sizes_of

_METERS_AT_ONCE = 128
_YOUNG_DAYS = 2  # of fresh readings, which tell more of a young meter than its size does
_YOUNG_SPREAD = 0.6  # of its size
_YOUNG_BAND = (-1.25, -0.3, 1.8)
_FEWEST_PEERS, _MOST_PEERS = 5, 1000  # meters behind the fleet's shape
_NOISE = 0.7  # of a spread; normal noise of the full spread gives a wider band than skewed load does
_HALF_TRUST_DAYS = 1  # of fresh readings, at which the model's band counts as much as the profile's


def fleet_shape(profiles: Profiles) -> Floats:
    """What a young meter borrows: the mean profile of mature consumers, each over its level. Flat, if they are few."""
    profiles = profiles[:: len(profiles) // _MOST_PEERS + 1]
    means = profiles["mean"][(profiles["age"] == MATURE) & (profiles["sign"] > 0)].astype(np.float32)
    means = means[means.sum(axis=(1, 2)) > 0]
    if len(means) < _FEWEST_PEERS:
        return np.ones(means.shape[1:], np.float32)
    shape: Floats = (means / means.mean(axis=(1, 2), keepdims=True)).mean(axis=0)
    return shape


@dataclass
class StandIn:
    """`fleet` holds the fresh readings, and `shape` is from `fleet_shape`.

    Without fresh readings, a meter's profile is its forecast. With them, the enhanced model forecasts as the owner
    would, from a history in which mock readings drawn around the profile fill whatever the stand-in was not sent.
    """

    fleet: Fleet
    shape: Floats
    model: Model
    run: Run
    stretch: tuple[float, float] = (1, 1)  # of each side of the model's band, as the owner measured it

    def forecast(
        self, profiles: Profiles, rows: NDArray[np.int64], first: int, count: int, levels: Sequence[float]
    ) -> Floats:
        """The mean and each level, by meter and lead, for `count` slots from `first` on. `rows` are in `fleet`."""
        fleet, calibration = self.fleet, Calibration(Rates(0, 0, 0))
        calibration.reserve(1)
        values, reaches = np.empty((1 + len(levels), len(rows), count), np.float32), calibration.reaches(levels)
        clock_slots, ends = fleet.grid.clock_slots(first, first + count), fleet.history.ends_by(rows, first)
        origins = np.where(ends == NEVER, first, ends)
        for kind in (ends == NEVER, ends != NEVER):
            some = np.flatnonzero(kind)
            for part in fleet.parts(origins[some], _METERS_AT_ONCE, origins[some]):
                which = some[part]
                view = fleet.view(rows[which], origins[which])
                bands = self._bands(profiles[which], view, view.leads_to(clock_slots), fresh=ends[which[0]] != NEVER)
                zeros = np.zeros(len(bands.floor), np.int64)
                values[:, which] = calibration.apply(bands, zeros, zeros, reaches).reshape(-1, len(which), count)
        return values

    def _bands(self, profiles: Profiles, view: View, leads: NDArray[np.int64], fresh: bool) -> Bands:
        mean, spread, band = self._typical(profiles, view, leads)
        values = mean[..., None] + spread[..., None] * np.pad(band, ((0, 0), (1, 0)))[:, None]
        sign = np.repeat(profiles["sign"], leads.shape[1])
        floor, ceiling = (np.where(side * sign < 0, 0, side * np.inf).astype(np.float32) for side in (-1, 1))
        if not fresh:
            return Bands(values.reshape(-1, 4), floor, ceiling)
        mocked, days = self._with_mock_history(profiles, view)
        bands = self.model.forecast(mocked, leads, self.run)
        own = bands.values.reshape(values.shape)
        own[..., LOW:] = np.sort(own[..., LOW:], axis=2)
        sides = np.array([self.stretch[0], 1, self.stretch[1]], np.float32)
        own[..., LOW:] = own[..., MEDIAN, None] + (own[..., LOW:] - own[..., MEDIAN, None]) * sides
        # Mock readings are tamer than real ones, so the band starts as the profile's, drawn to the model's mean.
        trust = np.where(_needs_mock(profiles, days), days / (days + _HALF_TRUST_DAYS), 1)[:, None, None]
        shift = own[..., MEAN] - mean
        values += np.stack([shift, np.minimum(shift, shift / 3), shift, np.maximum(shift, shift / 3)], axis=2)
        blend = (values + trust * (own - values)).astype(np.float32)
        return Bands(blend.reshape(-1, 4), bands.floor, bands.ceiling)

    def _typical(self, profiles: Profiles, view: View, leads: NDArray[np.int64]) -> tuple[Floats, Floats, Floats]:
        """Each meter's usual value and spread at `leads`, and its band in spreads."""
        positions, sizes = view.origins[:, None] + leads, sizes_of(profiles)[:, :, None, None]
        mean, spread = profiles["mean"] * sizes[:, 0] / 127, profiles["spread"] * sizes[:, 1] / 127
        band, young = profiles["band"] * np.float32(BAND_STEP), profiles["age"] != MATURE
        if young.any():
            sign = profiles["sign"][young]
            mean[young] = sizes[young, 0] * sign[:, None, None] * np.where(sign[:, None, None] > 0, self.shape, 1)
            spread[young] = np.where(mean[young], _YOUNG_SPREAD * np.abs(mean[young]), sizes[young, 0])
            band[young] = np.where(sign[:, None] < 0, np.negative(_YOUNG_BAND[::-1]), _YOUNG_BAND)
        off = (view.timeline.days[WEEKDAY, positions] >= 5).astype(np.int64)
        bins = bins_of(view.timeline.first_clock_slot + positions, view.history.per_day)
        cells = np.arange(len(profiles))[:, None], off, bins
        return mean[cells], spread[cells], band

    def _with_mock_history(self, profiles: Profiles, view: View) -> tuple[View, Floats]:
        """The view with every gap filled from the profile, and how many days of real readings each meter has in it."""
        per_day, count = view.history.per_day, len(profiles)
        leads = np.arange(-WINDOW_DAYS * per_day, 0)[None]
        real, (mean, spread, _) = view.readings(leads), self._typical(profiles, view, leads)
        known = np.isfinite(real)
        mock = mean + _NOISE * spread * _noise(per_day)[profiles["persistence"] % len(PERSISTENCE)]
        sign = profiles["sign"][:, None]
        mock = np.where(mock * sign < 0, 0, mock)
        days = (known.sum(axis=1) / per_day).astype(np.float32)
        history, slots = History(per_day), view.timeline.slots[view.origins[:, None] + leads]
        history.reserve(count)
        filled = np.where(known | ~_needs_mock(profiles, days)[:, None], real, mock)
        history.values[np.arange(count)[:, None], slots % history.values.shape[1]] = filled
        history.newest[:] = slots[:, -1]
        return view._replace(history=history, rows=np.arange(count)), days


def _needs_mock(profiles: Profiles, fresh_days: Floats) -> NDArray[np.bool_]:
    needs: NDArray[np.bool_] = (profiles["age"] == MATURE) | ((profiles["age"] != ABSENT) & (fresh_days < _YOUNG_DAYS))
    return needs


@cache
def _noise(per_day: int) -> Floats:
    """A window of noise for each persistence, with a mean size of 1.

    A model must see how much a meter varies, but should not take the noise for news. So each day is undone two days
    later, which keeps the mock history's average on the profile, and the last day is left quiet.
    """
    fours = -(-WINDOW_DAYS // 4)
    noise = np.random.default_rng(0).standard_normal((fours * 2 * per_day, len(PERSISTENCE)))
    for step in range(1, len(noise)):
        noise[step] = PERSISTENCE * noise[step - 1] + np.sqrt(1 - PERSISTENCE**2) * noise[step]
    pairs = (noise / np.abs(noise).mean(axis=0)).T.reshape(len(PERSISTENCE), fours, 1, 2 * per_day)
    days = np.concatenate([pairs, -pairs], axis=2).reshape(len(PERSISTENCE), -1)
    return np.pad(days[:, -(WINDOW_DAYS - 1) * per_day :], ((0, 0), (0, per_day))).astype(np.float32)
