import pytest

from metercast.resilience import Budget, Edge, StandInGraph

SIZES = {"ECG": 100, "MD": 200, "weights": 300}


def graph(**rmse):
    return StandInGraph(Edge("A", "B", name, error, 1.0, SIZES.get(name, 0)) for name, error in rmse.items())


def test_the_ranking_follows_the_latest_measurement():
    measured = graph(ECG=1.0, MD=1.3)
    measured.record(Edge("A", "C", "ECG", 1.2, 1.0, 100))
    assert measured.ranking("A", "BCD") == ["C", "B", "D"]
    measured.record(Edge("A", "B", "ECG", 1.1, 1.0, 100))
    assert measured.ranking("A", "BD") == ["B", "D"]
    assert measured.ranking("A", "BCD")[0] == "B"
    assert len(measured.edges) == 3


@pytest.mark.parametrize(
    ("allowed", "budget", "strategy"), [(SIZES, 999, "MD"), (SIZES, 150, "ECG"), (["weights"], 999, "weights")]
)
def test_the_best_strategy_is_the_smallest_close_one_that_is_allowed_and_affordable(allowed, budget, strategy):
    assert graph(GS=0.9, ECG=1.05, MD=1.005, weights=1.0).best("A", "B", allowed, budget).strategy == strategy


@pytest.mark.parametrize(
    ("rmse", "drifted", "budget", "strategy"),
    [
        ({}, True, 999, None),
        ({"none": 1.005}, True, 999, None),
        ({"none": 1.02}, False, 999, "ECG"),
        ({"none": 1.2}, True, 50, None),
        ({"none": 1.2, "ECG": 1.05}, False, 999, "MD"),
        ({"MD": 1.0, "ECG": 1.05}, False, 999, "MD"),
        ({"ECG": 1.02}, False, 150, None),
        ({"ECG": 1.02}, True, 150, "ECG"),
        ({"ECG": 1.05}, False, 150, "ECG"),
    ],
)
def test_maintenance_is_only_done_when_needed_and_affordable(rmse, drifted, budget, strategy):
    assert graph(**rmse).maintenance("A", "B", drifted, SIZES, budget) == strategy


def test_the_budget_comes_back_a_day_after_it_was_spent():
    budget = Budget(1000)
    budget.spend(600, now=0)
    budget.spend(300, now=3600)
    assert [budget.left(now) for now in (4000, 86_400, 90_000)] == [100, 700, 1000]
