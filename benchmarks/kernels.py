"""Time the CNN-LSTM on metercast's kernels, PyTorch and JAX, on the same cores.

    python benchmarks/kernels.py

Each library runs in a process of its own, pinned to one core and then to two, and keeps its best time over
the settings it tries. All start from the same weights and must give the same predictions. Needs Linux and
the `bench` extra. The AVX2 column holds back only metercast: its rivals keep every instruction the CPU has.
"""

import functools
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from metercast.compute import Absolute, Adam, Weights
from metercast.compute.architectures import CNN_LSTM

BATCHES = 1, 8, 64, 512
STEPS = 8
RATE = 1e-4
SECONDS = 0.2  # spent on each timing
TASKS = {"update": f"train, {STEPS} steps a call", "step": "train, 1 step a call", "predict": "predict"}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}

WEIGHTS = CNN_LSTM.initial_weights(seed=0)
X = np.random.default_rng(0).normal(size=(STEPS * max(BATCHES), 36, 1)).astype(np.float32)
Y = X[:, -3:, 0].mean(axis=1)

# A task, a batch size, and one way to do it. A "predict" returns its predictions.
Trial = tuple[str, int, Callable[[], object]]


def metercast_trials() -> Iterator[Trial]:
    from metercast.compute.cpu import CpuNetwork

    network, state = CpuNetwork(CNN_LSTM), Weights.start(WEIGHTS)
    for batch in BATCHES:
        yield "predict", batch, functools.partial(network.predict, WEIGHTS, X[:batch])
        for task, steps in ("step", 1), ("update", STEPS):
            order = np.arange(steps * batch)
            yield task, batch, functools.partial(network.train, state, X, Y, order, batch, (Absolute(),), Adam(RATE))


def torch_model(device):
    """Its forward function, which takes [sample, channel, step], and its parameters."""
    from torch import nn

    convolutions = nn.Sequential(
        nn.Conv1d(1, 64, 2), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(64, 64, 2), nn.ReLU(), nn.MaxPool1d(2)
    )
    lstm = nn.LSTM(64, 32, batch_first=True)
    head = nn.Sequential(nn.Linear(32, 100), nn.ReLU(), nn.Linear(100, 1), nn.Linear(1, 1))
    nn.init.zeros_(lstm.bias_hh_l0).requires_grad_(False)  # PyTorch's second bias is not one of the 24,267
    parameters = [p for p in nn.ModuleList([convolutions, lstm, head]).to(device).parameters() if p.requires_grad]
    return lambda x: head(lstm(convolutions(x).mT)[0][:, -1]), parameters


def torch_trials() -> Iterator[Trial]:
    """Eager mode with fused Adam, with and without oneDNN."""
    import torch
    from torch import nn

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    forward, parameters = torch_model("cpu")
    optimiser = torch.optim.Adam(parameters, RATE, fused=True)

    def predict(x):
        with torch.inference_mode():
            return forward(x)

    def train(batches):
        for x, y in batches:
            optimiser.zero_grad()
            nn.functional.l1_loss(forward(x), y).backward()
            optimiser.step()

    x, y = torch.tensor(X).mT.contiguous(), torch.tensor(Y)[:, None]
    arrays = [array for layer in CNN_LSTM.views(WEIGHTS) for array in layer]
    for torch.backends.mkldnn.enabled in True, False:
        for batch in BATCHES:
            for parameter, array in zip(parameters, arrays, strict=True):
                parameter.data.copy_(torch.tensor(array.T))
            batches = list(zip(x.split(batch), y.split(batch), strict=True))
            yield "predict", batch, functools.partial(predict, x[:batch])
            yield "step", batch, functools.partial(train, batches[:1])
            yield "update", batch, functools.partial(train, batches[:STEPS])


