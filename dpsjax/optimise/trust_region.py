"""The best step of a quadratic model, within a distance and within the bounds and walls."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dpsjax.optimise.objective import Evaluation
from dpsjax.optimise.space import Point, Space, Square
from dpsjax.optimise.walls import ROUNDING, TOUCHING, Walls, along


class Step(NamedTuple):
    end: Point
    length: float
    gain: float  # as the model predicts it
    complete: bool  # neither the radius nor a bound cut it short


def held_by_bounds(space: Space, point: Point, push: Point) -> np.ndarray:
    return ((point <= space.lower) & (push < 0)) | ((point >= space.upper) & (push > 0))


def best_step(space: Space, at: Evaluation, curvature: Square, radius: float) -> Step:
    """`curvature` is minus the Hessian, or an estimate of it."""
    walls = space.walls.joined(at.edges)
    if len(walls.limits):
        touched = space.bounded_only_at(at.point).box.joined(walls.touched(at.point))
        move, length = _among_walls(touched, at.gradient, curvature, space.ruler, radius)
    else:
        move, length = _among_bounds(space, at, curvature, radius)

    bound = np.where(move < 0, space.lower, space.upper)
    away = (move != 0) & (bound != at.point)
    room = np.divide(bound - at.point, move, out=np.full_like(move, np.inf), where=away)
    slack, approach = walls.slack(at.point), -walls.normals @ move
    ahead = (slack >= TOUCHING) & (approach > 0) & ~walls.exact
    share = min(room.min(initial=1.0), (slack[ahead] / approach[ahead]).min(initial=1.0))
    end = np.where(room <= share, bound, at.point + share * move).clip(space.lower, space.upper)
    move = end - at.point
    gain = at.gradient @ move - move @ curvature @ move / 2
    return Step(end, share * length, float(gain), share == 1 and length < 0.9 * radius)


def _among_bounds(
    space: Space, at: Evaluation, curvature: Square, radius: float
) -> tuple[Point, float]:
    moving = ~held_by_bounds(space, at.point, at.gradient)
    while moving.any():
        block, move = np.ix_(moving, moving), np.zeros_like(at.point)
        move[moving], length = _within(
            radius, at.gradient[moving], curvature[block], space.ruler[block]
        )
        blocked = held_by_bounds(space, at.point, move)
        if not blocked.any():
            return move, length
        moving &= ~blocked
    return np.zeros_like(at.point), 0.0


def _among_walls(
    touched: Walls, gradient: Point, curvature: Square, ruler: Square, radius: float
) -> tuple[Point, float]:
    """It stays on the walls that the gradient presses on, and on any that it would cross."""

    def spanned_by(basis: np.ndarray) -> tuple[Point, float]:
        if not basis.size:
            return np.zeros_like(gradient), 0.0
        reduced = (basis.T @ each @ basis for each in (curvature, ruler))
        move, length = _within(radius, gradient @ basis, *reduced)
        return basis @ move, length

    def crossed(move: Point) -> np.ndarray:
        return ~held & (touched.normals @ move < -ROUNDING * np.abs(move).max())

    held = touched.holding(gradient)
    basis = along(touched.normals[held])
    found = [spanned_by(basis)]
    if crossed(found[0][0]).any():
        # Holding more walls can shut out every gain, but steepest ascent crosses none.
        steepest = basis @ (gradient @ basis)
        if steepest.any() and not crossed((line := spanned_by(steepest[:, None]))[0]).any():
            found.append(line)
        while (blocking := crossed(found[0][0])).any():
            held |= blocking
            found[0] = spanned_by(along(touched.normals[held]))
    return max(found, key=lambda x: gradient @ x[0] - x[0] @ curvature @ x[0] / 2)


def _within(
    radius: float, gradient: Point, curvature: Square, ruler: Square
) -> tuple[Point, float]:
    """Moré and Sorensen's damping: Newton's method on the reciprocal of the step's length."""
    values, vectors = scipy.linalg.eigh(curvature, ruler, check_finite=False)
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
