"""`metercast serve`: an edge node."""

import contextlib
import dataclasses
import socket
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metercast.cli.learning import LearningOptions
from metercast.cli.options import blaming
from metercast.cli.reading import ReadingOptions
from metercast.errors import InputError

if TYPE_CHECKING:
    from metercast.forecaster.live import LiveForecaster
    from metercast.service.links import Link
    from metercast.service.node import Node, NodeSettings
    from metercast.service.peers.settings import PeerSettings


def _option(description: str, metavar: str, **bounds: float) -> Any:
    return typer.Option(help=description, metavar=metavar, show_envvar=False, **bounds)  # type: ignore[call-overload]


def _configure(context: typer.Context, path: Path | None) -> None:
    """Let every option come from METERCAST_NAME or else from the file, when it is not given as a flag."""
    context.auto_envvar_prefix = "METERCAST"
    if path is None:
        return
    try:
        table = {name.replace("-", "_"): value for name, value in tomllib.loads(path.read_text("utf-8-sig")).items()}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}; write lines such as port = 8000") from None
    options = {each.name: each for each in context.command.params if each.name != "config"}
    for name, value in table.items():
        if name not in options:
            fix = "tokens come from the environment only" if "token" in name else "use the names in --help"
            raise InputError(f"{path} has no setting {name!r}; {fix}")
        if isinstance(value, dict) or (isinstance(value, list) and not options[name].multiple):
            raise InputError(f"{name} in {path} takes one value; write it like {name} = ...")
        listed = [str(each) for each in (value if isinstance(value, list) else [value])]
        table[name] = listed if options[name].multiple else listed[0]
    context.default_map = table


@dataclasses.dataclass(frozen=True)
class NodeOptions:
    state: Annotated[Path, _option("The node's folder, which `forecast --state` can also use.", "DIR")]
    host: Annotated[str, _option("Address to listen on. Beyond loopback, tokens must be set.", "ADDRESS")] = "127.0.0.1"
    port: Annotated[int, _option("Port to listen on; 0 takes a free one.", "N", min=0, max=65_535)] = 8000
    name: Annotated[str | None, _option("The node's name; the host's unless given.", "NAME")] = None
    interval: Annotated[str | None, _option("Of the readings; as the first show, or else 30m.", "LENGTH")] = None
    timezone: Annotated[str | None, _option("Zone of the meters, such as Europe/London.", "ZONE")] = None
    mqtt: Annotated[str | None, _option("Broker, as mqtt://HOST:PORT/TOPIC or mqtts://...", "URL")] = None
    kafka: Annotated[str | None, _option("Brokers, as kafka://HOST:PORT/TOPIC or kafkas://...", "URL")] = None
    tls_cert: Annotated[Path | None, _option("Serve HTTPS with this PEM certificate.", "FILE")] = None
    tls_key: Annotated[Path | None, _option("Its key, unless that is in the same file.", "FILE")] = None
    max_meters: Annotated[int, _option("Reject new meters past this many.", "N", min=1)] = 250_000
    learn_share: Annotated[float, _option("The most of its time that it may spend learning.", "SHARE")] = 0.25
    learn_wait: Annotated[str, _option("Learn from less than a day's readings after this long.", "LENGTH")] = "26h"
    journal_mib: Annotated[int, _option("Take a snapshot by the time the journal is this large.", "N", min=1)] = 256

    def settings(self) -> "NodeSettings":
        from metercast.readings import parse_duration
        from metercast.service.node import NodeSettings

        with blaming("--learn-wait"):
            wait = parse_duration(self.learn_wait)
        name = socket.gethostname() if self.name is None else self.name
        return NodeSettings(name, self.state, self.max_meters, self.learn_share, wait, self.journal_mib * 2**20)

    def links(self) -> list[Callable[["Node"], "Link"]]:
        """What makes each broker's link, once its URL has been checked."""
        links: list[Callable[[Node], Link]] = []
        if self.mqtt:
            from metercast.service.mqtt import MqttLink, mqtt_address

            mqtt = mqtt_address(self.mqtt)
            links.append(lambda node: MqttLink(node, mqtt))
        if self.kafka:
            from metercast.service.kafka import KafkaLink, kafka_address

            kafka = kafka_address(self.kafka)
            links.append(lambda node: KafkaLink(node, kafka))
        return links


