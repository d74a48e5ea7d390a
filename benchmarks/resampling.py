"""The bootstrap and the designed schedule on PROGRESA, with pass rates estimated from the data.

python -m benchmarks.resampling
"""

import numpy as np

import dpsjax
from benchmarks import progresa
from benchmarks.timing import timed
from dpsjax.schooling.design import Schedules
from dpsjax.schooling.grants import DesignSettings
from dpsjax.schooling.lifetime import COST, ENROLMENT

HISTORY = {"before": "grade_1997", "after": "grade", "if_enrolled": "enrolled_1997"}


def problem_of(children):
    model = dpsjax.SchoolingModel(**dict(progresa.demo_model().settings) | {"pass_rates": HISTORY})
    return dpsjax.Problem(model, children, choice="enrolled", cluster="village")


def best_rival(fit, design, count):
    """The most enrolment among random schedules and perturbations that spend the same budget."""
    schedules, generator = Schedules(fit, None, DesignSettings()), np.random.default_rng(0)
    point, found = design.amounts["designed"].to_numpy() / schedules.most, []
    for size in np.resize([0.002, 0.02, 0.2, 0], count):
        rival = (
            point + generator.normal(0, size, len(point))
            if size
            else generator.random(len(point)) ** 2
        )
        totals = schedules.at(schedules.within(design.budget, rival.clip(0, 1)))
        assert totals[COST] < design.budget * (1 + 1e-5)
        found.append(totals[ENROLMENT])
    return max(found)


def check_design(fit):
    design, seconds = timed(dpsjax.design_schedule, fit)
    print(f"The design: {seconds:.0f} s", design, design.other_maxima, sep="\n")
    lead = design.totals.at["enrolment", "designed"] - best_rival(fit, design, 100)
    print(f"Its lead over 100 rivals: {lead:.1e}", flush=True)


def check_bootstrap(problem, fit, fitting):
    children = problem.frame
    found, seconds = timed(dpsjax.bootstrap, problem, fit, 200)
    print(f"{found.headline()} {seconds:.0f} s, or {seconds / fitting:.1f} fits.")
    print(found.table().head(3), flush=True)
    for number in range(10):
        rows = children.loc[children.index.repeat(found.counts(number).astype(int))]
        explicit = problem_of(rows).fit(start=fit.params, starts=1)
        gaps = (found.draws.loc[number] - [explicit.mean_effect, *explicit.theta]).abs()
        print(f"Draw {number} on repeated rows: effect {gaps.iloc[0]:.0e}, worst {gaps.max():.0e}")


if __name__ == "__main__":
    problem = problem_of(progresa.children())
    fit, fitting = timed(lambda: problem.fit(seed=1))
    print(f"A default fit: {fitting:.0f} s.", *fit.headlines(), flush=True)
    check_bootstrap(problem, fit, fitting)
    check_design(fit)
