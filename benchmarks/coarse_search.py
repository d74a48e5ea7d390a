"""Does searching on coarsened covariates find the maximum that an exact search does?

    python -m benchmarks.coarse_search [CHILDREN] [SEEDS]

The children are simulated, or PROGRESA's with noise on their distance and wage. "wide" adds six
continuous covariates that are only noise, which leaves each cell few halvings for the real ones.
"""

import functools
import sys

import numpy as np

import dpsjax
from benchmarks import progresa
from benchmarks.timing import timed
from dpsjax.schooling import simulated

NOISE = [f"noise_{number}" for number in range(6)]


def problem(kind, count, seed):
    generator, model = np.random.default_rng(seed), progresa.demo_model()
    real = progresa.children().sample(count, replace=count > 27_000, random_state=seed)
    rows = simulated.children_before_choosing(count, seed) if kind == "simulated" else real
    rows[["secondary_km", "log_wage_level"]] += generator.uniform(0, 0.2, (count, 2))
    if kind == "simulated":
        rows = simulated.with_enrolment(model, simulated.TRUTH, rows, seed + 1000)
    if kind == "wide":
        rows[NOISE] = generator.normal(size=(count, len(NOISE)))
        model = dpsjax.SchoolingModel(**dict(model.settings) | {"taste": ["head_schooled", *NOISE]})
    return dpsjax.Problem(model, rows, choice="enrolled", cluster="village")


def main(count=15_000, seeds=3):
    for kind in ("simulated", "progresa", "wide"):
        for seed in range(1, seeds + 1):
            fit = functools.partial(problem(kind, count, seed).fit, seed=seed)
            (quick, took), (exact, whole) = (
                timed(lambda x=x, f=fit: f(coarsen=x)) for x in (True, False)
            )
            lead = quick.optima[0].objective - exact.optima[0].objective
            print(
                f"{kind}, seed {seed}: {took:.0f} s against {whole:.0f} s; objective {lead:+.3f}; "
                f"effects {quick.mean_effect:.5f} and {exact.mean_effect:.5f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
