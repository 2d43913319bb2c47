"""From a Forecaster that has learned to its tables, its plot and a word on the meters' health."""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import polars as pl

from metercast.cli.outputs import PICTURES, replacing, write_text
from metercast.cli.tables import table_file, table_stdout
from metercast.cli.terminal import progress, tell
from metercast.errors import InputError, MissingExtraError
from metercast.evaluation import plot as plotting
from metercast.evaluation.backtest import meter_batches
from metercast.evaluation.wording import counted, local_time
from metercast.forecaster import Forecaster
from metercast.models.groups import TOTAL
from metercast.readings import format_duration

_NAMED = 3


@dataclass(frozen=True)
class Request:
    forecaster: Forecaster
    horizon: timedelta
    levels: tuple[float, ...]
    at: datetime | None = None
    meters: list[str] | None = None
    with_health: bool = False


def check_plot(path: Path | None) -> None:
    if path and path.suffix.lower() in PICTURES and not importlib.util.find_spec("matplotlib"):
        raise MissingExtraError(
            f"--plot {path} needs Matplotlib; run `pip install matplotlib`, or plot to {path.with_suffix('.html')}"
        )


def publish(
    request: Request,
    groups: Literal["all", "total"] | None,
    output: Path | None,
    meter_output: Path | None = None,
    plot: Path | None = None,
) -> None:
    """Write the groups' forecasts to `output` if they are asked for, and otherwise the meters'."""
    forecaster, timezone = request.forecaster, request.forecaster.settings.timezone
    asked = set(request.meters or forecaster.meters)
    health = forecaster.health(asked, at=request.at)
    meters = health["meter"].to_list()
    if left_out := sorted(asked.difference(meters)):
        cause = f"no reading is held from before the forecast for {_named(left_out)}"
        if not meters:
            raise InputError(f"{cause}; check --exclude and the meters' clocks")
        tell(f"Left out {counted(len(left_out), 'meter')}: {cause}.")
    if groups:
        drawn = forecaster.forecast_groups(request.horizon, at=request.at, quantiles=request.levels)
        drawn = drawn.filter(group=TOTAL) if groups == "total" else drawn
        _write(iter([drawn]), output, timezone)
        if meter_output:
            _write(_meter_tables(request, meters, health), meter_output, timezone)
    else:
        _write(_meter_tables(request, meters, health), output, timezone)
        drawn = _forecast(request, meters[: plotting.MOST_SERIES if plot else 1])

    series = drawn["group"].n_unique() if groups else len(meters)
    issued = local_time(drawn["issued"][0], timezone)
    tell(f"Forecast {counted(series, drawn.columns[0])} for {format_duration(request.horizon)} from {issued}.")
    tell(_health_summary(health))
    if plot:
        outlook = plotting.Outlook.of(forecaster, drawn, request.levels, series, health)
        if plot.suffix.lower() in PICTURES:
            with replacing(plot) as draft:
                plotting.save_picture(outlook, draft)
        else:
            write_text(plot, plotting.page(outlook))


def _forecast(request: Request, meters: list[str]) -> pl.DataFrame:
    return request.forecaster.forecast(request.horizon, meters=meters, at=request.at, quantiles=request.levels)


def _meter_tables(request: Request, meters: list[str], health: pl.DataFrame) -> Iterator[pl.DataFrame]:
    with progress("Forecasting", len(meters)) as advance:
        for batch in meter_batches(request.forecaster, request.horizon, meters):
            table = _forecast(request, batch)
            if request.with_health:
                table = table.join(health.select("meter", "health"), on="meter", how="left", maintain_order="left")
            yield table
            advance(len(batch))


def _write(tables: Iterator[pl.DataFrame], path: Path | None, timezone: str | None) -> None:
    with table_file(path, timezone) if path else table_stdout(timezone) as write:
        for table in tables:
            write(table)


def _named(meters: list[str]) -> str:
    return ", ".join([name[:40] for name in meters[:_NAMED]] + ["..."] * (len(meters) > _NAMED))


def _health_summary(health: pl.DataFrame) -> str:
    parts = []
    for state, meters in health.group_by("health").agg("meter").sort(pl.col("health") != "ok", "health").iter_rows():
        parts.append(f"{len(meters):,} {state}" + f" ({_named(meters)})" * (state != "ok"))
    return f"Meter health: {', '.join(parts)}."
