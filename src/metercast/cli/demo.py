"""`metercast demo`: the whole job on the households that ship with the package."""

import contextlib
import tempfile
import threading
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metercast.cli.backtest import print_scoreboard
from metercast.cli.learning import LearningOptions
from metercast.cli.outputs import PAGES, TABLES, Output, check_outputs, replacing, write_text
from metercast.cli.serve import NodeOptions, run_node
from metercast.cli.terminal import progress, tell

if TYPE_CHECKING:
    from metercast.service.node import Node

_CREDIT = "Data: Smart-Grid Smart-City Customer Trial, Australian Government, CC BY 3.0 AU."
_ZONE, _COUNTRY = "Australia/Sydney", "AU-NSW"
_HISTORY_DAYS = 21
_SECONDS_A_DAY = 4


def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the metercast-demo files.")] = Path(),
    live: Annotated[bool, typer.Option("--live", help="Start a node and play the households into it.")] = False,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65_535, help="With --live, the node's port.")] = 8000,
) -> None:
    """Backtest and forecast 24 real households, with a report."""
    if live:
        return _live(port)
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
    data = _households()
    readings = pl.read_parquet(data)

    forecaster = Forecaster("30m", _ZONE, country=_COUNTRY)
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
    return None


def _households() -> bytes:
    return resources.files("metercast").joinpath("data", "households.parquet").read_bytes()


def _live(port: int) -> None:
    with tempfile.TemporaryDirectory(prefix="metercast-demo-") as state:
        options = NodeOptions(Path(state), port=port, name="demo", interval="30m", timezone=_ZONE)
        run_node(options, LearningOptions(country=_COUNTRY), _start_playing)


def _start_playing(node: "Node", url: str) -> None:
    print(f"{_CREDIT}\nDashboard  {url}\nA day passes every {_SECONDS_A_DAY} seconds. Stop with Ctrl-C.", flush=True)
    threading.Thread(target=_play, args=[node], daemon=True).start()


def _play(node: "Node") -> None:
    import polars as pl

    from metercast.service.limits import UnavailableError
    from metercast.service.node import Delivery
    from metercast.service.rows import from_table
    from metercast.service.senders import play

    def send(batch: pl.DataFrame) -> None:
        node.deliver(Delivery("demo", from_table(batch, _ZONE))).result()

    readings = pl.read_parquet(_households())
    early = pl.col("time") < pl.min("time") + pl.duration(days=_HISTORY_DAYS)
    with contextlib.suppress(UnavailableError):  # the node was stopped first
        play(readings.filter(early), send, None)
        play(readings.filter(~early), send, readings["meter"].n_unique() * 48 / _SECONDS_A_DAY)
        tell("All the readings have been played, and the node goes on serving.")
