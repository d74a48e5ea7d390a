"""The likelihood as a criterion. Under a given policy, it is a pseudo-likelihood."""

import numpy as np

from dpsjax.layout import coarse
from dpsjax.optimise.criterion import Criterion, Curvature, Directions, Square, Theta
from dpsjax.solver.likelihood import Likelihood
from dpsjax.solver.transitions import Margins

NEARLY_ZERO = 1e-14


class LikelihoodCriterion(Criterion):
    def __init__(self, likelihood: Likelihood, by_person: np.ndarray) -> None:
        self.likelihood, self.by_person = likelihood, by_person
        self.model, self.share_terms = likelihood.model, likelihood.sample.share_terms
        self.weights = likelihood.sample.per_history(by_person)
        self.weighted = likelihood.weighted(self.weights)
        self.margins = Margins.of(likelihood)

    def with_policy(self, policy: np.ndarray) -> "LikelihoodCriterion":
        return LikelihoodCriterion(self.likelihood.with_policy(policy), self.by_person)

    def value_and_scores(self, theta: Theta, free: np.ndarray) -> tuple[float, np.ndarray]:
        loglik, scores = self.weighted.loglik_and_lane_scores(theta)
        if self.margins and self.model.types.count > 1 and np.isfinite(loglik):
            # A type that cannot make a move has no slope in logs, though it would gain from one.
            inward = (free & self.margins.reads) * ((theta == 0) * 1.0 - (theta == 1))
            if inward.any():
                scores = self.weighted.loglik_and_lane_scores(theta + NEARLY_ZERO * inward)[1]
        return loglik, scores[:, free]

    def outer_product(self, theta: Theta, directions: Directions) -> Square:
        scores = self.likelihood.scores(theta, directions)
        return (scores.T * self.weights) @ scores

    def curvature(self, theta: Theta, directions: Directions) -> Curvature:
        scores, hessian = self.weighted.scores_and_hessian(theta, directions)
        return Curvature(-hessian, scores)

    def sensitivity(self, theta: Theta, directions: Directions) -> np.ndarray:
        return np.sqrt(np.diag(self.mean_information(theta, directions)))

    def mean_information(self, theta: Theta, directions: Directions) -> Square:
        scores = np.nan_to_num(self.likelihood.scores(theta, directions), posinf=0, neginf=0)
        return (scores.T * self.weights) @ scores / self.weights.sum()

    def coarse(self) -> Criterion | None:
        """Where covariates make most people distinct."""
        sample, tiles = self.likelihood.sample, self.likelihood.tiling.tiles
        if sample.covariates.shape[1] < coarse.WORTHWHILE or tiles.policy is not None:
            return None
        merged = coarse.coarsened(sample, self.weights)
        likelihood = Likelihood(self.model, merged, tiles.following is not None)
        return LikelihoodCriterion(likelihood, self.by_person)
