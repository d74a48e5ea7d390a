"""Estimators that start from the observed choice probabilities, and never solve the model.

Hotz and Miller's (1993) maximises a pseudo-likelihood in which people expect to go on choosing as
the data do. Aguirregabiria and Mira's (2002) repeats that with the probabilities that it implies.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from dpsjax.estimators.likelihood import LikelihoodCriterion
from dpsjax.layout.people import People
from dpsjax.layout.sample import ABSENT
from dpsjax.optimise.ascent import EXACTLY, ascend, maximise, rough_information
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.settings import EstimationSettings
from dpsjax.optimise.space import Space
from dpsjax.solver import kernels
from evaluation.errors import InputError

SHRINKAGE, RAREST = 20, 1e-9  # observations that a smooth logit counts for in each state
MOST_ROUNDS, SETTLED = 200, 1e-7


def objective_of(
    chosen: EstimationSettings,
    criterion: LikelihoodCriterion,
    people: People,
    of: Callable[[LikelihoodCriterion], Objective],
) -> Objective:
    """What these settings maximise. `of` gives a criterion its parameters' space."""
    if chosen.estimator == "hotz_miller" and criterion.model.types.count > 1:
        raise InputError(
            "The data do not show each type's choice probabilities, so Hotz and Miller's "
            'estimator fails with types. Use estimator="npl", or start_from="hotz_miller".'
        )
    pseudo = of(observed := under_observed_choices(criterion))
    if chosen.estimator == "likelihood":
        start = at_maximum(pseudo)
        return Objective(criterion, replace(pseudo.space, given=start))
    if chosen.estimator == "npl":
        return nested(observed, pseudo.space)
    return pseudo


def under_observed_choices(criterion: LikelihoodCriterion) -> LikelihoodCriterion:
    """Each state's shares of the choices, shrunk toward a logit in a polynomial of the state."""
    likelihood = criterion.likelihood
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
    np.add.at(counts, cell, likelihood.tiling.scatter(criterion.weights)[tile, slot])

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
    return criterion.with_policy(policy)


def at_maximum(objective: Objective) -> np.ndarray:
    space = objective.space
    return space.theta(maximise(objective, objective(space.point(space.given))).point)


def nested(criterion: LikelihoodCriterion, space: Space) -> Objective:
    """The pseudo-likelihood whose maximum gives back its own probabilities, started there."""
    point = space.point(at_maximum(Objective(criterion, space)))
    for _ in range(MOST_ROUNDS):
        policy = criterion.likelihood.runner.run(kernels.best_response, space.theta(point))
        change = np.abs(policy - criterion.likelihood.tiling.tiles.policy).max()
        criterion = criterion.with_policy(policy)
        objective = Objective(criterion, space)
        at = objective(point)
        point = ascend(objective, at, rough_information(objective, at), EXACTLY).point
        if change < SETTLED:
            return Objective(criterion, replace(space, given=space.theta(point)))
    raise InputError(
        f"After {MOST_ROUNDS} rounds the choice probabilities still move by {change:.1g}. "
        'Use estimator="likelihood".'
    )
