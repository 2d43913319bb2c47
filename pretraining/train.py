"""Rebuild the default model's starting weights, from invented load alone.

python pretraining/train.py
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from fleets import PAIRS, instances

from metercast.compute import Weights, evaluate_loss
from metercast.compute.cpu import CpuNetwork
from metercast.fleet.features import FEATURES
from metercast.fleet.lessons import LEADS_PER_PAIR
from metercast.models.gated import GatedModel

WEIGHTS = Path(__file__).parent.parent / "src/metercast/models/pretrained.safetensors"
ROUNDS = 200


def generate(seeds):
    x = np.empty((len(seeds) * PAIRS * LEADS_PER_PAIR, FEATURES), np.float32)
    y, count = np.empty(len(x), np.float32), 0
    for seed in seeds:
        for inputs, targets in instances(seed):
            x[count : count + len(targets)], y[count : count + len(targets)] = inputs, targets
            count += len(targets)
    return x[:count], y[:count]


def train(x, y, held_out, samples):
    model, random = GatedModel(), np.random.default_rng(0)
    network, first = CpuNetwork(model.architecture), model.architecture.initial_weights(0)
    # Starting near zero means starting from each meter's own linear forecast.
    model.architecture.views(first)[-2][0][...] *= 0.05
    state = Weights.start(first)
    for done in range(ROUNDS):
        rate = 3e-3 * min((done + 1) / 5, 1 - done / ROUNDS)
        adam = replace(model.adam, rate=rate, decay=0.03, average=0.002)
        loss = network.train(state, x, y, random.integers(len(y), size=samples // ROUNDS), 1024, model.loss, adam)
        if (done + 1) % 40 == 0:
            unseen = evaluate_loss(model.loss, network.predict(state.averaged, held_out[0]), held_out[1]).mean()
            print(f"round {done + 1}/{ROUNDS}: loss {loss:.4f}, held out {unseen:.4f}", flush=True)
    return state.averaged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=2000, help="each takes 3.5 MB of memory")
    parser.add_argument("--samples", type=int, default=200_000_000)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    began = time.perf_counter()
    held_out, (x, y) = generate(range(60)), generate(range(60, 60 + args.fleets))
    print(f"{len(y):,} instances in {time.perf_counter() - began:.0f} s", flush=True)
    safetensors.numpy.save_file({"weights": train(x, y, held_out, args.samples)}, args.output)
    print(f"wrote {args.output} after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
