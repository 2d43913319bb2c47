"""What a Forecaster is told at the start, and what it may be asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral

from metercast.compute.backend import check_device
from metercast.errors import InputError
from metercast.models import MODELS
from metercast.readings import check_timezone, format_duration, parse_duration
from metercast.updates import parse_policy

BAND = (0.1, 0.5, 0.9)
LONGEST_HORIZON = timedelta(days=7)
_MOST_LEVELS = 99


@dataclass(frozen=True)
class Settings:
    interval: timedelta | None
    timezone: str | None
    country: str | None
    model: str
    policy: str
    device: str
    seed: int

    def __post_init__(self) -> None:
        if self.timezone is not None:
            check_timezone(self.timezone)
        if self.model not in MODELS:
            raise InputError(f"there is no model {self.model!r}; choose from {', '.join(MODELS)}")
        check_device(self.device)
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**63:
            raise InputError(f"the seed cannot be {self.seed!r}; give a whole number from 0 up")
        parse_policy(self.policy)


def parse_horizon(horizon: str | timedelta) -> timedelta:
    length = parse_duration(horizon)
    if not timedelta() < length <= LONGEST_HORIZON:
        raise InputError(f"a horizon of {format_duration(length)} cannot be forecast; give more than 0 and up to 7d")
    return length


def name_levels(quantiles: Sequence[float]) -> dict[str, float]:
    """Column names and their levels, from low to high.

    >>> name_levels([0.9, 0.025])
    {'p2.5': 0.025, 'p90': 0.9}
    """
    if len(quantiles) > _MOST_LEVELS or not all(0.002 <= level <= 0.998 for level in quantiles):
        raise InputError(f"give up to {_MOST_LEVELS} quantiles from 0.002 to 0.998, such as 0.05, 0.5 and 0.95")
    return {f"p{100 * level:g}": float(level) for level in sorted(quantiles)}
