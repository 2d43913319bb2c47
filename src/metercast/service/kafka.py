"""Kafka in and out. Offsets are committed once their readings are on disk."""

import json
import logging
import re
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

from metercast.errors import InputError
from metercast.service.addresses import Address, parse_address
from metercast.service.links import Feed, Link, add_records, decode_message
from metercast.service.node import Delivery, Node
from metercast.service.rows import Rejections, from_records

READINGS = "metercast.readings"
_DEFAULTS = {"group": "metercast", "forecasts": "metercast.forecasts"}
_TLS_FILES = {"ca": "ssl.ca.location", "cert": "ssl.certificate.location", "key": "ssl.key.location"}
_BATCH = 10_000
_BATCH_SECONDS = 0.1
_CONSUMING = {
    "auto.offset.reset": "earliest",
    "allow.auto.create.topics": True,
    "topic.metadata.refresh.interval.ms": 10_000,
    "queued.max.messages.kbytes": 16_384,
    "fetch.queue.backoff.ms": 10,
}
_PRODUCING = {"enable.idempotence": True, "partitioner": "murmur2_random", "queue.buffering.max.kbytes": 16_384}


def kafka_address(url: str) -> Address:
    address = parse_address(url, "kafka", _DEFAULTS)
    if not all(re.fullmatch(r"[\w.-]{0,249}", topic) for topic in (address.topic or "", _option(address, "forecasts"))):
        raise InputError("a Kafka topic has only letters, digits, dots, dashes and underscores; check the URL")
    # A client with no broker to call still checks its properties.
    _client(Consumer, address, _consuming(address), {"bootstrap.servers": ""}).close()
    return address


def _option(address: Address, name: str) -> str:
    return address.options.get(name, _DEFAULTS[name])


def _consuming(address: Address) -> dict[str, Any]:
    # After a crash, the partitions wait this long for their new holder. The newer protocol leaves it to the broker.
    timeout = {} if address.options.get("group.protocol") == "consumer" else {"session.timeout.ms": 10_000}
    return _CONSUMING | timeout | {"group.id": _option(address, "group")}


def new_producer(address: Address, on_error: Callable[[KafkaError], None]) -> Producer:
    producer: Producer = _client(Producer, address, _PRODUCING, {"error_cb": on_error})
    return producer


def _client(kind: Any, address: Address, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
    protocols = {(False, False): "plaintext", (False, True): "ssl", (True, False): "sasl_plaintext"}
    settings: dict[str, Any] = {
        "bootstrap.servers": str(address),
        "security.protocol": protocols.get((bool(address.user), address.tls), "sasl_ssl"),
        "log_level": 0,  # its own log goes straight to stderr; errors come through `error_cb`
        **{_TLS_FILES[name]: path for name, path in address.options.items() if name in _TLS_FILES},
    }
    if address.user:
        settings |= {"sasl.mechanism": "PLAIN", "sasl.username": address.user, "sasl.password": address.password or ""}
    given = {name: value for name, value in address.options.items() if "." in name}
    try:
        return kind(settings | defaults | given | fixed)
    except KafkaException as error:
        raise InputError(f"Kafka refuses its settings: {address.scrub(error.args[0].str())}; check the URL") from None


class KafkaLink(Link):
    def __init__(self, node: Node, address: Address) -> None:
        super().__init__(node, address)
        self._forecasts = _option(address, "forecasts")
        self._feed = Feed(node) if self._forecasts else None

    def session(self) -> None:
        fixed = {"enable.auto.commit": False, "enable.auto.offset.store": True, "error_cb": self._failed}
        fixed |= {"statistics.interval.ms": 5000, "stats_cb": self._observed}
        consumer = _client(Consumer, self.address, _consuming(self.address), fixed)
        producer = new_producer(self.address, self._failed) if self._feed else None
        try:
            consumer.subscribe([self.address.topic or READINGS], on_assign=lambda *_: self.report(True))
            while not self.stopping.is_set():
                messages = consumer.consume(_BATCH, _BATCH_SECONDS)
                if messages and self.store(self._delivery(messages)):
                    _commit(consumer)
                if self._feed and producer is not None:
                    self._publish(producer, self._feed)
        finally:
            consumer.close()
            if producer is not None:
                producer.flush(1)

    def _failed(self, error: KafkaError) -> None:
        if error.fatal():
            raise KafkaException(error)
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # it would hide the cause, which comes too
            self.report(False, error.str())

    def _observed(self, statistics: str) -> None:
        """The client reconnects by itself, and says so only in its statistics."""
        group = json.loads(statistics).get("cgrp", {})
        if (group.get("state"), group.get("join_state")) == ("up", "steady"):
            self.report(True)

    def _delivery(self, messages: list[Message]) -> Delivery:
        records: list[Any] = []
        rejections = Rejections()
        for message in messages:
            if error := message.error():
                logging.getLogger("metercast").warning("Kafka reports: %s", self.address.scrub(error.str()))
            elif (payload := message.value()) is not None:  # a null is a compacted topic's own deletion marker
                document = decode_message(payload, rejections)
                if type(document) is dict and "meter" in document:
                    records.append(document)
                elif document is not None:
                    add_records(records, document, _key(message))
        rows = from_records(records, self.node.forecaster.settings.timezone)
        rows.rejections.counts.update(rejections.counts)
        return Delivery("kafka", rows)

    def _publish(self, producer: Producer, feed: Feed) -> None:
        producer.poll(0)
        if len(producer) < 1000:
            for meter, document in feed.due():
                producer.produce(self._forecasts, document, meter.encode())


def _key(message: Message) -> str | None:
    try:
        return (message.key() or b"").decode() or None
    except UnicodeDecodeError:
        return None


def _commit(consumer: Consumer) -> None:
    """Commit all that `consume` has handed over. A commit that is lost only brings harmless repeats."""
    try:
        consumer.commit(asynchronous=True)
    except KafkaException as error:
        logging.getLogger("metercast").warning("A Kafka commit failed: %s", error.args[0].name())
