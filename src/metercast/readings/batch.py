"""What every format is read into, and the record of what was decided and left out on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from metercast.errors import InputError
from metercast.readings.options import Edge, Options
from metercast.readings.zones import is_zoned

# A series is one channel of one meter. `part` names its tariff or phase, and `meter` is null until one is known.
SERIES = {"meter": pl.String, "flow": pl.String, "part": pl.String, "power": pl.Boolean, "register": pl.Boolean}
NO_VALUE = "no value"
NOT_LOAD = "another quantity, or counted in other rows"


@dataclass
class Description:
    """What was understood of one table."""

    file: str
    layout: str
    columns: dict[str, list[str]] = field(default_factory=dict)  # the names in each role
    units: list[str] = field(default_factory=list)
    stamps: Edge = "start"
    cumulative: bool = False


@dataclass(frozen=True)
class Batch:
    """Values in kWh, or in kW for a series of power.

    Each row has `series` (a row of that table), `time`, `value`, and the `file` and `line` that it came from.
    It may have its `length` in microseconds, and be `flagged` as invalid.
    """

    series: pl.DataFrame
    rows: pl.DataFrame
    about: Description
    ends: bool = False  # whether `time` is still the end of each interval
    step: timedelta | None = None  # the interval that the file states
    timezone: str | None = None  # the zone that the format fixes
    plain: bool = False  # a meter, time, value table, whose meaning is given rather than guessed

    def of_rows(self, column: str | pl.Expr) -> pl.Series:
        """A property of the series, for each row."""
        return self.series.select(column).to_series().gather(self.rows["series"])

    def split(self, condition: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows of the series that meet a condition, and the others."""
        met = self.series.select(condition).to_series()
        if met.all() or not met.any():
            return (self.rows, self.rows.clear()) if met.all() else (self.rows.clear(), self.rows)
        rows = met.gather(self.rows["series"])
        return self.rows.filter(rows), self.rows.filter(~rows)


def join(batches: Sequence[Batch]) -> Batch:
    """One batch, in which equal series are one, and series are numbered in order of their meter."""
    if len({is_zoned(batch.rows["time"]) for batch in batches if batch.rows["time"].count()}) > 1:
        naive = next(batch for batch in batches if not is_zoned(batch.rows["time"]))
        raise InputError(f"{naive.about.file}: its stamps have no zone, but those of other files do; give --timezone")
    dtype = max((batch.rows["time"] for batch in batches), key=pl.Series.count).dtype
    keys = batches[0].series.columns
    listed = pl.concat(batch.series for batch in batches)
    series = listed.unique().sort(keys)
    numbers = listed.join(series.with_row_index(), on=keys, how="left", nulls_equal=True, maintain_order="left")[
        "index"
    ]
    rows, start = [], 0
    for batch in batches:
        own = numbers.slice(start, batch.series.height)
        rows.append(batch.rows.with_columns(series=own.gather(batch.rows["series"]), time=pl.col("time").cast(dtype)))
        start += batch.series.height
    zone = next((batch.timezone for batch in batches if batch.timezone), None)
    return replace(batches[0], series=series, rows=pl.concat(rows, how="diagonal"), timezone=zone)


@dataclass(frozen=True)
class SetAside:
    """Values of one file that were left out for one reason."""

    file: str
    reason: str
    count: int
    lines: pl.Series

    def line_ranges(self, most: int | None = None) -> str:
        """The lines, as in ``4, 7-9``."""
        run = (pl.col("line") - pl.int_range(pl.len())).rle_id()
        runs = self.lines.to_frame("line").group_by(run.alias("run"), maintain_order=True)
        ranges = runs.agg(first=pl.col("line").first(), last=pl.col("line").last()).select("first", "last")
        shown = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:most].iter_rows()]
        return ", ".join(shown) + (", ..." if len(shown) < ranges.height else "")

    def __str__(self) -> str:
        where = "line" if len(self.lines) == 1 else "lines"
        return f"{self.file}, {where} {self.line_ranges(5)}: {self.count:,} set aside ({self.reason})"


class Ledger:
    """The options of one reading, with the notes and the rows set aside so far."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.notes: list[str] = []
        self._files: dict[str, int] = {}
        self._aside: list[pl.DataFrame] = []

    def file(self, name: str) -> pl.Expr:
        """The `file` column for rows that come from the named file."""
        return pl.lit(self._files.setdefault(name, len(self._files)), pl.UInt32).alias("file")

    def record(self, rows: pl.DataFrame, reason: str) -> None:
        if rows.height:
            self._aside.append(rows.select("file", pl.col("line").cast(pl.Int64), reason=pl.lit(reason)))

    def without(self, rows: pl.DataFrame, bad: pl.Expr | pl.Series, reason: str) -> pl.DataFrame:
        """The rows that are not bad. The bad ones are recorded."""
        mask = rows.select(bad).to_series().fill_null(False)
        if not mask.any():
            return rows
        self.record(rows.filter(mask), reason)
        return rows.filter(~mask)

    def misfits(self, name: str, lines: pl.DataFrame, cause: str) -> None:
        """Refuse a file for rows that contradict its header, unless the caller would rather lose them."""
        if lines.height and not self.options.skip_bad_rows:
            raise InputError(f"{name}, line {lines['line'][0]}: {cause}; mend the file or give --skip-bad-rows")
        self.record(lines.with_columns(self.file(name)), cause)

    def set_aside(self) -> list[SetAside]:
        if not self._aside:
            return []
        names = list(self._files)
        groups = pl.concat(self._aside).partition_by("file", "reason", as_dict=True)
        return [
            SetAside(names[file], reason, rows.height, rows["line"].unique().sort())
            for (file, reason), rows in groups.items()
        ]
