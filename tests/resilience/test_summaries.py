import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metercast import InputError
from metercast.resilience import STRATEGIES, Summary, mock, summarise, wire
from metercast.resilience.clusters import SMALLEST_CLUSTER, cluster

GENERATIVE = STRATEGIES[:-1]


def rule(x):
    return x.reshape(len(x), -1)[:, :3] @ [2, -1, 0.5]


def instances(count=2000, shape=(3,), seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(5, 2, (count, *shape))
    return x, rule(x) + random.normal(0, 0.3, count)


def sent(x, y, strategy, **options):
    return Summary.decode(summarise(x, y, strategy, model=rule, **options).encode())


@pytest.mark.parametrize("shape", [(3,), (40,), (6, 2)])
@pytest.mark.parametrize("strategy", GENERATIVE)
def test_a_summary_teaches_the_rule_of_its_instances(strategy, shape):
    x, y = sent(*instances(shape=shape), strategy, mixing=0.15).instances(np.random.default_rng(0))
    assert x.shape[1:] == shape
    assert 150 < len(y) <= 300
    assert np.sqrt(np.mean((y - rule(x)) ** 2)) < 0.4
    assert x.mean() == pytest.approx(5, abs=0.3)


def test_mixing_and_intensity_set_the_bytes():
    x, y = instances(20_000, (8,))
    sizes = [len(summarise(x, y, "ECG", mixing=a, intensity=n).encode()) for a, n in [(0.1, 2), (0.1, 20), (0.01, 20)]]
    assert sizes[0] > 4 * sizes[1] > 8 * sizes[2]


def test_ecg_restores_the_spread_that_centroids_lose():
    x, y = instances(shape=(12,))
    centroids, enhanced = (sent(x, y, name, mixing=mixing) for name, mixing in [("CG", 0.02), ("ECG", 0.2)])
    assert centroids.instances(np.random.default_rng(0))[0].std() < 1.5
    assert enhanced.instances(np.random.default_rng(0))[0].std() == pytest.approx(2, rel=0.1)


def test_targets_drawn_from_a_band_keep_its_mean_and_quantiles():
    drawn = mock.targets(np.tile(np.float32([1.5, 0.2, 1, 3]), (200_000, 1)), 0, np.random.default_rng(0))
    assert [drawn.mean(), *np.quantile(drawn, [0.1, 0.5, 0.9])] == pytest.approx([1.5, 0.2, 1, 3], abs=0.04)


def test_copied_weights_arrive_to_eight_bits():
    weights = np.random.default_rng(0).normal(size=10_001).astype(np.float32)
    message = Summary.of_weights(weights).encode()
    assert len(message) < 1.1 * len(weights)
    assert np.abs(Summary.decode(message).weights - weights).max() < np.ptp(weights) / 500


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(5, 1500), st.integers(1, 4), st.integers(1, 600))
def test_no_cluster_is_small(points, width, wanted):
    random = np.random.default_rng(points)
    sizes = np.bincount(cluster(random.standard_cauchy((points, width)), wanted, random))
    assert sizes.min() >= SMALLEST_CLUSTER
    assert len(sizes) <= wanted


@pytest.mark.parametrize("strategy", GENERATIVE)
def test_only_a_sample_discloses_an_instance_even_an_odd_and_repeated_one(strategy):
    x, y = instances(200, (6,))
    x[:20], y[:20] = 500, 900
    points = np.column_stack([x, y])
    shown = np.column_stack(sent(x, y, strategy, mixing=1, intensity=1).instances(np.random.default_rng(0)))
    nearest = np.abs(shown[:, None] - points).max(axis=2).min()
    assert (nearest < 0.05) == (strategy == "GS")


@pytest.mark.parametrize("strategy", GENERATIVE)
def test_classes_stay_apart_and_keep_their_names(strategy):
    def name(x):
        return np.where(x[:, 0] > 5, "high", "low")

    x, _ = instances()
    summary = Summary.decode(summarise(x, name(x), strategy, model=name, labels=True).encode())
    x, y = summary.instances(np.random.default_rng(0))
    assert set(y) == {"high", "low"}
    assert np.mean(y == name(x)) > 0.85


def test_instances_that_are_not_finite_are_left_out():
    x, y = instances()
    x[0, 0], y[1] = np.nan, np.inf
    assert summarise(x, y).encode() == summarise(x[2:], y[2:]).encode()


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((np.ones((50, 2)), np.ones(50)), {}, "1 distinct"),
        ((*instances(), "XY"), {}, "no strategy"),
        ((*instances(), "MD"), {}, "give model="),
        (instances(), {"mixing": 0}, "mixing is 0"),
        ((np.ones((5, 2)), np.ones(4)), {}, "not instances"),
        (([], []), {}, "not instances"),
    ],
)
def test_what_cannot_be_summarised_is_refused(arguments, options, cause):
    with pytest.raises(InputError, match=cause):
        summarise(*arguments, **options)


def altered(values=(), **arrays):
    old_values, old_arrays = wire.unpack(summarise(*instances()).encode())
    return wire.pack(old_values | dict(values), old_arrays | arrays)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (lambda: b"", "not from metercast"),
        (lambda: b"\x80\x04" + bytes(40), "not from metercast"),
        (lambda: altered()[:-9], "cut short"),
        (lambda: altered() + b"!", "runs on"),
        (lambda: b"MCST\x02" + altered()[5:], "version 2"),
        (lambda: struct.pack("<4sHI", b"MCST", 1, 2) + zlib.compress(bytes(wire.LARGEST + 1), 1), "over the limit"),
        (lambda: altered(noise=np.full((4, 4), np.nan, np.float32)), "not finite"),
        (lambda: altered(**{"x.range": np.full((2, 3), 3e38, np.float32)}), "too large"),
        (lambda: altered(noise=np.zeros((3, 3), np.float32)), "not a whole summary"),
        (lambda: altered({"intensity": 10**9}), "not a whole summary"),
        (lambda: altered({"shape": [3.0]}), "not a whole summary"),
        (lambda: altered({"strategy": ["GS"]}), "not a whole summary"),
        (lambda: altered({"extra": 1}), "not a whole summary"),
    ],
)
def test_a_bad_message_is_refused(message, cause):
    with pytest.raises(InputError, match=cause):
        Summary.decode(message())


def test_damage_to_any_byte_is_noticed():
    message = summarise(*instances(200)).encode()
    for position in range(len(message)):
        with pytest.raises(InputError):
            Summary.decode(message[:position] + bytes([message[position] ^ 1]) + message[position + 1 :])
