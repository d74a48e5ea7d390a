"""One choice's probability in some rows, with the gradients that its errors need."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from dpsjax.solver.likelihood import Likelihood
from dpsjax.solver.solver import Solver


class Prediction:
    """Mixed over types. `Solution.prediction` makes one. Gradients are by `parameter_names`.

    A choice's probability is the likelihood of making it, so a fit's compiled code serves again.
    """

    def __init__(self, solver: Solver, choice: int, theta: np.ndarray) -> None:
        self._likelihood, self._theta = Likelihood.of_making(choice, solver), theta

    def by_row(self) -> np.ndarray:
        return np.exp(self._likelihood.logliks(self._theta))[self._likelihood.sample.history_of_row]

    def gradients_by_row(self) -> Float[np.ndarray, "row parameter"]:
        scores = self._likelihood.scores(self._theta, np.eye(len(self._theta)))
        return scores[self._likelihood.sample.history_of_row] * self.by_row()[:, None]

    def means(self, weights: Iterable[np.ndarray]) -> Iterator[tuple[float, np.ndarray]]:
        """The mean under each set of row weights, and its gradient.

        That takes one reverse pass, since a probability's gradient is its score times itself.
        """
        probabilities, sample = self.by_row(), self._likelihood.sample
        for each in weights:
            parts = sample.per_history(each * probabilities / each.sum())
            _, lane_scores = self._likelihood.weighted(parts).loglik_and_lane_scores(self._theta)
            yield float(parts.sum()), lane_scores.sum(axis=0)
