"""Rebuild the default model's starting weights, from invented load alone.

python pretraining/train.py
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from fleets import instances, invent

from metercast.compute import Weights, evaluate_loss, threads
from metercast.compute.cpu import CpuNetwork
from metercast.fleet.features import FEATURES
from metercast.models.gated import GatedModel

WEIGHTS = Path(__file__).parent.parent / "src/metercast/models/pretrained.safetensors"
HELD_OUT_FLEETS = 100
FLEETS_A_ROUND = 40
SAMPLES_A_ROUND = 1_000_000
POOL = 4_000_000  # instances, renewed a little each round


def generate(fleets, seed):
    made = threads.run(lambda n: list(instances(fleets[n], np.random.default_rng([seed, n]))), range(len(fleets)))
    return tuple(np.concatenate(arrays) for arrays in zip(*(part for parts in made for part in parts), strict=True))


def train(fleets, rounds):
    model, random = GatedModel(), np.random.default_rng(0)
    network, first = CpuNetwork(model.architecture), model.architecture.initial_weights(0)
    # Starting near zero means starting from each meter's own linear forecast.
    model.architecture.views(first)[-2][0][...] *= 0.05
    state, held_out = Weights.start(first), generate(fleets[:HELD_OUT_FLEETS], 0)
    x, y, made = np.empty((POOL, FEATURES), np.float32), np.empty(POOL, np.float32), 0
    for done in range(rounds):
        chosen = random.choice(range(HELD_OUT_FLEETS, len(fleets)), FLEETS_A_ROUND * (1 if done else 5), replace=False)
        inputs, targets = generate([fleets[n] for n in chosen], done + 1)
        places = (made + np.arange(len(targets))) % POOL
        x[places], y[places], made = inputs, targets, made + len(targets)
        adam = replace(model.adam, rate=3e-3 * min((done + 1) / 3, 1 - done / rounds), decay=0.03, average=0.001)
        order = random.integers(min(made, POOL), size=SAMPLES_A_ROUND)
        loss = network.train(state, x, y, order, 2048, model.loss, adam)
        if (done + 1) % (rounds // 5) == 0:
            unseen = evaluate_loss(model.loss, network.predict(state.averaged, held_out[0]), held_out[1]).mean()
            print(f"round {done + 1}/{rounds}: loss {loss:.4f}, held out {unseen:.4f}", flush=True)
    return state.averaged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    began = time.perf_counter()
    weights = train([invent(seed) for seed in range(args.fleets)], args.rounds)
    safetensors.numpy.save_file({"weights": weights}, args.output)
    print(f"wrote {args.output} after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
