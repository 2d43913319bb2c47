"""One node's side of a cluster, in this process. The peer is played by hand, so nothing is ever sent."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from service_rig import named, readings, slot_time

from metercast import InputError
from metercast.forecaster.changes import Change
from metercast.resilience import Summary, wire
from metercast.resilience.profiles import layout
from metercast.service.node import Delivery
from metercast.service.peers.cluster import Cluster
from metercast.service.peers.directory import now
from metercast.service.peers.ledger import Ledger
from metercast.service.peers.messages import READINGS, Entries, Fitness, pack_readings, unpack_readings
from metercast.service.peers.settings import PeerSettings
from metercast.service.peers.shelf import Shelf
from metercast.service.peers.spool import Spool
from metercast.service.peers.standing_in import stand_in_forecast
from metercast.service.peers.upkeep import Upkeep
from metercast.service.rows import from_table


@pytest.fixture
def node(local_node):
    node = local_node()
    node.send(readings(pl.Series(["mine"]), 0, 4))
    return node


@pytest.fixture
def join(node):
    clusters = []

    def make(*names, **settings):
        if clusters:
            node.listeners.clear()
            clusters.pop().stop()
        cluster = Cluster(node, PeerSettings(tuple(f"http://localhost/{name}" for name in names), **settings))
        for name, link in zip(names, cluster.links, strict=True):
            link.peer = cluster.meet(link.url, cluster.heartbeat().model_copy(update={"name": name, "run": name}))
            link.peer.up, link.peer.behind = True, False
        clusters.append(cluster)
        return cluster

    yield make
    for cluster in clusters:
        cluster.stop()


def claim(cluster, name, meters, rank):
    profiles = np.zeros(len(meters), layout(48))
    entries = Entries(cluster.directory.own.terms, None, pl.Series(meters), np.full(len(meters), rank), profiles)
    cluster.absorb(peer := cluster.directory.peers[name], Entries.of(*wire.unpack(wire.pack(*entries.parts()))))
    return peer


def passed_on(meter, value, received):
    time = int(slot_time(4).timestamp()) * 10**6
    return pl.DataFrame([(meter, time, True, value, received)], READINGS, orient="row")


@pytest.mark.parametrize(
    ("name", "earlier", "loses"), [("b", 1, True), ("b", -1, False), ("b", 0, False), ("A", 0, True)]
)
def test_the_first_claim_wins_and_a_tie_goes_by_name(node, join, name, earlier, loses):
    cluster = join(name)
    peer = claim(cluster, name, ["mine"], cluster.directory.own.ranks[0] - earlier)
    node.run(cluster.router.cede).result()
    assert (cluster.directory.owner("mine") is peer) == loses
    assert (peer.spool.rows, node.forecaster.meters) == ((4, []) if loses else (0, ["mine"]))


def test_a_peers_readings_are_screened_and_held_and_the_rest_stay(node, join):
    peer = claim(join("b"), "b", ["theirs"], 1)
    table = readings(pl.Series(["mine", "theirs"]), 8, 4)
    table[3, "time"] += timedelta(minutes=7)
    receipt = node.send(table)
    assert (receipt.intake.accepted, receipt.diverted.readings, peer.spool.rows) == (2, 1, 1)
    assert [row for row, _ in receipt.rejections.examples] == [3]


@pytest.mark.parametrize(("up", "rank", "taken"), [(True, 1, True), (False, 1, False), (True, "just taken", False)])
def test_a_kafka_partitions_holder_takes_its_meters_from_a_live_owner(node, join, up, rank, taken):
    cluster = join("b")
    peer = claim(cluster, "b", ["theirs"], -now() if rank == "just taken" else rank)
    peer.up = up
    node.deliver(Delivery("kafka", from_table(readings(pl.Series(["theirs"]), 0, 2), "UTC"))).result()
    assert (cluster.directory.owner("theirs") is None) == taken
    assert peer.spool.rows == (0 if taken else 2)
    assert not cluster.directory.lost()


def test_the_value_received_last_wins_in_any_order_of_delivery(node, join):
    cluster, moment = join("b"), now()
    for value, received in [(2.0, 2), (3.0, 3), (1.0, 1), (2.0, 2)]:
        cluster.receive("a", passed_on("mine", value, moment - 1000 + received))
    assert node.forecaster.history(["mine"])["value"][-1] == 3


def test_stand_ins_are_asked_in_the_order_that_their_owner_measured(join):
    cluster = join("b", "c", "d")
    owner, third = cluster.directory.peers["b"], cluster.directory.peers["c"]
    measured = {
        name: Fitness(strategy="ECG", excess=excess, stretch=(1, 1)) for name, excess in [("a", 0.2), ("c", 0.1)]
    }
    owner.heartbeat = owner.heartbeat.model_copy(update={"stand_ins": measured})

    def order():
        return "".join(link.name if link else "a" for link in cluster.answerers(owner))

    assert order() == "bcad"
    owner.up = False
    assert order() == "cad"
    third.up = False
    assert order() == "ad"


def test_one_stray_stamp_does_not_move_a_stand_ins_forecast(node, join):
    cluster = join("b")
    peer = claim(cluster, "b", ["theirs"], 1)
    peer.up, peer.share.watermark = False, node.forecaster.engine.watermark
    node.send(readings(pl.Series(["theirs"]), 4, 4))
    node.send(readings(pl.Series(["theirs"]), 48 * 400, 1))
    answer = json.loads(stand_in_forecast(cluster, peer, "theirs", timedelta(hours=1), [0.5]))
    assert answer["issued"].startswith("2024-01-01T04:00")


def test_readings_held_for_a_node_that_is_no_longer_listed_stay_here(node, join):
    claim(join("b"), "b", ["theirs"], 1)
    node.send(readings(pl.Series(["theirs"]), 0, 3))
    assert join("b").directory.owner("theirs").spool.rows == 3
    assert join().directory.owner("theirs") is None
    assert len(node.forecaster.history(["theirs"])) == 3


def test_a_claim_that_a_crash_kept_off_the_disk_keeps_its_time(node, join):
    join("b").directory.save = lambda: None
    node.send(readings(pl.Series(["new"]), 0, 1))
    claimed = now()
    assert join("b").directory.own.ranks_of(pl.Series(["new"]))[0] < claimed


def test_a_stale_peer_cannot_bring_a_deleted_meter_back(node, join):
    cluster = join("b", "c")
    node.change(Change("forget", None, {"meter": "mine"})).result()
    claim(cluster, "b", ["mine"], 1)
    for owner in "ac":
        cluster.receive(owner, passed_on("mine", 1.0, now()))
    assert cluster.directory.owner("mine") is None
    assert (node.forecaster.meters, cluster.directory.peers["c"].spool.rows) == ([], 0)


def test_a_second_node_of_one_name_is_refused_and_the_node_itself_is_passed_over(join):
    cluster = join("b")
    assert cluster.meet("http://localhost/a", cluster.heartbeat()) is None
    for name in "ab":
        with pytest.raises(InputError, match=f"also named {name}"):
            cluster.meet("http://localhost/x", cluster.heartbeat().model_copy(update={"name": name, "run": "x"}))


class Neighbour:
    """Stands in for a link, to a neighbour whose own model is useless here."""

    name = "b"

    def __init__(self, enhancer):
        self.sent, self.weights = (
            [],
            np.random.default_rng(0).standard_normal(enhancer.model.architecture.size, np.float32) / 4,
        )

    def serves(self):
        return self.sent[-1].strategy if self.sent else "none", len(self.sent)

    def send(self, path, message):
        if path == "summary":
            self.sent.append(Summary.decode(message))
        return Summary.of_weights(self.weights).encode()


@pytest.mark.parametrize(("copies", "sent"), [(20, ["ECG", "MD", "weights"]), (2.2, ["weights"]), (1.2, [])])
def test_upkeep_tries_strategies_until_one_is_close_and_keeps_to_its_budget(node, join, tmp_path, copies, sent):
    node.send(readings(named("m", 4), 0, 4 * 48 * 6))
    node.trainer.wait()
    budget = int(copies * node.forecaster.engine.model.architecture.size)  # in copies of the weights
    cluster = join("b", strategies=("ECG", "MD", "weights"), budget=budget)
    upkeep, neighbour = cluster.upkeep, Neighbour(cluster.enhancer)
    upkeep.attend(neighbour, node.forecaster.engine.learner.weights, 0)
    assert [summary.strategy for summary in neighbour.sent] == sent
    assert (upkeep.fitness["b"].excess < 0.01) == bool(sent)
    again = Upkeep("a", cluster.settings, cluster.enhancer, Shelf(tmp_path / "state/peers/upkeep"))
    assert 0 <= again.budgets["b"].left(now() / 1e6) < budget
    assert again.fitness == upkeep.fitness


def test_a_spool_survives_a_restart_and_a_torn_write(tmp_path, closing):
    spool = closing(Spool(tmp_path / "spool"))
    spool.append(passed_on("x", 1.0, 1))
    number, _ = spool.oldest()
    spool.append(passed_on("x", 2.0, 2))
    spool.drop(number)
    with max((tmp_path / "spool").iterdir()).open("ab") as file:
        file.write(b"MCJ1 torn")
    spool = closing(Spool(tmp_path / "spool"))
    spool.append(passed_on("x", 3.0, 3))
    assert pl.concat(spool)["value"].to_list() == [2, 3]


def test_the_ledger_stays_small_and_off_the_disk_while_every_peer_answers(tmp_path, closing):
    ledger = closing(Ledger(tmp_path / "ledger"))
    for second, meter in enumerate("abcdefgh"):
        ledger.note(pl.concat([passed_on(meter, 1.0, second * 10**6)] * 5000), second * 10**6, settled=True)
    assert ledger.received(pl.concat([passed_on(meter, 1.0, 0) for meter in "ah"]), -1).to_list() == [None, 7 * 10**6]
    assert sum(path.stat().st_size for path in (tmp_path / "ledger").iterdir()) == 0


@pytest.mark.parametrize("bad", [("", 1.0), ("x\0", 1.0), ("x", 1e31), ("x", float("nan"))])
def test_unsound_readings_from_a_peer_are_refused(bad):
    assert unpack_readings(pack_readings("a", passed_on("x", 1.0, 5)))[1].equals(passed_on("x", 1.0, 5))
    with pytest.raises(InputError, match="refused"):
        unpack_readings(pack_readings("a", passed_on(*bad, 5)))


@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        (["--peer", "ftp://localhost"], {}, "cannot be used"),
        (["--peer", "http://me:secret@localhost"], {}, "cannot be used"),
        (["--peer", "localhost:1"], {"METERCAST_READ_TOKEN": "r"}, "METERCAST_PEER_TOKEN"),
        (["--summaries", "ECG,raw"], {}, "no strategy 'raw'"),
        (["--peer-ca", "absent.pem"], {}, "cannot be loaded"),
    ],
)
def test_bad_peer_options_are_refused_at_the_start(run, monkeypatch, options, environment, cause):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    error = run("serve", "--state", "state", "--port", 0, *options, status=2).err
    assert cause in error
    assert "secret" not in error


def test_a_peer_on_another_machine_needs_a_token():
    with pytest.raises(InputError, match="must share a token"):
        PeerSettings(("https://node.invalid",))
