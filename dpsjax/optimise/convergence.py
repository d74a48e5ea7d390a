"""Finishes any optimiser's work, and judges it by the exact gradient and Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dpsjax.optimise.ascent import CONVERGED, EXACTLY, ascend, rough_information
from dpsjax.optimise.criterion import Curvature
from dpsjax.optimise.in_logs import InLogs
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point, Square
from dpsjax.optimise.trust_region import best_step
from dpsjax.optimise.validity import bending

MOST_HESSIANS = 12


class Convergence(NamedTuple):
    at: Evaluation
    curvature: Curvature
    gain_left: float

    @property
    def converged(self) -> bool:
        return self.gain_left < CONVERGED


def _gain_left(objective: Objective, at: Evaluation, information: Square) -> float:
    """What one more step could gain. Slope and upward curvature both count, so a saddle fails.

    Every estimator's test of convergence is that this is below `CONVERGED`.
    """
    if not np.isfinite(information).all():
        return np.inf
    # Bounds that the point does not touch must not cut the step short, and so hide a gain.
    around = objective.space.bounded_only_at(at.point)
    return best_step(around, at, information + objective.space.precision, radius=1.0).gain


def judge(objective: Objective, at: Evaluation, curvature: Curvature | None = None) -> Convergence:
    """By the point's own curvature, unless that of a point nearby is given."""
    curvature = objective.curvature(at.point) if curvature is None else curvature
    if (margins := objective.criterion.margins) and len(at.edges.limits):
        added = bending(margins, objective.space, at.point, at.edges, objective.edge_forces(at))
        curvature = curvature._replace(information=curvature.information + added)
    return Convergence(at, curvature, _gain_left(objective, at, curvature.information))


def finish(objective: Objective, at: Evaluation, tidy: Callable[[Point], Point]) -> Convergence:
    """Newton steps, until the point is judged a maximum. `tidy` may relabel it first.

    A Hessian costs as much as a hundred gradients, so secant steps go before it and reuse it.
    """
    at = _follow_ridges(objective, at)
    curvature = rough_information(objective, at)
    for hessians in range(MOST_HESSIANS):
        before, at = at, ascend(objective, at, curvature, EXACTLY)
        convergence = judge(objective, objective(tidy(at.point)))
        if (
            convergence.converged
            or not np.isfinite(convergence.gain_left)
            or (hessians and at is before)
        ):
            break
        at, curvature = (
            convergence.at,
            convergence.curvature.information + objective.space.precision,
        )
    return convergence


def _follow_ridges(objective: Objective, at: Evaluation) -> Evaluation:
    logs = InLogs(objective, at.point)
    if objective.space.prior or len(at.edges.limits) or not logs.logged.any():
        return at
    slopes = logs.slopes(at.point)
    curvature = rough_information(objective, at) * np.outer(slopes, slopes)
    end = ascend(logs, logs.of(at), curvature, CONVERGED)
    return max(objective(logs.plain(end.point)), at, key=lambda each: each.value)
