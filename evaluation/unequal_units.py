"""Small strata whose clusters differ in size, or whose people differ in weight.

Comparing the arms within such a stratum counts each unit's effect by the stratum's size and not its
own, which is biased if larger units gain more. Weighting each unit by its chance of its arm is not,
but lets the strata's levels in as noise. So that is done where the chances are given, or where
outcomes clearly depend on size. Chances that differ within a stratum need it too.
"""

import copy
from typing import TypeVar

import numpy as np
from scipy.special import stdtrit

from evaluation import columns
from evaluation.context import Context

FEWEST_STRATA, MOST_UNITS = 10, 20  # in a stratum on average; the bias falls with their number
UNLIKELY = 0.005
WARNING = (
    "Clusters or weights differ in size within small strata, and outcomes depend on size. So each "
    "is weighted by its chance of its arm, and not compared within its stratum. That gives the "
    "average over people even if larger ones gain more, at some cost in precision."
)

Place = TypeVar("Place", bound=Context)


def by_chance_if_needed(context: Place) -> Place:
    """The same rows, with `by_chance` set if comparing within strata would be biased."""
    rows = context.people > 0
    if context.amounts is not None or not context.roles.strata or not context.arm_names:
        return context
    stratum = columns.distinct_rows([context.stratum[rows]], rows.sum())[0]
    shape, people = (stratum.max() + 1, len(context.arm_names) + 1), context.people[rows]
    cell = stratum * shape[1] + context.arm[rows]
    changed = copy.copy(context)
    changed.by_chance = np.ones(len(rows)) * context.inverse_propensity()
    if shape[0] < FEWEST_STRATA:
        return context
    if context.propensity is not None:
        means = columns.cell_means(stratum, context.propensity[rows], people)
        if not np.allclose(context.propensity[rows], means[stratum]):
            return changed
    unit, example = columns.distinct_rows([context.unit[rows]], len(cell))
    randomised = (cell[example][unit] == cell).all()  # each unit lies in one stratum and one arm
    if not (randomised and len(example) <= MOST_UNITS * shape[0]):
        return context

    def by_cell(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)

    units, sizes = by_cell(cell[example], 1 / context.chance[rows][example]), by_cell(cell, people)
    known = ~np.isnan(outcome := context.outcome[rows])
    observed = by_cell(cell, people * known)
    whole = observed.all(axis=1)
    if not units.all() or whole.sum() < FEWEST_STRATA:
        return context
    inverse = units.sum(axis=1, keepdims=True) / units
    if np.allclose(sizes * inverse, sizes.sum(axis=1, keepdims=True)):
        return context
    if context.propensity is not None:
        return changed
    outcome = np.nan_to_num(outcome - np.nanmean(outcome))
    means = by_cell(cell, people * outcome) / np.where(observed > 0, observed, 1)
    # Within an arm of a stratum, how its units' outcomes vary with their size.
    larger = np.bincount(unit, context.weight[rows]) - (sizes / units).ravel()[cell[example]]
    better = columns.cell_means(unit, outcome - means.ravel()[cell], people * known)
    slopes = by_cell(cell[example], larger * better)
    if not _size_matters(means[whole], slopes[whole], (sizes * inverse)[whole]):
        return context
    changed.by_chance[rows] = inverse.ravel()[cell]
    return changed


def _size_matters(means: np.ndarray, slopes: np.ndarray, stands_for: np.ndarray) -> bool:
    """Whether an arm does better or worse where it drew the larger units, or its larger units do.

    Arrays are by stratum and arm. Neither test involves the strata's levels.
    """
    clearly = stdtrit(len(means) - 1, 1 - UNLIKELY / 2 / (means.shape[1] - 1))

    def differs_from_zero(values: np.ndarray, rounding: float) -> bool:
        error = values.std(axis=0, ddof=1) * np.sqrt(len(values))
        return bool((np.abs(values.sum(axis=0)) > clearly * error + rounding).any())

    excess, effects, steeper = (x[:, 1:] - x[:, :1] for x in (stands_for, means, slopes))
    if differs_from_zero(excess, 0):
        return False  # the arm sets the size, as with small classes, so units were not drawn whole
    rounding = 1e-9 * np.abs(means).max() * stands_for.sum()
    between = excess * (effects - effects.mean(axis=0))
    return differs_from_zero(between, rounding) or differs_from_zero(steeper, rounding)
