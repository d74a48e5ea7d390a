"""What the data say within cells of a few discrete columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy

from evaluation import columns
from evaluation.errors import InputError


class CellEffect(NamedTuple):
    estimate: float
    std_error: float
    share_covered: float  # of all rows, those in cells that hold both arms


def _means(cell: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return columns.cell_means(cell, values, weights)[cell]


def cell_means_loglik(
    frame: pd.DataFrame, outcome: str, by: Sequence[str], weights: np.ndarray
) -> tuple[float, int]:
    """The log-likelihood of a binary outcome with one probability a cell; the number of cells."""
    y, cell = columns.binary(frame, outcome), columns.cell_codes(frame, by)
    mean = _means(cell, y, weights)
    loglik = xlogy(weights * y, mean) + xlogy(weights * (1 - y), (1 - mean).clip(0))
    return float(loglik.sum()), int(cell.max() + 1)


def cell_effect(
    frame: pd.DataFrame,
    outcome: str,
    treatment: str,
    by: Sequence[str],
    *,
    cluster: str | None = None,
    weights: str | None = None,
    frequency: str | None = None,
) -> CellEffect:
    """The difference between the arms' means in each cell, averaged over rows."""
    y, treated = columns.numbers(frame, outcome), columns.binary(frame, treatment)
    copies = columns.weights(frame, frequency)
    weight, cell = columns.weights(frame, weights) * copies, columns.cell_codes(frame, by)
    share_treated = _means(cell, treated, weight)
    both_arms = (share_treated > 0) & (_means(cell, 1 - treated, weight) > 0)
    covered = weight * both_arms
    if not covered.any():
        raise InputError(f"No cell of {', '.join(by)} holds both arms of '{treatment}'.")
    if_treated, if_not = (_means(cell, y, weight * arm) for arm in (treated, 1 - treated))
    estimate = np.average(if_treated - if_not, weights=covered)

    chance = np.where(both_arms, share_treated, 0.5)
    residual = np.where(treated, (y - if_treated) / chance, (if_not - y) / (1 - chance))
    influence = covered / covered.sum() * (if_treated - if_not - estimate + residual)
    if cluster:
        squares = np.bincount(columns.group_codes(frame, cluster), influence) ** 2
        units = len(squares)
    else:
        squares, units = influence**2 / np.where(copies > 0, copies, 1), copies.sum()
    variance = squares.sum() * units / (units - 1) if units > 1 else np.nan
    return CellEffect(
        float(estimate), float(np.sqrt(variance)), float(covered.sum() / weight.sum())
    )
