"""The fleet, the model and the learner, joined: everything here is rows and slots."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute import threads
from metercast.compute.backend import open_backend
from metercast.compute.layers import Floats
from metercast.compute.simd import LANES
from metercast.fleet.fleet import Fleet
from metercast.fleet.history import ACCEPTED, NEVER, FrozenHistory
from metercast.fleet.lessons import Lessons, draw_lessons
from metercast.fleet.roster import grown
from metercast.fleet.strays import Batch
from metercast.fleet.view import View
from metercast.forecaster.scorecard import Scorecard
from metercast.forecaster.settings import BAND, Settings
from metercast.models import MODELS
from metercast.models.calibration import LEAD_GROUP_HOURS, Calibration, Rates, lead_groups
from metercast.models.experts import MOST_SERIES, Experts, Rivals
from metercast.models.groups import Groups, GroupSums
from metercast.models.model import Bands, Instances, Run
from metercast.updates import CostModel, Learner, UpdateSettings

_RATES = Rates(shared=0.1, own=0.1, limit=1.0)
_PAIRS_AT_ONCE = 128
_ROWS_AT_ONCE = 6144  # keeps a part's features in cache
_FEWEST_INSTANCES = 360  # a day; one series still offers many origins for each reading
_GROUP_CHECK_DAYS = (0, 0, 1, 0, 0, 4)  # in turn, how old the forecast is that groups are checked on


class Pace(NamedTuple):
    """Learning takes a step after each day's worth of new readings, so it needs no clock."""

    steps: int = 0
    readings: int = 0  # distinct readings accepted
    stepped_at: int = 0  # that count at the last step
    quota: int = 1
    last_slot: int = NEVER
    now: int = NEVER
    overdue: bool = False  # a step was due and its terms did not allow it


class Terms(NamedTuple):
    """What a node can afford for some readings. They are journaled together, so that its results can be repeated."""

    steps: int
    instances: int  # in each step


Step = Callable[[], Callable[[], int]]
"""Reviews the readings as they stand, and returns the training, which may run beside writes and counts instances."""

Trainer = Callable[[Step], object]
"""Runs both halves of a step, and one step only after the other."""


def train_at_once(step: Step) -> None:
    step()()


class Part(NamedTuple):
    """Calibrated forecasts of some of the meters asked for."""

    which: NDArray[np.int64]
    values: Floats  # the mean and each level, by meter and lead
    bands: Bands


class Review(NamedTuple):
    """Forecasts of readings that have since come, one row each, and what there is to learn from them."""

    bands: Bands
    rows: NDArray[np.int64]
    slots: NDArray[np.int64]
    lead_groups: NDArray[np.int64]
    targets: Floats
    instances: Instances
    rivals: Rivals

    @classmethod
    def joined(cls, reviews: Sequence["Review"]) -> "Review":
        def join(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], tuple):
                return type(parts[0])(*map(join, zip(*parts, strict=True)))
            return np.concatenate(parts)

        review: Review = join(reviews)
        return review


def _update_settings(update_time: tuple[float, float] | None) -> UpdateSettings:
    """On a device that is faster than the stored cost, the same budget buys more training."""
    usual = UpdateSettings()
    costs = [usual.cost, CostModel(*update_time)] if update_time else [usual.cost]
    return UpdateSettings(cost=max(costs, key=lambda cost: cost.samples_within(usual.budget)))


