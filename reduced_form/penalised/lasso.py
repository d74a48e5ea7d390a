"""The lasso."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reduced_form.penalised.descent import EXACT, Descent
from reduced_form.penalised.folds import Data
from reduced_form.penalised.partialled import Partialled
from reduced_form.penalised.plugin import plugin_lasso
from reduced_form.penalised.tuned import Step, TunedRegressor, refuse_unknown

STEPS = 100


class Lasso(TunedRegressor):
    """Minimises RSS / 2n + penalty * sum(s |b|), with s each column's deviation if `standardize`.

    `penalty` is "cv", "cv_1se", "bic", "plugin" or a number. `unpenalised` lists columns by name or
    position. With `post`, the selected columns are refitted by least squares.
    """

    def __init__(
        self,
        penalty: str | float = "cv",
        *,
        unpenalised: Sequence[str | int] = (),
        post: bool = False,
        standardize: bool = True,
        grid: Sequence[float] | None = None,
        cv: Any = 5,
        random_state: int = 0,
    ) -> None:
        self.penalty = penalty
        self.unpenalised = unpenalised
        self.post = post
        self.standardize = standardize
        self.grid = grid
        self.cv = cv
        self.random_state = random_state

    def _cost(self, problem: Partialled) -> np.ndarray:
        return (problem.deviation if self.standardize else 1) / problem.scale

    def _choose(self, problem: Partialled, data: Data, unit: np.ndarray | None) -> np.ndarray:
        refuse_unknown("penalty", self.penalty, ("cv", "cv_1se", "bic", "plugin"), "a number")
        if self.penalty == "plugin":
            slopes, self.penalty_ = plugin_lasso(problem, unit)
        elif self.penalty == 0:
            slopes, self.penalty_ = problem.least_squares(np.arange(problem.size))[0], 0.0
        else:
            chosen, slopes = self.penalty, np.zeros(problem.size)
            if isinstance(chosen, str):
                chosen, slopes = self._search(chosen, self._penalties(problem), problem, data, unit)
            self.penalty_ = float(chosen)
            descent = Descent(problem, self._cost(problem))
            slopes = descent.solve(self.penalty_ / problem.spread, slopes, EXACT)
        return problem.least_squares(np.flatnonzero(slopes))[0] if self.post else slopes

    def _steps(self, problem: Partialled, grid: np.ndarray) -> Iterator[Step]:
        for slopes in Descent(problem, self._cost(problem)).along(grid / problem.spread):
            yield Step(slopes, int(np.count_nonzero(slopes)))

    def _penalties(self, problem: Partialled) -> np.ndarray:
        if self.grid is not None:
            return np.sort(np.asarray(self.grid, dtype=float))[::-1]
        # A hair above the penalty that keeps every column out, lest rounding let one in.
        highest = np.max(np.abs(problem.correlations) / self._cost(problem)) * problem.spread
        lowest = 1e-2 if problem.size >= problem.rows else 1e-4
        return highest * np.geomspace(1 + 1e-9, lowest, STEPS)

    def _may_stop(self) -> bool:
        return self.grid is None
