"""The node without its sockets: the journal, snapshots, deletion and the pace of learning."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from service_rig import named, readings, slot_time, wait_for

from metercast import Forecaster
from metercast.errors import StateError
from metercast.evaluation.backtest import backtest
from metercast.forecaster import journal, storage
from metercast.forecaster.changes import Change
from metercast.forecaster.live import LiveForecaster
from metercast.service.limits import UnavailableError
from metercast.service.node import NO_GROUPS, Delivery, Node
from metercast.service.rows import from_table
from metercast.service.trainer import Trainer
from metercast.updates import CostModel

METERS = named("m", 5)
DAY = 48 * len(METERS)


def day(number, days=1):
    return readings(METERS, number * DAY, days * DAY)


def assert_same(one, other):
    assert one.readings == other.readings
    assert_frame_equal(one.history(), other.history(), check_exact=True)
    assert_frame_equal(one.forecast(), other.forecast(), check_exact=True)


def assert_folder_matches(node):
    node.trainer.wait()
    assert_same(Forecaster.load(node.settings.folder), node.forecaster)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


def test_with_time_to_spare_a_node_forecasts_exactly_as_a_backtest(local_node):
    expected, node = [], local_node()
    backtest(day(0, 12), Forecaster("30m", "UTC"), start=slot_time(48), groups=NO_GROUPS, on_forecast=expected.append)
    node.change(Change("groups", NO_GROUPS)).result()
    for number, (meters, groups) in enumerate(zip(expected[::2], expected[1::2], strict=True)):
        for batch in day(number).iter_slices(100):
            node.send(batch)
        node.trainer.wait()
        assert_frame_equal(node.forecaster.forecast(), meters, check_exact=True)
        assert_frame_equal(node.forecaster.forecast_groups(), groups, check_exact=True)
    assert node.forecaster.updates.updates > 5


def test_short_of_time_it_learns_less_and_its_journal_still_gives_its_forecasts(local_node):
    node, unhurried = local_node(learn_share=1e-4), Forecaster("30m", "UTC")
    for number in range(0, 20, 2):
        assert node.send(day(number, 2)).intake.accepted == unhurried.learn(day(number, 2)).accepted
    assert_folder_matches(node)
    assert 0 < node.forecaster.engine.pace.steps < unhurried.engine.pace.steps / 2


def test_terms_follow_the_measured_cost_and_the_wall_clock(closing):
    now = [0.0]
    trainer = closing(Trainer(0.1, lambda: now[0]))

    def train(instances):
        now[0] += 0.5 + 0.001 * instances
        return instances

    for instances in (1000, 3000, 9000):
        trainer(lambda: lambda: train(instances))  # noqa: B023
        trainer.wait()
    assert (trainer.cost.per_sample, trainer.cost.per_update) == pytest.approx((0.001, 0.5))
    assert trainer.terms(1).steps == 0  # 14.5 s spent, against 8 saved up and 1.45 earned
    now[0] += 100.5
    assert trainer.terms(2) == (2, pytest.approx(2000, abs=1))
    assert trainer.terms(50) == (6, 256)
    trainer.cost = CostModel(1, 1000)
    now[0] += 1000
    assert trainer.terms(1).steps == 1


def test_a_stream_that_stops_is_learned_after_the_wait(local_node):
    node = local_node(learn_wait=timedelta(seconds=0.3))
    node.send(readings(METERS, 0, 3 * DAY + 100))
    wait_for(lambda: not node.forecaster.untaught and node.forecaster.engine.pace.steps == 5)
    wait_for(lambda: not node.trainer.busy and not node.forecaster.updates.queue)
    node.change(Change("groups", NO_GROUPS)).result()
    assert_folder_matches(node)


def test_readings_and_forecasts_go_on_while_an_update_trains(local_node, monkeypatch):
    node, training, finish = local_node(), threading.Event(), threading.Event()
    node.send(day(0, 3))
    node.trainer.wait()
    learner = node.forecaster.engine.learner
    offer, weights = learner.offer, learner.weights
    monkeypatch.setattr(learner, "offer", lambda *batch: (training.set(), finish.wait(60), offer(*batch)))
    try:
        assert node.send(day(3)[:50]).intake.accepted == 50
        assert training.wait(60)
        assert node.send(day(3)[50:100]).intake.accepted == 50
        assert node.forecaster.forecast()["issued"][0] == slot_time(3 * 48 + 20)
        assert learner.weights is weights
    finally:
        finish.set()
    node.trainer.wait()
    assert learner.weights is not weights


@pytest.mark.parametrize("seed", range(3))
def test_a_snapshot_is_the_state_at_its_start_whatever_is_learned_meanwhile(tmp_path, seed):
    random, forecaster = np.random.default_rng(seed), LiveForecaster("30m", "UTC")
    forecaster.learn(day(0, 44).sample(fraction=0.2, seed=seed))
    forecaster.save(tmp_path / "before")
    snapshot = forecaster.snapshot()

    def parts():
        for number, part in enumerate(snapshot.parts):
            later = readings(named("m", 9), 9 * 48 * (number * 4 + int(random.integers(30, 45))), 9 * 48)
            forecaster.learn(later.sample(20, seed=number).with_columns(pl.col("value") + number))
            yield part

    storage.save(tmp_path / "during", snapshot.values, parts())
    assert contents(tmp_path / "during") == contents(tmp_path / "before")


def test_readers_see_whole_forecasts_while_the_fleet_grows(local_node):
    node, done = local_node(max_meters=10_000), threading.Event()
    node.send(day(0, 2))
    node.change(Change("groups", NO_GROUPS)).result()

    def read():
        while not done.is_set():
            for table in (node.forecaster.forecast("1h"), node.forecaster.forecast_groups("1h")):
                assert table["mean"].is_finite().all()
            assert len(node.forecaster.history(["m000003"])) == 96

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            for wave in range(60):
                node.send(readings(named(f"new{wave}-", 40), 95 * 40, 40))
        finally:
            done.set()
        reading.result()
    assert node.forecaster.meter_count == 2405


def test_the_watermark_is_kept_without_searching_the_fleet():
    random, forecaster = np.random.default_rng(0), Forecaster("1h", "UTC", policy="frozen")
    for turn in range(150):
        meters, slots = random.integers(8, size=3), 2 * (turn // 3 + random.integers(-3, 4, 3) ** 3)
        forecaster.learn({"meter": meters, "time": [slot_time(int(slot)) for slot in slots], "value": [1.0] * 3})
        if turn % 40 == 39:
            forecaster.forget(str(meters[0]))
        assert forecaster.engine.watermark == forecaster.engine.fleet.watermark()


def test_the_journal_is_trimmed_and_unchanged_blocks_are_not_written_again(local_node, monkeypatch):
    monkeypatch.setattr("metercast.forecaster.state._BLOCK_BYTES", 1000)
    node = local_node(journal_bytes=4000)
    for number in range(12):
        node.send(day(number))
        wait_for(lambda: node.store.journal_bytes <= 4000)  # or one late snapshot might cover every day
    wait_for(lambda: node.store.snapshots > 1 and node.store.journal_bytes <= 4000 and not node.store.snapshotting)
    assert len(journal.segments(node.settings.folder)) == 1
    assert_folder_matches(node)
    node.close()
    before, forecaster = contents(node.settings.folder), Forecaster.load(node.settings.folder)
    forecaster.learn(day(12)[:5])
    forecaster.save(node.settings.folder)
    blocks = {name for name in before if "block" in name}
    assert len(blocks - contents(node.settings.folder).keys()) == len(METERS) < len(blocks) / 5


@pytest.fixture
def crashed(local_node, tmp_path):
    """A folder as a crash would leave it, and where each of its journal's three frames ends."""
    node, ends = local_node(), []
    for number in range(3):
        node.send(day(0)[number * 10 : number * 10 + 10])
        ends.append(node.store.journal_bytes)
    folder = shutil.copytree(node.settings.folder, tmp_path / "crashed")
    (segment,) = journal.segments(folder).values()
    return folder, segment, ends


