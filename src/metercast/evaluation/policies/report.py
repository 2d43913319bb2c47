"""The table and the page of a policy comparison. The charts follow the paper's Figures 9 to 12."""

import itertools
import math
from typing import Any

import numpy as np

from metercast.evaluation.page import Chart, Figure, Section, Table, render_page
from metercast.evaluation.policies.comparison import Experiment, Result
from metercast.evaluation.policies.simulation import Outcome

# Heading, then the key and format of the figure in a row.
_COLUMNS = {
    "scenario": ("scenario", ""),
    "policy": ("policy", ""),
    "RMSE": ("rmse", ".4f"),
    "spread": ("rmse_spread", ".4f"),
    "held out": ("held_out_rmse", ".4f"),
    "train s": ("train_seconds", ".3g"),
    "updates": ("updates", ","),
    "max queue": ("max_queue", ","),
    "trained on": ("trained_share", ".0%"),
    "drift events": ("drift_events", ","),
}
HEADER = list(_COLUMNS)
_COLOURS = ("#0b63ce", "#e08a00", "#1a9a77", "#b560a8", "#d1495b", "#56b4e9", "#7a5c2e", "#8a94a3", "#1c2430")
_STORIES = {"sequential": "Customers send one after another.", "interleaved": "Customers send at the same time."}
_QUEUE_POINTS = 2_000


def cells(experiment: Experiment, results: list[Result]) -> list[list[str]]:
    rows = map(experiment.row, results)
    return [[format(row[key], style) for key, style in _COLUMNS.values()] for row in rows]


def describe(experiment: Experiment) -> str:
    cost, rate = experiment.profile
    return (
        f"Simulated: the CNN-LSTM learns from {rate:,.6g} instances a second, at {cost.per_sample:.2g} s a sample and "
        f"{cost.per_update:.2g} s an update. Errors are one step ahead, with each meter scaled from 0 to 1. "
        f"Customers: {', '.join(customer.meter for customer in experiment.customers)}."
    )


def render_report(experiment: Experiment, results: list[Result]) -> str:
    by_scenario = itertools.groupby(results, lambda result: result.scenario)
    sections = [_scenario(experiment, scenario, list(group)) for scenario, group in by_scenario]
    sections.append(_stability(experiment.overload()))
    return render_page("Update policies", describe(experiment), sections)


def _scenario(experiment: Experiment, scenario: str, results: list[Result]) -> Section:
    names, rate = [result.policy for result in results], experiment.profile.rate
    windows = {result.policy: result.window_rmse for result in results}
    count = len(results[0].window_rmse)
    shares = np.arange(1, count + 1) / count
    over_time = {name: (shares * len(results[0].outcome.errors) / rate, rmse) for name, rmse in windows.items()}
    cumulative = {name: (np.sort(rmse), shares) for name, rmse in windows.items()}
    boxes = [
        {"type": "box", "name": name, "y": rmse, "marker": {"color": colour}, "showlegend": False}
        for (name, rmse), colour in zip(windows.items(), itertools.cycle(_COLOURS))
    ]
    errors = [
        {"type": "bar", "name": kind, "x": names, "y": [getattr(result.outcome, field) for result in results]}
        for kind, field in (("training", "training_rmse"), ("inference", "rmse"), ("held out", "held_out_rmse"))
    ]
    times = [{"type": "bar", "x": names, "y": [1_000 * result.seconds_per_instance for result in results]}]
    queues = {result.policy: _queue(result.outcome) for result in results}
    charts = [
        Chart("Error over time", _figure(_lines(over_time), "simulated seconds", "RMSE"), wide=True),
        Chart(
            "Its distribution", _figure(_lines(cumulative), "RMSE", "share of the stream"), "Further left is better."
        ),
        Chart("Its spread", _figure(boxes, "", "RMSE")),
        Chart(
            "Training, inference and held-out error",
            _figure(errors, "", "RMSE"),
            "Training: each update's new instances, just after it. Held out: each customer's last tenth.",
        ),
        Chart("Training time per instance", _figure(times, "", "milliseconds")),
        Chart("Queue length", _figure(_lines(queues), "simulated seconds", "instances"), wide=True),
    ]
    note = "RMSE is of forecasts as served; spread is its standard deviation over the stream. Lower is better."
    table = Table("Results", HEADER[1:], [row[1:] for row in cells(experiment, results)], note)
    return Section(scenario.capitalize(), [table, *charts], _STORIES[scenario])


def _stability(outcomes: dict[str, Outcome]) -> Section:
    queues = {name: _queue(outcome) for name, outcome in outcomes.items()}
    chart = Chart("Queue length", _figure(_lines(queues), "simulated seconds", "instances"), wide=True)
    text = "Here the settings ask for more epochs than the trainer has time for. The bound trains fewer, and keeps up."
    return Section("The queue-stability bound", [chart], text)


def _queue(outcome: Outcome) -> tuple[Any, Any]:
    """The queue's trace, thinned to the peak of each stretch if it is long."""
    starts = np.arange(0, len(outcome.queue), math.ceil(len(outcome.queue) / _QUEUE_POINTS))
    return outcome.queue[starts, 0].round(4), np.maximum.reduceat(outcome.queue[:, 1], starts)


def _lines(curves: dict[str, tuple[Any, Any]]) -> list[dict[str, Any]]:
    return [
        {"mode": "lines", "name": name, "x": x, "y": y, "line": {"color": colour, "width": 1.2 if position else 2.5}}
        for position, ((name, (x, y)), colour) in enumerate(zip(curves.items(), itertools.cycle(_COLOURS)))
    ]


def _figure(data: list[dict[str, Any]], x: str, y: str) -> Figure:
    return {"data": data, "layout": {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}}
