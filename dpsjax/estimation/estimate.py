"""From an objective to estimates: search, finish, infer, and say what to distrust."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpsjax.engine import coarse
from dpsjax.engine.likelihood import Likelihood
from dpsjax.estimation.cautions import cautions
from dpsjax.estimation.climbers import Climbers
from dpsjax.estimation.finish import Summit, finish
from dpsjax.estimation.inference import Flag, Uncertainty, infer
from dpsjax.estimation.labels import TypeLabels
from dpsjax.estimation.objective import Evaluation, Objective
from dpsjax.estimation.people import People
from dpsjax.estimation.search import Peak, Search, merged
from dpsjax.estimation.settings import EstimationSettings

CONTENDERS, CONTENDING = 3, 0.5  # Newton steps go to so many maxima, this near the best
SENSITIVITY_FACTOR, SENSITIVITY_STARTS = 3, 6


@dataclass(frozen=True)
class Optimum:
    """Where some starts ended. It is `confirmed` if the exact Hessian showed it to be a maximum."""

    params: dict[str, float]
    loglik: float
    objective: float  # the log-likelihood plus the log prior, less its constant
    starts: int
    confirmed: bool
    prior: float | None
    mean_effect: float | None = None


@dataclass(frozen=True)
class Estimate:
    optima: list[Optimum]  # best first
    other_priors: list[Optimum]
    flags: dict[str, Flag]
    uncertainty: Uncertainty
    gain_left: float
    warnings: list[str]
    people: float
    clusters: int | None
    errors: str
    optimizer: str
    seed: int
    estimator: str = "likelihood"
    bounds: dict[str, Any] = field(default_factory=dict)  # those given beside the declared ones


def _coarse(objective: Objective, people: People) -> Objective | None:
    """A stand-in for the search, where covariates make most people distinct."""
    exact, space = objective.likelihood, objective.space
    tiles = exact.tiling.tiles
    if exact.sample.covariates.shape[1] < coarse.WORTHWHILE or tiles.policy is not None:
        return None
    sample = coarse.coarsened(exact.sample, objective.weights)
    likelihood = Likelihood(exact.model, sample, tiles.following is not None)
    found = Objective(likelihood.weighted(sample.per_history(people.weights)), space)
    # A neighbour's covariates may forbid a choice that was made.
    return found if np.isfinite(found(space.point(space.given)).value) else None


def estimate(
    objective: Objective,
    people: People,
    settings: EstimationSettings,
    climbers: Climbers,
) -> Estimate:
    space, model = objective.space, objective.likelihood.model
    labels = TypeLabels(model, space)
    rough = _coarse(objective, people) if settings.coarsen and settings.starts != 1 else None
    search = Search(climbers, labels, settings.seed)

    def searched(
        find: Callable[[Objective], list[Peak]], prior: float | None, first: int
    ) -> list[Peak]:
        exact = objective.with_prior(prior)
        found = rough and search.refined(exact, find(rough.with_prior(prior)), first)
        return found or find(exact)

    peaks = searched(
        lambda x: search.run(x, settings.starts, model.types.count > 1), space.prior, CONTENDERS
    )

    summits: list[Summit] = []
    for peak in peaks[:CONTENDERS]:
        if not summits or peak.at.value > summits[0].at.value - CONTENDING:
            summit = finish(objective, peak.at, labels.in_order)
            peak.at = summit.at
            summits.append(summit)
    peaks = merged(peaks)
    best = max(summits, key=lambda each: each.at.value)

    def optimum(peak: Peak, prior: float | None) -> Optimum:
        at: Evaluation = peak.at
        confirmed = any(each.at is at and each.converged for each in summits)
        return Optimum(space.params(at.point), at.loglik, at.value, peak.starts, confirmed, prior)

    others = (
        [space.prior / SENSITIVITY_FACTOR, space.prior * SENSITIVITY_FACTOR] if space.prior else []
    )
    leaders = peaks[:SENSITIVITY_STARTS]
    uncertainty, flags = infer(space, best, people, settings.errors)
    return Estimate(
        optima=[optimum(peak, space.prior) for peak in peaks],
        other_priors=[
            optimum(searched(lambda x: search.climb_again(x, leaders), prior, 1)[0], prior)
            for prior in others
        ],
        flags=flags,
        uncertainty=uncertainty,
        gain_left=best.gain_left,
        warnings=cautions(space, best, peaks, flags, people, settings.errors),
        people=float(people.copies.sum()),
        clusters=people.clusters,
        errors=settings.errors,
        optimizer=settings.optimizer,
        seed=settings.seed,
        estimator=settings.estimator,
        bounds=settings.bounds,
    )
