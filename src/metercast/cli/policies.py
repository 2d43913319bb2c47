"""`metercast policies`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from metercast.cli.options import AsJson
from metercast.cli.outputs import PAGES, Output, check_outputs, write_text
from metercast.cli.reading import Files, ReadingOptions
from metercast.cli.terminal import print_json, print_table, progress, tell


def policies(
    files: Files,
    reading: ReadingOptions,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help="adaptive, paper, continuum:W, best-effort, fixed:N, periodic:7d or frozen:28d. Repeatable.",
            metavar="NAME",
            show_default="all",
        ),
    ] = None,
    scenario: Annotated[
        Literal["sequential", "interleaved", "both"], typer.Option(help="Customers one after another, or together.")
    ] = "both",
    profile: Annotated[
        Literal["paper", "machine"], typer.Option(help="Training costs: the paper's, or as measured here.")
    ] = "paper",
    rate: Annotated[
        float | None, typer.Option(help="Instances a second.", metavar="N", show_default="340, or the same load")
    ] = None,
    customers: Annotated[int, typer.Option(help="Meters to pick at random.", metavar="N", min=1, max=100)] = 2,
    length: Annotated[int, typer.Option(help="Readings to take from each.", metavar="N", min=200, max=10**6)] = 8_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same result.", metavar="N", min=0)] = 0,
    report: Annotated[Path | None, typer.Option(help="Write the charts to a page.", metavar="FILE.html")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare update policies on your meters, in a simulated stream."""
    from metercast.evaluation.policies.comparison import Experiment, choose_profile, usual_policies
    from metercast.evaluation.policies.report import HEADER, cells, describe, render_report
    from metercast.evaluation.policies.stream import SCENARIOS, choose_customers
    from metercast.readings import infer_interval
    from metercast.updates import parse_policy

    check_outputs([Output("--report", report, PAGES)], files)
    named = list({parse_policy(name): name for name in policy or ()}.values())
    chosen_profile = choose_profile(profile, rate)
    understood = reading.examine(files)
    interval = understood.interval or infer_interval(understood.readings)
    chosen = choose_customers(understood.readings, interval, customers, length, seed)
    experiment = Experiment(chosen, interval, chosen_profile, seed)
    tell(describe(experiment))
    names, scenarios = named or usual_policies(interval), SCENARIOS if scenario == "both" else (scenario,)
    with progress("Simulating", len(names) * len(scenarios)) as advance:
        results = experiment.compare(scenarios, names, advance)
    if report:
        write_text(report, render_report(experiment, results))
        tell(f"Wrote {report}")
    if as_json:
        print_json([experiment.row(result) for result in results])
    else:
        print_table(HEADER, cells(experiment, results), labels=2)
