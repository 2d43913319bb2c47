"""The routes that only peers call."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from metercast.errors import InputError
from metercast.resilience import Summary, wire
from metercast.service.peers import tombstones
from metercast.service.peers.cluster import Cluster
from metercast.service.peers.link import NAME_HEADER
from metercast.service.peers.messages import Entries, unpack_readings
from metercast.service.web import Uploads, json_response

Sender = Annotated[str, Header(alias=NAME_HEADER)]


def peer_routes(cluster: Cluster) -> APIRouter:
    router, uploads = APIRouter(), Uploads()

    async def take(request: Request, work: Callable[[bytes], object]) -> Response:
        async with uploads.body(request) as body:
            await asyncio.to_thread(work, body)
        return Response(status_code=204)

    def guest(sender: str) -> str:
        if not cluster.settings.stand_in:
            raise InputError("this node does not stand in; send it no summaries")
        return cluster.sender(sender).name

    @router.post("/heartbeat")
    async def heartbeat() -> Response:
        return json_response(cluster.heartbeat().model_dump_json().encode())

    @router.post("/meters")
    async def meters(request: Request, sender: Sender) -> Response:
        peer = cluster.sender(sender)
        return await take(request, lambda body: cluster.absorb(peer, Entries.of(*wire.unpack(body))))

    @router.post("/readings")
    async def readings(request: Request) -> Response:
        return await take(request, lambda body: cluster.receive(*unpack_readings(body)))

    @router.post("/tombstones")
    async def deletions(request: Request) -> Response:
        def bury(body: bytes) -> None:
            verdicts = tombstones.from_arrays(wire.unpack(body)[1])
            cluster.node.run(lambda: cluster.router.bury(verdicts)).result()

        return await take(request, bury)

    @router.post("/summary")
    async def summary(request: Request, sender: Sender) -> Response:
        name = guest(sender)
        return await take(request, lambda body: cluster.enhancer.maintain(name, body))

    @router.post("/weights")
    async def weights(sender: Sender) -> Response:
        return Response(Summary.of_weights(await asyncio.to_thread(cluster.enhancer.offer, guest(sender))).encode())

    return router
