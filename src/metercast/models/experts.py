"""Long memory for smooth series: feeders, totals and large buildings.

The model sees five weeks, too few to know a season's first cold day or a holiday. An expert is a ridge
regression with forgetting, on the calendar and the weather. The model forecasts what an expert leaves
unexplained, which gives a rival forecast, and each series learns online how to blend the rivals in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import Floats
from metercast.fleet.fleet import Fleet
from metercast.fleet.history import NEVER, History
from metercast.fleet.view import WINDOW_DAYS, View
from metercast.models import ridge
from metercast.models.calibration import LEAD_GROUPS
from metercast.models.design import drivers, harmonics
from metercast.models.model import MEAN, Bands

MOST_SERIES = 32  # each takes about 300 kB, and triples the cost of that series' forecasts
_HALF_LIVES = np.array([25.0, 180.0])  # days, one for each expert
_PENALTY_DAYS = 0.04
_SMOOTH = 0.25  # the largest change from one day to the next, over the mean reading
_YOUNGEST_DAYS = 21
_BLEND_PRIOR, _BLEND_PRIOR_DAYS, _BLEND_MEMORY = 0.25, 20.0, 0.99
_MOST_CANDIDATES = 256  # a step

Forecast = Callable[[View, NDArray[np.int64]], Bands]


@dataclass
class _Series:
    """One series' experts."""

    until: NDArray[np.int64]  # the first slot not yet fitted
    level: NDArray[np.float64]  # the readings are fitted as shares of this, less 1
    spreads: NDArray[np.float64]  # of the covariates
    gram: NDArray[np.float64]  # by expert, with the moments in one more column
    curves: NDArray[np.float64]  # the fit, by expert, driver and time of day
    blend: NDArray[np.float64]  # by lead group: the same kind of sums, of the model's errors on the rivals' shifts

    def weights(self) -> NDArray[np.float64]:
        experts, prior = len(_HALF_LIVES), _BLEND_PRIOR_DAYS
        shifts, errors = self.blend[..., :experts], self.blend[..., experts:]
        pull = prior * (1 - _BLEND_MEMORY) * np.trace(shifts, axis1=1, axis2=2)[:, None, None] + 1e-4
        fitted = np.linalg.solve(shifts + pull * np.eye(experts), errors + pull * _BLEND_PRIOR)[..., 0].clip(0)
        shares: NDArray[np.float64] = fitted / np.maximum(fitted.sum(axis=1, keepdims=True), 1)
        return shares


class Rivals(NamedTuple):
    """How the experts' forecasts differed from the model's, and how the readings did."""

    rows: NDArray[np.int64]
    groups: NDArray[np.int64]
    shifts: Floats  # by expert
    errors: Floats

    @classmethod
    def none(cls) -> Self:
        nothing = np.empty(0, np.int64)
        return cls(nothing, nothing, np.empty((0, len(_HALF_LIVES)), np.float32), np.empty(0, np.float32))


