import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast.evaluation.diagnostics import diagnose

HOUR = timedelta(hours=1)


def table(values, meter="a", start=datetime(2024, 1, 1), interval=HOUR):
    times = pl.datetime_range(start, start + (len(values) - 1) * interval, interval, eager=True)
    return pl.DataFrame({"meter": meter, "time": times, "value": np.asarray(values, float)})


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_similarity_is_the_mean_cosine_to_the_first_months_average_day():
    days = np.random.default_rng(0).random((60, 24))
    days[31:, :12] = 0
    basis = days[:31].mean(axis=0)
    found = diagnose(table(days.ravel()), HOUR, None)
    expected = [np.mean([cosine(day, basis) for day in month]) for month in (days[:31], days[31:])]
    assert [month.month for month in found.similarity] == ["2024-01", "2024-02"]
    assert [month.cosine for month in found.similarity] == pytest.approx(expected, abs=1e-3)
    assert "day changes" in found.sentences()[0]


def test_a_clock_change_is_not_drift():
    readings = table(np.zeros(24 * 120), start=datetime(2024, 2, 1, tzinfo=UTC))
    at_seven = pl.col("time").dt.convert_time_zone("Europe/London").dt.hour() == 7
    found = diagnose(readings.with_columns(value=at_seven.cast(pl.Float64)), HOUR, "Europe/London")
    assert [month.cosine for month in found.similarity] == [1, 1, 1, 1]
    assert "day holds" in found.sentences()[0]


def test_noise_is_stationary_and_a_random_walk_is_not():
    noise = np.random.default_rng(1).normal(size=30_000)
    steady, walk = (diagnose(table(values), HOUR, None) for values in (noise, noise.cumsum()))
    assert [span.readings for span in steady.stationarity] == [10, 36, 100, 1_000, 10_000]
    assert steady.stationarity[-1].critical_value == -2.86  # as in the paper's Table 2
    assert steady.stationarity[-1].stationary_share == 1
    assert walk.stationarity[-1].stationary_share < 0.3
    assert "returning" in steady.sentences()[1]
    assert "wanders" in walk.sentences()[1]


@pytest.mark.parametrize(
    "readings",
    [
        table([1.0]).clear(),
        table([1.0]),
        table(np.arange(30) % 7),
        table(np.zeros(3_000)),
        table(np.random.default_rng(2).random(3_000)).gather_every(3),
    ],
    ids=["empty", "one", "short", "zeros", "gappy"],
)
def test_data_that_cannot_be_tested_says_so(readings):
    found = diagnose(readings, HOUR, None)
    assert (found.similarity, found.stationarity) == ((), ())
    assert all(" not " in sentence for sentence in found.sentences())


@pytest.mark.parametrize("values", [np.arange(3_000), np.arange(3_000) % 2, 1e300 * (np.arange(3_000) % 5)])
def test_exact_patterns_give_strict_json(values):
    found = diagnose(table(values), HOUR, None)
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["sampled_meters"] == 1


def test_a_large_fleet_is_sampled_whatever_its_order():
    random = np.random.default_rng(3)
    fleet = pl.concat(table(random.random(120), meter=f"m{number}") for number in range(100))
    found = diagnose(fleet, HOUR, None)
    assert found.meters == 16
    assert found == diagnose(fleet.reverse(), HOUR, None)
