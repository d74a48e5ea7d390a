"""A model's declared parameters under a fit's settings: starts, bounds, scales and the prior."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from dpsjax.model.constraints import ROUNDING, Relation
from dpsjax.model.declaration import Model, Parameter
from dpsjax.optimise.criterion import Criterion
from dpsjax.optimise.ruler import NO_SLOPE, power_of_two
from dpsjax.optimise.walls import TOUCHING, Walls
from evaluation.errors import InputError, suggestion

Bounds = tuple[float | None, float | None]

PROBABILITY_SCALE = 0.25  # what a unit of utility does to an even chance


def parameter_table(
    criterion: Criterion,
    start: Mapping[str, float],
    fixed: Mapping[str, float],
    bounds: Mapping[str, Bounds],
    prior: float | None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each parameter, and the prior's precision at a deviation of 1, in their scales.

    The columns are the fields of `Parameter`, and `measured` for those that declare no scale.
    """
    model = criterion.model
    names, start, fixed = model.parameter_names, model.by_label(start), model.by_label(fixed)
    bounds = {
        label: pair
        for name, pair in bounds.items()
        for label in (model.labels(name) if name in model.parameters else [name])
    }
    in_means = [name for each in model.parameters.values() for name in each.term_means]
    for name in {*start, *fixed, *bounds, *in_means} - set(names):
        raise InputError(f"The model has no parameter '{name}'. {suggestion(name, names)}")
    share_scales, share_metric = _shares(model, criterion.share_terms, criterion.weights)
    declared = [
        replace(each, start=value)
        for name, each in model.parameters.items()
        for value in model.starts(name)
    ]
    own = len(declared)
    declared += [Parameter(scale=scale, by_type=True) for scale in share_scales]
    rows = (
        vars(_overridden(name, each, start, fixed, bounds))
        for name, each in zip(names, declared, strict=True)
    )
    table = _constrained(pd.DataFrame(rows, index=names), relations_of(model), set(start))
    if table["fixed"].all():
        raise InputError("Every parameter is fixed, so there is nothing to estimate.")
    given, scale = table["start"].to_numpy(), table["scale"].to_numpy(copy=True)
    unset = np.isnan(scale)
    scale[unset] = power_of_two(np.maximum(1, np.abs(given[unset])))
    if unset.any() and (prior or in_means):
        scale[unset] = _scales_of_prior(criterion, given, np.flatnonzero(unset))

    standardise = np.eye(len(names))
    for at, each in enumerate(declared):
        for name, mean in each.term_means.items():
            standardise[at, names.index(name)] += mean * scale[names.index(name)] / scale[at]
    metric = standardise.T @ standardise
    metric[own:, own:] = share_metric
    return table.assign(scale=scale, measured=unset), metric


def relations_of(model: Model) -> list[Relation]:
    labels = {name: model.labels(name) for name in model.parameters}
    return [
        relation
        for constraint in model.constraints
        for group in constraint.groups(labels)
        for relation in constraint.relations(group)
    ]


def walls_of(
    relations: list[Relation],
    names: list[str],
    given: np.ndarray,
    free: np.ndarray,
    scale: np.ndarray,
) -> Walls:
    """On the free parameters, with the others at their given values."""
    weights = np.array([[x.weights.get(name, 0) for name in names] for x in relations])
    weights = weights.reshape(len(relations), len(names))
    limits = np.array([x.limit for x in relations]) - weights[:, ~free] @ given[~free]
    return Walls.of(
        (weights * scale)[:, free], limits, np.array([x.exact for x in relations], bool)
    )


def _constrained(table: pd.DataFrame, relations: list[Relation], chosen: set[str]) -> pd.DataFrame:
    """Probabilities get their bounds and scale. Starts that `fixed`, `start` or `bounds` have put
    at odds with the constraints move to obey them, except for those that were `chosen`."""
    table = table.astype(dict.fromkeys(["start", "lower", "upper", "scale"], float))
    sums = [list(each.weights) for each in relations if each.exact]
    for group in sums:
        table.loc[group, "lower"] = table.loc[group, "lower"].clip(lower=0)
        table.loc[group, "upper"] = table.loc[group, "upper"].clip(upper=1)
        table.loc[group, "scale"] = table.loc[group, "scale"].fillna(PROBABILITY_SCALE)
    if not all(
        each.holds(dict(zip(table.index, table["start"], strict=True))) for each in relations
    ):
        table["start"] = _obeying(table, relations, chosen)
    for group in sums:
        held = table.loc[group, "fixed"]
        if (~held).sum() == 1 or table.loc[group, "start"][held].sum() > 1 - ROUNDING:
            table.loc[group, "fixed"] = True
    return table


