"""A node's recent instances: drawn from its readings, summarised within a size, and used to try a stand-in."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast.compute import Network
from metercast.compute.layers import Floats
from metercast.fleet.fleet import Fleet
from metercast.fleet.history import NEVER
from metercast.fleet.lessons import LEADS_PER_PAIR, draw_leads
from metercast.models.model import HIGH, LOW, MEAN, MEDIAN, Model
from metercast.resilience.mock import BAND_OUTPUTS
from metercast.resilience.summaries import Summary, summarise

SUMMARY_BYTES = 34_000
SUMMARY_DAYS, SUMMARY_INSTANCES = 14, 12_000
_PAIRS_AT_ONCE = 128
_INTENSITY = 25
_COVERED = 0.905  # on each side; a little over 0.9, since the weights have already learned from these readings


class Score(NamedTuple):
    rmse: float  # in the network's scaled units
    coverage: float | None  # of the band from p10 to p90, if the network gives one
    stretch: tuple[float, float]  # of each side of that band, that would make it miss a tenth of the time


@dataclass(frozen=True)
class Trial:
    """Instances of one node, and the network that they are for."""

    network: Network
    x: Floats
    y: Floats

    def score(self, weights: Floats, stretch: tuple[float, float] = (1, 1)) -> Score:
        """How `weights` do here, with their band stretched as an earlier score said."""
        outputs = self.network.predict(weights, self.x).astype(np.float64)
        rmse = float(np.sqrt(np.mean((outputs[:, MEAN] - self.y) ** 2)))
        if outputs.shape[1] != BAND_OUTPUTS:
            return Score(rmse, None, (1, 1))
        low, median, high = np.sort(outputs[:, [LOW, MEDIAN, HIGH]], axis=1).T
        below, above = ((self.y - median) / np.maximum(side, 1e-6) for side in (median - low, high - median))
        coverage = float(np.mean((-below <= stretch[0]) & (above <= stretch[1])))
        lower, upper = np.quantile([-below, above], _COVERED, axis=1).clip(0.1, 10).tolist()
        return Score(rmse, coverage, (lower, upper))

    def summary(self, strategy: str, weights: Floats, size: int, seed: int = 0) -> bytes:
        """The wire form of a summary of about `size` bytes, and no more if that can be had. Weights have one size."""
        if strategy == "weights":
            return Summary.of_weights(weights).encode()
        width = self.x[0].size
        fixed = 10 * width + (width * width // 2 + 8 * width if strategy in ("ECG", "MD") else 0) + 300
        each = 2 * self.network.architecture.outputs if strategy == "MD" else width + 2
        count = max(1, (size - fixed) // each) * (_INTENSITY if strategy == "ECG" else 1)
        model, mixing = partial(self.network.predict, weights), min(1, count / len(self.y))
        return summarise(self.x, self.y, strategy, mixing=mixing, intensity=_INTENSITY, model=model, seed=seed).encode()


def draw_trial(fleet: Fleet, model: Model, network: Network, days: int, count: int, seed: int) -> Trial:
    """About `count` instances whose targets are among the fleet's last `days` of readings."""
    history, per_day, random = fleet.history, fleet.grid.per_day, np.random.default_rng(seed)
    end = fleet.watermark() or 0
    first = end - days * per_day
    live = fleet.roster.by_name()[history.newest[fleet.roster.by_name()] >= first]
    pairs = -(-count // min(LEADS_PER_PAIR, per_day)) if len(live) else 0
    rows, leads = np.resize(random.permutation(live), pairs), draw_leads(random, pairs, per_day)
    origins = history.ends_by(
        rows, random.integers(first - per_day // 2, end, pairs) - leads[:, 0] // per_day * per_day
    )
    rows, leads, origins = (column[origins != NEVER] for column in (rows, leads, origins))
    shape = model.architecture.input_shape
    x, y = [np.empty((0, *shape), np.float32)], [np.empty(0, np.float32)]

    def no_forecast(inputs: Floats) -> NDArray[np.float32]:
        return np.zeros((len(inputs), model.architecture.outputs), np.float32)

    for part in fleet.parts(origins, _PAIRS_AT_ONCE, leads[:, 0] // per_day):
        view = fleet.view(rows[part], origins[part])
        targets = view.readings(leads[part])
        usable = np.isfinite(targets) & (view.timeline.slots[view.origins[:, None] + leads[part]] >= first)
        instances = model.review(view, np.where(usable, leads[part], -1), targets[usable], no_forecast)[1]
        x.append(instances.x)
        y.append(instances.y)
    return Trial(network, np.concatenate(x), np.concatenate(y))
