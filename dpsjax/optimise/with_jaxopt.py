"""`optimizer = "jaxopt"`: its bounded L-BFGS-B. Nothing is differentiated through it."""

import warnings

import numpy as np

from dpsjax.optimise.objective import Evaluation, Objective

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # jaxopt says that it is unmaintained
    import jaxopt

MOST_STEPS = 2000


def maximise(objective: Objective, at: Evaluation) -> Evaluation:
    people = objective.criterion.weights.sum()

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        found = objective(np.asarray(point))
        return -found.value / people, -objective.slope(found) / people if np.isfinite(
            found.value
        ) else 0 * point

    solver = jaxopt.ScipyBoundedMinimize(
        fun=loss,
        value_and_grad=True,
        jit=False,
        method="l-bfgs-b",
        maxiter=MOST_STEPS,
        tol=1e-11,
        options={"maxcor": 40},
    )
    result = solver.run(at.point, bounds=(objective.space.lower, objective.space.upper))
    return max(at, objective(np.asarray(result.params)), key=lambda each: each.value)
