"""Running sums of errors, from which come the scores overall, by lead, by series and by issue."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.evaluation.baselines import BASELINES

MODEL = "metercast"
METHODS = (MODEL, *BASELINES)
REFERENCE = "mean_7d"

_Floats = NDArray[np.floating[Any]]
_TERMS = _COUNT, _ABSOLUTE, _SQUARED, _PINBALL, _BANDED, _INSIDE = range(6)


class Outcome(NamedTuple):
    """One issue's forecasts for some series, beside what happened."""

    rows: NDArray[np.int64]
    actual: _Floats  # (series, lead), NaN where there is no reading
    means: _Floats  # (method, series, lead)
    quantiles: Mapping[str, _Floats]  # (level, series, lead), for the methods that give them


class Scores:
    """Each table has a row for each method, with `intervals, mae, rmse, pinball, coverage`.

    Coverage is the share of readings from the lowest quantile to the highest. A method with no quantiles
    has none, and its pinball loss takes its one value for every level.
    """

    def __init__(self, names: pl.Series, lead_minutes: NDArray[np.int64], issued: pl.Series, levels: _Floats) -> None:
        self._names, self._lead_minutes, self._issued, self._levels = names, lead_minutes, issued, levels
        self._by_series, self._by_lead, self._by_issue = (
            np.zeros((len(_TERMS), len(METHODS), len(keys))) for keys in (names, lead_minutes, issued)
        )

    def add(self, issue: int, outcome: Outcome) -> None:
        """Count an outcome of the `issue`-th forecast."""
        terms = self._terms(outcome)
        by_lead = terms.sum(axis=2)
        self._by_series[:, :, outcome.rows] += terms.sum(axis=3)
        self._by_lead += by_lead
        self._by_issue[:, :, issue] += by_lead.sum(axis=2)

    def _terms(self, outcome: Outcome) -> NDArray[np.float64]:
        actual, levels = outcome.actual.astype(np.float64), self._levels
        scored = ~np.isnan(actual)
        miss = np.where(scored, actual - outcome.means, 0)
        terms = np.zeros((len(_TERMS), *miss.shape))
        terms[_COUNT] = scored
        np.abs(miss, out=terms[_ABSOLUTE])
        np.square(miss, out=terms[_SQUARED])
        terms[_PINBALL] = levels.mean() * miss - np.minimum(miss, 0)
        for name, quantiles in outcome.quantiles.items():
            method = METHODS.index(name)
            miss = np.where(scored, actual - quantiles, 0)
            terms[_PINBALL, method] = (levels[:, None, None] * miss - np.minimum(miss, 0)).mean(axis=0)
            if len(levels) > 1:
                terms[_BANDED, method] = scored
                terms[_INSIDE, method] = scored & (miss[0] >= 0) & (miss[-1] <= 0)
        return terms

    def overall(self) -> pl.DataFrame:
        """With `relative_rmse`, the geometric mean over series, so that large ones count no more than small."""
        ratios = self._relative_rmse()
        ratios = ratios[:, ~np.isnan(ratios[0])]
        # One series forecast without error would otherwise take the whole mean to zero.
        typical = np.exp(_ratio(np.log(ratios.clip(0.01, 100)).sum(axis=1), ratios.shape[1]))
        return _table(self._by_lead.sum(axis=2, keepdims=True), None, relative_rmse=typical[:, None])

    def by_series(self) -> pl.DataFrame:
        """For each meter or group, with `relative_rmse`: its RMSE over that of the 7-day mean."""
        return _table(self._by_series, self._names, relative_rmse=self._relative_rmse())

    def by_lead(self, starts: Sequence[int] | None = None) -> pl.DataFrame:
        """For each `lead_minutes` (time less issued), or pooled from each of the minutes `starts` to the next."""
        firsts = np.unique(self._lead_minutes.searchsorted(self._lead_minutes if starts is None else starts))
        firsts = firsts[firsts < len(self._lead_minutes)]
        return _pooled(self._by_lead, pl.Series("lead_minutes", self._lead_minutes), firsts)

    def by_issue(self, pool: int = 1) -> pl.DataFrame:
        """For each time `issued`, or for each run of `pool` of them."""
        return _pooled(self._by_issue, self._issued, np.arange(0, len(self._issued), pool))

    def _relative_rmse(self) -> NDArray[np.float64]:
        squared = self._by_series[_SQUARED]
        return np.sqrt(_ratio(squared, squared[METHODS.index(REFERENCE)]))


def _ratio(above: NDArray[np.float64], below: NDArray[np.float64] | int) -> NDArray[np.float64]:
    ratio = np.full(above.shape, np.nan)
    np.divide(above, below, out=ratio, where=np.greater(below, 0))
    return ratio


def _pooled(sums: NDArray[np.float64], keys: pl.Series, firsts: NDArray[np.intp]) -> pl.DataFrame:
    return _table(np.add.reduceat(sums, firsts, axis=2), keys.gather(firsts))


def _table(sums: NDArray[np.float64], keys: pl.Series | None, **more: NDArray[np.float64]) -> pl.DataFrame:
    """Sums as (term, method, key) to one row for each key and method, less those with nothing scored."""
    count = sums[_COUNT]
    figures = {
        "intervals": count.astype(np.int64),
        "mae": _ratio(sums[_ABSOLUTE], count),
        "rmse": np.sqrt(_ratio(sums[_SQUARED], count)),
        "pinball": _ratio(sums[_PINBALL], count),
        "coverage": _ratio(sums[_INSIDE], sums[_BANDED]),
        **more,
    }
    key, method = np.divmod(np.arange(count.size), len(METHODS))
    labels = [*([] if keys is None else [keys.gather(key)]), pl.Series("method", METHODS).gather(method)]
    columns = [pl.Series(name, values.T.ravel(), nan_to_null=True) for name, values in figures.items()]
    return pl.DataFrame([*labels, *columns]).filter(pl.col("intervals") > 0)
