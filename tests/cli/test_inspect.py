import json

import pytest

from metercast.cli import main

ROWS = [f"15.01.2024 {hour:02}:00;{hour % 3},5;0,25;0,10" for hour in range(1, 24) if hour not in (5, 6)]


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "export.csv"
    header = "Zeit bis;Bezug (kWh);Einspeisung (kWh);Preis \x1b[2J"
    path.write_text("\n".join([header, *ROWS, ROWS[0], "01.01.1970 00:00;1;1;1", ""]))
    return str(path)


def test_json_has_the_totals_gaps_and_rows_set_aside(export, capsys):
    assert main(["inspect", export, "--timezone", "Europe/Vienna", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    expected = {
        "meters": 1,
        "interval_minutes": 60,
        "readings": 21,
        "total_kwh": 32.5,
        "export_kwh": 5.25,
        "first_start": "2024-01-15T00:00:00+01:00",
        "timezone": "Europe/Vienna",
        "missing_intervals": 2,
        "longest_gaps": [{"meter": "meter", "start": "2024-01-15T04:00:00+01:00", "intervals": 2}],
    }
    assert {name: found[name] for name in expected} == expected
    assert [aside["lines"] for aside in found["set_aside"]] == ["24", "2"]
    assert {"similarity", "stationarity"} <= found.keys()


def test_text_says_what_was_understood_and_stays_inert(export, capsys):
    assert main(["inspect", export]) == 0
    text = capsys.readouterr().out
    for phrase in ["Bezug (kWh) | Einspeisung (kWh)", "the end of each interval", "32.500 kWh", "line 24", "Drift"]:
        assert phrase in text
    assert "\x1b" not in text


def test_options_reach_the_reader(export, capsys):
    assert main(["inspect", export, "--unit", "Wh", "--stamps", "start", "--interval", "30m", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["total_kwh"], found["first_start"], found["readings"]) == (0.0325, "2024-01-15T01:00:00", 42)


def test_a_file_with_nothing_usable_exits_2(tmp_path, capsys):
    path = tmp_path / "text.csv"
    path.write_text("meter,time,value\na,2024-01-15 00:00,oops\n")
    assert main(["inspect", str(path)]) == 2
    assert "line 2" in capsys.readouterr().err
