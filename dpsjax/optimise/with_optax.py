"""`optimizer = "optax"`: its L-BFGS directions, with a line search that keeps to the bounds."""

import jax
import numpy as np
import optax

from dpsjax.optimise.objective import Evaluation, Objective

MOST_STEPS, MOST_HALVINGS, SMALLEST_GAIN = 2000, 40, 1e-6

_LBFGS = optax.scale_by_lbfgs(memory_size=40)
_direction = jax.jit(_LBFGS.update)


def maximise(objective: Objective, at: Evaluation) -> Evaluation:
    memory, fresh = _LBFGS.init(at.point), True
    for _ in range(MOST_STEPS):
        slope = objective.slope(at)
        descent, memory = _direction(-slope, memory, at.point)
        before, at = at, _line_search(objective, at, -np.asarray(descent) * (slope != 0))
        if at.value - before.value >= SMALLEST_GAIN:
            fresh = False
        elif fresh:
            break
        else:  # stale memory can point downhill
            memory, fresh = _LBFGS.init(at.point), True
    return at


def _line_search(objective: Objective, at: Evaluation, move: np.ndarray) -> Evaluation:
    space = objective.space
    for halvings in range(MOST_HALVINGS if at.gradient @ move > 0 else 0):
        trial = objective(np.clip(at.point + move / 2**halvings, space.lower, space.upper))
        if trial.value > at.value + 1e-4 * max(at.gradient @ (trial.point - at.point), 0):
            return trial
    return at
