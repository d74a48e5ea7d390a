"""Finishes any optimiser's work, and judges it by the exact gradient and Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dpsjax.estimation.climb import CONVERGED, EXACTLY, ascend, rough_information
from dpsjax.estimation.in_logs import InLogs
from dpsjax.estimation.objective import Curvature, Evaluation, Objective
from dpsjax.estimation.space import Point
from dpsjax.estimation.trust_region import best_step

MOST_HESSIANS = 12


class Summit(NamedTuple):
    at: Evaluation
    curvature: Curvature
    gain_left: float

    @property
    def converged(self) -> bool:
        return self.gain_left < CONVERGED


def judge(objective: Objective, at: Evaluation) -> Summit:
    """What one more step could gain. Slope and upward curvature both count, so a saddle fails."""
    curvature = objective.curvature(at.point)
    if not np.isfinite(curvature.information).all():
        return Summit(at, curvature, np.inf)
    space = objective.space
    # Bounds that the point does not touch must not cut the step short, and so hide a gain.
    around = space.bounded_only_at(at.point)
    step = best_step(around, at, curvature.information + space.precision, radius=1.0)
    return Summit(at, curvature, step.gain)


def finish(objective: Objective, at: Evaluation, tidy: Callable[[Point], Point]) -> Summit:
    """Newton steps, until the point is judged a maximum. `tidy` may relabel it first.

    A Hessian costs as much as a hundred gradients, so secant steps go before it and reuse it.
    """
    at = _follow_ridges(objective, at)
    curvature = rough_information(objective, at)
    for hessians in range(MOST_HESSIANS):
        before, at = at, ascend(objective, at, curvature, EXACTLY)
        summit = judge(objective, objective(tidy(at.point)))
        if summit.converged or not np.isfinite(summit.gain_left) or (hessians and at is before):
            break
        at, curvature = summit.at, summit.curvature.information + objective.space.precision
    return summit


def _follow_ridges(objective: Objective, at: Evaluation) -> Evaluation:
    logs = InLogs(objective, at.point)
    if objective.space.prior or not logs.logged.any():
        return at
    slopes = logs.slopes(at.point)
    curvature = rough_information(objective, at) * np.outer(slopes, slopes)
    end = ascend(logs, logs.of(at), curvature, CONVERGED)
    return objective(logs.plain(end.point))
