"""Intervals from the profile of the objective."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from dpsjax.estimators.problem import Problem
from dpsjax.optimise.ascent import CONVERGED, ascend, maximise, rough_information
from dpsjax.optimise.convergence import judge
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.walls import along
from dpsjax.resampling.refitting import Refitter
from dpsjax.results.fit import Fit
from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.threads import parallel_map
from evaluation import InputError
from evaluation.confidence_set import refuse_level
from evaluation.errors import suggestion

FARTHEST = 1000  # scales, beyond which an interval is open


@one_blas_thread()
def profile_interval(
    problem: Problem, fit: Fit, name: str, level: float = 0.95
) -> tuple[float, float]:
    """Where the objective, maximised over the other parameters, is not clearly below its maximum.

    The allowed drop grows by the ratio of the fit's variance to the Hessian's, for clusters and
    misspecification. An end that the data leave open is the parameter's bound, or infinite.
    """
    refuse_level(level)
    refitter = Refitter(problem, fit)
    objective = refitter(refitter.people.copies).objective
    space = objective.space
    if name not in space.free_names:
        raise InputError(f"'{name}' is no free parameter. {suggestion(name, space.free_names)}")
    at, best = space.free_names.index(name), objective(space.point(fit.theta))
    basis = along(objective.touched(best).normals)
    information = basis.T @ (judge(objective, best).curvature.information + space.precision) @ basis
    plain = basis[at] @ np.linalg.pinv(information) @ basis[at]
    error = (fit.std_errors[name] or 0) / space.scale[at]
    drop = ndtri((1 + level) / 2) ** 2 / 2 * (error**2 / plain if error and plain > 0 else 1)

    def end(direction: int) -> float:
        inside = best.point  # the farthest point so far that the data accept

        def margin(value: float) -> float:
            nonlocal inside
            held = np.arange(len(inside)) == at
            bounds: Any = {x: np.where(held, value, getattr(space, x)) for x in ("lower", "upper")}
            pinned = Objective(objective.criterion, replace(space, **bounds))
            found = pinned(np.where(held, value, inside))
            if np.isfinite(found.value):
                found = maximise(pinned, found)
                found = ascend(pinned, found, rough_information(pinned, found), CONVERGED)
            inside = found.point if found.value > best.value - drop else inside
            return max(found.value - best.value + drop, -10 * drop)

        bound, step = (space.upper if direction > 0 else space.lower)[at], min(error or 0.1, 1)
        while step < FARTHEST and inside[at] != bound:
            near, far = (
                inside[at],
                np.clip(inside[at] + direction * step, space.lower[at], space.upper[at]),
            )
            if margin(far) < 0:
                return brentq(margin, near, far, xtol=1e-4 * step) * space.scale[at]
            step *= 1.6
        return bound * space.scale[at]

    lower, upper = parallel_map(end, [-1, 1])
    return float(lower), float(upper)
