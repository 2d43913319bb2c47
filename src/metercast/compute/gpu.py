"""Layer lists on a PyTorch device. Only `find_gpu` and `captured` need CUDA; the rest runs on CPU tensors too."""

import functools
import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from metercast.compute.layers import LSTM, Architecture, Conv1D, Floats, Stage
from metercast.compute.losses import Loss, loss_table
from metercast.compute.optimiser import Adam, Weights
from metercast.compute.spans import Span, whole
from metercast.compute.torch_network import apply_stage
from metercast.errors import InputError

import torch  # isort: skip (torch_network has said what to install, if it is missing)

Forward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # from the weights and flat rows to flat outputs

_ROWS_AT_ONCE = 65_536  # bounds the device memory that a prediction takes
_BATCH_GRAIN = 32  # batches are padded to a multiple of this, so that a few graphs serve every update
_GRAPHS_KEPT = 16


def find_gpu() -> torch.device:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise InputError(f"PyTorch {torch.__version__} was built without CUDA; install a CUDA build, or use the cpu")
    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU; check the driver with nvidia-smi, or use the cpu")
    return torch.device("cuda")


class GpuNetwork:
    """A `Network` that serves one caller at a time. An update changes `state` only once all of it has succeeded."""

    def __init__(self, architecture: Architecture, device: torch.device) -> None:
        self.architecture, self.device = architecture, device
        self._lock = threading.Lock()
        self._step = functools.lru_cache(_GRAPHS_KEPT)(self._new_step)
        self._served: tuple[Floats, torch.Tensor] | None = None

    def upload(self, array: NDArray[np.generic]) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)

    def predict(self, weights: Floats, x: Floats) -> Floats:
        span = whole(self.architecture)
        return self.run(span, weights, x.reshape(len(x), span.width))

    def run(self, span: Span, weights: Floats, rows: Floats) -> Floats:
        out = np.empty((len(rows), span.outputs), np.float32)
        with self._lock, torch.no_grad():
            if self._served is None or not np.array_equal(weights, self._served[0]):
                self._served = weights.copy(), self.upload(weights).float()
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                some = slice(first, first + _ROWS_AT_ONCE)
                out[some] = self._forward(span, self._served[1], self.upload(rows[some]).float()).cpu().numpy()
        return out

    def train(
        self, state: Weights, x: Floats, y: Floats, order: NDArray[np.int64], batch: int, loss: Loss, adam: Adam
    ) -> float:
        """The samples and the state go to the device once, and the host does not wait for it until the last step."""
        used, order = np.unique(order, return_inverse=True)
        rows, shares = _padded_batches(order, batch)
        with self._lock:
            step = self._step(len(state.current), rows.shape[1], tuple(loss), adam)
            samples, targets = self.upload(x[used].reshape(len(used), -1)).float(), self.upload(y[used]).float()
            step.begin(self.upload(np.stack(state.arrays)), state.steps)
            for some, share in zip(self.upload(rows), self.upload(shares), strict=True):
                torch.index_select(samples, 0, some, out=step.x)
                torch.index_select(targets, 0, some, out=step.y)
                step.shares.copy_(share)
                step.take()
            trained, total = step.state.cpu().numpy().copy(), step.total.item()
        for array, result in zip(state.arrays, trained, strict=True):
            array[:] = result
        state.steps += len(rows)
        return total / len(order)

    def _new_step(self, size: int, batch: int, loss: Loss, adam: Adam) -> "Step":
        span = whole(self.architecture)
        table = self.upload(loss_table(loss, span.outputs))
        step = Step(functools.partial(self._forward, span), size, (batch, span.width), table, adam)
        if self._replays:
            step.take = captured(step.take)
        return step

    @property
    def _replays(self) -> bool:
        return self.device.type == "cuda"

    def _forward(self, span: Span, weights: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        values, terms = rows[:, : span.inputs].reshape(-1, *span.takes), rows[:, span.terms_at :]
        for stage in span.stages:
            values = _apply(stage, stage.views(weights), values, terms)
        return values.flatten(1)


class Step:
    """One step of Adam that touches only its own tensors, in place, and never the host, so it can be replayed."""

    def __init__(self, forward: Forward, size: int, shape: tuple[int, int], table: torch.Tensor, adam: Adam) -> None:
        self._forward, self._table, self._adam = forward, table, adam
        self.state, self.x = table.new_zeros((4, size)), table.new_zeros(shape)
        self.y, self.shares = table.new_zeros(shape[:1]), table.new_zeros(shape[:1])
        self.total, self._count = (table.new_zeros((), dtype=torch.float64) for _ in range(2))
        self._log_betas = self._count.new_tensor(adam.BETAS).log()
        self.take: Callable[[], None] = self._take

    def begin(self, state: torch.Tensor, steps: int) -> None:
        self.state.copy_(state)
        self._count.fill_(steps)
        self.total.zero_()

    def _take(self) -> None:
        current, averaged, first, second = self.state
        adam, gradient = self._adam, self._gradient(current.detach().requires_grad_())
        gradient *= (adam.clip / gradient.norm()).clamp(max=1)
        first.lerp_(gradient, 1 - adam.BETAS[0])
        second.lerp_(gradient.square(), 1 - adam.BETAS[1])
        first_bias, second_bias = (-torch.expm1(self._count.add_(1) * self._log_betas)).float()
        spread = (second / second_bias).sqrt_().add_(adam.EPSILON).mul_(first_bias)
        current.mul_(1 - adam.rate * adam.decay).addcdiv_(first, spread, value=-adam.rate)
        averaged.lerp_(current, adam.average or 1.0)

    def _gradient(self, weights: torch.Tensor) -> torch.Tensor:
        """The loss's slope is known (see `loss_table`), so autograd starts from the outputs."""
        curvature, lowest, highest, weight = self._table
        with torch.enable_grad():
            outputs = self._forward(weights, self.x)
        error = outputs.detach() - self.y[:, None]
        slope = (curvature * error).clamp(lowest, highest)
        losses = weight * slope * (error - slope / (2 * curvature))
        self.total += (losses * (self.shares > 0)[:, None]).sum()
        return torch.autograd.grad(outputs, weights, weight * slope * self.shares[:, None])[0]


def captured(work: Callable[[], None]) -> Callable[[], None]:
    """`work` as a CUDA graph. It first runs on a side stream, as PyTorch requires, so call this before `begin`."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph.replay


def _padded_batches(order: NDArray[np.int64], batch: int) -> tuple[NDArray[np.int64], Floats]:
    """Each step's rows, and each row's share of its step. Padding repeats a row of the step, with no share."""
    batch = min(batch, len(order))
    starts, places = np.arange(0, len(order), batch)[:, None], np.arange(-(-batch // _BATCH_GRAIN) * _BATCH_GRAIN)
    sizes = np.minimum(batch, len(order) - starts)
    return order[starts + np.minimum(places, sizes - 1)], ((places < sizes) / sizes).astype(np.float32)


def _apply(stage: Stage, arrays: tuple[torch.Tensor, ...], values: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
    """One layer, without cuDNN, which by default rounds to TF32 and may sum in any order."""
    match stage.layer:
        case Conv1D(filters, kernel):
            windows = values.unfold(1, kernel, 1).mT.flatten(2)
            return torch.nn.functional.linear(windows, arrays[0].reshape(-1, filters).T, arrays[1])
        case LSTM(units):
            (weights, recurrent, bias), no_bias = arrays, values.new_zeros(4 * units)
            hidden = cell = values.new_zeros((len(values), units))
            states = []
            for step in values.unbind(1):
                hidden, cell = torch.lstm_cell(step, (hidden, cell), weights.T, recurrent.T, bias, no_bias)
                states.append(hidden)
            return torch.stack(states, 1) if len(stage.gives) == 2 else hidden
    return apply_stage(stage, arrays, values, terms)
