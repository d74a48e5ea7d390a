"""The default optimiser, and the exact Newton steps that finish every optimiser's work."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dpsjax.estimation.in_logs import InLogs
from dpsjax.estimation.objective import Curvature, Evaluation, Objective
from dpsjax.estimation.space import Point, Square
from dpsjax.estimation.trust_region import best_step

Optimizer = Callable[[Objective, Evaluation], Evaluation]

MOST_STEPS = 500
ROUGHLY = 1e-3  # the gain at which a climb stops; enough to tell maxima apart
CONVERGED = 1e-5  # the most that a step of one scale may still gain at a maximum
EXACTLY = 1e-11
PATIENCE = 15  # steps that must together gain something, or a climb is only creeping along a ridge
MOST_HESSIANS = 12
PULL = 0.3  # how far each step moves the curvature back to the scores' outer product
SMALLEST_RADIUS = 1e-10


def climb(objective: Objective, at: Evaluation) -> Evaluation:
    """Scoring with secant corrections, in a trust region.

    The scores' outer product is good far from a maximum, but only linearly convergent, and wrong
    where the model is; BFGS is the reverse. Their blend takes a quarter of the steps of either.
    """

    def guide(now: Evaluation, steps: int) -> Square | None:
        return _information(objective, now) if _has_lanes(now) or steps % 5 == 0 else None

    return _ascend(objective, at, _information(objective, at), guide, ROUGHLY)


def _has_lanes(at: Evaluation) -> bool:
    lanes, free = at.lane_scores.shape
    return lanes >= 4 * free


def _information(objective: Objective, at: Evaluation) -> Square:
    return (
        objective.lane_information(at) if _has_lanes(at) else objective.score_information(at.point)
    )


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


def finish(objective: Objective, at: Evaluation, tidy: Callable[[Point], Point]) -> Summit:
    """Newton steps, until the point is judged a maximum. `tidy` may relabel it first.

    A Hessian costs as much as a hundred gradients, so secant steps go before it and reuse it.
    """
    at = _follow_ridges(objective, at)
    curvature = _information(objective, at)
    for hessians in range(MOST_HESSIANS):
        before, at = at, _ascend(objective, at, curvature, lambda *_: None, EXACTLY)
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
    curvature = _information(objective, at) * np.outer(slopes, slopes)
    return objective(
        logs.plain(_ascend(logs, logs.of(at), curvature, lambda *_: None, CONVERGED).point)
    )


def _ascend(
    objective: Objective,
    at: Evaluation,
    curvature: Square,
    guide: Callable[[Evaluation, int], Square | None],
    tolerance: float,
) -> Evaluation:
    """`guide(evaluation, steps taken)` may give a fresh estimate of the curvature, to blend in."""
    radius, heights = 1.0, [at.value]
    for _ in range(MOST_STEPS):
        step = best_step(objective.space, at, curvature, radius)
        stalled = step.gain < EXACTLY and step.length > 0.9 * radius
        if (step.gain < tolerance and step.complete) or stalled or radius < SMALLEST_RADIUS:
            break
        if len(heights) > PATIENCE and at.value - heights[-PATIENCE] < PATIENCE * max(
            tolerance, CONVERGED
        ):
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
            at = trial
            heights.append(at.value)
            if (fresh := guide(at, len(heights) - 1)) is not None:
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
