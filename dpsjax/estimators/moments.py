"""Minimum distance, for those who have only aggregate data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dpsjax.estimators.distance import Distance
from dpsjax.estimators.moment_errors import SAMPLES, Samples, noise_of, p_value, widened
from dpsjax.estimators.sampling_error import Units
from dpsjax.estimators.two_step import with_first_stage
from dpsjax.layout.people import read_people, row_weights
from dpsjax.layout.sample import read_sample
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import refuse_unused
from dpsjax.optimise.estimate import estimate
from dpsjax.optimise.multistart import Multistart
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.settings import EstimationSettings
from dpsjax.optimise.space import parameter_space
from dpsjax.results.data import Columns, Data
from dpsjax.results.fit import Fit
from dpsjax.results.quantities import completed
from dpsjax.results.specification import Declared, Specification, specification_of
from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.workers import Workers
from dpsjax.settings import plain_errors
from dpsjax.solver.occupancy import FINAL, Occupancy
from dpsjax.solver.solver import Solver
from evaluation import Expression, InputError, columns
from evaluation.errors import suggestion

REJECTED = 0.01
USED_SETTINGS = {"start", "fixed", "bounds", "starts", "seed"}


@one_blas_thread()
def match_moments(
    model: Model | Specification,
    people: pd.DataFrame,
    moments: pd.DataFrame,
    *,
    samples: Samples | None = None,
    covariance: Any = None,
    weights: str | None = None,
    periods: int | None = None,
    **settings: Any,
) -> Fit:
    """`people` are the initial states. Each row of `moments` says that the mean of the expression
    `moment`, `among` the person-periods that another selects, is `value` with a `std_error`.

    Expressions read the period, the states, and `choice`, which is "final" after the last period.

    `samples` says where the moments come from, and the model then gives their correlations: one
    "panel", "cross_sections" with other people in each period, or an "independent" sample for each
    moment. By default the errors are wide enough for all three. A `covariance` from the data
    replaces both `samples` and the `std_error`s.
    """
    if samples not in (None, *SAMPLES):
        raise InputError(f"`samples` is one of {', '.join(SAMPLES)}, not {samples!r}.")
    if samples and covariance is not None:
        raise InputError("`covariance` already says how the moments go together. Drop `samples`.")
    for name in settings.keys() - USED_SETTINGS:
        raise InputError(f"Minimum distance takes {', '.join(sorted(USED_SETTINGS))}, not {name}.")
    with plain_errors("match_moments"):
        chosen = EstimationSettings(**settings, errors="hessian")
    counted = row_weights(people, weights, None)[0]
    specification, people, model = specification_of(model).declared_on(people, counted)
    if model.hidden or Data(model, people, Columns()).beliefs.filter:
        raise InputError(
            "Moments cannot yet be matched with hidden states, or from people who are past the "
            "model's `initial` state. Give the people as they start, or fit a Problem."
        )
    solver = Solver(model, sample := read_sample(model, people, None, None, linked=False))
    refuse_unused(model, solver.primitives)
    by_history = sample.per_history(counted)
    occupancy = Occupancy(solver, by_history, periods)
    sums, whiten = _sums(model, occupancy, moments), _whitening(moments, covariance)
    observed = columns.numbers(moments, "value")
    distance = Distance(solver, by_history, occupancy, sums, whiten, observed)
    space = parameter_space(distance, chosen.start, chosen.fixed, chosen.bounds, None)
    free = space.basis.shape[1]
    spare = len(whiten) - free
    if spare < 0:
        raise InputError(f"{len(whiten)} independent moments cannot give {free} parameters.")
    nobody = np.split(sums @ occupancy.at(space.given), 2)[1] <= 0
    columns.refuse_rows(
        moments, nobody, "Nobody is `among` those selected", "Check that expression."
    )
    # The errors come from the moments' own, so the people's weights play no part in them.
    persons = read_people(sample, people, None, None, None)
    multistart = Multistart(chosen.optimizer, Workers(), None, None)
    found = estimate(Objective(distance, space), persons, chosen, multistart)
    warnings, uncertainty = list(found.warnings), found.uncertainty
    theta = np.array(model.in_order(found.optima[0].params))
    jacobian, noises = distance.jacobian(theta, space.free), [np.eye(len(whiten))]
    if covariance is None and np.isfinite(found.gain_left):
        errors = columns.numbers(moments, "std_error")
        noises, pooled = noise_of(solver, occupancy, by_history, theta, sums, errors, samples)
        uncertainty = widened(uncertainty, jacobian, noises)
        if pooled.any():
            warnings.append(
                f"{pooled.sum()} of the moments pool a person's periods, and have a std_error that "
                "seems to count each period as another person. The errors allow for that. Give "
                "`covariance` if theirs were clustered by person."
            )
    if spare and np.isfinite(found.gain_left):
        missed, slopes = -2 * found.optima[0].objective, jacobian @ space.directions.T
        if (chance := max(p_value(missed, slopes, each) for each in noises)) < REJECTED:
            warnings.append(f"The model misses the moments by more than chance (p = {chance:.2g}).")
    optima = [replace(each, loglik=np.nan) for each in found.optima]
    found = replace(found, optima=optima, uncertainty=uncertainty, warnings=warnings)

    def gradient(moved: Declared, _: bool, theta: np.ndarray) -> np.ndarray:
        own = Solver(moved.model, read_sample(moved.model, moved.frame, None, None, linked=False))
        masses = Occupancy(own, each := own.sample.per_history(counted), periods)
        there = Distance(own, each, masses, _sums(moved.model, masses, moments), whiten, observed)
        return there.value_and_scores(theta, np.full(len(theta), True))[1].sum(axis=0)

    declared = Declared(specification, people, model)
    units = Units.of(read_people(sample, people, weights, None, None))
    found = with_first_stage(found, declared, Objective(distance, space), units, gradient, False)
    found = replace(found, estimator="minimum_distance")
    parts = specification, model, Columns(weights=weights), found
    return completed(Fit.of(parts, Data(model, people, parts[2], solver)))


def _sums(model: Model, occupancy: Occupancy, moments: pd.DataFrame) -> sparse.csr_array:
    """From the masses to each moment's total, and then to each one's mass."""
    cells = occupancy.named_cells()
    totals, counts = [], []
    among = (
        moments["among"].fillna("").replace("", "1") if "among" in moments else ["1"] * len(moments)
    )
    for moment, where in zip(columns.complete(moments, "moment"), among, strict=True):
        of, selection = Expression(str(moment)), Expression(str(where))
        for word in {*of.texts, *selection.texts} - {*model.choices, "final"}:
            raise InputError(f"The model has no choice '{word}'. {suggestion(word, model.choices)}")
        selected = selection.on_table(cells).to_numpy() != 0
        selected &= (occupancy.choice != FINAL) | ("final" in selection.texts)
        counts.append(sparse.csr_array(np.append(selected, 0)[None] * 1.0))
        totals.append(
            sparse.csr_array(np.append(np.where(selected, of.on_table(cells), 0), 0)[None])
        )
    return sparse.vstack(totals + counts, format="csr")


def _whitening(moments: pd.DataFrame, covariance: Any) -> np.ndarray:
    """Moments that others imply, such as the last of some shares, drop out."""
    if covariance is None:
        errors = columns.numbers(moments, "std_error")
        columns.refuse_rows(moments, errors <= 0, "The std_error is not positive", "Correct it.")
        return np.diag(1 / errors)
    labels = [sorted(map(str, x)) for x in getattr(covariance, "axes", ())]
    if labels == [sorted(set(map(str, moments.index)))] * 2:
        covariance = covariance.loc[moments.index, moments.index]
    matrix = np.asarray(covariance, dtype=float)
    if matrix.shape != (len(moments),) * 2 or not (np.diag(matrix) > 0).all():
        raise InputError(
            "`covariance` needs a row, a column and a positive variance for each moment."
        )
    errors = np.sqrt(np.diag(matrix))
    sizes, basis = np.linalg.eigh(matrix / np.outer(errors, errors))
    return (basis[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10])).T / errors
