"""A regression's rows, and their folds for cross-validation."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from evaluation import InputError
from reduced_form.penalised.partialled import Partialled, dense

TALL = 16  # rows of a fold for each column, from which condensing it pays

Folds = list[tuple[np.ndarray, np.ndarray]]  # the rows that train, and those held out


class Data(NamedTuple):
    X: Any
    y: np.ndarray
    weights: np.ndarray
    free: np.ndarray
    candidates: np.ndarray

    def partialled(self, rows: Any = slice(None)) -> Partialled:
        return Partialled(
            self.X[rows], self.y[rows], self.weights[rows], self.free, self.candidates
        )


def in_folds(
    data: Data, cv: Any, unit: np.ndarray | None, used: np.ndarray, seed: int
) -> tuple[Data, Folds]:
    """`cv` is a count, a splitter, or folds of the table of which `data` has the `used` rows."""
    if hasattr(cv, "split"):
        return data, list(cv.split(data.X, data.y, unit))
    if not isinstance(cv, Integral):
        place = np.cumsum(used) - 1
        return data, [(place[a][used[a]], place[b][used[b]]) for a, b in cv]
    fold = _dealt(_ranks(data) if unit is None else unit, int(cv), seed)
    if not sparse.issparse(data.X) and np.bincount(fold).min() > TALL * (data.X.shape[1] + 1):
        parts = [_condensed(data, fold == number) for number in range(fold.max() + 1)]
        table, weights = map(np.concatenate, zip(*parts, strict=True))
        data = data._replace(X=table[:, :-1], y=table[:, -1], weights=weights)
        fold = np.arange(len(parts)).repeat(len(table) // len(parts))
    return data, [(np.flatnonzero(fold != x), np.flatnonzero(fold == x)) for x in np.unique(fold)]


def _ranks(data: Data) -> np.ndarray:
    """By content, so that the rows' order in the table changes nothing."""
    largest = np.ravel(dense(abs(data.X).max(axis=0)))
    mixture = np.random.default_rng(0).random(len(largest)) / np.where(largest, largest, 1)
    return np.argsort(np.lexsort(((data.X @ mixture).round(9), data.y)))


def _dealt(unit: np.ndarray, folds: int, seed: int) -> np.ndarray:
    names, code = np.unique(unit, return_inverse=True)
    if min(len(names), folds) < 2:
        raise InputError("Cross-validation needs two folds, and so more than 1 sample or cluster.")
    return np.random.default_rng(seed).permutation(len(names))[code] % folds


def _condensed(data: Data, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few rows with the same weight, means and covariances, and so the same fits and errors."""
    table, weights = np.column_stack([data.X[rows], data.y[rows]]), data.weights[rows]
    shares, first, width = weights / weights.sum(), table[0].copy(), table.shape[1]
    table -= first  # a constant column stays exactly constant
    mean = shares @ table
    root: Any = np.linalg.qr((table - mean) * np.sqrt(shares * width)[:, None], mode="r")
    return first + (mean + np.vstack([root, -root])), np.full(
        2 * width, weights.sum() / (2 * width)
    )
