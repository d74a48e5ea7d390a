"""The distance between a model's moments and the data's, as a criterion."""

import functools

import numpy as np
from scipy import sparse

from dpsjax.optimise.criterion import Criterion, Curvature, Directions, Square, Theta
from dpsjax.solver.occupancy import Occupancy
from dpsjax.solver.solver import Solver

REMEMBERED = 32  # Jacobians, since each start asks for its last one again


class Distance(Criterion):
    """Minus half the squared misses, once `whiten` has made them independent with unit variance.

    `sums` turns the occupancy's masses into each moment's total, and then each one's mass.
    """

    def __init__(
        self,
        solver: Solver,
        weights: np.ndarray,
        occupancy: Occupancy,
        sums: sparse.csr_array,
        whiten: np.ndarray,
        observed: np.ndarray,
    ) -> None:
        self.model, self.weights, self.share_terms = (
            solver.model,
            weights,
            solver.sample.share_terms,
        )
        self._occupancy, self._sums, self._whiten, self._observed = (
            occupancy,
            sums,
            whiten,
            observed,
        )
        self._remembered = functools.lru_cache(REMEMBERED)(self._misses_and_jacobian)

    def value_and_scores(self, theta: Theta, free: np.ndarray) -> tuple[float, np.ndarray]:
        misses, jacobian = self._remembered(tuple(theta), tuple(free))
        return -misses @ misses / 2, -misses[None] @ jacobian[:, free]

    def outer_product(self, theta: Theta, directions: Directions) -> Square:
        return self.curvature(theta, directions).information

    def curvature(self, theta: Theta, directions: Directions) -> Curvature:
        """Gauss and Newton's, which is also the information behind the usual errors."""
        jacobian = (
            self._remembered(tuple(theta), tuple(np.abs(directions).sum(axis=0) > 0))[1]
            @ directions.T
        )
        return Curvature(jacobian.T @ jacobian, jacobian)

    def sensitivity(self, theta: Theta, directions: Directions) -> np.ndarray:
        """From the information that one state and choice would hold."""
        mass = self._occupancy.at(theta)[:-1]
        share = np.divide(1, mass * mass.sum(), out=np.zeros_like(mass), where=mass > 1e-12)
        squares = self._occupancy.slopes(theta, directions, lambda x: [share @ x[:-1] ** 2])
        return np.sqrt(np.nan_to_num(squares[0]))

    def _misses_and_jacobian(self, theta: tuple, free: tuple) -> tuple[np.ndarray, np.ndarray]:
        at, occupancy = np.array(theta), self._occupancy
        total, count = np.split((self._sums @ occupancy.at(at))[:, None], 2)
        of_total, of_count = np.split(occupancy.slopes(at, np.diag(free) * 1.0, self._sums.dot), 2)
        with np.errstate(all="ignore"):
            misses = self._whiten @ ((total / count)[:, 0] - self._observed)
            return misses, self._whiten @ ((of_total - total / count * of_count) / count)
