"""How a stand-in's real forecasts fare as an outage lasts, from profiles alone and with fresh readings."""

from functools import partial
from typing import NamedTuple

import numpy as np

from metercast.compute.cpu import CpuNetwork
from metercast.compute.layers import Floats
from metercast.evaluation.drill.lives import Life, engine_of
from metercast.evaluation.drill.nodes import Node
from metercast.fleet.fleet import Fleet
from metercast.forecaster import Forecaster
from metercast.resilience import wire
from metercast.resilience.handover import REFRESH_DAYS
from metercast.resilience.profiles import Profiles, take_profiles, to_columns
from metercast.resilience.stand_in import StandIn, fleet_shape

HOURS = {"1 hour": 1, "1 day": 24, "1 week": 168}
_WEEKS = 4


class Outage(NamedTuple):
    """Errors of day-ahead forecasts, in each meter's standard deviations."""

    node: str
    length: str
    rmse_healthy: float  # of the node itself, had it not failed
    rmse_profile: float  # of the stand-in, with no fresh readings
    coverage_profile: float
    rmse_fresh: float  # when it is sent the readings
    coverage_fresh: float
    profile_bytes: int  # a week


def measure_outages(life: Life, weights: Floats, stretch: tuple[float, float]) -> list[Outage]:
    """Every length of outage is scored on the same days. The profiles are 0 to 6 days old at the failure, in turn."""
    node, forecaster = life.node, life.resume()
    per_day, rows, engine = node.grid.per_day, np.arange(len(node.meters)), engine_of(forecaster)
    week = REFRESH_DAYS * per_day
    issues = range(node.end - min(_WEEKS, (node.end - node.drifts) // week) * week, node.end, per_day)
    healthy = _healthy(node, forecaster, issues)
    actual = np.stack([node.between(issue, issue + per_day) for issue in issues])
    known, scale = np.isfinite(actual + healthy), np.nanstd(node.values, axis=1)[:, None]
    run = partial(CpuNetwork(engine.model.architecture).predict, weights)

    def rmse(means: Floats) -> float:
        return float(np.sqrt(np.mean(((means - actual) / scale)[known] ** 2)))

    def score(weekly: list[Profiles], fresh: int) -> tuple[float, float]:
        forecasts = []
        for day, issue in enumerate(issues):
            fleet = _holding(node, engine.fleet, issue - fresh, issue)
            profiles = weekly[day // REFRESH_DAYS]
            stand_in = StandIn(fleet, fleet_shape(profiles), engine.model, run, stretch)
            forecasts.append(stand_in.forecast(profiles, rows, issue, per_day, (0.1, 0.9)))
        mean, low, high = np.stack(forecasts, axis=1)
        return rmse(mean), float(np.mean(((low <= actual) & (actual <= high))[known]))

    outages = []
    for length, hours in HOURS.items():
        gap = -(-hours * per_day // 24)
        owners = (_holding(node, engine.fleet, node.first, issue - gap) for issue in issues[::REFRESH_DAYS])
        weekly = [take_profiles(fleet, rows)[0] for fleet in owners]
        size = len(wire.pack({"meters": node.meters.to_list()}, to_columns(weekly[-1])))
        outages.append(Outage(node.name, length, rmse(healthy), *score(weekly, 0), *score(weekly, gap), size))
    return outages


def _healthy(node: Node, forecaster: Forecaster, issues: range) -> Floats:
    """The node's own forecasts, by issue, meter and lead."""
    means = np.full((len(issues), len(node.meters), issues.step), np.nan, np.float32)
    for day, issue in enumerate(issues):
        forecaster.learn(node.table(issue - issues.step if day else node.drifts, issue))
        table = forecaster.forecast("24h", at=node.grid.moment(issue))
        found = node.meters.search_sorted(table["meter"].gather_every(issues.step)).to_numpy()
        means[day, found] = table["mean"].to_numpy().reshape(-1, issues.step)
    return means


def _holding(node: Node, like: Fleet, first: int, end: int) -> Fleet:
    """A fleet with the node's readings from slot `first` to slot `end`."""
    fleet = Fleet(node.grid, like.calendar, like.weather)
    fleet.roster.enrol(node.meters)
    fleet.reserve()
    first = max(first, end - fleet.history.values.shape[1])
    values = node.between(first, end)
    rows, slots = np.nonzero(np.isfinite(values))
    fleet.history.write(rows.copy(), first + slots, values[rows, slots], np.zeros(4, np.int64), len(rows) + 1, 0)
    return fleet
