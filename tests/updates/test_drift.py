import numpy as np
import pytest

from metercast.updates.drift import DriftMonitor


def watch(losses):
    monitor = DriftMonitor(period=1)
    for day, loss in enumerate(losses, start=1):
        monitor.observe(10 * loss, 10, day, 1)
    return monitor


def test_a_lasting_rise_is_one_event_with_its_times():
    (event,) = watch([1] * 30 + [3] * 6 + [1] * 10).events
    assert (event.start, event.end, event.peak) == (32, 38, pytest.approx(3))


def test_one_odd_day_is_not_drift():
    monitor = watch([1] * 30 + [10])
    assert (monitor.ratio, monitor.events) == (1, [])


def test_a_noisy_stream_raises_few_false_events():
    assert len(watch(np.random.default_rng(0).lognormal(0, 0.4, 1_000)).events) <= 2


def test_a_new_level_becomes_the_usual_one():
    monitor = watch([1] * 60 + [3] * 60)
    assert monitor.ratio == 1
    assert monitor.events[0].end is not None


def test_a_loss_of_zero_divides_nothing():
    assert watch([0] * 30 + [1] * 3).ratio == 1
