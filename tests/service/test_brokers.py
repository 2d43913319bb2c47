"""MQTT on a real Mosquitto, and Kafka on librdkafka's mock cluster or the broker in METERCAST_TEST_KAFKA."""

import json
import resource
import subprocess
from collections import Counter
from datetime import timedelta

import jinja2
import polars as pl
import pytest
from confluent_kafka import OFFSET_BEGINNING
from service_kills import kill_rounds
from service_rig import NodeProcess, as_text, messages, named, readings, slot_time, wait_for

from metercast.errors import InputError
from metercast.service.kafka import kafka_address
from metercast.service.mqtt import mqtt_address
from metercast.service.senders import play, sender

POISON = [b"\xff\xfe", b"{", b"7", b'{"meter": "a", "time": "soon", "value": 1}', b"[" * 5000]
ODD = "flat 7/é+#"


def connected(node):
    wait_for(lambda: all(node.status()["brokers"].values()))
    return node


def retained(broker, topic):
    client, found, ended = broker.client(), {}, []
    client.on_message = lambda _, __, message: found.update({message.topic: message.payload})
    client.on_unsubscribe = lambda *_: ended.append(True)
    client.subscribe(topic)
    client.unsubscribe(topic)
    while not ended:
        client.loop()
    client.disconnect()
    return found


def plug(minute):
    time = slot_time(0) + timedelta(minutes=minute)
    return json.dumps({"Time": f"{time:%Y-%m-%dT%H:%M:%S}", "ENERGY": {"Total": 5 + minute / 60, "Power": 1000}})


def test_mqtt_from_poison_to_restarts(serve, mosquitto):
    broker = mosquitto()
    options = ("--mqtt", broker.url, "--interval", "30m", "--timezone", "UTC")
    node, table = connected(serve(*options)), readings(pl.Series([ODD, "b"]), 0, 12)
    broker.publish("metercast/readings", [*POISON, *messages(table[:4])])
    broker.publish("metercast/readings/b", [as_text(table[4:8].filter(meter="b").drop("meter")).write_json()])
    broker.publish("tele/plug/SENSOR", [plug(minute) for minute in range(0, 50, 5)])
    wait_for(lambda: node.status()["readings"] == 7)
    assert node.status()["outcomes"]["rejected"] == len(POISON)

    topic = "metercast/forecasts/flat%207%2F%C3%A9%2B%23"
    forecast = json.loads(wait_for(lambda: retained(broker, topic))[topic])
    assert (forecast["meter"], len(forecast["points"])) == (ODD, 48)

    def sensors():
        found = map(json.loads, retained(broker, "homeassistant/sensor/+/+/config").values())
        return [sensor for sensor in found if sensor["state_topic"] == topic]

    wait_for(lambda: len(sensors()) == 2)
    shown = sorted(float(jinja2.Template(each["value_template"]).render(value_json=forecast)) for each in sensors())
    means = [point["mean"] for point in forecast["points"]]
    assert shown == pytest.approx([means[0], sum(means)], abs=1e-3)

    assert node.http.delete("/v1/meters/flat 7%2Fé+%23").status_code == 204
    wait_for(lambda: not retained(broker, topic) and not sensors())

    # The register's last sample is remembered, and the broker keeps what comes while the node is away.
    node.kill()
    broker.publish("tele/plug/SENSOR", [plug(minute) for minute in range(50, 70, 5)])
    node = serve(*options)
    wait_for(lambda: node.status()["readings"] == 8)
    assert [each["value"] for each in node.http.get("/v1/meters/plug/readings").json()] == [0.5, 0.5]

    broker.close()
    wait_for(lambda: not node.status()["brokers"]["mqtt"])
    broker.start()
    broker.publish("metercast/readings", messages(table[8:]))
    wait_for(lambda: node.status()["readings"] == 10)
    assert node.status()["rejected"] == {"a meter that was deleted": 2}
    assert node.stop() == 0


