"""The fleet's time axis: intervals are numbered as slots, in real time and on the local clock."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

MICROSECOND = timedelta(microseconds=1)
HOUR = timedelta(hours=1) // MICROSECOND
DAY = 24 * HOUR
_EPOCH = datetime(1970, 1, 1)


def microseconds(moment: datetime) -> int:
    return (moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)) // MICROSECOND


def _on_clock(times: NDArray[np.int64], timezone: str | None) -> NDArray[np.int64]:
    if timezone in (None, "UTC"):
        return times
    local = pl.Series(times).cast(pl.Datetime("us", timezone)).dt.replace_time_zone(None)
    return local.to_physical().to_numpy()


@dataclass(frozen=True)
class Grid:
    """Slot `s` starts at `phase + s * interval`, in microseconds since 1970."""

    interval: int
    phase: int
    timezone: str | None
    zoned: bool  # stamps are instants, not naive
    follows_clock: bool  # long intervals start at fixed local times, so a day may last 23 or 25 hours

    @classmethod
    def through(cls, times: NDArray[np.int64], interval: timedelta, timezone: str | None, zoned: bool) -> Self:
        """The grid that most of `times` lie on."""
        step = interval // MICROSECOND
        follows_clock = step > HOUR and bool(np.mean(_on_clock(times, timezone) % step == 0) >= 0.5)
        phases, counts = np.unique(times % step, return_counts=True)
        return cls(step, 0 if follows_clock else int(phases[counts.argmax()]), timezone, zoned, follows_clock)

    @property
    def per_day(self) -> int:
        return DAY // self.interval

    @property
    def dtype(self) -> pl.Datetime:
        return pl.Datetime("us", "UTC" if self.zoned else None)

    def slots(self, times: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The slot of each time, and whether the time is that slot's start."""
        # A clock change shifts the stamps of long intervals by an hour.
        slack = HOUR if self.interval > HOUR else 0
        shifted = (_on_clock(times, self.timezone) if self.follows_clock else times) + (slack - self.phase)
        slots = shifted // self.interval
        past = shifted - slots * self.interval
        return slots, (past <= 2 * slack) & (past % HOUR == 0) if slack else past == 0

    def slot(self, time: int) -> int:
        """The slot that `time` falls in."""
        slot = int(self.slots(np.array([time]))[0][0])
        return slot - int(self.starts(np.array([slot]))[0] > time)

    def starts(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        times = slots * self.interval + self.phase
        if not self.follows_clock:
            return times
        local = pl.Series(times).cast(pl.Datetime("us"))
        exact, hour_on = (
            stamps.dt.replace_time_zone(self.timezone, ambiguous="earliest", non_existent="null").to_physical()
            for stamps in (local, local + timedelta(hours=1))
        )
        return exact.fill_null(hour_on).fill_null(strategy="backward").to_numpy()

    def stamps(self, slots: NDArray[np.int64]) -> pl.Series:
        return pl.Series(self.starts(slots)).cast(self.dtype)

    def moment(self, slot: int) -> datetime:
        naive = _EPOCH + int(self.starts(np.array([slot]))[0]) * MICROSECOND
        return naive.replace(tzinfo=UTC) if self.zoned else naive

    def clock_slots(self, first: int, end: int) -> NDArray[np.int64]:
        """Slots `first` to `end` numbered by the local clock, which stands still through a repeated hour."""
        slots = np.arange(first - self.per_day, end)
        if self.interval <= HOUR:
            slots = np.maximum.accumulate(_on_clock(self.starts(slots), self.timezone) // self.interval)
        elif not self.follows_clock:
            # Daylight saving is less than a slot, so one offset serves the whole year.
            winter = np.array([microseconds(datetime(2020, 1, 1))])
            offset = int((_on_clock(winter, self.timezone) - winter)[0])
            slots = slots + (self.phase + offset + self.interval // 2) // self.interval
        return slots[self.per_day :]
