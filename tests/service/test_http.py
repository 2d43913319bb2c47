"""The HTTP API, on one real process."""

import contextlib
import csv
import io
import select
import socket
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families
from service_rig import NodeProcess, as_text, named, readings, slot_time, wait_for

from metercast import Forecaster
from metercast.service import limits, schemas
from metercast.service.bodies import MEDIA_TYPES

SLOTS = 10 * 48
ODD_IDS = ["a/b/forecast", "Zürich 電表", "007", "=1+1", 'say "hi", <b>', "50%#?+"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    state = tmp_path_factory.mktemp("http") / "state"
    with contextlib.closing(NodeProcess(state, "--name", "north", "--timezone", "Europe/Paris")) as node:
        node.ready()
        assert node.http.get("/v1/forecasts").json() == []
        assert node.http.get("/v1/meters/m000000/forecast").status_code == 404
        assert node.http.get("/v1/meters").json() == {"total": 0, "counts": {}, "meters": []}
        assert node.http.get("/metrics").status_code == 200
        assert node.post(readings(named("m", 3), 0, 3 * SLOTS)).json()["accepted"] == 3 * SLOTS
        yield node
        assert node.stop() == 0
        assert "Traceback" not in node.log


def record(meter, slot=SLOTS - 1, value=1.0):
    return {"meter": meter, "time": slot_time(slot).isoformat(), "value": value}


def send(node, body, kind):
    return node.http.post("/v1/readings", content=body, headers={"Content-Type": MEDIA_TYPES.get(kind, kind)})


def held(node, meter):
    return [each["value"] for each in node.http.get(f"/v1/meters/{quote(meter, safe='')}/readings").json()]


def test_a_forecast_starts_at_the_watermark_in_local_time(node):
    answer = node.http.get("/v1/meters/m000001/forecast", params={"horizon": "2h"}).json()
    schemas.MeterForecast(**answer)
    points = answer.pop("points")
    assert answer == {
        "meter": "m000001",
        "issued": "2024-01-11T01:00:00+01:00",
        "served_by": "north",
        "stand_in": False,
    }
    assert [list(point) for point in points] == [["time", "mean", "p10", "p50", "p90"]] * 4
    assert points[0]["time"] == answer["issued"]
    assert all(point["p10"] < point["p50"] < point["p90"] for point in points)


def test_repeats_are_counted_once_and_a_correction_changes_the_forecast(node):
    before, forecast = node.status()["readings"], node.http.get("/v1/meters/m000002/forecast").json()
    answer = node.post(readings(named("m", 3), 0, 6)).json()
    assert (answer["accepted"], answer["duplicate"]) == (0, 6)
    assert node.http.post("/v1/readings", json=[record("m000002", value=9)]).json()["corrected"] == 1
    assert node.status()["readings"] == before
    assert held(node, "m000002")[-1] == 9
    assert node.http.get("/v1/meters/m000002/forecast").json() != forecast


@pytest.mark.parametrize("kind", [*MEDIA_TYPES, "application/vnd.apache.arrow.file"])
def test_every_format_is_taken(node, kind):
    table, file = readings(pl.Series([f"as {kind}"]), SLOTS - 3, 3), io.BytesIO()
    writers = {"json": "write_json", "jsonl": "write_ndjson", "csv": "write_csv", "parquet": "write_parquet"}
    getattr(table, (writers | {"arrow": "write_ipc_stream"}).get(kind, "write_ipc"))(file)
    assert schemas.Receipt(**send(node, file.getvalue(), kind).json()).accepted == 3
    assert held(node, f"as {kind}") == table["value"].to_list()
    assert send(node, file.getvalue()[:9], kind).status_code == 422


def test_a_utility_export_is_read_as_its_file_would_be(node):
    export = "Zählpunkt;Zeit von;Verbrauch [Wh]\nAT1;10.01.2024 10:00;250,5\nAT1;10.01.2024 10:30;500\n"
    assert send(node, export.encode("cp1252"), "csv").json()["accepted"] == 2
    assert node.http.get("/v1/meters/AT1/readings").json()[0] == {"time": "2024-01-10T10:00:00+01:00", "value": 0.2505}


def test_the_fleet_is_the_same_in_every_format_and_from_the_folder(node):
    wait_for(lambda: not node.status()["learning"]["training"])
    expected = Forecaster.load(node.folder).forecast("3h")
    types = dict(expected.schema) | dict.fromkeys(["issued", "time"], pl.String)
    for kind, read in {"json": pl.read_json, "jsonl": pl.read_ndjson, "csv": pl.read_csv}.items():
        body = node.http.get("/v1/forecasts?horizon=3h", headers={"Accept": MEDIA_TYPES[kind]}).content
        table = read(body, schema=types).with_columns(pl.col("issued", "time").str.to_datetime(time_zone="UTC"))
        assert_frame_equal(table.drop("meter"), expected.drop("meter"))
    for kind, read in {"parquet": pl.read_parquet, "arrow": pl.read_ipc_stream}.items():
        assert read(node.http.get(f"/v1/forecasts?horizon=3h&format={kind}").content).equals(expected)
    page = node.http.get("/v1/forecasts?horizon=30m&offset=1&limit=2&quantiles=0.05").json()
    assert [row["meter"] for row in page] == expected["meter"].unique().sort()[1:3].to_list()
    assert list(page[0]) == ["meter", "issued", "time", "mean", "p5"]


def test_each_bad_row_has_its_reason_and_the_rest_go_on(node):
    good, tomorrow = record("mixed"), datetime.now(UTC) + timedelta(days=2)
    bad = [
        ("not a row", 5),
        ("no meter id", good | {"meter": ["a"]}),
        ("no meter id", good | {"meter": ""}),
        ("over 200 bytes", good | {"meter": "é" * 101}),
        ("control codes", good | {"meter": "a\nb"}),
        ("no time", good | {"time": "yesterday"}),
        ("no time", good | {"time": None}),
        ("no finite value", good | {"value": "NaN"}),
        ("no finite value", good | {"value": True}),
        ("no finite value", good | {"value": 10**400}),
        ("in the future", good | {"time": tomorrow.isoformat()}),
        ("before 1980", good | {"time": "1970-01-01T00:00Z"}),
        ("30m intervals", good | {"time": "2024-01-10T10:07Z"}),
        ("clocks skipped", good | {"time": "2023-03-26T02:30"}),
    ]
    others = [good | {"time": slot_time(1).timestamp(), "value": "2"}, good | {"time": "2024-01-01 02:00", "value": 3}]
    answer = node.http.post("/v1/readings", json=[row for _, row in bad] + [good, *others]).json()
    assert (answer["accepted"], answer["rejected"]) == (3, len(bad))
    for number, ((reason, _), error) in enumerate(zip(bad, answer["errors"], strict=True)):
        assert error["row"] == number
        assert reason in error["reason"]
    assert held(node, "mixed") == [2, 3, 1]
    assert node.http.post("/v1/readings", json=[bad[3][1]]).status_code == 422
    assert node.http.post("/v1/readings", json=[record("mixed", -3000)]).status_code == 422


def test_a_broken_line_of_csv_spoils_no_other(node):
    lines = ["\ufeffvalue, Meter,time", '1,"open,2024-01-10T01:00Z', "1,2,3,4", "", '2,"c,""sv",2024-01-10T01:00Z']
    answer = send(node, "\r\n".join(lines).encode() + b"\n3,\xff,2024-01-10T01:00Z", "csv").json()
    assert [error["row"] for error in answer["errors"]] == [0, 1, 3]
    assert held(node, 'c,"sv') == [2]


def test_ids_stay_text(node):
    assert node.http.post("/v1/readings", json=[record(meter) for meter in ODD_IDS]).json()["accepted"] == len(ODD_IDS)
    for meter in ODD_IDS:
        assert node.http.get(f"/v1/meters/{quote(meter, safe='')}/forecast").json()["meter"] == meter
    table = node.http.get("/v1/forecasts", params={"format": "csv", "horizon": "30m", "meter": ODD_IDS}).text
    assert {row["meter"] for row in csv.DictReader(io.StringIO(table))} == {*ODD_IDS, "'=1+1"} - {"=1+1"}


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/meters/nobody/forecast", 404),
        ("/v1/meters/nobody/readings", 404),
        ("/v1/meters/nobody/health", 404),
        ("/v1/forecasts?meter=nobody", 404),
        ("/v1/groups/nothing/forecast", 404),
        ("/v1/meters/m000001/forecast?horizon=8d", 422),
        ("/v1/meters/m000001/forecast?horizon=soon", 422),
        ("/v1/meters/m000001/forecast?horizon=99999999999999999999d", 422),
        ("/v1/forecasts?quantiles=nan", 422),
        ("/v1/forecasts?format=xml", 422),
        ("/v1/meters?limit=-1", 422),
    ],
)
def test_a_bad_question_gets_one_line(node, path, status):
    response = node.http.get(path)
    assert response.status_code == status
    assert isinstance(response.json()["detail"], str)


