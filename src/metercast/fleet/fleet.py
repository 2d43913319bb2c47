"""Everything known about the meters on one grid."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from metercast.fleet.calendar import Calendar
from metercast.fleet.grid import Grid
from metercast.fleet.history import NEVER, History
from metercast.fleet.roster import Roster, grown
from metercast.fleet.timeline import Timeline
from metercast.fleet.view import AHEAD_DAYS, WINDOW_DAYS, View
from metercast.fleet.weather import Weather

_ERA_DAYS = 256  # timelines are built an era at a time, so that a meter last heard in 1970 costs one more era
_ERAS_KEPT = 8
_LIVE_DAYS = 7


class Fleet:
    def __init__(self, grid: Grid, calendar: Calendar, weather: Weather) -> None:
        self.grid, self.calendar, self.weather = grid, calendar, weather
        self.roster = Roster()
        self.history = History(grid.per_day)
        self.excluded_until = np.empty(0, np.int64)  # the end of each meter's newest reading that was left out
        self.overheard = [NEVER, NEVER]  # where the leader stood, the last two times that a meter far behind moved on
        self._timelines: dict[tuple[int, int], Timeline] = {}

    def reserve(self, meters: int = 0) -> None:
        """Give every enrolled meter its rows, or as many meters as are about to be."""
        meters = max(meters, len(self.roster))
        self.excluded_until = grown(self.excluded_until, meters, NEVER)
        self.history.reserve(meters)

    def live(self) -> int:
        """How many meters have reported in the last week."""
        newest = self.history.newest
        heard = newest[newest != NEVER]
        if len(heard) < 3:
            return len(heard)
        return int(np.count_nonzero(heard >= np.partition(heard, -2)[-2] - _LIVE_DAYS * self.grid.per_day))

    def leaders(self, among: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
        """The three meters whose readings end last, which alone decide the watermark."""
        rows = np.arange(len(self.roster)) if among is None else np.unique(among)
        return rows if len(rows) <= 3 else rows[np.argpartition(self._ends(rows), -3)[-3:]]

    def _ends(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.maximum(self.history.newest[rows] + 1, self.excluded_until[rows])

    def overhear(self, rows: NDArray[np.int64], slots: NDArray[np.int64], leaders: NDArray[np.int64]) -> None:
        """Note whether readings in time order, not yet written, show that meters far behind still report."""
        front = int(self._ends(leaders).max(initial=NEVER))
        behind = slice(np.searchsorted(slots, front - _LIVE_DAYS * self.grid.per_day))
        newest = self.history.newest[rows[behind]]
        if front != self.overheard[1] and ((newest != NEVER) & (slots[behind] > newest)).any():
            self.overheard = [self.overheard[1], front]

    def watermark(self, leaders: NDArray[np.int64] | None = None) -> int | None:
        """The slot at which the fleet's newest readings end. A meter alone in front may just have a fast clock."""
        rows = self.leaders() if leaders is None else leaders
        ends = self._ends(rows)
        if not len(ends) or ends.max() <= NEVER + 1:
            return None
        leader = int(ends.argmax())
        front = int(ends[leader])
        ends[leader] = NEVER
        others = int(ends.max())
        if others <= NEVER + 1 or front - others <= 1:
            return front
        # It is believed when it kept reporting all the way there, and has one rival or the rest are long silent.
        lead = min(front - others, self.history.values.shape[1])
        steady = np.isfinite(self.history.read(rows[leader], np.arange(front - lead, front))).mean() > 0.5
        silence = front - max(others, self.overheard[0])  # one late delivery does not break it
        alone = np.count_nonzero(ends > NEVER + 1) == 1 or silence > _LIVE_DAYS * self.grid.per_day
        return front if steady and alone else others

    def known_by(self, rows: NDArray[np.int64], slot: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Those of `rows` that hold a reading before `slot`, and where each one's last such reading ends."""
        ends = self.history.ends_by(rows, slot)
        return rows[ends != NEVER], ends[ends != NEVER]

    def parts(self, origins: NDArray[np.int64], size: int, kinds: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        """Split indices into `origins` so that each part fits one view, keeping pairs of one kind together."""
        eras = origins // (_ERA_DAYS * self.grid.per_day)
        order = np.lexsort((kinds, eras))
        for era in np.split(order, np.flatnonzero(np.diff(eras[order])) + 1):
            for first in range(0, len(era), size):
                yield era[first : first + size]

    def view(self, rows: NDArray[np.int64], origins: NDArray[np.int64]) -> View:
        """The meters in `rows` as they stood at the slots in `origins`, which come from one of `parts`."""
        per_day = self.grid.per_day
        before, after = (WINDOW_DAYS + 1) * per_day, (AHEAD_DAYS + 3) * per_day
        first, last = int(origins.min()), int(origins.max())
        era = first - first % (_ERA_DAYS * per_day)
        key = era, len(self.calendar.closed)
        if (timeline := self._timelines.get(key)) is None:
            timeline = Timeline.over(self.grid, self.calendar, era - before, era + _ERA_DAYS * per_day + after)
            self._timelines = {**dict(list(self._timelines.items())[-_ERAS_KEPT:]), key: timeline}
        timeline = timeline.cut(first - before, last + after)
        stations, weather = self.weather.at(self.roster.keys[rows], timeline.starts, self.grid.interval)
        return View(self.history, timeline, rows, timeline.position(origins), stations, weather)
