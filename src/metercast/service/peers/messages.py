"""What peers say to each other, besides summaries. All of it is checked before any of it is used."""

from datetime import date
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from metercast.fleet.calendar import Calendar
from metercast.fleet.grid import DAY, Grid
from metercast.readings import check_timezone
from metercast.resilience import wire
from metercast.resilience.profiles import Profiles, from_columns, to_columns
from metercast.service.rows import sound_ids

Name = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
Stretch = Annotated[float, Field(ge=0.1, le=10)]
READINGS = pl.Schema(
    {"meter": pl.String, "time": pl.Int64, "zoned": pl.Boolean, "value": pl.Float64, "received": pl.Int64}
)
"""Readings between nodes. `received` is when the first node took each one, in microseconds like `time`."""
_MINUTE = 60_000_000
_YEAR_2200 = 84_000 * DAY
_Model = TypeVar("_Model", bound=BaseModel)


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)


class Fitness(Message):
    """How a stand-in did on a node's recent instances, as that node measured it."""

    strategy: str = Field(max_length=16)
    excess: float  # its RMSE over the node's own, less 1
    stretch: tuple[Stretch, Stretch]


class Heartbeat(Message):
    name: Name
    run: str = Field(max_length=64)  # new at each start
    model: str = Field(max_length=64)
    watermark: int | None
    stand_in: bool  # whether it is willing to
    stand_ins: dict[Name, Fitness]  # its own
    serves: dict[Name, tuple[str, int]]  # for each node, the strategy and checksum of the weights that it would use
    waiting: bool  # whether it holds readings for an absent node


class Terms(Message):
    """How a node lays out time, and whether it hands over profiles."""

    grid: Grid
    country: str | None
    closed: list[date]
    profiles: bool

    def calendar(self) -> Calendar:
        grid = self.grid
        if not (grid.interval >= _MINUTE and DAY % grid.interval == 0 and 0 <= grid.phase < grid.interval):
            raise wire.refusal("its interval is not one that a node can have")
        if grid.timezone is not None:
            check_timezone(grid.timezone)
        calendar = Calendar(self.country)
        calendar.close(self.closed)
        return calendar


class Entries(NamedTuple):
    """Some of a node's meters: its claim on each, and the profile."""

    terms: Terms
    watermark: int | None
    meters: pl.Series
    ranks: NDArray[np.int64]
    profiles: Profiles

    def parts(self) -> tuple[dict[str, Any], wire.Arrays]:
        values = {"terms": self.terms.model_dump(mode="json"), "watermark": self.watermark}
        return values | {"meters": self.meters.to_list()}, to_columns(self.profiles) | {"ranks": self.ranks}

    @classmethod
    def of(cls, values: dict[str, Any], arrays: wire.Arrays) -> Self:
        head = parse(_EntriesHead, values)
        head.terms.calendar()
        meters, grid = _ids(head.meters), head.terms.grid
        check_slot(head.watermark, grid)
        profiles = from_columns(arrays, len(meters), grid.per_day)
        return cls(head.terms, head.watermark, meters, column(arrays, "ranks", np.int64, len(meters)), profiles)


class _EntriesHead(Message):
    terms: Terms
    watermark: int | None
    meters: list[str]


class _ReadingsHead(Message):
    owner: Name
    meters: list[str]


def pack_readings(owner: str, readings: pl.DataFrame) -> bytes:
    meters = readings["meter"].unique().sort()
    arrays = {name: readings[name].to_numpy() for name in READINGS if name != "meter"}
    arrays["meter"] = meters.search_sorted(readings["meter"]).to_numpy().astype(np.uint32)
    return wire.pack({"owner": owner, "meters": meters.to_list()}, arrays)


def unpack_readings(message: bytes) -> tuple[str, pl.DataFrame]:
    """The node that they are meant for, and the readings."""
    values, arrays = wire.unpack(message)
    head, count = parse(_ReadingsHead, values), np.size(arrays.get("meter", ()))
    kinds = {"meter": np.uint32, "time": np.int64, "zoned": np.bool_, "value": np.float64, "received": np.int64}
    table = pl.DataFrame({name: column(arrays, name, kind, count) for name, kind in kinds.items()})
    sound = pl.col("meter") < len(head.meters), pl.col("value").abs() < 1e30, pl.col("time").is_between(0, _YEAR_2200)
    if not count or len(table.filter(sound)) < count:
        raise wire.refusal("its readings are out of range")
    return head.owner, table.with_columns(meter=_ids(head.meters).gather(table["meter"]))


def parse(kind: type[_Model], values: object) -> _Model:
    try:
        return kind.model_validate_json(values) if isinstance(values, bytes) else kind.model_validate(values)
    except ValidationError:
        raise wire.refusal("it lacks a field, or has one of the wrong kind") from None


def column(arrays: wire.Arrays, name: str, kind: type, count: int) -> NDArray[Any]:
    if name not in arrays or arrays[name].dtype != kind or arrays[name].shape != (count,):
        raise wire.refusal(f"its column {name} is not whole")
    return arrays[name]


def check_slot(slot: int | None, grid: Grid) -> None:
    if slot is not None and abs(slot) * grid.interval > _YEAR_2200:
        raise wire.refusal("its time is out of range")


def _ids(meters: list[str]) -> pl.Series:
    try:
        ids = pl.Series("meter", meters, pl.String)
    except (TypeError, UnicodeError):
        raise wire.refusal("a meter's id is not text") from None
    if not (sound_ids(ids) & (ids != "")).all():
        raise wire.refusal("a meter's id is empty, too long or has control codes")
    return ids
