"""Keeps work going when an accelerator fails."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import Floats
from metercast.compute.losses import Loss
from metercast.compute.optimiser import Adam, Weights
from metercast.compute.spans import Span
from metercast.errors import MetercastError

# PyTorch raises RuntimeError for every CUDA fault, and for running out of memory. A link raises OSError.
DEVICE_FAULTS = RuntimeError, OSError, MemoryError, MetercastError


class WithFallback:
    """Opens a device when it is first needed. From its first fault on, the host does that call and all later ones.

    A device must leave the training state as it was when it fails.
    """

    def __init__(self, name: str, open_device: Callable[[], Any], host: Any) -> None:
        self.architecture, self.failed = host.architecture, False
        self._name, self._open, self._host = name, open_device, host
        self._device: Any = None
        self._opening = threading.Lock()

    def predict(self, weights: Floats, x: Floats) -> Floats:
        outputs: Floats = self._call("predict", weights, x)
        return outputs

    def run(self, span: Span, weights: Floats, rows: Floats) -> Floats:
        outputs: Floats = self._call("run", span, weights, rows)
        return outputs

    def train(
        self, state: Weights, x: Floats, y: Floats, order: NDArray[np.int64], batch: int, loss: Loss, adam: Adam
    ) -> float:
        return float(self._call("train", state, x, y, order, batch, loss, adam))

    def fail(self, error: BaseException) -> None:
        if not self.failed:
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            logging.getLogger("metercast").warning("The %s failed, so the CPU takes over: %s", self._name, cause)
        self.failed, self._device = True, None

    def _call(self, method: str, *arguments: Any) -> Any:
        if not self.failed:
            try:
                with self._opening:
                    device = self._device = self._device or self._open()
                return getattr(device, method)(*arguments)
            except DEVICE_FAULTS as error:
                self.fail(error)
        return getattr(self._host, method)(*arguments)
