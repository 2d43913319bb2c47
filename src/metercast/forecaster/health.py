"""Whether a meter's readings can be trusted to carry its forecast."""

import numpy as np
from numpy.typing import NDArray

from metercast.forecaster.engine import Engine, Part

STATES = ("ok", "outside_band", "cold_start", "stuck", "silent")  # a later one hides an earlier one
_COLD_DAYS = 7
_OUTER_BAND = (0.01, 0.99)
_METERS_AT_ONCE = 2048


def assess(engine: Engine, rows: NDArray[np.int64], ends: NDArray[np.int64], now: int) -> NDArray[np.int64]:
    """An index into STATES for each meter, whose last reading ends at its slot in `ends`."""
    history, per_day = engine.fleet.history, engine.fleet.grid.per_day
    states = _outside_band(engine, rows, now).astype(np.int64)
    # A whole day, so that PV at night is not stuck; and enough readings that they are not equal by chance.
    still = max(per_day, 7)
    for first in range(0, len(rows), _METERS_AT_ONCE):
        some = slice(first, first + _METERS_AT_ONCE)
        held = np.count_nonzero(np.isfinite(history.values[rows[some]]), axis=1)
        last = history.read(rows[some, None], ends[some, None] - 1 - np.arange(still))
        same = np.count_nonzero(last == last[:, :1], axis=1)
        states[some][held < _COLD_DAYS * per_day] = STATES.index("cold_start")
        states[some][(same == np.isfinite(last).sum(axis=1)) & (4 * same >= 3 * still)] = STATES.index("stuck")
    states[now - ends > per_day] = STATES.index("silent")
    return states


def _outside_band(engine: Engine, rows: NDArray[np.int64], now: int) -> NDArray[np.bool_]:
    """Whether over half of the last 12 hours fell outside the 98% band that was forecast for them."""
    history, count = engine.fleet.history, max(engine.fleet.grid.per_day // 2, 1)
    outside = np.zeros(len(history.newest), np.bool_)
    known, origins = engine.fleet.known_by(rows, now - count)

    def judge(part: Part) -> None:
        actual = history.read(known[part.which, None], np.arange(now - count, now))
        _, low, high = part.values.reshape(3, -1, count)
        outside[known[part.which]] = 2 * np.count_nonzero((actual < low) | (actual > high), axis=1) > count

    engine.forecast(known, origins, now - count, count, _OUTER_BAND, judge)
    return outside[rows]
