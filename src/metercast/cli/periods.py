"""Days and periods as they are typed after --closed and --exclude."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from metercast.errors import InputError

_DAY = timedelta(days=1)
_LONGEST_CLOSURE = timedelta(days=3660)
_DAYS_FORM = "write 2024-12-25 or 2024-12-24..2025-01-01"


class Exclusion(NamedTuple):
    start: datetime
    end: datetime
    meters: list[str] | None


def closed_days(text: str) -> list[date]:
    """Dates and ranges with commas between, or the name of a file with one at the start of each line.

    >>> [day.day for day in closed_days("2024-12-24..2024-12-26, 2024-12-31")]
    [24, 25, 26, 31]
    """
    if re.fullmatch(r"[\d\s.,-]+", text) or not Path(text).is_file():
        fix = f"{_DAYS_FORM}, or name a file of them"
        return [day for part in text.split(",") for day in _days(part, "--closed", fix)]
    days = [day for line, cell in _entries(Path(text)) for day in _days(cell, f"{text}, line {line}", _DAYS_FORM)]
    if not days:
        raise InputError(f"{text} holds no date; on each line {_DAYS_FORM}")
    return days


def _entries(path: Path) -> Iterator[tuple[int, str]]:
    """The first cell of each line, or the first two as a range when both are dates."""
    from charset_normalizer import from_path

    for number, line in enumerate(str(from_path(path).best() or "").splitlines(), 1):
        first, second, *_ = (cell.strip('" \ufeff') for cell in re.split("[,;\t]", line.partition("#")[0] + ","))
        is_header = number == 1 and not re.search(r"\d", first)
        if first and not is_header:
            yield number, f"{first}..{second}" if re.fullmatch(r"\d{4}-\d\d-\d\d", second) else first


def _days(text: str, source: str, fix: str) -> list[date]:
    first, dots, last = text.partition("..")
    try:
        start, end = date.fromisoformat(first.strip()), date.fromisoformat((last if dots else first).strip())
    except ValueError:
        raise InputError(f"{source}: {text.strip()[:80]!r} is not a date or a range of dates; {fix}") from None
    if not timedelta() <= end - start <= _LONGEST_CLOSURE:
        raise InputError(f"{source}: {text.strip()} runs backwards or lasts over ten years; check both dates")
    return [start + days * _DAY for days in range((end - start).days + 1)]


def exclusion(text: str, timezone: str | None) -> Exclusion:
    """`[METER=]START..END` or one date. An end with no time of day takes in that whole day.

    >>> exclusion("007=2024-03-01..2024-03-02", None)
    Exclusion(start=datetime.datetime(2024, 3, 1, 0, 0), end=datetime.datetime(2024, 3, 3, 0, 0), meters=['007'])
    """
    from metercast.readings import parse_time

    meter, named, period = text.rpartition("=")
    first, dots, last = (part.strip() for part in period.partition(".."))
    last = last if dots else first
    try:
        start, end = datetime.fromisoformat(first), datetime.fromisoformat(last)
        end += _DAY * (len(last) <= len("2024-03-01"))
        start, end = parse_time(start, timezone), parse_time(end, timezone)
        if start < end and (meter or not named):
            return Exclusion(start, end, [meter] if meter else None)
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f"--exclude {text!r} is not a period; write 2024-03-01..2024-03-14 or METER=2024-03-01T06:00..2024-03-01T18:00"
    )
