"""Days that are cut into slots, across the columns of a row or numbered down the rows."""

import re
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from metercast.errors import InputError
from metercast.readings.columns import Column
from metercast.readings.durations import DAY, HOUR
from metercast.readings.header import UNNAMED_COLUMN
from metercast.readings.options import Options
from metercast.readings.stamps import parse_clocks
from metercast.readings.timing import SLOTS_PER_DAY, slot_length
from metercast.readings.vocabulary import Label, label
from metercast.readings.zones import NAIVE, is_zoned

_CLOCK = r"\d\d?[:h.]\d\d(?::\d\d)?(?:\s?[ap]m)?|\d\d?\s?[ap]m|(?<!\d)[012]\d[0-5][05](?!\d)"
_NAMED_SLOT = re.compile(
    rf"(?:(?:1899|190\d)-\d\d-\d\d )?(?:{_CLOCK})(?:\s?(?:[-–]|to)\s?(?:{_CLOCK}))?", re.IGNORECASE
)
_NUMBERED_SLOT = re.compile(r"(\D*)(\d{1,4})(\D*)")
_SLOT_TAGS = ("period", "time", "measure", "import", "export", "generation")
_SLOT_LETTERS = ("", "h", "p", "q", "t", "v", "i")


@dataclass(frozen=True)
class Slots:
    """The columns of one quantity through a day."""

    label: Label
    columns: list[Column]
    starts: list[timedelta]
    step: timedelta
    ends: bool = False  # whether the columns are named for the ends of their slots


def find_slots(columns: list[Column], options: Options) -> list[Slots]:
    """Each set of columns whose names differ only in a time of day or a count."""
    timed: dict[str, list[tuple[Column, str]]] = {}
    numbered: dict[str, list[tuple[Column, int]]] = {}
    for column in columns:
        if clock := _NAMED_SLOT.search(column.name):
            timed.setdefault(column.name.replace(clock[0], " "), []).append((column, clock[0]))
        if number := _NUMBERED_SLOT.fullmatch(column.name):
            numbered.setdefault(f"{number[1]} {number[3]}", []).append((column, int(number[2])))
    unnamed = [column for column, _ in numbered.pop(f"{UNNAMED_COLUMN}  ", []) if column.kind == "number"]
    # Without a header, a day's worth of numbers after an id and a date are that day's.
    if unnamed and (options.layout == "day" or columns[0].name == "id"):
        numbered[""] = [(column, number) for number, column in enumerate(unnamed)]
    found = [_timed(label(name), group, options) for name, group in timed.items() if len(group) >= 4]
    found = [slots for slots in found if slots] or [
        _numbered(label(name), group, options) for name, group in numbered.items()
    ]
    return [slots for slots in found if slots and any(column.kind == "number" for column in slots.columns)]


def _timed(name: Label, group: list[tuple[Column, str]], options: Options) -> Slots | None:
    parsed = parse_clocks(pl.Series([text for _, text in group]).str.replace_all(r"^(\d\d)(\d\d)\b", "$1:$2"))
    if parsed["clock"].has_nulls():
        return None
    clocks = parsed["clock"]
    # A fall of more than the repeated hour is midnight.
    clocks += (clocks.diff() < -2 * HOUR).fill_null(False).cum_sum().cast(pl.Int64) * pl.Series([DAY])
    step = clocks.diff().drop_nulls().mode().sort()[0]
    if not step or step * len(group) < DAY / 2:
        return None
    ends = not parsed["range"].any() and (options.stamps or ("end" if clocks[0] == step else "start")) == "end"
    return Slots(name, [column for column, _ in group], (clocks - step * ends).to_list(), step, ends)


