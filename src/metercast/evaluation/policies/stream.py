"""Turns customers' readings into the paper's stream of one-step instances."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from metercast.compute.layers import Floats
from metercast.errors import InputError
from metercast.models.cnn_lstm import LOOK_BACK, fill_gaps

SCENARIOS = ("sequential", "interleaved")
FEWEST_READINGS = 200
_HELD_OUT = 0.1


class Customer(NamedTuple):
    """One meter's instances in time order, scaled so that its readings span 0 to 1."""

    meter: str
    x: Floats
    y: Floats


@dataclass(frozen=True)
class Stream:
    x: Floats
    y: Floats
    arrivals: NDArray[np.float64]  # seconds on the simulated clock
    held_out_x: Floats
    held_out_y: Floats


def choose_customers(readings: pl.DataFrame, interval: timedelta, count: int, length: int, seed: int) -> list[Customer]:
    """Up to ``count`` meters at random, those with ``length`` readings before the rest, each cut to that length."""
    usable = (
        readings.group_by("meter")
        .agg(size=pl.len().clip(upper_bound=length), varies=pl.col("value").min() < pl.col("value").max())
        .filter("varies", pl.col("size") >= FEWEST_READINGS)
        .sort("meter")
    )
    shuffled = usable[np.random.default_rng(seed).permutation(len(usable))]
    customers: list[Customer] = []
    # A few spares, for meters whose gaps leave too few instances.
    for meter in shuffled.sort("size", descending=True, maintain_order=True)["meter"].head(count + 20):
        customer = _customer(meter, readings.filter(pl.col("meter") == meter).sort("time").head(length), interval)
        if customer and len(customers := [*customers, customer]) == count:
            return customers
    if not customers:
        raise InputError(f"no meter has {FEWEST_READINGS} readings that vary, with few gaps; give a longer history")
    logging.getLogger("metercast").warning(f"Using {len(customers)} of {count} customers: no more meters qualify.")
    return customers


def _customer(meter: str, readings: pl.DataFrame, interval: timedelta) -> Customer | None:
    values = readings["value"].to_numpy()
    if not 0 < np.ptp(values) < np.inf:
        return None
    steps = np.diff(readings["time"].dt.epoch("s").to_numpy()) / interval.total_seconds()
    # A gap as long as a window spoils the same instances as any longer one.
    slots = np.concatenate([[0], steps.round().clip(1, LOOK_BACK).cumsum()]).astype(np.int64)
    series = np.full(slots[-1] + 1, np.nan, np.float32)
    series[slots] = (values - values.min()) / np.ptp(values)
    targets = slots[slots >= LOOK_BACK]
    x = fill_gaps(sliding_window_view(series, LOOK_BACK)[targets - LOOK_BACK])
    whole = ~np.isnan(x).any(axis=1)
    return Customer(meter, x[whole, :, None], series[targets[whole]]) if whole.sum() >= FEWEST_READINGS / 2 else None


def build_stream(customers: list[Customer], scenario: str, rate: float, seed: int) -> Stream:
    """Customers one after another or together, as Poisson arrivals. The last tenth of each is held out."""
    x, y = np.concatenate([each.x for each in customers]), np.concatenate([each.y for each in customers])
    progress = np.concatenate([np.arange(len(each.y)) / len(each.y) for each in customers])
    held_out = progress >= 1 - _HELD_OUT
    order = np.flatnonzero(~held_out)
    if scenario == "interleaved":
        order = order[np.argsort(progress[order], kind="stable")]
    arrivals = np.random.default_rng(seed).exponential(1 / rate, len(order)).cumsum()
    return Stream(x[order], y[order], arrivals, x[held_out], y[held_out])
