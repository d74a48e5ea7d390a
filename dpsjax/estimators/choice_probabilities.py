"""Estimators that start from the observed choice probabilities, and never solve the model.

Hotz and Miller's (1993) maximises a pseudo-likelihood in which people expect to go on choosing as
the data do. Aguirregabiria and Mira's (2002) repeats that with the probabilities that it implies.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from dpsjax.estimators.likelihood import LikelihoodCriterion
from dpsjax.layout.people import People
from dpsjax.optimise.ascent import EXACTLY, ascend, maximise, rough_information
from dpsjax.optimise.estimate import Estimate, estimate
from dpsjax.optimise.multistart import Multistart
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.settings import EstimationSettings
from dpsjax.optimise.space import Space
from dpsjax.runtime.workers import Workers
from dpsjax.solver import kernels
from evaluation.errors import InputError

SHRINKAGE, RAREST = 20, 1e-9  # observations that a smooth logit counts for in each state
MOST_ROUNDS, SETTLED = 200, 1e-7
LEAST_COVERAGE = 0.9  # of each 95% interval; a bias of 0.65 standard errors would leave it there
FARTHEST_MOVE = 1.0  # in standard errors, of any combination of the parameters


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
    refuse_unsupported(observed, pseudo.space, people, chosen)
    return pseudo


def under_observed_choices(criterion: LikelihoodCriterion) -> LikelihoodCriterion:
    """Each state's shares of the choices, shrunk toward a logit in a polynomial of the state."""
    likelihood = criterion.likelihood
    tiles, model = likelihood.tiling.tiles, likelihood.model
    count, _, items = tiles.items.state.shape
    shape = count, items, tiles.covariates.shape[-1]
    counts = np.zeros((*shape, len(model.choices)))
    tile, step, slot = np.nonzero(tiles.choice >= 0)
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


def refuse_unsupported(
    observed: LikelihoodCriterion, space: Space, people: People, chosen: EstimationSettings
) -> None:
    """Where the data are thin or absent the probabilities are guesses, which may or may not matter.

    One more round of the nested pseudo-likelihood is a Newton step toward the model's own
    probabilities, so it lands very near maximum likelihood, and shows how much they matter.
    """
    multistart = Multistart(chosen.optimizer, Workers(), None, None)
    first = estimate(Objective(observed, space), people, chosen, multistart)
    if not first.optima[0].confirmed:  # the fit will say so, and give no errors
        return
    theta = np.array(list(first.optima[0].params.values()))
    improved = observed.with_policy(observed.likelihood.runner.run(kernels.best_response, theta))
    once = chosen.model_copy(update={"starts": 1})
    second = estimate(Objective(improved, replace(space, given=theta)), people, once, multistart)
    if change := _notable_change(first, second):
        raise InputError(
            "Hotz and Miller's estimator needs the choice probabilities in every state that people "
            "can reach, and these data show too little of them, as when later periods are not seen "
            f"or cells are thin. With the model's own probabilities, {change}. "
            'Use estimator="npl" or estimator="likelihood".'
        )


def _notable_change(first: Estimate, second: Estimate) -> str | None:
    """What makes the first's intervals wrong, if the second's are right."""
    if not second.optima[0].confirmed:
        return "no maximum is found nearby"
    names = list(first.optima[0].params)
    old, new = (np.array(list(x.optima[0].params.values())) for x in (first, second))
    claimed, right = (x.uncertainty.std_errors(np.eye(len(names))) for x in (first, second))
    if (lost := (claimed > 0) & np.isnan(right)).any():
        return f"{names[lost.argmax()]} is not identified"
    # A parameter that is on a bound in one round is judged by its error in the other.
    claimed, right = np.where(claimed == 0, right, claimed), np.where(right == 0, claimed, right)
    judged = np.flatnonzero(claimed > 0)
    if not judged.size:
        return None
    move, reach = (new - old)[judged], ndtri(0.975) * claimed[judged]
    coverage = ndtr((reach - move) / right[judged]) - ndtr((-reach - move) / right[judged])
    if coverage.min() < LEAST_COVERAGE:
        at = judged[coverage.argmin()]
        return (
            f"{names[at]} goes from {old[at]:.3g} (standard error {claimed[at]:.2g}) "
            f"to {new[at]:.3g} ({right[at]:.2g})"
        )
    # A prediction may be far more precise than any one parameter, and so move by more.
    scale = claimed[judged]
    correlation = first.uncertainty.covariance[np.ix_(judged, judged)] / np.outer(scale, scale)
    squared = (move / scale) @ np.linalg.pinv(correlation, 1e-10, hermitian=True) @ (move / scale)
    if squared > FARTHEST_MOVE**2:
        return f"the estimates together move by {np.sqrt(squared):.2g} standard errors"
    return None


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
