import io
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import metercast
from metercast.forecaster import storage

COLUMNS = ["meter", "issued", "time", "mean", "p10", "p50", "p90"]
END = datetime(2024, 3, 14)


@pytest.fixture
def readings(run, fleet):
    table = fleet(["007", "b", "c"])
    table.write_csv("in.csv")
    return table


def printed(result):
    return pl.read_csv(io.StringIO(result.out), schema_overrides={"meter": pl.String})


def test_stdout_is_the_library_s_forecast_and_nothing_else(run, readings):
    result = run("forecast", "in.csv", "--country", "FR", "--seed", 3, "--policy", "fixed")
    forecaster = metercast.Forecaster(country="FR", seed=3, policy="fixed")
    forecaster.learn(readings)
    table = printed(result).with_columns(pl.col("issued", "time").str.to_datetime())
    assert table.columns == COLUMNS
    assert_frame_equal(table, forecaster.forecast("24h"), check_dtypes=False)
    assert result.out.splitlines()[1].startswith("007,2024-03-14T00:00:00,2024-03-14T00:00:00,")
    assert "Meter health: 3 ok." in result.err


@pytest.mark.parametrize("name", ["out.csv", "out.json", "out.jsonl", "OUT.PARQUET"])
def test_each_format_holds_the_same_rows_when_written_in_parts(run, readings, monkeypatch, name):
    whole = printed(run("forecast", "in.csv", "--timezone", "Asia/Kolkata"))
    monkeypatch.setattr("metercast.evaluation.backtest._ROWS_AT_ONCE", 1)
    monkeypatch.setattr("metercast.cli.tables._PART_ROWS", 1)
    assert run("forecast", "in.csv", "--timezone", "Asia/Kolkata", "-o", name).out == ""
    assert sorted(path.name for path in Path().iterdir()) == sorted(["in.csv", name])
    assert whole["time"][0] == "2024-03-14T00:00:00+05:30"
    if name == "OUT.PARQUET":
        table = pl.read_parquet(name)
        whole = whole.with_columns(pl.col("issued", "time").str.to_datetime(time_zone="UTC"))
        assert table.schema["time"] == pl.Datetime("us", "UTC")
    elif name == "out.csv":
        table = pl.read_csv(name)
    else:
        text = Path(name).read_text()
        table = pl.DataFrame(json.loads(text) if name == "out.json" else list(map(json.loads, text.splitlines())))
    assert_frame_equal(table, whole, check_dtypes=False)


def test_offsets_follow_a_clock_change(run, fleet):
    fleet(["a"], first=datetime(2024, 10, 16, 23, tzinfo=UTC)).write_parquet("in.parquet")
    times = printed(run("forecast", "in.parquet", "--timezone", "Europe/London", "--horizon", "3h"))["time"]
    assert [time[11:] for time in times] == ["00:00:00+01:00", "01:00:00+01:00", "01:00:00+00:00"]


def test_instants_with_no_zone_get_one_notice(run, fleet):
    fleet(first=datetime(2024, 3, 4, tzinfo=UTC)).write_parquet("in.parquet")
    assert run("forecast", "in.parquet").err.count("--timezone") == 1
    assert "--timezone" not in run("forecast", "in.parquet", "--timezone", "UTC").err


def test_ids_that_a_spreadsheet_would_run_are_guarded_and_read_back(run, fleet):
    ids = ["=1+1", "+44", "-5", "@SUM(A1)", "'=x", "'plain", 'a,"b"', "007"]
    forecaster = metercast.Forecaster()
    forecaster.learn(fleet(ids, days=3))
    forecaster.save("state")
    run("forecast", "--state", "state", "-o", "out.csv")
    assert not any(name[0] in "=+-@" for name in pl.read_csv("out.csv")["meter"])
    assert set(metercast.read("out.csv", time_column="time", value_column=["mean"])["meter"]) == set(ids)


