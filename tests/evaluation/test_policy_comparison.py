from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from metercast.compute.cpu import CpuNetwork
from metercast.errors import InputError
from metercast.evaluation.policies.comparison import Experiment, choose_profile
from metercast.evaluation.policies.simulation import PAPER_COST, Contender, Profile
from metercast.evaluation.policies.stream import build_stream, choose_customers
from metercast.models.cnn_lstm import CnnLstm
from metercast.updates import CostModel

HOUR = timedelta(hours=1)


@pytest.fixture(scope="module")
def experiment(fleet):
    return Experiment(choose_customers(fleet(days=40), HOUR, 2, 1_000, 0), HOUR, Profile(PAPER_COST, 340), 0)


def test_filled_values_are_inputs_and_never_targets(fleet):
    readings = fleet(meters=("a",), days=20).with_row_index()
    readings = readings.filter(pl.col("index") != 100, ~pl.col("index").is_between(300, 320))
    (customer,) = choose_customers(readings, HOUR, 1, 1_000, 0)
    values = readings["value"].to_numpy()
    scaled = dict(zip(readings["index"], (values - values.min()) / np.ptp(values), strict=True))
    # A gap at either end of a window has one side outside it, and a long gap is never filled.
    targets = [slot for slot in scaled if slot >= 36 and slot not in (101, 136) and not 320 < slot <= 356]
    assert customer.y == pytest.approx([scaled[slot] for slot in targets])
    assert np.isfinite(customer.x).all()


def test_meters_that_cannot_be_used_are_passed_over(fleet, caplog):
    good = fleet(meters=("good",), days=20)
    bad = [good.with_columns(meter=pl.lit("flat"), value=1.0), good.with_columns(meter=pl.lit("short")).head(50)]
    assert [each.meter for each in choose_customers(pl.concat([*bad, good]), HOUR, 2, 1_000, 0)] == ["good"]
    assert "Using 1 of 2" in caplog.text
    with pytest.raises(InputError, match="longer history"):
        choose_customers(pl.concat(bad), HOUR, 2, 1_000, 0)


def test_scenarios_order_the_same_instances(experiment):
    first, second = experiment.customers
    sequential, interleaved = (build_stream([first, second], name, 340, 0) for name in ("sequential", "interleaved"))
    kept = len(sequential.y) // 2
    assert np.array_equal(sequential.y, np.concatenate([first.y[:kept], second.y[:kept]]))
    assert np.array_equal(interleaved.y, np.stack([first.y[:kept], second.y[:kept]], axis=1).ravel())
    assert np.array_equal(sequential.held_out_y, np.concatenate([first.y[kept:], second.y[kept:]]))
    gaps = np.diff(sequential.arrivals)
    assert (gaps.mean(), gaps.std()) == pytest.approx((1 / 340, 1 / 340), rel=0.1)


def test_an_update_is_charged_by_the_profile_and_served_only_once_it_ends(experiment):
    outcome = experiment.run("sequential", Contender("fixed:400", epochs=2))
    assert outcome.summary.updates == 4
    assert outcome.train_seconds == pytest.approx(4 * (0.09 + 0.0001 * 800))
    stream, model = build_stream(experiment.customers, "sequential", 340, 0), CnnLstm()
    untrained = CpuNetwork(model.architecture).predict(model.initial_weights(0), stream.x)[:, 0] - stream.y
    first_new = np.searchsorted(stream.arrivals, stream.arrivals[399] + 0.17)
    assert outcome.errors[:first_new] == pytest.approx(untrained[:first_new], abs=1e-5)
    assert abs(outcome.errors[first_new] - untrained[first_new]) > 1e-3


def test_the_stability_bound_keeps_the_queue_short(experiment):
    bounded, unbounded = (outcome.queue[:, 1] for outcome in experiment.overload().values())
    assert unbounded[len(unbounded) // 2 :].max() > 1.3 * unbounded[: len(unbounded) // 3].max()
    assert unbounded.max() > 1.5 * bounded.max()


def test_forecasts_flow_when_even_one_pass_is_too_much(experiment):
    costs = CostModel(per_sample=0.01, per_update=0.01)
    overloaded = Experiment(experiment.customers, HOUR, Profile(costs, 340), 0)
    outcome = overloaded.run("interleaved", Contender("adaptive", batch=32))
    assert len(outcome.errors) == len(build_stream(experiment.customers, "interleaved", 340, 0).y)
    assert outcome.summary.max_queue < 150
    affordable = (0.5 * 32 / 340 - 0.01) / 0.01  # samples in the time that 32 instances take to come
    assert outcome.summary.trained_share == pytest.approx(affordable / 32, rel=0.1)


def test_this_machines_profile_is_loaded_like_the_papers():
    cost, rate = choose_profile("machine", None)
    assert cost != PAPER_COST
    assert cost.per_sample * rate == pytest.approx(0.034)
