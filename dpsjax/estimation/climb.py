"""The default optimiser, and the exact Newton steps that finish every optimiser's work."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from dpsjax.estimation.objective import Curvature, Evaluation, Objective
from dpsjax.estimation.space import Point, Square
from dpsjax.estimation.trust_region import best_step

Optimizer = Callable[[Objective, Evaluation], Evaluation]

MOST_STEPS = 500
ROUGHLY = 1e-3  # the gain at which a climb stops; enough to tell maxima apart
CONVERGED = 1e-5  # the most that a step of one scale may still gain at a maximum
EXACTLY = 1e-9
MOST_HESSIANS = 12
PULL = 0.3  # how far each step moves the curvature back to the scores' outer product
SMALLEST_RADIUS = 1e-10


def climb(objective: Objective, at: Evaluation) -> Evaluation:
    """Scoring with secant corrections, in a trust region.

    The scores' outer product is good far from a maximum, but only linearly convergent, and wrong
    where the model is; BFGS is the reverse. Their blend takes a quarter of the steps of either.
    """

    def guide(now: Evaluation, steps: int) -> Square | None:
        lanes, free = now.lane_scores.shape
        if lanes >= 4 * free:
            return objective.lane_information(now)
        return None if steps % 5 else objective.score_information(now.point)

    return _ascend(objective, at, cast(Square, guide(at, 0)), guide, ROUGHLY)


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
    step = best_step(
        space.bounded_only_at(at.point), at, curvature.information + space.precision, 1.0
    )
    return Summit(at, curvature, step.gain)


def finish(objective: Objective, at: Evaluation) -> Summit:
    """Newton steps. Each exact Hessian serves, with secant updates, for as long as it helps."""
    summit = judge(objective, at)
    for _ in range(MOST_HESSIANS):
        if not EXACTLY < summit.gain_left < np.inf:
            break
        exact = summit.curvature.information + objective.space.precision
        at = _ascend(objective, summit.at, exact, lambda *_: None, EXACTLY / 100)
        if at is summit.at:
            break
        summit = judge(objective, at)
        if summit.converged:
            break
    return summit


def _ascend(
    objective: Objective,
    at: Evaluation,
    curvature: Square,
    guide: Callable[[Evaluation, int], Square | None],
    tolerance: float,
) -> Evaluation:
    """`guide(evaluation, steps taken)` may give a fresh estimate of the curvature, to blend in."""
    radius, steps = 1.0, 0
    for _ in range(MOST_STEPS):
        step = best_step(objective.space, at, curvature, radius)
        stalled = step.gain < min(tolerance, EXACTLY) and step.length > 0.9 * radius
        if (step.gain < tolerance and step.complete) or stalled or radius < SMALLEST_RADIUS:
            break
        trial = objective(step.end)
        # Gains below the rounding of the sum cannot be measured, so they are taken on trust.
        rounding = 1e-14 * abs(at.value)
        delivered = (trial.value - at.value + rounding) / (max(step.gain, 0) + rounding + 1e-300)
        if delivered < 0.1:
            radius = step.length / 2.5
        elif delivered > 0.6:
            radius = max(radius, 2 * step.length)
        move, change = trial.point - at.point, at.gradient - trial.gradient
        if delivered > 1e-4:
            at, steps = trial, steps + 1
            if (fresh := guide(at, steps)) is not None:
                curvature = (1 - PULL) * curvature + PULL * fresh
        # A step that overshot an upward curve must not talk the model out of it.
        if at is trial or (delivered > -5 and move @ curvature @ move > 0):
            curvature = _secant_update(curvature, move, change)
    return at


def _secant_update(curvature: Square, move: Point, change: Point) -> Square:
    """BFGS with Powell's damping. Where the model curves upward, his symmetric update instead."""
    expected = curvature @ move
    modelled, seen = move @ expected, move @ change
    if modelled <= 0:
        error = change - expected
        square = move @ move or 1.0
        symmetric = np.outer(error, move) + np.outer(move, error)
        return curvature + (symmetric - (seen - modelled) * np.outer(move, move) / square) / square
    if seen < 0.2 * modelled:
        change = expected + 0.8 * modelled / (modelled - seen) * (change - expected)
    return (
        curvature
        - np.outer(expected, expected) / modelled
        + np.outer(change, change) / (move @ change)
    )
