"""A real node with 100,000 meters, under load from this process. Linux only, since it reads /proc.

python benchmarks/service.py throughput | latency | idle | restart | kills | soak
"""

import argparse
import contextlib
import multiprocessing
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from service_kills import kill_rounds
from service_rig import Kafka, Mosquitto, NodeProcess, as_text, messages, named, readings, slot_time, wait_for

from metercast import Forecaster

STEADY_RATE = 25_000
BATCH = 5000


class Bench:
    """A state folder primed with two days less two hours, so that a run soon meets a learning step."""

    def __init__(self, folder, meters, seconds, rounds):
        self.folder, self.meters, self.seconds = folder, named("meter-", meters), seconds
        self.rounds, self.sent = rounds, 0

    def node(self, *options):
        if not self.sent:
            forecaster = Forecaster("30m", "UTC")
            for _ in range(93):
                forecaster.learn(self.next(len(self.meters)))
            forecaster.save(self.folder / "state")
        return contextlib.closing(NodeProcess(self.folder / "state", *options).ready())

    def next(self, count):
        self.sent += count
        return readings(self.meters, self.sent - count, count)

    @contextlib.contextmanager
    def steady(self, node):
        """Readings at a steady rate, from a process of its own so that it does not delay the timed requests."""
        context = multiprocessing.get_context("spawn")
        stop, sent = context.Event(), context.Value("q", self.sent)
        load = context.Process(target=_steady, args=(node.url, self.meters, sent, stop))
        load.start()
        try:
            wait_for(lambda: sent.value > self.sent)
            yield sent
        finally:
            stop.set()
            load.join()
            self.sent = sent.value


def _steady(url, meters, sent, stop):
    began, first = time.monotonic(), sent.value
    with httpx.Client(base_url=url, headers={"Content-Type": "application/json"}, timeout=60, trust_env=False) as http:
        while not stop.wait(max(began + (sent.value - first) / STEADY_RATE - time.monotonic(), 0)):
            body = as_text(readings(meters, sent.value, 2500)).write_json()
            http.post("/v1/readings", content=body).raise_for_status()
            sent.value += 2500


def proc(node, file, name):
    lines = Path(f"/proc/{node.process.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cpu_seconds(node):
    return (
        sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{node.process.pid}/task").glob("*/schedstat"))
        / 1e9
    )


def measured(node, label, load):
    before, cpu, began = node.status(), cpu_seconds(node), time.monotonic()
    load()
    after, seconds = node.status(), time.monotonic() - began
    count, updates = (
        after["readings"] - before["readings"],
        after["learning"]["updates"] - before["learning"]["updates"],
    )
    each = (cpu_seconds(node) - cpu) / count * 1e6
    print(f"{label:28}{count / seconds:10,.0f} readings/s {each:6.1f} µs of CPU each, {updates} updates", flush=True)
    return count / seconds


def http(bench):
    lock = threading.Lock()

    def client(until):
        while time.monotonic() < until:
            with lock:
                table = bench.next(BATCH)
            node.post(table).raise_for_status()

    with bench.node() as node, ThreadPoolExecutor(2) as clients:
        label = f"HTTP, JSON batches of {BATCH}"
        measured(node, label, lambda: list(clients.map(client, [time.monotonic() + bench.seconds] * 2)))
        node.stop()


def kafka(bench):
    def load():
        until = time.monotonic() + bench.seconds
        while time.monotonic() < until:
            table = bench.next(20_000)
            for payload, key in zip(messages(table), table["meter"].to_list(), strict=True):
                cluster.producer.produce(cluster.topic, payload, key)
            cluster.producer.poll(0)
            # The mock keeps only 5 MB of a partition.
            wait_for(lambda: node.status()["readings"] > bench.sent - 70_000)
        wait_for(lambda: node.status()["readings"] == bench.sent)

    with contextlib.closing(Kafka()) as cluster, bench.node("--kafka", cluster.url) as node:
        wait_for(lambda: node.status()["brokers"]["kafka"])
        measured(node, "Kafka, one to a message", load)
        node.stop()


def mqtt(bench):
    """The same publisher feeds a bare subscriber, which only counts, and then the node."""

    def load(topic, done):
        broker.publish(topic, payloads)
        wait_for(done)

    with contextlib.closing(Mosquitto(bench.folder)) as broker, bench.node("--mqtt", broker.url) as node:
        count = round(8000 * bench.seconds)
        payloads = messages(bench.next(count))
        context = multiprocessing.get_context("spawn")
        subscribed = context.Event()
        bare = context.Process(target=_bare_subscriber, args=(broker.port, count, subscribed))
        bare.start()
        wait_for(lambda: subscribed.is_set() and node.status()["brokers"]["mqtt"])
        began = time.monotonic()
        load("bare", lambda: not subscribed.is_set())
        plain = count / (time.monotonic() - began)
        bare.join()
        done = lambda: node.status()["readings"] == bench.sent  # noqa: E731
        rate = measured(node, "MQTT, one to a message", lambda: load("metercast/readings", done))
        print(f"{'a bare paho subscriber':28}{plain:10,.0f} messages/s, so the node has {rate / plain:.0%}")
        node.stop()


def _bare_subscriber(port, count, subscribed):
    def received(client, *_):
        nonlocal count
        if not (count := count - 1):
            subscribed.clear()
            client.disconnect()

    client, terms = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5), Properties(PacketTypes.CONNECT)
    terms.ReceiveMaximum = 4096
    client.on_message, client.on_subscribe = received, lambda *_: subscribed.set()
    client.connect("127.0.0.1", port, properties=terms)
    client.subscribe("bare", qos=1)
    client.loop_forever()


