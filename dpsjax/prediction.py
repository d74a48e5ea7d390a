"""What a model says about some rows, at given parameters."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import softmax

from dpsjax.engine.likelihood import Likelihood
from dpsjax.engine.model import Model
from dpsjax.engine.sample import Sample, read_sample
from dpsjax.engine.simulation import draw_paths
from dpsjax.estimation.people import row_weights
from dpsjax.schooling.model import SchoolingModel
from evaluation.errors import InputError


@dataclass(frozen=True)
class Forecast:
    """The probability of one choice in each row, mixed over types."""

    likelihood: Likelihood  # of one-step histories that all make that choice

    def by_row(self, theta: np.ndarray) -> np.ndarray:
        return np.exp(self.likelihood.logliks(theta))[self.likelihood.sample.history_of_row]

    def gradients_by_row(self, theta: np.ndarray) -> Float[np.ndarray, "row parameter"]:
        scores = self.likelihood.scores(theta, np.eye(len(theta)))
        return scores[self.likelihood.sample.history_of_row] * self.by_row(theta)[:, None]

    def means(
        self, theta: np.ndarray, weights: Iterable[np.ndarray]
    ) -> Iterator[tuple[float, np.ndarray]]:
        """The mean under each set of row weights, and its gradient.

        That takes one reverse pass, since a probability's gradient is its score times itself.
        """
        probabilities, sample = self.by_row(theta), self.likelihood.sample
        for each in weights:
            parts = sample.per_history(each * probabilities / each.sum())
            _, lane_scores = self.likelihood.weighted(parts).loglik_and_lane_scores(theta)
            yield float(parts.sum()), lane_scores.sum(axis=0)


def prior_shares(
    model: Model, sample: Sample, theta: np.ndarray
) -> Float[np.ndarray, "history type"]:
    """Type shares at each history's first state, before its choices are seen."""
    others, terms = model.types.count - 1, len(sample.share_terms)
    coefficients = theta[len(theta) - others * terms :].reshape(others, terms)
    return softmax(np.pad(sample.share_terms.T @ coefficients.T, ((0, 0), (1, 0))), axis=1)


def simulate(
    model: Model | SchoolingModel,
    params: Mapping[str, float],
    frame: pd.DataFrame,
    *,
    seed: int = 0,
    periods: int | None = 1,
    choice: str = "choice",
    tables: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Give each row's person a type, and follow them for `periods` (None: to the horizon).

    The result has a row for each person and period, under the person's index label. Its `choice`
    column holds positions in the model's choices, and `simulated_type` counts from 1.
    """
    if periods is not None and periods < 1:
        raise InputError("Simulate at least one period.")
    if isinstance(model, SchoolingModel):
        model = model.with_wage_equation(frame)
        frame = model.settings.with_wage_level(frame)
        model = model.declare(frame, row_weights(frame, None, None)[0], fixed=params)
    if model.stationary and periods is None:
        raise InputError("The model has no horizon, so say how many periods to simulate.")
    theta = np.array(model.in_order(params), dtype=float)
    sample = read_sample(model, frame, None, None)
    likelihood = Likelihood(model, sample).with_tables(tables or {})
    shares = prior_shares(model, sample, theta)[sample.history_of_person]
    paths = draw_paths(likelihood, theta, shares, periods or len(model.grids[model.period]), seed)
    drawn = dict(zip(model.variables, paths.values, strict=True))
    drawn |= dict(zip(model.outcomes, paths.outcomes, strict=True))
    if model.stationary:
        first = frame[model.period].to_numpy()[paths.person] if model.period in frame else 0
        drawn[model.period] = first + np.arange(len(paths.person)) % (periods or 1)
    return frame.iloc[paths.person].assign(
        **drawn, **{choice: paths.choice}, simulated_type=paths.type + 1
    )
