"""Models, and the calibration of their intervals."""

from collections.abc import Callable

from metercast.models.cnn_lstm import CnnLstm
from metercast.models.gated import GatedModel
from metercast.models.model import Model

MODELS: dict[str, Callable[[], Model]] = {"default": GatedModel, "cnn-lstm": CnnLstm}
