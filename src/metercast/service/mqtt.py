"""MQTT 5 in and out. A message is acknowledged once its readings are on disk, in a session that outlives the node."""

import re
import ssl
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from metercast.errors import InputError
from metercast.service import limits
from metercast.service.addresses import Address, parse_address
from metercast.service.bodies import decode_json
from metercast.service.devices import Devices, Sighting
from metercast.service.home_assistant import discovery
from metercast.service.links import Feed, Link, add_records, decode_message
from metercast.service.node import Delivery, Node
from metercast.service.rows import Rejections, from_records
from metercast.service.screening import USUAL_INTERVAL

READINGS = "metercast/readings"
_DEFAULTS = {
    "forecasts": "metercast/forecasts",
    "devices": "tele/+/SENSOR,+/status/+,zigbee2mqtt/#,dsmr/json",
    "discovery": "homeassistant",
}
_FILTER = re.compile(r"(?:(?:[^/+#\0]*|\+)/)*(?:[^/+#\0]*|[+#])")
_IN_FLIGHT = 4096  # told to the broker, whose own default may be as low as 20
_BATCH_BYTES = 8 * 2**20
_BATCH_SECONDS = 0.1
_LULL_SECONDS = 0.003
_SESSION_SECONDS = 14 * 86_400
_BACKLOG_SECONDS = 2.0
_MOST_DISCOVERED = 200


def mqtt_address(url: str) -> Address:
    address = parse_address(url, "mqtt", _DEFAULTS)
    options = _DEFAULTS | address.options
    if len(address.hosts) > 1:
        raise InputError("the mqtt URL names several hosts; give one")
    if not all(map(_FILTER.fullmatch, [address.topic or "", *options["devices"].split(",")])):
        raise InputError("the mqtt URL has a wildcard inside a level, or levels after #; write it like site/+/meters/#")
    if re.search("[+#]", options["forecasts"] + options["discovery"]):
        raise InputError("forecasts= and discovery= are topics to publish under; leave out + and #")
    new_client(address, "")
    return address


def new_client(address: Address, name: str) -> Client:
    client = Client(CallbackAPIVersion.VERSION2, name, protocol=MQTTv5, manual_ack=True)
    if address.user or address.password:
        client.username_pw_set(address.user or "", address.password)
    if address.tls:
        try:
            context = ssl.create_default_context(cafile=address.options.get("ca"))
            if "cert" in address.options:
                context.load_cert_chain(address.options["cert"], address.options.get("key"))
        except ssl.SSLError:
            raise InputError("the mqtt ca, cert or key cannot be loaded; give PEM files") from None
        client.tls_set_context(context)
    return client


def meter_topic(prefix: str, meter: str) -> str:
    """The id becomes one level, whatever slashes or wildcards it holds."""
    return f"{prefix}/{quote(meter, safe='')}"


