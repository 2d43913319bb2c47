"""The backtest against scores worked out one interval at a time."""

import math
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast import Forecaster, InputError
from metercast.evaluation.backtest import backtest

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
FIRST = datetime(2024, 3, 4)


def replay(readings, forecaster=None, **options):
    tables = defaultdict(list)
    result = backtest(readings, forecaster, on_forecast=lambda table: tables[table.columns[0]].append(table), **options)
    return result, *map(pl.concat, tables.values())


def ragged(fleet):
    """Meters with gaps, one that joins late and one that leaves early."""
    readings = fleet(["007", "late", "left", "z"], days=15).sample(fraction=0.85, seed=1, shuffle=True)
    late = (pl.col("meter") == "late") & (pl.col("time") < FIRST + 11 * DAY)
    left = (pl.col("meter") == "left") & (pl.col("time") > FIRST + 2 * DAY) & (pl.col("time") < FIRST + 13 * DAY)
    return readings.filter(~late & ~left)


def plain_forecasts(series, time, known, levels):
    """Each baseline's value, and the 7-day mean's quantiles, from the readings stamped before `known`."""
    latest = series[max(stamp for stamp in series if stamp < known)]
    days = [stamp for back in range(1, 30) if (stamp := time - back * DAY) < known][:7]
    week = next(stamp for back in range(1, 5) if (stamp := time - 7 * back * DAY) < known)
    seen = sorted(series[stamp] for stamp in days if stamp in series) or [latest]
    mean = sum(seen) / len(seen)
    values = {
        "persistence": latest,
        "yesterday": series.get(days[0], mean),
        "last_week": series.get(week, mean),
        "mean_7d": mean,
    }
    return values, [seen[min(max(round(level * (len(seen) + 1)), 1), len(seen)) - 1] for level in levels]


def losses(actual, mean, quantiles, levels):
    pairs = zip(levels, quantiles or [mean] * len(levels), strict=True)
    return {
        "mae": abs(actual - mean),
        "rmse": (actual - mean) ** 2,
        "pinball": np.mean([max(level * (actual - value), (level - 1) * (actual - value)) for level, value in pairs]),
        "coverage": float(quantiles[0] <= actual <= quantiles[-1]) if quantiles else None,
    }


def by_meter(readings):
    return {meter: dict(part.select("time", "value").iter_rows()) for (meter,), part in readings.group_by("meter")}