def test_bodies_past_the_limits_are_refused(node):
    assert send(node, b"[]", "text/plain").status_code == 415
    assert send(node, b"[" * 100_000, "json").status_code == 422
    assert send(node, b"[" + b"{}," * limits.ROWS + b"{}]", "json").status_code == 413
    assert send(node, (b" " * 2**20 for _ in range(33)), "json").status_code == 413
    file = io.BytesIO()
    pl.select(meter=pl.repeat("a", limits.ROWS + 1), time=slot_time(0), value=1).write_parquet(file)
    assert send(node, file.getvalue(), "parquet").status_code == 413


def test_overload_gets_429_until_it_passes(node):
    def begin_upload(sent):
        connection = socket.create_connection(("127.0.0.1", node.http.base_url.port))
        head = f"Host: localhost\r\nContent-Type: text/csv\r\nContent-Length: {limits.BODY_BYTES}"
        connection.sendall(f"POST /v1/readings HTTP/1.1\r\n{head}\r\n\r\n".encode() + bytes(sent))
        return connection

    def early_answer():
        with begin_upload(0) as connection:
            return select.select([connection], [], [], 0.2)[0] and connection.recv(1000)

    with begin_upload(limits.BODY_BYTES - 1), begin_upload(limits.BODY_BYTES - 1):
        answer = wait_for(early_answer)
        assert answer.startswith(b"HTTP/1.1 429")
        assert b"retry-after: 1" in answer
        assert node.http.get("/v1/meters/m000001/forecast").status_code == 200
    wait_for(lambda: send(node, b"[    ]", "json").status_code == 200)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.rebound.test"},
    ],
)
def test_other_sites_can_neither_read_nor_write(node, headers):
    assert node.http.post("/v1/readings", json=[record("forged")], headers=headers).status_code == 403
    for path in ("/v1/status", "/metrics", "/charts/total"):
        assert node.http.get(path, headers=headers).status_code == 403
    assert node.http.get("/v1/meters/forged/readings").status_code == 404


