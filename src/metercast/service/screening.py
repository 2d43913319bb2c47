"""The checks on readings that depend on what a node already holds. They run before anything is journaled."""

import contextlib
import logging
from datetime import timedelta
from math import gcd
from typing import Any

import polars as pl

from metercast.errors import InputError
from metercast.fleet.grid import HOUR, MICROSECOND, Grid
from metercast.forecaster.changes import Change
from metercast.forecaster.live import LiveForecaster
from metercast.readings import format_duration, infer_interval
from metercast.service.rows import Rows

USUAL_INTERVAL = timedelta(minutes=30)
DELETED = "a meter that was deleted"
_FEWEST_TO_INFER = 3  # distinct stamps


def check_zone(rows: Rows, zoned: bool) -> None:
    rows.reject(
        rows.table["zoned"] != zoned,
        f"a time with{'out' * zoned} an offset, unlike earlier ones (a new node with --timezone takes both)",
    )


def check_grid(rows: Rows, grid: Grid) -> None:
    interval, on_grid = format_duration(grid.interval * MICROSECOND), grid.slots(rows.table["time"].to_numpy())[1]
    rows.reject(~pl.Series(on_grid), f"a time that does not start one of this node's {interval} intervals")


class Screen:
    """Screens the deliveries that share one write to the journal, counting their new meters together."""

    def __init__(self, forecaster: LiveForecaster, most_meters: int) -> None:
        self._forecaster, self._most_meters = forecaster, most_meters
        self._joining = pl.Series("meter", [], pl.String)

    def change(self, rows: Rows, memos: dict[str, Any]) -> Change:
        """Reject from `rows` what the node cannot take, and give the rest as a change."""
        forecaster = self._forecaster
        zoned = bool(rows.table["zoned"].mode().max()) if forecaster.zoned is None else forecaster.zoned
        check_zone(rows, zoned)
        self._admit_meters(rows)
        values: dict[str, Any] = {"memos": memos} if (memos := self._admit_memos(memos)) else {}
        if len(rows.table):
            grid = forecaster.grid or self._first_grid(rows, zoned)
            check_grid(rows, grid)
            if forecaster.grid is None and len(rows.table):
                values["interval"] = format_duration(grid.interval * MICROSECOND)
        return Change("readings", rows.readings(zoned) if len(rows.table) else None, values)

    def _admit_meters(self, rows: Rows) -> None:
        strangers = self._forecaster.strangers(rows.table["meter"])
        if strangers.is_empty():
            return
        deleted = self._forecaster.deleted(strangers)
        rows.reject(rows.table["meter"].is_in(strangers.filter(deleted).implode()), DELETED)
        joining = pl.concat([self._joining, strangers.filter(~deleted)]).unique(maintain_order=True)
        room = max(self._most_meters - self._forecaster.enrolled, 0)
        self._joining = joining[:room]
        rows.reject(rows.table["meter"].is_in(joining[room:].implode()), "a new meter past the node's --max-meters")

    def _admit_memos(self, memos: dict[str, Any]) -> dict[str, Any]:
        if not memos:
            return memos
        held, meters = self._forecaster.memos, pl.Series(list(memos))
        room = len(held) < self._most_meters
        return {
            meter: memos[meter] for meter in meters.filter(~self._forecaster.deleted(meters)) if room or meter in held
        }

    def _first_grid(self, rows: Rows, zoned: bool) -> Grid:
        """The first readings fix the grid for good, so a few stray ones may not set an odd interval or phase."""
        settings, times = self._forecaster.settings, rows.table["time"]
        inferred = None
        if times.n_unique() >= _FEWEST_TO_INFER:
            with contextlib.suppress(InputError):
                inferred = infer_interval(rows.readings(zoned))
        interval = settings.interval or inferred or USUAL_INTERVAL
        if not (settings.interval or inferred):
            logging.getLogger("metercast").warning(
                "The first readings do not show their interval, so it is taken as 30m. For another, give --interval."
            )
        if interval != inferred:
            # Every zone is a whole number of quarter hours from UTC.
            step = interval // MICROSECOND
            usual = gcd(step, HOUR // 4 if zoned and settings.timezone is not None else HOUR // 2)
            times = times.filter(times % usual == 0)
            times = times if len(times) else pl.Series([0])
        return Grid.through(times.to_numpy(), interval, settings.timezone, zoned)
