"""Do the seed and the unit of money change the answer on PROGRESA? What happens with no prior?

python -m benchmarks.stability [SEEDS] [SEEDS_WITH_NO_PRIOR]
"""

import sys
import tempfile

import numpy as np

import dpsjax
from benchmarks import progresa


def show(label, fit):
    starts = sum(each.starts for each in fit.optima)
    runaways = sum(flag == "runs off" for flag in fit.flags.values())
    rivals = ", ".join(f"{each.objective:.1f}" for each in fit.optima[1:3])
    print(
        f"{label}: log-likelihood {fit.loglik:.4f}, mean effect {fit.mean_effect:.7f}, reached by "
        f"{fit.optima[0].starts} of {starts} starts, converged {fit.converged}, "
        f"{runaways} run off; next best {rivals}",
        flush=True,
    )


def in_thousands(problem):
    settings, frame = problem.specification.settings, problem.frame
    grant = {
        sex: {grade: pesos / 1000 for grade, pesos in getattr(settings.grant, sex).items()}
        for sex in ("boys", "girls")
    }
    model = dpsjax.SchoolingModel(**dict(settings) | {"grant": grant})
    frame = frame.assign(log_wage_level=frame["log_wage_level"] - np.log(1000))
    return dpsjax.Problem(model, frame, choice="enrolled", cluster="village")


def main(seeds=10, seeds_with_no_prior=3):
    with tempfile.TemporaryDirectory() as directory:
        problem = progresa.problem(directory)
    if seeds:
        show("Thousands of pesos, seed 1", in_thousands(problem).fit(seed=1))
    for seed in range(1, seeds_with_no_prior + 1):
        show(f"No prior, seed {seed}", problem.fit(seed=seed, prior="none"))
    for seed in range(1, seeds + 1):
        show(f"Seed {seed}", problem.fit(seed=seed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
