import json

import numpy as np
import pytest

from metercast.compute import Absolute, Adam, Squared
from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import Architecture, Dense
from metercast.errors import InputError
from metercast.updates import Learner, UpdateSettings
from metercast.updates.settings import DAY

LINE = Architecture((4,), (Dense(1),))
SLOPES = np.float32([1, -2, 0.5, 0])
POLICIES = ["adaptive", "paper", "continuum", "best-effort", "fixed:64", "periodic:5d", "frozen:20d"]


def learner(policy="adaptive", rate=0.03, **settings):
    return Learner(
        CpuNetwork(LINE),
        (Squared(),),
        np.zeros(LINE.size, np.float32),
        adam=Adam(rate),
        batch=16,
        policy=policy,
        settings=UpdateSettings(**settings),
    )


def instances(day, count=100, slopes=SLOPES):
    random = np.random.default_rng(day)
    x = random.standard_normal((count, 4), np.float32)
    return x, x @ slopes + 0.3 * random.standard_normal(count, np.float32), np.arange(count, dtype=np.uint64) % 3


def feed(subject, days, count=100, slopes=SLOPES):
    for day in days:
        subject.offer(*instances(day, count, slopes), (day + 1) * DAY, DAY, count)
    return subject


def stored_bytes(subject):
    return sum(array.nbytes for array in subject.state()[1].values())


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_learns(policy):
    subject = feed(learner(policy), range(40))
    assert subject.weights[:4] == pytest.approx(SLOPES, abs=0.2)
    assert subject.summary().queue <= 500


@pytest.mark.parametrize("policy", POLICIES)
def test_saving_and_restoring_changes_nothing(policy):
    straight = feed(learner(policy, memory=100_000), range(13))
    values, arrays = straight.state()
    resumed = learner(policy, memory=100_000)
    resumed.restore(json.loads(json.dumps(values, allow_nan=False)), arrays)
    for subject in (straight, resumed):
        feed(subject, range(13, 45), slopes=-SLOPES)
    assert np.array_equal(straight.weights, resumed.weights)
    assert straight.summary() == resumed.summary()


def test_a_frozen_model_never_changes_and_keeps_no_instances():
    subject = feed(learner("frozen"), range(5))
    assert not subject.weights.any()
    assert (subject.summary().updates, subject.summary().trained_share) == (0, 0)
    assert stored_bytes(subject) == stored_bytes(learner("frozen"))


def test_a_calm_stream_trains_daily_in_proportion_to_its_size():
    for count in (10, 1_000):
        summary = feed(learner(), range(5), count).summary()
        assert (summary.updates, summary.samples, summary.trained_share) == (5, 5 * 2 * count, 1)


def test_served_weights_are_replaced_and_never_changed():
    subject = feed(learner(), range(3))
    served, before = subject.weights, subject.weights.copy()
    feed(subject, range(3, 6))
    assert np.array_equal(served, before)
    assert not np.array_equal(subject.weights, before)


def test_drift_is_recorded_gets_more_training_and_is_not_vetoed():
    subject = feed(learner(), range(30))
    assert subject.summary().drift_events == ()
    summary = feed(subject, range(30, 32), slopes=-SLOPES).summary()
    assert [event.start for event in summary.drift_events] == [32 * DAY]
    assert summary.last_epochs > 4
    assert summary.rollbacks == 0
    assert subject.weights[1] > 1


def test_an_update_mixes_every_new_instance_with_recent_and_old_ones():
    class Watched(CpuNetwork):
        def train(self, state, x, y, order, *rest):
            self.days = y[order]
            return super().train(state, x, y, order, *rest)

    network = Watched(LINE)
    subject = Learner(network, (Absolute(),), np.zeros(LINE.size, np.float32), adam=Adam(0), batch=16)
    for day in range(10_000, 10_300):  # each target tells its day, and the loss hardly moves
        x, _, owners = instances(day, 200)
        subject.offer(x, np.full(200, day, np.float32), owners, day * DAY, DAY, 200)
    ages = np.histogram(day - network.days, [0, 1, 30, 150, 300])[0]
    assert ages == pytest.approx([200, 110, 40, 50], abs=15)


@pytest.mark.parametrize("rate", [100.0, 1e38])
def test_a_diverged_update_is_rolled_back(rate):
    subject = feed(learner(rate=rate), range(3))
    assert subject.summary().rollbacks == 3
    assert not subject.weights.any()
    assert not any(subject.state()[1][name].any() for name in ("current", "second_moment"))


