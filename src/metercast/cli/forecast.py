"""`metercast forecast`: learn from files, then forecast every meter."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metercast.cli.learning import LearningOptions, absent_meters
from metercast.cli.options import blaming
from metercast.cli.outlook import OutlookOptions
from metercast.cli.outputs import PAGES, PICTURES, TABLES, Output, check_folder, check_outputs
from metercast.cli.reading import ReadingOptions
from metercast.cli.terminal import progress, tell
from metercast.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from metercast.forecaster import Forecaster


def forecast(
    outlook: OutlookOptions,
    learning: LearningOptions,
    reading: ReadingOptions,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Meter files or folders; optional with --state.", show_default=False),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT", help=f"Write {', '.join(TABLES)} in place of CSV on stdout."),
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Resume from this folder, learn what is new, and save.")
    ] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Replace the state with one learned afresh.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Draw the forecast as .html, {', '.join(PICTURES)}.")
    ] = None,
    meters: Annotated[
        list[str] | None, typer.Option("--meter", metavar="ID", help="Only this meter. Repeatable.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Issue from this later time, not from the end of the readings.")
    ] = None,
    health: Annotated[bool, typer.Option("--health", help="Add a column with each meter's health.")] = False,
    meter_output: Annotated[
        Path | None, typer.Option(metavar="OUT", help="With --groups or --total, write the meters' forecasts here.")
    ] = None,
) -> None:
    """Learn from meter files and forecast every meter, with intervals."""
    from metercast.cli.publish import Request, check_plot, publish
    from metercast.readings import parse_time

    output = None if output == Path("-") else output
    grouped = bool(outlook.groups or outlook.total)
    if rebuild and not (state and files):
        raise InputError("--rebuild learns a state again from files; give the files, and the folder with --state")
    if meter_output and not grouped:
        raise InputError("--meter-output goes with --groups or --total; without them, use -o")
    if grouped and (health or meters) and not meter_output:
        raise InputError("--health and --meter are about meters, not groups; add --meter-output FILE to get both")
    outputs = [("-o", output, TABLES), ("--meter-output", meter_output, TABLES), ("--plot", plot, PAGES + PICTURES)]
    check_outputs(map(Output._make, outputs), [*(files or ()), *learning.files, outlook.groups, state])
    check_plot(plot)
    horizon, levels = outlook.check()
    with blaming("--at"):
        moment = parse_time(at) if at else None
    learning.check()

    groups = outlook.read_groups()
    # With nothing to add, the state is only read, so it may be read-only or in use.
    saved_to = state if files or outlook.groups or learning.weather or learning.closed or learning.exclude else None
    with _alone_in(saved_to):
        forecaster, readings = _opened(files or [], None if rebuild else state, learning, reading)
        if unknown := absent_meters(meters or [], forecaster, readings):
            raise InputError(f"--meter {unknown[0]!r} has no readings; write the id as the files do")
        # --total alone leaves saved groups as they are.
        if groups is not None and (outlook.groups or forecaster.groups is None):
            forecaster.set_groups(groups)
        _learn(forecaster, readings, learning, saved_to)
    request = Request(forecaster, horizon, levels, moment, meters, health)
    publish(request, "all" if outlook.groups else "total" if outlook.total else None, output, meter_output, plot)


@contextlib.contextmanager
def _alone_in(state: Path | None) -> Iterator[None]:
    """Two runs that loaded the same state would each save over the other's readings, so one waits."""
    if state is None:
        yield
        return
    from metercast.forecaster.storage import locked

    check_folder("--state", next(folder for folder in (state, *state.absolute().parents) if folder.exists()))
    with locked(state):
        yield


def _opened(
    files: list[Path], state: Path | None, learning: LearningOptions, reading: ReadingOptions
) -> tuple["Forecaster", "pl.DataFrame | None"]:
    """The saved Forecaster or a new one, and the readings that it is to learn."""
    from metercast.forecaster import Forecaster

    saved = learning.load(state, reading) if state and Forecaster.saved_in(state) else None
    if saved and not files:
        return learning.with_periods(saved, None), None
    if not files:
        raise InputError("there is nothing to forecast from; give a meter file, or a --state folder that was saved")
    with progress("Reading"):
        understood = (_as_saved(reading, saved) if saved else reading).examine(files)
    readings = understood.readings
    return learning.with_periods(saved, readings) if saved else learning.new_forecaster(understood), readings


def _learn(
    forecaster: "Forecaster", readings: "pl.DataFrame | None", learning: LearningOptions, state: Path | None
) -> None:
    weather = learning.read_weather(forecaster.settings.timezone)
    with progress("Learning", 0 if readings is None else len(readings)) as advance:
        intake = forecaster.learn(readings, weather=weather, progress=advance)
    if not forecaster.readings:
        raise InputError("no reading is left to learn from; check --exclude, and the files with `metercast inspect`")
    if state:
        forecaster.save(state)
        counts = f"{intake.accepted:,} new readings, {intake.corrected:,} corrected, {intake.duplicate:,} known already"
        tell(f"Saved {state}: {counts}.")


def _as_saved(reading: ReadingOptions, forecaster: "Forecaster") -> ReadingOptions:
    from metercast.readings import format_duration

    interval = format_duration(forecaster.interval) if forecaster.interval else None
    return dataclasses.replace(reading, timezone=forecaster.settings.timezone, interval=interval)