class Engine:
    def __init__(self, fleet: Fleet, settings: Settings, module: Any = None) -> None:
        self.fleet, self._seed = fleet, settings.seed
        self.model = model = MODELS[settings.model]()
        self._backend = backend = open_backend(settings.device, model.architecture, model.batch, module)
        self.learner = Learner(
            backend.learning,
            model.loss,
            model.initial_weights(settings.seed) if backend.own_weights is None else backend.own_weights,
            adam=model.adam,
            batch=model.batch,
            policy=settings.policy,
            settings=_update_settings(backend.update_time),
            seed=settings.seed,
        )
        self.calibration = Calibration(_RATES)
        # The paper's model stands alone, as it does in the paper.
        self.experts = Experts(MOST_SERIES if settings.model == "default" else 0)
        self.taught = np.empty(0, np.int64)  # each meter's first slot that no step has seen
        self.pace = Pace()
        self.scorecard = Scorecard()
        self.watermark: int | None = None
        self.frozen: FrozenHistory | None = None  # while a snapshot is being written
        self._leaders = np.empty(0, np.int64)

    def reserve(self, meters: int) -> None:
        self.calibration.reserve(meters)
        self.taught = grown(self.taught, meters, NEVER)
        self.fleet.reserve(meters)

    def find_watermark(self, written: NDArray[np.int64] | None = None) -> None:
        """Search the whole fleet, or only the last three meters among rows just written in time order."""
        rows = None if written is None else self._leaders
        for _ in range(3):
            if rows is not None and written is not None and len(written):
                rows, written = np.append(rows, written[-1]), written[written != written[-1]]
        self._leaders = self.fleet.leaders(rows)
        self.watermark = self.fleet.watermark(self._leaders)

    def restart(self, rows: NDArray[np.int64]) -> None:
        """Drop the readings of these meters."""
        self.fleet.history.erase(rows)
        self.fleet.excluded_until[rows] = self.taught[rows] = NEVER
        self.fleet.overheard = [NEVER, NEVER]
        self.experts.forget(rows)
        self.find_watermark()

    def release(self, rows: NDArray[np.int64]) -> None:
        self.restart(rows)
        self.fleet.roster.retire(rows)

    def learn(
        self,
        batch: Batch,
        counts: NDArray[np.int64],
        step: Callable[[], object],
        steps: int | None,
        progress: Callable[[int], object],
    ) -> None:
        """Store readings in time order, with up to `steps` steps as they come. Add what became of them to `counts`."""
        if frozen := self.frozen:
            frozen.keep(batch.rows, batch.slots)
        self.fleet.overhear(batch.rows, batch.slots, self._leaders)
        taken, passing = 0, False
        while len(batch.rows):
            pace, accepted = self.pace, int(counts[ACCEPTED])
            due = len(batch.rows) if passing else pace.stepped_at + pace.quota - pace.readings
            done, last_slot = self.fleet.history.write(*batch, counts, due, pace.last_slot)
            self.find_watermark(batch.rows[:done])
            self.pace = pace._replace(readings=pace.readings + int(counts[ACCEPTED]) - accepted, last_slot=last_slot)
            batch = batch.take(slice(done, None))
            if passing := len(batch.rows) > 0 and taken == steps:
                self.pace = self.pace._replace(overdue=True)
            elif len(batch.rows):
                step()
                taken += 1
            progress(done)

    def step(self, groups: Groups | None, terms: Terms | None, idle: float = 0.0) -> Callable[[], int]:
        """A `Step`. `idle` is how many seconds a stream has stood still, which counts as waiting for the policy."""
        fleet, pace, grid = self.fleet, self.pace, self.fleet.grid
        arrived, live, watermark = pace.readings - pace.stepped_at, fleet.live(), self.watermark
        if watermark is None or not live:  # every meter has been forgotten
            self.pace = pace._replace(stepped_at=pace.readings, overdue=False)
            return int
        now, seconds = max(pace.now, watermark), arrived / live * grid.interval / 1e6
        random = np.random.default_rng([self._seed, pace.steps])
        days = arrived / live / grid.per_day
        wanted = min(self.learner.room(seconds), max(2 * arrived, round(_FEWEST_INSTANCES * days)))
        lessons = draw_lessons(fleet, self.taught, min(wanted, terms.instances) if terms else wanted, random)
        size = _PAIRS_AT_ONCE if len(lessons.rows) > 2 * LANES else LANES  # even one series has work for two cores
        parts = fleet.parts(lessons.origins, size, lessons.leads[:, 0] // grid.per_day)
        reviews = threads.run(partial(self._review, lessons), parts)
        review = Review.joined(reviews) if reviews else None
        if review is not None:
            if terms is not None:
                self._score(review)
            self.calibration.learn(review.bands, review.rows, review.lead_groups, review.targets)
            self.experts.learn(fleet, review.rivals, lessons.rows)
        self.taught[:] = fleet.history.newest + 1
        self.pace = Pace(pace.steps + 1, pace.readings, pace.readings, live * grid.per_day, pace.last_slot, now)

        def train() -> int:
            if groups is not None:
                days_old = _GROUP_CHECK_DAYS[pace.steps % len(_GROUP_CHECK_DAYS)]
                self._review_groups(groups, watermark - grid.per_day - int(random.integers(grid.per_day)), days_old)
            moment = now * grid.interval / 1e6
            if review is not None:
                x, y, owners = review.instances
                self.learner.offer(x, y, fleet.roster.keys[owners], moment, seconds, arrived)
            if idle:
                self.learner.update(moment + max(idle, self.learner.settings.staleness))
            return 0 if review is None else len(review.targets)

        return train

    def _score(self, review: Review) -> None:
        reaches, near = self.calibration.reaches((0.1, 0.9)), review.lead_groups <= LEAD_GROUP_HOURS.index(24)
        forecasts = self.calibration.apply(review.bands, review.rows, review.lead_groups, reaches)
        self.scorecard.add(self.fleet.history, review.rows[near], review.slots[near], forecasts[:, near])

    def _review(self, lessons: Lessons, part: NDArray[np.int64]) -> Review:
        """Forecast readings that have just come, as if they had not, before anything learns from them."""
        view, leads = self.fleet.view(lessons.rows[part], lessons.origins[part]), lessons.leads[part]
        targets = view.readings(leads)
        slots = view.timeline.slots[view.origins[:, None] + leads]
        usable = (slots >= lessons.fresh_from[part, None]) & np.isfinite(targets)
        groups, targets, leads = (
            lead_groups(leads[usable], self.fleet.grid.per_day),
            targets[usable],
            np.where(usable, leads, -1),
        )
        bands, instances = self.model.review(view, leads, targets, self._run)
        rivals = self.experts.blend(view, leads, groups, bands, self._model_forecast, targets)
        return Review(
            bands, np.repeat(view.rows, usable.sum(axis=1)), slots[usable], groups, targets, instances, rivals
        )

    def _review_groups(self, groups: Groups, first: int, days_old: int) -> None:
        per_day = self.fleet.grid.per_day
        sums = self._sum_groups(groups, first - days_old * per_day, first, per_day, with_targets=True)
        present, bands, targets = sums.bands()
        rows, leads = np.nonzero(present)
        if len(rows):
            groups.calibration.learn(bands, rows, lead_groups(leads + days_old * per_day, per_day), targets)

    def _run(self, x: Floats) -> Floats:
        return self._backend.learning.predict(self.learner.weights, x)

    def _model_forecast(self, view: View, leads: NDArray[np.int64]) -> Bands:
        return self.model.forecast(view, leads, self._run)

    def forecast(
        self,
        rows: NDArray[np.int64],
        origins: NDArray[np.int64],
        first: int,
        count: int,
        levels: Sequence[float],
        take: Callable[[Part], object],
        run: Run | None = None,
    ) -> None:
        """Forecast `count` slots from `first` on, from each meter's readings before its origin, a part at a time."""
        clock_slots = self.fleet.grid.clock_slots(first, first + count)
        reaches = self.calibration.reaches(levels)
        run = run or partial(self._backend.forecasting(len(rows) * count), self.learner.weights)

        def work(which: NDArray[np.int64]) -> None:
            view = self.fleet.view(rows[which], origins[which])
            take(self._calibrated(view, view.leads_to(clock_slots), which, reaches, run))

        size = max(LANES, min(_PAIRS_AT_ONCE, _ROWS_AT_ONCE // count // LANES * LANES))
        threads.run(work, self.fleet.parts(origins, size, origins))

    def _calibrated(
        self, view: View, leads: NDArray[np.int64], which: NDArray[np.int64], reaches: NDArray[np.float64], run: Run
    ) -> Part:
        forecast = partial(self.model.forecast, run=run)
        bands, groups = forecast(view, leads), lead_groups(leads.ravel(), self.fleet.grid.per_day)
        self.experts.blend(view, leads, groups, bands, forecast)
        return Part(which, self.calibration.apply(bands, np.repeat(view.rows, leads.shape[1]), groups, reaches), bands)

    def forecast_groups(
        self, groups: Groups, first: int, count: int, levels: Sequence[float]
    ) -> tuple[NDArray[np.int64], Floats]:
        """The groups that have a member to forecast, and their mean and levels by group and lead."""
        present, bands, _ = self._sum_groups(groups, first, first, count, with_targets=False).bands()
        rows, leads = np.nonzero(present)
        by_lead = lead_groups(leads + max(first - (self.watermark or first), 0), self.fleet.grid.per_day)
        return rows[::count], groups.calibration.apply(bands, rows, by_lead, groups.calibration.reaches(levels))

    def _sum_groups(self, groups: Groups, issued: int, first: int, count: int, with_targets: bool) -> GroupSums:
        fleet = self.fleet
        rows, origins = fleet.known_by(fleet.roster.by_name(), issued)
        sums = GroupSums(len(groups.names), count, groups.membership(fleet.roster))
        # A few thousand meters at a time, added in a fixed order so that rounding repeats.
        for start in range(0, len(rows), 4096):
            some = slice(start, start + 4096)
            parts: list[Part] = []
            self.forecast(
                rows[some], origins[some], first, count, BAND, parts.append, self._run if with_targets else None
            )
            for which, values, bands in sorted(parts, key=lambda part: int(part.which[0])):
                members = rows[some][which]
                targets = np.zeros((len(members), count), np.float32)
                if with_targets:
                    targets = fleet.history.read(members[:, None], np.arange(first, first + count))
                sums.add(members, values, bands, targets.ravel())
        return sums
