"""Exact and approximate inverses of I - M, where M holds discounted probabilities.

Its diagonal dominates each row, so elimination is stable in any order and needs no pivoting.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import SuperLU, spilu, splu

Inverse = Callable[[np.ndarray, bool], np.ndarray]  # of right sides, and whether to transpose
Method = Callable[[sparse.csr_array], Inverse]

AS_ORDERED = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}


def rows_of(matrix: sparse.csr_array) -> np.ndarray:
    """Of each entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def banded(matrix: sparse.csr_array) -> Inverse:
    """LAPACK factors the transpose, whose dominant columns spare it from exchanging rows."""
    count, rows = matrix.shape[0], rows_of(matrix)
    offsets = matrix.indices - rows
    below, above = int(offsets.max()), -int(offsets.min())
    height = 2 * below + above + 1
    band = np.bincount(rows * height + below + above + offsets, matrix.data, count * height)
    factors, pivots, _ = lapack.dgbtrf(band.reshape(count, -1).T, below, above, overwrite_ab=True)
    if (pivots != np.arange(count)).any():  # a search has tried probabilities that are not valid
        return lambda x, transpose: lapack.dgbtrs(factors, below, above, x, pivots, 1 - transpose)[
            0
        ]
    # Two triangular solves take a fraction of the time of LAPACK's general one.
    lower, upper = map(np.asfortranarray, (factors[-1 - below :], factors[below : height - below]))

    def inverse(right: np.ndarray, transpose: bool) -> np.ndarray:
        if transpose:
            return lapack.dtbtrs(upper, lapack.dtbtrs(lower, right, "L", "N", "U")[0])[0]
        return lapack.dtbtrs(lower, lapack.dtbtrs(upper, right, "U", "T")[0], "L", "T", "U")[0]

    return inverse


def complete(matrix: sparse.csr_array) -> Inverse:
    """Narrow panels take two fifths less time than SuperLU's own."""
    return _inverse(splu(matrix.tocsc(), relax=4, panel_size=4, **AS_ORDERED))


def incomplete(matrix: sparse.csr_array) -> Inverse:
    """Without the unlikely moves, which cause most of the fill and little of the slowness."""
    return _inverse(spilu(matrix.tocsc(), drop_tol=1e-2, drop_rule="basic", **AS_ORDERED))


def sweeps(matrix: sparse.csr_array) -> Inverse:
    """Gauss-Seidel, up the states and then down."""
    lower, upper = (
        _inverse(splu(part(matrix, format="csc"), relax=1, panel_size=1, **AS_ORDERED))
        for part in (sparse.tril, sparse.triu)
    )
    diagonal = matrix.diagonal()

    def inverse(right: np.ndarray, transpose: bool) -> np.ndarray:
        first, second = (upper, lower) if transpose else (lower, upper)
        return second((diagonal * first(right, transpose).T).T, transpose)

    return inverse


def order_for_little_fill(pattern: sparse.csr_array) -> np.ndarray:
    """SciPy gives SuperLU's orderings only with factors, so ask for ones that keep nothing."""
    count = pattern.shape[0]
    crowded = np.bincount(pattern.indices).max() > 20 * count**0.5  # minimum degree would crawl
    found = spilu(
        (pattern + pattern.sum(axis=1).max() * sparse.eye_array(count)).tocsc(),
        drop_tol=1e9,
        fill_factor=1,
        permc_spec="COLAMD" if crowded else "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": not crowded},
    )
    return np.argsort(found.perm_c)


def _inverse(factors: SuperLU) -> Inverse:
    return lambda right, transpose: factors.solve(right, "T" if transpose else "N")
