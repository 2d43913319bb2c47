"""What kind of day each date is: work day, weekend, holiday, bridge day or part of a holiday week."""

from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metercast.errors import InputError

if TYPE_CHECKING:
    from holidays import HolidayBase

# Rows of `Calendar.days`. WEEKDAY is 5 and 6 on the local weekend, and a holiday counts as 6.
WEEKDAY, HOLIDAY, QUIET = range(3)
_EPOCH = date(1970, 1, 1).toordinal()
_MARGIN = 7


def _public_holidays(country: str) -> "HolidayBase":
    import holidays

    code, _, subdivision = country.upper().partition("-")
    try:
        return holidays.country_holidays(code, subdiv=subdivision or None)
    except NotImplementedError:
        raise InputError(
            f"no public holidays are known for {country!r}: give an ISO 3166 code such as FR or AU-VIC"
        ) from None


class Calendar:
    def __init__(self, country: str | None) -> None:
        self._holidays = _public_holidays(country) if country else None
        self.closed: set[date] = set()

    def close(self, days: Iterable[date | str]) -> None:
        days = [days] if isinstance(days, str | date) else days
        try:
            self.closed |= {date.fromisoformat(str(day)[:10]) for day in days}
        except ValueError as error:
            raise InputError(f"a closed day is not a date ({error}); give a list of dates such as 2026-12-24") from None

    def days(self, first: int, end: int) -> NDArray[np.float32]:
        """WEEKDAY, HOLIDAY and QUIET for each day from `first` to `end`, counted from 1970."""
        numbers = np.arange(first - _MARGIN, end + _MARGIN)
        dates = [date.fromordinal(_EPOCH + number) for number in numbers.tolist()]
        public = self._holidays
        holiday = np.array([day in self.closed or (public is not None and day in public) for day in dates])
        weekend = public.weekend if public is not None else {5, 6}
        last_day_off = next((day for day in weekend if (day + 1) % 7 not in weekend), 6)
        weekday = (numbers + 3 + 6 - last_day_off) % 7
        off = holiday | (weekday >= 5)
        # People take leave on a lone work day between days off, and in weeks with holidays on both sides.
        bridge = np.roll(off, 1) & np.roll(off, -1)
        before, after = (np.any([np.roll(holiday, side * n) for n in range(1, 7)], axis=0) for side in (1, -1))
        beside = np.any([np.roll(holiday, n) for n in (-2, -1, 1, 2)], axis=0)
        quiet = ~off * np.maximum(bridge | (before & after), 0.3 * beside)
        kinds = np.stack([np.where(holiday, 6, weekday), holiday & (weekday < 5), quiet])
        return kinds[:, _MARGIN:-_MARGIN].astype(np.float32)
