import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from metercast import InputError
from metercast.readings import examine, read
from metercast.readings.registers import Registers

START = datetime(2024, 5, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def history(states, entity="sensor.energy", step=HOUR):
    rows = (f"{entity},{state},{(START + at * step).isoformat()}" for at, state in enumerate(states))
    return ["entity_id,state,last_changed", *rows]


def samples(values, series=0):
    return pl.DataFrame({"series": series, "time": [START + at * HOUR for at in range(len(values))], "value": values})


@pytest.mark.parametrize(
    ("states", "energies"),
    [
        ([52.10, "unavailable", 0, 52.16], [0.02, 0.02, 0.02]),
        ([8.0, 8.4, 8.3, 8.5], [0.15, 0.15, 0.2]),
        ([9100.0, 9100.6, 2.0, 2.3], [0.6, None, 0.3]),
        ([2.0, 2.3, 9100.0, 9100.6], [0.3, None, 0.6]),
        ([52.0, 52.1, 9999, 52.3, 52.4], [0.1, 0.1, 0.1, 0.1]),
        ([52.0, 52.1, 0, 0, 52.4], [0.1, 0.1, 0.1, 0.1]),
        ([0, 52.1, 52.2, 52.4], [None, 0.1, 0.2]),
        ([9.0, 9.5, 0.4, 0.7], [0.5, 0.4, 0.3]),
        ([9.0, 9.5, 0, 0, 0.3], [0.5, None, 0, 0.3]),
        ([9100.0, 9100.6, 8800.0, 8800.3], [0.6, None, 0.3]),
    ],
    ids=[
        "glitch",
        "dip",
        "swap",
        "swap-up",
        "spike",
        "long-glitch",
        "first-zero",
        "midnight",
        "reset-to-zero",
        "swap-near",
    ],
)
def test_resets_are_told_from_glitches(write, states, energies):
    understood = examine(write(history(states)))
    expected = {START + at * HOUR: energy for at, energy in enumerate(energies) if energy is not None}
    assert dict(understood.readings.select("time", "value").rows()) == pytest.approx(expected)
    assert understood.import_kwh == pytest.approx(sum(expected.values()))


def test_a_glitch_is_reported_with_its_line(look):
    found = look(history([52.0, 52.1, 0, 52.3]))
    assert [(aside.reason, aside.line_ranges()) for aside in found.set_aside] == [("a glitch of the register", "4")]


@pytest.mark.parametrize("seed", range(10))
def test_a_stream_gives_the_same_spans_however_it_is_cut(seed):
    random = np.random.default_rng(seed)
    used = random.uniform(0.1, 1, (2, 200))
    levels = 5000 + used.cumsum(axis=1)
    levels[1, 120:] -= 5000 + used[1, :120].sum()
    noisy = levels.copy()
    noisy[:, random.choice(np.arange(5, 110, 4), 8, replace=False)] = random.choice([0, 1e6, np.nan], 8)
    stream = pl.concat(samples(values, series) for series, values in enumerate(noisy)).sort("time", maintain_order=True)
    whole = Registers().advance(stream, last=True).sort("series", "time")
    assert whole["value"].sum() == pytest.approx(used[:, 1:].sum())

    state, spans = None, []
    for piece in stream.iter_slices(int(random.integers(1, 30))):
        registers = Registers(state)
        spans.append(registers.advance(pl.concat([piece, piece])))
        state = registers.state.copy()
    spans.append(Registers(state).advance(stream.clear(), last=True))
    assert_frame_equal(pl.concat(spans).sort("series", "time"), whole)


def test_irregular_samples_are_shared_out_by_time(write):
    random = np.random.default_rng(0)
    seconds = np.r_[0, np.sort(random.choice(86400, 900, replace=False))[1:], 86400]
    levels = 700 + random.uniform(0, 0.02, len(seconds)).cumsum()
    rows = (
        f"sensor.house,{level},{START + timedelta(seconds=int(at))}" for at, level in zip(seconds, levels, strict=True)
    )
    understood = examine(write(["entity_id,state,last_changed", *rows]))
    assert understood.interval == HOUR / 4
    expected = np.diff(np.interp(np.arange(0, 86401, 900), seconds, levels))
    np.testing.assert_allclose(understood.readings["value"], expected, atol=1e-9)


def test_an_outage_counts_in_the_total_but_an_idle_night_is_zero(write):
    states = [100, 101, 102, 103, *[""] * 9, 113, 114, 115, *[""] * 9, 115, 116]
    understood = examine(write(history(states)))
    assert understood.import_kwh == 16
    assert understood.readings["value"].to_list() == [1] * 5 + [0] * 10 + [1]


def test_a_daily_counter_is_recognised_without_a_name(write):
    used = np.random.default_rng(0).uniform(0.2, 0.5, (3, 24)).round(3)
    rows = (f"{START + (at + 1) * HOUR},{level:.3f}" for at, level in enumerate(used.cumsum(axis=1).ravel()))
    np.testing.assert_allclose(read(write(["time,kWh", *rows]))["value"], used.ravel()[1:])


def net_flow(exported):
    sunny = np.isin(np.arange(144) % 24, range(9, 17))
    return (np.random.default_rng(0).uniform(0.1, 0.9, 144) - exported * sunny).round(3)


def register_file(header, levels):
    return [f"time,{header}", *(f"{START + at * HOUR},{level:.3f}" for at, level in enumerate(levels))]


@pytest.mark.parametrize("exported", [0.6, 1.5, 5])
@pytest.mark.parametrize(("first", "options"), [(8000, {}), (0, {"cumulative": True})])
def test_a_register_runs_backwards_while_exporting(write, exported, first, options):
    flow = net_flow(exported)
    understood = examine(write(register_file("Meter reading (kWh)", first + np.r_[0, flow.cumsum()])), **options)
    np.testing.assert_allclose(understood.readings["value"], flow, atol=1e-9)
    assert understood.export_kwh == pytest.approx(-flow[flow < 0].sum())


def test_a_register_that_runs_both_ways_still_has_glitches_and_swaps(write):
    flow = net_flow(1.5)
    levels = 8000 + np.r_[0, flow.cumsum()]
    levels[100:] -= 7000
    levels[[20, 21, 60]] = 0, 0, 1e6
    flow[19:22], flow[59:61] = flow[19:22].mean(), flow[59:61].mean()
    np.testing.assert_allclose(read(write(history(levels)))["value"], np.delete(flow, 99), atol=1e-9)


@pytest.mark.parametrize(("header", "first"), [("kWh", 8000), ("Meter reading (kWh)", 100)])
def test_a_level_that_could_be_a_load_or_a_two_way_register_is_refused(write, header, first):
    with pytest.raises(InputError, match="--cumulative or --no-cumulative"):
        read(write(register_file(header, first + net_flow(1.5).cumsum())))


def test_registers_carry_on_from_file_to_file(write):
    rows = [f"{START + at * HOUR},{500 + at * 0.5},{20}" for at in range(12)]
    header = "time,Import kWh,Export kWh"
    readings = read(write([header, *rows[6:]], "b.csv"), write([header, *rows[:6]], "a.csv"))
    assert readings["value"].to_list() == [0.5] * 11


def test_a_plain_table_that_happens_to_rise_is_taken_as_written(write):
    rows = [f"m,{START + at * HOUR},{1000 + at}" for at in range(100)]
    path = write(["meter,time,value", *rows])
    assert read(path)["value"].to_list() == list(range(1000, 1100))
    assert read(path, cumulative=True)["value"].to_list() == [1] * 99


def test_sensors_for_the_tariffs_and_flows_of_one_meter_are_joined(write):
    rates = {
        "p1_import_tariff_1": 1,
        "p1_import_tariff_2": 2,
        "p1_export_tariff_1": 0.5,
        "p1_gas": 9,
        "dryer_energy": 4,
    }
    rows = [
        row
        for name, rate in rates.items()
        for row in history([70 + rate * at for at in range(4)], f"sensor.{name}")[1:]
    ]
    readings = read(write([history([])[0], *rows]))
    assert readings["value"].to_list() == pytest.approx([4] * 3 + [2.5] * 3)


def test_samples_of_power_hold_until_the_next(write):
    rows = [
        f"sensor.oven_power,{watts},{START + timedelta(seconds=at)}"
        for at, watts in [(0, 2000), (451, 2000), (900, 0), (20003, 0)]
    ]
    path = write([history([])[0], *rows])
    with pytest.raises(InputError, match="--unit"):
        read(path)
    assert read(path, unit="W", interval="1h")["value"].to_list() == pytest.approx([0.5, 0, 0, 0, 0])


DEVICES = {
    "plug": lambda time, kwh: [
        (
            "tele/plug/SENSOR",
            {
                "Time": time,
                "ENERGY": {
                    "TotalStartTime": "2020-01-01T00:00:00",
                    "Total": kwh,
                    "Today": 1,
                    "Period": 0,
                    "Power": 5,
                    "Current": 0.1,
                    "Voltage": 230,
                },
            },
        ),
        ("tele/plug/LWT", "Online"),
        ("tele/plug/STATE", {"Time": time, "Uptime": "0T01", "Heap": 25, "POWER": "ON"}),
    ],
    "kitchen/kettle": lambda time, kwh: [
        (
            "zigbee2mqtt/kitchen/kettle",
            json.dumps({"last_seen": time, "energy": kwh, "power": 3, "state": "ON", "linkquality": 40}),
        )
    ],
    "pm/switch:0": lambda time, kwh: [
        (
            "pm/status/switch:0",
            {
                "id": 0,
                "apower": 9,
                "ts": time,
                "aenergy": {"total": 1000 * kwh, "by_minute": [1, 2, 3]},
                "temperature": {"tC": 30},
            },
        )
    ],
    "em": lambda time, kwh: [
        ("em/status/em:0", {"id": 0, "ts": time, "a_act_power": 1, "total_act_power": 7}),
        (
            "em/status/emdata:0",
            {
                "id": 0,
                "ts": time,
                "a_total_act_energy": 400 * kwh,
                "b_total_act_energy": 600 * kwh,
                "total_act": 1000 * kwh,
                "total_act_ret": 0,
            },
        ),
    ],
    "dsmr": lambda time, kwh: [
        (
            "dsmr/json",
            {
                "timestamp": time,
                "electricity_delivered_1": str(kwh / 4),
                "electricity_delivered_2": str(0.75 * kwh),
                "electricity_returned_1": "0.000",
                "electricity_currently_delivered": "0.2",
                "extra_device_delivered": str(kwh),
            },
        )
    ],
}


@pytest.mark.parametrize("meter", DEVICES)
def test_device_messages(write, meter):
    states = [((START + timedelta(seconds=at * 307)).isoformat(), 40 + at * 307 / 3600) for at in range(13)]
    log = [
        json.dumps({"topic": topic, "payload": payload})
        for state in states
        for topic, payload in DEVICES[meter](*state)
    ]
    readings = read(write(log, "log.jsonl"))
    assert readings.rows() == [(meter, START + at * HOUR / 4, pytest.approx(0.25)) for at in range(4)]


def test_messages_without_a_time_give_a_total_but_no_readings(look, write):
    log = [json.dumps({"topic": "em/status/emdata:0", "payload": {"total_act": wh}}) for wh in (5000, 5100, 5250)]
    found = look(log)
    assert (found.readings, found.total_kwh, found.first_start) == (3, 0.25, None)
    with pytest.raises(InputError, match="no whole interval"):
        read(write(log))
