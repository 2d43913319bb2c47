"""NEM12, the interval data of Australia's electricity market, after AEMO's Meter Data File Format Specification."""

import csv
import re
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from metercast.readings.batch import NOT_LOAD, SERIES, Batch, Description, Ledger
from metercast.readings.durations import DAY, MINUTE, is_interval
from metercast.readings.intervals import micros
from metercast.readings.numbers import parse_numbers
from metercast.readings.sources import NoReadingsError, Source
from metercast.readings.units import UNITS

# Market time is UTC+10 all year.
_MARKET_ZONE = "Australia/Brisbane"
# The first letter of a channel's suffix. The specification names flows as the grid sees them.
_FLOWS = {"E": "import", "B": "export", "N": "import"}
_DAY: dict[str, pl.DataType | type[pl.DataType]] = {
    "series": pl.UInt32,
    "line": pl.UInt32,
    "day": pl.Datetime("us"),
    "values": pl.String,
    "minutes": pl.Int64,
    "factor": pl.Float64,
}


def is_nem12(source: Source) -> bool:
    return bool(re.match(rb'\s*"?(100"?[,;]"?NEM1[23]|200"?,.*\n"?300"?,)', source.data))


@dataclass
class _Records:
    """What the records so far have said. A 200 opens a channel, a 300 is a day of it, and a 400 qualifies that day."""

    series: list[tuple[str, str | None, str, bool, bool]] = field(default_factory=list)
    days: list[tuple[int, int, datetime, str, int, float]] = field(default_factory=list)
    null_runs: list[tuple[int, int, int]] = field(
        default_factory=list
    )  # the line of a day, and its first and last slot
    units: dict[str, None] = field(default_factory=dict)
    minutes: int = 0
    factor: float = 1.0
    day_line: int = 0

    def channel(self, row: list[str]) -> None:
        self.minutes = 0
        nmi, suffix, unit, minutes = row[1], row[4].upper(), UNITS.get(row[7].lower()), int(row[8])
        if not is_interval(minutes * MINUTE):
            raise ValueError
        flow = _FLOWS.get(suffix[:1]) if unit else None
        self.series.append((nmi, flow, suffix, bool(unit and unit.power), False))
        self.minutes, self.factor = minutes, unit.factor if unit else 1.0
        if unit and flow:
            self.units[unit.name] = None

    def day(self, row: list[str], line: int) -> None:
        self.day_line = 0
        slots = DAY // (self.minutes * MINUTE)
        quality = row[2 + slots]
        if not re.fullmatch(r"[AEFNSV]\d*", quality) or re.fullmatch(r"[AEFNSV]\d*", row[1 + slots]):
            raise ValueError
        day = datetime.strptime(row[1], "%Y%m%d")
        self.days.append((len(self.series) - 1, line, day, ",".join(row[2 : 2 + slots]), self.minutes, self.factor))
        self.day_line = line
        if quality == "N":
            self.null_runs.append((line, 1, slots))

    def event(self, row: list[str]) -> None:
        if row[3] == "N":
            self.null_runs.append((self.day_line, max(int(row[1]), 1), min(int(row[2]), 1440)))


def nem12_batch(source: Source, ledger: Ledger) -> Batch:
    records = _parse(source, ledger)
    days = pl.DataFrame(records.days, schema=_DAY, orient="row")
    series = pl.DataFrame(records.series, schema=SERIES, orient="row")
    days = days.with_columns(ledger.file(source.name))
    days = ledger.without(days, series["flow"].is_null().gather(days["series"]), NOT_LOAD)
    rows = days.with_columns(pl.col("values").str.split(",")).with_columns(
        slot=pl.int_ranges(1, pl.col("values").list.len() + 1)
    )
    rows = rows.explode("values", "slot", empty_as_null=False)
    runs = pl.DataFrame(
        records.null_runs, schema={"line": pl.UInt32, "first": pl.Int64, "last": pl.Int64}, orient="row"
    )
    nulls = runs.select("line", slot=pl.int_ranges("first", pl.col("last") + 1), flagged=True).explode(
        "slot", empty_as_null=False
    )
    rows = rows.join(nulls.unique(), on=["line", "slot"], how="left", maintain_order="left").select(
        "series",
        "file",
        "line",
        "flagged",
        time=(
            pl.col("day") + pl.duration(minutes=(pl.col("slot") - 1) * pl.col("minutes"), hours=-10)
        ).dt.replace_time_zone("UTC"),
        value=parse_numbers(rows["values"], ".") * pl.col("factor"),
        length=pl.col("minutes") * micros(MINUTE),
    )
    channels = {"channel": series.drop_nulls("flow")["part"].unique().sort().to_list()}
    return Batch(
        series,
        rows,
        Description(source.name, "NEM12", channels, list(records.units)),
        timezone=_MARKET_ZONE,
        plain=True,
    )


def _parse(source: Source, ledger: Ledger) -> _Records:
    lines = source.data.decode().rstrip().split("\n")
    if "NEM13" in lines[0]:
        raise NoReadingsError(f"{source.name}: NEM13 holds only occasional readings; ask for the interval data (NEM12)")
    records, kind = _Records(), ""
    for line, cells in enumerate(csv.reader(lines, delimiter=";" if lines[0][3:4] == ";" else ","), 1):
        row = [cell.strip() for cell in cells]
        if not any(row):
            continue
        kind = row[0]
        try:
            if kind == "200":
                records.channel(row)
            elif kind == "300":
                records.day(row, line)
            elif kind == "400":
                records.event(row)
            elif kind not in ("100", "500", "900"):
                raise ValueError
        except (ValueError, IndexError, ZeroDivisionError):
            due = (
                f"a date, {1440 // records.minutes} values and a quality flag"
                if kind == "300" and records.minutes
                else ""
            )
            cause = f"the record does not hold {due}" if due else "not a valid NEM12 record here"
            ledger.misfits(source.name, pl.DataFrame({"line": [line]}), cause)
    # Some portals leave out both the opening and the closing record.
    if kind != "900" and "NEM12" in lines[0]:
        ledger.misfits(
            source.name, pl.DataFrame({"line": [len(lines)]}), "the file stops before its closing 900 record"
        )
    return records
