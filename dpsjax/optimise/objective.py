"""A criterion plus the log prior, as a function of a point."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpsjax.optimise.criterion import Criterion, Curvature
from dpsjax.optimise.space import Point, Space, Square

# Scales from the start. Much further out, differences of values are rounding, and a search that
# exploits it reports a likelihood that is not there.
FARTHEST = 1e5


class Evaluation(NamedTuple):
    point: Point
    value: float  # with the prior; minus infinity where anything is not finite
    criterion: float  # without the prior
    gradient: Point
    lane_scores: np.ndarray  # [lane, free], without the prior


class Objective:
    def __init__(self, criterion: Criterion, space: Space) -> None:
        self.criterion, self.space = criterion, space

    def with_prior(self, prior: float | None) -> "Objective":
        return Objective(self.criterion, replace(self.space, prior=prior))

    def __call__(self, point: Point) -> Evaluation:
        space = self.space
        with np.errstate(all="ignore"):
            own, scores = self.criterion.value_and_scores(space.theta(point), space.free)
            scores = scores * space.scale
            pull = space.precision @ (point - space.centre)
            value, gradient = own - pull @ (point - space.centre) / 2, scores.sum(axis=0) - pull
            finite = np.isfinite(value + gradient @ gradient)
            finite &= np.abs(point - space.point(space.given)).max() < FARTHEST
        return Evaluation(point, float(value) if finite else -np.inf, own, gradient, scores)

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
