"""Playing readings into a node over HTTP, or into a broker."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.evaluation.table_text import iso_stamps
from metercast.service import require

Send = Callable[[pl.DataFrame], None]
_BATCH = 5000
_PATIENCE = 30  # seconds without progress


def play(readings: pl.DataFrame, send: Send, rate: float | None, progress: Callable[[int], object] = int) -> None:
    """Send readings in time order, at `rate` a second or as fast as they are taken."""
    size = _BATCH if rate is None else max(1, min(_BATCH, round(rate / 10)))
    began, sent = time.monotonic(), 0
    for batch in readings.sort("time", maintain_order=True).iter_slices(size):
        if rate is not None:
            time.sleep(max(began + sent / rate - time.monotonic(), 0))
        send(batch.with_columns(iso_stamps(batch["time"], None)))
        sent += len(batch)
        progress(len(batch))


def sender(url: str, outcomes: Counter[str]) -> contextlib.AbstractContextManager[Send]:
    """A way to send to `url`. By the end of its block, all that was sent has been acknowledged and counted."""
    kind = url.partition("://")[0].removesuffix("s")
    if kind not in ("http", "mqtt", "kafka"):
        raise InputError("--to is not a URL of a node or a broker; begin it with http://, mqtt:// or kafka://")
    require("serve", *[kind] * (kind != "http"))
    return {"http": _http, "mqtt": _mqtt, "kafka": _kafka}[kind](url, outcomes)


def _messages(batch: pl.DataFrame) -> Iterator[tuple[str, str]]:
    return zip(batch["meter"], batch.to_struct().struct.json_encode(), strict=True)


@contextlib.contextmanager
def _http(url: str, outcomes: Counter[str]) -> Iterator[Send]:
    import httpx

    from metercast.service.guard import WRITE_TOKEN, is_loopback, token_from

    token = token_from(WRITE_TOKEN)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    try:
        target = httpx.URL(url.rstrip("/").removesuffix("/v1/readings") + "/v1/readings")
    except httpx.InvalidURL:
        raise InputError("--to cannot be read; write it like http://localhost:8000") from None

    def post(body: str) -> httpx.Response:
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                response = client.post(target, content=body)
                if response.status_code not in (429, 503) or time.monotonic() > deadline:
                    return response
            except httpx.TransportError as error:
                # A node that has answered before may only be restarting.
                if not outcomes or time.monotonic() > deadline:
                    raise InputError(f"{target.netloc.decode()} does not answer ({error}); check the URL") from None
            time.sleep(1)

    def send(batch: pl.DataFrame) -> None:
        response = post(batch.write_json())
        answer = response.json() if response.headers.get("content-type") == "application/json" else {}
        if "accepted" not in answer:
            hint = f" (replay takes it from {WRITE_TOKEN})" * (response.status_code == 401)
            raise InputError(f"the node answered {response.status_code}: {answer.get('detail', 'check the URL')}{hint}")
        outcomes.update({name: answer[name] for name in ("accepted", "corrected", "duplicate", "held", "forwarded")})
        outcomes.update({f"rejected for {reason}": count for reason, count in answer["reasons"].items()})

    with httpx.Client(headers=headers, timeout=120, trust_env=not is_loopback(target.host)) as client:
        yield send


@contextlib.contextmanager
def _mqtt(url: str, outcomes: Counter[str]) -> Iterator[Send]:
    from metercast.service.mqtt import READINGS, mqtt_address, new_client

    address = mqtt_address(url)
    client, sent = new_client(address, ""), 0
    topic = (address.topic or READINGS).removesuffix("/#")

    def connected(_: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            raise ConnectionError(str(reason))

    def published(_: Any, __: Any, mid: int, reason: Any, properties: Any) -> None:
        # "No matching subscribers" is a success to MQTT, and a loss to us.
        outcomes[f"lost: {str(reason).lower()}" if reason.value else "published"] += 1

    def wait(done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not done():
            if client.loop(1) or time.monotonic() > deadline:
                raise ConnectionError("the connection ended or stalled")

    def has_room() -> bool:
        return sent - outcomes.total() < client.max_inflight_messages

    def send(batch: pl.DataFrame) -> None:
        nonlocal sent
        for _, message in _messages(batch):
            client.publish(topic, message, qos=1)
            sent += 1
            wait(has_room)

    client.on_connect, client.on_publish = connected, published
    try:
        client.connect(*address.hosts[0])
        wait(client.is_connected)
        yield send
        wait(lambda: outcomes.total() == sent)
    except OSError as error:
        raise InputError(f"cannot publish to {address}: {address.scrub(error)}; check the URL and the broker") from None
    finally:
        client.disconnect()


@contextlib.contextmanager
def _kafka(url: str, outcomes: Counter[str]) -> Iterator[Send]:
    from metercast.service.kafka import READINGS, kafka_address, new_producer

    address, errors = kafka_address(url), ["no answer"]
    producer = new_producer(address, lambda error: errors.append(error.str()))

    def delivered(error: Any, _: Any) -> None:
        outcomes[f"lost: {error.str()}" if error else "published"] += 1

    def send(batch: pl.DataFrame) -> None:
        for meter, message in _messages(batch):
            producer.produce(address.topic or READINGS, message, meter, on_delivery=delivered)
        if producer.flush(_PATIENCE if outcomes else _PATIENCE / 3):
            producer.purge()
            raise InputError(f"cannot publish to {address}: {address.scrub(errors[-1])}; check the URL and the broker")

    yield send
