"""Takes the means of groups out of columns, without an indicator for each group."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from evaluation import InputError, columns

MOST_CELLS = 50_000_000  # rows times the groups that cannot be absorbed


class FixedEffects:
    """The factor with most groups is absorbed as `group`. Any others become the columns `basis`."""

    def __init__(self, factors: Sequence[np.ndarray], weight: np.ndarray) -> None:
        self.group, *rest = sorted(factors, key=lambda codes: -codes.max())
        self.weight = weight
        self._means = summing(self.group, weight / np.bincount(self.group, weight)[self.group])
        rest = [codes for codes in rest if not lies_within(self.group, codes).all()]
        width = sum(int(codes.max()) for codes in rest)
        if len(weight) * width > MOST_CELLS:
            raise InputError(
                f"Beside the largest set of fixed effects there are {width:,} more, which cross "
                f"it, on {len(weight):,} rows. The limit is {MOST_CELLS:,} for their product. "
                "Leave out a control of text with many values, or the strata."
            )
        indicators = [codes[:, None] == np.arange(1, codes.max() + 1) for codes in rest]
        crossed = self.demeaned(np.column_stack([np.empty((len(weight), 0)), *indicators]))
        self.basis = columns.orthonormal(crossed, weight)

    def demeaned(self, values: np.ndarray) -> np.ndarray:
        """Less the means of the absorbed groups. What only rounding leaves becomes zero."""
        values = values - values[:1]
        return _cleaned(values - (self._means @ values)[self.group], values)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = self.demeaned(values)
        return apart_from(self.basis, values, self.weight)


def apart_from(basis: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The residuals from an orthonormal basis."""
    if not basis.shape[1]:
        return values
    return _cleaned(values - basis @ (basis.T @ (values.T * weight).T), values)


def summing(group: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """Multiplied into columns, it sums them times `values` in each group."""
    return sparse.csr_array((values, (group, np.arange(len(group)))))


def lies_within(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """For each group of `inner`, whether all its rows are in one group of `outer`."""
    some = np.empty(inner.max() + 1, dtype=outer.dtype)
    some[inner] = outer
    return np.bincount(inner, some[inner] != outer) == 0


def _cleaned(left: np.ndarray, values: np.ndarray) -> np.ndarray:
    left *= np.abs(left).max(axis=0) > 1e-11 * np.abs(values).max(axis=0)
    return left
