"""Dates that a spreadsheet read with day and month the wrong way round."""

from datetime import datetime, timedelta

import polars as pl
import pytest
import xlsxwriter

from metercast.readings import read


def hours(first, days):
    return [first + timedelta(hours=hour) for hour in range(24 * days)]


def swapped(time):
    return time.replace(month=time.day, day=time.month) if time.day <= 12 else time


def table(stamps):
    return ["start,kWh", *(f"{stamp},{at % 7}" for at, stamp in enumerate(stamps))]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y,%H:%M", "%Y-%m-%d %H:%M"])
@pytest.mark.parametrize(("first", "days"), [(datetime(2024, 5, 10), 5), (datetime(2023, 1, 1), 365)])
def test_swapped_dates_are_put_back(write, caplog, form, first, days):
    times = hours(first, days)
    lines = table(f"{swapped(time):{form}}" for time in times)
    readings = read(write(["date,time,kWh" if "," in form else lines[0], *lines[1:]]))
    assert readings.select("time", "value").rows() == [(time, at % 7) for at, time in enumerate(times)]
    assert "day and month were swapped" in caplog.text


@pytest.mark.parametrize("days", [5, 40])
def test_a_workbook_has_them_as_dates_among_text(tmp_path, days):
    times, path = hours(datetime(2024, 5, 1), days), tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "m/d/yy h:mm"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["start", "kWh"])
        for at, time in enumerate(times):
            sheet.write_row(at + 1, 0, [swapped(time) if time.day <= 12 else f"{time:%d/%m/%Y %H:%M}", at % 7])
    assert read(path).select("time", "value").rows() == [(time, at % 7) for at, time in enumerate(times)]


@pytest.mark.parametrize("seed", range(5))
def test_sound_dates_are_left_alone_whatever_their_gaps_and_order(write, seed):
    days = pl.datetime_range(datetime(2023, 1, 1), datetime(2023, 12, 31), eager=True).sample(20 + 80 * seed, seed=seed)
    times = [time for day in days.sort() for time in hours(day, 1)[:4]]
    assert read(write(table(sorted(f"{time:%d/%m/%Y %H:%M}" for time in times))))["time"].to_list() == times


def test_the_first_of_each_month_is_no_run_of_days(write):
    times = [time for month in range(1, 13) for time in hours(datetime(2024, month, 1), 1)]
    assert read(write(table(times)))["time"].to_list() == times
