"""A weighted regression from which the constant and the unpenalised columns are taken out."""

import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lstsq, orth

from evaluation import InputError

VANISHED = 1e-10  # the share of a column's variance below which nothing is left of it
MOST_CELLS = 200_000_000
CELLS_AT_ONCE = 4_000_000


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Partialled:
    """Its variables are what is left of the candidates and the outcome, in units of their own
    deviations. A sparse `X` is never made dense, unless it has more columns than rows.
    """

    def __init__(
        self, X: Any, y: np.ndarray, weights: np.ndarray, free: np.ndarray, candidates: np.ndarray
    ) -> None:
        self.rows, self.width = X.shape
        self.free, self.weights = free, weights / weights.sum()
        self._root = np.sqrt(self.weights)
        kept = dense(X[:, free])
        self._free_mean = self.weights @ kept
        kept = (kept - self._free_mean) * self._root[:, None] * (np.ptp(kept, axis=0) > 0)
        norms = np.maximum(np.linalg.norm(kept, axis=0), 1e-300)
        left, sizes, right = np.linalg.svd(kept / norms, full_matrices=False)
        real = sizes > np.sqrt(VANISHED)
        self._basis = np.column_stack([self._root, left[:, real]])
        self._to_free = right[real].T / sizes[real] / norms[:, None]
        self.rank = self._basis.shape[1]

        if sparse.issparse(X):
            self._shift = np.zeros(len(candidates))
            self._columns = X[:, candidates].multiply(self._root[:, None]).tocsc()
            squares = np.ravel(self._columns.power(2).sum(axis=0))
        else:
            self._shift = X[0, candidates]  # so that a large mean costs no precision
            self._columns = (X[:, candidates] - self._shift) * self._root[:, None]
            squares = np.einsum("ij,ij->j", self._columns, self._columns)
        along = (self._columns.T @ self._basis).T
        variance = squares - np.sum(along**2, axis=0)
        varies = variance > VANISHED * squares
        if not varies.all():
            self._columns, self._shift = self._columns[:, varies], self._shift[varies]
        self.candidates, self._along = candidates[varies], along[:, varies]
        self.scale = np.sqrt(variance[varies])
        self.deviation = np.sqrt(squares - along[0] ** 2, where=varies, out=squares)[varies]
        self.size = len(self.candidates)
        if self.size * min(self.size, self.rows) > MOST_CELLS:
            raise InputError(
                f"{self.size:,} columns on {self.rows:,} rows are too many. The limit is "
                f"{MOST_CELLS:,} for columns times the fewer of columns and rows."
            )

        self._level = y[0]
        outcome = (y - self._level) * self._root
        self._outcome_along = self._basis.T @ outcome
        left_over = outcome - self._basis @ self._outcome_along
        explained = left_over @ left_over <= VANISHED**2 * (outcome @ outcome)
        self.spread = 1.0 if explained else float(np.linalg.norm(left_over))
        self.outcome = left_over / self.spread * (not explained)
        self.correlations = self.products(self.outcome)

    def products(self, residuals: np.ndarray) -> np.ndarray:
        """Each variable's inner product with something already partialled."""
        return self._columns.T @ residuals / self.scale

    def variables(self, which: Any) -> np.ndarray:
        left = dense(self._columns[:, which]) - self._basis @ self._along[:, which]
        return left / self.scale[which]

    @functools.cached_property
    def gram(self) -> np.ndarray:
        gram = dense(self._columns.T @ self._columns) - self._along.T @ self._along
        return np.ascontiguousarray(gram / np.outer(self.scale, self.scale))

    def residuals(self, slopes: np.ndarray) -> np.ndarray:
        """A column for each column of slopes."""
        raw = (slopes.T / self.scale).T
        fitted = self._columns @ raw - self._basis @ (self._along @ raw)
        return (self.outcome - fitted.T).T

    def least_squares(self, which: np.ndarray) -> tuple[np.ndarray, int]:
        """The slopes with only these variables, and their rank."""
        slopes = np.zeros(self.size)
        if not len(which):
            return slopes, 0
        if self.size > self.rows:
            chosen = self.variables(which)
            gram = chosen.T @ chosen
        else:
            gram = self.gram[np.ix_(which, which)]
        found = lstsq(gram, self.correlations[which], VANISHED, lapack_driver="gelsy")
        slopes[which] = found[0]
        return slopes, int(found[2])

    def score_deviations(self, residuals: np.ndarray, unit: np.ndarray | None) -> np.ndarray:
        """The standard error of each variable's product with the residuals."""
        rows = np.arange(self.rows)
        summing = sparse.csr_array((residuals, (rows if unit is None else unit, rows)))
        step = max(CELLS_AT_ONCE // self.rows, 1)
        blocks = (self.variables(slice(at, at + step)) for at in range(0, self.size, step))
        return np.concatenate([np.linalg.norm(summing @ block, axis=0) for block in blocks])

    def unpulling(self, which: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """By row, how much larger residuals would be had the fit on `which` not seen its cluster.

        Without it, a fit on few clusters leaves small residuals, and so lets in ever more columns.
        """
        basis = np.column_stack([self._basis, orth(self.variables(which))])
        sums = sparse.csr_array((self._root, (unit, np.arange(self.rows)))) @ basis
        leverage = np.sum(sums**2, axis=1)[unit] / np.bincount(unit, self.weights)[unit]
        return 1 / np.maximum(1 - leverage, 0.01)

    def without_repeats(self, cost: np.ndarray) -> np.ndarray:
        """The candidates, less those that another one repeats at no higher `cost`."""
        if self.size < 2:
            return self.candidates
        noise = np.random.default_rng(0).standard_normal((2, self.rows))
        first, second = (self.products(x - self._basis @ (self._basis.T @ x)) for x in noise)
        first, second = np.abs(first), np.abs(second)
        order = np.argsort(first)
        differs = np.hypot(np.diff(first[order]), np.diff(second[order])) > 1e-9
        family = np.r_[0, differs.cumsum()][np.argsort(order)]
        cheapest = np.lexsort((np.log(cost).round(9), family))
        return self.candidates[np.sort(cheapest[np.r_[True, np.diff(family[cheapest]) > 0]])]

    def coefficients(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercepts, and the coefficients of all of `X`, for each column of slopes."""
        raw = slopes * (self.spread / self.scale)[:, None]
        along = self._outcome_along[:, None] - self._along @ raw
        found = np.zeros((self.width, slopes.shape[1]))
        found[self.candidates], found[self.free] = raw, self._to_free @ along[1:]
        intercepts = self._level + along[0] - self._shift @ raw - self._free_mean @ found[self.free]
        return intercepts, found
