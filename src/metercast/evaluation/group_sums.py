"""What happened to each group, added up from its meters."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.evaluation.metrics import METHODS, MODEL, Outcome
from metercast.models.groups import TOTAL


def with_total(groups: pl.DataFrame, meters: pl.Series) -> pl.DataFrame:
    """The `meter, group` pairs for `meters`, with the fleet total as one more group, in order of group."""
    everyone = pl.DataFrame({"meter": meters}).with_columns(group=pl.lit(TOTAL))
    listed = groups.select("meter", "group").join(everyone, on="meter", how="semi")
    return pl.concat([listed, everyone]).unique().sort("group", "meter")


class GroupSums:
    """A large group is seldom complete, so each interval is scored on the members that have a reading in it."""

    def __init__(self, groups: pl.DataFrame, meters: pl.Series, leads: int) -> None:
        pairs = with_total(groups, meters)
        self.names = pairs["group"].unique(maintain_order=True)
        self._groups = rows_of(pairs["group"], self.names)
        self._members = rows_of(pairs["meter"], meters)
        self._meters = len(meters)
        # Members with a reading, their readings, each method's forecast for them, and the model's for the others.
        self._sums = np.zeros((len(METHODS) + 3, len(self.names), leads))

    def add(self, outcome: Outcome) -> None:
        place = np.full(self._meters, -1)
        place[outcome.rows] = np.arange(len(outcome.rows))
        here = place[self._members] >= 0
        groups, firsts = np.unique(self._groups[here], return_index=True)
        read = ~np.isnan(outcome.actual)
        parts = np.stack([read, *np.where(read, [outcome.actual, *outcome.means], 0), outcome.means[0] * ~read])
        self._sums[:, groups] += np.add.reduceat(parts[:, place[self._members[here]]], firsts, axis=1)

    def take(self, rows: NDArray[np.int64], mean: NDArray[np.float64], quantiles: NDArray[np.float64]) -> Outcome:
        """The outcome of the groups' own forecast, given all that was added since the last one."""
        sums = self._sums[:, rows]
        self._sums[:] = 0
        means, unread = sums[2:-1], sums[-1]
        means[0] = mean - unread
        return Outcome(rows, np.where(sums[0] > 0, sums[1], np.nan), means, {MODEL: quantiles - unread})


def rows_of(names: pl.Series, among: pl.Series) -> NDArray[np.int64]:
    """Where each of `names` stands in the sorted `among`."""
    return among.search_sorted(names).to_numpy().astype(np.int64)
