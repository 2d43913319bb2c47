"""Stamps, numbers and durations, one cell at a time."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast import InputError
from metercast.readings import check_timezone, parse_duration, parse_time, read
from metercast.readings.numbers import parse_numbers
from metercast.readings.stamps import parse_stamps


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.000",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y, %H:%M Uhr",
        "%a, %d %b %Y %H:%M:%S",
        "%B %d, %Y %I:%M%p",
        "%d-%b-%y %H:%M",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%S",
        "%Y년 %m월 %d일 %H:%M",
    ],
)
def test_stamps_come_back_from_strftime(form):
    minutes = np.random.default_rng(0).integers(0, 2_000_000, 300)
    times = [datetime(2021, 1, 1) + timedelta(minutes=int(minute)) for minute in np.sort(minutes)]
    assert parse_stamps(pl.Series([time.strftime(form) for time in times]), "", None)["wall"].to_list() == times


@pytest.mark.parametrize(
    ("zone", "minutes"),
    [("Z", 0), ("+05:30", 330), (" -0800", -480), ("+01", 60), (" UTC+02:00", 120), (" CEST", 120), (" IST", None)],
)
def test_offsets(zone, minutes):
    assert parse_stamps(pl.Series([f"2024-07-01 10:00:00{zone}"]), "", None).row(0) == (
        datetime(2024, 7, 1, 10),
        minutes,
    )


def days(form):
    return [
        "time,kWh",
        *(f"{datetime(2024, 3, 1) + timedelta(hours=at):{form} %H:%M},{at * 7 % 5}" for at in range(72)),
    ]


@pytest.mark.parametrize(("form", "order"), [("%d/%m/%Y", "dmy"), ("%m/%d/%Y", "mdy"), ("%y-%m-%d", "ymd")])
def test_an_unclear_order_of_day_and_month_is_refused(write, form, order):
    with pytest.raises(InputError, match=f"--date-order {order}"):
        read(write(days(form)))
    assert read(write(days(form)), date_order=order)["time"][-1] == datetime(2024, 3, 3, 23)


def test_consecutive_days_in_the_local_order_are_clear(write):
    assert read(write(days("%d/%m/%Y")), timezone="Europe/London")["time"][-1] == datetime(2024, 3, 3, 23, tzinfo=UTC)
    with pytest.raises(InputError, match="--date-order"):
        read(write(days("%m/%d/%Y")), timezone="Europe/London")


@pytest.mark.parametrize(
    ("cell", "mark", "number"),
    [
        (" 0.36 ", ".", 0.36),
        (".005", ".", 0.005),
        ("1,234,567.5", ".", 1234567.5),
        ("1\u202f234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("1.234", ",", 1234),
        ("0.5", ",", 0.5),
        ("1,5E-3", ",", 0.0015),
        ("(2.5)", ".", -2.5),
        ("2,5-", ",", -2.5),
        ("?", ".", None),
        ("-", ",", None),
    ],
)
def test_numbers(cell, mark, number):
    assert parse_numbers(pl.Series([cell]), mark).item() == number


def test_durations():
    assert [parse_duration(text) / timedelta(hours=1) for text in ["30m", "24H", "7d", "1.5 hours", "0h"]] == [
        0.5,
        24,
        168,
        1.5,
        0,
    ]
    for text in ["24", "-1h", "1 fortnight", "", "99999999999d"]:
        with pytest.raises(InputError, match="not a duration"):
            parse_duration(text)


def test_times_and_zones():
    assert parse_time("2024-01-15") == datetime(2024, 1, 15)
    assert parse_time("2024-01-15T02:00+02:00", "Asia/Tokyo") == datetime(2024, 1, 15, tzinfo=UTC)
    with pytest.raises(InputError, match="not a time"):
        parse_time("Monday")
    with pytest.raises(InputError, match="did you mean Europe/Paris"):
        check_timezone("paris")
