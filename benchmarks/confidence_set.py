"""The model confidence set beside arch's, on simulated losses of 6 rules in 10,000 rows.

    python -m benchmarks.confidence_set

Both start from the rows, so our time includes their means and covariance.
"""

import functools

import numpy as np
import pandas as pd
from arch.bootstrap import MCS

from benchmarks.timing import medians
from evaluation import model_confidence_set

ROWS, DRAWS = 10_000, 5_000


def ours(losses, statistic):
    covariance = losses.cov() / len(losses)
    return model_confidence_set(-losses.mean(), covariance, statistic, draws=DRAWS).p_values


def theirs(losses, statistic):
    method = {"range": "R", "max": "max"}[statistic]
    found = MCS(losses, 0.05, DRAWS, block_size=1, method=method, bootstrap="circular", seed=0)
    found.compute()
    return found.pvalues["Pvalue"]


def main():
    noise = np.random.default_rng(0).standard_normal((ROWS, 7))
    losses = pd.DataFrame(
        noise[:, :6] + noise[:, 6:] + np.linspace(0, 0.05, 6), columns=[*"abcdef"]
    )
    for statistic in ("range", "max"):
        calls = [functools.partial(each, losses, statistic) for each in (theirs, ours)]
        peer, own = medians(*calls)
        gap = (calls[0]() - calls[1]()).abs().max()
        print(
            f"{statistic}: arch {peer * 1e3:.0f} ms, ours {own * 1e3:.1f} ms, {peer / own:.0f}x; "
            f"p-values within {gap:.3f}"
        )


if __name__ == "__main__":
    main()
