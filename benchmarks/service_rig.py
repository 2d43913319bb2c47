"""Real processes for the service's tests and benchmarks: a node, Mosquitto and a Kafka cluster, all on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from confluent_kafka import Consumer, Producer, TopicPartition
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5

START = datetime(2024, 1, 1, tzinfo=UTC)
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")


def wait_for(condition, seconds=45):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.03)
    return found


def readings(meters, first, count):
    """Readings `first` to `first + count` of an endless half-hourly stream in which the meters take turns."""
    numbers = np.arange(first, first + count)
    slots, rows = np.divmod(numbers, len(meters))
    values = (1 + rows % 5) * (1.2 + np.sin(slots * np.pi / 24)) / 8 + (numbers * 2654435761 % 1009) / 4000
    times = pl.Series(slots * 1_800_000_000 + int(START.timestamp()) * 10**6).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame({"meter": meters.gather(rows), "time": times, "value": values.round(3)})


def named(prefix, count):
    return pl.Series([f"{prefix}{number:06}" for number in range(count)])


def as_text(table):
    stamps = table["time"].unique()
    return table.with_columns(pl.col("time").replace_strict(stamps, stamps.dt.strftime("%Y-%m-%dT%H:%M:%SZ")))


def messages(table):
    return [text.encode() for text in as_text(table).to_struct().struct.json_encode()]


def slot_time(slot):
    return START + slot * timedelta(minutes=30)


class NodeProcess:
    """`metercast serve` on a free port. It is started at once; `ready` waits until it answers."""

    def __init__(self, folder, *options, environment=None, command=None):
        self.folder, self.log_path = Path(folder), Path(f"{folder}.log")
        command = command or ["serve", "--state", folder]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "metercast", *map(str, [*command, "--port", 0, *options])],
                stdout=log,
                stderr=log,
                env=os.environ | (environment or {}),
            )
        self.http = httpx.Client(timeout=120, trust_env=False)

    @property
    def log(self):
        return self.log_path.read_text()

    def ready(self):
        found = wait_for(lambda: re.search(r"serving on (\S+)\n", self.log) or self.process.poll() is not None, 300)
        assert found is not True, self.log
        self.url = self.http.base_url = found[1]
        return self

    def status(self):
        return self.http.get("/v1/status").raise_for_status().json()

    def post(self, table):
        body = table if isinstance(table, bytes) else as_text(table).write_json()
        return self.http.post("/v1/readings", content=body, headers={"Content-Type": "application/json"})

    def stop(self):
        self.process.terminate()
        self.http.close()
        return self.process.wait(120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.http.close()


class Mosquitto:
    def __init__(self, folder, *settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self._configuration = f"mqtt://127.0.0.1:{self.port}", Path(folder) / "mosquitto.conf"
        lines = [
            f"listener {self.port} 127.0.0.1",
            f"user {Path(folder).owner()}",
            "persistence true",
            f"persistence_location {folder}/",
            "max_queued_messages 10000000",
            "set_tcp_nodelay true",
            *(settings or ["allow_anonymous true"]),
        ]
        self._configuration.write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        log = self._configuration.with_suffix(".log")
        with log.open("w") as file:
            self.process = subprocess.Popen([MOSQUITTO, "-c", self._configuration], stderr=file)
        wait_for(lambda: " running" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def client(self):
        client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        client.connect("127.0.0.1", self.port)
        return client

    def publish(self, topic, payloads, retain=False):
        """Returns once the broker has taken them all."""
        client, taken = self.client(), []
        client.on_publish = lambda *_: taken.append(1)
        for sent, payload in enumerate(payloads):
            client.publish(topic, payload, qos=1, retain=retain)
            while len(taken) <= sent - 16 * (sent + 1 < len(payloads)):
                assert not client.loop()
        client.disconnect()

    def close(self):
        self.process.terminate()
        self.process.wait()


class Kafka:
    """Fresh topics on the broker in METERCAST_TEST_KAFKA, or else on librdkafka's mock cluster."""

    def __init__(self):
        self.servers = os.environ.get("METERCAST_TEST_KAFKA")
        self.topic = f"metercast-test-{uuid.uuid4().hex[:8]}"
        self.forecasts = f"{self.topic}-forecasts"
        place = {"bootstrap.servers": self.servers} if self.servers else {"test.mock.num.brokers": 1}
        self.producer = Producer(place | {"log_level": 0, "linger.ms": 10})
        found = self.producer.list_topics(self.topic, 20)
        self.url = "kafka://" + (self.servers or next(f"{each.host}:{each.port}" for each in found.brokers.values()))
        self.url += f"/{self.topic}?group={self.topic}&forecasts={self.forecasts}"
        if not self.servers:
            self.servers = self.url.split("/")[2]
            # The mock takes 3 s to form a group, and drops a member whose session is any shorter.
            self.url += "&session.timeout.ms=3500&heartbeat.interval.ms=500"

    def publish(self, payloads, keys):
        failures = []
        for payload, key in zip(payloads, keys, strict=True):
            self.producer.produce(
                self.topic, payload, key, on_delivery=lambda error, _: error and failures.append(error)
            )
        assert not self.producer.flush(60)
        assert not failures

    def consumer(self, group):
        return Consumer({"bootstrap.servers": self.servers, "group.id": group, "log_level": 0})

    def partitions(self, topic, offset=-1001):
        numbers = self.producer.list_topics(topic, 20).topics[topic].partitions
        return [TopicPartition(topic, number, offset) for number in numbers]

    def close(self):
        self.producer.close()
