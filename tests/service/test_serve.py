"""Starting and stopping a node: settings, tokens and TLS."""

import socket
import ssl

import httpx
import pytest
from service_rig import NodeProcess, as_text, named, readings, wait_for

from metercast import Forecaster
from metercast.forecaster import journal
from metercast.service.guard import Tokens


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--host 0.0.0.0", "METERCAST_WRITE_TOKEN"),
        ("--interval 7m", "interval"),
        ("--timezone Paris", "Europe/Paris"),
        ("--learn-share 0", "share"),
        ("--learn-wait never", "--learn-wait"),
        ("--name a/b", "named"),
        ("--max-meters 0", "--max-meters"),
        ("--tls-cert absent.pem", "certificate"),
        ("--policy eager", "policy"),
        ("--config absent.toml", "absent.toml"),
        ("--mqtt http://127.0.0.1", "mqtt://"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_saved(run, options, cause):
    error = run("serve", "--state", "state", "--port", 0, *options.split(), status=2).err
    assert cause in error
    assert error.count("\n") == 1
    assert not Forecaster.saved_in("state")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("prot = 1", "'prot'"), ('write_token = "s3cret"', "environment"), ("port = 1.5", "port"), ("port", "TOML")],
)
def test_a_bad_file_of_settings_is_refused(run, tmp_path, text, cause):
    (tmp_path / "node.toml").write_text(text)
    error = run("serve", "--state", "state", "--config", "node.toml", status=2).err
    assert cause in error
    assert "s3cret" not in error


def test_a_port_in_use_is_refused(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in run("serve", "--state", "state", "--port", taken.getsockname()[1], status=2).err


def test_a_missing_extra_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr("metercast.service.find_spec", lambda name: name != "paho")
    assert "pip install 'metercast[mqtt]'" in run("serve", "--state", "s", "--mqtt", "127.0.0.1", status=2).err


def test_one_token_alone_leaves_nothing_open():
    assert Tokens(write="w").refusal("", writing=False)[0] == 401
    assert Tokens(write="w").refusal("Bearer w", writing=False) is None
    assert Tokens(read="r").refusal("Bearer r", writing=True)[0] == 403
    assert Tokens(read="r").refusal("Bearer é", writing=False)[0] == 401


def test_a_primed_node_with_tokens_and_tls_stops_cleanly(run, tmp_path, closing, certificate):
    table = readings(named("m", 2), 0, 500)
    as_text(table[:400]).write_csv("in.csv")
    run("forecast", "in.csv", "--state", "state", "--timezone", "UTC")
    assert "contradicts" in run("serve", "--state", "state", "--port", 0, "--interval", "1h", status=2).err

    settings = (
        f'state = "state"\nname = "file"\nport = 1\nmax-meters = 2\nclosed = [2024-01-06]\ntls_cert = "{certificate}"'
    )
    (tmp_path / "node.toml").write_text(settings)
    environment = {"METERCAST_NAME": "environment", "METERCAST_READ_TOKEN": "r34d", "METERCAST_WRITE_TOKEN": "wr1te"}
    node = closing(NodeProcess("state", environment=environment, command=["serve", "--config", "node.toml"]))
    node.http.close()
    node.http = httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False, timeout=60)
    node.ready()

    statuses = {}
    for token in ("none", "r34d", "wr1te"):
        node.http.headers["Authorization"] = f"Bearer {token}"
        asked = [node.http.get(path) for path in ("/healthz", "/v1/status", "/metrics", "/charts/total")]
        statuses[token] = [response.status_code for response in (*asked, node.post(table[400:]))]
    assert statuses == {
        "none": [200, 401, 401, 401, 401],
        "r34d": [200] * 4 + [401],
        "wr1te": [200, 401, 401, 401, 200],
    }
    assert node.post(readings(named("third", 1), 0, 1)).status_code == 422
    node.http.headers["Authorization"] = "Bearer r34d"
    assert (node.status()["name"], node.status()["readings"]) == ("environment", 500)

    assert node.stop() == 0
    assert [path.stat().st_size for path in journal.segments(tmp_path / "state").values()] == [0]
    saved = Forecaster.load("state")
    assert (saved.readings, len(saved.engine.fleet.calendar.closed)) == (500, 1)
    assert "r34d" not in node.log
    assert "wr1te" not in node.log


def test_the_live_demo_plays_the_households(tmp_path, closing):
    node = closing(NodeProcess(tmp_path / "demo", command=["demo", "--live"])).ready()
    wait_for(lambda: node.status()["learning"]["updates"] > 3)
    assert node.status()["meters"] > 20
    assert node.stop() == 0
    assert "Traceback" not in node.log
