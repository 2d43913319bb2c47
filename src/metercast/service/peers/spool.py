"""Readings on disk that are not yet settled: those held for another node, and the times that others came at."""

from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from metercast.forecaster import changes
from metercast.forecaster.journal import Journal, frames, segments, sync_folder
from metercast.service.limits import UnavailableError

_SEGMENT_ROWS = 100_000


class Spool:
    """A queue of tables in a journal of its own. The caller keeps two threads from using it at once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        sync_folder(folder.parent)
        self._folder, first = folder, min(segments(folder), default=0)
        self._rows = {number: sum(map(len, self._tables(number))) for number in segments(folder)}
        self._journal = Journal(folder, first)

    @property
    def rows(self) -> int:
        return sum(self._rows.copy().values())

    def append(self, table: pl.DataFrame) -> None:
        """Return once the table is on disk."""
        journal = self._journal
        try:
            if self._rows.get(journal.number, 0) >= _SEGMENT_ROWS:
                journal.rotate()
            journal.append(changes.encode([changes.Change("readings", table)]))
        except OSError as error:
            raise UnavailableError(f"readings for a peer cannot be kept ({error.strerror}); free some disk") from error
        self._rows[journal.number] = self._rows.get(journal.number, 0) + len(table)

    def oldest(self) -> tuple[int, pl.DataFrame]:
        """The front of a queue that is not empty, and the number to `drop` it by."""
        number = self._front()
        return number, pl.concat(self._tables(number))

    def drop(self, last: int) -> None:
        for number, path in segments(self._folder).items():
            if number <= last:
                path.unlink()
                self._rows.pop(number, None)

    def trim(self, rows: int) -> None:
        while self.rows > rows:
            self.drop(self._front())

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (pl.concat(self._tables(number)) for number, rows in list(self._rows.items()) if rows)

    def rewrite(self, keep: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Replace every table by what `keep` leaves of it. A crash meanwhile repeats some rows and loses none."""
        last = self._journal.rotate() - 1
        for table in map(keep, self):
            if len(table):
                self.append(table)
        self.drop(last)

    def close(self) -> None:
        self._journal.close()

    def _front(self) -> int:
        number = next(number for number, rows in self._rows.items() if rows)
        if number == self._journal.number:
            self._journal.rotate()
        return number

    def _tables(self, number: int) -> list[pl.DataFrame]:
        found = (change.table for frame in frames(self._folder, number, number) for change in changes.decode(frame))
        return [table for table in found if table is not None]
