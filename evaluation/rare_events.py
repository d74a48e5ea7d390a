"""Noise that a sample hides, where a rare outcome happens to nobody in some group."""

import numpy as np

from evaluation import columns

FEWEST_ROWS = 20
MOST_EVENTS = 2  # so that a 95% interval reaches about three events, as the rule of three has it


def unseen_noise(outcome: np.ndarray, cell: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """For each cell whose outcomes are all equal, an error for its part of `loadings @ outcome`.

    It gets the variance of all the rows, but no more than two events' worth. Other cells get 0.
    """
    count, some = np.bincount(cell), np.zeros(cell.max() + 1)
    some[cell] = outcome
    silent = (np.bincount(cell, outcome != some[cell]) == 0) & (count >= FEWEST_ROWS)
    squares = (outcome - outcome.mean()) ** 2
    if not (silent.any() and np.ptp(outcome)):
        return np.zeros(len(count))
    typical = columns.cell_means(cell, loadings**2, np.ones(len(cell)))
    event = squares @ squares / squares.sum()
    return silent * np.sqrt(typical * np.minimum(count * squares.mean(), MOST_EVENTS * event))
