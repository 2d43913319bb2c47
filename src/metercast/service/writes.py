"""The routes that change a node. Each answers 2xx only once the change is on disk."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from metercast.errors import UnknownMeterError
from metercast.forecaster.changes import Change
from metercast.readings import read_groups, read_weather
from metercast.service import bodies, schemas
from metercast.service.node import NO_GROUPS, Delivery, Node, Receipt
from metercast.service.peers.cluster import Cluster
from metercast.service.peers.link import PATIENCE
from metercast.service.web import Uploads, json_response


def write_routes(node: Node, cluster: Cluster | None) -> APIRouter:
    router, uploads, forecaster = APIRouter(prefix="/v1"), Uploads(), node.forecaster

    async def change(change: Change) -> Response:
        await asyncio.wrap_future(node.change(change))
        return Response(status_code=204)

    def format_of(request: Request) -> str:
        return bodies.require_format(request.headers.get("content-type", ""))

    @router.post(
        "/readings",
        response_model=schemas.Receipt,
        openapi_extra=schemas.table_body(schemas.Reading.model_json_schema()),
    )
    async def add_readings(request: Request) -> Response:
        """Store readings. A bad row is rejected with its reason and the rest go on; if all are, the answer is 422."""
        kind = format_of(request)
        async with uploads.body(request) as body:
            rows = await uploads.parse(lambda: bodies.readings(body, kind, forecaster.settings))
            receipt = await asyncio.wrap_future(node.deliver(Delivery("http", rows)))
            if rounds := receipt.diverted.rounds:
                await asyncio.wait(map(asyncio.wrap_future, rounds), timeout=PATIENCE)
        answer = _described(receipt)
        stored = len(rows.table) - receipt.intake.too_old + receipt.diverted.readings
        return json_response(answer, 422 if answer["rejected"] and not stored else 200)

    @router.post(
        "/weather",
        status_code=204,
        openapi_extra=schemas.table_body(schemas.row_of(time="string", temperature="number", meter="string")),
    )
    async def add_weather(request: Request) -> Response:
        """Store weather, for the fleet or by meter. Rows in the future are the weather forecast."""
        kind, timezone = format_of(request), forecaster.settings.timezone
        async with uploads.body(request) as body:
            table = await uploads.parse(
                lambda: read_weather(bodies.as_source(body, kind), timezone=timezone, by_meter=True)
            )
            return await change(Change("weather", forecaster.without_deleted(table)))

    @router.put(
        "/groups", status_code=204, openapi_extra=schemas.table_body(schemas.row_of(meter="string", group="string"))
    )
    async def set_groups(request: Request) -> Response:
        """Replace the groups. An empty JSON array leaves just the fleet's total."""
        kind = format_of(request)
        async with uploads.body(request) as body:
            if body.strip() == b"[]":
                return await change(Change("groups", NO_GROUPS))
            table = await uploads.parse(lambda: read_groups(bodies.as_source(body, kind)))
            return await change(Change("groups", forecaster.without_deleted(table)))

    @router.delete("/meters/{meter:path}", status_code=204)
    async def delete_meter(meter: str) -> Response:
        """Erase a meter from memory and from every file, and refuse its readings until its tombstone is removed."""
        if not (forecaster.has_met(meter) or (cluster and cluster.directory.owner(meter))):
            raise UnknownMeterError(meter)
        return await change(Change("forget", None, {"meter": meter}))

    @router.delete("/tombstones/{meter:path}", status_code=204)
    async def remove_tombstone(meter: str) -> Response:
        """Take readings of a deleted meter again."""
        return await change(Change("readmit", None, {"meter": meter}))

    return router


def _described(receipt: Receipt) -> dict[str, Any]:
    intake, rejections, diverted = receipt
    return {
        "accepted": intake.accepted,
        "corrected": intake.corrected,
        "duplicate": intake.duplicate,
        "held": intake.stray,
        "forwarded": diverted.readings,
        "rejected": rejections.counts.total(),
        "reasons": dict(rejections.counts),
        "errors": [{"row": row, "reason": reason} for row, reason in rejections.examples],
    }
