"""Each way of writing a clock change, against instants from the standard library's zone rules."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from metercast import InputError
from metercast.readings import examine, read

CHANGES = [
    ("Europe/Berlin", datetime(2024, 3, 30)),
    ("Europe/Berlin", datetime(2024, 10, 26)),
    ("America/Chicago", datetime(2023, 11, 4)),
    ("Australia/Sydney", datetime(2023, 9, 30)),
]


def three_days(zone, first, minutes):
    """Local starts and ends around a change, and a different value for each."""
    step = timedelta(minutes=minutes)
    start, stop = ((first + timedelta(days=days)).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC) for days in (0, 3))
    edges = [(start + slot * step).astimezone(ZoneInfo(zone)) for slot in range((stop - start) // step + 1)]
    values = np.random.default_rng(0).permutation(len(edges) - 1) / 100 + 0.01
    return list(zip(edges, edges[1:], values, strict=False))


def wall(time):
    return f"{time:%Y-%m-%d %H:%M}"


def days_of(rows):
    return [[row for row in rows if row[0].date() == day] for day in sorted({row[0].date() for row in rows})]


def old_clock(start, end):
    return start.replace(tzinfo=None) + (end.astimezone(UTC) - start.astimezone(UTC))


def packed(rows, padding):
    width = len(days_of(rows)[0]) * 25 // 24
    header = "date," + ",".join(f"P{slot + 1}" for slot in range(width))
    cells = (
        [str(day[0][0].date()), *(str(row[2]) for row in day), *[padding] * (width - len(day))] for day in days_of(rows)
    )
    return [header, *map(",".join, cells)]


FORMS = {
    "offsets": lambda rows: ["start,kWh", *(f"{s.isoformat()},{v}" for s, _, v in rows)],
    "unix": lambda rows: ["ts,kWh", *(f"{s.timestamp() * 1000:.0f},{v}" for s, _, v in rows)],
    "utc column": lambda rows: ["time (UTC),kWh", *(f"{wall(s.astimezone(UTC))},{v}" for s, _, v in rows)],
    "zone names": lambda rows: ["start,kWh", *(f"{wall(s)} {s.tzname()},{v}" for s, _, v in rows)],
    "block": lambda rows: ["start,kWh", *(f"{wall(s)},{v}" for s, _, v in rows)],
    "split": lambda rows: ["date,time,kWh", *(f"{s:%Y-%m-%d,%H:%M},{v}" for s, _, v in rows)],
    "interleaved": lambda rows: [
        "start,kWh",
        *(f"{wall(s)},{v}" for s, _, v in sorted(rows, key=lambda row: wall(row[0]))),
    ],
    "newest first": lambda rows: ["start,kWh", *(f"{wall(s)},{v}" for s, _, v in reversed(rows))],
    "ends by the new clock": lambda rows: ["end,kWh", *(f"{wall(e)},{v}" for _, e, v in rows)],
    "ends by the old clock": lambda rows: ["end,kWh", *(f"{wall(old_clock(s, e))},{v}" for s, e, v in rows)],
    "start and end": lambda rows: ["from,to,kWh", *(f"{wall(s)},{wall(e)},{v}" for s, e, v in rows)],
    "counted periods": lambda rows: [
        "date,period,kWh",
        *(f"{s.date()},{n},{v}" for day in days_of(rows) for n, (s, _, v) in enumerate(day, 1)),
    ],
    "packed row": lambda rows: packed(rows, ""),
    "packed row with zeros": lambda rows: packed(rows, "0"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("zone", "first", "minutes"),
    [(*change, minutes) for change, minutes in zip(CHANGES, (15, 30, 60, 60), strict=True)],
)
def test_readings_are_evenly_spaced_in_real_time(write, form, zone, first, minutes):
    rows = three_days(zone, first, minutes)
    readings = read(write(FORMS[form](rows)), timezone=zone)
    assert readings["time"].to_list() == [start.astimezone(UTC) for start, _, _ in rows]
    np.testing.assert_allclose(readings["value"], [value for _, _, value in rows])


@pytest.mark.parametrize("filler", ["0", ""])
def test_48_columns_on_a_day_of_23_hours(write, filler):
    rows = three_days(*CHANGES[3], 30)
    clocks = [f"{slot // 2:02}:{slot % 2 * 30:02}" for slot in range(48)]
    days = {str(day[0][0].date()): {f"{s:%H:%M}": str(v) for s, _, v in day} for day in days_of(rows)}
    table = [",".join([date, *(day.get(clock, filler) for clock in clocks)]) for date, day in days.items()]
    readings = read(write([",".join(["date", *clocks[1:], "00:00"]), *table]), timezone=CHANGES[3][0])
    assert readings["time"].to_list() == [start.astimezone(UTC) for start, _, _ in rows]
    np.testing.assert_allclose(readings["value"], [value for _, _, value in rows])


def test_an_hour_listed_once_is_the_first_and_leaves_a_gap(look):
    rows = [row for row in three_days(*CHANGES[2], 60) if not row[0].fold]
    found = look(FORMS["block"](rows), timezone=CHANGES[2][0])
    assert (found.readings, found.missing_intervals) == (72, 1)
    assert found.longest_gaps[0].start.isoformat() == "2023-11-05T01:00:00-06:00"


@pytest.mark.parametrize("form", ["block", "interleaved", "newest first", "counted periods", "packed row"])
@pytest.mark.parametrize("minutes", [15, 60])
def test_a_repeated_hour_in_an_unknown_zone_is_refused(write, form, minutes):
    with pytest.raises(InputError, match=r"line \d+: .* give --timezone"):
        read(write(FORMS[form](three_days(*CHANGES[1], minutes))))


def test_23_counted_hours_in_an_unknown_zone_are_refused(write):
    with pytest.raises(InputError, match="2024-03-31 has 23 hours; give --timezone"):
        read(write(FORMS["counted periods"](three_days(*CHANGES[0], 60))))


def test_25_hours_in_the_wrong_zone_are_refused(write):
    with pytest.raises(InputError, match="Asia/Tokyo did not change"):
        read(write(FORMS["counted periods"](three_days(*CHANGES[1], 60))), timezone="Asia/Tokyo")


def test_a_reading_at_a_skipped_time_is_reported(write, caplog):
    table = ["time,kWh", *(f"2024-03-31 0{hour}:00,0.{hour + 1}" for hour in range(6))]
    assert read(write(table), timezone="Europe/Berlin", clock="local").height == 5
    assert "line 4: 1 set aside (a time that the clocks of Europe/Berlin skipped)" in caplog.text


def standard_time(zone, first, minutes):
    """Starts and ends by a clock that stays on winter time."""
    winter = timezone(min(datetime(2024, month, 1, tzinfo=ZoneInfo(zone)).utcoffset() for month in (1, 7)))
    return [(s.astimezone(winter), e.astimezone(winter), v) for s, e, v in three_days(zone, first, minutes)]


@pytest.mark.parametrize("form", ["block", "split", "newest first", "ends by the new clock"])
@pytest.mark.parametrize(("zone", "first"), [CHANGES[0], CHANGES[3], ("Europe/Dublin", datetime(2024, 3, 30))])
def test_an_export_that_fills_the_skipped_hour_must_say_which_clock_it_keeps(write, form, zone, first):
    rows = standard_time(zone, first, 30)
    path = write(FORMS[form](rows))
    with pytest.raises(InputError, match=r"--clock standard .* --clock local"):
        read(path, timezone=zone)
    assert read(path, timezone=zone, clock="standard")["time"].to_list() == [s.astimezone(UTC) for s, _, _ in rows]


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("placeholder", [None, "0", ""])
def test_one_meter_on_standard_time_is_placed_by_its_own_clock_in_every_file(write, minutes, placeholder):
    paths, expected = [], []
    for season, change in enumerate(CHANGES[:2]):
        meters = {"a": three_days(*change, minutes), "b": standard_time(*change, minutes)}
        lines = [f"{name},{wall(s)},{v}" for name, rows in meters.items() for s, _, v in rows]
        if placeholder is not None and not season:
            lines += [f"a,2024-03-31 02:{minute:02},{placeholder}" for minute in range(0, 60, minutes)]
        paths.append(write(["meter,time,value", *lines], f"{season}.csv"))
        expected += [(name, s.astimezone(UTC), v) for name, rows in meters.items() for s, _, v in rows]
    assert read(*paths, timezone="Europe/Berlin").rows() == sorted(expected)


def test_one_stray_stamp_in_the_skipped_hour_is_no_standard_time(write):
    rows = three_days(*CHANGES[0], 30)
    readings = read(write([*FORMS["block"](rows), "2024-03-31 02:00,0.5"]), timezone=CHANGES[0][0])
    assert readings["time"].to_list() == [start.astimezone(UTC) for start, _, _ in rows]


@pytest.mark.parametrize(("zone", "first"), CHANGES)
def test_days_run_from_local_midnight(write, zone, first):
    rows = three_days(zone, first, 30)
    daily = read(write(FORMS["offsets"](rows)), timezone=zone, interval="1d")
    assert daily["time"].to_list() == [day[0][0].astimezone(UTC) for day in days_of(rows)]
    np.testing.assert_allclose(daily["value"], [sum(row[2] for row in day) for day in days_of(rows)])


@pytest.mark.parametrize(("zone", "first"), CHANGES)
def test_daily_readings_keep_their_interval_across_a_change(write, zone, first):
    table = ["date,kWh", *(f"{first + timedelta(days=day):%Y-%m-%d},{9 + day % 3}" for day in range(-3, 6))]
    understood = examine(write(table), timezone=zone)
    assert (understood.interval, understood.set_aside) == (timedelta(days=1), [])
    assert understood.readings["value"].to_list() == [9 + day % 3 for day in range(-3, 6)]


def test_hours_follow_a_zone_that_is_half_an_hour_off(write):
    table = ["time,kWh", *(f"2024-01-15 0{slot // 2}:{slot % 2 * 3}0,1" for slot in range(4))]
    readings = read(write(table), timezone="Asia/Kolkata", interval="1h")
    assert readings.drop("meter").rows() == [(datetime(2024, 1, 14, hour, 30, tzinfo=UTC), 2) for hour in (18, 19)]
