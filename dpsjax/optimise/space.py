"""The free parameters in units of their scales, with their bounds, prior and random starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from dpsjax.model.declaration import Model, Parameter
from dpsjax.optimise.criterion import Criterion
from evaluation.errors import InputError, suggestion

Point = Float[np.ndarray, " free"]
Square = Float[np.ndarray, "free free"]
Bounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class Space:
    """Optimisers see points: the free parameters, each divided by its scale.

    `metric` measures distance between points. It is the precision of the prior of deviation 1: the
    identity, except that it centres the terms beside an intercept and treats all types alike.
    """

    names: list[str]
    given: np.ndarray  # [parameter]: the start, or the fixed value
    free: np.ndarray  # [parameter], boolean
    scale: Point
    lower: Point
    upper: Point
    centre: Point
    about_types: np.ndarray  # [free], boolean: type-specific parameters and type shares
    metric: Square
    prior: float | None  # its deviation, in scales

    @property
    def free_names(self) -> list[str]:
        return [name for name, free in zip(self.names, self.free, strict=True) if free]

    @property
    def directions(self) -> Float[np.ndarray, "free parameter"]:
        return np.eye(len(self.names))[self.free] * self.scale[:, None]

    @property
    def precision(self) -> Square:
        return self.metric / (self.prior or math.inf) ** 2

    def theta(self, point: Point) -> np.ndarray:
        theta = self.given.copy()
        theta[self.free] = point * self.scale
        return theta

    def params(self, point: Point) -> dict[str, float]:
        return dict(zip(self.names, self.theta(point).tolist(), strict=True))

    def point(self, theta: np.ndarray) -> Point:
        return theta[self.free] / self.scale

    def within_bounds(self, point: Point) -> Point:
        return np.clip(point, self.lower, self.upper)

    def bounded_only_at(self, point: Point) -> "Space":
        lower = np.where(point <= self.lower, self.lower, -np.inf)
        return replace(self, lower=lower, upper=np.where(point >= self.upper, self.upper, np.inf))

    def start(self, number: int, seed: int) -> Point:
        """The given start, then draws around it. Each depends only on its number and the seed."""
        point = self.point(self.given)
        if number > 0:
            draw = np.random.default_rng([seed, number]).standard_normal(len(point))
            # A mixture's maxima differ most in their types, and wild utilities only slow a search.
            draw *= np.where(self.about_types, 1, 0.25) if self.about_types.any() else 1
            point = point + np.linalg.solve(np.linalg.cholesky(self.metric).T, draw)
        reflected = np.where(point < self.lower, 2 * self.lower - point, point)
        return self.within_bounds(np.where(point > self.upper, 2 * self.upper - point, reflected))


def parameter_space(
    criterion: Criterion,
    start: Mapping[str, float],
    fixed: Mapping[str, float],
    bounds: Mapping[str, Bounds],
    prior: float | None,
) -> Space:
    model = criterion.model
    names = model.parameter_names
    in_means = (name for each in model.parameters.values() for name in each.term_means)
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
    table = pd.DataFrame(
        vars(_overridden(name, each, start, fixed, bounds))
        for name, each in zip(names, declared, strict=True)
    )
    given, free = table["start"].to_numpy(float), ~table["fixed"].to_numpy(bool)
    if not free.any():
        raise InputError("Every parameter is fixed, so there is nothing to estimate.")
    scale = table["scale"].to_numpy(float, copy=True)
    if (unset := np.isnan(scale)).any():
        scale[unset] = _scales_from_scores(criterion, given, np.flatnonzero(unset))

    standardise = np.eye(len(names))
    for at, each in enumerate(declared):
        for name, mean in each.term_means.items():
            standardise[at, names.index(name)] += mean * scale[names.index(name)] / scale[at]
    metric = standardise.T @ standardise
    metric[own:, own:] = share_metric
    # The free parameters' prior is conditional on the fixed ones.
    centre, block = table["prior_mean"].to_numpy(float) / scale, metric[np.ix_(free, free)]
    shift = np.linalg.solve(block, metric[np.ix_(free, ~free)] @ (given / scale - centre)[~free])
    return Space(
        names=names,
        given=given,
        free=free,
        scale=scale[free],
        lower=(table["lower"].to_numpy(float) / scale)[free],
        upper=(table["upper"].to_numpy(float) / scale)[free],
        centre=centre[free] - shift,
        about_types=table["by_type"].to_numpy(bool)[free] & (model.types.count > 1),
        metric=block,
        prior=prior,
    )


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


def _scales_from_scores(
    criterion: Criterion, theta: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """The change that moves a typical log-likelihood by a half, as a unit of utility does."""
    size = criterion.sensitivity(theta, np.eye(len(theta))[positions])
    fallback = np.maximum(1, np.abs(theta[positions]))  # where the start gives no slope at all
    scales = np.divide(0.5, size, out=fallback, where=size > 1e-13)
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
