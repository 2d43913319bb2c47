"""The same layer lists in PyTorch. Autograd makes this the reference for the CPU back end."""

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import LSTM, Architecture, Conv1D, Dense, MaxPool, Mix, ReLU, Sigmoid, Stage, Tanh
from metercast.compute.losses import Absolute, Huber, Loss, Pinball, Squared, Term
from metercast.compute.memory import Floats
from metercast.compute.optimiser import Adam, Weights
from metercast.errors import MissingExtraError

try:
    import torch
    from torch.nn import functional
except ImportError as error:
    raise MissingExtraError("PyTorch is not installed. Install it with: pip install 'metercast[gpu]'") from error


class TorchNetwork:
    """A `Network` made of PyTorch's own layers, losses and optimiser. `dtype` is that of its arithmetic."""

    def __init__(self, architecture: Architecture, dtype: torch.dtype = torch.float32) -> None:
        self.architecture = architecture
        self._dtype = dtype

    def predict(self, weights: Floats, x: Floats) -> Floats:
        with torch.inference_mode():
            return _floats(self._forward(self._tensor(weights), self._tensor(x)))

    def gradient(self, weights: Floats, x: Floats, y: Floats, loss: Loss) -> Floats:
        flat = self._tensor(weights).requires_grad_()
        return _floats(torch.autograd.grad(self._loss(flat, x, y, loss), flat)[0])

    def train(
        self, state: Weights, x: Floats, y: Floats, order: NDArray[np.int64], batch: int, loss: Loss, adam: Adam
    ) -> float:
        current, averaged, first, second = tensors = [self._tensor(array) for array in state.arrays]
        optimiser = torch.optim.AdamW([current.requires_grad_()], adam.rate, adam.BETAS, adam.EPSILON, adam.decay)
        optimiser.state[current] = {"step": torch.tensor(float(state.steps)), "exp_avg": first, "exp_avg_sq": second}
        total = 0.0
        for start in range(0, len(order), batch):
            rows = order[start : start + batch]
            mean = self._loss(current, x[rows], y[rows], loss)
            (current.grad,) = torch.autograd.grad(mean, current)
            torch.nn.utils.clip_grad_norm_(current, adam.clip)
            optimiser.step()
            averaged.lerp_(current.detach(), adam.average or 1.0)
            total += mean.item() * len(rows)
            state.steps += 1
        for array, tensor in zip(state.arrays, tensors, strict=True):
            array[:] = _floats(tensor)
        return total / len(order)

    def _tensor(self, array: Floats) -> torch.Tensor:
        return torch.tensor(array, dtype=self._dtype)

    def _loss(self, weights: torch.Tensor, x: Floats, y: Floats, loss: Loss) -> torch.Tensor:
        outputs, target = self._forward(weights, self._tensor(x)).unbind(1), self._tensor(y)
        terms = [term.weight * _term(term, output, target) for term, output in zip(loss, outputs, strict=True)]
        return torch.stack(terms).sum()

    def _forward(self, weights: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        values = x = x.reshape(len(x), *self.architecture.input_shape)
        for stage in self.architecture.stages:
            values = apply_stage(stage, stage.views(weights), values, x)
        return values


def apply_stage(stage: Stage, arrays: tuple[torch.Tensor, ...], values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """One layer. Sequences are [sample, step, channel], so PyTorch's convolution and pool need them turned."""
    match stage.layer:
        case Dense():
            return torch.addmm(arrays[1], values.flatten(1), arrays[0])
        case Conv1D():
            return functional.conv1d(values.mT, arrays[0].permute(2, 1, 0), arrays[1]).mT
        case MaxPool(size):
            return functional.max_pool1d(values.mT, size).mT
        case LSTM(units):
            kernel, recurrent, bias = arrays
            module = torch.nn.LSTM(len(kernel), units, batch_first=True, device="meta")
            parameters = {
                "weight_ih_l0": kernel.T,
                "weight_hh_l0": recurrent.T,
                "bias_ih_l0": bias,
                "bias_hh_l0": 0 * bias,
            }
            states: torch.Tensor = torch.func.functional_call(module, parameters, (values,))[0]
            return states if len(stage.gives) == 2 else states[:, -1]
        case Mix(heads, terms):
            return torch.einsum("nhk,nk->nh", values.reshape(-1, heads, terms), x.flatten(1)[:, :terms])
        case ReLU():
            return values.relu()
        case Tanh():
            return values.tanh()
        case Sigmoid():
            return values.sigmoid()


def _term(term: Term, output: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    match term:
        case Squared():
            return functional.mse_loss(output, y)
        case Absolute():
            return functional.l1_loss(output, y)
        case Huber(delta):
            return functional.huber_loss(output, y, delta=delta)
        case Pinball(level):
            return (level * (y - output).relu() + (1 - level) * (output - y).relu()).mean()


def _floats(tensor: torch.Tensor) -> Floats:
    return tensor.detach().float().numpy()
