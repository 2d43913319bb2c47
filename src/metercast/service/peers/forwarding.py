"""How a request about another node's meter is answered."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from urllib.parse import quote

import httpx
from fastapi import Request, Response

from metercast.service.guard import PEER_ROUTES
from metercast.service.limits import UnavailableError
from metercast.service.peers.cluster import Cluster
from metercast.service.peers.link import Link
from metercast.service.peers.standing_in import stand_in_forecast
from metercast.service.web import json_response


class Forwarder:
    """Asks a meter's owner, or else each stand-in in turn. A request that a peer has passed on goes no further."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client = httpx.AsyncClient(**cluster.client_options)

    async def forecast(
        self, request: Request, meter: str, horizon: timedelta, quantiles: Sequence[float]
    ) -> Response | None:
        """The answer, or None if the meter is no other node's."""
        cluster = self._cluster
        if (owner := cluster.directory.owner(meter)) is None:
            return None
        here: list[Link | None] = [None] * cluster.settings.stand_in
        for link in here if _passed_on(request) else cluster.answerers(owner):
            if link is None:
                if document := await asyncio.to_thread(stand_in_forecast, cluster, owner, meter, horizon, quantiles):
                    return json_response(document)
            elif (reply := await self._ask(link, request, meter, "forecast")) and (
                reply.status_code == 200 or (link.peer is owner and reply.status_code < 500)
            ):
                return reply
        raise UnavailableError(
            f"node {owner.name}, which owns this meter, is away and no stand-in can forecast it; "
            "restart the node, or send the meter's recent readings to one that stands in"
        )

    async def from_owner(self, request: Request, meter: str, topic: str) -> Response | None:
        """The same for what only the owner knows."""
        if (owner := self._cluster.directory.owner(meter)) is None:
            return None
        link = next((link for link in self._cluster.links if link.peer is owner), None)
        if link is None or _passed_on(request) or not (reply := await self._ask(link, request, meter, topic)):
            raise UnavailableError(
                f"only node {owner.name} holds this meter's history, and it is away; ask again later"
            )
        return reply

    async def _ask(self, link: Link, request: Request, meter: str, topic: str) -> Response | None:
        if link.peer is None or not link.peer.up:
            return None
        # A dot is escaped too, or an id of dots would be taken for a step up the path.
        path = f"{link.url}{PEER_ROUTES}/v1/meters/{quote(meter, safe='').replace('.', '%2E')}/{topic}"
        try:
            reply = await self._client.get(path, params=str(request.query_params))
        except httpx.HTTPError as error:
            link.lose(str(error) or "it does not answer in time")
            return None
        return None if reply.status_code in (401, 403) else json_response(reply.content, reply.status_code)


def _passed_on(request: Request) -> bool:
    return bool(request.scope["path"].startswith(PEER_ROUTES))
