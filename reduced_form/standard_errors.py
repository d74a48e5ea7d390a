"""Bell and McCaffrey's CR2 errors and Satterthwaite's degrees of freedom, in linear time.

With each row as its own cluster they are HC2. Weights are sampling weights, so the correction is
exact for noise of equal size in every row. The residuals then have the covariance

    I - (1 t' + t 1') - (U T' + T U'),

where the first pair has a column for each absorbed group, and `U` is an orthonormal basis of the
other regressors. Everything below multiplies by parts of that matrix, and nothing forms it.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from evaluation import InputError
from evaluation.leverage import inverse_root, within_units
from reduced_form.fixed_effects import FixedEffects, lies_within, summing

MOST_LOST = 0.1  # the share of an estimate's variance of which the residuals may say nothing


class BiasReduced:
    def __init__(self, fixed: FixedEffects, basis: np.ndarray, unit: np.ndarray) -> None:
        group, weight = fixed.group, fixed.weight
        self._group, self._unit, self._basis = group, unit, np.asfortranarray(basis)
        self._piece = pd.factorize(unit * (group.max() + 1) + group)[0]
        total, squares = np.bincount(group, weight)[group], np.bincount(group, weight**2)[group]
        self._tilt = weight / total - squares / (2 * total**2)
        weighted = basis * weight[:, None]
        means = (summing(group, weight / total) @ weighted)[group]
        self._partner = np.asfortranarray(weighted - means - basis @ (weighted.T @ weighted / 2))
        # A group inside one cluster makes its block singular, but costs the error nothing.
        self._nested = lies_within(group, unit)[group]
        self._null = self._nested * weight / np.sqrt(squares)

    def corrected(self, loadings: np.ndarray) -> tuple[np.ndarray, float]:
        """For the estimate `loadings @ y`: the loadings for its residuals, and its freedom."""
        unit = self._unit

        def regular(values: np.ndarray) -> np.ndarray:
            return self._in_blocks(values) + self._null * self._in_pieces(self._null * values)

        found, lost = inverse_root(regular, loadings, unit)
        true = np.bincount(unit, loadings**2)
        if lost.sum() > MOST_LOST * true.sum():
            raise InputError(
                "No standard error can be had: given the strata and controls, the effect rests on "
                "a single cluster or row, whose own noise cannot be told from it."
            )
        # This changes nothing unless weights vary within a group that is inside one cluster.
        expected = np.bincount(unit, found * self._in_blocks(found))
        own = np.where(expected > 1e-6 * true, true, 0)
        found *= np.sqrt(own / np.where(own > 0, expected, 1))[unit]
        return found, float(max(own.sum() ** 2 / (own @ own + self._between_units(found)), 1))

    def _in_pieces(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._piece, values)[self._piece]

    def _in_blocks(self, values: np.ndarray) -> np.ndarray:
        """Each cluster's block of the residuals' covariance, times its values."""
        groups = self._tilt * self._in_pieces(values) + self._in_pieces(self._tilt * values)
        left, right = self._basis, self._partner
        rest = within_units(left, right, values, self._unit)
        return values - groups - rest - within_units(right, left, values, self._unit)

    def _between_units(self, loadings: np.ndarray) -> float:
        """The sum of squared covariances between different clusters' scores."""
        by_unit, shared = summing(self._unit, loadings), np.flatnonzero(~self._nested)
        shape = by_unit.shape[0], self._group.max() + 1
        a, b = (
            sparse.csr_array((each[shared], (self._unit[shared], self._group[shared])), shape)
            for each in (loadings, loadings * self._tilt)
        )
        c, d = by_unit @ self._basis, by_unit @ self._partner
        across = 4 * (np.sum((a.T @ c) * (b.T @ d)) + np.sum((a.T @ d) * (b.T @ c)))
        rest = 2 * (np.sum((c.T @ c) * (d.T @ d)) + np.sum((c.T @ d) * (d.T @ c)))
        diagonal = 2 * ((a * b).sum(axis=1) + np.einsum("ij,ij->i", c, d))
        return max(symmetric_squares(a, b) + across + rest - diagonal @ diagonal, 0)


def symmetric_squares(a: Any, b: Any) -> float:
    """The sum of squares of `a @ b.T + b @ a.T`, for sparse matrices with the same pattern.

    It goes by rows or by columns, whichever products stay sparser.
    """
    in_rows, in_columns = np.diff(a.indptr) * 1.0, np.bincount(a.indices) * 1.0
    if in_rows @ in_rows <= in_columns @ in_columns:
        mixed = a.T @ b
        return 2 * float(((a.T @ a) * (b.T @ b)).sum() + (mixed * mixed.T).sum())
    mixed = a @ b.T
    return 2 * float((mixed * mixed).sum() + (mixed * mixed.T).sum())