def jax_forward(layers, x, joined=True):
    """Convolutions as one matrix product or two, and the LSTM unrolled. On a CPU that beats lax.conv and a scan."""
    import jax
    import jax.numpy as jnp

    *convolutions, (kernel, recurrent, bias), hidden_layer, narrow, last = layers
    for taps, offset in convolutions:
        if joined:
            x = jax.nn.relu(jnp.concatenate([x[:, :-1], x[:, 1:]], -1) @ taps.reshape(-1, 64) + offset)
        else:
            x = jax.nn.relu(x[:, :-1] @ taps[0] + x[:, 1:] @ taps[1] + offset)
        x = jnp.maximum(x[:, 0:-1:2], x[:, 1::2])
    hidden = cell = jnp.zeros((len(x), 32))
    for sums in jnp.unstack(x @ kernel + bias, axis=1):
        enter, keep, candidate, show = jnp.split(sums + hidden @ recurrent, 4, -1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
    return (jax.nn.relu(hidden @ hidden_layer[0] + hidden_layer[1]) @ narrow[0] + narrow[1]) @ last[0] + last[1]


def jax_start():
    """The layers, Adam's two moments and its count."""
    import jax
    import jax.numpy as jnp

    layers = [arrays for arrays in CNN_LSTM.views(WEIGHTS) if arrays]
    return jax.tree.map(jnp.array, (layers, *[jax.tree.map(jnp.zeros_like, layers)] * 2, 0.0))


def jax_step(state, examples):
    import jax
    import jax.numpy as jnp

    (layers, first, second, count), (x, y) = state, examples
    gradient = jax.grad(lambda layers: jnp.abs(jax_forward(layers, x)[:, 0] - y).mean())(layers)
    first = jax.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, first, gradient)
    second = jax.tree.map(lambda mean, g: 0.999 * mean + 0.001 * g * g, second, gradient)
    pace = RATE * jnp.sqrt(1 - 0.999 ** (count + 1)) / (1 - 0.9 ** (count + 1))
    layers = jax.tree.map(lambda w, m, v: w - pace * m / (jnp.sqrt(v) + 1e-8), layers, first, second)
    return layers, first, second, count + 1


def jax_trials() -> Iterator[Trial]:
    """Jitted, with inputs already on the device and the state donated. An update is a loop of steps, or one scan."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    layers, state = jax_start()[0], jax_start()

    def train(function, calls):
        nonlocal state
        for examples in calls:
            state = function(state, examples)
        state[-1].block_until_ready()

    def predict(function, x):
        return function(layers, x).block_until_ready()

    forwards = [jax.jit(functools.partial(jax_forward, joined=joined)) for joined in (True, False)]
    stepped = jax.jit(jax_step, donate_argnums=0)
    scanned = jax.jit(lambda state, xs: jax.lax.scan(lambda *a: (jax_step(*a), None), state, xs)[0], donate_argnums=0)
    for batch in BATCHES:
        x, y = (jnp.array(array[: STEPS * batch].reshape(STEPS, batch, *array.shape[1:])) for array in (X, Y))
        batches = list(zip(x, y, strict=True))
        for forward in forwards:
            yield "predict", batch, functools.partial(predict, forward, x[0])
        yield "step", batch, functools.partial(train, stepped, batches[:1])
        yield "update", batch, functools.partial(train, stepped, batches)
        yield "update", batch, functools.partial(train, scanned, [(x, y)])


def best_seconds(function: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(library: str) -> dict:
    """Microseconds a sample for each task and batch, and the predictions made on the way."""
    times, predictions = {}, []
    for task, batch, function in {"metercast": metercast_trials, "torch": torch_trials, "jax": jax_trials}[library]():
        result = function()
        if (task, batch) == ("predict", max(BATCHES)):
            predictions = np.asarray(result).tolist()
        key, samples = f"{task} {batch}", batch * (STEPS if task == "update" else 1)
        times[key] = min(times.get(key, np.inf), 1e6 * best_seconds(function) / samples)
    return {"times": times, "predictions": predictions}


def measure_apart(library: str, cores: list[int], environment: dict[str, str]) -> dict:
    print(f"{library} on {len(cores)} of the cores", *environment.values(), file=sys.stderr)
    command = ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable, __file__, library]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def print_table(title: str, runs: dict[str, list[dict]]) -> None:
    ours = [name for name in runs if name.startswith("metercast")]
    print(f"\n{title}: µs a sample, and in brackets the speed-up over the faster of PyTorch and JAX\n")
    print("| task | batch |", " | ".join(runs), "|\n|---|" + "--:|" * (1 + len(runs)))
    for task, label in TASKS.items():
        for batch in BATCHES:
            best = {name: min(run["times"][f"{task} {batch}"] for run in tried) for name, tried in runs.items()}
            peer = min(best["PyTorch"], best["JAX"])
            cells = [f"{time:.2f}" + (f" ({peer / time:.1f}x)" if name in ours else "") for name, time in best.items()]
            print(f"| {label} | {batch} |", " | ".join(cells), "|")


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    contenders = {"PyTorch": ("torch", {}), "JAX": ("jax", {}), "metercast": ("metercast", {})}
    if platform.machine() == "x86_64":
        contenders["metercast held to AVX2"] = "metercast", AVX2
    runs = {
        name: [measure_apart(library, cores[:count], environment) for count in range(1, len(cores) + 1)]
        for name, (library, environment) in contenders.items()
    }
    for tried in runs.values():
        np.testing.assert_allclose(tried[-1]["predictions"], runs["metercast"][0]["predictions"], atol=1e-4)
    print_table("One core", {name: tried[:1] for name, tried in runs.items()})
    if len(cores) > 1:
        print_table("Best of one and two cores", runs)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