def test_a_torn_tail_is_dropped_and_the_journal_goes_on(crashed, closing):
    folder, segment, ends = crashed
    whole = segment.read_bytes()
    for torn in (whole[: ends[1] + 3], whole[:-1], whole[: ends[1]] + bytes(4096), whole[:-40] + bytes(40)):
        segment.write_bytes(torn)
        assert Forecaster.load(folder).readings == 20
    kept = closing(journal.Journal(folder, 0))
    kept.append(whole[ends[1] + 12 :])
    assert segment.read_bytes() == whole


@pytest.mark.parametrize("damage", ["first frame", "length", "lost segment", "lost manifest", "snapshot"])
def test_damage_is_refused_with_the_files_intact(crashed, run, damage):
    folder, segment, _ = crashed
    target, place = (
        (next(folder.glob("memos-*")), 9) if damage == "snapshot" else (segment, 6 if damage == "length" else 50)
    )
    if damage == "lost segment":
        segment.rename(folder / "journal-0000000007.log")
    elif damage == "lost manifest":
        (folder / storage.MANIFEST).unlink()
    else:
        content = bytearray(target.read_bytes())
        content[place] ^= 1
        target.write_bytes(content)
    before = contents(folder)
    with pytest.raises(StateError):
        Forecaster.load(folder)
    assert run("serve", "--state", folder, "--port", 0, status=2).err.count("\n") == 1
    assert contents(folder) == before


def test_the_forecast_command_takes_in_the_journal_and_replaces_it(crashed, run):
    folder = crashed[0]
    day(0)[25:60].write_csv("more.csv")
    assert "30 new readings, 0 corrected, 5 known already" in run("forecast", "more.csv", "--state", folder).err
    assert journal.segments(folder) == {}
    assert Forecaster.load(folder).readings == 60


