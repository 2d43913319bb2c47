"""The node's HTTP application: the API, the dashboard, and what operators poll."""

from importlib import metadata, resources
from typing import Any

import jinja2
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp

from metercast.service.guard import PEER_ROUTES, Guard, Tokens
from metercast.service.node import Node
from metercast.service.overview import Overview
from metercast.service.peers.cluster import Cluster
from metercast.service.peers.forwarding import Forwarder
from metercast.service.peers.routes import peer_routes
from metercast.service.reads import fleet_routes, meter_routes
from metercast.service.status import Metrics
from metercast.service.web import FleetWork, answer_errors, json_error, json_response
from metercast.service.writes import write_routes

_STATIC = {
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "page.css": ("metercast.evaluation", "templates/page.css"),
    "page.js": ("metercast.evaluation", "templates/page.js"),
    "dashboard.css": ("metercast.service", "static/dashboard.css"),
    "dashboard.js": ("metercast.service", "static/dashboard.js"),
}


def create_app(node: Node, tokens: Tokens, cluster: Cluster | None = None) -> ASGIApp:
    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="metercast", version=metadata.version("metercast"), docs_url=None, redoc_url=None)
    overview, work = Overview(node), FleetWork()
    answer_errors(app)
    meters = meter_routes(node, Forwarder(cluster) if cluster else None)
    for router in (meters, write_routes(node, cluster), fleet_routes(node, overview, work), _operations(node)):
        app.include_router(router)
    if cluster and cluster.links:
        for router in (peer_routes(cluster), meters):
            app.include_router(router, prefix=PEER_ROUTES, include_in_schema=False)
    app.include_router(_pages(app), include_in_schema=False)
    app.include_router(_charts(overview, work), include_in_schema=False)
    _describe_tokens(app.openapi())
    return Guard(app, tokens)


def _describe_tokens(schema: dict[str, Any]) -> None:
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}, {}]


def _operations(node: Node) -> APIRouter:
    router, metrics = APIRouter(), Metrics(node)

    @router.get("/healthz")
    async def health_check() -> Response:
        """200 while readings can be stored, and 503 after one could not. It needs no token."""
        return json_error(503, "the last write to disk failed") if node.store.fault else json_response({"status": "ok"})

    @router.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return router


def _pages(app: FastAPI) -> APIRouter:
    router = APIRouter()
    templates = jinja2.Environment(loader=jinja2.PackageLoader("metercast.service", "static"), autoescape=True)

    @router.get("/")
    async def dashboard() -> Response:
        return HTMLResponse(templates.get_template("dashboard.html").render())

    @router.get("/docs")
    async def documentation() -> Response:
        return HTMLResponse(templates.get_template("docs.html").render(api=app.openapi()))

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in _STATIC:
            return json_error(404, "there is no such file")
        package, path = _STATIC[name]
        return FileResponse(str(resources.files(package) / path), headers={"Cache-Control": "max-age=600"})

    return router


def _charts(overview: Overview, work: FleetWork) -> APIRouter:
    router = APIRouter(prefix="/charts")

    @router.get("/total")
    async def total() -> Response:
        return json_response(await work.run(overview.total.get))

    @router.get("/meter")
    async def meter(id: str) -> Response:
        return json_response(overview.meter_chart(id))

    @router.get("/accuracy")
    async def accuracy() -> Response:
        return json_response(overview.accuracy_chart())

    return router
