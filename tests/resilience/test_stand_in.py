from datetime import datetime, timedelta
from functools import partial

import numpy as np
import polars as pl
import pytest

from metercast import Forecaster, InputError
from metercast.compute.cpu import CpuNetwork
from metercast.fleet.fleet import Fleet
from metercast.resilience import wire
from metercast.resilience.handover import readings_until_due, renew
from metercast.resilience.profiles import MATURE, YOUNG, from_columns, sizes_of, take_profiles, to_columns
from metercast.resilience.stand_in import StandIn, fleet_shape

METERS = [f"m{number:02}" for number in range(24)]
ROWS = np.arange(len(METERS))


def engine_of(readings, **settings):
    forecaster = Forecaster(policy="frozen:1d", **settings)
    forecaster.learn(readings)
    return forecaster.engine


def stand_in_for(engine, fresh=None):
    """As on another node: it has the profiles from the wire, and any `fresh` readings by meter and slot."""
    owner = engine.fleet
    rows = np.arange(len(owner.roster))
    message = wire.pack({}, to_columns(take_profiles(owner, rows)[0]))
    fleet = Fleet(owner.grid, owner.calendar, owner.weather)
    fleet.roster.enrol(owner.roster.names)
    fleet.reserve()
    if fresh is not None:
        which, slots = (each.ravel() for each in np.indices(fresh.shape))
        fleet.history.write(which, owner.watermark() + slots, np.float32(fresh).ravel(), np.zeros(4, int), 10**9, 0)
    run = partial(CpuNetwork(engine.model.architecture).predict, engine.learner.weights)
    profiles = from_columns(wire.unpack(message)[1], len(rows), owner.grid.per_day)
    stand_in = StandIn(fleet, fleet_shape(profiles), engine.model, run)
    return lambda some, *arguments: stand_in.forecast(profiles[some], some, *arguments)


@pytest.fixture(scope="module")
def weeks(fleet):
    readings = fleet(METERS, days=42).with_columns(pl.col("value") + (pl.col("time").dt.weekday() > 5))
    future = readings["value"].to_numpy().reshape(len(METERS), -1)[:, -7 * 24 :]
    return engine_of(readings.filter(pl.col("time") < datetime(2024, 4, 8))), future


def test_a_profile_alone_forecasts_the_week_with_a_calibrated_band(weeks):
    engine, future = weeks
    mean, low, high = stand_in_for(engine)(ROWS, engine.fleet.watermark(), 7 * 24, (0.1, 0.9))
    assert np.sqrt(np.mean((mean - future) ** 2)) < 1.1 * np.sqrt(2) * 0.1  # the readings' own noise
    assert 0.75 < np.mean((low <= future) & (future <= high)) < 0.85


def test_fresh_readings_are_used(weeks):
    engine, future = weeks
    first = engine.fleet.watermark() + 48
    usual, risen = (stand_in_for(engine, future[:, :48] + rise)(ROWS, first, 24, (0.1, 0.9)) for rise in (0, 1))
    assert np.sqrt(np.mean((usual[0] - future[:, 48:72]) ** 2)) < 1.2 * np.sqrt(2) * 0.1
    assert 0.72 < np.mean((usual[1] <= future[:, 48:72]) & (future[:, 48:72] <= usual[2])) < 0.88
    assert np.mean(risen[0] - usual[0]) > 0.5


def test_a_forecast_uses_no_reading_from_after_its_issue(weeks):
    engine, future = weeks
    first, changed = engine.fleet.watermark() + 24, future[:, :48] + 5 * (np.arange(48) >= 24)
    a, b = (stand_in_for(engine, fresh)(ROWS, first, 24, (0.5,)) for fresh in (future[:, :48], changed))
    assert np.array_equal(a, b)


def test_a_profile_keeps_local_time_across_a_clock_change(fleet):
    readings = fleet(["a"], days=27).with_columns(pl.col("time").dt.replace_time_zone("UTC"))
    peak = pl.col("time").dt.convert_time_zone("Europe/Paris").dt.hour() == 18
    engine = engine_of(readings.with_columns(value=1.0 + peak), timezone="Europe/Paris")
    first = engine.fleet.watermark()
    (mean,) = stand_in_for(engine)(ROWS[:1], first, 48, ())[0]
    peaks = engine.fleet.grid.stamps(first + np.flatnonzero(mean > 1.5))
    assert peaks.to_list()[0].isoformat() == "2024-03-31T16:00:00+00:00"


@pytest.mark.parametrize("interval", [timedelta(minutes=5), timedelta(minutes=20), timedelta(days=1)])
@pytest.mark.parametrize("value", [0.0, -3.0, 2e9])
def test_any_interval_and_size_gives_ordered_finite_bands(fleet, interval, value):
    engine = engine_of(fleet(["a"], 15, interval).with_columns(value=pl.lit(value)))
    for fresh in (None, np.full((1, 2), value)):
        mean, low, high = stand_in_for(engine, fresh)(ROWS[:1], engine.fleet.watermark() + 2, 3, (0.1, 0.9))
        assert mean == pytest.approx(np.full((1, 3), value), rel=0.02, abs=1e-3)
        assert (low <= high).all()


def test_a_young_meter_gives_only_a_coarse_size(fleet):
    readings = fleet(["a"], days=13)
    other = readings.with_columns(pl.col("value").shuffle(0) * 1.1)
    a, b = (take_profiles(engine_of(each).fleet, ROWS[:1])[0] for each in (readings, other))
    assert a["age"] == YOUNG
    assert a.tobytes() == b.tobytes()
    assert sizes_of(a)[0, 0] == pytest.approx(2**0.5)


def test_a_young_meter_borrows_the_shape_of_its_fleet(fleet):
    young = fleet(["new"], 2, first=datetime(2024, 3, 22)).with_columns(pl.col("value") * 8)
    engine = engine_of(pl.concat([fleet(METERS, days=20), young]))
    old, new = stand_in_for(engine)(np.array([0, len(METERS)]), engine.fleet.watermark(), 24, ())[0]
    assert np.corrcoef(old, new)[0, 1] > 0.95
    assert new.mean() == pytest.approx(young["value"].mean(), rel=0.42)


def test_one_odd_reading_cannot_be_read_from_a_profile(fleet):
    readings = fleet(["a"], days=14).with_columns(value=pl.lit(1.0))
    readings[-1, "value"] = 100.0
    profiles, _ = take_profiles(engine_of(readings).fleet, ROWS[:1])
    assert profiles["age"] == MATURE
    assert sizes_of(profiles)[0, 0] < 40


def test_a_mature_profile_waits_a_week(fleet):
    readings = fleet(["a"], days=30)

    def owner(days):
        return engine_of(readings.head(24 * days)).fleet

    profiles, held = take_profiles(owner(20), ROWS[:1])
    assert readings_until_due(profiles, held, 24) == 7 * 24
    assert renew(owner(26), ROWS[:1], profiles, held)[0].tobytes() == profiles.tobytes()
    assert renew(owner(27), ROWS[:1], profiles, held)[0]["until"] == profiles["until"] + 7 * 24
    assert readings_until_due(*take_profiles(owner(13), ROWS[:1]), 24) == 24


def test_profiles_of_the_wrong_shape_are_refused(weeks):
    columns = to_columns(take_profiles(weeks[0].fleet, ROWS)[0])
    with pytest.raises(InputError, match="not whole"):
        from_columns(columns, len(ROWS), 48)
