"""Loads whose right forecast is known."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast import Forecaster

START = datetime(2024, 3, 4)
HOUR = pl.col("time").dt.hour()


def hours(days):
    return pl.datetime_range(START, START + timedelta(days=days), "1h", closed="left", eager=True).to_frame("time")


def noise(table, seed=0):
    return pl.Series(np.random.default_rng(seed).normal(size=len(table)))


def error_on_last_day(table, forecaster=None, weather=None):
    forecaster, end = forecaster or Forecaster(), table["time"].max() - timedelta(hours=23)
    forecaster.learn(table.filter(pl.col("time") < end), weather=weather)
    both = forecaster.forecast().join(table, on=["meter", "time"])
    return (both["mean"] - both["value"]).abs().mean()


def heated(meter, seed):
    """A month of mild swings, then a cold day."""
    by_day = np.r_[np.random.default_rng(seed).normal(8, 3, 30), 0]
    table = hours(31).with_columns(
        meter=pl.lit(meter), temperature=np.interp(np.arange(744) / 24, np.arange(31) + 0.5, by_day)
    )
    return table.with_columns(value=10 - 0.4 * pl.col("temperature") + 0.05 * noise(table, seed))


@pytest.mark.parametrize(
    "as_given",
    [
        lambda weather: weather,
        lambda weather: weather.gather_every(3),
        lambda weather: weather.sample(fraction=0.6, seed=0),
        lambda weather: weather.tail(24 * 15),
        lambda weather: weather.with_columns(
            pl.when(HOUR == 4).then(-999).otherwise("temperature").alias("temperature")
        ),
        lambda weather: weather.rename({"temperature": "shade"}),
    ],
    ids=["whole", "coarse", "holes", "late", "placeholders", "other covariate"],
)
def test_weather_foretells_a_cold_day(as_given):
    table = heated("a", 1)
    assert (
        error_on_last_day(table, weather=as_given(table.select("time", "temperature"))) < error_on_last_day(table) / 2
    )


def test_each_meter_may_have_its_own_weather():
    table = pl.concat([heated("a", 1), heated("b", 2)])
    own = table.select("meter", "time", "temperature")
    assert error_on_last_day(table, weather=own) < error_on_last_day(table, weather=own.filter(meter="a").drop("meter"))


def test_when_the_weather_runs_out_forecasts_go_on_and_say_so(caplog):
    table = heated("a", 1)
    assert error_on_last_day(table, weather=table.select("time", "temperature").head(24 * 29)) < 4
    assert "weather ends" in caplog.text


@pytest.mark.parametrize("told", [{"country": "FR"}, {"closed_days": ["2024-04-01"]}])
def test_an_office_is_shut_on_a_holiday(told):
    table = hours(29)
    is_open = (pl.col("time").dt.weekday() < 6) & HOUR.is_between(8, 17) & (pl.col("time") < datetime(2024, 4, 1))
    table = table.with_columns(meter=pl.lit("office"), value=2 + 8 * is_open + 0.1 * noise(table))
    assert error_on_last_day(table, Forecaster(**told)) < error_on_last_day(table) / 2


def test_pv_is_zero_at_night_and_not_stuck():
    table = hours(20).head(-20)
    sun = ((HOUR - 6) / 12 * np.pi).sin().round(6).clip(0)
    forecaster = Forecaster()
    forecaster.learn(table.with_columns(meter=pl.lit("pv"), value=sun * (3 + noise(table).clip(-2, 2))))
    forecast = forecaster.forecast(quantiles=[0.01, 0.99])
    assert forecast.filter((HOUR < 5) | (HOUR > 19))["p99"].abs().max() == 0
    assert forecast["p1"].min() == 0
    assert forecast.filter(HOUR == 12)["mean"].item() == pytest.approx(3, abs=0.7)
    assert forecaster.health()["health"].item() == "ok"


@pytest.mark.parametrize(("extra", "length"), [(7.0, 6), (5000.0, 1)], ids=["EV night", "spike"])
def test_one_odd_night_leaves_the_next_days_alone(fleet, extra, length):
    table, start = fleet(("a",), days=28), START + timedelta(days=27)
    odd = pl.col("time").is_between(start, start + timedelta(hours=length), closed="left")
    plain, disturbed = Forecaster(), Forecaster()
    plain.learn(table)
    disturbed.learn(table.with_columns(pl.col("value") + extra * odd))
    assert (plain.forecast("3d")["mean"] - disturbed.forecast("3d")["mean"]).abs().max() < 0.05 * 7


@pytest.mark.parametrize("afterwards", [False, True])
def test_an_excluded_period_is_a_gap(fleet, afterwards):
    first, end = START + timedelta(days=15), START + timedelta(days=21)
    forecaster = Forecaster()
    table = fleet(("a",), days=21).with_columns(pl.col("value") + 5 * (pl.col("time") >= first))
    if afterwards:
        forecaster.learn(table)
    forecaster.exclude(first, end)
    assert forecaster.learn(table).excluded == 6 * 24
    assert forecaster.watermark == end
    assert forecaster.forecast()["mean"].mean() == pytest.approx(1.4, abs=0.25)


def test_health(fleet):
    table, end = fleet(("ok", "stuck", "outside_band"), days=20), START + timedelta(days=20)
    stuck = (pl.col("meter") == "stuck") & (pl.col("time") >= end - timedelta(hours=30))
    jumped = (pl.col("meter") == "outside_band") & (pl.col("time") >= end - timedelta(hours=10))
    table = table.with_columns(value=pl.when(stuck).then(1.25).otherwise(pl.col("value") + 4 * jumped))
    young = fleet(("cold_start",), days=2, first=end - timedelta(days=2))
    forecaster = Forecaster()
    forecaster.learn(pl.concat([table, young, fleet(("silent",), days=17)]))
    health = forecaster.health()
    assert len(health) == 5
    assert health["health"].to_list() == health["meter"].to_list()


def test_groups_add_up_and_cover_even_when_their_meters_err_together(fleet):
    table = fleet(tuple("abcdefgh"), days=90)
    shared = table.select("time").unique().sort("time")
    table = table.join(shared.with_columns(shared=noise(shared)), on="time")
    table = table.select("meter", "time", value=pl.col("value") + 5 + pl.col("shared"))
    forecaster = Forecaster("1h", groups=pl.DataFrame({"meter": list("abcz"), "group": ["x", "x", "y", "empty"]}))
    forecasts = []
    for part in table.sort("time").iter_slices(8 * 24):
        forecaster.learn(part)
        forecasts.append(forecaster.forecast_groups())
    means = forecaster.forecast().pivot("meter", index="time", values="mean")
    for group, members in {"x": "ab", "y": "c", "total": "abcdefgh"}.items():
        expected = means.select(list(members)).sum_horizontal().to_numpy()
        assert forecasts[-1].filter(group=group)["mean"].to_numpy() == pytest.approx(expected, rel=1e-5)
    assert set(forecasts[-1]["group"]) == {"x", "y", "total"}
    totals = (
        pl.concat(forecasts[45:]).filter(group="total").join(table.group_by("time").agg(pl.sum("value")), on="time")
    )
    assert totals["value"].is_between(totals["p10"], totals["p90"]).mean() == pytest.approx(0.8, abs=0.07)


def test_an_expert_remembers_a_cold_day_from_before_the_window():
    by_day = np.random.default_rng(0).normal(18, 1, 120)
    by_day[[30, 31, 45, 60, 61, 119]] = 4
    table = hours(120).with_columns(meter=pl.lit("feeder"), temperature=np.repeat(by_day, 24))
    heating = (14 - pl.col("temperature")).clip(0)
    table = table.with_columns(value=100 + 10 * (HOUR / 12 * np.pi).sin() + 2 * heating + 0.3 * noise(table))
    weather = table.select("time", "temperature")
    assert error_on_last_day(table, weather=weather) < 0.8 * error_on_last_day(table.tail(50 * 24), weather=weather)


@pytest.mark.parametrize("days", [slice(40, 41), slice(39, 41), slice(0, 25), slice(20, 41)])
def test_patchy_weather_does_not_upset_the_experts(days):
    table = hours(41)
    table = table.with_columns(meter=pl.lit("feeder"), value=100 + 10 * (HOUR / 12 * np.pi).sin() + noise(table))
    weather = table.select("time", temperature=10 + noise(table, 1))[24 * days.start : 24 * days.stop]
    assert error_on_last_day(table, weather=weather) < 1.2
