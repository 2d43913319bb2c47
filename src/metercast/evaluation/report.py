"""A backtest as one offline page."""

import html
from collections.abc import Sequence
from typing import Any

import polars as pl

from metercast.evaluation.backtest import Backtest, Results
from metercast.evaluation.fan import BLUE, INK, fan_chart
from metercast.evaluation.metrics import MODEL, REFERENCE
from metercast.evaluation.page import Chart, Figure, Picker, Section, Table, render_page
from metercast.evaluation.scoreboard import drift_events, headline, methods_table, ranked, series_table
from metercast.evaluation.wording import band_name, counted, figure, local_time, method_name, on_local_clock, share
from metercast.models.groups import TOTAL

_FAN_POINTS = 60_000
_MOST_FANS = 60
_MOST_ROWS = 200
_MOST_DOTS = 1_000
_MOST_STEPS = 340
_COLOURS = {MODEL: BLUE, REFERENCE: "#e08a00", "yesterday": "#1a9a77", "last_week": "#b560a8", "persistence": "#8a94a3"}
_DRIFT = "rgba(209, 73, 91, 0.16)"


def report_page(result: Backtest, credit: str = "") -> str:
    scores, fleet = result.meters.scores, len(result.forecaster.meters) > 1
    sections = [
        Section("Forecasts against actuals", [_fans(result, each) for each in (result.groups, result.meters) if each]),
        Section(
            "Accuracy", [methods_table(scores), _error_by_lead(result), _error_over_time(result), *_drift_table(result)]
        ),
    ]
    if len(result.levels) > 1:
        text = f"The {band_name(result.levels)} should hold that share of the readings at each lead, for each meter."
        by_lead = Chart("Coverage by lead", _against_lead(result, "coverage", [MODEL], **_due(result)), wide=not fleet)
        sections.append(Section("Coverage", [by_lead, _coverage_by_meter(result)] if fleet else [by_lead], text))
    if fleet:
        sections.append(Section("Meters", [series_table(scores, _MOST_ROWS)], "Those that gain least come first."))
    if result.groups:
        text = "Each interval is scored on the members that have a reading in it."
        sections.append(Section("Groups", [series_table(result.groups.scores, _MOST_ROWS)], text))
    return render_page("Backtest", f"{headline(result)} {credit}", sections, _tiles(result))


def _tiles(result: Backtest) -> list[tuple[str, str]]:
    model = result.meters.scores.overall().row(0, named=True)
    ratios = ranked(result.meters.scores)["relative_rmse"].drop_nulls()
    tiles = [(figure(model["mae"]), "mean absolute error per interval")]
    if len(ratios):
        gain = 1 - model["relative_rmse"]
        tiles.append((f"{abs(gain):.1%} {'lower' if gain >= 0 else 'higher'}", "RMSE than the 7-day mean"))
    if len(ratios) > 1:
        tiles.append((f"{(ratios < 1).sum():,} of {len(ratios):,}", "meters beat their 7-day mean"))
    if model["coverage"] is not None:
        tiles.append((share(model["coverage"]), f"of readings inside the {band_name(result.levels)}"))
    return tiles


