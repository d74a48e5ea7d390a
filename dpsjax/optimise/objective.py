"""A criterion plus the log prior, as a function of a point."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpsjax.optimise.criterion import Criterion, Curvature
from dpsjax.optimise.space import Point, Space, Square
from dpsjax.optimise.validity import made_valid
from dpsjax.optimise.walls import Walls, along

# Scales from the start. Much further out, differences of values are rounding, and a search that
# exploits it reports a likelihood that is not there.
FARTHEST = 1e5


class Evaluation(NamedTuple):
    point: Point
    value: float  # with the prior; minus infinity where anything is not finite
    criterion: float  # without the prior
    gradient: Point
    lane_scores: np.ndarray  # [lane, free], without the prior
    edges: Walls  # undeclared ones that the point lies on, where a probability is zero


class Objective:
    def __init__(self, criterion: Criterion, space: Space) -> None:
        self.criterion, self.space = criterion, space

    def with_prior(self, prior: float | None) -> "Objective":
        return Objective(self.criterion, replace(self.space, prior=prior))

    def __call__(self, point: Point) -> Evaluation:
        """At the nearest point that obeys the constraints and has valid probabilities."""
        space, margins, edges = self.space, self.criterion.margins, Walls.none(len(point))
        with np.errstate(all="ignore"):
            point = space.within_bounds(point) if len(space.walls.limits) else point
            valid = made_valid(margins, space, point) if margins else (point, edges)
            point, edges = valid or (point, edges)
            own, scores = self.criterion.value_and_scores(space.theta(point), space.free)
            scores = scores * space.scale
            pull = space.precision @ (point - space.centre)
            value, gradient = own - pull @ (point - space.centre) / 2, scores.sum(axis=0) - pull
            finite = valid and np.isfinite(value + gradient @ gradient)
            finite = finite and space.length(point - space.point(space.given)) < FARTHEST
        if len(space.walls.limits) and not space.allows(point):
            finite = False
        return Evaluation(point, float(value) if finite else -np.inf, own, gradient, scores, edges)

    def anywhere(self, point: Point) -> Evaluation:
        """With no limit on the distance from the start, for when the scales are in doubt."""
        return Objective(self.criterion, replace(self.space, given=self.space.theta(point)))(point)

    def touched(self, at: Evaluation) -> Walls:
        """Every bound, constraint and edge that the point lies on. The edges come last."""
        around = self.space.bounded_only_at(at.point)
        return around.box.joined(around.walls).joined(at.edges)

    def slope(self, at: Evaluation) -> Point:
        """The gradient, less what presses on a bound, constraint or edge."""
        walls = self.touched(at)
        basis = along(walls.normals[walls.holding(at.gradient)])
        return basis @ (at.gradient @ basis)

    def edge_forces(self, at: Evaluation) -> np.ndarray:
        walls = self.touched(at)
        return walls.forces(at.gradient)[len(walls.limits) - len(at.edges.limits) :]

    def curves_evenly(
        self, at: Evaluation, direction: Point, curvature: float, within: float
    ) -> bool:
        """Whether a tenth of a standard error either way costs what this curvature says, `within`
        a factor. That needs no scale, and fails along ridges and towards infinity."""
        step, ratios = 0.1 * direction / np.sqrt(curvature), []
        for move in step, -step:
            if self.space.allows(at.point + move):
                there = self.anywhere(at.point + move)
                ratios.append((at.value + at.gradient @ move - there.value) / (0.1**2 / 2))
        return bool(ratios) and 1 / within < min(ratios) <= max(ratios) < min(
            within, 2 * min(ratios)
        )

    def lane_information(self, at: Evaluation) -> Square:
        """An estimate of minus the Hessian that comes free with the gradient."""
        centred = at.lane_scores - at.lane_scores.mean(axis=0)
        return centred.T @ centred + self.space.precision

    def score_information(self, point: Point) -> Square:
        """The same from every history's own score, at the cost of a pass for each parameter."""
        theta, directions = self.space.theta(point), self.space.directions
        return self.criterion.outer_product(theta, directions) + self.space.precision

    def curvature(self, point: Point) -> Curvature:
        return self.criterion.curvature(self.space.theta(point), self.space.directions)
