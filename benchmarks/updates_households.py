"""The paper's experiment on pairs of households: `adaptive` against tuned Continuum and fixed batches.

    python benchmarks/updates_households.py DATA_FOLDER [--tune]

The folder holds sgsc_households.parquet (see docs/updates.md). Every policy trains the same CNN-LSTM under the
paper's profile and may keep the trainer busy for half of the time. Settings come from three pairs of households and
are scored on ten others, each with its own seed. `--tune` repeats the search, which takes several minutes.
"""

import argparse
import itertools
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from metercast.cli.terminal import print_table
from metercast.compute import Adam, Weights, threads
from metercast.compute.cpu import CpuNetwork
from metercast.evaluation.policies.comparison import Experiment
from metercast.evaluation.policies.simulation import PAPER_COST, PAPER_RATE, Contender, Outcome, Profile, rms
from metercast.evaluation.policies.stream import SCENARIOS, build_stream, choose_customers
from metercast.models.cnn_lstm import CnnLstm

INTERVAL = timedelta(minutes=30)
TUNING_PAIRS, SCORED_PAIRS, READINGS = 3, 10, 8_000
SHARE = 0.5


def adam(rate: float, average: float) -> Adam:
    return Adam(rate, clip=1.0, average=average)


EPOCHS = (1, 2, 4)
OPTIMISERS = [adam(*pair) for pair in itertools.product((1e-3, 2e-3, 4e-3), (0.0, 0.3, 0.1))]
SCHEDULES = {
    "fixed": [Contender(f"fixed:{batch}", epochs=e) for batch in (72, 96, 128, 192) for e in EPOCHS],
    "continuum": [Contender(f"continuum:{weight}", epochs=e) for weight in (20, 35, 70, 150) for e in EPOCHS],
    "adaptive, no replay": [Contender("adaptive", batch, e, SHARE, replay=0) for batch in (96, 128) for e in EPOCHS],
    "adaptive": [Contender("adaptive", batch, e, SHARE) for batch in (96, 128) for e in EPOCHS],
}
# What --tune found.
TUNED = {
    "sequential": {
        "fixed": Contender("fixed:96", epochs=2, adam=adam(2e-3, 0.1)),
        "continuum": Contender("continuum:35", epochs=2, adam=adam(2e-3, 0.1)),
        "adaptive, no replay": Contender("adaptive", 96, 2, SHARE, replay=0, adam=adam(2e-3, 0.1)),
        "adaptive": Contender("adaptive", 96, 4, SHARE, adam=adam(2e-3, 0.1)),
    },
    "interleaved": {
        "fixed": Contender("fixed:128", epochs=2, adam=adam(4e-3, 0.1)),
        "continuum": Contender("continuum:150", epochs=2, adam=adam(2e-3, 0.1)),
        "adaptive, no replay": Contender("adaptive", 96, 2, SHARE, replay=0, adam=adam(4e-3, 0.1)),
        "adaptive": Contender("adaptive", 96, 4, SHARE, adam=adam(2e-3, 0.1)),
    },
}


def experiments(folder: Path) -> list[Experiment]:
    readings = pl.read_parquet(folder / "sgsc_households.parquet").drop_nulls()
    readings = readings.unique(["meter", "time"], keep="last").cast({"value": pl.Float64})
    pairs = TUNING_PAIRS + SCORED_PAIRS
    customers = choose_customers(readings, INTERVAL, 2 * pairs, READINGS, seed=0)
    profile = Profile(PAPER_COST, PAPER_RATE)
    return [Experiment(customers[2 * seed : 2 * seed + 2], INTERVAL, profile, seed) for seed in range(pairs)]


def run(pairs: list[Experiment], scenario: str, contender: Contender) -> list[Outcome]:
    return threads.run(lambda pair: pair.run(scenario, contender), pairs)


def busy_share(outcomes: list[Outcome]) -> float:
    return float(np.mean([outcome.train_seconds * PAPER_RATE / len(outcome.errors) for outcome in outcomes]))


