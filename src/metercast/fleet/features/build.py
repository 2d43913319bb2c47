"""Builds the network's inputs for many (meter, origin) pairs, 16 at a time."""

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metercast._jit import kernel
from metercast.compute.simd import LANES, lanes
from metercast.fleet.features import decomposition, inputs, motifs, recent, same_time, window
from metercast.fleet.features import workspace as w
from metercast.fleet.features.inputs import FEATURES, ROW
from metercast.fleet.features.workspace import Workspace
from metercast.fleet.view import View

_scratch = threading.local()


class Features(NamedTuple):
    """One row per lead. The forecast is `reference + unit * output`, kept between `floor` and `ceiling`."""

    x: NDArray[np.float32]
    reference: NDArray[np.float32]
    unit: NDArray[np.float32]
    doubt: NDArray[np.float32]  # the least half-width of the band, in units, until a whole day has been seen
    floor: NDArray[np.float32]
    ceiling: NDArray[np.float32]


def build_features(view: View, leads: NDArray[np.int64]) -> Features:
    """Features of each of the view's pairs at its row of `leads`. A negative lead gives no row."""
    history, timeline, per_day = view.history, view.timeline, view.history.per_day
    space: Workspace | None = getattr(_scratch, "space", None)
    if space is None or space.per_day != per_day:
        space = _scratch.space = Workspace.allocate(per_day, ROW)
    count = int(np.count_nonzero(leads >= 0))
    x, frame = np.empty((count, FEATURES), np.float32), np.empty((ROW - FEATURES, count), np.float32)
    clock = np.float64(2 * math.pi / per_day) * ((timeline.first_clock_slot + view.origins) % per_day)
    sources = history.values, history.newest, timeline.slots, timeline.days, view.weather
    _build(space, *sources, view.stations, view.rows, view.origins, clock, leads, np.empty(count, np.int64), x, frame)
    return Features(x, *frame)


@kernel
def _build(
    space: Workspace,
    rings: NDArray[np.float32],
    newest: NDArray[np.int64],
    slots: NDArray[np.int64],
    days: NDArray[np.float32],
    weather: NDArray[np.float32],
    stations: NDArray[np.int64],
    rows: NDArray[np.int64],
    origins: NDArray[np.int64],
    clock: NDArray[np.float64],
    leads: NDArray[np.int64],
    twins: NDArray[np.int64],
    x: NDArray[np.float32],
    frame: NDArray[np.float32],
) -> None:
    covariates, filled, loaded_end = weather.shape[1], 0, 0
    for first in range(0, len(rows), LANES):
        used, furthest = min(LANES, len(rows) - first), 0
        for lane in range(used):
            for lead in leads[first + lane]:
                if lead >= 0:
                    twins[filled] = space.waiting[lead, lane]  # a repeated hour asks for one lead twice
                    space.waiting[lead, lane], space.waiting[lead, LANES] = filled, 0
                    filled, furthest = filled + 1, max(furthest, lead)
        end = space.origin + (furthest // space.per_day + 1) * space.per_day + space.per_day // 12 + 1
        # Meters that share an origin and a station, as most do, share the work on calendar and weather.
        stale = end > loaded_end
        for lane in range(used):
            i = first + lane
            stale |= space.sources[lane, 0] != origins[i] or space.sources[lane, 1] != stations[i]
            window.load_readings(space, lane, rings[rows[i]], newest[rows[i]], slots, origins[i])
            space.facts[w.SINE, lane], space.facts[w.COSINE, lane] = math.sin(clock[i]), math.cos(clock[i])
        if stale:
            loaded_end = end
            for lane in range(used):
                i = first + lane
                space.sources[lane, 0], space.sources[lane, 1] = origins[i], stations[i]
                for k in range(len(days) + covariates):
                    c = k - len(days)
                    plane = w.WEEKDAY + k if c < 0 else w.OTHER_COVARIATES + c - 1 if c else w.TEMPERATURE
                    signal = days[k] if c < 0 else weather[stations[i], c]
                    window.load_signal(space, lane, plane, signal, origins[i], end)
            if covariates:
                window.derive_drivers(space, covariates, end)
        window.normalise(space, end)
        window.take_profile(space, w.VALUE, w.KNOWN, lanes(space.facts)[w.LEVEL], end)
        decomposition.fit_weather(space, covariates, end)
        decomposition.fit_days(space, end)
        decomposition.fit_surprises(space, end)
        decomposition.fit_cycles(space, end)
        recent.measure_scale(space)
        recent.describe_last_day(space)
        recent.compare_days(space)
        motifs.match_motifs(space)
        day = -1
        for lead in range(furthest + 1):
            if space.waiting[lead, LANES] < 0:
                continue
            if day != lead // space.per_day:
                day = lead // space.per_day
                same_time.summarise_day(space, day)
            inputs.describe_lead(space, lead, covariates)
            for lane in range(used):
                out = space.waiting[lead, lane]
                while out >= 0:
                    for k in range(FEATURES):
                        x[out, k] = space.row[k, lane]
                    for k in range(len(frame)):
                        frame[k, out] = space.row[FEATURES + k, lane]
                    out = twins[out]
            for lane in range(LANES + 1):
                space.waiting[lead, lane] = -1