def assert_scores(table, rows, *keys):
    expected = (
        pl.DataFrame(rows)
        .group_by(*keys, "method")
        .agg(pl.mean("mae", "pinball", "coverage"), pl.mean("rmse").sqrt(), intervals=pl.len())
    )
    assert len(table) == len(expected)
    for row in expected.iter_rows(named=True):
        found = table.filter(**{key: row.pop(key) for key in (*keys, "method")}).row(0, named=True)
        ours, theirs = (np.array([each[name] for name in row], float) for each in (found, row))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("horizon", "every", "delay", "levels"),
    [(24, 24, 0, (0.1, 0.5, 0.9)), (60, 19, 30, (0.05, 0.3, 0.75)), (168, 50, 0, (0.2, 0.8))],
)
def test_scores_match_brute_force(fleet, horizon, every, delay, levels):
    readings = ragged(fleet)
    lengths = {"horizon": horizon * HOUR, "every": every * HOUR, "delay": delay * HOUR}
    result, forecasts = replay(readings, start=FIRST + 5 * DAY, quantiles=levels, **lengths)

    series, rows = by_meter(readings), []
    for meter, issued, time, mean, *quantiles in forecasts.iter_rows():
        if time in series[meter]:
            values, band = plain_forecasts(series[meter], time, issued - delay * HOUR, levels)
            keys = {"meter": meter, "issued": issued, "lead_minutes": (time - issued) // timedelta(minutes=1)}
            for method, value in {"metercast": mean, **values}.items():
                given = {"metercast": quantiles, "mean_7d": band}.get(method)
                rows.append({**keys, "method": method, **losses(series[meter][time], value, given, levels)})

    scores = result.meters.scores
    assert_scores(scores.overall(), rows)
    assert_scores(scores.by_series(), rows, "meter")
    assert_scores(scores.by_lead(), rows, "lead_minutes")
    assert_scores(scores.by_issue(), rows, "issued")
    rmse = scores.by_series().pivot("method", index="meter", values="rmse")
    typical = math.prod(rmse["metercast"] / rmse["mean_7d"]) ** (1 / len(rmse))
    assert scores.overall()["relative_rmse"][0] == pytest.approx(typical)


def test_groups_are_scored_on_the_members_that_have_a_reading(fleet, monkeypatch):
    monkeypatch.setattr("metercast.evaluation.backtest._ROWS_AT_ONCE", 50)
    readings, levels = ragged(fleet), (0.1, 0.5, 0.9)
    members = {"north": ["007", "late"], "south": ["left", "007"], "total": ["007", "late", "left", "z"]}
    groups = pl.DataFrame(
        {"meter": ["007", "late", "left", "007", "absent"], "group": [*["north"] * 2, *["south"] * 3]}
    )
    result, meters, totals = replay(readings, start=FIRST + 9 * DAY, groups=groups)

    series, rows = by_meter(readings), []
    means = {(meter, time): mean for meter, time, mean in meters.select("meter", "time", "mean").iter_rows()}
    for group, issued, time, mean, *quantiles in totals.iter_rows():
        forecast = [meter for meter in members[group] if (meter, time) in means]
        read = [meter for meter in forecast if time in series[meter]]
        if read:
            actual = sum(series[meter][time] for meter in read)
            unread = sum(means[meter, time] for meter in forecast if meter not in read)
            rows.append({"group": group, "method": "metercast", **losses(actual + unread, mean, quantiles, levels)})
            plain = [plain_forecasts(series[meter], time, issued, levels)[0] for meter in read]
            for method in plain[0]:
                value = sum(each[method] for each in plain)
                rows.append({"group": group, "method": method, **losses(actual, value, None, levels)})
    assert_scores(result.groups.scores.by_series(), rows, "group")


def test_every_meter_seen_so_far_is_forecast_at_each_issue(fleet):
    readings = ragged(fleet)
    _, forecasts = replay(readings, start=FIRST + 9 * DAY, every="17h", horizon="3h")
    firsts = dict(readings.group_by("meter").agg(pl.min("time")).iter_rows())
    issues = [FIRST + 9 * DAY + 17 * HOUR * count for count in range(9)]
    expected = [
        (meter, issued, issued + lead * HOUR)
        for issued in issues
        for meter in sorted(firsts)
        for lead in range(3)
        if firsts[meter] < issued
    ]
    assert forecasts.select("meter", "issued", "time").rows() == expected


@pytest.mark.parametrize("delay", [0, 24])
def test_readings_not_yet_delivered_change_no_forecast(fleet, delay):
    readings, issued = fleet(days=12), FIRST + 9 * DAY
    hidden = pl.col("time") >= issued - delay * HOUR
    distorted = readings.with_columns(value=pl.when(hidden).then(pl.col("value") * 9 + 1).otherwise("value"))
    honest, other = (replay(table, start=FIRST + 7 * DAY, delay=delay * HOUR)[1] for table in (readings, distorted))
    assert honest.filter(pl.col("issued") <= issued).equals(other.filter(pl.col("issued") <= issued))
    assert not honest.filter(issued=issued + DAY).equals(other.filter(issued=issued + DAY))


def test_a_backtest_forecasts_what_a_live_forecaster_would(fleet):
    readings, issued = fleet(days=10), FIRST + 9 * DAY
    live = Forecaster("1h")
    live.learn(readings.filter(pl.col("time") < issued))
    assert replay(readings)[1].filter(issued=issued).equals(live.forecast("24h"))


def test_bad_rows_are_set_aside_and_change_nothing(fleet, caplog):
    readings = fleet(days=10)
    stamps = [datetime(1970, 1, 1), datetime(2099, 1, 1), FIRST + timedelta(days=8, minutes=7), FIRST + 8 * DAY]
    bad = pl.DataFrame({"meter": "a", "time": stamps, "value": [1.0, 1.0, 1.0, math.inf]})
    clean, dirty = replay(readings), replay(pl.concat([readings, bad]))
    assert dirty[1].equals(clean[1])
    assert dirty[0].meters.scores.overall().equals(clean[0].meters.scores.overall())
    assert re.search("2 stamped far .*; 1 not at the start .*; 1 without a", caplog.text)


def test_a_long_empty_span_is_passed_over(fleet):
    later = FIRST + 3000 * DAY
    result, _ = replay(pl.concat([fleet(days=10), fleet(days=10, first=later)]), start=FIRST + 8 * DAY)
    days = [*(FIRST + day * DAY for day in range(8, 17)), *(later + day * DAY for day in range(10))]
    assert result.issued.to_list() == days


@pytest.mark.parametrize(("days", "start"), [(70, datetime(2024, 3, 31, 22)), (9, datetime(2024, 3, 8, 23))])
def test_the_default_start_is_a_local_midnight_after_a_warm_up(fleet, days, start):
    readings = fleet(["a"], days=days, first=datetime(2024, 3, 3, 9, tzinfo=UTC) + (days == 9) * DAY)
    result, _ = replay(readings, Forecaster("1h", "Europe/Paris"), every="30d")
    assert result.issued[0] == start.replace(tzinfo=UTC)


def test_daily_readings_are_scored_across_a_clock_change(fleet):
    readings = fleet(["a"], days=40, interval=DAY)
    result, forecasts = replay(readings, Forecaster("1d", "Europe/London"), start="2024-03-25")
    assert set(forecasts["time"].dt.convert_time_zone("Europe/London").dt.hour()) == {0}
    assert result.meters.scores.overall()["intervals"][0] == 19


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": "90m"}, "multiple of 1h"),
        ({"every": "0h"}, "multiple of 1h"),
        ({"delay": -HOUR}, "negative delay"),
        ({"delay": "30d"}, "no forecast can be scored"),
        ({"start": "2030-01-01"}, "2024-03-04T00:00:00 to 2024-03-07T00:00:00"),
        ({"start": "2024-03-05T10:20"}, "such as 2024-03-05T11:00"),
        ({"start": "2024-03-05T00:00Z"}, "readings have no zone"),
        ({"horizon": "0h"}, "horizon"),
    ],
)
def test_impossible_schedules_are_refused(fleet, options, cause):
    with pytest.raises(InputError, match=cause):
        backtest(fleet(days=3), **options)


def test_a_forecaster_that_has_learned_is_refused(fleet):
    forecaster = Forecaster("1h")
    forecaster.learn(fleet(days=3))
    with pytest.raises(InputError, match="learned already"):
        backtest(fleet(days=3), forecaster)
