"""The best step of a quadratic model, within a distance and within the bounds."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dpsjax.optimise.objective import Evaluation
from dpsjax.optimise.space import Point, Space, Square


class Step(NamedTuple):
    end: Point
    length: float
    gain: float  # as the model predicts it
    complete: bool  # neither the radius nor a bound cut it short


def held_by_bounds(space: Space, point: Point, push: Point) -> np.ndarray:
    return ((point <= space.lower) & (push < 0)) | ((point >= space.upper) & (push > 0))


def best_step(space: Space, at: Evaluation, curvature: Square, radius: float) -> Step:
    """`curvature` is minus the Hessian, or an estimate of it."""
    moving = ~held_by_bounds(space, at.point, at.gradient)
    move, length = np.zeros_like(at.point), 0.0
    while moving.any():
        block = np.ix_(moving, moving)
        move[moving], length = _within(
            radius, at.gradient[moving], curvature[block], space.metric[block]
        )
        blocked = held_by_bounds(space, at.point, move)
        if not blocked.any():
            break
        moving &= ~blocked
        move[:], length = 0, 0.0

    bound = np.where(move < 0, space.lower, space.upper)
    room = np.divide(bound - at.point, move, out=np.full_like(move, np.inf), where=move != 0)
    share = room.min(initial=1.0)
    end = np.where(room <= share, bound, at.point + share * move)
    move = end - at.point
    gain = at.gradient @ move - move @ curvature @ move / 2
    return Step(end, share * length, float(gain), share == 1 and length < 0.9 * radius)


def _within(
    radius: float, gradient: Point, curvature: Square, metric: Square
) -> tuple[Point, float]:
    """Moré and Sorensen's damping: Newton's method on the reciprocal of the step's length."""
    values, vectors = scipy.linalg.eigh(curvature, metric, check_finite=False)
    slopes = vectors.T @ gradient
    damped = values - min(values[0], 0) + 1e-14 * max(values[-1], 1)
    for _ in range(50):
        move = slopes / damped
        length = float(np.sqrt(move @ move))
        if length <= 1.05 * radius:
            break
        damped = damped + (length / radius - 1) * length**2 / (move @ (move / damped))
    if values[0] < -1e-12 * abs(values[-1]) and length < 0.9 * radius:
        # A saddle point: there is no slope along the direction that curves upward.
        move[0] += np.copysign(np.sqrt(radius**2 - length**2), slopes[0])
        length = radius
    return vectors @ move, length
