"""Finds the 0/1 columns that stand for one factor, so that a tree can split on its levels."""

from collections.abc import Sequence

import numpy as np

FEWEST_LEVELS = 8  # with fewer, a tree does as well by taking them one at a time


def factors_in(bins: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Groups of two-valued columns of which no row has more than one set."""
    free = {int(column): np.flatnonzero(bins[column]) for column in np.flatnonzero(sizes == 2)}
    found = []
    while len(free) >= FEWEST_LEVELS:
        # Two factors' rare levels may never meet either, so neighbouring columns come first.
        members = _longest_run(free, bins.shape[1])
        taken = bins[members].max(axis=0) > 0
        for column, rows in free.items():
            if not taken[rows].any():
                members.append(column)
                taken[rows] = True
        if len(members) < FEWEST_LEVELS:
            break
        found.append(np.sort(members))
        for column in members:
            del free[column]
    if found:  # levels that these rows lack would crowd out the columns worth trying
        found[0] = np.r_[found[0], np.flatnonzero(sizes == 1)]
    return found


def other_columns(width: int, factors: Sequence[np.ndarray]) -> np.ndarray:
    return np.setdiff1d(np.arange(width), np.concatenate([[], *factors]))


def merged(bins: np.ndarray, factors: Sequence[np.ndarray]) -> np.ndarray:
    """The other columns, then each factor's level: from 1, or 0 where no member is set."""
    if not factors:
        return bins
    levels = np.zeros((len(factors), bins.shape[1]), np.uint16)
    for level, members in zip(levels, factors, strict=True):
        for number, column in enumerate(members, 1):
            level[bins[column] > 0] = number
    return np.vstack([bins[other_columns(len(bins), factors)], levels])


def by_given_column(counts: np.ndarray, width: int, factors: Sequence[np.ndarray]) -> np.ndarray:
    """From counts for the other columns and then each level. Members share those of level 0."""
    others, found = other_columns(width, factors), np.zeros((len(counts), width))
    found[:, others], at = counts[:, : len(others)], len(others)
    for members in factors:
        found[:, members] = counts[:, at + 1 :][:, : len(members)] + counts[:, [at]] / len(members)
        at += len(members) + 1
    return found


def _longest_run(rows_of: dict[int, np.ndarray], count: int) -> list[int]:
    runs: list[list[int]] = [[]]
    last_run = np.zeros(count, np.int64)
    for column, rows in rows_of.items():
        if (last_run[rows] == len(runs)).any():
            runs.append([])
        runs[-1].append(column)
        last_run[rows] = len(runs)
    return max(runs, key=len)
