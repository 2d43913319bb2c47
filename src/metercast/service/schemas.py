"""The shapes that OpenAPI describes. Routes write their JSON directly, and the tests hold them to these."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from metercast.service.bodies import MEDIA_TYPES


class HeldReading(BaseModel):
    time: datetime = Field(description="The start of the interval.")
    value: float = Field(description="Energy in the interval; negative is export.")


class Reading(HeldReading):
    meter: str


class RejectedRow(BaseModel):
    row: int = Field(description="Counted from 0.")
    reason: str


class Receipt(BaseModel):
    accepted: int
    corrected: int
    duplicate: int
    held: int = Field(description="On disk, but stamped far from the rest and not used until others bear them out.")
    forwarded: int = Field(description="For a peer's meters: on disk here until their owner has them.")
    rejected: int
    reasons: dict[str, int]
    errors: list[RejectedRow] = Field(description="The first 20.")


class Point(BaseModel):
    time: datetime
    mean: float
    p10: float | None = None
    p50: float | None = None
    p90: float | None = None


class _Forecast(BaseModel):
    issued: datetime
    served_by: str
    stand_in: bool
    points: list[Point]


class MeterForecast(_Forecast):
    meter: str


class GroupForecast(_Forecast):
    group: str


class MeterHealth(BaseModel):
    meter: str
    health: str = Field(description="ok, cold_start, silent, stuck or outside_band.")
    last_reading: datetime


class MeterPage(BaseModel):
    total: int = Field(description="How many meters match.")
    counts: dict[str, int] = Field(description="The whole fleet, by health.")
    meters: list[MeterHealth]


def table_body(row: dict[str, Any]) -> dict[str, Any]:
    """A request body of such rows, in any of the formats."""
    content: dict[str, Any] = {media_type: {} for media_type in MEDIA_TYPES.values()}
    content[MEDIA_TYPES["json"]] = {"schema": {"type": "array", "items": row}}
    return {"requestBody": {"required": True, "content": content}}


def row_of(**types: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}
