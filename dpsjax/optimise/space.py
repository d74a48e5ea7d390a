"""The free parameters in units of their scales, with their bounds, prior and random starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from dpsjax.optimise.criterion import Criterion, Theta
from dpsjax.optimise.parameters import Bounds, parameter_table, relations_of, walls_of
from dpsjax.optimise.ruler import power_of_two, scales_and_ruler
from dpsjax.optimise.walls import TOUCHING, Walls, along
from dpsjax.runtime.streams import stream

Point = Float[np.ndarray, " free"]
Square = Float[np.ndarray, "free free"]

WIDER = 3
INWARD = 0.1  # the part of the way back to the given start, which takes a draw off the walls


@dataclass(frozen=True)
class Space:
    """Optimisers see points: the free parameters, each divided by its scale.

    `metric` is the precision of the prior of deviation 1. In the declared scales it is the
    identity, except that it centres the terms beside an intercept and treats all types alike.
    `ruler` gives the squared length of a step. It is the metric too, unless scales are measured.
    """

    names: list[str]
    given: np.ndarray  # [parameter]: the start, or the fixed value
    free: np.ndarray  # [parameter], boolean
    scale: Point
    lower: Point
    upper: Point
    walls: Walls  # the declared constraints
    centre: Point
    about_types: np.ndarray  # [free], boolean: type-specific parameters and type shares
    mixture: bool
    measured: np.ndarray  # [free], boolean: those with no declared scale
    metric: Square
    ruler: Square
    prior: float | None  # its deviation, in scales

    @property
    def free_names(self) -> list[str]:
        return [name for name, free in zip(self.names, self.free, strict=True) if free]

    @property
    def basis(self) -> Float[np.ndarray, "free direction"]:
        """Of the moves that keep every declared sum. Their number is the degrees of freedom."""
        return along(self.walls.normals[self.walls.exact])

    @property
    def directions(self) -> Float[np.ndarray, "free parameter"]:
        return np.eye(len(self.names))[self.free] * self.scale[:, None]

    @property
    def precision(self) -> Square:
        return self.metric / (self.prior or math.inf) ** 2

    @property
    def box(self) -> Walls:
        return Walls.box(self.lower, self.upper)

    def theta(self, point: Point) -> np.ndarray:
        theta = self.given.copy()
        theta[self.free] = point * self.scale
        return theta

    def params(self, point: Point) -> dict[str, float]:
        return dict(zip(self.names, self.theta(point).tolist(), strict=True))

    def point(self, theta: np.ndarray) -> Point:
        return theta[self.free] / self.scale

    def length(self, move: Point) -> float:
        return math.sqrt(abs(move @ self.ruler @ move))

    def ruler_of(self, other: "Space") -> Square:
        """The other's ruler, for this space's points."""
        return other.ruler * np.outer(self.scale / other.scale, self.scale / other.scale)

    def allows(self, point: Point) -> bool:
        inside = ((self.lower <= point) & (point <= self.upper)).all()
        return bool(inside) and self.walls.allow(point, TOUCHING)

    def within_bounds(self, point: Point, further: Walls | None = None) -> Point:
        """The nearest point that the bounds, the constraints and any further walls allow."""
        walls = self.walls.joined(further) if further else self.walls
        clipped = np.clip(point, self.lower, self.upper)
        if not len(walls.limits) or not np.isfinite(point).all():
            return clipped
        if not walls.allow(clipped):
            found = walls.joined(self.box).nearest(point)
            clipped = np.where(walls.involved, found, clipped)
        for bound, sign in (self.lower, 1), (self.upper, -1):  # a probability of 0 is exactly 0
            reached = walls.involved & (sign * (clipped - bound) < TOUCHING / 100)
            clipped = np.where(reached, bound, clipped)
        return clipped

    def bounded_only_at(self, point: Point) -> "Space":
        lower = np.where(point <= self.lower, self.lower, -np.inf)
        upper = np.where(point >= self.upper, self.upper, np.inf)
        return replace(self, lower=lower, upper=upper, walls=self.walls.touched(point))

    def with_ruler(self, scale: Point, ruler: Square) -> "Space":
        """The same bounds, constraints and prior, in other scales."""
        ratio, (normals, limits, exact) = scale / self.scale, self.walls
        return replace(
            self,
            scale=scale,
            lower=self.lower / ratio,
            upper=self.upper / ratio,
            walls=Walls.of(normals * ratio, limits, exact),
            centre=self.centre / ratio,
            metric=self.metric * np.outer(ratio, ratio),
            ruler=ruler,
        )

    def start(self, number: int, seed: int) -> Point:
        """The given start, then draws around it. Each depends only on its number and the seed."""
        point = given = self.point(self.given)
        if number > 0:
            draw = stream(seed, "starts", number).standard_normal(len(point))
            # A mixture's maxima differ most in their types, and wild utilities only slow a search.
            draw *= np.where(self.about_types, 1, 0.25) if self.about_types.any() else 1
            if self.mixture and number % 2:  # kinds of people that start close tend to merge
                apart = self.about_types if self.about_types.any() else True
                draw *= np.where(self.measured & apart, WIDER, 1)
            point = point + np.linalg.solve(np.linalg.cholesky(self.ruler).T, draw)
        reflected = self.within_bounds(2 * self.within_bounds(point) - point)
        return reflected + INWARD * self.walls.involved * (given - reflected)


def parameter_space(
    criterion: Criterion,
    start: Mapping[str, float],
    fixed: Mapping[str, float],
    bounds: Mapping[str, Bounds],
    prior: float | None,
    like: Space | None = None,
) -> Space:
    """With `like`, a space of the same free parameters, its ruler serves and none is measured."""
    model = criterion.model
    table, metric = parameter_table(criterion, start, fixed, bounds, prior)
    names, free = list(table.index), ~table["fixed"].to_numpy(bool)
    given, scale = table["start"].to_numpy(), table["scale"].to_numpy()
    # The free parameters' prior is conditional on the fixed ones.
    centre, block = table["prior_mean"].to_numpy(float) / scale, metric[np.ix_(free, free)]
    shift = np.linalg.solve(block, metric[np.ix_(free, ~free)] @ (given / scale - centre)[~free])
    space = Space(
        names=names,
        given=given,
        free=free,
        scale=scale[free],
        lower=(table["lower"].to_numpy() / scale)[free],
        upper=(table["upper"].to_numpy() / scale)[free],
        walls=walls_of(relations_of(model), names, given, free, scale),
        centre=centre[free] - shift,
        about_types=table["by_type"].to_numpy(bool)[free] & (model.types.count > 1),
        mixture=model.mixture,
        measured=table["measured"].to_numpy(bool)[free],
        metric=block,
        ruler=block,
        prior=prior,
    )
    if not space.measured.any():
        return space
    if like and like.free_names == space.free_names:
        return space.with_ruler(like.scale, like.ruler)
    return measured_at(criterion, space, given)


def measured_at(criterion: Criterion, space: Space, theta: Theta) -> Space:
    """Declared scales stand."""
    own, unset = space.measured, space.free.copy()
    unset[space.free] = own
    unit, measured = scales_and_ruler(criterion, theta, unset, space.scale[own])
    scale, ruler = space.scale.copy(), space.ruler * np.outer(~own, ~own)
    scale[own] = power_of_two(unit)
    ruler[np.ix_(own, own)] = measured * np.outer(scale[own] / unit, scale[own] / unit)
    return space.with_ruler(scale, ruler)
