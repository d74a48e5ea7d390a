"""The tree's speed, and the true welfare of averaged methods beside single ones. On simulated data.

    python -m benchmarks.rules [--draws 100]

Each draw has six reference contexts and a target. Effects rise with age everywhere. They also
follow distance, with a slope that differs between contexts, so a flexible method can learn quirks.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LinearRegression

from benchmarks.timing import medians
from evaluation import AveragedMethods, Context, Cost, Experiment, best_tree, recommend
from reduced_form import ForestEffects, RegressorEffects, StratumEffects

PEOPLE, COST = 800, 0.1


def context(number, generator):
    frame = pd.DataFrame({"age": generator.integers(6, 17, PEOPLE), "context": number})
    frame["far"], frame["wealth"] = (
        generator.integers(4, size=PEOPLE),
        generator.integers(10, size=PEOPLE),
    )
    quirk = generator.normal(0, 0.04) * (frame["far"] - 1.5)
    frame["effect"] = (
        0.02 + 0.2 * frame["age"].between(12, 15) + 0.015 * (4.5 - frame["wealth"]) + quirk
    )
    frame["treated"] = generator.integers(2, size=PEOPLE)
    noise = generator.normal(0, 0.35, PEOPLE)
    return frame.assign(y=1 - 0.04 * frame["age"] + frame["treated"] * frame["effect"] + noise)


def one_draw(seed):
    generator, covariates = np.random.default_rng(seed), ["age", "far", "wealth"]
    target, *references = (context(number, generator) for number in range(7))
    reference = pd.concat(references, ignore_index=True).drop(columns="effect")
    methods = {
        "cells of age": StratumEffects("age"),
        "linear": RegressorEffects(LinearRegression(), covariates),
        "forest": ForestEffects(covariates, n_estimators=50, n_jobs=1),
    }
    methods |= {
        name: AveragedMethods(dict(methods), context="context", select=name == "selected")
        for name in ("selected", "averaged")
    }
    found = recommend(
        methods,
        target=Context(target[covariates]),
        reference=Experiment(reference, outcome="y", treatment="treated"),
        cost=Cost.per_person(COST),
        seed=seed,
    )
    gain = target["effect"] - COST
    welfare = {name: np.mean(each.treat * gain) for name, each in found.advice.items()}
    return welfare | {"knowing the truth": gain.clip(0).mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.integers(20, size=(10_000, 10))).add_prefix("x")
    (seconds,) = medians(lambda: best_tree(rows, generator.normal(size=10_000), list(rows)))
    print(f"A tree on 10,000 rows of 10 columns with 20 values: {1e3 * seconds:.0f} ms", flush=True)
    draws = pd.DataFrame(Parallel(-1)(map(delayed(one_draw), range(parser.parse_args().draws))))
    behind = draws.rsub(draws["averaged"], axis=0)
    print(
        pd.DataFrame(
            {"welfare": draws.mean(), "behind": behind.mean(), "error": behind.sem()}
        ).round(4)
    )
