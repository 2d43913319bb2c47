"""The tables and the page of a drill. The charts follow the slides of Wang et al."""

import html
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from metercast.evaluation.drill.experiment import SHARE, Drill, Row
from metercast.evaluation.drill.outage import HOURS
from metercast.evaluation.page import Chart, Figure, Section, Table, render_page
from metercast.resilience import STRATEGIES
from metercast.resilience.drift import KINDS
from metercast.resilience.graph import PLAIN

_STORIES = {
    "virtual": "Every habit moves three hours.",
    "actual": "Habits move, and a charger runs on half the days.",
    "total": "Habits move, a charger runs, and every second day is twelve hours out of step.",
}


def describe(drill: Drill) -> str:
    nodes = ", ".join(f"{node.name} with {len(node.meters):,}" for node in drill.nodes)
    return f"Simulated drifts and failures on real readings. Nodes and their meters: {nodes}."


def failures(rows: Sequence[Row], title: str) -> Table:
    header = ("drift", "node", "stand-in", "strategy", "bytes", "of raw", "own RMSE", "plain", "before", "after")
    cells = [
        [
            *(row.drift, row.node, row.stand_in, row.strategy + "*" * row.chosen),
            *(f"{row.bytes:,}", f"{row.bytes / row.raw_bytes:.2%}", f"{row.rmse_local:.3f}"),
            *(_over(rmse, row.rmse_local) for rmse in (row.rmse_plain, row.rmse_unmaintained, row.rmse_stand_in)),
            "" if row.coverage is None else f"{row.coverage:.0%}",
            _over(row.rmse_others, row.rmse_others_before),
            _over(row.rmse_pre_drift, row.rmse_pre_drift_before),
        ]
        for row in rows
    ]
    note = (
        "Plain, before and after: the RMSE of a neighbour that was sent nothing, and of the stand-in before and after "
        "maintenance, over the failed node's own. Others and pre-drift: what maintenance did to the stand-in's RMSE "
        f"on the other nodes, and on old instances. * is chosen, of a node's usual ones within {SHARE:.0%} of raw."
    )
    return Table(title, (*header, "coverage", "others", "pre-drift"), cells, note, labels=4)


def outages(drill: Drill) -> Table:
    header = ("node", "outage", "healthy RMSE", "no readings", "coverage", "with readings", "coverage", "profile bytes")
    cells = [
        [
            *(row.node, row.length, f"{row.rmse_healthy:.3f}"),
            *(_over(row.rmse_profile, row.rmse_healthy), f"{row.coverage_profile:.0%}"),
            *(_over(row.rmse_fresh, row.rmse_healthy), f"{row.coverage_fresh:.0%}", f"{row.profile_bytes:,}"),
        ]
        for row in drill.outages
    ]
    note = (
        "Day-ahead forecasts with no drift, against those of a node that never failed: from profiles alone, and when "
        "the meters send their readings to the stand-in. Profiles are sent once a week."
    )
    return Table("Error as an outage lasts", header, cells, note, labels=2)


def _graph(drill: Drill) -> Table:
    pairs = dict.fromkeys(edge[:2] for edge in drill.graph.edges)
    cells = [[*pair, *(f"{edge.excess:+.1%}" for edge in drill.graph.between(*pair))] for pair in pairs]
    note = "Each neighbour's RMSE over the node's own, on the node's recent instances."
    return Table("Before any drift", ("node", "stand-in", PLAIN, *STRATEGIES), cells, note, labels=2)


def _over(rmse: float, reference: float) -> str:
    return f"{rmse / reference - 1:+.1%}" if reference else ""