def _numbered(name: Label, group: list[tuple[Column, int]], options: Options) -> Slots | None:
    group = sorted(group, key=lambda each: each[1])
    first, count = group[0][1], len(group)
    whole_day = any(count in (slots, slots * 25 // 24) for slots in SLOTS_PER_DAY)
    # House 1 to House 24 are meters, whatever their number.
    a_slot = name.rest in _SLOT_LETTERS and name.tags <= {*_SLOT_TAGS, "start", "end"}
    if first > 1 or [number for _, number in group] != list(range(first, first + count)):
        return None
    if not whole_day or not (a_slot or options.layout == "day"):
        return None
    step = slot_length(count)
    bare = Label(name.text, name.tags, name.unit, name.part, "")
    return Slots(bare, [column for column, _ in group], [step * slot for slot in range(count)], step)


def add_clocks(rows: pl.DataFrame, name: str, timezone: str | None, ends: bool) -> pl.DataFrame:
    """Add each row's `clock` to the day in its `time`.

    On the day of a clock change, slots are either named as on the wall or just counted: 1 to 23, or 1 to 25.
    """
    clocks = rows["clock"].drop_nulls().unique().sort()
    step = min(clocks.diff().drop_nulls(), default=HOUR)
    reach = pl.col("clock") + (timedelta() if ends else min(step, HOUR))
    if is_zoned(rows["time"]):
        return rows.with_columns(pl.col("time") + pl.col("clock")).drop("clock")
    days = _survey(rows, reach, timezone)
    _check_days(days, name, timezone, step)
    counted = days.filter((pl.col("length") > DAY) & pl.col("overflows") | (pl.col("length") < DAY) & pl.col("packed"))
    time, length = pl.col("time") + pl.col("clock"), pl.lit(DAY)
    if timezone and counted.height:
        midnight = pl.col("time").replace_strict(counted["time"], counted["midnight"], default=None)
        time = pl.coalesce((midnight + pl.col("clock")).dt.replace_time_zone(None), time).alias("time")
        length = pl.col("time").replace_strict(counted["time"], counted["length"], default=DAY)
    # Slots past the end of a day only pad the row.
    padding = (reach > length) & (pl.col("value").fill_null(0) == 0) & (reach > DAY).any().or_(length < DAY)
    heading = pl.col("clock").is_null() & pl.col("value").is_null()
    return rows.filter(~(padding.fill_null(False) | heading)).with_columns(time.cast(NAIVE)).drop("clock")


def _survey(rows: pl.DataFrame, reach: pl.Expr, timezone: str | None) -> pl.DataFrame:
    """For each day, its real length and which of its slots are in use."""
    present, used = pl.col("value").is_not_null(), pl.col("value").fill_nan(0).fill_null(0) != 0
    slots = rows.group_by("time", "clock").agg(present=present.any(), used=used.any(), line=pl.col("line").min())

    def local(time: pl.Expr) -> pl.Expr:
        return time.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")

    # The middle of a slot lies inside the skipped hour, whichever edge is named.
    skipped = local(pl.col("time") + reach - timedelta(seconds=30)).is_null()
    last_hour = reach > DAY - HOUR
    return (
        slots.drop_nulls(["time", "clock"])
        .group_by("time")
        .agg(
            pl.col("line").filter(reach == reach.max()).min(),
            slots=pl.col("present").sum(),
            reach=reach.filter("present").max(),
            overflows=(pl.col("used") & (reach > DAY)).any(),
            packed=((pl.col("used") & skipped).any() & ~(pl.col("used") & last_hour).any())
            | ((pl.col("present") & skipped).any() & ~(pl.col("present") & last_hour).any()),
        )
        .with_columns(midnight=local(pl.col("time")), length=local(pl.col("time") + DAY) - local(pl.col("time")))
        .sort("time")
    )


def _check_days(days: pl.DataFrame, name: str, timezone: str | None, step: timedelta) -> None:
    odd = pl.col("overflows") & (pl.col("length") <= DAY)
    if timezone is None:
        short = (pl.col("reach") == DAY - HOUR) & (pl.col("slots") == (DAY - HOUR) // step)
        odd |= short & is_change_day(pl.col("time")) & (pl.col("time") < pl.col("time").max())
    for day in days.filter(odd).head(1).iter_rows(named=True):
        fix = f"the clocks of {timezone} did not change then, so check --timezone" if timezone else "give --timezone"
        hours = day["reach"] / HOUR
        raise InputError(f"{name}, line {day['line']}: {day['time']:%Y-%m-%d} has {hours:g} hours; {fix}")


def is_change_day(time: pl.Expr) -> pl.Expr:
    """Whether clocks commonly change on this date: a Sunday in spring or autumn."""
    return (time.dt.weekday() == 7) & time.dt.month().is_in([3, 4, 9, 10, 11])
