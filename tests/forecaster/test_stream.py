"""Readings as they really come: late, twice, corrected, with gaps and with wrong stamps."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from metercast import Forecaster, InputError

START = datetime(2024, 3, 4)


def day(number):
    return START + timedelta(days=number)


def rows(*readings):
    return pl.DataFrame(readings, schema=["meter", "time", "value"], orient="row")


def test_late_and_corrected_readings_give_the_ordered_history(fleet):
    table, forecaster = fleet(days=20), Forecaster("1h")
    forecaster.learn(table.sample(300, seed=1).with_columns(value=pl.lit(9.0)))
    intakes = [forecaster.learn(part) for part in table.sample(fraction=1, shuffle=True, seed=0).iter_slices(100)]
    assert_frame_equal(forecaster.history(), table, check_dtypes=False)
    assert (forecaster.readings, sum(intake.corrected for intake in intakes)) == (len(table), 300)


def test_the_same_file_again_teaches_nothing(fleet):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    before = forecaster.forecast()
    assert forecaster.learn(fleet()).duplicate == 720
    assert forecaster.forecast().equals(before)


def test_a_reading_behind_its_meters_window_is_refused_but_a_new_meter_brings_its_history(fleet, caplog):
    forecaster = Forecaster()
    forecaster.learn(fleet(("a", "b"), days=60))
    assert forecaster.learn(rows(("a", day(17), 1.0), ("a", day(18), 7.0))).too_old == 1
    assert "rebuild from files" in caplog.text
    assert forecaster.learn(fleet(("new",), days=60)).accepted == 60 * 24


def test_gaps_are_not_zeros(fleet):
    table = fleet(("a",), days=30).with_columns(pl.col("value") + 10)
    forecaster = Forecaster()
    forecaster.learn(table.filter((pl.col("time").dt.day() % 3 == 2) | (pl.col("time").dt.hour() < 6)))
    assert forecaster.forecast()["p10"].min() > 9.5


@pytest.mark.parametrize(("others", "days_silent"), [(("a",), 3), (("a", "b"), 3), (("a", "b"), 50)])
def test_a_silent_meter_is_forecast_for_the_same_period(fleet, others, days_silent):
    forecaster = Forecaster()
    forecaster.learn(pl.concat([fleet(others, days=14 + days_silent), fleet(("silent",), days=14)]))
    forecast = forecaster.forecast()
    silent, live = forecast.filter(meter="silent"), forecast.filter(meter="a")
    assert silent["time"].to_list() == [day(14 + days_silent + hour / 24) for hour in range(24)]
    assert (silent["mean"] - live["mean"]).abs().max() < 0.3
    assert forecaster.health(["silent"])["health"].item() == "silent"


@pytest.mark.parametrize("ahead", [timedelta(hours=5), timedelta(days=3), timedelta(days=30), timedelta(days=27000)])
@pytest.mark.parametrize("meters", [("a", "b"), ("a", "b", "c")])
def test_one_reading_from_a_fast_clock_does_not_move_now(fleet, ahead, meters):
    forecaster = Forecaster()
    forecaster.learn(fleet(meters))
    forecaster.learn(rows(("a", day(10) + ahead, 1.0)))
    assert forecaster.watermark == day(10)
    assert len(forecaster.forecast(meters=["a"])) == 24


def test_a_clock_that_stays_weeks_fast_does_not_carry_off_the_watermark(fleet, tmp_path):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    for today in range(10, 25):
        forecaster.learn(pl.concat([fleet(("b", "c"), 1, first=day(today)), fleet(("a",), 1, first=day(today + 10))]))
    forecaster.save(tmp_path)
    assert forecaster.watermark == Forecaster.load(tmp_path).watermark == day(25)


def test_the_last_meter_left_carries_the_watermark(fleet):
    forecaster = Forecaster()
    forecaster.learn(pl.concat([fleet(("a", "b"), days=5), fleet(("c",), days=30)]))
    assert forecaster.watermark == day(30)
    forecaster.learn(rows(("a", day(5), 1.0)))
    assert forecaster.watermark == day(30)


def test_strays_and_non_numbers_are_set_aside(fleet):
    table = fleet(("a",))
    stamps = [datetime(1970, 1, 1), datetime(2099, 1, 1), datetime(9999, 1, 1)]
    bad = [("a", stamp, 1.0) for stamp in stamps] + [("a", day(10), value) for value in (np.nan, np.inf, None)]
    clean, dirty = Forecaster("1h"), Forecaster("1h")
    clean.learn(table)
    intake = dirty.learn(pl.concat([table, rows(*bad, (None, day(1), 1.0), ("a", day(1.01), 1.0))]))
    assert (intake.accepted, intake.stray, intake.invalid, intake.off_grid) == (240, 3, 4, 1)
    assert dirty.forecast().equals(clean.forecast())


def test_readings_after_a_long_outage_are_held_until_borne_out(fleet, tmp_path):
    forecaster, resumed = Forecaster(), fleet(days=1, first=day(30))
    forecaster.learn(fleet())
    for hour in resumed.partition_by("time")[:3]:
        assert forecaster.watermark == day(10)
        forecaster.learn(hour)
        forecaster.save(tmp_path)
        forecaster = Forecaster.load(tmp_path)
    assert (forecaster.watermark, forecaster.readings) == (day(30 + 3 / 24), 729)


def test_a_meter_last_heard_in_1970_costs_no_century(fleet):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    forecaster.learn(rows(("old", datetime(1970, 1, 1), 1.0)))
    assert forecaster.forecast(meters=["old"])["time"][0] == day(10)


def test_shorter_intervals_are_refused_not_halved(fleet):
    with pytest.raises(InputError, match="resample"):
        Forecaster("1h").learn(fleet(interval=timedelta(minutes=30)))


@pytest.mark.parametrize("interval", ["2h", "3h", "1d"])
def test_hourly_readings_are_not_taken_for_longer_ones_across_a_clock_change(fleet, interval):
    with pytest.raises(InputError, match="resample"):
        Forecaster(interval).learn(fleet())


def test_one_meter_at_a_shorter_interval_is_set_aside_not_quartered(fleet):
    hourly, forecaster = fleet(), Forecaster("1h")
    intake = forecaster.learn(pl.concat([hourly, fleet(("a",), 1, timedelta(minutes=15), day(10))]))
    assert intake.off_grid == 96
    assert_frame_equal(forecaster.history(), hourly, check_dtypes=False)


def test_a_stray_stamp_that_comes_first_does_not_cost_the_meter(fleet):
    clean, dirty = Forecaster("1h"), Forecaster("1h")
    clean.learn(fleet())
    dirty.learn(rows(("a", datetime(2099, 1, 1), 1.0)))
    assert dirty.learn(fleet()).accepted == 720
    assert dirty.history().equals(clean.history())
    assert dirty.learn(rows(("b", datetime(2098, 1, 1), 1.0), ("c", datetime(2098, 1, 1), 1.0))).stray == 2


def test_weeks_from_one_meter_in_the_wrong_year_are_set_aside(fleet):
    forecaster = Forecaster()
    assert forecaster.learn(pl.concat([fleet(), fleet(("a",), days=25, first=datetime(2099, 1, 1))])).stray == 600
    assert forecaster.watermark == day(10)
    assert_frame_equal(forecaster.history(), fleet(), check_dtypes=False)


def test_a_meter_whose_clock_is_put_right_is_forecast_again(fleet):
    forecaster = Forecaster()
    forecaster.learn(fleet(("a", "b")))
    forecaster.learn(fleet(("a",), days=8, first=datetime(2099, 1, 1)))
    assert forecaster.learn(fleet(("a", "b"), days=1, first=day(10))).accepted == 48
    assert forecaster.forecast("1h").select("meter", "time").rows() == [("a", day(11)), ("b", day(11))]


def test_a_file_from_years_ago_does_not_replace_what_is_held(fleet):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    assert forecaster.learn(fleet(days=20, first=day(-800))).too_old == 1440
    assert forecaster.watermark == day(10)


def test_numbers_name_the_same_meter_in_every_table(fleet):
    forecaster = Forecaster(groups=pl.DataFrame({"meter": [1.0, 2.0], "group": 7.0}))
    forecaster.learn(fleet((1.0, 2.0)))
    forecaster.forget(2)
    assert forecaster.meters == ["1"]
    feeder = forecaster.forecast_groups().filter(group="7")
    assert feeder["mean"].to_list() == pytest.approx(forecaster.forecast(meters=1)["mean"].to_list())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: table.with_columns(pl.col("temperature").cast(pl.String)),
        lambda table: table.with_columns(meter=1.0),
        lambda table: table.rename({"code": "station"}),
        lambda table: table.to_pandas().set_index("time", drop=False),
    ],
)
def test_weather_in_other_forms_gives_the_same_forecast(fleet, spoil):
    weather = fleet(("a",), days=12).select("time", temperature=pl.col("value") * 5, code=10384)
    first, second = Forecaster(), Forecaster()
    first.learn(fleet((1,)), weather=weather)
    second.learn(fleet((1,)), weather=spoil(weather))
    assert second.forecast().equals(first.forecast())


def test_kelvin_is_refused_not_ignored(fleet):
    with pytest.raises(InputError, match="kelvin"):
        Forecaster().learn(weather=fleet(("a",)).select("time", temperature=pl.col("value") + 280))


@pytest.mark.parametrize("closed", ["2024-03-14", day(10).date()])
def test_one_closed_day_needs_no_list(fleet, closed):
    alone, listed = Forecaster(closed_days=closed), Forecaster(closed_days=[closed])
    alone.learn(fleet())
    listed.learn(fleet())
    assert alone.forecast().equals(listed.forecast())


def test_plain_and_zoned_stamps_do_not_mix(fleet):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    with pytest.raises(InputError, match="time zone"):
        forecaster.learn(fleet().with_columns(pl.col("time").dt.replace_time_zone("UTC")))


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_pandas_and_arrow_give_the_same_forecast(fleet, convert):
    first, second = Forecaster(), Forecaster()
    first.learn(fleet(("007", "7")))
    second.learn(convert(fleet(("007", "7"))))
    assert second.meters == ["007", "7"]
    assert first.forecast().equals(second.forecast())


@pytest.mark.parametrize("change", [datetime(2024, 3, 31, tzinfo=UTC), datetime(2024, 10, 27, tzinfo=UTC)])
@pytest.mark.parametrize("hours_after", [-3, 1, 2, 30])
def test_profiles_follow_the_local_clock(fleet, change, hours_after):
    end = change + timedelta(hours=hours_after)
    at_seven = (pl.col("time").dt.convert_time_zone("Europe/Paris").dt.hour() == 7).cast(pl.Float64)
    forecaster = Forecaster(timezone="Europe/Paris")
    forecaster.learn(fleet(("a",), days=20, first=end - timedelta(days=20)).with_columns(value=1 + 4 * at_seven))
    forecast = forecaster.forecast("48h")
    assert forecast["time"].to_list() == [end + timedelta(hours=hour) for hour in range(48)]
    assert forecast.select((pl.col("mean") - 1 - 4 * at_seven).abs().max()).item() < 0.2


@pytest.mark.parametrize("interval", ["1m", "5m", "2h", "1d"])
def test_any_interval_across_a_clock_change(interval):
    first, last = datetime(2024, 3, 28) - timedelta(days=0 if interval == "1m" else 20), datetime(2024, 3, 30)
    times = pl.datetime_range(first, last, interval, closed="left", time_zone="Europe/London", eager=True)
    forecaster = Forecaster(timezone="Europe/London")
    assert forecaster.learn(pl.DataFrame({"meter": "a", "time": times, "value": 2.0})).accepted == len(times)
    forecast = forecaster.forecast("3d")
    assert forecast["mean"].to_numpy() == pytest.approx(2, rel=0.15)
    assert forecast["time"].is_sorted()
    assert forecast["time"].is_unique().all()
    if interval == "1d":
        assert forecast["time"].dt.convert_time_zone("Europe/London").dt.hour().to_list() == [0, 0, 0]


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda f: f.forecast("8d"), "up to 7d"),
        (lambda f: f.forecast(meters=["z"]), "'z'"),
        (lambda f: f.forecast(at=day(5)), "future"),
        (lambda f: f.forecast(quantiles=[90]), "quantiles"),
        (lambda f: f.forecast_groups(), "no groups"),
        (lambda f: f.exclude(day(2), day(1)), "empty"),
        (lambda f: f.close_days(["someday"]), "not a date"),
        (lambda f: Forecaster().forecast(), "learn first"),
        (lambda f: Forecaster(country="XX"), "holidays"),
        (lambda f: Forecaster(model="oracle"), "cnn-lstm"),
    ],
)
def test_bad_requests_name_their_cause(fleet, ask, cause):
    forecaster = Forecaster()
    forecaster.learn(fleet())
    with pytest.raises(InputError, match=cause):
        ask(forecaster)


def test_longer_intervals_are_refused_not_doubled(fleet):
    with pytest.raises(InputError, match="1h apart, not 30m"):
        Forecaster("30m").learn(fleet())
