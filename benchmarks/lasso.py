"""The cross-validated lasso beside glmnet's, on 30,000 simulated rows of 620 columns in 5 folds.

    python -m benchmarks.lasso

Each runs with its defaults and the same folds. The error is against the true mean.
"""

import functools

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.peers_in_r import run_r
from benchmarks.timing import medians
from reduced_form import Lasso

ROWS, FREE = 30_000, [0, 1, 3, 4]
GLMNET = """
suppressMessages({{library(glmnet); library(Matrix)}})
X <- {matrix}
factors <- rep(1, ncol(X)); factors[c(1, 2, 4, 5)] <- 0
run <- function() cv.glmnet(X, rows$y, foldid = rows$fold + 1, penalty.factor = factors)
fit <- run()
cat(median(replicate(3, system.time(run())[["elapsed"]])),
    mean((predict(fit, X, s = "lambda.min") - rows$mean)^2))
"""


def wages(generator):
    """Age, its kink, sex, and indicators of 10 industries, 20 provinces and 587 localities."""
    age, locality = generator.integers(8, 65, ROWS), generator.integers(587, size=ROWS)
    codes = generator.integers(10, size=ROWS), locality % 20, locality
    blocks = [np.column_stack([age, np.maximum(age - 21, 0), generator.integers(2, size=ROWS)])]
    blocks += [sparse.csr_array((np.ones(ROWS), (np.arange(ROWS), code))) for code in codes]
    effects = np.r_[0.07, -0.065, 0.15, generator.normal(0, 0.2, 617)]
    effects[33:] *= generator.random(587) < 0.3
    return sparse.hstack([sparse.csr_array(each) for each in blocks], format="csr"), effects


def continuous(generator):
    X = generator.normal(size=(ROWS, 620)) + 0.5 * generator.normal(size=(ROWS, 1))
    return X.round(3), generator.normal(0, 0.1, 620) * (generator.random(620) < 0.1)


def main():
    for design in (wages, continuous):
        generator = np.random.default_rng(0)
        X, effects = design(generator)
        rows = pd.DataFrame({"mean": X @ effects, "fold": generator.integers(5, size=ROWS)})
        rows["y"] = rows["mean"] + generator.normal(0, 0.5, ROWS)
        folds = [(np.flatnonzero(rows.fold != k), np.flatnonzero(rows.fold == k)) for k in range(5)]
        lasso = Lasso(unpenalised=FREE, cv=folds)
        (seconds,) = medians(functools.partial(lasso.fit, X, rows["y"]), rounds=3)
        error = np.mean((lasso.predict(X) - rows["mean"]) ** 2)
        print(f"{design.__name__}: ours {seconds:.2f} s", flush=True)
        if sparse.issparse(X):
            entries = X.tocoo()
            cells = pd.DataFrame({"i": entries.row + 1, "j": entries.col + 1, "x": entries.data})
            matrix = "sparseMatrix(cells$i, cells$j, x = cells$x)"
        else:
            cells, matrix = pd.DataFrame(X), "as.matrix(cells)"
        if peer := run_r(GLMNET.format(matrix=matrix), rows=rows, cells=cells):
            print(
                f"  glmnet {peer[0]:.2f} s, {peer[0] / seconds:.1f}x ours; "
                f"our error is {error / peer[1]:.3f} of its"
            )


if __name__ == "__main__":
    main()
