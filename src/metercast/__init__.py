"""Load forecasts with calibrated intervals for every meter in a fleet, learned from the stream."""

import importlib
from typing import TYPE_CHECKING, Any

from metercast.errors import InputError, MetercastError, MissingExtraError, StateError

if TYPE_CHECKING:
    from metercast.evaluation.backtest import backtest
    from metercast.forecaster import Forecaster
    from metercast.readings import read, read_weather

__all__ = [
    "Forecaster",
    "InputError",
    "MetercastError",
    "MissingExtraError",
    "StateError",
    "backtest",
    "read",
    "read_weather",
]

# Imported on first use, so that `metercast --help` loads neither Polars nor Numba.
_MODULES = {
    "Forecaster": "forecaster",
    "backtest": "evaluation.backtest",
    "read": "readings",
    "read_weather": "readings",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'metercast' has no attribute {name!r}")
    return getattr(importlib.import_module(f"metercast.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
