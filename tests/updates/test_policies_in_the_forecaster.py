import pytest

from metercast import Forecaster


@pytest.mark.parametrize(
    ("policy", "fewest", "most"),
    [
        ("adaptive", 12, 15),
        ("paper", 8, 15),
        ("continuum", 12, 15),
        ("best-effort", 12, 15),
        ("fixed:100", 30, 60),
        ("periodic:7d", 1, 2),
        ("frozen:5d", 3, 5),
        ("frozen", 0, 0),
    ],
)
def test_each_policy_sets_its_own_pace(fleet, policy, fewest, most):
    forecaster = Forecaster(policy=policy)
    forecaster.learn(fleet(days=16))
    assert fewest <= forecaster.updates.updates <= most
    assert forecaster.forecast("24h")["mean"].is_between(0, 3).all()
