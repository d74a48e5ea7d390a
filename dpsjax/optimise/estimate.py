"""From an objective to estimates: search, finish, infer, and say what to distrust."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpsjax.layout.people import People
from dpsjax.optimise.ascent import CONVERGED, ascend, maximise, rough_information
from dpsjax.optimise.convergence import Convergence, finish
from dpsjax.optimise.diagnostics import CLOSE, warnings_of
from dpsjax.optimise.inference import Flag, Uncertainty, infer
from dpsjax.optimise.multistart import Multistart
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.pilot import piloted
from dpsjax.optimise.ridges import looked_at_again
from dpsjax.optimise.search import LocalMaximum, Search, merged
from dpsjax.optimise.settings import EstimationSettings
from dpsjax.optimise.space import Point
from dpsjax.optimise.type_labels import TypeLabels
from dpsjax.optimise.validity import refuse_loose_sums
from evaluation.errors import InputError

CONTENDERS, CONTENDING = 3, 0.5  # Newton steps go to so many maxima, this near the best
SENSITIVITY_FACTOR, SENSITIVITY_STARTS = 3, 6
TWINS, TIED = 3, 1e-4  # so many end points are tried for one that is as high, to within this


@dataclass(frozen=True)
class Optimum:
    """Where some starts ended. It is `confirmed` if the exact Hessian showed it to be a maximum."""

    params: dict[str, float]
    loglik: float
    objective: float  # the log-likelihood plus the log prior, less its constant
    starts: int
    confirmed: bool
    prior: float | None
    quantities: dict[str, float] = field(default_factory=dict)  # the specification's own

    @property
    def mean_effect(self) -> float | None:
        """The quantity of that name, if there is one."""
        return self.quantities.get("mean_effect")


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
    quantity_errors: dict[str, float | None] = field(default_factory=dict)
    free_parameters: int | None = None  # less one for each declared sum


def _coarse(objective: Objective) -> Objective | None:
    criterion, space = objective.criterion.coarse(), objective.space
    found = criterion and Objective(criterion, space)
    # A neighbour's covariates may forbid a choice that was made.
    return found if found and np.isfinite(found(space.point(space.given)).value) else None


def _nearest(
    objective: Objective,
    found: Convergence,
    maximum: LocalMaximum,
    declared: np.ndarray,
    labels: TypeLabels,
) -> Convergence:
    """Of equally high maxima, such as those that differ in a sign or in the labels of hidden
    states, the one nearest the declared start. Then the seed does not choose among them."""
    space, information = objective.space, found.curvature.information + objective.space.precision

    def distance(point: Point) -> float:
        return space.length(point - labels.in_order(space.point(declared)))

    def elsewhere(point: Point) -> bool:
        """By over a standard error."""
        return (point - found.at.point) @ information @ (point - found.at.point) > 1

    for point in sorted(filter(elsewhere, maximum.others), key=distance)[:TWINS]:
        if distance(point) < distance(found.at.point) and np.isfinite(
            (at := objective(point)).value
        ):
            at = ascend(objective, at, rough_information(objective, at), CONVERGED / 10)
            if elsewhere(at.point) and at.value > found.at.value - TIED:
                twin = finish(objective, at, labels.in_order)
                if twin.converged or not found.converged:
                    return twin
    return found


def _without_stragglers(objective: Objective, maxima: list[LocalMaximum]) -> list[LocalMaximum]:
    """Starts stop early on a curved ridge, each at its own height. So a close runner-up climbs on,
    until one stays apart from the best."""
    while len(maxima) > 1 and maxima[0].at.value - maxima[1].at.value < CLOSE:
        count = len(maxima)
        for maximum in maxima[:2]:
            maximum.at = maximise(objective, maximum.at, CONVERGED / 10)
        maxima = merged(maxima)
        if len(maxima) == count:
            break
    return maxima


def estimate(
    objective: Objective,
    people: People,
    settings: EstimationSettings,
    multistart: Multistart,
) -> Estimate:
    refuse_loose_sums(objective.criterion.margins, objective.space)
    declared = objective.space.given
    rough = _coarse(objective) if settings.coarsen and settings.starts != 1 else None
    space = piloted(rough or objective)
    objective, rough = (
        Objective(objective.criterion, space),
        rough and Objective(rough.criterion, space),
    )
    labels = TypeLabels(objective.criterion.model, space)
    search = Search(multistart, labels, settings.seed)

    def searched(
        find: Callable[[Objective], list[LocalMaximum]], prior: float | None, first: int
    ) -> list[LocalMaximum]:
        exact = objective.with_prior(prior)
        found = rough and search.refined(exact, find(rough.with_prior(prior)), first)
        return found or find(exact)

    maxima = searched(lambda x: search.run(x, settings.starts), space.prior, CONTENDERS)

    if not maxima:
        raise InputError("What is to be maximised is not finite at any start.")
    if not space.prior and space.measured.any():
        maxima = _without_stragglers(objective, maxima)
    tested: list[Convergence] = []
    judged_by: list[Objective] = []
    for maximum in maxima[:CONTENDERS]:
        if not tested or maximum.at.value > tested[0].at.value - CONTENDING:
            convergence = finish(objective, maximum.at, labels.in_order)
            convergence = _nearest(objective, convergence, maximum, declared, labels)
            judge, convergence = looked_at_again(objective, convergence, labels)
            maximum.at = convergence.at
            judged_by.append(judge)
            tested.append(convergence)
    maxima = merged(maxima)
    best, judge = max(zip(tested, judged_by, strict=True), key=lambda each: each[0].at.value)

    def optimum(maximum: LocalMaximum, prior: float | None) -> Optimum:
        at: Evaluation = maximum.at
        confirmed = any(each.at is at and each.converged for each in tested)
        return Optimum(
            space.params(at.point), at.criterion, at.value, maximum.starts, confirmed, prior
        )

    others = (
        [space.prior / SENSITIVITY_FACTOR, space.prior * SENSITIVITY_FACTOR] if space.prior else []
    )
    leaders = maxima[:SENSITIVITY_STARTS]
    uncertainty, flags = infer(judge, best, people, settings.errors)
    return Estimate(
        optima=[optimum(maximum, space.prior) for maximum in maxima],
        other_priors=[
            optimum(searched(lambda x: search.restarted(x, leaders), prior, 1)[0], prior)
            for prior in others
        ],
        flags=flags,
        uncertainty=uncertainty,
        gain_left=best.gain_left,
        warnings=warnings_of(space, best, maxima, flags, people, settings.errors),
        people=float(people.copies.sum()),
        clusters=people.clusters,
        errors=settings.errors,
        optimizer=settings.optimizer,
        seed=settings.seed,
        estimator=settings.estimator,
        bounds=settings.bounds,
        free_parameters=space.basis.shape[1],
    )
