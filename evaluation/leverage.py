"""Undoes a fit's pull on each cluster's residuals, as Bell and McCaffrey's CR2 errors need."""

from collections.abc import Callable

import numpy as np

MOST_STEPS, SETTLED, SINGULAR = 40, 1e-9, 1e-9


def inverse_root(
    times: Callable[[np.ndarray], np.ndarray], vector: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pseudo-inverse square root of a matrix, times `vector`, by Lanczos's method.

    The matrix has a block for each unit, and `times` multiplies by it, so no block is ever formed.
    Also returns each unit's squared length of the part of `vector` in the null space.
    """

    def normalised(values: np.ndarray, going: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
        size = np.sqrt(np.bincount(unit, values**2)) * going
        return values / np.where(size > 0, size, np.inf)[unit], size

    direction, length = normalised(vector, True)
    basis: list[np.ndarray] = []
    diagonal, beside = [], [np.zeros(len(length))]
    before, error = np.zeros(len(vector)), np.ones(len(length))
    steps = np.zeros(len(length), dtype=int)
    going = length > 0
    while going.any() and len(basis) < MOST_STEPS:
        steps += going
        basis.append(direction)
        product = times(direction)
        diagonal.append(np.bincount(unit, direction * product))
        product -= diagonal[-1][unit] * direction + beside[-1][unit] * before
        left = np.sqrt(np.bincount(unit, product**2))
        error *= left / np.maximum(diagonal[-1], SINGULAR)
        going = (error > SETTLED) & (left > SETTLED)
        before, (direction, left) = direction, normalised(product, going)
        beside.append(left)

    mix, lost = np.zeros((len(basis), len(length))), np.zeros(len(length))
    for count in np.unique(steps[steps > 0]):
        own, at = np.flatnonzero(steps == count), np.arange(count)
        lower = np.zeros((len(own), count, count))
        lower[:, at, at] = np.array([each[own] for each in diagonal[:count]]).T
        lower[:, at[1:], at[:-1]] = np.array([each[own] for each in beside[:count]]).T[:, 1:]
        sizes, vectors = np.linalg.eigh(lower)
        along, kept = vectors[:, 0] * length[own, None], sizes > SINGULAR
        scaled = along / np.sqrt(np.where(kept, sizes, np.inf))
        mix[:count, own] = np.einsum("ujk,uk->ju", vectors, scaled)
        lost[own] = np.sum(along**2 * ~kept, axis=1)
    parts = (share[unit] * each for share, each in zip(mix, basis, strict=True))
    return sum(parts, np.zeros(len(vector))), lost


def within_units(
    left: np.ndarray, right: np.ndarray, values: np.ndarray, unit: np.ndarray
) -> np.ndarray:
    """Each unit's block of `left @ right.T`, times its `values`."""
    if unit.max() + 1 == len(unit):
        return np.einsum("ij,ij->i", left, right) * values
    found = np.zeros(len(values))
    for mine, theirs in zip(left.T, right.T, strict=True):
        found += mine * np.bincount(unit, theirs * values)[unit]
    return found
