from datetime import UTC, datetime, timedelta

import pytest

from metercast import InputError
from metercast.readings import read_groups, read_weather

TIMES = [datetime(2024, 1, 15) + timedelta(hours=hour) for hour in range(6)]
CELSIUS = [-5, 0, 2.5, 5, 10, 15]


def table(header, row):
    return [header, *(row(time, degrees) for time, degrees in zip(TIMES, CELSIUS, strict=True))]


WEATHER = {
    "plain": table("time,temperature", lambda t, c: f"{t},{c}"),
    "one unnamed value": table("meter,time,value", lambda t, c: f"outdoor,{t},{c}"),
    "german": table("Datum;Uhrzeit;Lufttemperatur [°C]", lambda t, c: f"{t:%d.%m.%Y;%H:%M};{str(c).replace('.', ',')}"),
    "fahrenheit": table("Date,Temp (°F)", lambda t, c: f"{t:%m/%d/%Y %I:%M %p},{c * 1.8 + 32}"),
    "fahrenheit by suffix": table("time,temp_f", lambda t, c: f"{t},{c * 1.8 + 32}"),
    "fahrenheit in cells": table("time,Temperature", lambda t, c: f"{t},{c * 1.8 + 32} °F"),
    "kelvin": table("valid_time,t2m", lambda t, c: f"{t},{c + 273.15}"),
    "site details above": table(
        "latitude,longitude,elevation\n52.5,13.4,38\n\ntime,temperature_2m (°C)", lambda t, c: f"{t:%Y-%m-%dT%H:%M},{c}"
    ),
    "beside the load": table("meter,time,value,pv,Usage kWh,temperature", lambda t, c: f"m,{t},0.4,0.1,0.2,{c}"),
}


@pytest.mark.parametrize("name", WEATHER)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_weather_is_in_celsius_however_it_is_written(write, name, encoding):
    weather = read_weather(write(WEATHER[name], encoding=encoding))
    assert weather.columns == ["time", "temperature"]
    assert weather["time"].to_list() == TIMES
    assert weather["temperature"].to_list() == pytest.approx(CELSIUS)


def test_weather_keeps_other_numbers_and_gaps(write):
    rows = table(
        "meter,time,dew point temp,temp,sky,wind", lambda t, c: f"007,{t},1,{c or -999},clear,\n8,{t},1,{c},clear,3"
    )
    weather = read_weather(write([*rows, "8,1970-01-01 00:00:00,1,1,clear,1"]), timezone="Europe/Paris")
    assert weather.columns == ["time", "meter", "temperature", "dew point temp", "wind"]
    assert weather.height == 12
    assert weather.row(1) == (datetime(2024, 1, 15, tzinfo=UTC), "007", None, 1, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table("time,temperature", lambda t, c: f"{t},{c + 60}"), "Fahrenheit"),
        (table("time,sky", lambda t, c: f"{t},clear"), "no temperatures"),
        (table("station,time,temp", lambda t, c: f"a,{t},{c}\nb,{t},{c}"), "several places"),
    ],
)
def test_unclear_weather_is_refused(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_weather(write(rows))


@pytest.mark.parametrize(
    "text",
    [
        "meter,group\n007,north\n8,north\n8,1\n9,\n",
        "My feeders\n\nFeeder;Note;Meter ID\nnorth;new;007\n north ;;8\n1;;8\n1;;8\n",
        "Zählpunkt\tStrang\r\n007\tnorth\r\n8\tnorth\r\n8\t1",
        "meter,group,since\n007,north,2024-01-15\n8,north,2024-01-15\n8,1,2024-02-20\n",
    ],
)
def test_groups(write, text):
    assert read_groups(write(text)).rows() == [("007", "north"), ("8", "north"), ("8", "1")]


def test_groups_may_be_empty_but_need_a_header(write):
    assert read_groups(write("meter,group\n")).shape == (0, 2)
    with pytest.raises(InputError, match="header meter,group"):
        read_groups(write("007,north\n8,north\n"))
