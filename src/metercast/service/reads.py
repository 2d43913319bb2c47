"""The routes that read. One meter's answer takes a millisecond or two, so it is made on the event loop."""

from collections.abc import Sequence
from typing import Annotated, Literal

import polars as pl
from fastapi import APIRouter, Header, Query, Request, Response

from metercast.errors import InputError, UnknownMeterError
from metercast.forecaster.settings import BAND, name_levels, parse_horizon
from metercast.models.groups import TOTAL
from metercast.service import answers, schemas
from metercast.service.bodies import MEDIA_TYPES, format_of
from metercast.service.node import Node
from metercast.service.overview import Overview
from metercast.service.peers.forwarding import Forwarder
from metercast.service.status import status
from metercast.service.web import FleetWork, json_error, json_response

Horizon = Annotated[str, Query(description="How far ahead, up to 7d.")]
Quantiles = Annotated[str, Query(description="Levels with commas between; 0.1,0.5,0.9 unless given.")]
Offset = Annotated[int, Query(ge=0, le=10**9, description="Meters to skip, in the order of their ids.")]
Health = Literal["ok", "cold_start", "silent", "stuck", "outside_band"]


def meter_routes(node: Node, peers: Forwarder | None) -> APIRouter:
    router, forecaster = APIRouter(prefix="/v1/meters"), node.forecaster
    timezone = forecaster.settings.timezone

    def known(meter: str) -> list[str]:
        if forecaster.watermark is None:
            raise UnknownMeterError(meter)
        return [meter]

    @router.get("/{meter:path}/forecast", response_model=schemas.MeterForecast)
    async def meter_forecast(
        request: Request, meter: str, horizon: Horizon = "24h", quantiles: Quantiles = ""
    ) -> Response:
        """One meter's forecast, from the end of the fleet's newest readings. A peer's meter is answered too."""
        length, levels = parse_horizon(horizon), _levels(quantiles)
        if peers and (answer := await peers.forecast(request, meter, length, levels)):
            return answer
        table = forecaster.forecast(length, meters=known(meter), quantiles=levels)
        for _, document in answers.forecast_documents(table, timezone, node.settings.name):
            return json_response(document)
        return json_error(404, "this meter's readings all lie ahead of the rest of the fleet's; check its clock")

    @router.get("/{meter:path}/readings", response_model=list[schemas.HeldReading])
    async def meter_readings(request: Request, meter: str) -> Response:
        """The history held: the meter's last six weeks."""
        if peers and (answer := await peers.from_owner(request, meter, "readings")):
            return answer
        return json_response(answers.as_records(forecaster.history(known(meter)).drop("meter"), timezone))

    @router.get("/{meter:path}/health", response_model=schemas.MeterHealth)
    async def meter_health(request: Request, meter: str) -> Response:
        """Whether the meter's readings can be trusted to carry its forecast."""
        if peers and (answer := await peers.from_owner(request, meter, "health")):
            return answer
        if (table := forecaster.health(known(meter))).is_empty():
            raise UnknownMeterError(meter)
        return json_response(answers.as_records(table, timezone)[1:-1])

    return router


def fleet_routes(node: Node, overview: Overview, work: FleetWork) -> APIRouter:
    router, forecaster = APIRouter(prefix="/v1"), node.forecaster
    timezone = forecaster.settings.timezone

    @router.get("/status")
    async def node_status() -> Response:
        """Counts of meters and of distinct readings, and the state of learning, storage and brokers."""
        return json_response(status(node))

    @router.get("/forecasts", responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}})
    async def fleet_forecasts(
        horizon: Horizon = "24h",
        quantiles: Quantiles = "",
        meter: Annotated[list[str] | None, Query(description="Only this meter. Repeatable.")] = None,
        offset: Offset = 0,
        limit: Annotated[int, Query(ge=1, le=10**9, description="The most meters to give.")] = 10**9,
        kind: Annotated[
            Literal["json", "jsonl", "csv", "parquet", "arrow"] | None,
            Query(alias="format", description="json, jsonl, csv, parquet or arrow."),
        ] = None,
        accept: Annotated[str, Header(description="Chooses the format, unless `format` does.")] = "",
    ) -> Response:
        """Rows of `meter, issued, time, mean` and each quantile, for the whole fleet."""
        accepted = [found for each in accept.split(",") if (found := format_of(each))]
        chosen: str = kind or [*accepted, "json"][0]
        length, levels, page = parse_horizon(horizon), _levels(quantiles), slice(offset, offset + limit)
        rows, tables = await work.run(lambda: forecaster.forecast_in_parts(length, meter, levels, page))
        if chosen in ("parquet", "arrow"):
            answers.check_columnar(rows * (4 + len(levels)) // (4 + len(BAND)))
            return Response(await work.run(lambda: answers.columnar(tables, chosen)), media_type=MEDIA_TYPES[chosen])
        return work.stream(answers.text_parts(tables, chosen, timezone), MEDIA_TYPES[chosen])

    @router.get("/meters", response_model=schemas.MeterPage)
    async def list_meters(
        search: Annotated[str, Query(description="Part of an id, in any case.")] = "",
        health: Annotated[list[Health] | None, Query(description="Only meters in this state. Repeatable.")] = None,
        offset: Offset = 0,
        limit: Annotated[int, Query(ge=0, le=10_000)] = 100,
    ) -> Response:
        """Meters with their health. In a large fleet the list may be a minute old."""

        def page() -> bytes:
            found = overview.meters(search, list(health or ()))
            counts = dict(overview.health.get()["health"].value_counts().iter_rows())
            meters = [schemas.MeterHealth(**row) for row in found.slice(offset, limit).rows(named=True)]
            return schemas.MeterPage(total=len(found), counts=counts, meters=meters).model_dump_json().encode()

        return json_response(await work.run(page))

    @router.get("/groups")
    async def list_groups() -> dict[str, int]:
        """Each group's number of members."""
        table = forecaster.groups
        sizes = {} if table is None else dict(table["group"].value_counts().sort("group").iter_rows())
        return {TOTAL: forecaster.meter_count, **sizes}

    @router.get("/groups/{group:path}/forecast", response_model=schemas.GroupForecast)
    async def group_forecast(group: str, horizon: Horizon = "24h", quantiles: Quantiles = "") -> Response:
        """The forecast of a group's sum. The group `total` is the whole fleet."""
        length, levels = parse_horizon(horizon), _levels(quantiles)
        if forecaster.watermark and group in await list_groups():
            table = await work.run(lambda: forecaster.forecast_groups(length, quantiles=levels))
            own = table.filter(pl.col("group") == group)
            for _, document in answers.forecast_documents(own, timezone, node.settings.name):
                return json_response(document)
        return json_error(404, "no group of that name has a meter with readings; see /v1/groups")

    return router


def _levels(text: str) -> Sequence[float]:
    try:
        levels = [float(level) for level in text.split(",")] if text else BAND
    except ValueError:
        raise InputError("quantiles are numbers with commas between, such as 0.05,0.5,0.95") from None
    return list(name_levels(levels).values())