def _obeying(table: pd.DataFrame, relations: list[Relation], chosen: set[str]) -> np.ndarray:
    names, start = list(table.index), table["start"].to_numpy(copy=True)
    moving = ~table["fixed"].to_numpy(bool) & ~table.index.isin(chosen)
    summed = table.index.isin([name for x in relations if x.exact for name in x.weights])
    # In these units the nearest probabilities keep their proportions.
    unit = np.where(summed, np.sqrt(start.clip(1e-6)), 1)
    lower, upper = ((table[x].to_numpy() / unit)[moving] for x in ("lower", "upper"))
    walls = walls_of(relations, names, start, moving, unit).joined(Walls.box(lower, upper))
    found = walls.nearest((start / unit)[moving]) * unit[moving]
    start[moving] = np.where(np.abs(found) < TOUCHING * summed[moving], 0, found)
    start = start.clip(table["lower"].to_numpy(), table["upper"].to_numpy())
    values = dict(zip(names, start, strict=True))
    if broken := [x for each in relations if not each.holds(values) for x in each.weights]:
        raise InputError(
            f"The model's constraints on {', '.join(dict.fromkeys(broken))} cannot hold with "
            "these values of `fixed`, `start` and `bounds`. Change those, or leave some out."
        )
    return start


def _overridden(
    name: str,
    declared: Parameter,
    start: Mapping[str, float],
    fixed: Mapping[str, float],
    bounds: Mapping[str, Bounds],
) -> Parameter:
    low, high = bounds.get(name, (None, None))
    lower, upper = declared.lower if low is None else low, declared.upper if high is None else high
    value = cast(float, declared.start)
    value = min(max(value, lower), upper) if name in bounds else value
    value = fixed.get(name, value if declared.fixed else start.get(name, value))
    if not lower <= value <= upper or not np.isfinite(value):
        raise InputError(
            f"The value {value:g} of '{name}' is outside its bounds, {lower:g} to {upper:g}."
        )
    if declared.scale is not None and not 0 < declared.scale < math.inf:
        raise InputError(f"The scale of '{name}' is {declared.scale}; it must be positive.")
    held = declared.fixed or name in fixed or lower == upper
    return replace(declared, start=value, lower=lower, upper=upper, fixed=held)


def _scales_of_prior(criterion: Criterion, theta: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The change that moves a typical log-likelihood by a half, as a unit of utility does."""
    size = criterion.sensitivity(theta, np.eye(len(theta))[positions])
    fallback = np.maximum(1, np.abs(theta[positions]))  # where the start gives no slope at all
    scales = np.divide(0.5, size, out=fallback, where=size > NO_SLOPE)
    # The types of one parameter share a scale, so that relabelling them changes nothing.
    model = criterion.model
    owners = np.array([name for name in model.parameters for _ in model.labels(name)])[positions]
    return pd.Series(scales).groupby(owners).transform("min").to_numpy()


def _shares(model: Model, terms: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales and metric of the share coefficients.

    Give every type, the first included, independent unit coefficients on the standardised terms.
    The parameters are their differences from the first type's.
    """
    others = model.types.count - 1
    if not others:
        return np.zeros(0), np.zeros((0, 0))
    terms = terms[:, weights > 0]
    mean = np.average(terms, axis=1, weights=weights[weights > 0])
    variance = np.average((terms - mean[:, None]) ** 2, axis=1, weights=weights[weights > 0])
    deviation = np.sqrt(np.where(np.ptp(terms, axis=1) > 0, variance, 1))
    to_standard = np.eye(len(terms))
    to_standard[0] = mean / deviation
    across_types = np.eye(others) - 1 / model.types.count
    return np.tile(1 / deviation, others), np.kron(across_types, to_standard.T @ to_standard)
