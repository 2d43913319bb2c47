import numpy as np
import pytest

from metercast.errors import InputError
from metercast.updates import CostModel, UpdateSettings, parse_policy
from metercast.updates.policies import Continuum, Fixed, Frozen, Periodic, Situation
from metercast.updates.settings import DAY

SETTINGS = UpdateSettings(1, 3, epochs=2, budget=DAY, cost=CostModel(0.0001, 0.09))


def test_names_and_parameters():
    assert parse_policy(" Fixed : 64 ") == Fixed(64)
    assert parse_policy("periodic:12h") == Periodic(DAY / 2)
    assert parse_policy("continuum:2.5") == Continuum(2.5)
    assert parse_policy("frozen") == Frozen(0)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("weekly", "choose one of adaptive, paper"),
        ("adaptive:3", "write just adaptive"),
        ("fixed:0", "fixed:256"),
        ("fixed:1.5", "fixed:256"),
        ("fixed:", "fixed:256"),
        ("periodic:7", "periodic:7d"),
        ("continuum:nan", "continuum:100"),
    ],
)
def test_a_bad_name_gets_the_fix(text, fix):
    with pytest.raises(InputError, match=fix):
        parse_policy(text)


def continuum_cost(batches, weight):
    """Weighted training time plus total waiting, for (start, arrivals) batches run one after another."""
    total = free = 0
    for start, arrivals in batches:
        seconds = SETTINGS.cost.seconds(len(arrivals) * SETTINGS.epochs)
        free = max(start, free) + seconds
        total += weight * seconds + sum(free - arrival for arrival in arrivals)
    return total


@pytest.mark.parametrize("weight", [0.1, 5, 40])
def test_continuum_trains_when_a_split_would_have_paid(weight):
    arrivals = np.random.default_rng(0).exponential(1 / 340, 160).cumsum()
    decisions = set()
    for queued in range(2, 160, 6):
        waiting, now = arrivals[:queued], arrivals[queued - 1]
        split = min(
            continuum_cost([(waiting[k - 1], waiting[:k]), (now, waiting[k:])], weight) for k in range(1, queued)
        )
        due = continuum_cost([(now, waiting)], weight) - split > weight * 0.09
        assert (Continuum(weight).plan(Situation(now, waiting, 340, 1, now), SETTINGS) is not None) == due
        decisions.add(due)
    assert decisions == {True, False}
