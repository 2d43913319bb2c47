"""`metercast demo`: the whole job on the households that ship with the package."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from metercast.cli.backtest import print_scoreboard
from metercast.cli.outputs import PAGES, TABLES, Output, check_outputs, replacing, write_text
from metercast.cli.terminal import progress

_CREDIT = "Data: Smart-Grid Smart-City Customer Trial, Australian Government, CC BY 3.0 AU."


def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the metercast-demo files.")] = Path(),
) -> None:
    """Backtest and forecast 24 real households, with a report."""
    import polars as pl

    from metercast.cli.publish import Request, publish
    from metercast.evaluation.backtest import backtest
    from metercast.evaluation.report import report_page
    from metercast.forecaster import Forecaster

    report, plot, table, sample = (
        folder / f"metercast-demo{ending}"
        for ending in (".html", "-forecast.html", "-forecast.csv", "-readings.parquet")
    )
    check_outputs([Output("--folder", path, PAGES + TABLES) for path in (report, plot, table, sample)], [])
    data = resources.files("metercast").joinpath("data", "households.parquet").read_bytes()
    readings = pl.read_parquet(data)

    forecaster = Forecaster("30m", "Australia/Sydney", country="AU-NSW")
    with progress("Replaying", len(readings)) as advance:
        total_only = pl.DataFrame(schema={"meter": pl.String, "group": pl.String})
        result = backtest(readings, forecaster, groups=total_only, progress=advance)
    write_text(report, report_page(result, _CREDIT))
    forecaster.learn(readings.filter(pl.col("time") >= forecaster.watermark))
    publish(Request(forecaster, result.horizon, result.levels), None, table, plot=plot)
    with replacing(sample) as draft:
        draft.write_bytes(data)

    print_scoreboard(result)
    print(f"\n{_CREDIT}\n\nReport    {report}\nForecast  {table}, drawn in {plot}\nReadings  {sample}")
    print("\nNow try your own: metercast forecast meters.csv --timezone Europe/London --plot forecast.html")
