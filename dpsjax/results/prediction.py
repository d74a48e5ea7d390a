"""One choice's probability in some rows, with the gradients that its errors need."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from dpsjax.solver.beliefs import Beliefs
from dpsjax.solver.likelihood import Likelihood
from dpsjax.solver.options import mixed, options_of, probability_slopes
from dpsjax.solver.solver import Solver


class Prediction:
    """Mixed over types. `Solution.prediction` makes one. Gradients are by `parameter_names`."""

    def __init__(self, solver: Solver, beliefs: Beliefs, choice: int, theta: np.ndarray) -> None:
        self._solver, self._beliefs, self._choice, self._theta = solver, beliefs, choice, theta

    def by_row(self) -> np.ndarray:
        by_type = options_of(self._solver, self._theta).probabilities
        return mixed(self._beliefs, self._beliefs.at(self._theta), by_type)[:, self._choice]

    def gradients_by_row(self) -> Float[np.ndarray, "row parameter"]:
        return probability_slopes(self._solver, self._beliefs, self._theta)[:, self._choice]

    def means(self, weights: Iterable[np.ndarray]) -> Iterator[tuple[float, np.ndarray]]:
        """The mean under each set of row weights, and its gradient."""
        probabilities, gradients = self.by_row(), self.gradients_by_row()
        known = ~np.isnan(probabilities)
        for each in weights:
            shares = each[known] / each[known].sum()
            yield float(shares @ probabilities[known]), shares @ gradients[known]


class CrossSectionPrediction(Prediction):
    """With no history, a choice's probability is the likelihood of making it. So a fit's compiled
    code serves again."""

    @functools.cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood.of_making(self._choice, self._solver)

    def by_row(self) -> np.ndarray:
        return np.exp(self._likelihood.logliks(self._theta))[self._likelihood.sample.history_of_row]

    def gradients_by_row(self) -> Float[np.ndarray, "row parameter"]:
        scores = self._likelihood.scores(self._theta, np.eye(len(self._theta)))
        return scores[self._likelihood.sample.history_of_row] * self.by_row()[:, None]

    def means(self, weights: Iterable[np.ndarray]) -> Iterator[tuple[float, np.ndarray]]:
        """Each takes one reverse pass, since a probability's gradient is its score times itself."""
        probabilities, sample = self.by_row(), self._likelihood.sample
        for each in weights:
            parts = sample.per_history(each * probabilities / each.sum())
            _, lane_scores = self._likelihood.weighted(parts).loglik_and_lane_scores(self._theta)
            yield float(parts.sum()), lane_scores.sum(axis=0)
