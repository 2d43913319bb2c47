import json
from pathlib import Path

import polars as pl
import pytest


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_json_scores_are_those_of_the_forecasts_file(run, fleet):
    readings = fleet(["007", "b"])
    readings.write_csv("in.csv")
    options = ["--start", "2024-03-10", "--every", "12h", "--delay", "6h", "--horizon", "4h", "--total"]
    files = ["--forecasts", "meters.parquet", "--group-forecasts", "groups.parquet"]
    found = strict(run("backtest", "in.csv", *options, *files, "--json").out)

    table = pl.read_parquet("meters.parquet")
    assert table.columns == ["meter", "issued", "time", "mean", "p10", "p50", "p90"]
    assert (found["issues"], found["start"], found["delay_minutes"]) == (8, "2024-03-10T00:00:00", 360)
    error = table.join(readings, on=["meter", "time"]).select((pl.col("mean") - pl.col("value")).abs().mean()).item()
    assert found["scores"][0]["mae"] == pytest.approx(error)
    assert {row["meter"] for row in found["by_meter"]} == {"007", "b"}
    assert {row["lead_minutes"] for row in found["by_lead"]} == {0, 60, 120, 180}
    assert {row["group"] for row in found["by_group"]} == set(pl.read_parquet("groups.parquet")["group"]) == {"total"}


def test_the_scoreboard_names_every_baseline(run, fleet):
    fleet().write_csv("in.csv")
    lines = run("backtest", "in.csv", "--horizon", "3d").out.splitlines()
    for start in ("metercast", "persistence", "yesterday", "last week", "7-day mean", "0 to 2h", "48 to 72h"):
        assert any(line.startswith(start) for line in lines)


@pytest.mark.parametrize("options", [[], ["--quantiles", "0.5"], ["--horizon", "1h", "--every", "7d"], ["--total"]])
def test_a_meter_that_is_always_zero_gets_finite_scores_and_a_report(run, fleet, options):
    fleet(["a"]).with_columns(value=0.0).write_csv("in.csv")
    assert "nan" not in run("backtest", "in.csv", *options, "--report", "report.html").out
    assert strict(run("backtest", "in.csv", *options, "--json").out)["scores"][-1]["rmse"] == 0
    assert "Error by lead" in Path("report.html").read_text()


def test_the_demo_beats_the_baselines_and_its_files_can_be_used(run, open_page, tmp_path):
    lines = run("demo").out.splitlines()
    relative = {line.split("  ")[0]: float(line.split()[-1]) for line in lines[4:9]}
    assert min(relative, key=relative.get) == "metercast"
    assert "CC BY 3.0 AU" in open_page(tmp_path / "metercast-demo.html").inner_text("header")
    forecast = pl.read_csv("metercast-demo-forecast.csv")
    assert (len(forecast), forecast["issued"][0]) == (24 * 48, "2013-09-30T00:00:00+10:00")
    assert Path("metercast-demo-readings.parquet").stat().st_size < 1_000_000
