"""The distance between a model's moments and the data's, as a criterion."""

import functools

import numpy as np
from scipy import sparse

from dpsjax.optimise.criterion import Criterion, Curvature, Directions, Square, Theta
from dpsjax.solver.occupancy import Occupancy
from dpsjax.solver.solver import Solver
from dpsjax.solver.transitions import Margins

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
        self._occupancy = occupancy
        # Not a method: the cache would then hold its owner, and both would outlive the fit.
        of_theta = functools.partial(_misses_and_jacobian, occupancy, sums, whiten, observed)
        self.margins = Margins.of(solver)
        self._remembered = functools.lru_cache(REMEMBERED)(of_theta)

    def jacobian(self, theta: Theta, free: np.ndarray) -> np.ndarray:
        """[miss, parameter], with zeros for the parameters that are not free."""
        return self._remembered(tuple(theta), tuple(free))[1]

    def value_and_scores(self, theta: Theta, free: np.ndarray) -> tuple[float, np.ndarray]:
        misses, jacobian = self._remembered(tuple(theta), tuple(free))
        return -misses @ misses / 2, -misses[None] @ jacobian[:, free]

    def outer_product(self, theta: Theta, directions: Directions) -> Square:
        return self.curvature(theta, directions).information

    def curvature(self, theta: Theta, directions: Directions) -> Curvature:
        """Gauss and Newton's, which is also the information behind the usual errors."""
        jacobian = self.jacobian(theta, np.abs(directions).sum(axis=0) > 0) @ directions.T
        return Curvature(jacobian.T @ jacobian, jacobian)

    def sensitivity(self, theta: Theta, directions: Directions) -> np.ndarray:
        """From the information that one state and choice would hold."""
        mass = self._occupancy.at(theta)[:-1]
        share = np.divide(1, mass * mass.sum(), out=np.zeros_like(mass), where=mass > 1e-12)
        squares = self._occupancy.slopes(theta, directions, lambda x: [share @ x[:-1] ** 2])
        return np.sqrt(np.nan_to_num(squares[0]))


def _misses_and_jacobian(
    occupancy: Occupancy,
    sums: sparse.csr_array,
    whiten: np.ndarray,
    observed: np.ndarray,
    theta: tuple,
    free: tuple,
) -> tuple[np.ndarray, np.ndarray]:
    """Read-only, since every later caller is handed the same arrays."""
    at = np.array(theta)
    total, count = np.split((sums @ occupancy.at(at))[:, None], 2)
    of_total, of_count = np.split(occupancy.slopes(at, np.diag(free) * 1.0, sums.dot), 2)
    with np.errstate(all="ignore"):
        misses = whiten @ ((total / count)[:, 0] - observed)
        jacobian = whiten @ ((of_total - total / count * of_count) / count)
    misses.flags.writeable = jacobian.flags.writeable = False
    return misses, jacobian
