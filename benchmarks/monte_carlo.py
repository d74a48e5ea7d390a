"""Does the default fit recover the grant's mean effect, and do its intervals cover? Simulated data.

    python -m benchmarks.monte_carlo
    python -m benchmarks.monte_carlo --first 1000 --draws 60 --priors 0.5 1.5 4.5 none

The second line is how the default was chosen, on draws of its own. Each draw keeps 10,000 children
and redraws their types and enrolment. "demo" uses invented children and parameters;
"progresa" uses whole PROGRESA villages and the default fit to all of PROGRESA.
"""

import argparse
import functools
import tempfile

import numpy as np

import dpsjax
from benchmarks import progresa
from dpsjax.schooling import simulated

CHILDREN = 10_000


@functools.cache
def setting(truth):
    if truth == "demo":
        return progresa.demo_model(), simulated.children_before_choosing(CHILDREN, seed=0)
    everyone = progresa.children()
    turn = np.random.default_rng(0).permutation(everyone["village"].max() + 1)
    order = np.argsort(turn[everyone["village"]], kind="stable")
    with tempfile.TemporaryDirectory() as directory:
        return progresa.problem(directory).specification, everyone.iloc[order[:CHILDREN]]


def true_values(truth):
    params = simulated.TRUTH
    if truth == "progresa":
        with tempfile.TemporaryDirectory() as directory:
            params = progresa.problem(directory).fit().params
    model, children = setting(truth)
    return params, simulated.true_mean_effect(model, params, children)


def fit_of_draw(model, children, params, prior, draw):
    sample = simulated.with_enrolment(model, params, children, seed=draw)
    problem = dpsjax.Problem(model, sample, choice="enrolled", cluster="village")
    return problem.fit(seed=draw, prior=prior if prior == "none" else float(prior))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--priors", nargs="+", default=[str(dpsjax.SchoolingModel.default_prior)])
    parser.add_argument("--truths", nargs="+", default=["demo", "progresa"])
    parser.add_argument("--scheduler", help="a Dask scheduler's address")
    options = parser.parse_args()
    draws = range(options.first, options.first + options.draws)
    for truth in options.truths:
        params, effect = true_values(truth)
        for prior in options.priors:
            fit = functools.partial(fit_of_draw, *setting(truth), params, prior)
            found = dpsjax.monte_carlo(
                fit, {"mean_effect": effect}, draws, scheduler=options.scheduler
            )
            print(f"{truth}, prior {prior}:", found, sep="\n", flush=True)


if __name__ == "__main__":
    main()
