"""`metercast backtest`: how good the forecasts would have been."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metercast.cli.learning import LearningOptions
from metercast.cli.options import AsJson, blaming
from metercast.cli.outlook import OutlookOptions
from metercast.cli.outputs import PAGES, TABLES, Output, check_outputs, write_text
from metercast.cli.reading import Files, ReadingOptions
from metercast.cli.terminal import print_json, print_table, progress
from metercast.errors import InputError

if TYPE_CHECKING:
    from metercast.evaluation.backtest import Backtest

_SERIES_LISTED = 5
_GROUPS_LISTED = 20


def backtest(
    files: Files,
    outlook: OutlookOptions,
    learning: LearningOptions,
    reading: ReadingOptions,
    every: Annotated[str, typer.Option(metavar="LENGTH", help="Time between forecasts.")] = "24h",
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="The first forecast; after up to 4 weeks unless given.")
    ] = None,
    delay: Annotated[str, typer.Option(metavar="LENGTH", help="How late the readings arrive.")] = "0h",
    forecasts: Annotated[
        Path | None, typer.Option(metavar="OUT", help=f"Write every meter's forecasts: {', '.join(TABLES)}.")
    ] = None,
    group_forecasts: Annotated[
        Path | None, typer.Option(metavar="OUT", help="The same for --groups or --total.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write an offline page of charts.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay meter files and score forecasts against baselines."""
    from metercast.cli.tables import table_file
    from metercast.evaluation.backtest import backtest as replay
    from metercast.evaluation.report import report_page
    from metercast.evaluation.scoreboard import as_data
    from metercast.readings import parse_duration, parse_time

    if group_forecasts and not (outlook.groups or outlook.total):
        raise InputError("--group-forecasts has no groups to write; add --groups FILE or --total")
    outputs = [("--forecasts", forecasts, TABLES), ("--group-forecasts", group_forecasts, TABLES)]
    check_outputs(map(Output._make, [*outputs, ("--report", report, PAGES)]), [*files, *learning.files, outlook.groups])
    horizon, levels = outlook.check()
    with blaming("--every"):
        step = parse_duration(every)
    with blaming("--delay"):
        lag = parse_duration(delay)
    with blaming("--start"):
        first = parse_time(start) if start else None
    learning.check()

    groups = outlook.read_groups()
    with progress("Reading"):
        understood = reading.examine(files)
    timezone = understood.timezone
    with (
        table_file(forecasts, timezone) as write_meters,
        table_file(group_forecasts, timezone) as write_groups,
        progress("Replaying", len(understood.readings)) as advance,
    ):
        result = replay(
            understood.readings,
            learning.new_forecaster(understood),
            horizon=horizon,
            every=step,
            start=first,
            delay=lag,
            quantiles=levels,
            weather=learning.read_weather(timezone),
            groups=groups,
            on_forecast=lambda table: (write_groups if "group" in table else write_meters)(table),
            progress=advance,
        )
    if report:
        write_text(report, report_page(result))
    if as_json:
        print_json(as_data(result))
    else:
        print_scoreboard(result)


def print_scoreboard(result: "Backtest") -> None:
    from metercast.evaluation.scoreboard import headline, leads_table, methods_table, series_table

    scores = result.meters.scores
    tables = [methods_table(scores), leads_table(result)]
    if len(result.forecaster.meters) > 1:
        tables.append(series_table(scores, _SERIES_LISTED))
    if result.groups:
        tables.append(series_table(result.groups.scores, _GROUPS_LISTED))
    print(headline(result))
    for table in tables:
        print(f"\n{table.title}")
        print_table(table.header, table.rows)
        if table.note:
            print(table.note)