class Experts:
    def __init__(self, most: int) -> None:
        self._most = most
        self.series: dict[int, _Series] = {}  # by meter row; replaced whole, never changed in place

    def blend(
        self,
        view: View,
        leads: NDArray[np.int64],
        groups: NDArray[np.int64],
        bands: Bands,
        forecast: Forecast,
        targets: Floats | None = None,
    ) -> Rivals:
        """Move `bands`, whose rows are in lead groups `groups`, towards the experts. `forecast` runs the model."""
        held = {row: series for row, series in self.series.items() if _fits(series, view)}
        chosen = np.isin(view.rows, list(held)) if held else np.zeros(0, np.bool_)
        if not chosen.any():
            return Rivals.none()
        at = np.flatnonzero(np.repeat(chosen, np.count_nonzero(leads >= 0, axis=1)))
        theirs = view._replace(rows=view.rows[chosen], origins=view.origins[chosen], stations=view.stations[chosen])
        own, rows = bands.values[at, MEAN], np.repeat(theirs.rows, np.count_nonzero(leads[chosen] >= 0, axis=1))
        shifts = np.nan_to_num(_rival_means(held, theirs, leads[chosen], forecast) - own[:, None])
        meters, which = np.unique(rows, return_inverse=True)
        if len(meters):
            weights = np.stack([held[row].weights() for row in meters])[which, groups[at]]
            bands.values[at] += (weights * shifts).sum(axis=1, keepdims=True)
        return Rivals.none() if targets is None else Rivals(rows, groups[at], shifts, targets[at] - own)

    def learn(self, fleet: Fleet, rivals: Rivals, candidates: NDArray[np.int64]) -> None:
        """Take a step: learn the blend from how `rivals` did, fit new readings, and give places to the smoothest."""
        newest = fleet.history.newest
        rows = _smoothest(fleet, np.array(list(self.series), np.int64), candidates[:_MOST_CANDIDATES])[: self._most]
        updated = {}
        for part in fleet.parts(newest[rows] + 1, MOST_SERIES, rows):
            view = fleet.view(rows[part], newest[rows[part]] + 1)
            for pair, row in enumerate(view.rows.tolist()):
                series, spreads = self.series.get(row), _spreads(view, pair)
                if series is None or not _fits(series, view) or (np.isinf(series.spreads) > np.isinf(spreads)).any():
                    series = _started(view, pair, spreads)
                series = _fitted(series, view, pair)
                mine = rivals.rows == row
                series.blend = _blended(series, rivals.shifts[mine], rivals.errors[mine], rivals.groups[mine])
                updated[row] = series
        self.series = updated

    def forget(self, rows: NDArray[np.int64]) -> None:
        self.series = {row: series for row, series in self.series.items() if row not in rows}

    def arrays(self, kept: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        """Rows are numbered by their place among `kept`."""
        return {
            f"{np.searchsorted(kept, row)}.{name}": array
            for row, series in self.series.items()
            for name, array in vars(series).items()
        }

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        rows = {int(key.partition(".")[0]) for key in arrays}
        self.series = {row: _Series(*(arrays[f"{row}.{name}"] for name in _Series.__annotations__)) for row in rows}


def _fits(series: _Series, view: View) -> bool:
    """False once the weather has gained a covariate; the series then starts again."""
    return len(series.spreads) == len(view.weather[0])


def _smoothest(fleet: Fleet, members: NDArray[np.int64], candidates: NDArray[np.int64]) -> NDArray[np.int64]:
    """Those that are smooth enough, smoothest first. Members keep their place unless clearly outdone, or gone."""
    history, per_day = fleet.history, fleet.grid.per_day
    rows = np.union1d(members, candidates)
    member = np.isin(rows, members)
    # Eight readings a day are enough to tell.
    back = np.arange(_YOUNGEST_DAYS + 1)[:, None] * per_day + np.arange(8) * per_day // 8
    readings = history.read(rows[:, None, None], history.newest[rows, None, None] - back)
    changes = np.abs(np.diff(readings, axis=1))
    roughness = np.nansum(changes, axis=(1, 2)) / (np.nansum(np.abs(readings), axis=(1, 2)) + 1e-20) / (1 + member)
    present = history.newest[rows] > history.newest[candidates].max(initial=NEVER) - WINDOW_DAYS * per_day
    known = member | (np.isfinite(changes).mean(axis=(1, 2)) > 0.9)
    eligible = present & known & (roughness > 1e-4) & (roughness < _SMOOTH)
    return np.take(rows[eligible], np.lexsort((fleet.roster.keys[rows[eligible]], roughness[eligible])))


def _window(view: View, pair: int) -> tuple[NDArray[np.int64], Floats]:
    positions = view.origins[pair] + np.arange(-WINDOW_DAYS * view.history.per_day, 0)
    return positions, view.history.read(view.rows[pair], view.timeline.slots[positions])


def _spreads(view: View, pair: int) -> NDArray[np.float64]:
    """Each covariate's size over the last weeks, or infinity if they hold too little of it to learn from."""
    end = view.origins[pair]
    weather = view.weather[view.stations[pair], :, end - _YOUNGEST_DAYS * view.history.per_day : end]
    sizes = np.abs(np.nan_to_num(weather)).max(axis=1).astype(np.float64)
    return np.where((np.isfinite(weather).mean(axis=1) > 0.7) & (sizes > 0), sizes, np.inf)


def _started(view: View, pair: int, spreads: NDArray[np.float64]) -> _Series:
    experts, readings = len(_HALF_LIVES), _window(view, pair)[1]
    size = len(harmonics(view.history.per_day, len(spreads))[0])
    return _Series(
        np.array([NEVER]),
        np.array([np.nansum(np.abs(readings), dtype=np.float64) / np.isfinite(readings).sum().clip(1) + 1e-30]),
        spreads,
        np.zeros((experts, size, size + 1)),
        np.empty(0),
        np.zeros((LEAD_GROUPS, experts, experts + 1)),
    )


def _fitted(series: _Series, view: View, pair: int) -> _Series:
    per_day, timeline = view.history.per_day, view.timeline
    positions, readings = _window(view, pair)
    held = np.sort(readings[np.isfinite(readings)])
    held = held if len(held) else np.zeros(1, np.float32)
    # One wild reading would otherwise stay in the fit for months.
    low, high = held[len(held) // 100], held[-1 - len(held) // 100]
    targets = readings.clip(low - (high - low) / 4, high + (high - low) / 4) / series.level - 1
    fresh = (timeline.slots[positions] >= series.until) & np.isfinite(targets)
    of_driver, waves = harmonics(per_day, len(series.spreads))
    every = drivers(view, view.stations[pair], series.spreads, positions[0])
    columns = (timeline.first_clock_slot + positions[fresh]) % per_day
    rows = np.vstack([every[:, positions[fresh]][of_driver] * waves[:, columns], targets[fresh]])
    rows = rows[:, np.isfinite(rows).all(axis=0)]
    kept = 0.5 ** (rows.shape[1] / per_day / _HALF_LIVES)
    gram = series.gram * kept[:, None, None] + ridge.sums_of(rows.T) / per_day
    penalty = _PENALTY_DAYS * max(1, 24 / per_day)
    coefficients = np.stack([ridge.solve(sums, penalty) for sums in gram])[..., None]
    curves = np.add.reduceat(coefficients * waves, np.flatnonzero(np.diff(of_driver, prepend=-1)), axis=1)
    until = timeline.slots[positions[-1:]] + 1
    return _Series(until, series.level, series.spreads, gram, curves, series.blend)


def _explained(series: _Series, view: View, pairs: NDArray[np.int64]) -> Floats:
    """Each expert's fit at every position of the timeline, about the series' level, for the meter of `pairs`."""
    first = view.origins[pairs].min() - WINDOW_DAYS * view.history.per_day
    every = drivers(view, view.stations[pairs[0]], series.spreads, first)
    columns = (view.timeline.first_clock_slot + np.arange(every.shape[1])) % view.history.per_day
    fits: Floats = (np.einsum("dt,edt->et", every, series.curves[..., columns]) * series.level).astype(np.float32)
    return fits


def _rival_means(held: dict[int, _Series], view: View, leads: NDArray[np.int64], forecast: Forecast) -> Floats:
    """By lead and expert: its fit plus the model's forecast of the rest. NaN where it lacks the weather."""
    timeline, experts, per_day = view.timeline, len(_HALF_LIVES), view.history.per_day
    meters, which = np.unique(view.rows, return_inverse=True)
    explained = np.stack([_explained(held[row], view, np.flatnonzero(view.rows == row)) for row in meters])
    slots = timeline.first_slot + np.arange(len(timeline.positions))
    unexplained = view.history.read(meters[:, None], slots)[:, None] - explained[..., timeline.positions]
    history = History.holding(unexplained.reshape(-1, len(slots)), int(slots[-1]), per_day)
    rows = (which * experts + np.arange(experts)[:, None]).ravel()
    rest = View(history, timeline, rows, np.tile(view.origins, experts), np.tile(view.stations, experts), view.weather)
    means = forecast(rest, np.tile(leads, (experts, 1))).values[:, MEAN].reshape(experts, -1).T
    pair, last_week = np.nonzero(leads >= 0)[0], view.origins[:, None] - 1 - np.arange(7 * per_day)
    means += explained[which[pair], :, (view.origins[:, None] + leads)[leads >= 0]]
    means[np.isnan(explained[which[:, None], 0, last_week]).mean(axis=1)[pair] > 0.5] = np.nan
    return means


def _blended(series: _Series, shifts: Floats, errors: Floats, groups: NDArray[np.int64]) -> NDArray[np.float64]:
    both = np.column_stack([shifts, errors]) / series.level
    # As in a Huber loss, a large miss counts by its size and not by its square.
    sizes = np.abs(both).max(axis=1, initial=0)
    weights = 1 / np.maximum(sizes, np.median(sizes) + 1e-9 if len(sizes) else 1) / max(len(sizes), 1)
    by_group = (groups == np.arange(LEAD_GROUPS)[:, None]) * weights
    sums: NDArray[np.float64] = _BLEND_MEMORY * series.blend + np.einsum("gn,ni,nj->gij", by_group, both[:, :-1], both)
    return sums
