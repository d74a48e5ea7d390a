"""The log-likelihood plus the log prior, as a function of a point."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpsjax.engine.likelihood import Scores, WeightedLikelihood
from dpsjax.estimation.space import Point, Space, Square

# Scales from the start. Much further out, differences of values are rounding, and a climb that
# exploits it reports a likelihood that is not there.
FARTHEST = 1e5


class Evaluation(NamedTuple):
    point: Point
    value: float  # with the prior; minus infinity where anything is not finite
    loglik: float
    gradient: Point
    lane_scores: np.ndarray  # [lane, free], without the prior


class Curvature(NamedTuple):
    """Exact, and without the prior."""

    information: Square  # minus the Hessian
    scores: Scores


class Objective:
    def __init__(self, weighted: WeightedLikelihood, space: Space) -> None:
        self.weighted, self.space = weighted, space
        self.likelihood, self.weights = weighted.likelihood, weighted.weights

    def with_prior(self, prior: float | None) -> "Objective":
        return Objective(self.weighted, replace(self.space, prior=prior))

    def __call__(self, point: Point) -> Evaluation:
        space = self.space
        with np.errstate(all="ignore"):
            loglik, scores = self.weighted.loglik_and_lane_scores(space.theta(point))
            scores = scores[:, space.free] * space.scale
            pull = space.precision @ (point - space.centre)
            value, gradient = loglik - pull @ (point - space.centre) / 2, scores.sum(axis=0) - pull
            finite = np.isfinite(value + gradient @ gradient)
            finite &= np.abs(point - space.point(space.given)).max() < FARTHEST
        return Evaluation(point, float(value) if finite else -np.inf, loglik, gradient, scores)

    def lane_information(self, at: Evaluation) -> Square:
        """An estimate of minus the Hessian that comes free with the gradient."""
        centred = at.lane_scores - at.lane_scores.mean(axis=0)
        return centred.T @ centred + self.space.precision

    def score_information(self, point: Point) -> Square:
        """The same from every history's own score, at the cost of a pass for each parameter."""
        scores = self.likelihood.scores(self.space.theta(point), self.space.directions)
        return (scores.T * self.weights) @ scores + self.space.precision

    def curvature(self, point: Point) -> Curvature:
        theta, directions = self.space.theta(point), self.space.directions
        scores, hessian = self.weighted.scores_and_hessian(theta, directions)
        return Curvature(-hessian, scores)
