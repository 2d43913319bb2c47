"""Does the load change over time? The two checks of Kim, Lee and Youn's Tables 1 and 2, on a sample of meters."""

import warnings
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_METERS = 16
_SPANS = (10, 36, 100, 1_000, 10_000)  # the paper's
_TESTS_PER_SPAN = 16
_FEWEST_READINGS = 100  # with less, the test is not worth the second that statsmodels takes to load
_FEWEST_DAYS = 7
_NOTABLE_FALL = 0.05


@dataclass(frozen=True)
class Similarity:
    """The cosine between a month's days and the same meter's average day in the first month (Eq. 1 and 2)."""

    month: str
    cosine: float


@dataclass(frozen=True)
class Stationarity:
    """The augmented Dickey-Fuller test on stretches of ``readings`` readings."""

    readings: int
    statistic: float  # the median; below the critical value means stationary
    critical_value: float  # at 5%
    stationary_share: float


@dataclass(frozen=True)
class Diagnostics:
    meters: int  # how many were sampled
    similarity: tuple[Similarity, ...]
    stationarity: tuple[Stationarity, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "sampled_meters": self.meters,
            "similarity": [asdict(month) for month in self.similarity],
            "stationarity": [asdict(span) for span in self.stationarity],
        }

    def sentences(self) -> list[str]:
        return [self._drift_sentence(), self._stationarity_sentence()]

    def _drift_sentence(self) -> str:
        if not self.similarity:
            return "Drift: not measured; that takes two months of readings, several a day."
        first, *later = self.similarity
        lowest = min(later, key=lambda month: month.cosine)
        verdict = "changes" if lowest.cosine < first.cosine - _NOTABLE_FALL else "holds"
        return (
            f"Drift: the shape of the day {verdict} from month to month. Likeness to the average day of {first.month} "
            f"is {first.cosine:.2f} in that month; the lowest since is {lowest.cosine:.2f}, in {lowest.month} "
            "(cosine similarity: 1 is the same shape, at any level)."
        )

    def _stationarity_sentence(self) -> str:
        if not self.stationarity:
            return f"Stationarity: not tested; that takes {_FEWEST_READINGS} readings that vary, with few gaps."
        longest = self.stationarity[-1]
        verdict = "keeps returning to its level" if longest.stationary_share >= 0.5 else "wanders from its level"
        others = ", ".join(f"{span.stationary_share:.0%} at {span.readings:,}" for span in self.stationarity)
        return (
            f"Stationarity: over {longest.readings:,} readings the load {verdict} (Dickey-Fuller statistic "
            f"{longest.statistic:.2f}; below {longest.critical_value:.2f} is stationary). "
            f"Stretches that pass, by length: {others}."
        )


def diagnose(readings: pl.DataFrame, interval: timedelta | None, timezone: str | None) -> Diagnostics:
    """Measure drift and stationarity in a ``meter, time, value`` table. What the data cannot show is left empty."""
    if interval is None or readings.is_empty():
        return Diagnostics(0, (), ())
    meters = readings["meter"].unique().sort()
    meters = meters.gather(_spread(len(meters), _METERS))
    sample = readings.filter(pl.col("meter").is_in(meters.implode())).sort("meter", "time")
    return Diagnostics(len(meters), _similarity(sample, interval, timezone), _stationarity(sample, interval))


def _spread(size: int, count: int) -> NDArray[np.int64]:
    """Up to ``count`` indexes, evenly spaced below ``size``."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(np.int64)


def _similarity(sample: pl.DataFrame, interval: timedelta, timezone: str | None) -> tuple[Similarity, ...]:
    per_day = timedelta(days=1) // interval
    if per_day < 2:
        return ()
    time, value, basis = pl.col("time"), pl.col("value"), pl.col("basis")
    if timezone and getattr(sample.schema["time"], "time_zone", None):
        time = time.dt.convert_time_zone(timezone)
    table = (
        sample.select("meter", "value", month=time.dt.date().dt.month_start(), day=time.dt.date(), clock=time.dt.time())
        .filter(pl.len().over("meter", "day") >= 0.9 * per_day)
        .filter(pl.col("day").n_unique().over("meter", "month") >= _FEWEST_DAYS)
    )
    # Meters join at different dates. The basis is the first month that has at least half of the fullest month's.
    present = table.group_by("month").agg(meters=pl.col("meter").n_unique())
    first = present.filter(2 * pl.col("meters") >= pl.col("meters").max())["month"].min()
    if first is None:
        return ()
    average_day = table.filter(pl.col("month") == first).group_by("meter", "clock").agg(basis=value.mean())
    months = (
        table.filter(pl.col("month") >= first)
        .join(average_day, on=["meter", "clock"])
        .group_by("meter", "month", "day")
        .agg(cosine=(value * basis).sum() / ((value**2).sum() * (basis**2).sum()).sqrt())
        .filter(pl.col("cosine").is_finite())
        .group_by("month")
        .agg(pl.col("cosine").mean().round(3))
        .sort("month")
    )
    found = tuple(Similarity(f"{month:%Y-%m}", cosine) for month, cosine in months.iter_rows())
    return found if len(found) > 1 else ()


def _stationarity(sample: pl.DataFrame, interval: timedelta) -> tuple[Stationarity, ...]:
    values = sample["value"].to_numpy()
    meter = sample["meter"].rle_id().to_numpy()
    slot = sample["time"].dt.epoch("s").to_numpy() / interval.total_seconds()
    changes = np.cumsum(np.diff(values, prepend=values[0]) != 0)

    def stretches(span: int) -> list[NDArray[np.float64]]:
        """Runs of one meter's readings that vary, with at most 5% missing."""
        first, last = slice(0, max(0, len(values) - span + 1)), slice(span - 1, None)
        whole = (meter[first] == meter[last]) & (slot[last] - slot[first] < 1.05 * span - 0.5)
        starts = np.flatnonzero(whole & (changes[last] - changes[first] >= 3))
        return [values[start : start + span] for start in starts[_spread(len(starts), _TESTS_PER_SPAN)]]

    found = {span: stretches(span) for span in _SPANS}
    if not found[_FEWEST_READINGS]:
        return ()
    return tuple(result for runs in found.values() if (result := _dickey_fuller(runs)))


def _dickey_fuller(runs: list[NDArray[np.float64]]) -> Stationarity | None:
    from statsmodels.tsa.stattools import adfuller

    # Searching for the best lag would cost a fit per lag, so it is the usual cube root of the length.
    with warnings.catch_warnings(action="ignore"):  # of exact fits, which are dropped below
        tests = [
            adfuller((run - run.mean()) / run.std(), int((len(run) - 1) ** (1 / 3)), autolag=None, result_object=True)
            for run in runs
            if 0 < run.std() < np.inf
        ]
    statistics = np.array([test.statistic for test in tests if abs(test.statistic) < 1e6])
    if not len(statistics):
        return None
    critical = float(tests[0].critical_values["5%"])
    share = float((statistics < critical).mean())
    return Stationarity(len(runs[0]), round(float(np.median(statistics)), 2), round(critical, 2), round(share, 2))
