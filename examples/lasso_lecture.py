"""The four simulations of Pamela Jakiela's lecture on the lasso (Williams College, ECON 523).

    python examples/lasso_lecture.py

The outcome is the sum of five standard normal columns and noise. The other columns are irrelevant.
"""

import itertools

import numpy as np
import pandas as pd

from reduced_form import Lasso

SIZES = [(1000, 5), (1000, 100), (200, 100), (120, 100)]


def simulations(draws):
    found = []
    for (rows, columns), seed in itertools.product(SIZES, range(draws)):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(rows, columns))
        y = X[:, :5].sum(axis=1) + generator.normal(size=rows)
        for penalty in ("cv", "bic", "plugin"):
            selected = np.array(Lasso(penalty, cv=10).fit(X, y).selected_)
            found.append((rows, columns, penalty, np.sum(selected < 5), np.sum(selected >= 5)))
    table = pd.DataFrame(found, columns=["N", "K", "penalty", "true_kept", "false_kept"])
    return table.groupby(["N", "K", "penalty"], sort=False).mean()


if __name__ == "__main__":
    print("Simulated data: the mean number of columns kept, over 20 draws.")
    print(simulations(draws=20))