def test_ids_cannot_drive_the_terminal(run, fleet, monkeypatch):
    pl.concat([fleet(["a"]), fleet(["[red]x\x1b[2J"], days=1)]).write_parquet("in.parquet")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    result = run("forecast", "in.parquet")
    assert "\x1b" not in result.out + result.err
    assert r"[red]x\x1b[2J" in result.out and r"[red]x\x1b[2J" in result.err


def test_horizon_quantiles_meter_and_time_are_chosen(run, readings):
    options = ["--horizon", "2h", "--quantiles", "0.975,0.025", "--meter", "007", "--at", "2024-03-15"]
    table = printed(run("forecast", "in.csv", *options))
    assert table.columns[3:] == ["mean", "p2.5", "p97.5"]
    assert table.select("meter", "time").rows() == [("007", "2024-03-15T00:00:00"), ("007", "2024-03-15T01:00:00")]


def test_health_is_summed_up_and_given_on_request(run, fleet):
    pl.concat([fleet(["a"], days=20), fleet(["gone"], days=12)]).write_csv("in.csv")
    result = run("forecast", "in.csv", "--health")
    assert "1 ok, 1 silent (gone)" in result.err
    assert printed(result).columns == [*COLUMNS, "health"]
    assert dict(printed(result).select("meter", "health").iter_rows()) == {"a": "ok", "gone": "silent"}


def test_groups_add_up(run, readings):
    Path("groups.csv").write_text("meter,group\n007,north\nb,north\n")
    run("forecast", "in.csv", "--groups", "groups.csv", "-o", "g.parquet", "--meter-output", "m.parquet")
    groups, meters = pl.read_parquet("g.parquet"), pl.read_parquet("m.parquet")
    for group, members in {"north": ["007", "b"], "total": ["007", "b", "c"]}.items():
        added = meters.filter(pl.col("meter").is_in(members)).group_by("time").agg(pl.sum("mean")).sort("time")
        assert groups.filter(group=group)["mean"].to_list() == pytest.approx(added["mean"].to_list(), rel=1e-5)


def test_the_total_alone_keeps_saved_groups(run, readings):
    Path("groups.csv").write_text("meter,group\n007,north\n")
    run("forecast", "in.csv", "--groups", "groups.csv", "--state", "state")
    assert set(pl.read_csv(io.StringIO(run("forecast", "--total", "--state", "state").out))["group"]) == {"total"}
    assert "north" in metercast.Forecaster.load("state").groups["group"]


def test_resuming_gives_what_one_run_would(run, readings):
    settings = ["--timezone", "Europe/Paris", "--country", "FR"]
    readings.filter(pl.col("time") < END - timedelta(hours=1)).write_csv("first.csv")
    readings.filter(time=END - timedelta(hours=1)).write_csv("last.csv")
    whole = run("forecast", "in.csv", *settings).out
    run("forecast", "first.csv", "--state", "deep/state", *settings)
    resumed = run("forecast", "last.csv", "--state", "deep/state")
    assert (resumed.out, "3 new readings" in resumed.err) == (whole, True)
    again = run("forecast", "in.csv", "--state", "deep/state", "--country", "fr", "--interval", "60m")
    assert (again.out, "0 new readings" in again.err) == (whole, True)
    assert run("forecast", "--state", "deep/state").out == whole


def test_a_run_waits_for_another_on_the_same_state_and_keeps_its_readings(run, readings, fleet, monkeypatch):
    run("forecast", "in.csv", "--state", "state")
    fleet(["ours"]).write_csv("ours.csv")
    locked, waited_for = threading.Event(), threading.Event()

    def other_run():
        with storage.locked(Path("state")):
            other = metercast.Forecaster.load("state")
            locked.set()
            waited_for.wait(60)
            other.learn(fleet(["theirs"]))
            other.save("state")

    monkeypatch.setattr("metercast.cli.terminal.tell", lambda line: line.startswith("Waiting") and waited_for.set())
    with ThreadPoolExecutor() as pool:
        pool.submit(other_run)
        assert locked.wait(60)
        assert "theirs" not in run("forecast", "--state", "state").out
        assert {"ours", "theirs"} <= set(printed(run("forecast", "ours.csv", "--state", "state"))["meter"])


