"""What the lasso, ridge and subset selection share: a path of fits, and the choice of one."""

from abc import abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from evaluation import InputError
from evaluation.context import as_names
from evaluation.errors import suggestion
from reduced_form.named import NamedRegressor, unit_codes
from reduced_form.penalised.folds import Data, in_folds
from reduced_form.penalised.partialled import Partialled
from reduced_form.penalised.plugin import plugin_lasso

ENOUGH_SPARE_ROWS = 10  # for the full regression to estimate the noise
PATIENCE = 10  # steps past the lowest error, after which a clearly worse path is left


class Step(NamedTuple):
    slopes: np.ndarray
    degrees: float  # of freedom


class TunedRegressor(NamedRegressor):
    """After a search, `grid_` has the values tried, and `path_` the coefficients at each."""

    _sparse = "csr"
    unpenalised: Any
    cv: Any
    random_state: int

    @abstractmethod
    def _choose(self, problem: Partialled, data: Data, unit: np.ndarray | None) -> np.ndarray:
        """The slopes of the fit."""

    @abstractmethod
    def _steps(self, problem: Partialled, grid: np.ndarray) -> Iterator[Step]:
        """From the simplest fit to the fullest."""

    def _cost(self, problem: Partialled) -> np.ndarray | None:
        """Of a unit of each slope, if a repeated column is to be dropped."""
        return np.ones(problem.size)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` names each row's cluster, for the folds and the plug-in penalty."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        X, y, weights = self._training(X, y, sample_weight)
        used = self._used = weights > 0
        unit = None if groups is None else unit_codes(groups, len(y))[used]
        free = self._unpenalised_positions()
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        X = X if used.all() else X[used]
        data = Data(X, y[used], weights[used], free, np.setdiff1d(np.arange(X.shape[1]), free))
        problem = data.partialled()
        cost = self._cost(problem)
        kept = problem.candidates if cost is None else problem.without_repeats(cost)
        data = data._replace(candidates=kept)
        problem = data.partialled() if len(kept) < problem.size else problem

        slopes = (
            self._choose(problem, data, unit)
            if problem.correlations.any()
            else np.zeros(problem.size)
        )
        intercepts, coefficients = problem.coefficients(slopes[:, None])
        self.intercept_, self.coef_ = float(intercepts[0]), self._in_given_order(coefficients[:, 0])
        chosen = np.sort(self._order[problem.candidates[slopes != 0]])
        self.selected_ = self._names()[chosen].tolist()
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._new_rows(X) @ self.coef_[self._order] + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _search(
        self, how: str, grid: np.ndarray, problem: Partialled, data: Data, unit: np.ndarray | None
    ) -> tuple[Any, np.ndarray]:
        """The chosen value of the grid, and its slopes."""
        if how != "bic":
            grid = grid[: self._cross_validate(grid, data, unit)]
        steps = list(self._steps(problem, grid))
        slopes = np.column_stack([step.slopes for step in steps])
        self.grid_, self.path_ = grid, self._in_given_order(problem.coefficients(slopes)[1].T)
        if how == "bic":
            squares, degrees = (
                np.sum(problem.residuals(slopes) ** 2, axis=0),
                [x.degrees for x in steps],
            )
            complexity = (
                np.log(problem.rows) * np.array(degrees) * _noise(problem, unit) / problem.rows
            )
            self.bic_ = (squares + complexity) * problem.spread**2
            best = np.argmin(self.bic_)
        else:
            best = np.argmin(self.cv_error_)
            margin = self.cv_std_error_[best] * (how == "cv_1se")
            best = np.argmax(self.cv_error_ <= self.cv_error_[best] * (1 + 1e-12) + margin)
        return grid[best], slopes[:, best]

    def _cross_validate(self, grid: np.ndarray, data: Data, unit: np.ndarray | None) -> int:
        """Folds advance together, so that the costly end of the path can be spared."""
        data, folds = in_folds(data, self.cv, unit, self._used, self.random_state)
        sizes = np.array([data.weights[held].sum() for _, held in folds])

        def errors(train: np.ndarray, held: np.ndarray) -> Iterator[float]:
            problem, X = data.partialled(train), data.X[held]
            for step in self._steps(problem, grid):
                intercept, coefficients = problem.coefficients(step.slopes[:, None])
                misses = data.y[held] - intercept - X @ coefficients[:, 0]
                yield float(np.average(misses**2, weights=data.weights[held]))

        means, spreads = [], []
        for found in zip(*(errors(*fold) for fold in folds), strict=True):
            means.append(np.average(found, weights=sizes))
            squares = np.average((found - means[-1]) ** 2, weights=sizes)
            spreads.append(np.sqrt(squares / max(len(folds) - 1, 1)))
            best = int(np.argmin(means))
            if (
                self._may_stop()
                and len(means) > best + PATIENCE
                and means[-1] > means[best] + spreads[best] / 4
            ):
                break
        self.cv_error_, self.cv_std_error_ = np.array(means), np.array(spreads)
        return len(means)

    def _may_stop(self) -> bool:
        return True

    def _names(self) -> np.ndarray:
        return getattr(self, "feature_names_in_", np.arange(self.n_features_in_))

    def _unpenalised_positions(self) -> np.ndarray:
        names, found = self._names().tolist(), []
        for name in as_names(self.unpenalised):
            if isinstance(name, Integral) and 0 <= int(name) < len(names):
                found.append(int(name))
            elif name in names:
                found.append(names.index(name))
            else:
                raise InputError(
                    f"`unpenalised` names no column '{name}'. {suggestion(str(name), names)}"
                )
        return np.flatnonzero(np.isin(self._order, found))


def _noise(problem: Partialled, unit: np.ndarray | None) -> float:
    """The errors' variance, from the full regression or else from the plug-in selection."""
    chosen = np.arange(problem.size)
    if problem.rows - problem.rank - problem.size < ENOUGH_SPARE_ROWS:
        chosen = np.flatnonzero(plugin_lasso(problem, unit)[0])
    slopes, rank = problem.least_squares(chosen)
    spare = max(problem.rows - problem.rank - rank, 1)
    return float(np.sum(problem.residuals(slopes) ** 2) * problem.rows / spare)


def refuse_unknown(name: str, value: Any, words: tuple[str, ...], number: str) -> None:
    if not (
        value in words
        if isinstance(value, str)
        else isinstance(value, int | float | np.number) and value >= 0
    ):
        raise InputError(f"{name} is {', '.join(map(repr, words))} or {number}, not {value!r}.")
