"""What the broker inputs share: a thread that stores before it acknowledges, and forecasts to send back."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from metercast.errors import InputError
from metercast.forecaster.changes import Change
from metercast.service import limits
from metercast.service.addresses import Address
from metercast.service.answers import forecast_documents
from metercast.service.bodies import decode_json
from metercast.service.limits import UnavailableError
from metercast.service.node import Delivery, Node
from metercast.service.rows import Rejections

_log = logging.getLogger("metercast")
_RETRY_SECONDS = 1.0
_METERS_AT_ONCE = 48
_PUBLISH_SHARE = 0.05  # of the wall clock
_ROUND_SECONDS = 1.0


def decode_message(payload: bytes | bytearray, rejections: Rejections) -> Any:
    """The message's JSON object or array, or None once it has been rejected."""
    if len(payload) > limits.MESSAGE_BYTES:
        rejections.counts["a message over 1 MiB"] += 1
    elif isinstance(document := decode_json(payload), dict | list):
        return document
    else:
        rejections.counts["a message that is no JSON object or array"] += 1
    return None


def add_records(records: list[Any], document: Any, meter: str | None) -> None:
    """A record that names no meter belongs to the one in its message's key or topic."""
    for record in document if isinstance(document, list) else [document]:
        if meter is not None and isinstance(record, dict):
            record.setdefault("meter", meter)
        records.append(record)


class Link:
    """One broker. Its thread reads no more until what it has read is on disk, which is all the back-pressure."""

    def __init__(self, node: Node, address: Address) -> None:
        self.node, self.address = node, address
        self.stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_running, name=address.kind)
        node.links[address.kind] = False

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self.stopping.set()
        self._thread.join()

    def session(self) -> None:
        """Connect and consume until the connection ends or the link is stopping."""
        raise NotImplementedError

    def _keep_running(self) -> None:
        while not self.stopping.is_set():
            try:
                self.session()
            except Exception as error:
                self.report(False, error)
            self.stopping.wait(_RETRY_SECONDS)

    def report(self, connected: bool, cause: object = "") -> None:
        kind = self.address.kind
        if not connected:
            _log.warning("No connection to %s at %s, retrying: %s", kind, self.address, self.address.scrub(cause))
        elif not self.node.links[kind]:
            _log.info("Connected to %s at %s.", kind, self.address)
        self.node.links[kind] = connected

    def store(self, delivery: Delivery) -> bool:
        """Whether the delivery is on disk. A full disk is waited out, so only stopping gives False."""
        while True:
            try:
                self.node.deliver(delivery).result()
                return True
            except UnavailableError:
                if self.stopping.wait(_RETRY_SECONDS):
                    return False


class Feed:
    """The forecasts of meters that have new readings, a few at a time and within a small share of a core."""

    def __init__(self, node: Node) -> None:
        self._node, self._lock = node, threading.Lock()
        self._changed: set[str] = set()
        self._round: list[str] = []
        self._deleted: list[str] = []
        self._resume_at = 0.0
        node.listeners.append(self._note)

    def _note(self, change: Change) -> None:
        with self._lock:
            if change.kind == "forget":
                self._deleted.append(change.values["meter"])
            elif change.kind == "readings" and change.table is not None:
                self._changed.update(change.table["meter"].to_list())

    def due(self) -> Iterator[tuple[str, bytes | None]]:
        """Ids with their forecast as JSON, or with None for a meter that was deleted."""
        while self._deleted:
            yield self._deleted.pop(), None
        if (began := time.monotonic()) < self._resume_at:
            return
        if not self._round:
            with self._lock:
                self._round, self._changed = list(self._changed), set()
        meters = self._round[-_METERS_AT_ONCE:]
        del self._round[-_METERS_AT_ONCE:]
        if meters:
            yield from self._documents(meters)
            self._resume_at = began + max(
                (time.monotonic() - began) / _PUBLISH_SHARE, _ROUND_SECONDS * (not self._round)
            )

    def _documents(self, meters: list[str]) -> Iterator[tuple[str, bytes]]:
        forecaster = self._node.forecaster
        try:
            table = forecaster.forecast(meters=forecaster.with_readings(meters))
        except InputError:  # one was deleted just now, or none has been let in
            return
        yield from forecast_documents(table, forecaster.settings.timezone, self._node.settings.name)
