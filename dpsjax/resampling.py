"""Inference beyond the delta method: the bootstrap, profile intervals, and the number of types."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtri

from dpsjax.engine.model import Model
from dpsjax.engine.runner import spread
from dpsjax.estimation.climb import CONVERGED, ascend, climb, rough_information
from dpsjax.estimation.objective import Objective
from dpsjax.estimation.search import Progress
from dpsjax.fit import Fit
from dpsjax.problem import Problem
from dpsjax.refitting import Refitter
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.model import SchoolingModel
from evaluation import InputError
from evaluation.confidence_set import refuse_level
from evaluation.errors import shortlist, suggestion

FARTHEST = 1000  # scales, beyond which an interval is open


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """`draws` has a row for every draw. One that failed is NaN, and `failures` has its reason."""

    estimates: pd.Series
    draws: pd.DataFrame
    failures: dict[int, str]
    counts: Callable[[int], np.ndarray]  # a draw's number to how often it has each row

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """With percentile intervals."""
        refuse_level(level)
        lower, upper = (self.draws.quantile(x) for x in ((1 - level) / 2, (1 + level) / 2))
        found = {"estimate": self.estimates, "std_error": self.draws.std(), "lower": lower}
        return pd.DataFrame(found | {"upper": upper}).rename_axis("quantity")

    def headline(self) -> str:
        count = len(self.draws)
        text = f"{count - len(self.failures):,} of {count:,} bootstrap draws converged."
        if self.failures:
            reasons = shortlist((f"draw {n}: {why}" for n, why in self.failures.items()), 3)
            text += f" The errors leave out the rest, and may be too small ({reasons})."
        return text

    def __repr__(self) -> str:
        return f"{self.table().to_string(float_format='{:.4g}'.format)}\n\n{self.headline()}"


def bootstrap(
    problem: Problem,
    fit: Fit,
    draws: int = 200,
    *,
    statistic: Callable[[Fit], Mapping[str, float]] | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Bootstrap:
    """Draws clusters, or people, with replacement; pass rates and wages are refitted each time.

    `statistic` gives further quantities from a draw's fit. Each draw climbs from the estimate.
    """
    if draws < 2:
        raise InputError("A bootstrap needs at least two draws.")
    refitter, finished = Refitter(problem, fit), []

    def quantities(of: Fit) -> dict[str, float]:
        effect = {"mean_effect": of.mean_effect} if isinstance(of, SchoolingFit) else {}
        return {**effect, **(statistic(of) if statistic else {}), **of.params}

    def copies(number: int) -> np.ndarray:
        generator, people = np.random.default_rng([seed, number]), refitter.people
        if people.cluster is None:
            return (
                generator.multinomial(
                    round(people.copies.sum()), people.copies / people.copies.sum()
                )
                * 1.0
            )
        clusters = people.cluster.max() + 1
        return (
            people.copies
            * generator.multinomial(clusters, np.full(clusters, 1 / clusters))[people.cluster]
        )

    def one(number: int) -> dict[str, float] | str:
        try:
            found = refitter(copies(number)).fit
            return quantities(found) if found.converged else "it did not converge"
        except InputError as error:
            return str(error)
        finally:
            finished.append(number)
            if progress:
                progress(len(finished), draws)

    found = spread(one, range(draws))
    estimates = pd.Series(quantities(fit))
    return Bootstrap(
        estimates,
        pd.DataFrame(
            [{} if isinstance(x, str) else x for x in found], columns=estimates.index, dtype=float
        ),
        {number: x for number, x in enumerate(found) if isinstance(x, str)},
        lambda number: copies(number)[refitter.sample.person_of_row],
    )


def profile_interval(
    problem: Problem, fit: Fit, name: str, level: float = 0.95
) -> tuple[float, float]:
    """Where the objective, maximised over the other parameters, is not clearly below its maximum.

    The allowed drop grows by the ratio of the fit's variance to the Hessian's, for clusters and
    misspecification. An end that the data leave open is the parameter's bound, or infinite.
    """
    refuse_level(level)
    refitter = Refitter(problem, fit)
    objective = refitter(refitter.people.copies).objective
    space = objective.space
    if name not in space.free_names:
        raise InputError(f"'{name}' is no free parameter. {suggestion(name, space.free_names)}")
    at, best = space.free_names.index(name), objective(space.point(fit.theta))
    plain = np.linalg.pinv(objective.curvature(best.point).information + space.precision)[at, at]
    error = (fit.std_errors[name] or 0) / space.scale[at]
    drop = ndtri((1 + level) / 2) ** 2 / 2 * (error**2 / plain if error and plain > 0 else 1)

    def end(direction: int) -> float:
        inside = best.point  # the farthest point so far that the data accept

        def margin(value: float) -> float:
            nonlocal inside
            held = np.arange(len(inside)) == at
            bounds: Any = {x: np.where(held, value, getattr(space, x)) for x in ("lower", "upper")}
            pinned = Objective(objective.weighted, replace(space, **bounds))
            found = pinned(np.where(held, value, inside))
            if np.isfinite(found.value):
                found = climb(pinned, found)
                found = ascend(pinned, found, rough_information(pinned, found), CONVERGED)
            inside = found.point if found.value > best.value - drop else inside
            return max(found.value - best.value + drop, -10 * drop)

        bound, step = (space.upper if direction > 0 else space.lower)[at], min(error or 0.1, 1)
        while step < FARTHEST and inside[at] != bound:
            near, far = (
                inside[at],
                np.clip(inside[at] + direction * step, space.lower[at], space.upper[at]),
            )
            if margin(far) < 0:
                return brentq(margin, near, far, xtol=1e-4 * step) * space.scale[at]
            step *= 1.6
        return bound * space.scale[at]

    lower, upper = spread(end, [-1, 1])
    return float(lower), float(upper)


def choose_types(
    problem: Problem, counts: Sequence[int] = (1, 2, 3, 4), *, folds: int = 5, **settings: Any
) -> pd.DataFrame:
    """For each number of types: the fit's information criteria, and its held-out log-likelihood.

    Folds are of clusters. Each is climbed from the whole sample's maximum. Keywords go to `fit`.
    """
    found = {}
    for count in counts:
        other = problem.with_model(_with_types(problem.schooling or problem.model, count))
        fit = other.fit(**settings)
        free = sum(fit.flags.get(name) != "fixed" for name in fit.params)
        found[count] = {
            "loglik": fit.loglik,
            "parameters": free,
            "aic": 2 * free - 2 * fit.loglik,
            "bic": free * math.log(fit.estimate.people) - 2 * fit.loglik,
            "held_out_loglik": _held_out(Refitter(other, fit), folds) if fit.converged else np.nan,
            "converged": fit.converged,
        }
    return pd.DataFrame.from_dict(found, "index").rename_axis("types")


def _held_out(refitter: Refitter, folds: int) -> float:
    if not 2 <= folds <= refitter.unit.max() + 1:
        raise InputError("There must be at least two folds, and no more than people or clusters.")
    fold = np.random.default_rng(0).permutation(refitter.unit.max() + 1)[refitter.unit] % folds

    def of_fold(number: int) -> float:
        fit, objective = refitter(refitter.people.copies * (fold != number))
        held = refitter.sample.per_history(refitter.people.weights * (fold == number))
        return objective.likelihood.weighted(held).loglik(fit.theta)

    return sum(spread(of_fold, range(folds)))


def _with_types(model: Model | SchoolingModel, count: int) -> Model | SchoolingModel:
    if isinstance(model, SchoolingModel):
        return SchoolingModel(**dict(model.settings) | {"types": count})
    parameters = dict(model.parameters)
    for name in (name for name, each in parameters.items() if each.by_type):
        old = model.starts(name)
        starts = np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(old)), old)
        parameters[name] = replace(parameters[name], start=starts.tolist())
    return replace(model, parameters=parameters, types=replace(model.types, count=count))
