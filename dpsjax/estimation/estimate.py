"""From an objective to estimates: search, finish, infer, and say what to distrust."""

from dataclasses import dataclass, field
from typing import Any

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


def estimate(
    objective: Objective,
    people: People,
    settings: EstimationSettings,
    climbers: Climbers,
) -> Estimate:
    space, model = objective.space, objective.likelihood.model
    labels = TypeLabels(model, space)
    search = Search(climbers, labels, settings.seed)
    peaks = search.run(objective, settings.starts, mixture=model.types.count > 1)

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
    uncertainty, flags = infer(space, best, people, settings.errors)
    return Estimate(
        optima=[optimum(peak, space.prior) for peak in peaks],
        other_priors=[
            optimum(
                search.climb_again(objective.with_prior(prior), peaks[:SENSITIVITY_STARTS])[0],
                prior,
            )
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
