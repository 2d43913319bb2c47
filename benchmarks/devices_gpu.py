"""Time CNN-LSTM training on a GPU beside a PyTorch CUDA graph and JAX, then backtests on each device.

    python benchmarks/devices_gpu.py

It needs CUDA builds of PyTorch and JAX. Without a GPU it runs the same code at small sizes on CPU tensors, which
checks the script and times `auto` against `cpu`, and gives no GPU figure.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import torch
from kernels import RATE, WEIGHTS, best_seconds, jax_start, jax_step, torch_model

from metercast.compute import Absolute, Adam, Weights
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.gpu import GpuNetwork, captured
from metercast.compute.torch_network import TorchNetwork

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
STEPS = {64: 256, 16_384: 16} if HAS_GPU else {64: 4}  # in one update, by batch
FLEETS = (1, 100, 20_000) if HAS_GPU else (1, 300)
ROUNDS = 3 if HAS_GPU else 5
LOSS = (Absolute(),)


def samples(count):
    x = np.random.default_rng(0).standard_normal((count, 36, 1), np.float32)
    return x, x[:, -3:, 0].mean(axis=1)


def gradient_error(batch):
    """After one step, Adam's first moment is a tenth of the gradient."""
    (x, y), state = samples(batch), Weights.start(WEIGHTS)
    GpuNetwork(CNN_LSTM, DEVICE).train(state, x, y, np.arange(batch), batch, LOSS, Adam(0))
    expected = TorchNetwork(CNN_LSTM, torch.float64).gradient(WEIGHTS, x, y, LOSS)
    return np.linalg.norm(10 * state.first_moment - expected) / np.linalg.norm(expected)


def metercast_update(x, y, batch, steps):
    """Unlike its rivals here, it pays for moving the samples and the weights both ways."""
    network, order = GpuNetwork(CNN_LSTM, DEVICE), np.tile(np.arange(batch), steps)
    return functools.partial(network.train, Weights.start(WEIGHTS), x, y, order, batch, LOSS, Adam(RATE))


def torch_update(x, y, batch, steps):
    forward, parameters = torch_model(DEVICE)
    optimiser = torch.optim.Adam(parameters, RATE, fused=True, capturable=HAS_GPU)
    x, y = torch.tensor(x, device=DEVICE).mT.contiguous(), torch.tensor(y, device=DEVICE)[:, None]

    def step():
        optimiser.zero_grad()
        torch.nn.functional.l1_loss(forward(x), y).backward()
        optimiser.step()

    replay = captured(step) if HAS_GPU else None

    def update():
        # Naming `step` here also keeps alive the tensors that the graph reads.
        for _ in range(steps):
            (replay or step)()
        parameters[0].cpu()

    return update


def jax_update(x, y, batch, steps):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the GPU's memory from the others
    import jax

    if HAS_GPU and jax.default_backend() != "gpu":
        sys.exit("JAX does not see the GPU. Install it with: pip install 'jax[cuda12]'")
    state, examples = jax_start(), jax.device_put((x, y))
    loop = jax.jit(lambda state, examples: jax.lax.fori_loop(0, steps, lambda _, now: jax_step(now, examples), state))
    return lambda: jax.block_until_ready(loop(state, examples))


def print_training():
    print("| batch | gradient error | metercast, µs a step | PyTorch | JAX | speed-up |\n|--:|--:|--:|--:|--:|--:|")
    for batch, steps in STEPS.items():
        updates = (make(*samples(batch), batch, steps) for make in (metercast_update, torch_update, jax_update))
        ours, *peers = (1e6 * best_seconds(update) / steps for update in updates)
        times = " | ".join(f"{each:,.0f}" for each in (ours, *peers))
        print(f"| {batch:,} | {gradient_error(batch):.1e} | {times} | {min(peers) / ours:.2f}x |", flush=True)


def write_fleet(path, meters):
    first = datetime(2026, 3, 2)
    times = pl.datetime_range(first, first + timedelta(days=21), "30m", closed="left", eager=True).to_frame("time")
    table = pl.DataFrame({"meter": [f"m{number}" for number in range(meters)]}).join(times, how="cross")
    noise = np.random.default_rng(0).gamma(2, 0.1, len(table))
    table.with_columns(value=1.2 + (pl.col("time").dt.hour() / 24 * 2 * np.pi).sin() + noise).write_parquet(path)


def command_seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "metercast", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def print_backtests():
    devices = ["auto", "cpu", "gpu"] if HAS_GPU else ["auto", "cpu"]
    command_seconds("devices", "--refresh")
    print("\nSeconds for `metercast backtest` on three weeks of half-hourly readings, start to exit\n")
    print("| meters |", " | ".join(devices), "| auto over the best |\n|" + "--:|" * (2 + len(devices)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fleet.parquet"
        for meters in FLEETS:
            write_fleet(path, meters)
            rounds = [[command_seconds("backtest", path, "--device", name) for name in devices] for _ in range(ROUNDS)]
            best = np.min(rounds, axis=0)
            print(f"| {meters:,} |", " | ".join(f"{each:.2f}" for each in best), f"| {best[0] / min(best[1:]):.3f} |")


if __name__ == "__main__":
    print(torch.cuda.get_device_name() if HAS_GPU else "No GPU: these are CPU tensors, with no CUDA graph.", "\n")
    torch.set_num_threads(1)
    print_training()
    print_backtests()
