"""Errors that allow for a first stage, which moves the estimates by moving their scores."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from dpsjax.estimators.black_box import BlackBox
from dpsjax.estimators.influences import from_influences
from dpsjax.estimators.sampling_error import Units, fixed_values
from dpsjax.optimise.convergence import Convergence, judge
from dpsjax.optimise.estimate import Estimate
from dpsjax.optimise.inference import infer
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.pilot import measured_again
from dpsjax.results.data import Columns
from dpsjax.results.first_stage import TwoStepUncertainty
from dpsjax.results.relayout import Relayout
from dpsjax.results.specification import Declared
from dpsjax.solver.likelihood import Likelihood

# Of the criterion, by every parameter: under a first stage that may keep the model's functions.
Gradient = Callable[[Declared, bool, np.ndarray], np.ndarray]


def likelihood_gradient(
    declared: Declared, named: Columns, weights: np.ndarray, ready: Likelihood | None
) -> Gradient:
    """`weights` are by person."""

    @functools.cache
    def relayout() -> Relayout[Likelihood]:
        return Relayout(declared, named.likelihood, named.choice, ready)

    def gradient(moved: Declared, same_functions: bool, theta: np.ndarray) -> np.ndarray:
        likelihood = relayout()(moved, same_functions)
        weighted = likelihood.weighted(likelihood.sample.per_history(weights))
        return weighted.loglik_and_lane_scores(theta)[1].sum(axis=0)

    return gradient


def at_estimate(objective: Objective, found: Estimate) -> Convergence:
    space = objective.space
    point = space.point(np.array(list(found.optima[0].params.values())))
    for bound in space.lower, space.upper:  # rounding must not take it off a bound
        point = np.where(np.isclose(point, bound, rtol=1e-14, atol=0), bound, point)
    return judge(objective, objective(point))._replace(gain_left=0.0)


def with_first_stage(
    found: Estimate,
    declared: Declared,
    objective: Objective,
    units: Units,
    gradient: Gradient,
    same_sample: bool = True,
) -> Estimate:
    """Unless both stages use the `same_sample`, their errors are independent."""
    if not (found.optima[0].confirmed and declared.specification.has_first_stage):
        return found
    theta = np.array(list(found.optima[0].params.values()))
    space = measured_again(objective.criterion, objective.space, theta)
    objective = Objective(objective.criterion, space)
    at = functools.cache(lambda: at_estimate(objective, found))

    def scores() -> np.ndarray:
        by_history = np.zeros((len(units.people.history_weights), len(theta)))
        if same_sample:
            by_history[:, space.free] = np.nan_to_num(at().curvature.scores) / space.scale
        return units.sums(by_history)

    people = units.people
    by_person = people.weights, units.of_person, units.shift * people.sampling
    by_row = (each[people.sample.person_of_row] for each in by_person)
    if influences := declared.specification.influence(declared.frame, *by_row):
        error = from_influences(declared, units, scores, *influences)
    else:
        box = BlackBox(declared, units)
        found = replace(found, warnings=found.warnings + box.warnings())
        error = box.sampling_error(scores)
    if error is None:
        return found
    stage, given = error.first_stage, fixed_values(declared.model)
    from_first_stage = ~space.free & (theta == given)
    base, pushes, held = gradient(declared, not stage.in_functions, theta), [], []
    for specification, model in stage.variants or ():
        frame = specification.with_columns(declared.frame) if stage.columns else declared.frame
        held.append((fixed_values(model) - given) * from_first_stage)
        moved = Declared(specification, frame, model)
        pushes.append(gradient(moved, not stage.in_functions, theta + held[-1]) - base)
    inverse = infer(objective, at(), people, "hessian")[0].covariance
    pushed = (inverse @ np.where(space.free, pushes, 0).T + np.transpose(held)) / stage.step
    known = found.uncertainty
    shared = _possible(inverse @ error.with_scores, known.covariance)
    covariance = known.covariance + shared @ pushed.T + pushed @ (shared + pushed).T
    uncertainty = TwoStepUncertainty(
        covariance, known.flat, first_stage=stage, with_first_stage=shared + pushed
    )
    return replace(found, uncertainty=uncertainty)


def _possible(
    cross: Float[np.ndarray, "parameter direction"], covariance: np.ndarray
) -> Float[np.ndarray, "parameter direction"]:
    """With no correlation above one. Only errors other than the sandwich can imply such."""
    sizes = np.sqrt(np.diag(covariance).clip(0))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    kept = values > 1e-15 * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    whitened = (vectors / roots).T @ (cross / sizes[:, None])
    left, correlations, right = np.linalg.svd(whitened, full_matrices=False)
    return sizes[:, None] * (vectors * roots) @ (left * correlations.clip(max=1)) @ right
