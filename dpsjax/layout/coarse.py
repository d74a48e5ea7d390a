"""A sample in which similar profiles share one: nearly the same likelihood, for far less work."""

from dataclasses import replace

import numpy as np

from dpsjax.layout.sample import Sample, merged_histories

HALVINGS = 10
WORTHWHILE = 12 << HALVINGS  # profiles


def coarsened(sample: Sample, weights: np.ndarray) -> Sample:
    """Each cell takes a real profile, since a mean could be a value that the model forbids."""
    points = sample.covariates
    # A profile with no weight still needs a cell that has a mean.
    mass = np.bincount(sample.profile, weights) + 1e-9 * weights.mean()
    cell = np.zeros(points.shape[1], dtype=np.int64)
    gaps, spreads = _about_means(points, cell, mass)
    points = gaps / np.sqrt(np.where(np.ptp(points, axis=1)[:, None] > 0, spreads / mass.sum(), 1))
    for _ in range(HALVINGS):  # at the mean, along the covariate that varies most there
        gaps, spreads = _about_means(points, cell, mass)
        halves = 2 * cell + (gaps[spreads.argmax(axis=0)[cell], np.arange(len(cell))] > 0)
        cell = (np.bincount(halves) > 0).cumsum()[halves] - 1
    nearest_first = np.lexsort(((_about_means(points, cell, mass)[0] ** 2).sum(axis=0), cell))
    central = nearest_first[np.searchsorted(cell[nearest_first], np.arange(cell.max() + 1))]
    return merged_histories(
        replace(sample, covariates=sample.covariates[:, central], profile=cell[sample.profile])
    )


def _about_means(
    points: np.ndarray, cell: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each point less its cell's mean, and each cell's sum of squares: [covariate, ...]."""
    total = np.bincount(cell, mass)
    gaps = np.array([x - (np.bincount(cell, mass * x) / total)[cell] for x in points])
    return gaps, np.array([np.bincount(cell, mass * x**2) for x in gaps])
