"""The caller's overrides of what would otherwise be worked out from a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from metercast.errors import InputError
from metercast.readings.durations import parse_interval
from metercast.readings.units import Unit, parse_unit
from metercast.readings.zones import check_timezone

Edge = Literal["start", "end"]

_CHOICES = {
    "channel": ("net", "import", "export"),
    "clock": ("local", "standard"),
    "stamps": ("start", "end"),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": ("point", "comma"),
    "layout": ("long", "wide", "day"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `read`, where each is described."""

    timezone: str | None = None
    clock: Literal["local", "standard"] | None = None
    interval: str | timedelta | None = None
    unit: str | None = None
    channel: Literal["net", "import", "export"] = "net"
    stamps: Edge | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    cumulative: bool | None = None
    layout: Literal["long", "wide", "day"] | None = None
    meter_column: str | None = None
    time_column: str | None = None
    value_column: str | Sequence[str] | None = None
    meter_id: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (given := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{name} cannot be {given!r}; use {' or '.join(choices)}")
        if self.timezone is not None:
            check_timezone(self.timezone)
        elif self.clock:
            raise InputError("--clock needs the zone of the meters; give --timezone too")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}; use a name such as utf-8 or cp1252") from None
        # A mistyped option is refused before any file is opened.
        _ = self.given_interval, self.given_unit

    @property
    def given_interval(self) -> timedelta | None:
        return None if self.interval is None else parse_interval(self.interval)

    @property
    def given_unit(self) -> Unit | None:
        return None if self.unit is None else parse_unit(self.unit)

    @property
    def value_columns(self) -> list[str]:
        return [self.value_column] if isinstance(self.value_column, str) else list(self.value_column or ())