def render_report(drill: Drill) -> str:
    chosen = [row for row in drill.rows if row.chosen]
    tiles = [
        (f"{max(map(figure, chosen)):{style}}", caption)
        for figure, style, caption in (
            (lambda row: _excess(row.rmse_stand_in, row) / 100, "+.1%", "worst chosen stand-in, over the node's own"),
            (lambda row: _excess(row.rmse_plain, row) / 100, "+.1%", "worst plain neighbour"),
            (lambda row: row.bytes / row.raw_bytes, ".2%", "most bytes, of the raw instances'"),
        )
        if chosen
    ]
    sections = [
        Section("Maintenance", [_maintenance(kind, drill.rows) for kind in KINDS] + [_others(drill.rows)]),
        Section("Data transfer", _transfer([row for row in drill.rows if row.drift == KINDS[-1]] + drill.sweep)),
        Section("Outages", [_outage_chart(drill), outages(drill)]),
        Section("The stand-in graph", [_graph(drill)]),
        Section("Results", [failures(drill.rows, "Every failure")]),
    ]
    return render_page("Failure drill", describe(drill), sections, tiles)


def _excess(rmse: float, row: Row) -> float:
    return _percent(rmse, row.rmse_local)


def _percent(rmse: float, reference: float) -> float:
    return 100 * (rmse / reference - 1) if reference else 0.0


def _bars(name: str, rows: Sequence[Row], figure: Callable[[Row], float]) -> dict[str, Any]:
    heights = [round(fmean(figure(row) for row in rows if row.strategy == each), 2) for each in STRATEGIES]
    return {"type": "bar", "name": name, "x": STRATEGIES, "y": heights}


def _maintenance(kind: str, rows: Sequence[Row]) -> Chart:
    rows = [row for row in rows if row.drift == kind]
    bars = [
        _bars("plain neighbour", rows, lambda row: _excess(row.rmse_plain, row)),
        _bars("before maintenance", rows, lambda row: _excess(row.rmse_unmaintained, row)),
        _bars("after", rows, lambda row: _excess(row.rmse_stand_in, row)),
        _bars("change on pre-drift data", rows, lambda row: _percent(row.rmse_pre_drift, row.rmse_pre_drift_before)),
    ]
    return Chart(f"{kind.capitalize()} drift", _figure(bars, "", "RMSE over the node's own, %"), _STORIES[kind])


def _on_others(row: Row) -> float:
    return _percent(row.rmse_others, row.rmse_others_before)


def _others(rows: Sequence[Row]) -> Chart:
    bars = [_bars(kind, [row for row in rows if row.drift == kind], _on_others) for kind in KINDS]
    note = "What maintaining for one node does to the stand-in's error on the others."
    return Chart("Other nodes", _figure(bars, "", "change in RMSE, %"), note)


def _transfer(rows: Sequence[Row]) -> list[Chart]:
    def chart(title: str, figure: Callable[[Row], float], axis: str) -> Chart:
        points = [
            {
                "mode": "markers",
                "name": strategy,
                "marker": {"size": 9},
                "x": [row.bytes / 1000 for row in rows if row.strategy == strategy],
                "y": [round(figure(row), 2) for row in rows if row.strategy == strategy],
                "text": [html.escape(row.node) for row in rows if row.strategy == strategy],
            }
            for strategy in STRATEGIES
        ]
        return Chart(title, _figure(points, "summary, kB", axis), "Under total drift. Bottom left is best.")

    return [
        chart("On the failed node", lambda row: _excess(row.rmse_stand_in, row), "RMSE over the node's own, %"),
        chart("On the other nodes", _on_others, "change in RMSE, %"),
    ]


def _outage_chart(drill: Drill) -> Chart:
    lines = [
        {
            "mode": "lines+markers",
            "name": name,
            "x": list(HOURS),
            "y": [
                round(
                    fmean(_percent(getattr(row, key), row.rmse_healthy) for row in drill.outages if row[1] == each), 1
                )
                for each in HOURS
            ],
        }
        for name, key in (("no fresh readings", "rmse_profile"), ("with readings", "rmse_fresh"))
    ]
    return Chart(
        "Mean of the nodes", _figure(lines, "length of the outage", "RMSE over a healthy node's, %"), wide=True
    )


def _figure(data: list[dict[str, Any]], x: str, y: str) -> Figure:
    return {
        "data": data,
        "layout": {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}, "rangemode": "tozero"}},
    }
