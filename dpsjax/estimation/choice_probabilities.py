"""Estimators that start from the observed choice probabilities, and never solve the model.

Hotz and Miller's (1993) maximises a pseudo-likelihood in which people expect to go on choosing as
the data do. Aguirregabiria and Mira's (2002) repeats that with the probabilities that it implies.
"""

from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from dpsjax.engine import kernels
from dpsjax.engine.likelihood import WeightedLikelihood
from dpsjax.engine.sample import ABSENT
from dpsjax.estimation.climb import EXACTLY, ascend, climb, rough_information
from dpsjax.estimation.objective import Objective
from evaluation.errors import InputError

SHRINKAGE, RAREST = 20, 1e-9  # observations that a smooth logit counts for in each state
MOST_ROUNDS, SETTLED = 200, 1e-7


def under_observed_choices(weighted: WeightedLikelihood) -> WeightedLikelihood:
    """Each state's shares of the choices, shrunk toward a logit in a polynomial of the state."""
    likelihood = weighted.likelihood
    tiles, model = likelihood.tiling.tiles, likelihood.model
    count, _, items = tiles.items.state.shape
    shape = count, items, tiles.covariates.shape[-1]
    counts = np.zeros((*shape, len(model.choices)))
    tile, step, slot = np.nonzero(tiles.choice != ABSENT)
    cell = (
        tile,
        tiles.observed[tile, step, slot],
        tiles.lane[tile, slot],
        tiles.choice[tile, step, slot],
    )
    np.add.at(counts, cell, likelihood.tiling.scatter(weighted.weights)[tile, slot])

    def terms(tile: np.ndarray | int, item: np.ndarray, lane: np.ndarray) -> np.ndarray:
        covariates = tiles.covariates[tile, :, tiles.items.group[tile, item], lane]
        return np.column_stack([tiles.items.state[tile, :, item], covariates])

    *place, choice = np.nonzero(counts)
    if len(np.unique(choice)) < 2:
        raise InputError("Everyone makes the same choice, so there are no probabilities to use.")
    seen = terms(*place)
    polynomial = PolynomialFeatures(3 if seen.shape[1] <= 3 else 2, include_bias=False)
    logit = make_pipeline(
        StandardScaler(), polynomial, LogisticRegression(solver="newton-cholesky")
    )
    logit.fit(seen, choice, logisticregression__sample_weight=counts[(*place, choice)])
    for number, of_tile in enumerate(counts):
        smooth = logit.predict_proba(terms(number, *np.indices(shape[1:]).reshape(2, -1)))
        of_tile[..., logit.classes_] += SHRINKAGE * smooth.reshape(*shape[1:], -1)
    policy = np.maximum(counts / counts.sum(axis=-1, keepdims=True), RAREST)
    policy = np.moveaxis(policy, -1, 1)[:, :, :, None].repeat(model.types.count, axis=3)
    return likelihood.with_policy(policy).weighted(weighted.weights)


def at_maximum(objective: Objective) -> np.ndarray:
    space = objective.space
    return space.theta(climb(objective, objective(space.point(space.given))).point)


def nested(objective: Objective) -> Objective:
    """The pseudo-likelihood whose maximum gives back its own probabilities, started there."""
    space, point = objective.space, objective.space.point(at_maximum(objective))
    for _ in range(MOST_ROUNDS):
        policy = objective.likelihood.runner.run(kernels.best_response, space.theta(point))
        change = np.abs(policy - objective.likelihood.tiling.tiles.policy).max()
        weighted = objective.likelihood.with_policy(policy).weighted(objective.weights)
        objective = Objective(weighted, space)
        at = objective(point)
        point = ascend(objective, at, rough_information(objective, at), EXACTLY).point
        if change < SETTLED:
            return Objective(weighted, replace(space, given=space.theta(point)))
    raise InputError(
        f"After {MOST_ROUNDS} rounds the choice probabilities still move by {change:.1g}. "
        'Use estimator="likelihood".'
    )
