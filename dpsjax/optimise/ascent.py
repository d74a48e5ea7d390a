"""The default optimiser."""

from collections.abc import Callable

import numpy as np

from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point, Square
from dpsjax.optimise.trust_region import best_step

MOST_STEPS = 500
ROUGHLY = 1e-3  # the gain at which a start stops; enough to tell maxima apart
CONVERGED = 1e-5  # the most that a step of one scale may still gain at a maximum
EXACTLY = 1e-11
PATIENCE = (
    15  # steps that must together gain something, or the search is only creeping along a ridge
)
PULL = 0.3  # how far each step moves the curvature back to the scores' outer product
SMALLEST_RADIUS = 1e-10


def maximise(
    objective: Objective, at: Evaluation, tolerance: float = ROUGHLY, reach: float = np.inf
) -> Evaluation:
    """Scoring with secant corrections, in a trust region.

    The scores' outer product is good far from a maximum, but only linearly convergent, and wrong
    where the model is; BFGS is the reverse. Their blend takes far fewer steps than either.
    """

    interval = max(5, len(at.point))  # without lanes, an estimate costs a pass for each parameter

    def guide(now: Evaluation, steps: int) -> Square | None:
        return (
            rough_information(objective, now) if _has_lanes(now) or steps % interval == 0 else None
        )

    return ascend(objective, at, rough_information(objective, at), tolerance, guide, reach)


def _has_lanes(at: Evaluation) -> bool:
    lanes, free = at.lane_scores.shape
    return lanes >= 4 * free


def rough_information(objective: Objective, at: Evaluation) -> Square:
    if _has_lanes(at):
        return objective.lane_information(at)
    return objective.score_information(at.point)


def ascend(
    objective: Objective,
    at: Evaluation,
    curvature: Square,
    tolerance: float,
    guide: Callable[[Evaluation, int], Square | None] = lambda *_: None,
    reach: float = np.inf,
) -> Evaluation:
    """`guide(evaluation, steps taken)` may give a fresh estimate of the curvature, to blend in.

    It also stops once it has gone further than `reach`.
    """
    radius, heights, start = 1.0, [at.value], at.point
    for _ in range(MOST_STEPS):
        step = best_step(objective.space, at, curvature, radius)
        stalled = step.gain < EXACTLY and step.length > 0.9 * radius
        if (step.gain < tolerance and step.complete) or stalled or radius < SMALLEST_RADIUS:
            break
        lately = at.value - heights[-PATIENCE] if len(heights) > PATIENCE else np.inf
        if lately < PATIENCE * max(tolerance, CONVERGED):
            break
        if objective.space.length(at.point - start) > reach:
            break
        trial = objective(step.end)
        move, change = trial.point - at.point, at.gradient - trial.gradient
        gain = step.gain
        if len(trial.edges.limits) > len(at.edges.limits):  # an unseen edge cut the step short
            gain = min(gain, at.gradient @ move - move @ curvature @ move / 2)
        elif len(trial.edges.limits) == len(at.edges.limits) > 0:  # the Lagrangian's gradient
            change += objective.edge_forces(at) @ (at.edges.normals - trial.edges.normals)
        # Gains below the rounding of the sum cannot be measured, so they are taken on trust.
        rounding = 1e-14 * abs(at.value)
        delivered = (trial.value - at.value + rounding) / (max(gain, 0) + rounding + 1e-300)
        if delivered < 0.1:
            radius = step.length / 2.5
        elif delivered > 0.6:
            radius = max(radius, 2 * step.length)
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
    learned = np.outer(change, change) / (move @ change)
    return curvature - np.outer(expected, expected) / modelled + learned