def test_nothing_is_acknowledged_or_used_before_it_is_synced(local_node, monkeypatch):
    node, syncing, fail = local_node(), threading.Event(), threading.Event()
    node.send(day(0)[:5])

    def sync(descriptor):
        if not syncing.is_set():
            syncing.set()
            fail.wait(60)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        receipt = node.deliver(Delivery("test", from_table(day(0)[5:10], "UTC")))
        assert syncing.wait(60)
        assert (receipt.done(), node.forecaster.readings) == (False, 5)
        fail.set()
        assert isinstance(receipt.exception(), UnavailableError)
    assert node.send(day(0)[10:15]).intake.accepted == 5
    assert node.forecaster.readings == 10
    assert_folder_matches(node)


def test_a_failed_snapshot_leaves_nothing_behind_and_loses_nothing(local_node, monkeypatch):
    node, write = local_node(journal_bytes=1), storage._write

    def no_room_for_the_manifest(path, content):
        if path.name == storage.MANIFEST:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "_write", no_room_for_the_manifest)
        node.send(day(0, 2))
        wait_for(lambda: len(journal.segments(node.settings.folder)) == 2 and not node.store.snapshotting)
        with pytest.raises(UnavailableError, match="snapshots are failing"):
            node.send(day(2))
    assert not list(node.settings.folder.glob("shard*"))
    assert_folder_matches(node)


def test_a_deleted_meter_is_in_no_file_and_redelivery_does_not_bring_it_back(local_node):
    node, secret = local_node(), "flat 7, the Smiths"
    table = readings(pl.Series([secret, "b", "c"]), 0, 3 * 48 * 24)
    table = table.with_columns(value=pl.when(meter=secret).then(pl.col("time").dt.day() / 64 + 77).otherwise("value"))
    node.change(Change("weather", pl.DataFrame({"meter": secret, "time": [slot_time(0)], "temperature": 31.337})))
    node.change(Change("groups", pl.DataFrame({"meter": [secret, "b"], "group": "g"})))
    node.deliver(Delivery("test", from_table(table, "UTC"), {secret: {"register": 1}})).result()
    key, folder = node.forecaster.engine.fleet.roster.keys[0].tobytes(), node.settings.folder
    traces = [secret.encode(), np.float32([77 + 1 / 64] * 2).tobytes(), np.float32(31.337).tobytes(), key]
    node.trainer.wait()
    node.forecaster.save(folder.with_name("copy"))
    assert all(trace in b"".join(contents(folder.with_name("copy")).values()) for trace in traces)

    node.change(Change("forget", None, {"meter": secret})).result()
    receipt = node.deliver(Delivery("test", from_table(table[-6:], "UTC"), {secret: {"register": 2}})).result()
    assert receipt.rejections.counts == {"a meter that was deleted": 2}
    everything = b"".join(contents(folder).values())
    assert not any(trace in everything for trace in traces)
    (change,) = storage.journaled(folder, storage.load(folder)[0])
    assert (set(change.table["meter"]), "memos" in change.values) == ({"b", "c"}, False)
    node.send(readings(pl.Series(["d", "b", "c"]), 3 * 48 * 24, 3 * 48 * 2))
    assert_folder_matches(node)
    assert Forecaster.load(folder).learn(table[:3]).deleted == 1


def test_deleting_every_meter_leaves_a_working_node(local_node, closing):
    node = local_node()
    node.send(readings(METERS[:1], 0, 100))
    node.change(Change("forget", None, {"meter": METERS[0]})).result()
    node.close()
    again = closing(Node(LiveForecaster.load(node.settings.folder), node.settings))
    assert (again.forecaster.meters, again.forecaster.watermark) == ([], None)
    again.deliver(Delivery("test", from_table(day(2, 2), "UTC"))).result()
    assert again.forecaster.forecast("30m")["meter"].equals(METERS[1:].rename("meter"))


def test_meters_past_the_limit_are_rejected_and_the_others_go_on(local_node):
    node = local_node(max_meters=3)
    deliveries = [Delivery("test", from_table(day(0)[number : number + 1], "UTC")) for number in range(10)]
    receipts = [each.result() for each in [node.deliver(delivery) for delivery in deliveries]]
    assert [receipt.intake.accepted for receipt in receipts] == [1, 1, 1, 0, 0] * 2
    assert node.forecaster.meters == METERS[:3].to_list()


def test_a_stray_first_reading_does_not_set_the_grid(local_node):
    node = local_node(interval=None, timezone=None)
    stray = pl.DataFrame({"meter": ["a"], "time": ["2024-01-01T00:07:13Z"], "value": [1.0]})
    assert node.send(stray).rejections.counts.total() == 1
    assert node.send(day(0).filter(pl.col("time").dt.minute() == 0)).intake.accepted == DAY // 2
    assert node.forecaster.interval == timedelta(hours=1)
    (reason,) = node.send(stray.with_columns(time=pl.lit("2024-01-02T00:00"))).rejections.counts
    assert "without an offset" in reason
    assert_folder_matches(node)
