"""How much better a schedule looks for having been chosen on the estimates that also judge it.

It is a parametric bootstrap of the design. With the estimates as the truth, draw other estimates,
design on each, and see by how much each then misjudges its own schedule.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from dpsjax.runtime.streams import stream
from dpsjax.runtime.threads import parallel_map
from dpsjax.schooling.lifetime import COST, EVERY_TOTAL
from dpsjax.schooling.schedules import Schedules

REACH = 1 / 3  # of a schedule's largest amount: how far the expansion is measured, and trusted


class Redesigns:
    """They use an expansion of the totals, so hundreds of them solve the model no further.

    It is quadratic in the amounts. It is linear in the parameters, as the delta method is: where
    only a product of two is well known, normal draws of both leave the likelihood's curved ridge.
    """

    def __init__(
        self, schedules: Schedules, point: np.ndarray, covariance: np.ndarray, seed: int
    ) -> None:
        self._schedules, self._draws = schedules, _draws(covariance, seed)
        self._current = schedules.slopes(schedules.current) @ self._draws.T
        _, gradients, misjudged = self._at(point)
        steps = REACH * point.max() * np.where(point < point.max() / 2, 1, -1)

        def along(cell: int) -> tuple[np.ndarray, np.ndarray]:
            _, sloped, other = self._at(point + steps * (np.arange(len(point)) == cell))
            return (sloped - gradients) / steps[cell], (other - misjudged) / steps[cell]

        found = parallel_map(along, range(len(point)))
        curvature, self._tilts = (np.stack(each, axis=-1) for each in zip(*found, strict=True))
        self._curvature = (curvature + curvature.swapaxes(1, 2)) / 2

    def errors(
        self, point: np.ndarray, budget: float, share_of_current: float
    ) -> Float[np.ndarray, "draw total"]:
        """Each draw's error in the difference between its own best schedule and the current one.

        `point` is the best at the estimates. The budget moves with that share of the current cost.
        """
        totals, gradients, misjudged = self._at(point)
        rooms = budget - totals[COST] - misjudged[COST] + share_of_current * self._current[COST]
        errors = (misjudged - self._current).T
        for error, tilt, room in zip(errors, self._tilts.swapaxes(0, 1), rooms, strict=True):
            error += tilt @ self._best_move(point, gradients + tilt, room, budget)
        return errors

    def _at(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The totals; their gradients [total, cell]; each draw's errors in them [total, draw]."""
        schedules = self._schedules
        totals, gradients = zip(*(schedules.total(x, point) for x in EVERY_TOTAL), strict=True)
        misjudged = schedules.slopes(schedules.table(point)) @ self._draws.T
        return np.array(totals), np.array(gradients), misjudged

    def _best_move(
        self, point: np.ndarray, gradients: np.ndarray, room: float, budget: float
    ) -> np.ndarray:
        goal, reach = self._schedules.goal, REACH * point.max()
        # In units of the reach, so that the tolerance means the same for any budget.
        unit = np.abs(gradients[goal]).max() * reach / 10 or 1.0

        def change(which: int, by: float, move: np.ndarray) -> tuple[float, np.ndarray]:
            slope, bend = gradients[which] * reach, self._curvature[which] @ move * reach**2
            return (slope + bend / 2) @ move / by, (slope + bend) / by

        spending = {
            "type": "ineq",
            "fun": lambda move: room / budget + change(COST, -budget, move)[0],
            "jac": lambda move: change(COST, -budget, move)[1],
        }
        found = minimize(
            lambda move: change(goal, -unit, move),
            np.zeros(len(point)),
            method="SLSQP",
            jac=True,
            bounds=np.column_stack([-point / reach, (1 - point) / reach]).clip(-1, 1),
            constraints=spending,
            options={"ftol": 1e-5},
        )
        return found.x * reach


def _draws(covariance: np.ndarray, seed: int) -> Float[np.ndarray, "draw parameter"]:
    """Opposite pairs along random orthogonal axes. Their mean and covariance are exact, so a few
    dozen do the work of many independent draws."""
    scale = np.sqrt(np.diag(covariance).clip(0))
    free = scale > 0
    if not free.any():
        return np.zeros((1, len(scale)))
    sizes, axes = np.linalg.eigh(
        covariance[np.ix_(free, free)] / np.outer(scale[free], scale[free])
    )
    turn = np.linalg.qr(stream(seed, "design optimism").standard_normal(axes.shape))[0]
    draws = np.zeros((len(sizes), len(scale)))
    draws[:, free] = turn @ (axes * np.sqrt(len(sizes) * sizes.clip(0))) @ axes.T * scale[free]
    return np.vstack([draws, -draws])
