import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from metercast.errors import InputError
from metercast.updates import CostFit, CostModel, UpdateSettings
from metercast.updates.settings import DAY
from metercast.updates.solver import PaperObjective, algorithm_1, solve

PAPER = CostModel(0.0001, 0.09)
quick = settings(max_examples=200, deadline=None, derandomize=True)


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


@st.composite
def update_settings(draw):
    cost, share = CostModel(draw(powers(-6, -3)), draw(powers(-4, -1))), draw(powers(-2, 0))
    staleness = cost.seconds(1) / share * draw(powers(0.01, 3))
    return UpdateSettings(staleness, staleness * draw(powers(0, 2)), draw(powers(0, 1.5)), share * DAY, cost)


rates, losses = powers(-1, 4), powers(0, 3)


def cost_per_instance(batch, epochs, rate, loss, given):
    """The objective in `solve`'s docstring, written out."""
    per_sample, per_update = given.cost.per_sample, given.cost.per_update
    alpha, beta = per_update / (rate * given.staleness**2), per_sample * given.epochs**2
    return loss * (alpha * batch / rate + beta / epochs) + per_update / batch + per_sample * epochs


def share_used(batch, epochs, rate, given):
    return rate * (given.cost.per_sample * epochs + given.cost.per_update / batch)


@quick
@given(rates, losses, update_settings())
def test_the_choice_matches_a_brute_force_search(rate, loss, given):
    assume(rate * given.longest_wait >= 1)
    batch, epochs = np.meshgrid(np.geomspace(1, rate * given.longest_wait, 400), np.geomspace(1, 2_000, 400))
    allowed = share_used(batch, epochs, rate, given) <= given.share
    choice = solve(rate, loss, given)
    if not allowed.any():
        assert choice.epochs < 1
        return
    best = cost_per_instance(batch, epochs, rate, loss, given)[allowed].min()
    assert 0.9 * best <= cost_per_instance(rate * choice.wait, choice.epochs, rate, loss, given) <= best * (1 + 1e-9)


@quick
@given(powers(-4, 6), losses, update_settings())
def test_the_choice_stays_inside_its_constraints(rate, loss, given):
    wait, epochs = solve(rate, loss, given)
    assert 0 < wait <= given.longest_wait
    assert share_used(rate * wait, epochs, rate, given) <= given.share * (1 + 1e-9)
    one_pass_fits = share_used(rate * given.longest_wait, 1, rate, given) <= given.share
    assert epochs >= 1 - 1e-9 if one_pass_fits else 0 < epochs < 1


@quick
@given(rates, losses, powers(0, 2), update_settings())
def test_a_higher_loss_gets_more_training_no_later(rate, loss, factor, given):
    calm, drifting = solve(rate, loss, given), solve(rate, loss * factor, given)
    assert drifting.wait <= calm.wait * (1 + 1e-9)
    assert drifting.epochs >= calm.epochs * (1 - 1e-9)


def test_a_calm_stream_follows_the_settings_and_drift_buys_strictly_more():
    assert solve(0.01, 1, UpdateSettings()) == (DAY, 2)
    assert solve(0.01, 4, UpdateSettings()) == (DAY / 2, 4)


@quick
@given(powers(-1, 2), losses, powers(0, 2), powers(-1, 1))
def test_the_closed_form_batch_is_the_best_whole_number(rate, loss, epochs, staleness):
    objective = PaperObjective(rate, loss, UpdateSettings(staleness, staleness, budget=DAY, cost=PAPER))
    assert objective.best_batch(epochs) == 1 + objective(np.arange(1.0, 20_000), epochs).argmin()


def test_algorithm_1_waits_for_the_corrected_bound_then_takes_the_most_epochs():
    given = UpdateSettings(1, 1, budget=DAY, cost=PAPER)
    assert algorithm_1(340, 1, 0.09 / (1 - 0.034) - 1e-6, given) is None
    batch, epochs = algorithm_1(340, 1, 1.0, given)
    assert epochs == pytest.approx((1 - 0.09) / (0.0001 * 340))
    # The fault that `solve` removes: a higher loss only delays the update.
    later, same_epochs = algorithm_1(340, 9, 1.0, given)
    assert (later > batch, same_epochs) == (True, epochs)
    assert algorithm_1(10_000, 1, 1e9, given) is None


def test_the_cost_fit_sees_through_noise_and_follows_a_change():
    random, fit = np.random.default_rng(0), CostFit()
    for true in (PAPER, CostModel(0.0003, 0.02)):
        for samples in np.geomspace(10, 10_000, 8).astype(int).tolist() * 50:
            fit.observe(samples, true.seconds(samples) * random.uniform(0.9, 1.1))
        assert fit.model().per_sample == pytest.approx(true.per_sample, rel=0.1)
        assert fit.model().per_update == pytest.approx(true.per_update, rel=0.1)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"staleness": 0}, "staleness cannot be 0"),
        ({"staleness": math.nan}, "staleness cannot be nan"),
        ({"longest_wait": 60}, "no shorter than staleness"),
        ({"epochs": 0.5}, "trained on once"),
        ({"budget": 2 * DAY}, "whole core"),
        ({"budget": 1e-5}, "cannot pay for one update"),
        ({"replay": 1}, "share from 0"),
        ({"memory": 10}, "bytes"),
    ],
)
def test_impossible_settings_are_refused_with_the_reason(values, reason):
    with pytest.raises(InputError, match=reason):
        UpdateSettings(**values)


def test_a_free_update_is_refused():
    with pytest.raises(InputError, match="above 0"):
        CostModel(1e-6, 0)