def test_instances_that_are_not_finite_are_left_out():
    x, y, owners = instances(0)
    x[3, 1], y[5], x[7, 0] = np.nan, np.inf, 1e38
    y[7] = -1e38
    subject = learner()
    subject.offer(x, y, owners, DAY, DAY, 100)
    assert (subject.summary().last_batch, subject.summary().rollbacks) == (97, 0)


def test_a_burst_of_100x_stays_inside_the_budget_and_the_queue():
    subject = feed(learner(memory=1_000_000, budget=0.003), range(10))
    feed(subject, [10], count=10_000)
    summary = feed(subject, range(11, 30)).summary()
    assert summary.max_queue <= 1_000_000 / 36 / 6
    assert summary.train_seconds <= 30 * 0.003
    assert (summary.queue, summary.last_batch) == (0, 100)
    assert stored_bytes(subject) < 1_001_000


def test_overload_trains_on_a_sample_and_says_so():
    subject = feed(learner(budget=0.001), range(12), count=5_000)  # θp·λ is five times the budget
    summary = subject.summary()
    assert summary.max_queue == 5_000
    assert summary.train_seconds == pytest.approx(12 * 0.001, rel=0.01)
    assert summary.trained_share == pytest.approx(summary.samples / 60_000, rel=0.01)
    assert subject.weights[:4] == pytest.approx(SLOPES, abs=0.2)


@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_lets_memory_grow(policy):
    subject = feed(learner(policy, memory=100_000, budget=0.001, epochs=1), range(60), count=2_000)
    assert stored_bytes(subject) < (1_001_000 if policy.startswith("periodic") else 101_000)


def test_one_bad_day_gets_no_extra_training():
    subject = feed(feed(learner(), range(30)), [30], slopes=50 * SLOPES)
    assert subject.summary().last_epochs < 2.5


def test_a_stream_that_stops_is_still_learned_and_then_costs_nothing():
    subject = feed(learner(), range(10))
    subject.offer(*instances(10, 5), 10 * DAY + 3_600, 3_600, 5)
    assert subject.summary().queue == 5
    assert subject.update(10.5 * DAY) is None
    assert subject.update(11 * DAY) > 0
    for day in (12, 100_000):
        subject.offer(*instances(day, 0), day * DAY, DAY, 0)
    assert (subject.summary().updates, subject.summary().queue) == (11, 0)
    assert feed(subject, range(100_000, 100_010)).summary().updates > 15


def test_a_stream_that_resumes_where_it_stopped_is_learned_at_once():
    subject = feed(learner(), range(3))
    subject.enqueue(*instances(3, 5), 3 * DAY + 60, 60, 5)
    assert subject.update(30 * DAY) > 0
    assert feed(subject, range(3, 6)).summary().updates == 7


def test_history_that_is_filled_in_later_is_learned_too():
    subject = feed(learner(), range(3))
    for day in range(5):
        subject.offer(*instances(day), 3 * DAY, DAY, 100)
    assert subject.summary().updates == 8


def test_room_does_not_grow_with_the_fleet_and_is_all_trained_on():
    subject = learner()
    room = subject.room(DAY)
    assert 7_500 < room <= 8_000
    for day in range(3):
        subject.offer(*instances(day, room), (day + 1) * DAY, DAY, arrived=100 * room)
    summary = subject.summary()
    assert (summary.updates, summary.trained_share) == (3, pytest.approx(0.01))


def test_a_small_fleet_keeps_a_small_replay():
    assert stored_bytes(feed(learner(), range(400), count=24)) < 130 * 24 * 36


def test_forgetting_a_meter_leaves_none_of_its_instances():
    subject = feed(learner(), range(5))
    subject.enqueue(*instances(5), 6 * DAY, DAY, 100)
    subject.forget(1)
    arrays = subject.state()[1]
    assert all(set(arrays[f"{region}.owners"]) == {0, 2} for region in ("queue", "recent", "old"))
    assert feed(subject, range(6, 20)).weights[:4] == pytest.approx(SLOPES, abs=0.2)


def test_a_batch_larger_than_the_queue_is_refused():
    with pytest.raises(InputError, match="never fill"):
        learner("fixed:10000000")
