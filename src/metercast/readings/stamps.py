"""Time stamps in the many ways that they are written."""

import re
from datetime import datetime

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import cleaned, distinct
from metercast.readings.vocabulary import section, terms
from metercast.readings.zones import INSTANT, NAIVE

_CLOCK = (
    r"(?<hour>\d\d?)(?:[:.h](?<minute>\d\d)(?:[:.](?<second>\d\d(?:[.,]\d+)?))?)?"
    r"\s?(?:(?<half>[ap])\.?\s?m\b\.?|h|uhr|시|時|时)?"
    r"\s?\(?(?<zone>[a-z]{1,4}\b)??\)?(?:\s?(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?(?:\s?\[.*\]|\s[a-z]{3,4})?"
    # The far end of a range such as "01:00 to 01:15".
    r"(?<range>\s?(?:[-–~/]|to|bis|tot)\s?\d.*)?"
)
_STAMP = (
    rf"^(?:[a-z]{{2,10}}\.?,? )?(?<a>\d{{1,4}})(?<mark>[-/.]) ?(?<b>\d\d?)[-/.] ?(?<c>\d{{1,4}})"
    rf"\.?(?:(?:t|[ ,_:-]+){_CLOCK})?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d(:\d\d(?:\.\d+)?)?(Z|[-+]\d\d:\d\d|)")
_ORDERS = {"dmy": "cba", "mdy": "cab", "ymd": "abc"}  # where the year, month and day are
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SCHEMA = {"wall": NAIVE, "offset": pl.Int64}


def parse_stamps(cells: pl.Series, name: str, order: str | None, likely: str | None = None) -> pl.DataFrame:
    """Read stamps to `wall`, the time as written, and `offset`, its minutes east of UTC where it states any.

    Dates that fit several orders are refused, unless the `likely` order alone makes them consecutive.

    >>> parse_stamps(pl.Series(["13 Nov 2019 1:30 PM"]), "file", None).row(0)
    (datetime.datetime(2019, 11, 13, 13, 30), None)
    """
    text = cleaned(cells)
    if (iso := _parse_iso(text)) is not None:
        return iso
    parts = _numeric_dates(text).str.extract_groups(_STAMP).struct.unnest()
    date = _date(order or _date_order(parts, text, name, likely))
    written = parts.select(wall=date.cast(NAIVE) + _time_of_day(), offset=_offset(parts))
    counted = _parse_counts(text.str.replace(",", ".").cast(pl.Float64, strict=False))
    return written.select(
        pl.when(pl.col("wall").is_null()).then(counted[key]).otherwise(key).alias(key) for key in _SCHEMA
    )


def as_times(stamps: pl.DataFrame, name: str, timezone: str | None) -> pl.Series:
    """Instants if the stamps state their offsets, and otherwise wall-clock times."""
    wall, zoned = stamps["wall"], stamps["offset"].is_not_null() & stamps["wall"].is_not_null()
    if not zoned.any():
        return wall
    instants = stamps.select(pl.col("wall") - pl.duration(minutes="offset")).to_series().cast(NAIVE).cast(INSTANT)
    if wall.count() == zoned.sum():
        return instants
    if timezone:
        return instants.dt.convert_time_zone(timezone).dt.replace_time_zone(None).fill_null(wall)
    if min(zoned.sum(), wall.count() - zoned.sum()) > max(2, len(wall) / 100):
        raise InputError(f"{name}: some stamps have a zone and others none; give --timezone for those without")
    return instants if 2 * zoned.sum() > wall.count() else wall.zip_with(~zoned, wall.clear(len(wall)))


def parse_clocks(cells: pl.Series) -> pl.DataFrame:
    """Read times of day to `clock`, the time since midnight, `offset`, and whether each starts a `range`."""
    # A spreadsheet holds a time of day as a date near its epoch, or as a fraction of a day.
    text = cleaned(cells).str.to_lowercase().str.strip_chars("[]")
    text = text.str.replace(r"^1900-01-01 00", "24").str.replace(r"^(1899|1900|1904)-\d\d-\d\d ", "")
    if text.str.contains(r"^\d{3,4}$").any():
        text = text.str.zfill(4).str.replace(r"^(\d\d)(\d\d)$", "$1:$2")
    text = text.str.replace(r"^\d+[-/.]\d+[-/.]\d{4}$", "")
    parts = text.str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    fraction = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    in_days = bool(fraction.is_between(0, 1).all()) and fraction.count() > len(text) / 2
    offset = _offset(parts)
    return parts.select(
        clock=_seconds(pl.lit(fraction * 86400).round())
        if in_days
        else pl.when(pl.col("hour").is_not_null()).then(_time_of_day()),
        offset=offset,
        range=pl.col("range").is_not_null() | (pl.col("sign").is_not_null() & offset.is_null()),
    )


def _parse_iso(text: pl.Series) -> pl.DataFrame | None:
    """The quick way, for when every stamp has the same ISO 8601 form."""
    form = _ISO.fullmatch(text.drop_nulls().head(1).str.join().item())
    if not form:
        return None
    layout, suffix = f"%Y-%m-%d{form[1]}%H:%M{':%S%.f' if form[2] else ''}", len(form[3])
    wall = (text.str.head(-suffix) if suffix else text).str.to_datetime(
        layout, time_unit="us", strict=False, cache=False
    )
    zones, places = distinct(text.str.tail(suffix))
    offsets = parse_clocks("00:00" + zones)["offset"].gather(places)
    if wall.count() < text.count() or (suffix and offsets.count() < text.count()):
        return None
    return pl.DataFrame({"wall": wall, "offset": offsets})


