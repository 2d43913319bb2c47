"""What a model may see of the fleet."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.fleet.history import History
from metercast.fleet.timeline import Timeline

WINDOW_DAYS = 35  # a model looks this far back from its origin
AHEAD_DAYS = 14  # and this far ahead: the longest horizon, from readings that are a week old


class View(NamedTuple):
    """Pairs of a meter and an origin, the position after its last usable reading. Leads count from there, from 0."""

    history: History
    timeline: Timeline
    rows: NDArray[np.int64]
    origins: NDArray[np.int64]
    stations: NDArray[np.int64]
    weather: NDArray[np.float32]  # by station, covariate and position

    def readings(self, leads: NDArray[np.int64]) -> NDArray[np.float32]:
        """Each pair's readings at its row of `leads`, with NaN in gaps. Negative leads lie before the origin."""
        return self.history.read(self.rows[:, None], self.timeline.slots[self.origins[:, None] + leads])

    def leads_to(self, clock_slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """The leads that reach `clock_slots`. Beyond AHEAD_DAYS, they reach the same time of an earlier week."""
        leads: NDArray[np.int64] = np.maximum(clock_slots - (self.timeline.first_clock_slot + self.origins)[:, None], 0)
        week, furthest = 7 * self.history.per_day, AHEAD_DAYS * self.history.per_day
        if leads[:, -1].max() < furthest:
            return leads
        return np.where(leads < furthest, leads, furthest - week + (leads - furthest) % week)
