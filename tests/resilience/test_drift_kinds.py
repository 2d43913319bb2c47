import numpy as np
import pytest
from scipy.stats import ks_2samp

from metercast import InputError
from metercast.resilience import apply_drift, detect_drift
from metercast.resilience.drift import KINDS


def linear(seed, width=4):
    random = np.random.default_rng(seed)
    x = random.normal(size=(1000, width)) * np.geomspace(1, 100, width)
    return x, x @ (1 / np.geomspace(1, 100, width)) + random.normal(0, 0.5, len(x))


def curved(seed, shift=(0, 0), bend=1, noise=0.2):
    random = np.random.default_rng(seed)
    x = random.normal(shift, 1, (1500, 2))
    return x, bend * np.sin(x[:, 0]) + random.normal(0, noise, len(x))


@pytest.mark.parametrize("kind", KINDS)
def test_each_generator_changes_what_its_name_says(kind):
    x, y = linear(0)
    new_x, new_y = apply_drift(x, y, kind)
    assert ks_2samp(x, new_x).statistic.max() > 0.3
    assert (ks_2samp(y, new_y).statistic > 0.3) == (kind != "virtual")
    assert (np.sqrt(np.mean((new_y - new_x @ (1 / np.geomspace(1, 100, 4))) ** 2)) > 0.6) == (kind == "total")


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("kind", [None, *KINDS])
def test_the_kinds_are_told_apart(kind, width):
    for seed in range(10):
        after = linear(100 + seed, width)
        assert detect_drift(linear(seed, width), apply_drift(*after, kind, seed=seed) if kind else after) == kind


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({}, None),
        ({"shift": (0, 2)}, "virtual"),
        ({"shift": (1.5, 0)}, "actual"),
        ({"bend": -1}, "total"),
        ({"noise": 0.5}, "total"),
    ],
)
def test_the_kinds_are_told_apart_under_a_curved_rule(change, kind):
    assert [detect_drift(curved(seed), curved(10 + seed, **change)) for seed in range(4)] == [kind] * 4


def test_constant_instances_have_not_drifted():
    assert detect_drift(*[(np.ones((50, 2)), np.zeros(50))] * 2) is None


def test_samples_that_cannot_be_compared_are_refused():
    with pytest.raises(InputError, match="same inputs"):
        detect_drift(linear(0, 2), linear(0, 3))
    with pytest.raises(InputError, match="no drift 'slow'"):
        apply_drift(*linear(0), "slow")
