"""Checks on what callers pass. The kernels work on bare addresses, so nothing unchecked may reach them."""

import math

import numpy as np

from metercast.compute.cpu.interpreter import Integers
from metercast.compute.layers import Architecture
from metercast.compute.memory import Floats
from metercast.compute.optimiser import Weights
from metercast.errors import InputError


def as_weights(architecture: Architecture, weights: Floats) -> Floats:
    weights = np.ascontiguousarray(weights, np.float32)
    if weights.shape != (architecture.size,):
        raise InputError(f"The weights have shape {weights.shape}. This network needs ({architecture.size},).")
    return weights


def check_state(architecture: Architecture, state: Weights) -> None:
    """Training writes into the state's arrays, so a converted copy would not do."""
    for array in state.arrays:
        if as_weights(architecture, array) is not array or not array.flags.writeable:
            raise InputError("Training needs writable, contiguous float32 arrays. Train on the state's copy().")


def as_samples(architecture: Architecture, x: Floats) -> Floats:
    """One flat row for each sample."""
    x, shape = np.ascontiguousarray(x, np.float32), architecture.input_shape
    if x.shape[1:] != shape and x.shape[1:] != (math.prod(shape),):
        raise InputError(f"The samples have shape {x.shape[1:]}. This network needs {shape}.")
    return x if x.ndim == 2 else x.reshape(-1, shape[0] * shape[1])


def as_targets(y: Floats, samples: int) -> Floats:
    y = np.ascontiguousarray(y, np.float32)
    if y.shape != (samples,):
        raise InputError(f"The targets have shape {y.shape} for {samples} samples. Give one number for each sample.")
    return y


def as_order(order: Integers, samples: int) -> Integers:
    order = np.ascontiguousarray(order)
    if order.ndim != 1 or order.dtype.kind not in "iu" or not len(order):
        raise InputError("There are no rows to train on. Give a list of at least one row number.")
    order = order.astype(np.int64, copy=False)
    unsigned = order.view(np.uint64)  # where a negative number looks huge
    if unsigned[unsigned.argmax()] >= samples:
        raise InputError(f"The order names a row that does not exist. Keep it from 0 to {samples - 1}.")
    return order
