from functools import partial

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVR

from metercast import InputError
from metercast.compute import Adam, Pinball, Squared
from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import Architecture, Dense, ReLU
from metercast.resilience import EnhancedEstimator, EnhancedNetwork, Summary, summarise
from metercast.resilience.trials import Trial

NETWORK = CpuNetwork(Architecture((2,), (Dense(32), ReLU(), Dense(32), ReLU(), Dense(4))))
CENTRES = {"A": (0, 0), "B": (2, 0), "C": (0, 2)}
NOISE = 0.1


def truth(x, slope=1):
    return (slope * np.sin(2 * x[:, 0]) + np.cos(2 * x[:, 1])).astype(np.float32)


def node(name, slope=1, count=3000, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(CENTRES[name], 0.3, (count, 2)).astype(np.float32)
    return x, truth(x, slope) + random.normal(0, NOISE, count).astype(np.float32)


def summary(name, strategy, slope=1, count=3000):
    made = summarise(*node(name, slope, count), strategy, mixing=1, model=partial(truth, slope=slope))
    return Summary.decode(made.encode())


def network():
    loss = (Squared(), Pinball(0.1), Pinball(0.5), Pinball(0.9))
    return EnhancedNetwork(NETWORK, NETWORK.architecture.initial_weights(0), loss, Adam(3e-3, average=0.01), 8)


def error(model, name, slope=1):
    x, y = node(name, slope, 500, seed=1)
    if isinstance(model, EnhancedNetwork):
        return Trial(NETWORK, x, y).score(model.weights_for(name)).rmse
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.mark.parametrize("strategy", ["GS", "CG", "ECG", "MD"])
def test_a_network_follows_one_neighbours_drift_and_forgets_no_other(strategy):
    model = network()
    for name in "BC":
        model.maintain(name, summary(name, strategy), *node("A"))
    assert error(model, "B", slope=-1) > 10 * NOISE
    for _ in range(3):
        model.maintain("B", summary("B", strategy, slope=-1), *node("A"))
    assert error(model, "B", slope=-1) < 2 * NOISE  # centroids hold no tails
    assert max(error(model, "A"), error(model, "C")) < 1.3 * NOISE


def test_distilling_a_band_keeps_its_coverage():
    def band(x):
        return truth(x)[:, None] + NOISE * np.array([0, -1.28, 0, 1.28])

    model = network()
    for _ in range(2):
        model.maintain("B", summarise(*node("B"), "MD", mixing=1, model=band), *node("A"))
    assert Trial(NETWORK, *node("B", seed=1)).score(model.weights).coverage == pytest.approx(0.8, abs=0.07)


def test_a_measured_stretch_calibrates_a_collapsed_band():
    model = network()
    model.maintain("B", summary("B", "MD"), *node("A"))
    check, test = (Trial(NETWORK, *node("B", seed=seed)) for seed in (1, 2))
    assert test.score(model.weights).coverage < 0.7
    assert test.score(model.weights, check.score(model.weights).stretch).coverage == pytest.approx(0.8, abs=0.03)


def test_copied_weights_serve_their_node_alone_until_it_sends_a_summary():
    model, weights = network(), NETWORK.architecture.initial_weights(1)
    model.maintain("B", Summary.of_weights(weights), *node("A"))
    assert np.array_equal(model.weights_for("B"), weights)
    assert model.weights_for("C") is model.weights
    model.maintain("B", summary("B", "CG"), *node("A"))
    assert model.weights_for("B") is model.weights


@pytest.mark.parametrize(
    "bad",
    [
        Summary.of_weights(np.zeros(7, np.float32)),
        summarise(np.eye(9), np.arange(9), "GS"),
        Summary("GS", (2,), {"x": np.full((9, 2), 1e29, np.float32), "y": np.ones((9, 1), np.float32)}),
    ],
)
def test_a_summary_that_cannot_be_learned_changes_nothing(bad):
    model = network()
    weights = model.weights
    with pytest.raises(InputError):
        model.maintain("B", bad, *node("A"))
    assert model.weights is weights
    assert not model.summaries and not model.copies


@pytest.mark.parametrize("estimator", [SVR(C=10), GradientBoostingRegressor(n_estimators=120)])
def test_a_regressor_is_retrained_for_one_neighbour_and_forgets_no_other(estimator):
    model = EnhancedEstimator(estimator, *node("A", count=300))
    assert error(model, "B") > 4 * NOISE
    for name in "BC":
        model.maintain(name, summary(name, "ECG", count=600))
    model.maintain("B", summary("B", "ECG", slope=-1, count=600), replace=True)
    assert max(error(model, "B", slope=-1), error(model, "A"), error(model, "C")) < 1.7 * NOISE
    assert not hasattr(estimator, "n_features_in_")


def test_a_classifier_learns_a_class_that_only_its_neighbour_has():
    (here, _), (there, _) = node("A", count=200), node("B", count=200)
    model = EnhancedEstimator(KNeighborsClassifier(), here, np.where(here[:, 1] > 0, "north", "south"))
    model.maintain("B", summarise(there, ["east"] * 200, labels=True))
    assert model.predict([[2, 0], [0, 0.4], [0, -0.4]]).tolist() == ["east", "north", "south"]
