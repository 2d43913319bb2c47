"""When a node received its latest readings, so that one handed back later cannot undo a newer correction."""

from collections import deque
from pathlib import Path

import polars as pl

from metercast.service.peers.spool import Spool

MOST_ROWS = 2_000_000
_SETTLED = 3_000_000  # microseconds after which nothing older can be on its way, while no peer is absent
_SMALL = 1024
_KEY = ["meter", "time"]


class Ledger:
    """Used by the node's writer alone. It reaches the disk only while readings may be waiting somewhere else."""

    def __init__(self, folder: Path) -> None:
        self._spool = Spool(folder)
        self._tables: deque[tuple[int, pl.DataFrame]] = deque()  # each with its newest `received`
        self._rows = 0
        for table in self._spool:
            self._keep(table, 0)

    def note(self, readings: pl.DataFrame, now: int, settled: bool) -> None:
        """Record readings that are about to be stored. Unless they say otherwise, they were received `now`."""
        table = pl.DataFrame([readings[name] for name in (*_KEY, "received") if name in readings.columns])
        if not settled:
            unsaved = [] if self._spool.rows else self._since(0)
            self._spool.append(pl.concat([*unsaved, stamped(table, now)]))
        self._spool.trim(0 if settled else MOST_ROWS)
        self._keep(table, now)
        while len(self._tables) > 1 and (self._rows > MOST_ROWS or (settled and self._tables[0][0] < now - _SETTLED)):
            self._rows -= len(self._tables.popleft()[1])

    def received(self, readings: pl.DataFrame, since: int) -> pl.Series:
        """When each reading's interval was last received. It may be null if that was not after `since`."""
        if not (later := self._since(since)):
            return pl.repeat(None, len(readings), dtype=pl.Int64, eager=True)
        wanted = readings.select(_KEY)
        newest = pl.concat(later).join(wanted, on=_KEY, how="semi").group_by(_KEY).max()
        return wanted.join(newest, on=_KEY, how="left", maintain_order="left")["received"]

    def first_received(self, meters: pl.Series, otherwise: int) -> pl.Series:
        """When each meter's earliest reading in the ledger came."""
        if not self._tables:
            return pl.repeat(otherwise, len(meters), dtype=pl.Int64, eager=True)
        earliest = pl.concat(self._since(0)).group_by("meter").agg(pl.col("received").min())
        return meters.replace_strict(earliest["meter"], earliest["received"], default=otherwise)

    def forget(self, meters: pl.Series) -> None:
        others = ~pl.col("meter").is_in(meters.implode())
        self._spool.rewrite(lambda table: table.filter(others))
        self._tables = deque((newest, table.filter(others)) for newest, table in self._tables)
        self._rows = sum(len(table) for _, table in self._tables)

    def close(self) -> None:
        self._spool.close()

    def _since(self, moment: int) -> list[pl.DataFrame]:
        return [stamped(table, newest) for newest, table in self._tables if newest > moment]

    def _keep(self, table: pl.DataFrame, now: int) -> None:
        newest = int(table["received"].to_numpy().max()) if "received" in table.columns else now
        self._rows += len(table)
        # A table for each single reading would cost far more than its rows.
        if self._tables and len(table) + len(self._tables[-1][1]) < _SMALL:
            earlier, small = self._tables.pop()
            table = pl.concat([stamped(small, earlier), stamped(table, newest)], rechunk=small.n_chunks() > 32)
            newest = max(newest, earlier)
        self._tables.append((newest, table))


def stamped(readings: pl.DataFrame, received: int) -> pl.DataFrame:
    """With a `received` column, unless they came with one. It is added late, since most are never looked up."""
    return readings if "received" in readings.columns else readings.with_columns(received=pl.lit(received, pl.Int64))
