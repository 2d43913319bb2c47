"""Forecasts for feeders and the fleet total: means add up, and the intervals are calibrated for each group."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.fleet.roster import Roster
from metercast.models.calibration import Calibration, Rates
from metercast.models.model import HIGH, LOW, MEAN, MEDIAN, Bands
from metercast.readings.frames import as_ids

TOTAL = "total"
_RATES = Rates(shared=0.1, own=0.5, limit=4.0)
_CORRELATION = 0.02  # a first guess at how much members' errors have in common; calibration takes it from there
_COUNT, _MEAN, _WIDTH, _VARIANCE, _SKEW, _FLOOR, _CEILING, _TARGET, _SUMS = range(9)


class Membership(NamedTuple):
    """The groups of meter row `r` are `groups[starts[r] : starts[r + 1]]`."""

    starts: NDArray[np.int64]
    groups: NDArray[np.int64]


class Groups:
    def __init__(self, table: pl.DataFrame) -> None:
        """`table` has `meter` and `group`. One more group, the total, holds every meter."""
        self.table = table
        self.names = pl.concat([table["group"], pl.Series([TOTAL])]).unique().sort().rename("group")
        self.calibration = Calibration(_RATES)
        self.calibration.reserve(len(self.names))

    @classmethod
    def of(cls, table: pl.DataFrame, earlier: "Groups | None") -> Self:
        """The groups of a user's table. One whose name is among `earlier` keeps its calibration."""
        if table.is_empty():
            table = pl.DataFrame(schema=["meter", "group"])
        if not {"meter", "group"} <= set(table.columns):
            raise InputError(f"the groups table has {', '.join(table.columns)}; give it `meter` and `group` columns")
        members = pl.DataFrame([as_ids(table["meter"]), as_ids(table["group"])])
        groups = cls(members.drop_nulls().unique().sort("meter", "group"))
        if TOTAL in groups.table["group"]:
            raise InputError(f"a group is named {TOTAL!r}, which is kept for the whole fleet; rename it")
        if earlier is not None:
            _, new, old = np.intersect1d(groups.names.to_numpy(), earlier.names.to_numpy(), return_indices=True)
            groups.calibration.shared = earlier.calibration.shared
            groups.calibration.own[new] = earlier.calibration.own[old]
        return groups

    def membership(self, roster: Roster) -> Membership:
        rows = roster.find(self.table["meter"])
        meters = len(roster)  # read once, since another thread may be enrolling more
        groups = self.names.search_sorted(self.table["group"]).to_numpy().astype(np.int64)
        rows = np.concatenate([rows, np.arange(meters)])
        groups = np.concatenate([groups, np.full(meters, self.names.search_sorted(TOTAL))])
        order = np.argsort(rows, kind="stable")
        return Membership(np.searchsorted(rows[order], np.arange(meters + 1)), groups[order])


class GroupSums:
    """Adds up members' forecasts by group and lead."""

    def __init__(self, groups: int, leads: int, membership: Membership) -> None:
        self._sums = np.zeros((groups, leads, _SUMS))
        self._membership = membership

    def add(self, rows: NDArray[np.int64], values: Floats, bands: Bands, targets: Floats) -> None:
        """Add meters `rows`, whose calibrated band is `values`. Leads with a NaN target are left out."""
        _add(self._sums, *self._membership, rows, values, bands.floor, bands.ceiling, targets)

    def bands(self) -> tuple[NDArray[np.bool_], Bands, Floats]:
        """Which (group, lead) cells have members, and those cells' bands and targets."""
        present = self._sums[..., _COUNT] > 0
        sums = self._sums[present].T
        half = np.sqrt((1 - _CORRELATION) * sums[_VARIANCE] + _CORRELATION * sums[_WIDTH] ** 2) / 2
        # Third moments add and variances add, so a sum's median is nearer its mean than its members' are.
        median = sums[_MEAN] + np.clip(sums[_SKEW] / np.maximum(sums[_VARIANCE], 1e-300), -half, half)
        values = np.stack([sums[_MEAN], median - half, median, median + half], axis=1)
        arrays = (array.astype(np.float32) for array in (values, sums[_FLOOR], sums[_CEILING]))
        return present, Bands(*arrays), sums[_TARGET].astype(np.float32)


@kernel
def _add(
    sums: NDArray[np.float64],
    starts: NDArray[np.int64],
    groups: NDArray[np.int64],
    rows: NDArray[np.int64],
    values: Floats,
    floor: Floats,
    ceiling: Floats,
    targets: Floats,
) -> None:
    leads = sums.shape[1]
    for member, row in enumerate(rows):
        for group in groups[starts[row] : starts[row + 1]]:
            for lead in range(leads):
                i, cell = member * leads + lead, sums[group, lead]
                if targets[i] == targets[i]:
                    width = np.float64(values[HIGH, i] - values[LOW, i])
                    cell[_COUNT] += 1
                    cell[_MEAN] += values[MEAN, i]
                    cell[_WIDTH] += width
                    cell[_VARIANCE] += width * width
                    cell[_SKEW] += width * width * (values[MEDIAN, i] - values[MEAN, i])
                    cell[_FLOOR] += floor[i]
                    cell[_CEILING] += ceiling[i]
                    cell[_TARGET] += targets[i]
