"""Ridge regression."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reduced_form.penalised.folds import Data
from reduced_form.penalised.partialled import VANISHED, Partialled
from reduced_form.penalised.tuned import Step, TunedRegressor, refuse_unknown

PENALTIES = np.geomspace(1e4, 1e-6, 101)


class Ridge(TunedRegressor):
    """Minimises RSS / n + penalty * sum((s b)^2), with s each column's deviation.

    `penalty` is "cv", "cv_1se", "bic" or a number.
    """

    def __init__(
        self,
        penalty: str | float = "cv",
        *,
        unpenalised: Sequence[str | int] = (),
        cv: Any = 5,
        random_state: int = 0,
    ) -> None:
        self.penalty = penalty
        self.unpenalised = unpenalised
        self.cv = cv
        self.random_state = random_state

    def _cost(self, problem: Partialled) -> None:
        return None  # repeated columns share their coefficient

    def _choose(self, problem: Partialled, data: Data, unit: np.ndarray | None) -> np.ndarray:
        refuse_unknown("penalty", self.penalty, ("cv", "cv_1se", "bic"), "a number")
        if isinstance(self.penalty, str):
            self.penalty_, slopes = self._search(self.penalty, PENALTIES, problem, data, unit)
            return slopes
        self.penalty_ = self.penalty
        return next(self._steps(problem, np.array([self.penalty]))).slopes

    def _steps(self, problem: Partialled, grid: np.ndarray) -> Iterator[Step]:
        cost = problem.deviation / problem.scale
        if problem.size > problem.rows:
            _, sizes, rows = np.linalg.svd(
                problem.variables(slice(None)) / cost, full_matrices=False
            )
            sizes, basis = sizes**2, rows.T
        else:
            sizes, basis = np.linalg.eigh(problem.gram / np.outer(cost, cost))
        sizes, basis = sizes[sizes > VANISHED], basis[:, sizes > VANISHED]
        along = basis.T @ (problem.correlations / cost)
        for penalty in grid:
            yield Step(
                basis @ (along / (sizes + penalty)) / cost, np.sum(sizes / (sizes + penalty))
            )
