"""What `metercast inspect` reports about a set of files."""

import dataclasses
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from metercast.evaluation.diagnostics import Diagnostics, diagnose
from metercast.readings import Understood, check_timezone
from metercast.readings.batch import Description, SetAside
from metercast.readings.durations import MINUTE

MOST_GAPS = 20


@dataclasses.dataclass(frozen=True)
class Gap:
    meter: str
    start: datetime
    intervals: int


@dataclasses.dataclass(frozen=True)
class Inspection:
    """The counts go by import alone. For irregular samples they count samples, and there is no interval."""

    meters: int
    interval_minutes: int | None
    readings: int
    total_kwh: float | None
    export_kwh: float | None
    first_start: datetime | None
    last_start: datetime | None
    timezone: str | None
    missing_intervals: int | None
    longest_gaps: list[Gap]
    forecast_interval_minutes: int | None
    files: list[Description]
    set_aside: list[SetAside]
    notes: list[str]
    diagnosis: Diagnostics | None

    def as_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        diagnosis = fields.pop("diagnosis")
        return fields | {
            "longest_gaps": [dataclasses.asdict(gap) for gap in self.longest_gaps],
            "files": [dataclasses.asdict(file) for file in self.files],
            "set_aside": [
                {"file": aside.file, "reason": aside.reason, "count": aside.count, "lines": aside.line_ranges()}
                for aside in self.set_aside
            ],
            **(diagnosis.as_json() if diagnosis else {}),
        }


def summarise(understood: Understood) -> Inspection:
    stamps = _import_stamps(understood)
    time = pl.col("time")
    first, last = stamps.select(first=time.min(), last=time.max()).row(0)
    timezone = understood.timezone or ("UTC" if first and first.tzinfo else None)
    interval = None if understood.irregular else understood.interval
    gaps = _gaps(stamps, interval) if interval else None
    longest = (
        [] if gaps is None else gaps.sort("intervals", descending=True, maintain_order=True).head(MOST_GAPS).rows()
    )
    readings = understood.readings
    return Inspection(
        meters=understood.meters,
        interval_minutes=interval // MINUTE if interval else None,
        readings=stamps.height,
        total_kwh=_rounded(understood.import_kwh),
        export_kwh=_rounded(understood.export_kwh),
        first_start=first and _local(first, timezone),
        last_start=last and _local(last, timezone),
        timezone=timezone,
        missing_intervals=None if gaps is None else int(gaps["intervals"].sum()),
        longest_gaps=[Gap(meter, _local(start, timezone), count) for meter, start, count in longest],
        forecast_interval_minutes=understood.interval // MINUTE if understood.interval and readings.height else None,
        files=understood.files,
        set_aside=understood.set_aside,
        notes=understood.notes,
        diagnosis=diagnose(readings, understood.interval, understood.timezone) if readings.height else None,
    )


def _import_stamps(understood: Understood) -> pl.DataFrame:
    """Each `meter, time` with an import value, once and in order."""
    meters = understood.series["meter"]
    stamps = understood.imports.select(meter=meters.gather(understood.imports["series"]), time="time")
    if meters.is_unique().all():
        return stamps
    # Samples without a time are all different.
    timed = stamps.drop_nulls().unique().sort("meter", "time")
    return pl.concat([timed, stamps.filter(pl.col("time").is_null())])


def _gaps(stamps: pl.DataFrame, interval: timedelta) -> pl.DataFrame:
    meter, time = pl.col("meter"), pl.col("time")
    # Rounding takes up the hour by which a day differs when the clocks change.
    steps = ((time.shift(-1) - time) / interval).round().cast(pl.Int64)
    following = stamps.select(
        "meter", start=time + interval, intervals=pl.when(meter == meter.shift(-1)).then(steps - 1)
    )
    return following.filter(pl.col("intervals") > 0)


def _local(time: datetime, timezone: str | None) -> datetime:
    return time.astimezone(check_timezone(timezone)) if timezone and time.tzinfo else time


def _rounded(kwh: float | None) -> float | None:
    return None if kwh is None else round(kwh, 6)
