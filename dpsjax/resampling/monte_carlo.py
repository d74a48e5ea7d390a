"""Whether an estimator recovers the values behind simulated data, and its intervals cover them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dpsjax.optimise.multistart import Progress
from dpsjax.resampling.draws import converged, run_draws
from dpsjax.results.fit import Fit
from dpsjax.runtime.workers import Scheduler
from evaluation.errors import InputError, suggestion

PARTS = ("estimate", "std_error", "margin")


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

    `truth` has the values of some parameters, or of the specification's own quantities.
    """
    names = list(truth)

    def quantities(fit: Fit) -> dict[tuple[str, str], float]:
        values = fit.params | fit.optima[0].quantities
        errors = fit.std_errors | fit.estimate.quantity_errors
        found: dict[tuple[str, str], float] = {}
        for name in names:
            if name not in values:
                raise InputError(f"The fit has no '{name}'. {suggestion(name, values)}")
            error = errors[name] or np.nan
            parts = values[name], error, error * fit.critical_value
            found |= {(part, name): x for part, x in zip(PARTS, parts, strict=True)}
        return found

    if not names:
        raise InputError("Give the true value of at least one parameter.")
    numbers = draws if isinstance(draws, range) else range(draws)
    rows, failures = run_draws(fit_of_draw, quantities, numbers, scheduler, progress)
    if len(failures) == len(numbers):
        raise InputError(f"Every draw failed. The first: {failures[numbers[0]]}")
    estimates, errors, margins = (
        pd.DataFrame({name: rows[part, name] for name in names}) for part in PARTS
    )
    true = pd.Series(truth, dtype=float)
    return MonteCarlo(true, estimates, errors, (estimates - true).abs() <= margins, failures)
