"""Best-subset, forward and backward selection."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from scipy.linalg import solve_triangular

from evaluation import InputError
from reduced_form.penalised.folds import Data
from reduced_form.penalised.partialled import Partialled
from reduced_form.penalised.tuned import Step, TunedRegressor, refuse_unknown

REDUNDANT = 1e-8  # the share of a variable's variance that the chosen ones must leave
MOST_BRANCHES = 200_000


class SubsetSelection(TunedRegressor):
    """Least squares on some of the columns. `size` is "cv", "cv_1se", "bic" or their number.

    Sizes go up to `max_size`, or to half the rows where all columns would leave no residual.
    Backward selection then starts from forward selection's largest set.
    """

    def __init__(
        self,
        method: Literal["forward", "backward", "best"] = "forward",
        *,
        size: str | int = "cv",
        max_size: int | None = None,
        unpenalised: Sequence[str | int] = (),
        cv: Any = 5,
        random_state: int = 0,
    ) -> None:
        self.method = method
        self.size = size
        self.max_size = max_size
        self.unpenalised = unpenalised
        self.cv = cv
        self.random_state = random_state

    def _choose(self, problem: Partialled, data: Data, unit: np.ndarray | None) -> np.ndarray:
        refuse_unknown("size", self.size, ("bic", "cv", "cv_1se"), "a number of columns")
        if self.method not in SEARCHES:
            raise InputError(f"method is {', '.join(map(repr, SEARCHES))}, not {self.method!r}.")
        if isinstance(self.size, str):
            largest = min(_most(problem), problem.size if self.max_size is None else self.max_size)
            return self._search(self.size, np.arange(largest + 1), problem, data, unit)[1]
        return next(self._steps(problem, np.array([int(self.size)]))).slopes

    def _steps(self, problem: Partialled, grid: np.ndarray) -> Iterator[Step]:
        sets = SEARCHES[self.method](problem, int(grid[-1]))
        for size in grid:
            yield Step(*problem.least_squares(np.array(sets[min(size, len(sets) - 1)], dtype=int)))


def _most(problem: Partialled) -> int:
    spare = problem.rows - problem.rank
    return problem.size if problem.size < spare else spare // 2


def _forward(problem: Partialled, largest: int) -> list[list[int]]:
    """The set of each size. It builds a Cholesky factor, pivoting on the gain."""
    chosen: list[int] = []
    left, correlations = np.ones(problem.size), problem.correlations.copy()
    factor = np.zeros((min(largest, problem.size), problem.size))
    while len(chosen) < largest and (left > REDUNDANT).any():
        gains = np.where(left > REDUNDANT, correlations**2 / np.maximum(left, REDUNDANT), -1)
        best = int(np.argmax(gains))
        wide = problem.size > problem.rows
        products = problem.products(problem.variables([best])[:, 0]) if wide else problem.gram[best]
        row = factor[len(chosen)] = (products - factor[:, best] @ factor) / np.sqrt(left[best])
        correlations -= row * correlations[best] / np.sqrt(left[best])
        left -= row**2
        chosen.append(best)
    return [chosen[:size] for size in range(len(chosen) + 1)]


def _backward(problem: Partialled, largest: int) -> list[list[int]]:
    chosen = np.array(_forward(problem, _most(problem))[-1], dtype=int)
    variables = problem.variables(chosen)
    inverse, sets = np.linalg.inv(variables.T @ variables), [chosen.tolist()]
    while len(chosen):
        slopes = inverse @ problem.correlations[chosen]
        worst = np.argmin(slopes**2 / np.diag(inverse))
        keep = np.arange(len(chosen)) != worst
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / inverse[worst, worst]
        inverse, chosen = inverse[np.ix_(keep, keep)], chosen[keep]
        sets.append(chosen.tolist())
    return sets[::-1]


def _best(problem: Partialled, largest: int) -> list[list[int]]:
    """By branch and bound: no subset of a set explains more than the set."""
    sets = _forward(problem, problem.size)
    order = np.array([*sets[-1], *np.setdiff1d(np.arange(problem.size), sets[-1])], dtype=int)
    sets, branches = sets[: largest + 1], itertools.count()
    gains = [problem.least_squares(np.array(x, dtype=int))[0] @ problem.correlations for x in sets]

    def visit(chosen: list[int], gain: float, open: np.ndarray, gram: Any, cross: Any) -> None:
        if next(branches) > MOST_BRANCHES:
            raise InputError(
                f"The best subset of {problem.size:,} columns is out of reach. Lower max_size, or "
                'use method="forward".'
            )
        usable, size = np.diag(gram) > REDUNDANT, len(chosen) + 1
        if not usable.any():
            return
        open, gram, cross = open[usable], gram[np.ix_(usable, usable)], cross[usable]
        with_one = gain + cross**2 / np.diag(gram)
        if with_one.max() > gains[size] + 1e-14:
            gains[size], sets[size] = with_one.max(), [*chosen, int(open[with_one.argmax()])]
        if size + 1 == len(sets):
            return
        factor = np.linalg.cholesky(gram[::-1, ::-1] + 1e-10 * np.eye(len(open)))
        with_rest = gain + np.cumsum(solve_triangular(factor, cross[::-1], lower=True) ** 2)[::-1]
        for at in range(len(open) - 1):
            if with_rest[at] + 1e-8 < gains[size + 1]:
                break
            rest = slice(at + 1, None)
            slopes = gram[rest, at] / gram[at, at]
            inner = gram[rest, rest] - np.outer(slopes, gram[at, rest])
            visit(
                [*chosen, int(open[at])],
                with_one[at],
                open[rest],
                inner,
                cross[rest] - slopes * cross[at],
            )

    if len(sets) > 1:
        visit([], 0.0, order, problem.gram[np.ix_(order, order)], problem.correlations[order])
    return sets


SEARCHES = {"forward": _forward, "backward": _backward, "best": _best}
