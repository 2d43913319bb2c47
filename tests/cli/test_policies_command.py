import json

import pytest


@pytest.fixture
def meters(fleet, tmp_path):
    fleet(meters=("<img src=x>", "b"), days=20).write_csv(tmp_path / "meters.csv")
    return tmp_path / "meters.csv"


def test_every_policy_runs_in_both_scenarios_and_repeats(run, meters):
    rows = json.loads(run("policies", meters, "--json").out)
    names = {"adaptive", "paper", "continuum", "best-effort", "fixed", "periodic", "frozen"}
    for scenario in ("sequential", "interleaved"):
        assert {row["policy"].split(":")[0] for row in rows if row["scenario"] == scenario} == names
    assert all(0 < row["rmse"] < 1 and row["max_queue"] > 0 for row in rows)
    assert json.loads(run("policies", meters, "--json", "--policy", "adaptive").out)[0] == rows[0]


def test_the_table_and_the_page(run, meters, tmp_path, open_page):
    choice = ["--policy", "adaptive", "--policy", "frozen", "--scenario", "sequential"]
    printed = run("policies", meters, *choice, "--report", "page.html")
    _, adaptive, frozen = (line.split() for line in printed.out.splitlines())
    assert float(adaptive[2]) < float(frozen[2])
    assert "Simulated" in printed.err
    page = open_page(tmp_path / "page.html")
    assert page.locator(".chart").count() == 7
    assert "<img src=x>" in page.inner_text("body")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--policy", "fixed:0"], "above 0"),
        (["--rate", "0"], "out of range"),
        (["--rate", "nan"], "out of range"),
        (["--length", "10"], "--length"),
        (["--report", "meters.csv"], "--report"),
    ],
)
def test_impossible_options_are_refused(run, meters, options, cause):
    assert cause in run("policies", meters, *options, status=2).err
