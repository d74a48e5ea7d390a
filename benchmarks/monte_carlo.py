"""Does the default fit recover the grant's mean effect, and do its intervals cover? Simulated data.

    python -m benchmarks.monte_carlo RESULTS.jsonl                   the default prior
    python -m benchmarks.monte_carlo RESULTS.jsonl --first 1000 --draws 60 --priors 0.5 1.5 4.5 none

The second line is how the default was chosen, on draws of its own. Each draw keeps 10,000 children
and redraws their types and enrolment. "demo" uses invented children and parameters;
"progresa" uses whole PROGRESA villages and the default fit to all of PROGRESA. Finished draws are
kept in RESULTS.jsonl and are not repeated.
"""

import argparse
import functools
import json
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import dpsjax
from benchmarks import progresa
from dpsjax.schooling import simulated
from dpsjax.schooling.fit import DEFAULT_PRIOR

CHILDREN = 10_000


@functools.cache
def setting(truth):
    if truth == "demo":
        return progresa.demo_model(), simulated.children_before_choosing(CHILDREN, seed=0)
    everyone = progresa.children()
    turn = np.random.default_rng(0).permutation(everyone["village"].max() + 1)
    order = np.argsort(turn[everyone["village"]], kind="stable")
    with tempfile.TemporaryDirectory() as directory:
        return progresa.problem(directory).schooling, everyone.iloc[order[:CHILDREN]]


def true_values(truth):
    params = simulated.TRUTH
    if truth == "progresa":
        with tempfile.TemporaryDirectory() as directory:
            params = progresa.problem(directory).fit().params
    model, children = setting(truth)
    return params, simulated.true_mean_effect(model, params, children)


def one_draw(task):
    (truth, prior, draw), (params, true_effect) = task
    model, children = setting(truth)
    sample = simulated.with_enrolment(model, params, children, seed=draw)
    problem = dpsjax.Problem(model, sample, choice="enrolled", cluster="village")
    fit = problem.fit(seed=draw, prior=prior if prior == "none" else float(prior))
    effect = fit.average_effect()
    low, high = effect.conf_int or (np.nan, np.nan)  # no interval counts as a miss
    return {
        "truth": truth,
        "prior": prior,
        "draw": draw,
        "true_effect": true_effect,
        "estimate": effect.estimate,
        "std_error": effect.std_error,
        "covered": bool(low <= true_effect <= high),
        "converged": fit.converged,
    }


def take_one_core(cores):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def summary(draws):
    draws = draws.assign(error=draws["estimate"] - draws["true_effect"])
    return draws.groupby(["truth", "prior"]).agg(
        draws=("draw", "size"),
        true_effect=("true_effect", "first"),
        bias=("error", "mean"),
        rmse=("error", lambda error: np.sqrt(np.mean(error**2))),
        mean_std_error=("std_error", "mean"),
        coverage=("covered", "mean"),
        converged=("converged", "mean"),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--priors", nargs="+", default=[str(DEFAULT_PRIOR)])
    parser.add_argument("--truths", nargs="+", default=["demo", "progresa"])
    options = parser.parse_args()

    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    done = {(row["truth"], row["prior"], row["draw"]) for row in rows}
    draws = range(options.first, options.first + options.draws)
    wanted = [(t, p, draw) for draw in draws for t in options.truths for p in options.priors]
    left = [key for key in wanted if key not in done]
    truths = {truth: true_values(truth) for truth in {key[0] for key in left}}

    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    available = (
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count())
    )
    for core in available:
        cores.put(core)
    with (
        context.Pool(len(available), take_one_core, (cores,)) as pool,
        options.results.open("a") as file,
    ):
        for row in pool.imap_unordered(one_draw, [(key, truths[key[0]]) for key in left]):
            print(json.dumps(row), file=file, flush=True)
            rows.append(row)
    print(summary(pd.DataFrame(rows)).to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