def _numeric_dates(text: pl.Series) -> pl.Series:
    """Lower-case stamps, with compact dates and those that name their month rewritten year first."""
    text = text.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.normalize("NFC").str.to_lowercase()
    text = text.str.replace_all(r"\s+", " ").str.replace_all(r" ?[年년月월] ?", "-").str.replace(r"[日일]", "")
    text = text.str.replace(
        r"^((?:19|20)\d\d)(\d\d)(\d\d)[t _]?(\d\d)(\d\d)(\d\d)?(z|[-+]\d+)?$", "$1-$2-$3 $4:$5:$6$7"
    )
    text = text.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)$|\b)", "$1-$2-$3 $4").str.replace(
        r":($|[-+z])", "$1"
    )
    text = text.str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1").str.replace_all(" (?:de|at|um) ", " ").str.strip_chars()
    if not text.str.contains(r"^[^:]*[a-z]{3}").any():
        return text
    for month in section("months"):
        name = rf"(?:{'|'.join(terms('months', month))})\.?"
        text = text.str.replace(rf"\b(\d{{4}})[-/ ]{name}[-/ ](\d\d?)\b", f"$1-{month}-$2")
        text = text.str.replace(rf"\b(\d\d?)\.?[-/ ]?{name},?[-/ ]?(\d{{4}}|\d\d)\b", f"y$2-{month}-$1")
        text = text.str.replace(rf"\b{name}[-/ ](\d\d?),?[-/ ](\d{{4}})\b", f"$2-{month}-$1")
    return text.str.replace(r"\by(\d\d-)", "20$1").str.replace(r"\by(\d{4})", "$1")


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def _seconds(count: pl.Expr) -> pl.Expr:
    return pl.duration(microseconds=(count * 1e6).round().cast(pl.Int64, strict=False))


def _date(order: str) -> pl.Expr:
    """The date in the given order. One that starts with a year of four digits is always year, month, day."""
    year, month, day = (
        pl.when(pl.col("a").str.len_chars() == 4).then(_number(first)).otherwise(_number(place))
        for first, place in zip("abc", _ORDERS[order], strict=True)
    )
    year = pl.when(year < 70).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    return pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)


def _time_of_day() -> pl.Expr:
    hour, minute = _number("hour").fill_null(0), _number("minute").fill_null(0)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    return pl.when(hour <= 25, minute < 60, second < 61).then(_seconds(3600 * hour + 60 * minute + second))


def _offset(parts: pl.DataFrame) -> pl.Expr:
    named = pl.col("zone").replace_strict(section("offsets"), default=None, return_dtype=pl.Int64)
    size = 60 * _number("hours") + _number("minutes").fill_null(0)
    # In 01:00-01:15 the second half ends a range. No zone has that many offsets.
    if parts.filter(pl.col("sign") == "-").select(size.n_unique()).item() > 6:
        return named
    return pl.coalesce(pl.when(pl.col("sign") == "-").then(-size).otherwise(size), named)


def _date_order(parts: pl.DataFrame, text: pl.Series, name: str, likely: str | None) -> str:
    unsure = (
        parts.with_columns(text=text)
        .filter(pl.col("a").str.len_chars() < 4)
        .unique(["a", "b", "c"], maintain_order=True)
    )
    if unsure.is_empty():
        return "ymd"
    dates = {order: unsure.select(_date(order)).to_series().drop_nulls() for order in _ORDERS}
    most = max(map(len, dates.values()))
    # A mistyped date or two must not decide, so an order stays in while it reads as many as any other.
    fitting = {order: days for order, days in dates.items() if len(days) == most}
    spans = {order: _typical_gap(days) for order, days in fitting.items()}
    if (
        len(fitting) > 1
        and "ymd" in fitting
        and spans["ymd"] >= min(spans[order] for order in fitting if order != "ymd")
    ):
        del fitting["ymd"]
    first, *others = fitting
    if all(fitting[order].equals(fitting[first]) for order in others):
        return first
    if others == ["mdy"] and (unsure["mark"] == ".").all():
        return "dmy"
    if likely in fitting and all(spans[likely] < spans[order] for order in fitting if order != likely):
        return likely
    example = unsure.filter(pl.col("a") != pl.col("b"))["text"].append(unsure["text"])[0]
    raise InputError(
        f"{name}: the order of day, month and year in {example!r} cannot be told; "
        f"give {' or '.join(f'--date-order {order}' for order in fitting)}"
    )


def _typical_gap(days: pl.Series) -> float:
    return float(pl.select(pl.lit(days).sort().diff().dt.total_days().median().fill_null(0)).item())


def _parse_counts(counts: pl.Series) -> pl.DataFrame:
    """Stamps that are numbers: a spreadsheet's days, or Unix time in seconds down to nanoseconds."""
    count = pl.col("count")
    unix = pl.coalesce(
        pl.when((count / scale).is_between(3e8, 5e9)).then(count / scale) for scale in (1, 1e3, 1e6, 1e9)
    )
    days = pl.when(count.is_between(20_000, 80_000)).then((count * 86400).round())
    return pl.DataFrame({"count": counts}).select(
        wall=pl.coalesce(datetime(1970, 1, 1) + _seconds(unix), _SPREADSHEET_EPOCH + _seconds(days)),
        offset=pl.when(unix.is_not_null()).then(pl.lit(0, pl.Int64)),
    )