def test_groups_add_up_and_weather_is_kept(node):
    members = [{"meter": meter, "group": "feeder/1"} for meter in ("m000000", "m000001")]
    assert node.http.put("/v1/groups", json=members).status_code == 204
    assert node.http.put("/v1/groups", json=[{"meter": "m000000", "group": "total"}]).status_code == 422
    assert node.http.get("/v1/groups").json()["feeder/1"] == 2
    weather = [{"time": slot_time(2 * hour).isoformat(), "temperature": hour % 24} for hour in range(300)]
    assert node.http.post("/v1/weather", json=weather).status_code == 204
    assert node.http.post("/v1/weather", json=[{"time": "x"}]).status_code == 422
    summed = schemas.GroupForecast(**node.http.get("/v1/groups/feeder/1/forecast").json()).points[0].mean
    parts = node.http.get("/v1/forecasts?horizon=30m&meter=m000000&meter=m000001").json()
    assert summed == pytest.approx(sum(part["mean"] for part in parts), rel=1e-5)
    own = [row | {"meter": "m000001", "temperature": -5} for row in weather[:10]]
    assert node.http.post("/v1/weather", json=own).status_code == 204
    kept = Forecaster.load(node.folder).engine.fleet.weather.arrays
    assert (list(kept["value"][kept["station"] == 0][:3]), len(kept["value"])) == ([0, 1, 2], 310)


