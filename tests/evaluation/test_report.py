"""The report in a real browser. `open_page` fails a test on any request, console error or dialog."""

import dataclasses
from datetime import UTC, datetime

import polars as pl
import pytest

from metercast import Forecaster
from metercast.evaluation.backtest import backtest
from metercast.evaluation.report import report_page
from metercast.updates.drift import DriftEvent

HOSTILE = [
    "</script><script>alert(1)</script>",
    '<img src="missing.png" onerror="alert(2)">',
    '<a href="missing.html">link</a>',
    "{{ 7 * 7 }} %{y} &amp; <!--",
]


@pytest.fixture
def show(open_page, tmp_path):
    def show_report(result):
        (tmp_path / "report.html").write_text(report_page(result), "utf-8")
        return open_page(tmp_path / "report.html")

    return show_report


def chart(page, title):
    return page.locator(f".chart[aria-label='{title}']")


def traces(page, title):
    return {trace.get("name"): trace for trace in chart(page, title).evaluate("chart => chart.data")}


def test_charts_show_the_scores_and_the_last_forecasts(fleet, show):
    readings, tables = fleet(days=20), []
    result = backtest(readings, on_forecast=tables.append)
    page = show(result)

    assert page.locator(".chart").count() == page.locator(".chart:has(.main-svg)").count() == 5
    by_lead = result.meters.scores.by_lead().filter(method="yesterday")
    assert traces(page, "Error by lead")["yesterday"]["y"] == pytest.approx(by_lead["rmse"].to_list(), rel=1e-3)
    worst = result.meters.scores.by_series().filter(method="metercast").sort("relative_rmse")["meter"][-1]
    page.select_option("select", f"{worst} (worst)")
    fan, forecasts = traces(page, "By meter"), pl.concat(tables).filter(meter=worst).tail(168)
    assert fan["actual"]["y"] == pytest.approx(readings.filter(meter=worst)["value"].tail(168).to_list(), rel=1e-4)
    assert fan["forecast"]["y"] == pytest.approx(forecasts["mean"].to_list(), rel=1e-4)
    assert fan["80% interval"]["y"][:168] == pytest.approx(forecasts["p90"].to_list(), rel=1e-4)


def test_a_meter_that_left_is_drawn_up_to_its_last_reading(fleet):
    readings = pl.concat([fleet(["left"], days=16), fleet(["stays"], days=30)])
    trace = backtest(readings, start="2024-03-08").meters.traces.of("left")
    assert trace.select("time", "actual").rows() == readings.filter(meter="left")[-168:, 1:].rows()


def test_hostile_ids_stay_text(fleet, show):
    groups = pl.DataFrame({"meter": HOSTILE, "group": [f"g{name}" for name in HOSTILE]})
    page = show(backtest(fleet(HOSTILE), groups=groups))

    assert {*HOSTILE, *groups["group"]} <= set(page.locator("td.label").all_text_contents())
    for menu in page.locator("select").all():
        for index in range(menu.locator("option").count()):
            menu.select_option(index=index)
    dots, hovered = chart(page, "Coverage by meter"), []
    for index in range(len(HOSTILE)):
        dots.evaluate("(chart, at) => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: at}])", index)
        page.wait_for_timeout(120)
        hovered.append(dots.locator(".hovertext").text_content())
    assert all(any(name in text for text in hovered) for name in HOSTILE)
    assert page.locator("main img, main a[href]").count() == 0


def test_drift_events_are_drawn_and_listed_in_local_time(fleet, show, monkeypatch):
    result = backtest(fleet(["a"], days=20), Forecaster("1h", "Europe/Paris"))
    start = datetime(2024, 3, 16, tzinfo=UTC).timestamp()
    events = (DriftEvent(start, start + 86_400, 2.5), DriftEvent(start + 5 * 86_400, None, 4.0))
    monkeypatch.setattr(Forecaster, "updates", dataclasses.replace(result.forecaster.updates, drift_events=events))
    page = show(result)

    shapes = chart(page, "Error over time").evaluate("chart => chart.layout.shapes")
    assert [shape["x0"] for shape in shapes] == ["2024-03-16T01:00:00", "2024-03-21T01:00:00"]
    assert "2024-03-21 01:00 CET\tstill going\t4.0 × usual" in page.inner_text("main")


def test_a_large_fleet_makes_a_small_page(fleet, show, tmp_path):
    page = show(backtest(fleet([f"m{number}" for number in range(2500)], days=4)))
    assert "The worst 200 of 2,500 meters" in page.inner_text("main")
    assert page.locator("option").count() < 70
    assert (tmp_path / "report.html").stat().st_size < 7_000_000
