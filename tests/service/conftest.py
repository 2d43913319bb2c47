import contextlib
import subprocess
from datetime import timedelta

import pytest
from service_rig import MOSQUITTO, Kafka, Mosquitto, NodeProcess

from metercast.forecaster.live import LiveForecaster
from metercast.service.node import Delivery, Node, NodeSettings
from metercast.service.rows import from_table
from metercast.service.running import warm_up


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def serve(tmp_path, closing):
    """Starts `metercast serve` on this test's state folder."""
    return lambda *options, **environment: closing(
        NodeProcess(tmp_path / "state", *options, environment=environment)
    ).ready()


@pytest.fixture
def needs_mosquitto():
    if MOSQUITTO is None:
        pytest.skip("no mosquitto on PATH, so MQTT was not tested")


@pytest.fixture
def mosquitto(needs_mosquitto, tmp_path, closing):
    return lambda *settings: closing(Mosquitto(tmp_path, *settings))


@pytest.fixture
def kafka(closing):
    return closing(Kafka())


@pytest.fixture(scope="session")
def kernels():
    warm_up("default")


class LocalNode(Node):
    def send(self, table):
        return self.deliver(Delivery("test", from_table(table, self.forecaster.settings.timezone))).result()


@pytest.fixture
def local_node(tmp_path, closing, monkeypatch, kernels):
    """Makes a node in this process, with no sockets, on `tmp_path / "state"`."""
    # How fast this machine is must not decide when a snapshot is taken.
    monkeypatch.setattr("metercast.service.store._REPLAY_SECONDS", 1e6)

    def make(max_meters=1000, learn_share=1.0, learn_wait=timedelta(days=1), journal_bytes=2**28, **settings):
        forecaster = LiveForecaster(**{"interval": "30m", "timezone": "UTC"} | settings)
        forecaster.save(folder := tmp_path / "state")
        return closing(
            LocalNode(forecaster, NodeSettings("a", folder, max_meters, learn_share, learn_wait, journal_bytes))
        )

    return make


@pytest.fixture
def certificate(tmp_path):
    """One PEM file with a self-signed certificate for 127.0.0.1 and its key."""
    path = tmp_path / "both.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -keyout - -out -"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    path.write_bytes(subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True).stdout)
    return path
