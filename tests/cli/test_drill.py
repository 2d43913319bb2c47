import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast.evaluation.drill.nodes import Node

HOUR = timedelta(hours=1)


def two_types(fleet):
    noisy = fleet(["h1", "h2", "h3"], days=40)
    noisy = noisy.with_columns(value=np.random.default_rng(1).exponential(noisy["value"]))
    return fleet(["c1", "c2", "c3"], days=40), noisy


def test_a_drill_reports_every_drift_node_and_strategy(run, fleet, tmp_path, open_page):
    smooth, noisy = two_types(fleet)
    smooth.write_parquet("campus.parquet")
    noisy.with_columns(pl.col("time") - timedelta(days=700)).write_csv("<i>homes.csv")
    rows = json.loads(run("drill", "campus.parquet", "<i>homes.csv", "--json", "--report", "drill.html").out)
    assert len({(row["drift"], row["node"], row["strategy"]) for row in rows}) == len(rows) == 3 * 2 * 5
    for row in rows:
        assert {row["node"], row["stand_in"]} == {"campus", "<i>homes"}
        assert min(row[key] for key in ("bytes", "rmse_local", "rmse_plain", "rmse_stand_in", "rmse_others")) > 0
        if row["strategy"] == "weights":
            assert row["rmse_stand_in"] == pytest.approx(row["rmse_local"], rel=0.01)
            assert row["rmse_others"] == row["rmse_others_before"]
        assert not row["chosen"] or (row["strategy"] != "GS" and row["bytes"] <= 0.01 * row["raw_bytes"])
    page = open_page(tmp_path / "drill.html")
    assert page.locator(".chart").count() == 7
    assert page.locator("td", has_text="<i>homes").count() > 0


def test_meters_are_split_by_type(fleet):
    nodes = Node.of("", pl.concat(two_types(fleet)), HOUR, None, 0).split(2)
    assert sorted(node.meters.to_list() for node in nodes) == [["c1", "c2", "c3"], ["h1", "h2", "h3"]]


def test_the_drill_takes_the_stretch_in_which_most_meters_report(fleet):
    readings = pl.concat([fleet(["a", "b"], days=200), fleet(["late"], days=40, first=datetime(2025, 6, 2))])
    node = Node.of("", readings, HOUR, None, 0)
    assert node.meters.to_list() == ["a", "b"]
    assert np.isfinite(node.values).mean() > 0.97


def test_drifts_leave_the_past_alone_and_only_virtual_drift_keeps_the_values(fleet):
    node = Node.of("", fleet(days=40), HOUR, None, 0)
    for kind in ("virtual", "actual", "total"):
        drifted = node.drifted(kind, 0)
        before, after = (each.between(node.drifts, node.end) for each in (node, drifted))
        assert np.array_equal(drifted.between(node.first, node.drifts), node.between(node.first, node.drifts))
        assert np.abs(after - before).mean() > 0.3
        assert (abs(after.mean() / before.mean() - 1) < 0.01) == (kind == "virtual")


@pytest.mark.parametrize(("meters", "days", "cause"), [("ab", 20, "needs 35 days"), ("a", 40, "2 nodes need 2 meters")])
def test_too_little_data_is_refused(run, fleet, meters, days, cause):
    fleet(list(meters), days).write_csv("few.csv")
    assert cause in run("drill", "few.csv", status=2).err
