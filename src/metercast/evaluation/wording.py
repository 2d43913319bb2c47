"""Figures, counts and times as people read them."""

import math
from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl

METHOD_NAMES = {"last_week": "last week", "mean_7d": "7-day mean"}


def method_name(method: str) -> str:
    return METHOD_NAMES.get(method, method)


def figure(value: float | None) -> str:
    """Four significant digits, in any unit.

    >>> [figure(value) for value in (0.21, 1234.56, 52340.2, None)]
    ['0.2100', '1,235', '52,340', '-']
    """
    if value is None:
        return "-"
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value:.4g}"
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if value < 1000 else figure(value)


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def band_name(levels: Sequence[float]) -> str:
    return f"{(levels[-1] - levels[0]) * 100:.4g}% interval"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def local_time(moment: datetime, timezone: str | None) -> str:
    if moment.tzinfo and timezone:
        moment = moment.astimezone(ZoneInfo(timezone))
    return f"{moment:%Y-%m-%d %H:%M %Z}".strip()


def on_local_clock(stamps: pl.Series, timezone: str | None) -> pl.Series:
    """For the axis of a chart, which knows nothing of zones."""
    return (stamps.dt.convert_time_zone(timezone) if timezone else stamps).dt.replace_time_zone(None)