def test_an_exclusion_of_an_unknown_meter_is_pointed_out(run, readings):
    assert "--exclude names '7'" in run("forecast", "in.csv", "--exclude", "7=2024-03-05").err


@pytest.mark.parametrize(
    "option", ["--timezone=UTC", "--country=DE", "--seed=4", "--policy=frozen", "--model=cnn-lstm", "--interval=2h"]
)
def test_an_option_that_contradicts_the_state_is_refused_until_it_is_rebuilt(run, readings, option):
    run("forecast", "in.csv", "--state", "state", "--country", "FR")
    refusal = run("forecast", "in.csv", "--state", "state", option, status=2).err
    assert f"{option.replace('=', ' ')} contradicts" in refusal and "--rebuild" in refusal
    rebuilt = run("forecast", "in.csv", "--state", "state", option, "--rebuild").out
    assert run("forecast", "--state", "state", option).out == rebuilt


def test_closed_days_exclusions_and_weather_reach_the_forecaster(run, readings):
    times = pl.datetime_range(datetime(2024, 3, 4), END + timedelta(days=1), "3h", eager=True)
    weather = pl.DataFrame({"time": times, "temperature": [float(step % 13) for step in range(len(times))]})
    weather.write_csv("weather.csv")
    options = ["--weather", "weather.csv", "--closed", "2024-03-14", "--exclude", "b=2024-03-11..2024-03-12"]
    run("forecast", "in.csv", *options, "-o", "out.parquet")
    forecaster = metercast.Forecaster("1h", closed_days=[END.date()])
    forecaster.exclude(datetime(2024, 3, 11), datetime(2024, 3, 13), ["b"])
    forecaster.learn(readings, weather=weather)
    assert_frame_equal(pl.read_parquet("out.parquet"), forecaster.forecast())


@pytest.mark.parametrize(("name", "start"), [("plot.png", b"\x89PNG"), ("plot.pdf", b"%PDF")])
def test_a_plot_is_the_kind_of_file_that_its_name_says(run, readings, name, start):
    run("forecast", "in.csv", "--total", "--plot", name)
    assert Path(name).read_bytes().startswith(start)


def test_ids_are_inert_in_a_picture(run, fleet):
    fleet([r"$\frac$", "--><script>alert(1)</script>\x01", "電表"], days=3).write_parquet("in.parquet")
    run("forecast", "in.parquet", "--plot", "plot.svg")
    assert not [element for element in ElementTree.parse("plot.svg").iter() if element.tag.endswith("script")]


def test_a_picture_without_matplotlib_is_refused_before_reading(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in run("forecast", "absent.csv", "--plot", "plot.png", status=2).err


def test_the_plot_page_draws_the_forecast_that_was_written(run, readings, open_page, tmp_path):
    table = printed(run("forecast", "in.csv", "--plot", "plot.html"))
    page = open_page(tmp_path / "plot.html")
    page.select_option("select", "c")
    drawn = {trace["name"]: trace["y"] for trace in page.evaluate("document.querySelector('.chart').data")}
    assert drawn["forecast"] == pytest.approx(table.filter(meter="c")["mean"].to_list(), rel=1e-4)
    assert drawn["actual"] == pytest.approx(readings.filter(meter="c")["value"].tail(72).to_list(), rel=1e-4)


def test_a_meter_with_only_future_readings_is_named_and_not_counted(run, fleet):
    pl.concat([fleet(["b", "c"]), fleet(["a"], days=1, first=END + timedelta(days=3))]).write_csv("in.csv")
    result = run("forecast", "in.csv")
    assert printed(result)["meter"].unique().sort().to_list() == ["b", "c"]
    assert "Left out 1 meter" in result.err
    assert "Forecast 2 meters" in result.err
    assert "no reading is held" in run("forecast", "in.csv", "--meter", "a", status=2).err
