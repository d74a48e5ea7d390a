"""The engine beside plain JAX on PROGRESA, in one run, on whichever device JAX finds.

    python -m benchmarks.speed [steps] [fits] [memory] [--full-baseline]

Run nothing else meanwhile. Without --full-baseline, the plain fit's time is taken as its 713
evaluations times the step measured in this run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks import plain_jax, progresa
from benchmarks.timing import medians, peak_gib, python

PLAIN_EVALUATIONS = 713
ROUNDS, CALLS_A_ROUND, PROCESSES = 15, 40, 3


def distinct_children(count=None):
    children, generator = progresa.children(), np.random.default_rng(0)
    if count:
        children = children.sample(count, replace=True, random_state=0, ignore_index=True)
    noise = generator.uniform(0, 0.01, len(children))
    return children.assign(secondary_km=children["secondary_km"] + noise, child=children.index)


def plain_step(children):
    with jax.enable_x64():
        data = plain_jax.arrays(children)

    def step():
        with jax.enable_x64():
            return jax.block_until_ready(plain_jax.loglik_and_gradient(plain_jax.START, *data))

    return step


def our_step(children):
    with tempfile.TemporaryDirectory() as directory:
        problem = progresa.problem(directory, children)
    return lambda: problem.loglik_and_gradient(plain_jax.START)


def side_by_side(children):
    """Median seconds of each."""
    plain, ours = plain_step(children), our_step(children)
    np.testing.assert_allclose(ours()[0], plain()[0], rtol=1e-9)
    return medians(plain, ours, rounds=ROUNDS, calls=(1, CALLS_A_ROUND))


def show(work, plain, ours, target):
    verdict = "met" if plain / ours >= target else "MISSED"
    print(
        f"{work}: plain {plain:.4g} s, ours {ours:.4g} s, {plain / ours:.0f}x ({target}x {verdict})"
    )


def steps():
    show("Likelihood and gradient", *side_by_side(progresa.children()), 100)
    show("The same, every child distinct", *side_by_side(distinct_children()), 20)


def whole_process(estimation, seed):
    """Seconds for `dpsjax fit` with no compiled code or fonts cached, and its results."""
    with tempfile.TemporaryDirectory() as directory:
        study, out = progresa.write_study(directory, estimation), Path(directory, "out")
        took = python("-m", "dpsjax", "fit", study, "--out", out, "--seed", seed, caches=directory)[
            0
        ]
        results = json.loads((out / "results.json").read_text())
    if not results["converged"]:
        raise RuntimeError("The fit did not converge, so its time does not count.")
    print(
        f"  seed {seed}: {took:.1f} s, log-likelihood {results['loglik']:.3f}, "
        f"mean effect {results['mean_effect']:.5f}"
    )
    return took


def fits(full_baseline):
    if full_baseline:
        with tempfile.TemporaryDirectory() as directory:
            plain = python(plain_jax.__file__, "fit", caches=directory).seconds
    else:
        plain = PLAIN_EVALUATIONS * medians(plain_step(progresa.children()), rounds=ROUNDS)[0]
    start = "\n".join(f'"{name}" = {value}' for name, value in plain_jax.START.items())
    one_start = f'starts = 1\nprior = "none"\n[estimation.start]\n{start}'
    times = [whole_process(one_start, 1) for _ in range(PROCESSES)]
    show("dpsjax fit, one start and no prior (median)", plain, np.median(times), 50)
    times = [whole_process("", seed) for seed in range(1, 6)]
    show("dpsjax fit, defaults (slowest of seeds 1 to 5)", plain, max(times), 10)


def memory():
    """Each size in a process of its own, so that its peak is its own."""
    for count in (10_000, 100_000, 1_000_000):
        subprocess.run([sys.executable, "-m", __spec__.name, "--children", str(count)], check=True)


def one_size(count):
    began, step = time.perf_counter(), our_step(distinct_children(count))
    step()
    first, (took,) = time.perf_counter() - began, medians(step, rounds=ROUNDS)
    print(
        f"{count:,} distinct children: {took * 1e3:.1f} ms, {took / count * 1e9:.1f} ns a child, "
        f"{first:.1f} s to the first result, peak {peak_gib():.2f} GiB"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["memory", "steps", "fits"])
    parser.add_argument("--full-baseline", action="store_true")
    parser.add_argument("--children", type=int, help="time only this many distinct children")
    options = parser.parse_args()
    if options.children:
        return one_size(options.children)
    parts = {"steps": steps, "fits": lambda: fits(options.full_baseline), "memory": memory}
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