def test_health_is_listed_and_searched(node):
    node.http.post("/v1/readings", json=[record("Quiet one", 3)])
    assert schemas.MeterHealth(**node.http.get("/v1/meters/Quiet one/health").json()).health == "silent"
    page = wait_for(lambda: (page := node.http.get("/v1/meters?search=QUIET&health=silent").json())["total"] and page)
    assert [each["meter"] for each in page["meters"]] == ["Quiet one"]
    assert sum(page["counts"].values()) == node.status()["meters"]


def test_a_deleted_meter_stays_away_until_its_tombstone_goes(node):
    table = as_text(readings(pl.Series(["gone/1"]), SLOTS - 5, 5)).to_dicts()
    node.http.post("/v1/readings", json=table)
    assert node.http.delete("/v1/meters/gone/1").status_code == 204
    assert node.http.delete("/v1/meters/never seen").status_code == 404
    assert node.http.post("/v1/readings", json=table).json()["reasons"] == {"a meter that was deleted": 5}
    assert node.http.get("/v1/meters/gone/1/forecast").status_code == 404
    assert node.http.get("/v1/meters?search=gone").json()["total"] == 0
    assert node.http.delete("/v1/tombstones/gone/1").status_code == 204
    assert node.http.post("/v1/readings", json=table[:2]).json()["accepted"] == 2
    assert len(held(node, "gone/1")) == 2


def test_metrics_parse_and_agree_with_the_status(node):
    status = wait_for(lambda: not (status := node.status())["learning"]["training"] and status)
    families = text_string_to_metric_families(node.http.get("/metrics").text)
    found = {sample.name.removeprefix("metercast_"): sample.value for family in families for sample in family.samples}
    assert found["readings_total"] == status["readings"]
    assert found["update_batch"] > 0
    assert found["update_epochs"] >= 1
    assert 0.4 < found["rolling_coverage"] <= 1
    assert 0 < found["rolling_rmse"] < 0.3
    assert {"update_queue", "arrival_rate", "model_age_seconds", "rolling_baseline_rmse"} < found.keys()


def test_the_api_describes_itself(node):
    paths, page = node.http.get("/openapi.json").json()["paths"], node.http.get("/docs").text
    assert {"/v1/readings", "/v1/meters/{meter}/forecast", "/v1/forecasts", "/healthz"} < paths.keys()
    assert all(path in page for path in paths)


def test_a_second_writer_is_refused_and_a_reader_is_not(node, run, tmp_path):
    as_text(readings(named("m", 1), SLOTS, 4)).write_csv(tmp_path / "more.csv")
    assert "a node is running" in run("forecast", "more.csv", "--state", node.folder, status=2).err
    assert "a node is running" in run("serve", "--state", node.folder, "--port", 0, status=2).err
    assert run("forecast", "--state", node.folder, "--meter", "m000001").out.count("m000001") == 48


def test_replay_reports_what_the_node_did(node, run, tmp_path):
    as_text(readings(named("replayed", 2), 0, 40)).write_csv(tmp_path / "played.csv")
    assert "40 accepted" in run("replay", "played.csv", "--to", node.url, "--rate", 400).out
    assert "40 duplicate" in run("replay", "played.csv", "--to", node.url).out
    assert "404" in run("replay", "played.csv", "--to", f"{node.url}/elsewhere", status=2).err
