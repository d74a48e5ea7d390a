"""The bootstrap, with first stages refitted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.estimators.problem import Problem
from dpsjax.optimise.multistart import Progress
from dpsjax.resampling.draws import FAILED, Outcome, converged, one_at_a_time, run_draws
from dpsjax.resampling.own_errors import with_own_errors
from dpsjax.resampling.refitting import Refitter
from dpsjax.results.fit import Fit
from dpsjax.results.quantities import with_quantities
from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.streams import stream
from dpsjax.runtime.workers import Scheduler
from evaluation import InputError
from evaluation.confidence_set import refuse_level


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
        rest = "The errors leave out the rest, and may be too small"
        return converged("bootstrap", len(self.draws), self.failures, rest)

    def __repr__(self) -> str:
        return f"{self.table().to_string(float_format='{:.4g}'.format)}\n\n{self.headline()}"


@one_blas_thread()
def bootstrap(
    problem: Problem,
    fit: Fit,
    draws: int = 200,
    *,
    statistic: Callable[[Fit], Mapping[str, float]] | None = None,
    seed: int = 0,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> Bootstrap:
    """Draws clusters, or people, with replacement; any first stage is run again each time.

    `statistic` gives further quantities from a draw's fit, whose errors are its own. It is called
    for one draw after another. Each draw starts from the estimate.
    """
    refitter = Refitter(problem, fit)

    def quantities(of: Fit) -> dict[str, float]:
        return {**of.optima[0].quantities, **(statistic(of) if statistic else {}), **of.params}

    def copies(number: int) -> np.ndarray:
        generator, people = stream(seed, "bootstrap", number), refitter.people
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

    def refitted(number: int) -> Fit | str:
        try:
            refit = refitter(copies(number))
            if not refit.fit.converged:
                return FAILED
            with one_at_a_time(problem.specification.has_first_stage):
                return with_own_errors(with_quantities(refit.fit), refit, refitter.people)
        except InputError as error:
            return str(error)

    def of_draw(of: Fit | str) -> Outcome:
        try:
            return of if isinstance(of, str) else quantities(of)
        except InputError as error:  # the statistic may not exist in every draw
            return str(error)

    estimates = pd.Series(quantities(fit))
    steps: Any = (refitted, of_draw) if statistic else (lambda x: of_draw(refitted(x)), None)
    found, failures = run_draws(steps[0], steps[1], range(draws), scheduler, progress)
    return Bootstrap(
        estimates,
        found.reindex(columns=estimates.index),
        failures,
        lambda number: copies(number)[refitter.sample.person_of_row],
    )
