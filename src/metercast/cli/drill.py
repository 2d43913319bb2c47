"""`metercast drill`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metercast.cli.learning import LearningOptions
from metercast.cli.options import AsJson
from metercast.cli.outputs import PAGES, Output, check_outputs, write_text
from metercast.cli.reading import Files, ReadingOptions
from metercast.cli.terminal import print_json, print_table, progress, tell

if TYPE_CHECKING:
    from metercast.evaluation.drill.nodes import Node
    from metercast.forecaster import Forecaster
    from metercast.readings import Understood

_USUAL_NODES, _MOST_NODES = 3, 8


def drill(
    files: Files,
    reading: ReadingOptions,
    learning: LearningOptions,
    nodes: Annotated[
        int | None,
        typer.Option(
            help="Nodes to split the meters into, by type. Files of different meters are a node each.",
            metavar="N",
            min=2,
            max=_MOST_NODES,
            show_default=str(_USUAL_NODES),
        ),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write the charts to a page.", metavar="FILE.html")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a node failure would cost, under each kind of drift."""
    from metercast.evaluation.drill.experiment import run_drill, steps
    from metercast.evaluation.drill.report import describe, failures, outages, render_report

    check_outputs([Output("--report", report, PAGES)], [*files, *learning.files])
    learning.check()
    seed = learning.seed or 0
    fleets = _split(files, reading, nodes, seed)

    def new_forecaster(node: "Node") -> "Forecaster":
        forecaster = learning.new_forecaster(fleets[node.name][1])
        forecaster.learn(weather=learning.read_weather(forecaster.settings.timezone))
        return forecaster

    with progress("Drilling", steps(len(fleets))) as advance:
        chosen = [node for node, _ in fleets.values()]
        result = run_drill(chosen, new_forecaster, sweep=report is not None, seed=seed, progress=advance)
    tell(describe(result))
    if report:
        write_text(report, render_report(result))
        tell(f"Wrote {report}")
    if as_json:
        print_json([row._asdict() for row in result.rows])
        return
    for table in (failures(result.rows, ""), outages(result)):
        print_table(table.header, table.rows, labels=table.labels)
        print(f"\n{table.note}\n")


def _split(
    files: list[Path], reading: ReadingOptions, count: int | None, seed: int
) -> dict[str, tuple["Node", "Understood"]]:
    """Each node by its name, with how its readings were understood."""
    import polars as pl

    from metercast.evaluation.drill.nodes import Node
    from metercast.readings import infer_interval

    def node(name: str, understood: "Understood") -> Node:
        interval = understood.interval or infer_interval(understood.readings)
        return Node.of(name, understood.readings, interval, understood.timezone, seed)

    names = [file.stem for file in files]
    if 2 <= len(set(names)) == len(files) <= _MOST_NODES and count in (None, len(files)):
        apart = [reading.examine([file]) for file in files]
        if pl.concat([each.readings["meter"].unique() for each in apart]).is_unique().all():
            return {name: (node(name, each), each) for name, each in zip(names, apart, strict=True)}
    together = reading.examine(files)
    whole = node("", together)
    return {part.name: (part, together) for part in whole.split(count or min(_USUAL_NODES, max(2, len(whole.meters))))}