def tune(pairs: list[Experiment], scenario: str, schedules: list[Contender]) -> Contender:
    """The best schedule within the budget, then the best optimiser for it, then the best schedule again."""
    scores: dict[Contender, float] = {}

    def score(contender: Contender) -> float:
        if contender not in scores:
            outcomes = run(pairs, scenario, contender)
            error = float(np.log([outcome.rmse for outcome in outcomes]).mean())
            scores[contender] = error if busy_share(outcomes) <= SHARE else np.inf
        return scores[contender]

    best = min((each._replace(adam=adam(2e-3, 0.1)) for each in schedules), key=score)
    best = min((best._replace(adam=optimiser) for optimiser in OPTIMISERS), key=score)
    return min((each._replace(adam=best.adam) for each in schedules), key=score)


def hindsight_rmse(pair: Experiment) -> float:
    """What no schedule is likely to beat: train at leisure on two weeks in three, past and future, score the third."""
    stream, model = build_stream(pair.customers, "sequential", PAPER_RATE, pair.seed), CnnLstm()
    network, random = CpuNetwork(model.architecture), np.random.default_rng(pair.seed)
    folds, errors = np.arange(len(stream.y)) // 336 % 3, np.zeros_like(stream.y)
    for fold in range(3):
        weights, scored = Weights.start(model.initial_weights(pair.seed)), folds == fold
        order = np.concatenate([random.permutation(np.flatnonzero(~scored)) for _ in range(12)])
        network.train(weights, stream.x, stream.y, order, model.batch, model.loss, adam(2e-3, 0.01))
        errors[scored] = network.predict(weights.averaged, stream.x[scored])[:, 0] - stream.y[scored]
    return rms(errors)


def gain(rmse: list[float], reference: list[float]) -> str:
    """The paired fall in RMSE, with its 95% t interval."""
    logs = np.log(rmse) - np.log(reference)
    reach = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(*1 - np.exp(logs.mean() + np.array([0, reach, -reach])))


def compare(
    pairs: list[Experiment], scenario: str, chosen: dict[str, Contender], hindsight: list[float]
) -> list[list[str]]:
    paper = chosen["adaptive, no replay"]._replace(policy="paper")
    outcomes = {name: run(pairs, scenario, each) for name, each in {"paper": paper, **chosen}.items()}
    # Picking the rival on the scored pairs can only favour the rival.
    rival = min("fixed", "continuum", key=lambda name: stats.gmean([outcome.rmse for outcome in outcomes[name]]))
    # The rival does best on less than the budget, so adaptive also runs on just what the rival used.
    thrifty = chosen["adaptive"]._replace(share=busy_share(outcomes[rival]))
    outcomes["adaptive, on the rival's compute"] = run(pairs, scenario, thrifty)
    rmse = {name: [outcome.rmse for outcome in runs] for name, runs in outcomes.items()} | {"hindsight": hindsight}
    rows = []
    for name, errors in rmse.items():
        busy = f"{busy_share(outcomes[name]):.0%}" if name in outcomes else ""
        versus = ["", ""] if name == rival else [gain(errors, rmse[rival]), str(np.less(errors, rmse[rival]).sum())]
        rows.append([scenario, name, f"{stats.gmean(errors):.4f}", busy, *versus])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    pairs = experiments(arguments.folder)
    tuning, scored = pairs[:TUNING_PAIRS], pairs[TUNING_PAIRS:]
    hindsight, rows = threads.run(hindsight_rmse, scored), []
    for scenario in SCENARIOS:
        if arguments.tune:
            chosen = {family: tune(tuning, scenario, schedules) for family, schedules in SCHEDULES.items()}
            print(scenario, *chosen.items(), sep="\n  ", flush=True)
        else:
            chosen = TUNED[scenario]
        rows += compare(scored, scenario, chosen, hindsight)
    print_table(["scenario", "policy", "RMSE", "trainer busy", "gain on the best rival", "pairs won"], rows, labels=2)


if __name__ == "__main__":
    main()
