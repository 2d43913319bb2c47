"""Green Button XML: an Atom feed of resources in NAESB's Energy Services Provider Interface (ESPI)."""

import io
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from metercast.errors import InputError
from metercast.readings.batch import NOT_LOAD, SERIES, Batch, Description, Ledger
from metercast.readings.sources import NoReadingsError, Source
from metercast.readings.zones import INSTANT

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_XML_BYTES = 256 << 20

# ESPI's codes for unit, direction, accumulation, commodity and quality.
_UNITS = {"72": "Wh", "38": "W"}
_FLOWS = {"0": "import", "1": "import", "4": "net", "19": "export"}
_CUMULATIVE = {"1", "3", "9"}
_ELECTRICITY = {"0", "1", "2"}
_INVALID = {"10", "12"}  # questionable, and projected
# A feed gives a standard offset in hours and whether clocks change, which in North America settles the zone.
_ZONES: dict[tuple[float, bool], str] = {
    (-10, False): "Pacific/Honolulu",
    (-9, True): "America/Anchorage",
    (-8, True): "America/Los_Angeles",
    (-7, False): "America/Phoenix",
    (-7, True): "America/Denver",
    (-6, False): "America/Regina",
    (-6, True): "America/Chicago",
    (-5, True): "America/New_York",
    (-4, True): "America/Halifax",
    (0, False): "UTC",
}
_READING = {"series": pl.UInt32, "start": pl.String, "duration": pl.String, "value": pl.String, "flagged": pl.Boolean}


def is_xml(source: Source) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*<[?!\w]|\xff\xfe<\0", source.data))


@dataclass
class _Feed:
    types: dict[str, dict[str, str]] = field(default_factory=dict)  # each ReadingType, by its address
    related: dict[str, list[str]] = field(default_factory=dict)  # each MeterReading's links, by its address
    blocks: dict[tuple[str, str], int] = field(default_factory=dict)  # a series for each parent and latest type
    readings: list[tuple[int, str | None, str | None, str | None, bool]] = field(default_factory=list)
    timezone: str | None = None

    def take(self, entry: "Element") -> None:
        links = [(link.get("rel"), link.get("href", "").rstrip("/")) for link in entry.iterfind("{*}link")]
        address = next((href for rel, href in links if rel == "self"), "")
        for resource in entry.iterfind("{*}content/*"):
            kind = _name(resource)
            if kind == "ReadingType":
                self.types[address or str(len(self.types))] = _fields(resource)
            elif kind == "MeterReading":
                self.related[address] = [href for rel, href in links if rel == "related"]
            elif kind == "LocalTimeParameters":
                offsets = _fields(resource)
                key = (int(offsets.get("tzOffset", 1)) / 3600, int(offsets.get("dstOffset", 0)) != 0)
                self.timezone = _ZONES.get(key)
            elif kind == "IntervalBlock":
                parent = (address or next((href for rel, href in links if rel == "up"), "")).split("/IntervalBlock")[0]
                self._block(
                    resource, self.blocks.setdefault((parent, next(reversed(self.types), "")), len(self.blocks))
                )

    def _block(self, block: "Element", series: int) -> None:
        for reading in block.iterfind("{*}IntervalReading"):
            cells = {_name(cell): cell.text for cell in reading.iter()}
            flagged = (cells.get("quality") or "").strip() in _INVALID
            self.readings.append((series, cells.get("start"), cells.get("duration"), cells.get("value"), flagged))

    def reading_type(self, parent: str, latest: str) -> dict[str, str]:
        """The type that a block's MeterReading links to. Feeds without links put it before the block."""
        linked = (href for href in self.related.get(parent, []) if href in self.types)
        return self.types.get(next(linked, latest or next(iter(self.types), "")), {})


def green_button_batch(source: Source, ledger: Ledger) -> Batch:
    feed = _parse(source)
    if not feed.readings:
        raise NoReadingsError(f"{source.name}: the XML has no Green Button interval readings; export the usage data")
    series = _series(source.name, feed, ledger)
    cells = pl.DataFrame(feed.readings, schema=_READING, orient="row").with_row_index("line", 1)
    start, duration, value = (
        pl.col(name).str.strip_chars().cast(pl.Float64, strict=False) for name in ("start", "duration", "value")
    )
    rows = cells.select(
        "series",
        "line",
        "flagged",
        ledger.file(source.name),
        time=(pl.when(start.abs() < 1e11).then(start) * 1e6).cast(pl.Int64).cast(INSTANT),
        length=(duration * 1e6).cast(pl.Int64, strict=False),
        value=value * series["factor"].gather(cells["series"]),
    )
    rows = ledger.without(rows, series["flow"].is_null().gather(rows["series"]), NOT_LOAD)
    about = Description(source.name, "Green Button", units=series.drop_nulls("flow")["unit"].unique().sort().to_list())
    return Batch(series.select(*SERIES), rows, about, timezone=feed.timezone, plain=True)


def _series(name: str, feed: _Feed, ledger: Ledger) -> pl.DataFrame:
    rows = []
    for parent, latest in feed.blocks:
        kind, given = feed.reading_type(parent, latest), ledger.options.given_unit
        if "uom" not in kind and given is None:
            raise InputError(f"{name}: the feed has no ReadingType to give the unit; give --unit, usually Wh")
        unit = given.name if given else _UNITS.get(kind["uom"])
        exponent = kind.get("powerOfTenMultiplier", "0")
        factor = (
            given.factor
            if given
            else 10.0 ** (int(exponent) - 3 if re.fullmatch(r"-?\d\d?", exponent) else float("nan"))
        )
        wanted = unit and kind.get("commodity", "1") in _ELECTRICITY
        direction = _FLOWS.get(kind.get("flowDirection", "1")) if wanted else None
        point = re.search(r"UsagePoint/([^/]+)", parent)
        # Some feeds call interval data cumulative, so this is only a hint and the values decide.
        register = kind.get("accumulationBehaviour") in _CUMULATIVE
        rows.append((point and point[1], direction, "", bool(unit and unit.endswith("W")), register, unit, factor))
    series = pl.DataFrame(rows, schema={**SERIES, "unit": pl.String, "factor": pl.Float64}, orient="row")
    # Net and demand only repeat what a meter's import and export say.
    flow = pl.col("flow")
    has_import = ((flow == "import") & ~pl.col("power")).any().over("meter")
    has_net = (flow == "net").any().over("meter")
    repeats = pl.when(has_import).then((flow == "net") | pl.col("power")).otherwise(has_net & (flow != "net"))
    return series.with_columns(flow=pl.when(~repeats).then(flow.replace("net", "import")))


def _parse(source: Source) -> _Feed:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import ParseError, iterparse

    if len(source.data) > MAX_XML_BYTES:
        raise InputError(f"{source.name}: XML of over {MAX_XML_BYTES >> 20} MiB is refused; export shorter periods")
    feed = _Feed()
    try:
        for _, element in iterparse(io.BytesIO(source.data.lstrip())):
            if _name(element) == "entry":
                feed.take(element)
                element.clear()
    except ParseError as error:
        raise InputError(
            f"{source.name}, line {error.position[0]}: the XML is broken or cut short; download it again"
        ) from None
    except DefusedXmlException:
        raise InputError(f"{source.name}: XML that declares entities is refused; remove its DOCTYPE") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{source.name}: the XML cannot be read ({error}); download it again") from None
    return feed


def _name(element: "Element") -> str:
    return element.tag.rpartition("}")[2]


def _fields(resource: "Element") -> dict[str, str]:
    return {_name(child): child.text.strip() for child in resource if child.text}
