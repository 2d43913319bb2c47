"""When a node received its latest readings, so that one handed back later cannot undo a newer correction."""

from collections import deque
from pathlib import Path

import polars as pl

from metercast.service.peers.spool import Spool

MOST_ROWS = 2_000_000
_SETTLED = 5_000_000  # microseconds after which nothing older can be on its way, while no peer is absent
_SMALL = 4096
_KEY = ["meter", "time"]


class Ledger:
    """Used by the node's writer alone. It reaches the disk only while readings may be waiting somewhere else."""

    def __init__(self, folder: Path) -> None:
        self._spool = Spool(folder)
        self._tables: deque[tuple[int, pl.DataFrame]] = deque()  # each with its newest `received`
        self._rows = 0
        for table in self._spool:
            self._keep(table)

    def note(self, readings: pl.DataFrame, now: int, settled: bool) -> None:
        """Record the `meter, time, received` of readings that are about to be stored."""
        table = readings.select(*_KEY, "received")
        if not settled:
            unsaved = [] if self._spool.rows else [each for _, each in self._tables]
            self._spool.append(pl.concat([*unsaved, table]))
        self._spool.trim(0 if settled else MOST_ROWS)
        self._keep(table)
        while len(self._tables) > 1 and (self._rows > MOST_ROWS or (settled and self._tables[0][0] < now - _SETTLED)):
            self._rows -= len(self._tables.popleft()[1])

    def received(self, readings: pl.DataFrame, since: int) -> pl.Series:
        """When each reading's interval was last received, or null if that was not after `since`."""
        later = [table for newest, table in self._tables if newest > since]
        if not later:
            return pl.repeat(None, len(readings), dtype=pl.Int64, eager=True)
        wanted = readings.select(_KEY)
        newest = pl.concat(later).join(wanted, on=_KEY, how="semi").group_by(_KEY).max()
        return wanted.join(newest, on=_KEY, how="left", maintain_order="left")["received"]

    def forget(self, meters: pl.Series) -> None:
        others = ~pl.col("meter").is_in(meters.implode())
        self._spool.rewrite(lambda table: table.filter(others))
        self._tables = deque((newest, table.filter(others)) for newest, table in self._tables)
        self._rows = sum(len(table) for _, table in self._tables)

    def close(self) -> None:
        self._spool.close()

    def _keep(self, table: pl.DataFrame) -> None:
        self._rows, newest = self._rows + len(table), int(table["received"].to_numpy().max())
        # A table for each single reading would cost far more than its rows.
        if self._tables and len(table) + len(self._tables[-1][1]) < _SMALL:
            earlier, small = self._tables.pop()
            newest, table = max(newest, earlier), pl.concat([small, table], rechunk=small.n_chunks() > 32)
        self._tables.append((newest, table))
