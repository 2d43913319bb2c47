"""A forecast for an absent node's meter, made here."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from metercast.fleet.grid import MICROSECOND
from metercast.fleet.history import NEVER
from metercast.forecaster.api import forecast_table
from metercast.forecaster.settings import name_levels
from metercast.resilience.profiles import ABSENT
from metercast.resilience.stand_in import StandIn, fleet_shape
from metercast.service.answers import forecast_documents
from metercast.service.peers.cluster import Cluster
from metercast.service.peers.peer import Peer


def stand_in_forecast(
    cluster: Cluster, owner: Peer, meter: str, horizon: timedelta, quantiles: Sequence[float]
) -> bytes | None:
    """The answer as JSON, or None with neither a profile nor a fresh reading to go by."""
    name, levels, share, enhancer = pl.Series("meter", [meter]), name_levels(quantiles), owner.share, cluster.enhancer
    fitness = owner.heartbeat.stand_ins.get(cluster.name) if owner.heartbeat else None
    with owner.lock:
        with cluster.directory.lock:
            if (row := share.roster.find(name))[0] < 0:
                return None
            profiles, shape = share.profiles[row], fleet_shape(share.profiles)
        fleet = owner.fresh()
        ends = [end for end in (share.watermark, fleet.watermark()) if end is not None]
        first, rows = max(ends, default=NEVER), fleet.roster.find(name).clip(0)
        if not ends or (profiles["age"][0] == ABSENT and fleet.history.ends_by(rows, first)[0] == NEVER):
            return None
        run = partial(enhancer.network.predict, enhancer.weights_for(owner.name))
        stand_in = StandIn(fleet, shape, enhancer.model, run, fitness.stretch if fitness else (1, 1))
        count = int(np.ceil(horizon / MICROSECOND / fleet.grid.interval))
        values = stand_in.forecast(profiles, rows, first, count, list(levels.values()))
    table = forecast_table(name, fleet.grid, first, levels, values)
    return next(forecast_documents(table, fleet.grid.timezone, cluster.name, stand_in=True))[1]
