"""The one object that every command drives."""

from metercast.forecaster.api import Forecaster
from metercast.forecaster.intake import Intake
from metercast.forecaster.settings import Settings

__all__ = ["Forecaster", "Intake", "Settings"]
