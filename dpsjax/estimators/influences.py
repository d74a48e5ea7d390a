"""A first stage's sampling error, exactly, where its specification knows each unit's influence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dpsjax.estimators.sampling_error import ByUnit, SamplingError, Units, what_differs
from dpsjax.results.first_stage import FirstStage, Variant
from dpsjax.results.specification import Declared

STEP = 1e-4  # in standard errors
ROUNDING = 1e-10


def from_influences(
    declared: Declared, units: Units, scores: Callable[[], ByUnit], sums: Any, slopes: np.ndarray
) -> SamplingError | None:
    """None if nothing is estimated, and then `scores` is not called."""
    if not slopes.size:
        return None
    own = sums[: len(units.level)]  # the others are of other data
    mean = own.T @ units.level
    products = (sums.T @ sums).toarray() - np.outer(mean, mean)
    variance = slopes.T @ products @ slopes * units.correction
    sizes = np.sqrt(np.diag(variance).clip(0))
    if not sizes.any():
        return None
    sizes[sizes < ROUNDING * sizes.max()] = np.inf
    values, vectors = np.linalg.eigh(variance / np.outer(sizes, sizes))
    kept = values > 1e-13 * values[-1]
    to_directions = vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]
    changes = (variance @ to_directions).T * STEP

    def shifted(change: np.ndarray) -> Variant:
        return Variant(*declared.specification.shifted(declared.model, change))

    specification, model = shifted(changes.sum(axis=0))
    probe = Declared(specification, specification.with_columns(declared.frame), model)
    stage = FirstStage(list(map(shifted, changes)), STEP, *what_differs(declared, probe))
    cross = (own.T @ scores()).T @ slopes * np.sqrt(units.correction)
    return SamplingError(stage, cross @ to_directions)
