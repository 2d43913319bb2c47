"""Lengths of time as people write them."""

import re
from datetime import timedelta

from metercast.errors import InputError

MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

_UNITS = {
    "w": (timedelta(weeks=1), "weeks?"),
    "d": (DAY, "days?"),
    "h": (HOUR, "hrs?|hours?"),
    "m": (MINUTE, "mins?|minutes?"),
    "s": (timedelta(seconds=1), "secs?|seconds?"),
}
_PART = r"(\d{1,7}(?:\.\d+)?)\s*([a-z]+)\s*"


def parse_duration(duration: str | timedelta) -> timedelta:
    """Read a duration such as ``30m``, ``24h``, ``7d`` or ``1h30m``.

    >>> parse_duration("1h30m").total_seconds()
    5400.0
    """
    if isinstance(duration, timedelta):
        return duration
    text = str(duration).strip().lower()
    if text == "0":
        return timedelta()
    parts = [(float(count), _unit(word)) for count, word in re.findall(_PART, text)]
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", text) or not all(unit for _, unit in parts):
        raise InputError(f"{duration!r} is not a duration; write a number and a unit, such as 30m, 24h or 7d")
    return sum((count * unit for count, unit in parts), timedelta())


def parse_interval(interval: str | timedelta) -> timedelta:
    """Read the length of a metering interval, which is whole minutes that divide a day."""
    length = parse_duration(interval)
    if not is_interval(length):
        raise InputError(
            f"an interval of {format_duration(length)} cannot be used; "
            "give whole minutes from 1m to 1d that divide a day, such as 15m or 1h"
        )
    return length


def is_interval(length: timedelta) -> bool:
    return length >= MINUTE and not length % MINUTE and not DAY % length


def format_duration(length: timedelta) -> str:
    """Write a duration in the largest unit that fits it exactly.

    >>> format_duration(timedelta(minutes=90))
    '90m'
    """
    for symbol in "dhm":
        if length and not length % _UNITS[symbol][0]:
            return f"{length // _UNITS[symbol][0]}{symbol}"
    return f"{length.total_seconds():g}s"


def _unit(word: str) -> timedelta:
    matches = (unit for symbol, (unit, names) in _UNITS.items() if re.fullmatch(f"{symbol}|{names}", word))
    return next(matches, timedelta())
