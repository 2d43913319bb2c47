"""One node's share of the meters: its claim on each, and their profiles.

Of several claims on a meter, the lowest rank wins and then the first name, so nodes agree without asking each other.
"""

import json
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.fleet.roster import Roster, grown
from metercast.resilience.profiles import ABSENT, Profiles, layout
from metercast.resilience.wire import Arrays
from metercast.service.peers.messages import Entries, Terms

NO_CLAIM = np.iinfo(np.int64).max
Rows = NDArray[np.int64]


class Share:
    """The caller holds the cluster's lock."""

    def __init__(self) -> None:
        self.terms: Terms | None = None
        self.watermark: int | None = None
        self.roster = Roster()
        self.ranks = np.full(1, NO_CLAIM)  # and one more, which row -1 reads
        self.profiles: Profiles = np.zeros(0, layout(1))
        self.unsaved = False

    def claimed(self) -> Rows:
        return np.flatnonzero(self.ranks != NO_CLAIM)

    def ranks_of(self, meters: pl.Series) -> NDArray[np.int64]:
        return self.ranks[self.roster.find(meters)]

    def enrol(self, meters: pl.Series, terms: Terms) -> Rows:
        if self.terms is None or (self.terms.grid, self.terms.profiles) != (terms.grid, terms.profiles):
            self.profiles = np.zeros(0, layout(terms.grid.per_day))
        self.terms, self.unsaved, rows = terms, True, self.roster.enrol(meters)
        self.ranks = grown(self.ranks, len(self.roster) + 1, NO_CLAIM)
        self.profiles = grown(self.profiles, len(self.roster), 0)
        return rows

    def absorb(self, entries: Entries) -> Rows:
        """An entry without a profile keeps the one held, since a node that has just restarted may not have made it."""
        rows = self.enrol(entries.meters, entries.terms)
        given = (entries.profiles["age"] != ABSENT) | (entries.ranks == NO_CLAIM)
        self.ranks[rows], self.watermark = entries.ranks, entries.watermark
        self.profiles[rows[given]] = entries.profiles[given]
        return rows

    def entries(self, rows: Rows) -> Entries:
        assert self.terms is not None
        meters = self.roster.names.gather(rows)
        return Entries(self.terms, self.watermark, meters, self.ranks[rows], self.profiles[rows])

    def release(self, rows: Rows) -> None:
        self.ranks[rows], self.profiles[rows], self.unsaved = NO_CLAIM, 0, True

    def erase(self, meters: pl.Series) -> Rows:
        """Release the meters and drop their ids."""
        rows = self.roster.find(meters)
        if len(rows := rows[rows >= 0]):
            self.release(rows)
            self.roster.retire(rows)
        return rows

    def saved(self) -> Arrays:
        self.unsaved = False
        if self.terms is None:
            return {}
        values, arrays = self.entries(self.claimed()).parts()
        return arrays | {"values": np.frombuffer(json.dumps(values).encode(), np.uint8)}

    def restore(self, arrays: Arrays) -> None:
        if arrays:
            self.absorb(Entries.of(json.loads(arrays["values"].tobytes()), arrays))
            self.unsaved = False


class OwnShare(Share):
    """Also knows which entries have changed, and which profiles are due."""

    def __init__(self) -> None:
        super().__init__()
        self.version = 0
        self.versions = np.zeros(0, np.int64)
        self.until_due = np.zeros(0, np.int64)  # readings
        self.held = np.zeros(0, np.int64)  # readings, when each profile was made

    def enrol(self, meters: pl.Series, terms: Terms) -> Rows:
        if self.terms is not None and terms != self.terms:
            self.touch(self.claimed())
            self.until_due[:] = 0
        rows, count = super().enrol(meters, terms), len(self.roster)
        self.versions, self.until_due, self.held = (grown(each, count, 0) for each in self._counters())
        self.touch(rows)
        return rows

    def touch(self, rows: Rows) -> None:
        self.version, self.unsaved = self.version + 1, True
        self.versions[rows] = self.version

    def release(self, rows: Rows) -> None:
        super().release(rows)
        self.until_due[rows] = self.held[rows] = 0
        self.touch(rows)

    def erase(self, meters: pl.Series) -> Rows:
        rows = super().erase(meters)
        self.versions[rows] = 0
        return rows

    def saved(self) -> Arrays:
        arrays, rows = super().saved(), self.claimed()
        return arrays and arrays | {"until_due": self.until_due[rows], "held": self.held[rows]}

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        if arrays:
            self.until_due[:], self.held[:] = arrays["until_due"], arrays["held"]

    def _counters(self) -> tuple[NDArray[Any], ...]:
        return self.versions, self.until_due, self.held
