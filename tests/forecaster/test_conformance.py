"""What every model must do."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from metercast import Forecaster
from metercast.models import MODELS

START = datetime(2024, 3, 4)
NUMBERS = ["mean", "p10", "p50", "p90"]


@pytest.fixture(params=MODELS)
def new(request):
    return lambda **settings: Forecaster("1h", model=request.param, **settings)


@pytest.fixture(scope="module")
def readings(fleet):
    """Long enough for experts to start, with gaps, a meter that joins late and one that leaves."""
    table = fleet(("a", "b", "late", "left"), days=30).sample(fraction=0.98, seed=0)
    day = (pl.col("time") - START).dt.total_days()
    return table.filter((pl.col("meter") != "late") | (day > 20), (pl.col("meter") != "left") | (day < 25)).sort("time")


def taught(forecaster, *tables):
    for table in tables:
        forecaster.learn(table)
    return forecaster


def assert_same(first, second):
    assert_frame_equal(first, second, check_exact=True)


def test_a_fast_clock_cannot_show_a_meter_its_own_future(new, readings):
    end = START + timedelta(days=12, hours=5)
    past = readings.filter(pl.col("time") < end)
    future = readings.filter(pl.col("meter") == "a", pl.col("time").is_between(end, end + timedelta(hours=5)))
    honest, distorted = (taught(new(), past, future.with_columns(pl.col("value") * k)).forecast() for k in (1, 50))
    assert honest["issued"][0] == end
    assert_same(honest, distorted)


def test_forecasting_changes_nothing(new, readings):
    quiet, asked = new(groups=[]), new(groups=[])
    for part in readings.iter_slices(400):
        quiet.learn(part)
        asked.learn(part)
        asked.forecast("7d", quantiles=[0.02, 0.98]), asked.forecast_groups(), asked.health(), asked.history()
    assert_same(quiet.forecast(), asked.forecast())
    assert_same(quiet.forecast_groups(), asked.forecast_groups())


@pytest.mark.parametrize("seed", range(3))
def test_the_cut_into_calls_and_the_order_of_rows_do_not_matter(new, readings, seed):
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(len(readings), size=25)), len(readings)]
    ordered = readings.sample(fraction=1, shuffle=True, seed=seed).sort("time", maintain_order=True)
    parts = [ordered[cuts[i] : cuts[i + 1]] for i in range(26)]
    at_once = taught(new(groups=[]), readings.sample(fraction=1, shuffle=True, seed=seed + 9))
    in_parts = taught(new(groups=[]), *parts)
    assert at_once.updates.updates > 5
    assert_same(at_once.forecast(), in_parts.forecast())
    assert_same(at_once.forecast_groups(), in_parts.forecast_groups())


def test_the_seed_matters(new, readings):
    assert not taught(new(seed=1), readings).forecast().equals(taught(new(seed=2), readings).forecast())


def test_save_and_load_change_nothing(new, readings, tmp_path):
    weather = readings.select("time", temperature=pl.col("time").dt.day() / 2).unique()
    groups = pl.DataFrame({"meter": ["a", "b"], "group": "feeder"})
    kept, reloaded = (new(groups=groups, country="FR", closed_days=["2024-03-20"]) for _ in range(2))
    for forecaster in kept, reloaded:
        forecaster.learn(weather=weather)
        forecaster.exclude("2024-03-29", "2024-03-30", ["b"])
    for part in readings.iter_slices(450):
        reloaded.save(tmp_path)
        reloaded = Forecaster.load(tmp_path)
        kept.learn(part)
        reloaded.learn(part)
    assert_same(kept.forecast(), reloaded.forecast())
    assert_same(kept.forecast_groups(), reloaded.forecast_groups())
    assert (kept.updates, kept.readings) == (reloaded.updates, reloaded.readings)


def test_no_meter_leaks_into_the_inputs_of_another(new, readings):
    """Only what is learned is shared, and nothing is learned between two steps."""
    end = START + timedelta(days=26, hours=3)
    past, latest = readings.filter(pl.col("time") < end), readings.filter(pl.col("time") == end)
    wild = latest.with_columns(value=pl.when(pl.col("meter") == "a").then("value").otherwise(1e6))
    plain, disturbed = taught(new(), past, latest), taught(new(), past, wild)
    assert_same(plain.forecast(meters=["a"]), disturbed.forecast().filter(meter="a"))
    assert not plain.forecast(meters=["b"]).equals(disturbed.forecast(meters=["b"]))


def test_a_forecast_is_the_start_of_a_longer_one(new, readings):
    forecaster = taught(new(), readings)
    week = forecaster.forecast("7d")
    assert len(week) == 4 * 168
    assert_same(forecaster.forecast("5h"), week.filter(pl.col("time") < pl.col("issued") + timedelta(hours=5)))


def test_memory_is_bounded(fleet, new, tmp_path):
    forecaster, sizes = new(), []
    for part in fleet(("a",), days=390).iter_slices(130 * 24):
        forecaster.learn(part)
        forecaster.save(tmp_path)
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert len(forecaster.history()) == 42 * 24
    assert sizes[2] < 1.05 * sizes[1]


def test_awkward_values_give_finite_and_ordered_quantiles(fleet, new):
    times = fleet(("a",), days=25)["time"]
    random = np.random.default_rng(0)
    noise = random.random(len(times))
    shapes = {
        "constant": np.full(len(times), 2.5),
        "zero": 0 * noise,
        "spiky": np.where(noise > 0.99, 1e6, 0.01),
        "huge": noise * 1e25,
        "tiny": noise * 1e-30,
        "negative": -noise,
        "wakes": np.where(np.arange(len(times)) > 590, noise * 1e4, 0),
    }
    table = pl.DataFrame({"time": times, **shapes}).unpivot(index="time", variable_name="meter")
    forecast = taught(new(), table).forecast("48h")
    values = forecast.select(NUMBERS).to_numpy()
    assert np.isfinite(values).all()
    assert (np.diff(values[:, 1:]) >= 0).all()
    assert forecast.filter(meter="constant")["mean"].to_numpy() == pytest.approx(2.5, rel=0.05)
    assert forecast.filter(meter="zero")["mean"].abs().max() == 0
    assert forecast.filter(pl.col("meter") != "negative")["p10"].min() >= 0
    assert forecast.filter(meter="negative")["mean"].mean() < -0.3


@pytest.mark.parametrize("value", [0.4, 0.0, -3.0])
def test_a_single_reading_gives_a_wide_finite_forecast(new, value):
    forecast = taught(new(), pl.DataFrame({"meter": "a", "time": [START], "value": value})).forecast()
    assert forecast["time"][0] == START + timedelta(hours=1)
    assert np.isfinite(forecast.select(NUMBERS).to_numpy()).all()
    assert (forecast["p90"] - forecast["p10"]).min() > max(0.2 * abs(value), 0.01)
