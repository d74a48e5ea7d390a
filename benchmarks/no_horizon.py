"""Chains that mix slowly, at a discount of 0.9999, beside Newton steps with SciPy's sparse solver.

python -m benchmarks.no_horizon [STATES [CHAIN ...]]

We find the likelihood and its gradient, and SciPy the likelihood alone. It gets whichever ordering
suits the chain best, and does not pivot. Times are CPU seconds. Each chain has its own process.
"""

import subprocess
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

import dpsjax
from benchmarks.timing import peak_gib
from tests import chains

ORDERINGS = {"buses": "COLAMD", "walk": "NATURAL", "cycle": "NATURAL", "plane": "MMD_AT_PLUS_A"}


def cpu_seconds(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def compare(name, states):
    chain = getattr(chains, name)(states)
    rows = chain.rows()
    problem, layout = cpu_seconds(dpsjax.Problem, chain.model(), rows, choice="choice")
    _, first = cpu_seconds(problem.loglik_and_gradient, chains.PARAMS)
    (value, _), ours = cpu_seconds(problem.loglik_and_gradient, chains.PARAMS)
    memory = peak_gib()
    print(
        f"{name}, {chain.count:,} states: layout {layout:.1f} s, first call {first:.1f} s, "
        f"then {ours:.2f} s; {memory:.1f} GiB",
        end="; ",
        flush=True,
    )
    del problem
    moves = chain.matrices()
    with threadpool_limits(1):
        solved, theirs = cpu_seconds(
            chain.solved, chains.PARAMS, moves, ORDERINGS.get(name, "COLAMD")
        )
    expected = chain.loglik(solved, rows)
    print(f"SciPy {theirs:.2f} s, {theirs / ours:.1f}x; they differ by {value / expected - 1:.0e}")
    np.testing.assert_allclose(value, expected, rtol=1e-8)


def main(states="1000000", *names):
    if len(names) == 1:
        return compare(names[0], int(states))
    for name in names or ORDERINGS:
        subprocess.run([sys.executable, "-m", "benchmarks.no_horizon", states, name], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
