"""The experiments of Wang et al.'s slides, with SVR and gradient boosting, on synthetic nodes and on GNFUV's boats.

    python benchmarks/resilience_slides.py DATA_FOLDER    # which holds gnfuv.parquet

Node 2 stands in for nodes 1 and 3, and node 1 drifts. Every strategy that builds the enhanced model is crossed with
every strategy that maintains it. The old summary is kept, as in the slides; total drift is also tried with it replaced.
Errors are RMSE on held-out instances, averaged over seeds.
"""

import argparse
import copy
import itertools
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from metercast.resilience import EnhancedEstimator, Summary, apply_drift, summarise
from metercast.resilience.drift import KINDS

STRATEGIES = ("GS", "CG", "ECG", "MD")
MODELS = {
    "SVR": make_pipeline(StandardScaler(), SVR(C=10)),
    "GBR": GradientBoostingRegressor(n_estimators=50, learning_rate=0.2, random_state=0),
}
MIXING = 0.2
INTENSITIES = (1, 2, 5, 10, 20)


def synthetic(random):
    """Three nodes, each with a region and a linear rule of its own."""
    centres, slope = np.array([[0, 0, 0, 0], [-4, 3, -3, 0], [-3, -3, -3, 3]]), np.array([2, 1, 1.5, 1])
    for centre in centres:
        x = centre + random.normal(size=(800, 4))
        yield x, x @ (slope + random.normal(0, 0.4, 4)) + random.normal(0, 0.5, len(x))


def boats(table, random):
    """Temperature from humidity, on three of the four boats."""
    for boat in random.permutation(sorted(table["meter"].unique()))[:3]:
        rows = random.permutation(table.filter(meter=boat).select("humidity", "value").to_numpy().astype(float))
        yield rows[:, :1], rows[:, 1]


def halves(x, y):
    cut = len(y) * 2 // 3
    return (x[:cut], y[:cut]), (x[cut:], y[cut:])


def rmse(model, test):
    return float(np.sqrt(np.mean((model.predict(test[0]) - test[1]) ** 2)))


def send(train, local, strategy, seed, intensity=5):
    message = summarise(*train, strategy, mixing=MIXING, intensity=intensity, model=local.predict, seed=seed).encode()
    return Summary.decode(message), len(message)


def experiment(nodes, estimator, seed):
    """One row for each drift, building strategy and maintaining strategy, and for ECG each intensity."""
    (train1, test1), (train2, _), (train3, test3) = (halves(*node) for node in nodes)
    local1, local3 = (clone(estimator).fit(*train) for train in (train1, train3))
    built = {}
    for strategy in STRATEGIES:
        built[strategy] = EnhancedEstimator(estimator, *train2, seed)
        built[strategy].maintain("1", send(train1, local1, strategy, seed)[0])
        built[strategy].maintain("3", send(train3, local3, strategy, seed)[0])
    runs = [(*pair, 5) for pair in itertools.product(STRATEGIES, STRATEGIES)]
    runs += [("ECG", "ECG", intensity) for intensity in INTENSITIES if intensity != 5]
    for kind, replace in [*((kind, False) for kind in KINDS), ("total", True)]:
        train, test = halves(*apply_drift(*nodes[0], kind, seed=seed))
        local = clone(estimator).fit(*train)
        for builder, maintainer, intensity in runs:
            summary, size = send(train, local, maintainer, seed, intensity)
            old, new = built[builder], copy.copy(built[builder])
            new.maintain("1", summary, replace=replace)
            yield {
                **{
                    "drift": kind + ", replaced" * replace,
                    "built": builder,
                    "maintained": maintainer,
                    "intensity": intensity,
                },
                **{"bytes": size, "raw": 4 * (train[0].size + train[1].size), "own": rmse(local, test)},
                **{"D1 before": rmse(old, test1), "D1 after": rmse(new, test1)},
                **{"drifted before": rmse(old, test), "drifted after": rmse(new, test)},
                **{"D3 before": rmse(old, test3), "D3 after": rmse(new, test3)},
            }


def show(title, table):
    print(f"\n{title}\n{table}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    gnfuv = pl.read_parquet(options.data / "gnfuv.parquet").drop_nulls()
    sources = {"synthetic": synthetic, "gnfuv": lambda random: boats(gnfuv, random)}
    results = pl.DataFrame(
        {"data": data, "model": model} | row
        for data, model, seed in itertools.product(sources, MODELS, range(options.seeds))
        for row in experiment(list(sources[data](np.random.default_rng(seed))), MODELS[model], seed)
    )
    pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=2, tbl_formatting="ASCII_MARKDOWN")
    pl.Config(tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True)
    crossed, case = results.filter(intensity=5), ["data", "model"]

    def means(table, *keys):
        return table.group_by(*case, *keys, maintain_order=True).agg(pl.selectors.numeric().exclude(*keys).mean())

    def wide(table, index, on, value):
        return means(table, *index, on).pivot(on, index=[*case, *index], values=value)

    show("Before and after maintenance, over all strategies", means(crossed, "drift").drop("intensity", "bytes", "raw"))
    show("On the drifted node, by maintaining strategy", wide(crossed, ["drift"], "maintained", "drifted after"))
    show("On the drifted node: built (rows) by maintained", wide(crossed, ["built"], "maintained", "drifted after"))
    show("On the other node: built (rows) by maintained", wide(crossed, ["built"], "maintained", "D3 after"))
    shares = results.with_columns(share=100 * pl.col("bytes") / pl.col("raw"))
    show("Bytes, % of the raw instances", wide(shares.filter(intensity=5), [], "maintained", "share"))
    ecg = shares.filter(built="ECG", maintained="ECG").sort("intensity", maintain_order=True)
    show("ECG on the drifted node, by intensity", wide(ecg, [], "intensity", "drifted after"))
    show("ECG's bytes by intensity, % of the raw instances", wide(ecg, [], "intensity", "share"))


if __name__ == "__main__":
    main()
