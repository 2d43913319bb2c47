"""Intervals, resampling, and several files at once."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast import InputError
from metercast.readings import examine, infer_interval, read

START = datetime(2024, 1, 15)
MINUTE = timedelta(minutes=1)


def meter(name, minutes, count, start=START, seed=0):
    values = np.random.default_rng(seed).uniform(0.1, 1, count)
    return pl.DataFrame(
        {"meter": name, "time": [start + at * minutes * MINUTE for at in range(count)], "value": values}
    )


def unnamed(table):
    return table.select(timestamp="time", kWh="value").write_csv()


@pytest.mark.parametrize("minutes", [1, 5, 15, 30, 60, 180, 1440])
def test_the_interval_shows_through_gaps_and_disorder(minutes):
    table = pl.concat(meter(name, minutes, 200) for name in "abc").sample(fraction=0.5, shuffle=True, seed=minutes)
    assert infer_interval(table) == examine(table).interval == minutes * MINUTE
    assert read(table).equals(table.sort("meter", "time"))


@pytest.mark.parametrize("table", [meter("a", 30, 1), meter("a", 7, 50), meter("a", 0.5, 50), meter("a", 30, 0)])
def test_an_interval_that_cannot_be_used_is_refused(table):
    with pytest.raises(InputError, match="--interval"):
        infer_interval(table.cast({"meter": pl.String, "time": pl.Datetime}))


def test_a_sparse_meter_takes_the_interval_of_the_rest():
    table = pl.concat([meter("a", 30, 48), meter("b", 180, 2), meter("c", 30, 1)])
    assert read(table).equals(table)


def test_a_given_interval_settles_a_single_reading():
    assert read(meter("a", 30, 1), interval="30m").equals(meter("a", 30, 1))


@pytest.mark.parametrize("interval", [None, "5m", "20m", "1h", "2h", "1d"])
def test_resampling_agrees_with_counting_minutes(interval):
    meters = {"a": (10, meter("a", 10, 288)), "b": (15, meter("b", 15, 192)), "c": (60, meter("c", 60, 48))}
    understood = examine(pl.concat(table for _, table in meters.values()), interval=interval)
    size = understood.interval // MINUTE
    assert interval or size == 60
    by_minute = np.concatenate(
        [np.repeat(table["value"].to_numpy() / minutes, minutes) for minutes, table in meters.values()]
    )
    np.testing.assert_allclose(understood.readings["value"], by_minute.reshape(-1, size).sum(axis=1))


def test_a_partly_covered_interval_is_a_gap_not_a_low_reading(caplog):
    table = meter("a", 15, 12).filter(pl.int_range(12) != 5)
    assert read(table, interval="1h")["time"].dt.hour().to_list() == [0, 2]
    assert "covers only part of an interval of 1h" in caplog.text


def test_one_daily_meter_does_not_coarsen_a_fleet(caplog):
    understood = examine(pl.concat([*(meter(f"m{n}", 30, 240) for n in range(20)), meter("daily", 1440, 5)]))
    assert understood.interval == 30 * MINUTE
    assert "readings of 1d were spread evenly" in caplog.text


@pytest.mark.parametrize("minutes", [30, 1440])
@pytest.mark.parametrize("days", [7, 30])
@pytest.mark.parametrize("billed", ["x", "wxyz"])
def test_weekly_and_monthly_meters_are_set_aside(caplog, minutes, days, billed):
    fine = pl.concat([meter("a", minutes, 48), meter("b", minutes, 48)])
    assert read(pl.concat([fine, *(meter(name, days * 1440, 6) for name in billed)])).equals(fine)
    assert f"{6 * len(billed)} set aside (weekly or monthly readings" in caplog.text


def test_bills_from_before_a_smart_meter_are_set_aside_but_a_lone_reading_is_kept():
    fine = pl.concat([meter("a", 30, count, START + timedelta(days=day)) for day, count in [(0, 9), (9, 1), (19, 9)]])
    assert read(pl.concat([meter("a", 30 * 1440, 3, START - timedelta(days=90)), fine])).equals(fine)


def test_power_follows_a_meter_whose_interval_was_changed(write):
    ends = pl.concat([meter("a", 60, 48, START + 60 * MINUTE), meter("a", 30, 96, START + 2910 * MINUTE)])
    readings = read(write(ends.select(end="time", W=pl.lit(1000)).write_csv()))
    assert readings["time"].equals(meter("a", 60, 96)["time"])
    assert readings["value"].to_list() == [1] * 96


def test_lumps_of_energy_go_to_the_interval_that_holds_them():
    table = meter("a", 1 / 6, 720)
    np.testing.assert_allclose(
        read(table, interval="1h")["value"], table["value"].to_numpy().reshape(2, -1).sum(axis=1)
    )


def test_overlapping_exports_are_one_meter_and_the_later_wins(write):
    whole = meter("meter", 30, 144)
    early = whole[:96].with_columns(value=pl.when(pl.int_range(96) > 90).then(0.0).otherwise("value"))
    assert read(write(unnamed(early), "jan.csv"), write(unnamed(whole[48:]), "feb.csv")).equals(whole)


def test_files_that_disagree_are_a_meter_each(write):
    tables = [meter("barn", 30, 48), meter("mill", 30, 48, seed=1)]
    paths = [write(unnamed(table), f"{table['meter'][0]}.csv") for table in tables]
    assert read(*paths).equals(pl.concat(tables))
    assert read(*paths, meter_id="mill").equals(tables[1])


@pytest.mark.parametrize("order", [1, -1])
def test_fine_and_coarse_exports_of_one_period_are_counted_once(order):
    fine = meter("a", 15, 192)
    coarse = read(fine, interval="1h")
    np.testing.assert_allclose(read(*[fine[96:], coarse][::order])["value"], coarse["value"])


def test_a_file_for_each_instant():
    table = pl.concat([meter("a", 30, 6), meter("b", 30, 6)])
    assert read(table.partition_by("time")).equals(table)


def test_files_with_and_without_a_zone_need_one():
    naive = meter("a", 30, 6)
    with pytest.raises(InputError, match="--timezone"):
        read(naive, naive.with_columns(pl.col("time").dt.replace_time_zone("UTC")))


def test_more_meters_than_a_short_sort_key_holds():
    table = pl.select(meter=pl.int_range(70_000).cast(pl.String)).join(meter("", 30, 2).drop("meter"), how="cross")
    assert read(table.sort("time")).equals(table.sort("meter", "time"))


def test_a_signed_channel_is_split_by_its_sign():
    table = meter("a", 30, 4).with_columns(value=pl.Series([1.0, -2.0, 0.5, -0.25]))
    understood = examine(table, channel="export")
    assert understood.readings["value"].to_list() == [0, 2, 0, 0.25]
    assert (understood.import_kwh, understood.export_kwh) == (1.5, 2.25)