def throughput(bench):
    for run in (http, kafka, mqtt):
        run(bench)


def latency(bench):
    """A small journal makes snapshots frequent."""
    times = {False: [], True: []}
    fresh = []
    with bench.node("--journal-mib", 1) as node, bench.steady(node) as sent:
        began, first = time.monotonic(), sent.value
        while time.monotonic() < began + bench.seconds:
            before = node.status()["storage"]["snapshotting"]
            some = [_timed_forecast(node, bench.meters[random.randrange(len(bench.meters))])[0] for _ in range(10)]
            times[before or node.status()["storage"]["snapshotting"]] += some
            fresh.append(_until_changed(node, bench.meters[0], sent.value // len(bench.meters) - 2))
        rate, snapshots = (sent.value - first) / (time.monotonic() - began), node.status()["storage"]["snapshots"]
    print(f"At {rate:,.0f} readings/s, with {snapshots} snapshots:")
    for label, sample in (
        ("forecast", times[False]),
        ("forecast in a snapshot", times[True]),
        ("reading to forecast", fresh),
    ):
        p50, p99, most = np.percentile(sample or [np.nan], [50, 99, 100]) * 1000
        print(f"{label:24} p50 {p50:6.1f} ms   p99 {p99:6.1f} ms   most {most:6.1f} ms   of {len(sample)}")


def _timed_forecast(node, meter):
    time.sleep(0.005)
    began = time.perf_counter()
    response = node.http.get(f"/v1/meters/{meter}/forecast").raise_for_status()
    return time.perf_counter() - began, response.content


def _until_changed(node, meter, slot):
    _, old = _timed_forecast(node, meter)
    # A small correction: two wild ones would both count as a gap, and change nothing.
    value = node.http.get(f"/v1/meters/{meter}/readings").json()[-1]["value"] * random.uniform(0.99, 1.01)
    began, reading = time.perf_counter(), {"meter": meter, "time": str(slot_time(slot)), "value": value}
    node.http.post("/v1/readings", json=[reading]).raise_for_status()
    wait_for(lambda: _timed_forecast(node, meter)[1] != old)
    return time.perf_counter() - began


def idle(bench):
    with contextlib.closing(Mosquitto(bench.folder)) as broker, contextlib.closing(Kafka()) as cluster:
        for label, options in (
            ("HTTP only", []),
            ("MQTT and Kafka too", ["--mqtt", broker.url, "--kafka", cluster.url]),
        ):
            with bench.node(*options) as node:
                wait_for(lambda: all(node.status()["brokers"].values()))
                time.sleep(5)
                cpu = cpu_seconds(node)
                time.sleep(bench.seconds)
                print(f"{label:20}{(cpu_seconds(node) - cpu) / bench.seconds:7.2%} of a core")


def restart(bench):
    """The kill comes just before the journal would have been trimmed, which is the slowest case."""
    with bench.node() as node:
        node.stop()
    for label in ("a clean stop", "kill -9"):
        began = time.monotonic()
        with bench.node() as node:
            _timed_forecast(node, bench.meters[0])
            seconds, journal = time.monotonic() - began, node.status()["storage"]["journal_bytes"]
            print(
                f"After {label:14} the first forecast came in {seconds:.1f} s, with {journal / 1e6:.0f} MB of journal"
            )
            while label == "a clean stop" and not node.status()["storage"]["snapshotting"]:
                node.post(bench.next(BATCH)).raise_for_status()


def kills(bench):
    rounds, seed = bench.rounds, random.randrange(10**6)
    sent, counted, wrong = kill_rounds(bench.folder, rounds, seed, report=lambda line: print(line, flush=True))
    print(f"{rounds} kills: {sent:,} readings sent, {counted:,} counted, {wrong} lost or wrong")


def soak(bench, minutes=20):
    with bench.node() as node, bench.steady(node):
        before, written, memory = node.status(), proc(node, "io", "write_bytes"), []
        began = time.monotonic()
        for minute in range(1, minutes + 1):
            samples = []
            while not samples or time.monotonic() < began + 60 * minute:
                time.sleep(1)
                _timed_forecast(node, bench.meters[minute])
                samples.append(proc(node, "status", "VmRSS") / 1000)
            memory.append(statistics.median(samples))
            now, disk = node.status(), sum(path.stat().st_size for path in node.folder.glob("*.log")) / 1e6
            count = now["readings"] - before["readings"]
            print(
                f"minute {minute:2}: {count / (time.monotonic() - began):6,.0f}/s, memory {memory[-1]:5,.0f} MB "
                f"(most {max(samples):5,.0f}), journal {disk:3.0f} MB, {now['storage']['snapshots']} snapshots, "
                f"{now['learning']['updates']} updates, "
                f"{(proc(node, 'io', 'write_bytes') - written) / count:.1f} bytes written for each reading",
                flush=True,
            )
    print(f"Memory changed by {memory[-1] - memory[len(memory) // 2 - 1]:+.0f} MB over the second half.")


if __name__ == "__main__":
    runs = {run.__name__: run for run in (throughput, http, kafka, mqtt, latency, idle, restart, kills, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("--meters", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=25, help="of each timed load")
    parser.add_argument("--rounds", type=int, default=50, help="of kills")
    parser.add_argument("--folder", help="where the state goes; it should be a real disk")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="metercast-benchmark-", dir=arguments.folder) as scratch:
        runs[arguments.run](Bench(Path(scratch), arguments.meters, arguments.seconds, arguments.rounds))
