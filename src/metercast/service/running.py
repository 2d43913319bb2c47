"""A node as a process: its socket, its log, its brokers and a clean stop."""

import contextlib
import gc
import logging
import signal
import socket
import ssl
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl
import uvicorn

from metercast.errors import InputError
from metercast.evaluation.text import inert
from metercast.forecaster import Forecaster
from metercast.forecaster.changes import Change
from metercast.service.app import create_app
from metercast.service.guard import READ_TOKEN, WRITE_TOKEN, Tokens, is_loopback
from metercast.service.links import Link
from metercast.service.node import NO_GROUPS, Node
from metercast.service.peers.cluster import Cluster

_log = logging.getLogger("metercast")
_QUIET_SECONDS = 10
_STOP_SECONDS = 10


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    tokens: Tokens
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if not (self.tokens or is_loopback(self.host)):
            raise InputError(f"a node on {self.host} would be open to the network; set {READ_TOKEN} and {WRITE_TOKEN}")
        try:
            if self.certificate or self.key:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate or "", self.key)
        except OSError:
            raise InputError("the TLS certificate or its key cannot be loaded; give both as PEM files") from None

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host.strip("[]"), self.port), family=family, backlog=1024)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise InputError(f"cannot listen on {self.host}:{self.port}: {cause}; try another --port") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket) -> str:
        host, port = listener.getsockname()[:2]
        return f"{'https' if self.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class _Log(logging.StreamHandler):  # type: ignore[type-arg]
    """Says each kind of warning at most every ten seconds, so that a bad sender cannot fill the disk."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        self._said: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        kind = record.msg, *(each for each in tuple(record.args or ())[:2] if isinstance(each, str))
        self._said = {each: at for each, at in list(self._said.items()) if now - at < _QUIET_SECONDS}
        return record.levelno < logging.WARNING or self._said.setdefault(kind, now) == now

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record) if record.exc_info else inert(super().format(record))


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    server, handlers, level = logging.getLogger("uvicorn"), _log.handlers, _log.level
    _log.handlers = server.handlers = [_Log()]
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        _log.handlers, _log.level, server.handlers = handlers, level, []


def warm_up(model: str) -> None:
    """Load the kernels now, or the first request would wait for them and the first update seem to cost seconds."""
    times = pl.datetime_range(datetime(2026, 1, 1), datetime(2026, 1, 5), "1h", eager=True)
    forecaster = Forecaster("1h", groups=NO_GROUPS, model=model, device="cpu")
    forecaster.learn(pl.DataFrame({"meter": "a", "time": times, "value": times.dt.hour()}))
    forecaster.forecast_groups()


def prepare(node: Node, weather: pl.DataFrame | None) -> None:
    """The dashboard shows the fleet's total, whose intervals are calibrated only if it is kept as a group."""
    if node.forecaster.groups is None:
        node.change(Change("groups", NO_GROUPS)).result()
    if weather is not None:
        node.change(Change("weather", node.forecaster.without_deleted(weather))).result()


def run(
    node: Node, endpoint: Endpoint, listener: socket.socket, links: Sequence[Link], cluster: Cluster | None
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests under way and stop the links."""
    config = uvicorn.Config(
        create_app(node, endpoint.tokens, cluster),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_STOP_SECONDS,
        ssl_certfile=endpoint.certificate,
        ssl_keyfile=endpoint.key,
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has stopped, which must not end the process before its snapshot.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, server.handle_exit)
    # A forecast waits for the GIL at each kernel, and for every full collection of the modules' objects.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    gc.set_threshold(50_000)
    with contextlib.ExitStack() as running:
        for link in filter(None, (cluster, *links)):
            link.start()
            running.callback(link.stop)
        _log.info("Node %s is serving on %s", node.settings.name, endpoint.url(listener))
        server.run([listener])
        _log.info("Stopping.")
