"""Watches the loss on new instances, measured before they are trained on, for drift (Kim, Lee and Youn, Eq. 11)."""

import math
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

_WINDOW = 3  # periods in the windowed loss: the paper's k
_USUAL = 56  # periods before the window, whose median is the usual loss
_FEWEST_USUAL = 7  # with daily periods, every weekday has been seen
_EVENT_RATIO = 1.3
_EVENT_SPREADS = 4.0  # in median absolute deviations of the log loss


@dataclass(frozen=True)
class DriftEvent:
    """A spell in which the loss stayed well above its usual level. Times are in seconds, on the caller's clock."""

    start: float
    end: float | None  # None while it lasts
    peak: float  # the highest windowed loss, over the usual one


class DriftMonitor:
    """Keeps the mean loss of each recent period, and compares the newest few with the rest."""

    _KEPT_EVENTS = 100

    def __init__(self, period: float) -> None:
        self._period = period
        self._losses: list[float] = []
        self._total, self._count, self._seconds = 0.0, 0, 0.0
        self.ratio = 1.0
        """The windowed loss over the usual one. Never below 1: a good spell is no reason to learn less."""
        self.events: list[DriftEvent] = []

    @property
    def usual(self) -> float:
        return median(self._losses) if self._losses else 0.0

    def observe(self, total: float, count: int, now: float, seconds: float) -> None:
        """Add the summed loss of ``count`` instances that came in the ``seconds`` before ``now``."""
        self._total += total
        self._count += count
        self._seconds += seconds
        # The margin lets a day that the clocks cut short count as a day.
        if self._count and self._seconds >= 0.9 * self._period:
            self._losses = [*self._losses[1 - _USUAL - _WINDOW :], self._total / self._count]
            self._total, self._count, self._seconds = 0.0, 0, 0.0
            self._judge(now)

    def _judge(self, now: float) -> None:
        earlier, window = self._losses[:-_WINDOW], self._losses[-_WINDOW:]
        usual = median(earlier) if len(earlier) >= _FEWEST_USUAL else 0.0
        if usual <= 0:
            self.ratio = 1.0
            return
        # The median, where the paper has the mean: one odd period must not get the hardest training.
        self.ratio = level = max(1.0, median(window) / usual)
        if self.events and (event := self.events[-1]).end is None:
            end = now if level < math.sqrt(_EVENT_RATIO) else None
            self.events[-1] = replace(event, end=end, peak=max(event.peak, level))
        elif level > _EVENT_RATIO and math.log(level) > _EVENT_SPREADS * _spread(earlier, usual):
            self.events = [*self.events[1 - self._KEPT_EVENTS :], DriftEvent(now, None, level)]

    def state(self) -> dict[str, Any]:
        return {
            "losses": self._losses,
            "open": [self._total, self._count, self._seconds],
            "ratio": self.ratio,
            "events": [[event.start, event.end, event.peak] for event in self.events],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._losses = list(state["losses"])
        self._total, self._count, self._seconds = state["open"]
        self.ratio = state["ratio"]
        self.events = [DriftEvent(*event) for event in state["events"]]


def _spread(losses: list[float], usual: float) -> float:
    return median(abs(math.log(loss / usual)) if loss > 0 else math.inf for loss in losses)