class MqttLink(Link):
    def __init__(self, node: Node, address: Address) -> None:
        super().__init__(node, address)
        self._options = _DEFAULTS | address.options
        self._topic = address.topic or READINGS
        self._devices = Devices(node.forecaster.settings.timezone)
        self._feed = Feed(node) if self._options["forecasts"] else None
        self._inbox: list[MQTTMessage] = []
        self._inbox_bytes, self._live_from = 0, 0.0
        self._announced: set[str] = set()

    def session(self) -> None:
        client = new_client(self.address, f"metercast-{self.node.settings.name}")
        client.on_connect, client.on_message, client.on_subscribe = self._connected, self._received, self._subscribed
        terms = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.SessionExpiryInterval, terms.ReceiveMaximum = _SESSION_SECONDS, _IN_FLIGHT
        terms.MaximumPacketSize = 2 * limits.MESSAGE_BYTES
        # What an earlier connection left unacknowledged comes again, and its ids mean nothing on this one.
        self._inbox, self._inbox_bytes, self._announced = [], 0, set()
        try:
            client.connect(*self.address.hosts[0], clean_start=False, properties=terms)
            while not self.stopping.is_set():
                if client.loop(0.2):
                    raise ConnectionError("the broker closed the connection")
                if self._inbox:
                    self._drain(client)
                if self._feed and client.is_connected() and not client.want_write():
                    self._publish(client, self._feed)
        finally:
            client.disconnect()

    def _connected(self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, __: Any) -> None:
        if reason.is_failure:
            raise ConnectionError(f"the broker answered {str(reason).lower()!r}")
        self._live_from = time.monotonic() + _BACKLOG_SECONDS * flags.session_present
        ours = self._topic if self._topic.endswith("#") else f"{self._topic}/#"
        filters = dict.fromkeys(filter(None, [ours, *self._options["devices"].split(",")]))
        # A retained message that came again at each reconnection would undo later corrections.
        options = SubscribeOptions(1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        client.subscribe([(each, options) for each in filters])

    def _subscribed(self, _: Client, __: Any, mid: int, reasons: list[ReasonCode], properties: Any) -> None:
        if all(reason.is_failure for reason in reasons):
            raise ConnectionError("the broker refused every subscription")
        self.report(True)

    def _received(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._inbox.append(message)
        self._inbox_bytes += len(message.payload)

    def _drain(self, client: Client) -> None:
        """Read what else has come, store it all, and acknowledge it."""
        inbox, count, until = self._inbox, 0, time.monotonic() + _BATCH_SECONDS
        while count < len(inbox) < _IN_FLIGHT and self._inbox_bytes < _BATCH_BYTES and time.monotonic() < until:
            count = len(inbox)
            client.loop_read()
            if count == len(inbox):  # each batch costs a sync, so a short lull does not end one
                client.loop(_LULL_SECONDS)
        self._inbox, self._inbox_bytes = [], 0
        if all(map(self.store, self._deliveries(inbox))):
            for message in inbox:
                client.ack(message.mid, message.qos)

    def _deliveries(self, messages: list[MQTTMessage]) -> list[Delivery]:
        records: list[Any] = []
        sightings: list[Sighting] = []
        rejections, prefix, now = Rejections(), f"{self._topic}/", datetime.now(UTC)
        for message in messages:
            topic = message.topic
            if ours := f"{topic}/".startswith(prefix):
                document = decode_message(message.payload, rejections) if message.payload else None
            else:  # a broker carries much else, and that is no fault
                document = decode_json(message.payload)
            if type(document) is dict and "meter" in document and "value" in document:
                records.append(document)
            elif ours and document is not None:
                add_records(records, document, unquote(topic[len(prefix) :]) or None)
            elif isinstance(document, list):
                records += [each for each in document if isinstance(each, dict) and {"meter", "value"} <= each.keys()]
            elif isinstance(document, dict):
                fresh = not message.retain and message.timestamp >= self._live_from
                sightings.append(Sighting(document, topic, now if fresh else None))
        deliveries = self._from_devices(sightings, rejections)
        if records or rejections.counts:
            rows = from_records(records, self.node.forecaster.settings.timezone)
            rows.rejections.counts.update(rejections.counts)
            deliveries.insert(0, Delivery("mqtt", rows))
        return deliveries

    def _from_devices(self, sightings: list[Sighting], rejections: Rejections) -> list[Delivery]:
        forecaster = self.node.forecaster
        if not sightings or (samples := self._devices.samples(sightings, forecaster.zoned, rejections)).is_empty():
            return []
        rows, memos = self._devices.readings(samples, forecaster.memos, forecaster.interval or USUAL_INTERVAL)
        return [Delivery("mqtt", rows, memos)]

    def _publish(self, client: Client, feed: Feed) -> None:
        for meter, document in feed.due():
            topic = meter_topic(self._options["forecasts"], meter)
            client.publish(topic, document, retain=True)
            # Home Assistant is for a home or a building; a utility's fleet would swamp it.
            new = meter not in self._announced and self.node.forecaster.enrolled <= _MOST_DISCOVERED
            if self._options["discovery"] and (new or document is None):
                for place, configuration in discovery(self._options["discovery"], meter, topic):
                    client.publish(place, document and configuration, retain=True)
                (self._announced.add if document else self._announced.discard)(meter)
