"""Real processes: kills, partitions, tokens and the bytes on the wire."""

import re
import ssl
import subprocess
import threading

import httpx
import numpy as np
import polars as pl
import pytest
from resilience_rig import Peers
from service_rig import named, readings, slot_time, wait_for

from metercast.resilience import Summary, wire

DAY = 48


@pytest.fixture
def peers(tmp_path, closing):
    def start(names, *options, **more):
        return closing(Peers(tmp_path, names, "--interval", "30m", "--timezone", "UTC", *options, **more)).start(*names)

    return start


def forecast(node, meter):
    return node.http.get(f"/v1/meters/{meter}/forecast")


def answerer(node, meter):
    answer = forecast(node, meter).json()
    return answer.get("served_by"), answer.get("stand_in")


def held(node, meter):
    answer = node.http.get(f"/v1/meters/{meter}/readings")
    return [row["value"] for row in answer.json()] if answer.is_success else None


def one(meter, slot, value):
    return pl.DataFrame({"meter": [meter], "time": [slot_time(slot)], "value": [value]})


def test_two_kills_under_load_lose_no_answer_and_no_acknowledged_reading(peers, browser):
    nodes, meters = peers("ABC").meet(*"ABC"), named("a", 12)
    sent, meter = 16 * DAY * len(meters), meters[3]
    nodes["A"].post(readings(meters, 0, sent)).raise_for_status()
    wait_for(lambda: all(nodes.view("A", name)["as_stand_in"] for name in "BC"))
    assert [answerer(nodes[name], meter) for name in "ABC"] == [("A", False)] * 3
    stop, counted = threading.Event(), [sent]

    def load():
        while not stop.wait(0.03) and counted[0] < 40 * DAY * len(meters):
            for name in np.roll(list("ABC"), counted[0] // len(meters)):
                try:
                    nodes[name].post(readings(meters, counted[0], len(meters))).raise_for_status()
                except (httpx.HTTPError, RuntimeError):  # killed, or closed for its restart
                    continue
                counted[0] += len(meters)
                break

    def a_little_later():
        before = counted[0]
        wait_for(lambda: counted[0] > before + 6 * len(meters))

    loader = threading.Thread(target=load)
    loader.start()
    try:
        a_little_later()
        nodes["A"].kill()
        first, marked = answerer(nodes["B"], meter)
        assert marked
        assert answerer(nodes["C"], meter) == (first, True)
        a_little_later()
        nodes[first].kill()
        (last,) = set("BC") - {first}
        assert answerer(nodes[last], meter) == (last, True)
        a_little_later()
    finally:
        stop.set()
        loader.join()
    answer, truth = forecast(nodes[last], meter).json(), readings(meters, counted[0], DAY * len(meters))
    points, truth = pl.DataFrame(answer["points"]), truth.filter(meter=meter)
    assert answer["issued"][:16] == truth["time"][0].isoformat()[:16]
    assert (points["mean"] - truth["value"]).abs().mean() < 0.1
    assert truth["value"].is_between(points["p10"], points["p90"]).mean() > 0.55
    assert nodes[last].http.get(f"/v1/meters/{meter}/readings").status_code == 503

    with browser.new_page() as page:
        page.goto(nodes[last].url)
        assert f"{last}, standing in" in page.locator("#peers tr", has_text=re.compile("^A")).inner_text()

    # The first stand-in stays dead, so what it acknowledged must come from the copies.
    nodes.start("A").meet("A", last)
    assert answerer(nodes[last], meter) == ("A", False)
    assert nodes["A"].status()["readings"] == counted[0]
    assert held(nodes[last], meter) == pytest.approx(readings(meters, 0, counted[0]).filter(meter=meter)["value"])
    assert nodes[last].status()["meters"] == 0


def test_both_sides_of_a_partition_go_on_and_then_converge(peers, tmp_path):
    nodes = peers("AB", tapped=True).meet(*"AB")
    a, b = nodes["A"], nodes["B"]
    a.post(readings(pl.Series(["kept", "erased-id"]), 0, 8)).raise_for_status()
    wait_for(lambda: nodes.view("B", "A")["profiles"] == 2)
    for tap in nodes.taps.values():
        tap.cut = True
    for node, table in [
        (b, one("kept", 4, 1.0)),
        (a, one("kept", 4, 2.0)),
        (a, one("kept", 5, 3.0)),
        (b, one("kept", 5, 4.0)),
        (b, one("both", 1, 5.0)),
        (a, one("both", 2, 6.0)),
        (a, one("both", 1, 7.0)),
        (b, one("erased-id", 4, 8.0)),
    ]:
        node.post(table).raise_for_status()
    a.http.delete("/v1/meters/erased-id").raise_for_status()
    assert [answerer(node, "kept") for node in (a, b)] == [("A", False), ("B", True)]

    for node in (a, b):
        node.kill()
    for tap in nodes.taps.values():
        tap.cut = False
    a, b = nodes.start(*"AB").meet(*"AB").nodes.values()
    wait_for(lambda: held(b, "both") == [7, 6] and a.status()["meters"] == 1)
    for node in (a, b):
        assert held(node, "kept")[4:] == [2, 4]
        assert answerer(node, "both") == ("B", False)
        wait_for(lambda node=node: node.post(one("erased-id", 5, 9.0)).status_code == 422)
        assert forecast(node, "erased-id").status_code == 404

    def no_file_names_it():
        try:
            return not any(b"erased-id" in path.read_bytes() for path in tmp_path.glob("[AB]/**/*") if path.is_file())
        except FileNotFoundError:
            return False

    wait_for(no_file_names_it)
    b.http.delete("/v1/tombstones/erased-id").raise_for_status()
    wait_for(lambda: a.post(one("erased-id", 6, 1.0)).is_success)


def messages_in(stream):
    """The bodies of the HTTP requests or answers in one direction of a connection."""
    for head in re.finditer(rb"(?is)content-length: (\d+)\r\n(?:[^\r]+\r\n)*\r\n", stream):
        yield bytes(stream[head.end() : head.end() + int(head[1])])


def test_nothing_on_the_wire_gives_away_a_lone_meters_readings(peers):
    nodes = peers("AB", tapped=True).meet(*"AB")
    table = readings(pl.Series(["home"]), 0, 40 * DAY)
    # A pattern that the neighbour's model does not know, so that it needs summaries.
    values = np.float32(np.random.default_rng(0).gamma(2, 0.1, len(table)) + 3 * (np.arange(len(table)) // 7 % 2))
    table = table.with_columns(value=values)
    nodes["A"].post(table.head(1)).raise_for_status()
    wait_for(lambda: answerer(nodes["B"], "home") == ("A", False))
    nodes["A"].post(table).raise_for_status()

    def maintained():
        fitness = nodes.view("A", "B")["as_stand_in"]
        return fitness and fitness["strategy"] != "none" and fitness["excess_rmse"] <= 0.01

    wait_for(maintained)
    nodes["A"].stop()

    bodies = [body for tap in nodes.taps.values() for stream in tap.streams for body in messages_in(stream)]
    packed = [(body, *wire.unpack(body)) for body in bodies if body.startswith(b"MCST")]
    summaries = [Summary.decode(body) for body, head, _ in packed if "strategy" in head]
    profiles = [arrays for _, _, arrays in packed if "mean" in arrays and "age" in arrays]
    assert "ECG" in {summary.strategy for summary in summaries} <= {"ECG", "MD", "weights"}
    assert len(summaries) + len(profiles) == len(packed)
    assert not profiles[0]["mean"].size
    assert profiles[-1]["mean"].any()
    plain = b"".join(bodies + [array.tobytes() for _, _, arrays in packed for array in arrays.values()])
    # Four given bytes turn up by chance now and then, but not two readings in a row, nor eight given bytes.
    forms = [values[i : i + 2].tobytes() for i in range(len(values) - 1)] + [np.float64(v).tobytes() for v in values]
    assert not any(form in plain for form in forms)
    assert not any(str(value).encode() in plain for value in values if len(str(value)) > 8)
    days = values.reshape(40, DAY)
    for profile in profiles[1:]:
        for typical in profile["mean"].reshape(-1, DAY):
            assert max(abs(np.corrcoef(typical, day)[0, 1]) for day in days) < 0.9


def test_peers_need_their_token_use_tls_and_say_when_nobody_can_stand_in(peers, tmp_path):
    pem = tmp_path / "node.pem"
    subprocess.run(
        [
            *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=node", "-days", "2"],
            *["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem],
        ],
        check=True,
        capture_output=True,
    )
    tokens = {"METERCAST_WRITE_TOKEN": "w", "METERCAST_PEER_TOKEN": "p"}
    options = ["--tls-cert", pem, "--peer-ca", pem, "--no-profiles"]
    nodes = peers("AB", *options, scheme="https", environment=tokens)
    for node in nodes.nodes.values():
        node.http.close()
        trust = ssl.create_default_context(cafile=pem)
        node.http = httpx.Client(
            base_url=node.url, verify=trust, headers={"Authorization": "Bearer w"}, trust_env=False
        )
    a, b = nodes.meet(*"AB").nodes.values()
    as_peer = {"Authorization": "Bearer p", "Metercast-Node": "A"}
    assert b.http.post("/v1/peers/heartbeat").status_code == 401
    assert b.http.get("/v1/status", headers=as_peer).status_code == 401

    before = b.http.post("/v1/peers/heartbeat", headers=as_peer).json()
    for path in ("summary", "meters", "readings", "tombstones"):
        for body in (b"", b"MCST\x09\0\0\0\0\0", Summary.of_weights(np.ones(9, np.float32)).encode()):
            assert b.http.post(f"/v1/peers/{path}", content=body, headers=as_peer).status_code == 422
    assert b.http.post("/v1/peers/heartbeat", headers=as_peer).json() == before

    meters = pl.Series(["a/b .c"])
    a.post(readings(meters, 0, 15 * DAY)).raise_for_status()
    wait_for(lambda: answerer(b, meters[0]) == ("A", False))
    a.kill()
    refusal = forecast(b, meters[0])
    assert refusal.status_code == 503
    assert "node A, which owns this meter, is away and no stand-in" in refusal.json()["detail"]
    assert b.post(readings(meters, 13 * DAY, 3 * DAY)).json()["forwarded"] == 3 * DAY
    assert answerer(b, meters[0]) == ("B", True)
