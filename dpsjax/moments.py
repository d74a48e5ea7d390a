"""Minimum distance, for those who have only aggregate data."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import least_squares
from scipy.special import chdtrc

from dpsjax.blas import one_blas_thread
from dpsjax.engine.likelihood import Likelihood
from dpsjax.engine.model import Model
from dpsjax.engine.occupancy import FINAL, Occupancy
from dpsjax.engine.primitives import refuse_unused
from dpsjax.engine.sample import read_sample
from dpsjax.estimation.cautions import cautions
from dpsjax.estimation.estimate import Estimate, Optimum
from dpsjax.estimation.finish import Summit
from dpsjax.estimation.inference import infer
from dpsjax.estimation.labels import TypeLabels
from dpsjax.estimation.objective import Curvature, Evaluation
from dpsjax.estimation.people import read_people
from dpsjax.estimation.search import Peak, merged
from dpsjax.estimation.settings import EstimationSettings
from dpsjax.estimation.space import parameter_space
from dpsjax.estimation.trust_region import best_step
from dpsjax.fit import Columns, Data, Fit
from dpsjax.settings import plain_errors
from evaluation import Expression, InputError, columns
from evaluation.errors import suggestion

DEFAULT_STARTS, REJECTED = 4, 0.01
USED_SETTINGS = {"start", "fixed", "bounds", "starts", "seed"}


@one_blas_thread()
def match_moments(
    model: Model,
    people: pd.DataFrame,
    moments: pd.DataFrame,
    *,
    covariance: Any = None,
    weights: str | None = None,
    periods: int | None = None,
    **settings: Any,
) -> Fit:
    """`people` are the initial states. Each row of `moments` says that the mean of the expression
    `moment`, `among` the person-periods that another selects, is `value` with a `std_error`.

    Expressions read the period, the states, and `choice`, which is "final" after the last period.
    `covariance` replaces the errors where moments are correlated.
    """
    for name in settings.keys() - USED_SETTINGS:
        raise InputError(f"Minimum distance takes {', '.join(sorted(USED_SETTINGS))}, not {name}.")
    with plain_errors("match_moments"):
        chosen = EstimationSettings(**settings)
    sample = read_sample(model, people, None, None)
    likelihood, persons = (
        Likelihood(model, sample),
        read_people(sample, people, weights, None, None),
    )
    refuse_unused(model, likelihood.primitives)
    weighted = likelihood.weighted(persons.history_weights)
    space = parameter_space(weighted, chosen.start, chosen.fixed, chosen.bounds, None)
    occupancy = Occupancy(likelihood, persons.history_weights, periods)
    sums, whiten = _sums(model, occupancy, moments), _whitening(moments, covariance)
    observed = columns.numbers(moments, "value")
    if len(whiten) < len(space.free_names):
        raise InputError(
            f"{len(whiten)} independent moments cannot give {len(space.free_names)} parameters."
        )

    def misses(point: np.ndarray) -> np.ndarray:
        total, count = np.split(sums @ occupancy.at(space.theta(point)), 2)
        with np.errstate(all="ignore"):
            return whiten @ (total / count - observed)

    def slopes(point: np.ndarray) -> np.ndarray:
        theta = space.theta(point)
        total, count = np.split((sums @ occupancy.at(theta))[:, None], 2)
        of_total, of_count = np.split(occupancy.slopes(theta, space.directions, sums.dot), 2)
        return whiten @ ((of_total - total / count * of_count) / count)

    def judged(point: np.ndarray) -> Summit:
        residuals, jacobian = misses(point), slopes(point)
        at = Evaluation(point, -residuals @ residuals / 2, np.nan, -residuals @ jacobian, jacobian)
        information = jacobian.T @ jacobian
        gain = best_step(space.bounded_only_at(point), at, information, radius=1.0).gain
        return Summit(at, Curvature(information, jacobian), gain)

    def descended(start: np.ndarray) -> Peak:
        found = least_squares(
            misses, start, slopes, (space.lower, space.upper), ftol=1e-12, xtol=1e-12
        )
        # That method stays a hair inside any bound that binds.
        point = np.select(
            [found.active_mask < 0, found.active_mask > 0], [space.lower, space.upper], found.x
        )
        return Peak(judged(TypeLabels(model, space).in_order(point)).at)

    starts = [space.start(number, chosen.seed) for number in range(chosen.starts or DEFAULT_STARTS)]
    nobody = np.split(sums @ occupancy.at(space.given), 2)[1] <= 0
    columns.refuse_rows(
        moments, nobody, "Nobody is `among` those selected", "Check that expression."
    )
    peaks = merged([descended(start) for start in starts if np.isfinite(misses(start)).all()])
    if not peaks:
        raise InputError("The model's moments are not finite at any start.")
    best = judged(peaks[0].at.point)
    uncertainty, flags = infer(space, best, persons, "hessian")
    warnings = cautions(space, best, peaks, flags, persons, "sandwich")
    if covariance is None:
        warnings.append("The errors take the moments as independent. If not, give `covariance`.")
    spare = len(whiten) - len(space.free_names)
    if spare and (p_value := chdtrc(spare, -2 * best.at.value)) < REJECTED:
        warnings.append(f"The model misses the moments by more than chance (p = {p_value:.2g}).")
    optima = [
        Optimum(
            space.params(x.at.point), np.nan, x.at.value, x.starts, not n and best.converged, None
        )
        for n, x in enumerate(peaks)
    ]
    estimate = Estimate(
        optima=optima,
        other_priors=[],
        flags=flags,
        uncertainty=uncertainty,
        gain_left=best.gain_left,
        warnings=warnings,
        people=float(len(people)),
        clusters=None,
        errors="hessian",
        optimizer="least_squares",
        seed=chosen.seed,
        estimator="minimum_distance",
    )
    return Fit(
        model, Columns("choice", None, None, weights, None), estimate, Data(people, likelihood)
    )


def _sums(model: Model, occupancy: Occupancy, moments: pd.DataFrame) -> sparse.csr_array:
    """From the masses to each moment's total, and then to each one's mass."""
    cells = occupancy.cells.assign(
        choice=np.array([*model.choices, "final"], object)[occupancy.choice]
    )
    totals, counts = [], []
    among = moments["among"].fillna("1") if "among" in moments else ["1"] * len(moments)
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
    matrix = np.asarray(covariance, dtype=float)
    if matrix.shape != (len(moments),) * 2 or not (np.diag(matrix) > 0).all():
        raise InputError(
            "`covariance` needs a row, a column and a positive variance for each moment."
        )
    errors = np.sqrt(np.diag(matrix))
    sizes, basis = np.linalg.eigh(matrix / np.outer(errors, errors))
    return (basis[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10])).T / errors
