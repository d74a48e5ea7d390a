"""Does double selection's 95% interval cover under confounding? On simulated data.

    python -m benchmarks.double_selection [--draws 1000]

Of 200 correlated controls, the first few drive the treatment strongly and the outcome weakly, so a
lasso of the outcome alone tends to miss them. The noise is heteroskedastic, and the effect is 0.5.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from reduced_form import Lasso, double_selection

EFFECT, COLUMNS = 0.5, 200
DESIGNS = {"500 rows": (500, 1), "200 rows": (200, 1), "100 clusters of 10": (100, 10)}


def simulated(units, size, seed):
    generator, unit = np.random.default_rng(seed), np.repeat(np.arange(units), size)

    def noise(*shape):
        own = generator.normal(size=(len(unit), *shape))
        return (own + generator.normal(size=(units, *shape))[unit]) / np.sqrt(2)

    X = noise(COLUMNS)
    for column in range(1, COLUMNS):
        X[:, column] = 0.5 * X[:, column - 1] + np.sqrt(0.75) * X[:, column]
    index = X @ np.arange(1.0, COLUMNS + 1) ** -2
    d = 1.5 * index + noise()
    y = EFFECT * d + 0.3 * index + noise() * np.sqrt(0.5 + 0.5 * X[:, 0] ** 2)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, d=d, unit=unit)


def one_draw(units, size, seed):
    frame = simulated(units, size, seed)
    roles = {"outcome": "y", "treatment": "d", "cluster": "unit" if size > 1 else None}
    single = Lasso("plugin", unpenalised="d").fit(frame.drop(columns=["y", "unit"]), frame.y)
    choices = {}, {"always": single.selected_}, {"controls": "x*"}
    found = [double_selection(frame, **roles, **controls) for controls in choices]
    return [(x.estimate - EFFECT, x.conf_int[0] <= EFFECT <= x.conf_int[1]) for x in found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    seeds = range(parser.parse_args().draws)
    print(
        "| Design | No controls | The outcome's lasso alone | Double selection |\n|---|---|---|---|"
    )
    for name, design in DESIGNS.items():
        means = np.mean(Parallel(-1)(delayed(one_draw)(*design, seed) for seed in seeds), axis=0)
        cells = " | ".join(f"{covers:.1%} (bias {bias:.3f})" for bias, covers in means)
        print(f"| {name} | {cells} |", flush=True)