def test_mqtt_over_tls_with_a_password_that_is_never_shown(serve, mosquitto, certificate, tmp_path, closing):
    passwords = tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "edge", "s3cret/@"], check=True)
    broker = mosquitto(f"certfile {certificate}", f"keyfile {certificate}", f"password_file {passwords}")
    place = f"127.0.0.1:{broker.port}/site/7?ca={certificate}"
    node = connected(serve("--mqtt", f"mqtts://edge@{place}", METERCAST_MQTT_PASSWORD="s3cret/@"))
    with sender(f"mqtts://edge:s3cret%2F%40@{place}", outcomes := Counter()) as send:
        play(readings(named("m", 2), 0, 50), send, None)
    assert outcomes == {"published": 50}
    wait_for(lambda: node.status()["readings"] == 50)
    with pytest.raises(InputError, match="Not authorized") as refusal, sender(f"mqtts://edge:wr0ng@{place}", Counter()):
        pass
    assert "wr0ng" not in str(refusal.value)
    doubter = closing(NodeProcess(tmp_path / "other", "--mqtt", f"mqtts://edge:s3cret@127.0.0.1:{broker.port}"))
    wait_for(lambda: "certificate verify failed" in doubter.log)
    assert "s3cret" not in doubter.log
    assert "s3cret" not in node.log + node.http.get("/v1/status").text + node.http.get("/metrics").text


def committed(kafka):
    consumer = kafka.consumer(kafka.topic)
    offsets = consumer.committed(kafka.partitions(kafka.topic), 10)
    consumer.close()
    return sum(max(each.offset, 0) for each in offsets)


def test_kafka_passes_poison_and_commits_only_what_is_on_disk(serve, kafka, closing):
    kafka.publish([*POISON, None, b'{"time": "2024-01-01T00:00Z", "value": 2}'], [ODD] * (len(POISON) + 2))
    with sender(kafka.url, outcomes := Counter()) as send:
        play(readings(named("m", 8), 0, 4000), send, None)
    assert outcomes == {"published": 4000}
    node = serve("--kafka", kafka.url, "--interval", "30m")
    wait_for(lambda: committed(kafka) == 4007)
    assert (node.status()["readings"], node.status()["outcomes"]["rejected"]) == (4001, len(POISON))

    forecasts, latest = closing(kafka.consumer("reader")), {}
    forecasts.assign(kafka.partitions(kafka.forecasts, OFFSET_BEGINNING))

    def published():
        latest.update({message.key().decode(): message.value() for message in forecasts.consume(100, 0.1)})
        return latest

    wait_for(lambda: len(published()) == 9)
    assert json.loads(latest[ODD])["meter"] == ODD
    node.http.delete("/v1/meters/m000003")
    wait_for(lambda: published()["m000003"] is None)

    # With no file allowed to grow, the node meets what a full disk would do.
    before = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (100, before[1]))
    kafka.publish(messages(readings(named("m", 8), 4000, 3)), ["k"] * 3)
    wait_for(lambda: node.http.get("/healthz").status_code == 503)
    assert node.post(readings(named("m", 8), 4004, 1)).status_code == 503
    assert (committed(kafka), node.status()["readings"]) == (4007, 4001)
    assert node.http.get("/v1/meters/m000001/forecast").status_code == 200
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, before)
    wait_for(lambda: committed(kafka) == 4010)
    assert (node.status()["readings"], node.http.get("/healthz").status_code) == (4004, 200)


def test_kafka_credentials_are_not_logged_when_the_connection_fails(kafka, tmp_path, closing):
    url = kafka.url.replace("kafka://", "kafkas://edge:s3cret@")
    node = closing(NodeProcess(tmp_path / "state", "--kafka", url)).ready()
    wait_for(lambda: "No connection to kafka" in node.log)
    assert node.status()["brokers"] == {"kafka": False}
    assert node.stop() == 0
    assert "s3cret" not in node.log


@pytest.mark.parametrize(
    ("parse", "url"),
    [
        (mqtt_address, "http://edge:s3cret@127.0.0.1"),
        (mqtt_address, "mqtt://edge:s3cret/more@127.0.0.1"),
        (mqtt_address, "mqtt://edge:s3cret"),
        (mqtt_address, "mqtt://edge:s3cret@127.0.0.1:99999"),
        (mqtt_address, "mqtt://edge:s3cret@127.0.0.1/a/#/b"),
        (mqtt_address, "mqtt://127.0.0.1?s3cret"),
        (mqtt_address, "mqtt://edge:s3cret@127.0.0.1?ca=ca.pem"),
        (kafka_address, "kafka://edge:s3cret@127.0.0.1/no spaces"),
        (kafka_address, "kafka://edge:s3cret@127.0.0.1?no.such.property=1"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(parse, url):
    with pytest.raises(InputError) as refusal:
        parse(url)
    assert "s3cret" not in str(refusal.value)


def test_kills_under_load_lose_nothing_and_count_nothing_twice(needs_mosquitto, tmp_path):
    sent, counted, wrong = kill_rounds(tmp_path, 3)
    assert sent > 2000
    assert (counted, wrong) == (sent, 0)
