"""Solves lasso problems with scikit-learn's coordinate descent."""

from collections.abc import Iterable, Iterator

import numpy as np
import sklearn
from sklearn.linear_model import lasso_path

from reduced_form.penalised.partialled import Partialled

# Duality gaps, as shares of the outcome's variance
ROUGH, EXACT = 1e-4, 1e-13


class Descent:
    """Minimises |outcome - variables b|^2 / 2 + penalty * sum(cost * |b|)."""

    def __init__(self, problem: Partialled, cost: np.ndarray) -> None:
        self._cost, outcome = cost, problem.outcome
        if problem.size > problem.rows:
            data = np.asfortranarray(problem.variables(slice(None)) / cost)
            self._inputs = {"X": data, "y": outcome, "precompute": False}
        else:
            # Given the Gram matrix, the solver reads only the shape of X and the norm of y.
            self._inputs = {
                "X": np.zeros((1, problem.size)),
                "y": np.array([np.linalg.norm(outcome)]),
                "precompute": problem.gram / np.outer(cost, cost),
                "Xy": problem.correlations / cost,
            }

    def solve(self, penalty: float, start: np.ndarray, tolerance: float) -> np.ndarray:
        with sklearn.config_context(skip_parameter_validation=True):
            _, found, _ = lasso_path(
                **self._inputs,
                alphas=[penalty / len(self._inputs["y"])],
                coef_init=start * self._cost,
                tol=tolerance,
                max_iter=100_000,
                check_input=False,
            )
        return found[:, 0] / self._cost

    def along(self, penalties: Iterable[float]) -> Iterator[np.ndarray]:
        """The path is straight between knots, so each start extends the last two solutions."""
        slopes, direction, before = np.zeros(len(self._cost)), 0.0, None
        for penalty in penalties:
            step = penalty - before if before else 0
            guess = slopes + direction * step
            found = self.solve(penalty, np.where(guess * slopes > 0, guess, 0), ROUGH)
            direction, slopes, before = (found - slopes) / (step or np.inf), found, penalty
            yield slopes
