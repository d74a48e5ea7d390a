"""Whether an estimator recovers the values behind simulated data, and its intervals cover them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dpsjax.optimise.multistart import Progress
from dpsjax.resampling.draws import FAILED, Outcome, converged, run_draws
from dpsjax.results.fit import Fit
from dpsjax.runtime.workers import Scheduler
from evaluation.errors import InputError, suggestion

PARTS = ("estimate", "std_error", "lower", "upper")


@dataclass(frozen=True, repr=False)
class MonteCarlo:
    """Tables have a row for every draw. One that failed is NaN, and `failures` has its reason."""

    truth: pd.Series
    estimates: pd.DataFrame
    std_errors: pd.DataFrame
    covers: pd.DataFrame  # whether the 95% interval holds the truth; not if there is none
    failures: dict[int, str]

    def table(self) -> pd.DataFrame:
        misses = self.estimates - self.truth
        found = {
            "truth": self.truth,
            "bias": misses.mean(),
            "bias_std_error": misses.sem(),
            "rmse": (misses**2).mean() ** 0.5,
            "mean_std_error": self.std_errors.mean(),
            "coverage": self.covers.mean(),
        }
        return pd.DataFrame(found).rename_axis("quantity")

    def headline(self) -> str:
        rest = "The rest count as intervals that miss, and are otherwise left out"
        return converged("simulated", len(self.estimates), self.failures, rest)

    def __repr__(self) -> str:
        return f"{self.table().to_string(float_format='{:.4g}'.format)}\n\n{self.headline()}"


def monte_carlo(
    fit_of_draw: Callable[[int], Fit],
    truth: Mapping[str, float],
    draws: int | range = 200,
    *,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> MonteCarlo:
    """`fit_of_draw(number)` simulates data with that seed, and fits them.

    `truth` has the values of some parameters, or of the specification's own quantities. Draws run
    one after another, as in a loop, and each may use every core. A `scheduler` shares them out.
    """
    names = list(truth)

    def of_draw(number: int) -> Outcome:
        try:
            fit = fit_of_draw(number)
        except InputError as error:
            return str(error)
        if not fit.converged:
            return FAILED
        table = fit.table().drop(columns="note")
        margin = fit.critical_value * table["std_error"]
        table = table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin)
        known: Any = table.to_dict("index") | fit.quantities.to_dict("index")
        for name in names:
            if name not in known:
                raise InputError(f"The fit has no '{name}'. {suggestion(name, known)}")
        return {(part, name): known[name][part] for name in names for part in PARTS}

    if not names:
        raise InputError("Give the true value of at least one parameter.")
    numbers = draws if isinstance(draws, range) else range(draws)
    rows, failures = run_draws(None, of_draw, numbers, scheduler, progress)
    if len(failures) == len(numbers):
        raise InputError(f"Every draw failed. The first: {failures[numbers[0]]}")
    estimates, errors, lower, upper = (
        pd.DataFrame({name: rows[part, name] for name in names}) for part in PARTS
    )
    true = pd.Series(truth, dtype=float)
    return MonteCarlo(true, estimates, errors, lower.le(true) & upper.ge(true), failures)
