"""Columns as small integers, so that a tree sorts nothing."""

from collections.abc import Sequence

import numpy as np

from evaluation.cuts import short_cuts

MOST_BINS = 2048


def edges_of(values: np.ndarray) -> np.ndarray:
    """Every value has its own bin if they fit.

    Otherwise half the edges are quantiles and half are evenly spaced, for the sake of long tails.
    """
    ordered = np.sort(values)
    distinct = ordered[np.r_[True, np.diff(ordered) > 0]]
    after = np.arange(len(distinct) - 1)
    if len(distinct) > MOST_BINS:
        shares = np.linspace(0, 1, MOST_BINS // 2, endpoint=False)
        even = distinct[0] + shares * (distinct[-1] - distinct[0])
        marks = np.r_[ordered[(shares * len(ordered)).astype(int)], even]
        after = np.unique(np.searchsorted(distinct, marks, side="right") - 1)
        after = after[(after >= 0) & (after < len(distinct) - 1)]
    return short_cuts(distinct[after], distinct[after + 1])


def binned(X: np.ndarray, edges: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each column."""
    found = [np.searchsorted(each, values) for each, values in zip(edges, X.T, strict=True)]
    return np.array(found, dtype=np.uint16)
