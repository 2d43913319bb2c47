"""`kill -9` a node at random moments while HTTP, MQTT and Kafka all feed it, then check every reading."""

import contextlib
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import polars as pl
from service_rig import Kafka, Mosquitto, NodeProcess, messages, named, readings, wait_for

from metercast import Forecaster

METERS = 500  # for each input
BATCH = 150


class Streams:
    """Nothing that was acknowledged is ever sent again, so a reading that the node loses stays lost."""

    def __init__(self, broker, kafka):
        self.meters = {source: named(source, METERS) for source in ("http", "mqtt", "kafka")}
        self.sent = dict.fromkeys(self.meters, 0)
        self._broker, self._kafka = broker, kafka

    def send(self, source, node):
        table = readings(self.meters[source], self.sent[source], BATCH)
        if source == "http":
            node.post(table).raise_for_status()
        elif source == "mqtt":
            self._broker.publish("metercast/readings", messages(table))
        else:
            self._kafka.publish(messages(table), table["meter"])
        self.sent[source] += BATCH

    def feed(self, source, node):
        with contextlib.suppress(httpx.TransportError):
            while node.process.poll() is None:
                self.send(source, node)
                time.sleep(0.02)

    def everything(self):
        return pl.concat(readings(self.meters[source], 0, count) for source, count in self.sent.items())


def kill_rounds(folder, rounds, seed=0, report=lambda line: None):
    """How many readings were sent, counted by the node, and lost or wrong."""
    chance, state = random.Random(seed), folder / "state"
    with contextlib.closing(Mosquitto(folder)) as broker, contextlib.closing(Kafka()) as kafka:
        options = ["--interval", "30m", "--journal-mib", 1, "--mqtt", broker.url, "--kafka", kafka.url]
        streams = Streams(broker, kafka)
        for number in range(rounds):
            with contextlib.closing(NodeProcess(state, *options)) as node:
                seen = _one_round(node.ready(), streams, chance, early=number % 5 == 2)
            report(f"kill {number + 1}: {streams.sent}, {seen}")
        with contextlib.closing(NodeProcess(state, *options)) as node:
            # The request that the last kill cut off is sent again, as any client would.
            streams.send("http", node.ready())
            sent = sum(streams.sent.values())
            with contextlib.suppress(TimeoutError):
                wait_for(lambda: node.status()["readings"] >= sent)
            counted = node.status()["readings"]
    expected = streams.everything().cast({"value": pl.Float32})
    wrong = expected.join(Forecaster.load(state).history(), on=["meter", "time", "value"], how="anti")
    return sent, counted, len(wrong)


def _all_flowing(node):
    return len(re.findall(r'outcome="accepted",source="\w+"} [1-9]', node.http.get("/metrics").text)) == 3


def _one_round(node, streams, chance, early):
    """An early kill falls in the snapshot that follows a restart. The others wait until all inputs are flowing."""
    if not early:
        wait_for(lambda: all(node.status()["brokers"].values()))
    with ThreadPoolExecutor(3) as threads:
        feeds = [threads.submit(streams.feed, source, node) for source in streams.meters]
        try:
            wait_for(lambda: early or _all_flowing(node))
            time.sleep(chance.uniform(0, 0.2) if early else chance.uniform(0.3, 1.5))
            status = node.status()
            time.sleep(chance.uniform(0, 0.02))
        finally:
            node.kill()
        for feed in feeds:
            feed.result()
    return f"snapshotting {status['storage']['snapshotting']}, repeats {status['outcomes'].get('duplicate', 0)}"