def _fans(result: Backtest, results: Results) -> Picker:
    table = ranked(results.scores)
    noun, names = table.columns[0], table.to_series()
    most = max(3, min(_MOST_FANS, _FAN_POINTS // results.traces.length))
    middle = len(names) // 2
    # The worst, and an even spread of the rest. The first shown is the fleet total, or else the median.
    spread = range(len(names) - 1, -1, -max(1, 2 * len(names) // most))
    ranks = range(len(names)) if len(names) <= most else {*range(most // 2), *spread}
    opening = names.index_of(TOTAL) if noun == "group" else None
    opening = middle if opening is None else opening
    intervals = [(band_name(result.levels), "low", "high")] if len(result.levels) > 1 else []
    figures = []
    for rank in [opening, *sorted(set(ranks) - {opening})]:
        trace = results.traces.of(names[rank])
        place = "worst" if rank == 0 else "median" if rank == middle else f"{len(names) - rank:,} of {len(names):,}"
        label = names[rank] + f" ({place})" * (noun == "meter" and len(names) > 2)
        figures.append((label, fan_chart(trace, trace, intervals, result.forecaster.settings.timezone)))
    note = "The last days that were scored. Each interval shows the latest forecast issued before it."
    return Picker(f"By {noun}", figures, note)


def _lines(table: pl.DataFrame, x: pl.Series, column: str, methods: Sequence[str]) -> list[dict[str, Any]]:
    parts = table.with_columns(x.alias("x")).partition_by("method", as_dict=True)
    return [
        {
            "x": parts[method,]["x"].to_list(),
            "y": parts[method,][column].round_sig_figs(4).to_list(),
            "name": method_name(method),
            "mode": "lines" if len(parts[method,]) > 12 else "lines+markers",
            "line": {"color": _COLOURS[method], "width": 2.2 if method == MODEL else 1.3},
            "zorder": int(method == MODEL),
        }
        for method in methods
    ]


def _against_lead(result: Backtest, column: str, methods: Sequence[str], **layout: Any) -> Figure:
    leads = result.meters.scores.by_lead()["lead_minutes"].unique()
    table = result.meters.scores.by_lead(leads.sort().gather_every(-(-len(leads) // _MOST_STEPS)).to_list())
    xaxis = {"title": {"text": "lead, hours"}, "hoverformat": ".3~g"}
    data = _lines(table, table["lead_minutes"] / 60, column, methods)
    return {"data": data, "layout": {"hovermode": "x unified", "xaxis": xaxis, **layout}}


def _error_by_lead(result: Backtest) -> Chart:
    chart = _against_lead(result, "rmse", list(_COLOURS), yaxis={"title": {"text": "RMSE"}, "rangemode": "tozero"})
    daily = result.every.total_seconds() % 86_400 == 0 and result.interval.days == 0
    note = "Forecasts are issued at one time of day, so the lead also follows the clock." if daily else ""
    return Chart("Error by lead", chart, note)


def _error_over_time(result: Backtest) -> Chart:
    timezone, pool = result.forecaster.settings.timezone, -(-len(result.issued) // _MOST_STEPS)
    table = result.meters.scores.by_issue(pool)
    data = _lines(table, on_local_clock(table["issued"], timezone), "rmse", (MODEL, REFERENCE))
    first, last = result.issued[0], result.issued[-1] + result.horizon
    spells = [(event["start"], event["end"] or last) for event in drift_events(result)]
    edges = [on_local_clock(pl.Series([max(start, first), end]), timezone) for start, end in spells if end > first]
    style = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": _DRIFT, "line": {"width": 0}}
    shapes = [
        {"x0": start, "x1": end, "name": "drift", "showlegend": place == 0, **style}
        for place, (start, end) in enumerate(edges)
    ]
    layout = {
        "hovermode": "x unified",
        "xaxis": {"type": "date", "title": {"text": "issued"}},
        "yaxis": {"title": {"text": "RMSE"}, "rangemode": "tozero"},
        "shapes": shapes,
    }
    note = f"{counted(len(shapes), 'drift event')} in this period." if shapes else "No drift event in this period."
    return Chart("Error over time", {"data": data, "layout": layout}, note)


def _drift_table(result: Backtest) -> list[Table]:
    timezone = result.forecaster.settings.timezone
    rows = [
        [
            local_time(event["start"], timezone),
            local_time(event["end"], timezone) if event["end"] else "still going",
            f"{event['peak']:.1f} × usual",
        ]
        for event in drift_events(result)
    ]
    note = "Spells in which the model's loss stayed well above its usual level."
    return [Table("Drift events", ["from", "to", "peak loss"], rows, note, labels=2)] if rows else []


def _due(result: Backtest) -> dict[str, Any]:
    """A coverage axis, with a line at the share that is due."""
    due = result.levels[-1] - result.levels[0]
    line = {"color": INK, "width": 1, "dash": "dash"}
    span = {"include": [max(due - 0.15, 0), min(due + 0.15, 1)]}
    return {
        "yaxis": {"title": {"text": "coverage"}, "tickformat": ".0%", "hoverformat": ".1%", "autorangeoptions": span},
        "shapes": [{"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": due, "y1": due, "line": line}],
        "showlegend": False,
    }


def _coverage_by_meter(result: Backtest) -> Chart:
    table = ranked(result.meters.scores).sort("coverage").with_row_index("rank", 1)
    stride = -(-len(table) // _MOST_DOTS)
    shown = table.filter(((pl.col("rank") - 1) % stride == 0) | (pl.col("rank") == len(table)))
    dots = {
        "x": shown["rank"].to_list(),
        "y": shown["coverage"].round(4).to_list(),
        "text": [html.escape(name[:80], quote=False) for name in shown["meter"]],
        "mode": "markers",
        "hoverinfo": "text+y",
        "marker": {"size": 7 if len(shown) < 100 else 4},
    }
    title = "meters, lowest first" + f" (one in {stride:,} drawn)" * (stride > 1)
    xaxis = {"title": {"text": title}, "showticklabels": len(table) > 9, "zeroline": False}
    return Chart("Coverage by meter", {"data": [dots], "layout": {"xaxis": xaxis, **_due(result)}})
