"""A backtest's scores as tables, the same in a terminal and in the report, and as plain data."""

import dataclasses
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from metercast.evaluation.backtest import Backtest
from metercast.evaluation.metrics import METHODS, MODEL, Scores
from metercast.evaluation.page import Table
from metercast.evaluation.wording import counted, figure, local_time, method_name, ratio, share
from metercast.readings import format_duration

_MINUTE = timedelta(minutes=1)
_LEAD_HOURS = (0, 2, 6, 12, 24, 48, 96)
_SCORES = ("MAE", "RMSE", "pinball", "coverage", "relative RMSE")


def headline(result: Backtest) -> str:
    first = local_time(result.issued[0], result.forecaster.settings.timezone)
    late = f", with readings {format_duration(result.delay)} late" if result.delay else ""
    return (
        f"{counted(len(result.forecaster.meters), 'meter')}, {counted(result.readings, 'reading')} of "
        f"{format_duration(result.interval)}. {counted(len(result.issued), 'forecast')} of "
        f"{format_duration(result.horizon)}, every {format_duration(result.every)} from {first}{late}."
    )


def methods_table(scores: Scores) -> Table:
    rows = [[method_name(row["method"]), *_cells(row)] for row in scores.overall().iter_rows(named=True)]
    note = "Relative RMSE is the typical meter's RMSE over that of the 7-day mean; below 1 is better."
    return Table("Against the baselines", ["method", *_SCORES], rows, note)


def leads_table(result: Backtest) -> Table:
    step = result.interval // _MINUTE
    starts = [60 * hours for hours in _LEAD_HOURS]
    rows = []
    for (first,), part in result.meters.scores.by_lead(starts).group_by("lead_minutes", maintain_order=True):
        end = min([*(start for start in starts if start > first), result.horizon // _MINUTE])
        span = f"{first / 60:.3g} to {-(-end // step) * step / 60:.3g}h"
        rows.append([span, *map(figure, part["rmse"]), share(part["coverage"][0])])
    return Table("RMSE by lead", ["lead", *map(method_name, METHODS), "coverage"], rows)


def ranked(scores: Scores) -> pl.DataFrame:
    """The model's scores for each series, those furthest behind the 7-day mean first."""
    table = scores.by_series().filter(method=MODEL)
    return table.sort("relative_rmse", "rmse", descending=True, nulls_last=True, maintain_order=True)


def series_table(scores: Scores, most: int) -> Table:
    table = ranked(scores)
    noun = table.columns[0]
    rows = [[row[noun], *_cells(row)] for row in table.head(most).iter_rows(named=True)]
    title = f"By {noun}" if len(table) <= most else f"The worst {most} of {counted(len(table), noun)}"
    return Table(title, [noun, *_SCORES], rows)


def _cells(row: dict[str, Any]) -> list[str]:
    errors = [figure(row[name]) for name in ("mae", "rmse", "pinball")]
    return [*errors, share(row["coverage"]), ratio(row["relative_rmse"])]


def drift_events(result: Backtest) -> list[dict[str, Any]]:
    """The `start`, `end` and `peak` of each, with stamps like the readings'. One still going has no end."""
    epoch = datetime(1970, 1, 1, tzinfo=UTC if result.issued[0].tzinfo else None)

    def moment(seconds: float | None) -> datetime | None:
        return None if seconds is None else epoch + timedelta(seconds=seconds)

    events = result.forecaster.updates.drift_events
    return [{"start": moment(event.start), "end": moment(event.end), "peak": event.peak} for event in events]


def as_data(result: Backtest) -> dict[str, Any]:
    """What `backtest --json` prints."""
    scores = result.meters.scores
    lengths = {
        f"{name}_minutes": getattr(result, name) // _MINUTE for name in ("interval", "horizon", "every", "delay")
    }
    return {
        "meters": len(result.forecaster.meters),
        "readings": result.readings,
        **lengths,
        "timezone": result.forecaster.settings.timezone,
        "start": result.issued[0],
        "issues": len(result.issued),
        "quantiles": result.levels,
        "scores": scores.overall().to_dicts(),
        "by_lead": scores.by_lead().to_dicts(),
        "by_meter": scores.by_series().to_dicts(),
        "by_group": result.groups.scores.by_series().to_dicts() if result.groups else [],
        "updates": {**dataclasses.asdict(result.forecaster.updates), "drift_events": drift_events(result)},
    }