@dataclasses.dataclass(frozen=True)
class PeerOptions:
    peer: Annotated[list[str] | None, _option("Another node, which must list this one too. Repeatable.", "URL")] = None
    peer_ca: Annotated[Path | None, _option("Trust these PEM certificates for https peers.", "FILE")] = None
    profiles: Annotated[bool, _option("Give peers each meter's typical day, to stand in with.", "")] = True
    stand_in: Annotated[bool, _option("Answer for a peer that is away.", "")] = True
    summaries: Annotated[
        str, _option("What peers may be sent, in order of trial, or none. GS discloses instances.", "NAMES")
    ] = "ECG,MD,weights"
    summary_kb: Annotated[int, _option("The most a day for keeping each peer fit to stand in.", "N", min=0)] = 500

    def settings(self, token: str | None) -> "PeerSettings":
        from metercast.resilience.summaries import parse_strategy
        from metercast.service.peers.settings import PeerSettings, peer_url

        urls = tuple(dict.fromkeys(map(peer_url, self.peer or ())))
        names = [] if self.summaries.lower() == "none" else self.summaries.replace(",", " ").split()
        with blaming("--summaries"):
            strategies = tuple(map(parse_strategy, names))
        return PeerSettings(urls, token, self.peer_ca, self.profiles, self.stand_in, strategies, 1000 * self.summary_kb)


def serve(
    options: NodeOptions,
    peers: PeerOptions,
    learning: LearningOptions,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="TOML of these options. A flag outranks METERCAST_NAME, which outranks the file.",
            envvar="METERCAST_CONFIG",
            is_eager=True,
            callback=_configure,
        ),
    ] = None,
) -> None:
    """Run a node that takes readings over HTTP, MQTT or Kafka, keeps learning, and serves forecasts.

    Tokens come from METERCAST_READ_TOKEN, METERCAST_WRITE_TOKEN and METERCAST_PEER_TOKEN.
    """
    run_node(options, learning, peers=peers)


def run_node(
    options: NodeOptions,
    learning: LearningOptions,
    ready: Callable[["Node", str], None] | None = None,
    peers: PeerOptions | None = None,
) -> None:
    """Serve until a signal stops it. `ready` is called with the node and its URL."""
    from metercast.service import require

    require("serve", *(extra for extra in ("mqtt", "kafka") if getattr(options, extra)))
    from metercast.forecaster.storage import locked
    from metercast.service import running
    from metercast.service.guard import PEER_TOKEN, Tokens
    from metercast.service.node import Node
    from metercast.service.peers.cluster import join

    settings, links = options.settings(), options.links()
    endpoint = running.Endpoint(
        options.host, options.port, Tokens.from_environment(), options.tls_cert, options.tls_key
    )
    peer_settings = (peers or PeerOptions()).settings(endpoint.tokens.peer)
    if peer_settings.urls and endpoint.tokens and not peer_settings.token:
        raise InputError(f"a node with tokens needs one for its peers too; set {PEER_TOKEN} on every node")
    learning.check()
    with locked(options.state, serving=True), endpoint.listen() as listener:
        forecaster = _forecaster(options, learning)
        weather = learning.read_weather(forecaster.settings.timezone)
        running.warm_up(forecaster.settings.model)
        with running.logging_to_stderr(), contextlib.closing(Node(forecaster, settings)) as node:
            running.prepare(node, weather)
            if ready:
                ready(node, endpoint.url(listener))
            running.run(node, endpoint, listener, [link(node) for link in links], join(node, peer_settings))


def _forecaster(options: NodeOptions, learning: LearningOptions) -> "LiveForecaster":
    from metercast.forecaster.live import LiveForecaster

    if saved := LiveForecaster.saved_in(options.state):
        forecaster = LiveForecaster.load(options.state, device=learning.device or "auto")
        reading = ReadingOptions(timezone=options.timezone, interval=options.interval)
        learning.check_against(forecaster, options.state, reading)
    else:
        forecaster = LiveForecaster(options.interval, options.timezone, **learning.settings())
    periods = forecaster.periods
    learning.with_periods(forecaster, None)
    # These are not journaled, so they must be in the snapshot that the journal follows.
    if not saved or forecaster.periods != periods:
        forecaster.save(options.state)
    return forecaster
