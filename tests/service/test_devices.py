"""Device messages to readings, against the same messages read as a file."""

import io
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import metercast
from metercast.service.devices import Devices, Sighting
from metercast.service.rows import Rejections

START, HALF_HOUR = datetime(2024, 6, 1, 10, 0, 3, tzinfo=UTC), timedelta(minutes=30)


def tasmota(time, imported, exported):
    local = (time + timedelta(hours=2)).replace(tzinfo=None).isoformat()
    energy = {"TotalStartTime": "2023-01-15T04:12:42", "Total": imported, "Today": 0.02, "Power": 2, "Voltage": 230}
    return "tele/plug/SENSOR", {"Time": local, "ENERGY": energy}


def shelly(time, imported, exported):
    phases = {f"{phase}_total_act_energy": imported * 1000 / 3 for phase in "abc"}
    return "garage/status/emdata:0", {"id": 0, **phases, "total_act": imported * 1000, "total_act_ret": exported * 1000}


def zigbee(time, imported, exported):
    return "zigbee2mqtt/hall/plug", {"energy": imported, "power": 3, "last_seen": time.isoformat(), "update": None}


def dsmr(time, imported, exported):
    tariffs = {"delivered_1": imported * 0.25, "delivered_2": imported * 0.75, "returned_1": exported, "returned_2": 0}
    fields = {f"electricity_{name}": f"{value:.5f}" for name, value in tariffs.items()}
    return "dsmr/json", {"timestamp": time.isoformat(), **fields, "extra_device_delivered": "2002.418"}


def stream(device, seconds, seed=0):
    random = np.random.default_rng(seed)
    imported, exported = (start + random.gamma(2, 0.02, len(seconds)).cumsum().round(3) for start in (900, 50))
    times = [START + timedelta(seconds=int(second)) for second in seconds]
    samples = zip(times, imported.tolist(), exported.tolist(), strict=True)
    return [Sighting(*device(*sample)[::-1], sample[0]) for sample in samples]


def live(sightings, size):
    """Each batch meets a new Devices and memos that have been through JSON, as after a restart."""
    memos, tables, rejections = {}, [], Rejections()
    for first in range(0, len(sightings), size):
        devices = Devices("Europe/Paris")
        if len(samples := devices.samples(sightings[first : first + size], True, rejections)):
            rows, new = devices.readings(samples, memos, HALF_HOUR)
            memos = json.loads(json.dumps(memos | new))
            tables.append(rows.readings(zoned=True))
    return pl.concat(tables), memos, rejections


@pytest.mark.parametrize(("device", "size"), [(tasmota, 1), (shelly, 5), (zigbee, 100), (dsmr, 7)])
def test_a_stream_gives_the_readings_of_its_file(device, size):
    sightings = stream(device, np.arange(24) * 307)
    stamp = lambda each: {"time": each.arrived.isoformat()} if device is shelly else {}  # noqa: E731
    lines = (json.dumps({"topic": each.topic, "payload": each.payload} | stamp(each)) for each in sightings)
    expected = metercast.read(io.StringIO("\n".join(lines)), timezone="Europe/Paris", interval="30m")
    assert len(expected) == 2
    assert_frame_equal(live(sightings, size)[0], expected)


def test_steady_use_gives_exact_net_energy_across_repeats_and_bad_clocks():
    def at(minute, year=2024):
        time = START.replace(year=year) + timedelta(minutes=minute)
        return Sighting(*dsmr(time, 100 + minute / 10, minute / 60)[::-1], time)

    minutes = list(range(0, 100, 5))
    sightings = [*map(at, minutes[:9]), at(46, 2199), at(47, 1970), *map(at, minutes[4:])]
    readings, memos, rejections = live(sightings, 4)
    assert readings["value"].to_list() == pytest.approx([2.5, 2.5])
    assert set(rejections.counts) == {"a time over 1d in the future", "a time before 1980"}
    assert len(memos["dsmr"]["channels"]) == 4


def test_an_outage_is_a_gap_and_the_memo_stays_small():
    seconds = np.concatenate([np.arange(0, 4000, 10), 30_000 + np.arange(0, 14_000, 10)])
    readings, memos, _ = live(stream(zigbee, seconds), 200)
    assert readings["time"].dt.strftime("%H:%M").to_list()[:3] == ["10:30", "18:30", "19:00"]
    assert len(memos["hall/plug"]["channels"]["import "][-1]) <= 20  # spans, after 1,800 samples


def test_messages_that_are_no_energy_readings_are_passed_over():
    others = [
        ({"temperature": 21.5, "humidity": 40, "battery": 97, "linkquality": 80}, "zigbee2mqtt/bedroom"),
        ({"state": "online"}, "zigbee2mqtt/bridge/state"),
        ({"id": 0, "total_act_power": 594.0, "total_current": 4.1}, "garage/status/em:0"),
        ({"Time": "2024-06-01T10:00:00", "DS18B20": {"Temperature": 20.1}}, "tele/boiler/SENSOR"),
        ({"energy": {"a": [1]}, "": None}, "zigbee2mqtt/odd"),
        ({}, "zigbee2mqtt/empty"),
    ]
    sightings = [Sighting(*other, START) for other in others]
    stale = stream(shelly, [0])[0]._replace(arrived=None)
    assert Devices("UTC").samples([*sightings, stale], True, Rejections()).is_empty()
