import errno
import json
import os

import pytest

from metercast import Forecaster, StateError


@pytest.fixture
def saved(fleet, tmp_path):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    forecaster.save(tmp_path)
    return forecaster


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_stops_at_any_point_leaves_one_whole_state(saved, fleet, tmp_path, monkeypatch, fault):
    old, fsync = saved.forecast(), os.fsync
    saved.learn(fleet(days=12))
    for allowed in range(100):
        calls = iter(range(allowed))

        def failing(descriptor, calls=calls):
            if next(calls, None) is None:
                raise fault
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", failing)
        try:
            saved.save(tmp_path)
            break
        except (StateError, KeyboardInterrupt):
            found = Forecaster.load(tmp_path).forecast()
            assert found.equals(old) or found.equals(saved.forecast())
    assert 2 < allowed < 99
    assert Forecaster.load(tmp_path).forecast().equals(saved.forecast())


def test_only_changed_shards_are_written_and_other_files_are_left_alone(saved, fleet, tmp_path):
    (tmp_path / "notes.safetensors").write_text("mine")
    before = {path.name for path in tmp_path.glob("shard*")}
    saved.learn(fleet(("a",)).tail(1).with_columns(value=9.0))
    saved.save(tmp_path)
    after = {path.name for path in tmp_path.glob("shard*")}
    assert (len(after), len(after - before)) == (len(before), 1)
    assert (tmp_path / "notes.safetensors").read_text() == "mine"


def test_damage_is_named(saved, tmp_path):
    shard = next(tmp_path.glob("shard*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(StateError, match=f"{shard.name} is damaged"):
        Forecaster.load(tmp_path)
    (tmp_path / "metercast.json").write_text("[]")
    with pytest.raises(StateError, match=r"metercast\.json is damaged"):
        Forecaster.load(tmp_path)


def test_a_newer_format_and_an_empty_folder_are_refused(saved, tmp_path):
    manifest = tmp_path / "metercast.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(StateError, match="upgrade"):
        Forecaster.load(tmp_path)
    with pytest.raises(StateError, match="cannot read"):
        Forecaster.load(tmp_path / "absent")
