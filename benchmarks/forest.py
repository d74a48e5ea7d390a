"""The honest forest beside grf's and econml's, on 20,000 simulated rows of 24 columns.

    python -m benchmarks.forest [--trees 200]

All have the paper's settings and one thread. The error is against the true mean on new rows. Our
memory is the peak while growing, and grf's is the size of its finished forest.

With `--groups` it prints instead how well `ForestEffects` finds rare groups and many-level factors.
"""

import argparse
import importlib.util
import itertools
import time
import tracemalloc

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.peers_in_r import run_r
from evaluation import Cost, Evidence, Experiment
from reduced_form import ForestEffects, HonestForest

ROWS = 20_000
GRF = """
library(grf)
seconds <- system.time(forest <- regression_forest(train[1:24], train$y, num.trees = {trees},
    min.node.size = 2, compute.oob.predictions = FALSE, num.threads = 1, seed = 1))[["elapsed"]]
cat(seconds, mean((predict(forest, test[1:24])$predictions - test$mean)^2), object.size(forest))
"""


def survey(rows, continuous, binary, seed):
    generator = np.random.default_rng(seed)
    counts = generator.binomial([10, 10, 8, 12, 50], 0.5, (rows, 5))
    flags = generator.random((rows, 17)) < np.geomspace(0.5, 0.02, 17)
    X = np.column_stack([counts, generator.normal(size=(rows, 2)).round(2), flags])
    if continuous:
        X = X + generator.normal(0, 0.3, X.shape)
    mean = expit(3 - 0.6 * X[:, 0] + 0.1 * X[:, 1] + 0.4 * X[:, 5] * X[:, 8] + X[:, 7])
    y = generator.binomial(1, mean) if binary else mean + generator.normal(0, 0.3, rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, mean=mean)


def measured(forest, train, test):
    start = time.perf_counter()
    forest.fit(train.iloc[:, :24].to_numpy(), train["y"].to_numpy())
    seconds = time.perf_counter() - start
    found = np.ravel(forest.predict(test.iloc[:, :24].to_numpy()))
    return seconds, np.mean((found - test["mean"]) ** 2)


def compare(trees, continuous, binary):
    train, test = survey(ROWS, continuous, binary, 0), survey(5000, continuous, binary, 1)
    tracemalloc.start()
    measured(HonestForest(trees), train, test)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds, error = measured(HonestForest(trees, n_jobs=1), train, test)
    on_all = measured(HonestForest(trees), train, test)[0]
    kind = "Continuous" if continuous else "Discrete"
    print(f"{kind} columns, {'0/1' if binary else 'real'} outcome")
    print(
        f"  ours   {1e3 * seconds / trees:.1f} ms a tree ({1e3 * on_all / trees:.1f} in threads), "
        f"{memory / trees / 1e6:.2f} MB"
    )
    peers = {"grf": run_r(GRF.format(trees=trees), train=train, test=test)}
    if importlib.util.find_spec("econml"):
        from econml.grf import RegressionForest

        settings = {"min_samples_split": 3, "min_samples_leaf": 1, "max_features": None}
        forest = RegressionForest(trees, max_samples=0.5, n_jobs=1, random_state=0, **settings)
        peers["econml"] = measured(forest, train, test)
    for name, found in peers.items():
        if found:
            size = (
                f"; {found[2] / trees / 1e6:.2f} MB, ours {memory / found[2]:.2f} of it"
                if found[2:]
                else ""
            )
            print(
                f"  {name:6} {1e3 * found[0] / trees:.0f} ms a tree, {found[0] / seconds:.1f}x; "
                f"our error is {error / found[1]:.3f} of its{size}",
                flush=True,
            )


def gains(rows, effect, cell, trees, generator):
    """Of the cell means and of each kind of forest, in an experiment whose noise is 1."""
    d = generator.integers(2, size=len(rows))
    frame = rows.assign(d=d, y=effect * d + generator.normal(size=len(rows)))
    means = frame.groupby([cell, "d"]).y.mean().unstack()
    found = {"cells": (means[1] - means[0]).fillna(0).loc[cell].to_numpy()}
    evidence = Evidence([Experiment(frame, outcome="y", treatment="d")])
    for split in "arms", "effect":
        method = ForestEffects(list(rows), split, n_estimators=trees).fit(evidence, Cost())
        found[split] = method.predict(rows).gain.to_numpy()
    return found


def groups(trees, repeats=3):
    """Four columns of normal noise stand beside the group, and one of them may have a slope."""
    generator, found = np.random.default_rng(0), {}
    for count, slope, _ in itertools.product((8000, 30_000), (0, 1), range(repeats)):
        rows = pd.DataFrame(generator.normal(size=(count, 4))).add_prefix("x")
        trend = slope * rows.x0.to_numpy()
        for share in 0.03, 0.01:
            rare = generator.random(count) < share
            fits = gains(rows.assign(rare=rare), 2 * rare + trend, rare * 1, trees, generator)
            own = {name: (fit - trend)[rare].mean() for name, fit in fits.items()}
            found.setdefault((f"Effect (2) in {share:.0%}", count, slope), []).append(own)
        for levels in 40, 200, 1000:
            code = generator.integers(levels, size=count)
            effect, named = code % 2 * 2 - 1 + trend, rows.assign(level=[f"d{x}" for x in code])
            fits = gains(named, effect, code, trees, generator)
            own = {name: np.mean((fit - effect) ** 2) for name, fit in fits.items()}
            found.setdefault((f"Error with {levels} levels", count, slope), []).append(own)
    table = pd.DataFrame({key: pd.DataFrame(each).mean() for key, each in found.items()}).T
    print(table.rename_axis(["", "rows", "slope"]).sort_index().round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=200)
    parser.add_argument("--groups", action="store_true")
    if parser.parse_args().groups:
        groups(parser.parse_args().trees)
        raise SystemExit
    small = survey(100, False, True, 0)
    measured(HonestForest(2), small, small)  # compiles
    for continuous, binary in (False, True), (False, False), (True, False):
        compare(parser.parse_args().trees, continuous, binary)
