from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from metercast import Forecaster
from metercast.models.cnn_lstm import fill_gaps

NAN = np.nan


def filled_one_by_one(row):
    """The rule in plain loops, with NumPy's own polynomial fit."""
    out, known = row.copy(), np.flatnonzero(~np.isnan(row)).tolist()
    for left, right in pairwise(known):
        if right - left - 1 <= 4:
            points = [left, right, *[at for at in (left - 1, right + 1) if at in known][:1]]
            curve = np.polyfit(points, row[points].astype(float), len(points) - 1)
            out[left + 1 : right] = np.polyval(curve, range(left + 1, right)).clip(*sorted(row[[left, right]]))
    return out


def test_gap_filling_matches_a_polynomial_fit():
    random = np.random.default_rng(0)
    windows = random.normal(size=(200, 36)).astype(np.float32)
    windows[random.random(windows.shape) < np.linspace(0, 1, 200)[:, None]] = NAN
    before = windows.copy()
    expected = np.array([filled_one_by_one(row) for row in windows])
    assert fill_gaps(windows) == pytest.approx(expected, abs=1e-4, nan_ok=True)
    assert np.array_equal(windows, before, equal_nan=True)


def test_a_spike_beside_a_gap_cannot_make_the_fill_overshoot():
    assert fill_gaps(np.float32([[9, 0.1, NAN, NAN, 0.2]]))[0, 2:4] == pytest.approx([0.1, 0.1])


@pytest.fixture(scope="module")
def trained(fleet):
    readings = fleet(days=41)
    forecaster = Forecaster(model="cnn-lstm")
    forecaster.learn(readings.filter(pl.col("time") < datetime(2024, 4, 13)).sample(fraction=0.97, seed=0))
    return forecaster, readings


def test_it_forecasts_a_day_ahead_by_feeding_itself(trained):
    forecaster, readings = trained
    scored = forecaster.forecast("24h").join(readings, on=["meter", "time"])
    assert len(scored) == 3 * 24
    assert (scored["mean"] - scored["value"]).abs().mean() < 0.2  # a flat forecast would miss by 0.64
    assert 0.6 < scored["value"].is_between(scored["p10"], scored["p90"]).mean() <= 1


def test_later_days_repeat_the_first(trained):
    means = trained[0].forecast("3d", meters=["a"])["mean"].to_numpy()
    assert np.array_equal(means[48:], means[:24])


def test_daily_readings_are_enough(fleet):
    forecaster = Forecaster(model="cnn-lstm")
    forecaster.learn(fleet(days=60, interval=timedelta(days=1)))
    assert forecaster.forecast("3d")["mean"].is_between(1.2, 2).all()
