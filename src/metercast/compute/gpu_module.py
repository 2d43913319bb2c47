"""A user's own `torch.nn.Module`, in place of a model's layer list."""

import copy
import math
import threading

import numpy as np
from numpy.typing import NDArray

from metercast.compute.gpu import GpuNetwork
from metercast.compute.layers import Architecture, Floats
from metercast.compute.losses import Loss
from metercast.compute.optimiser import Adam, Weights
from metercast.compute.spans import Span
from metercast.errors import InputError

import torch  # isort: skip (gpu has said what to install, if it is missing)

_turns = threading.Lock()  # PyTorch's random state is shared by all threads


class ModuleNetwork(GpuNetwork):
    """Takes and gives what `architecture` does. Its weights are the module's trainable parameters, end to end.

    It works on a copy, so the caller's module never changes. Its steps are not replayed as a graph, since that
    would freeze whatever the module does in Python.
    """

    _replays = False

    def __init__(self, module: torch.nn.Module, architecture: Architecture, device: torch.device) -> None:
        super().__init__(architecture, device)
        self._module = copy.deepcopy(module).to(device, torch.float32)
        self._shapes = {name: each.shape for name, each in trainable(module).items()}

    def train(
        self, state: Weights, x: Floats, y: Floats, order: NDArray[np.int64], batch: int, loss: Loss, adam: Adam
    ) -> float:
        """Dropout is seeded by the step count, so that results repeat."""
        on_gpu = self.device.type == "cuda"
        with _turns, torch.random.fork_rng(devices=[self.device] if on_gpu else []):
            (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(state.steps)
            return super().train(state, x, y, order, batch, loss, adam)

    def _forward(self, span: Span, weights: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        parts = weights.split([shape.numel() for shape in self._shapes.values()])  # type: ignore[no-untyped-call]
        parameters = {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}
        self._module.train(weights.requires_grad)
        outputs: torch.Tensor = torch.func.functional_call(self._module, parameters, rows.view(-1, *span.takes))
        return outputs.reshape(len(rows), span.outputs)


def module_weights(module: torch.nn.Module) -> Floats:
    parts = [each.detach().float().cpu().flatten() for each in trainable(module).values()]
    return torch.cat(parts).numpy()


def check_module(module: torch.nn.Module, architecture: Architecture) -> None:
    shape, outputs = (3, *architecture.input_shape), architecture.outputs
    wanted = f"make it turn [n, {', '.join(map(str, shape[1:]))}] into [n, {outputs}]"
    if not trainable(module):
        raise InputError("the module has nothing to learn; give one with parameters that require gradients")
    trial = copy.deepcopy(module).to("cpu", torch.float32).train()
    buffers = [buffer.clone() for buffer in trial.buffers()]
    try:
        with _turns, torch.no_grad(), torch.random.fork_rng(devices=[]):
            given = trial(torch.linspace(-1, 1, math.prod(shape)).view(shape))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"the module fails on the model's inputs ({str(error).splitlines()[0]}); {wanted}") from error
    if not isinstance(given, torch.Tensor) or given.squeeze(-1).shape != torch.empty(3, outputs).squeeze(-1).shape:
        found = list(given.shape) if isinstance(given, torch.Tensor) else f"a {type(given).__name__}"
        raise InputError(f"the module gives {found} for 3 samples; {wanted}")
    if not all(map(torch.equal, buffers, trial.buffers())):
        raise InputError(
            "the module keeps running statistics, which cannot be rolled back; use LayerNorm for BatchNorm"
        )


def trainable(module: object) -> dict[str, torch.nn.Parameter]:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the module is a {type(module).__name__}; give an instance of torch.nn.Module")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InputError("the module has lazy layers; call it once first, so that their sizes are fixed")
    return {name: each for name, each in module.named_parameters() if each.requires_grad}
