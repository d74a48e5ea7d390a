"""Numbered draws, each of which gives some quantities or says why it failed."""

import functools
from collections.abc import Callable, Mapping

import pandas as pd

from dpsjax.optimise.multistart import Progress
from dpsjax.results.fit import Fit
from dpsjax.runtime.scheduler import workers_at
from dpsjax.runtime.workers import Scheduler
from evaluation.errors import InputError, shortlist

Quantities = Callable[[Fit], dict | str]


def run_draws(
    fit_of: Callable[[int], Fit],
    quantities: Quantities,
    numbers: range,
    scheduler: Scheduler,
    progress: Progress | None,
) -> tuple[pd.DataFrame, dict[int, str]]:
    """A row for every draw, of NaN where it failed; and the reasons."""
    if len(numbers) < 2:
        raise InputError("At least two draws are needed.")
    done: list[int] = []

    def finished(position: int, _: object) -> None:
        done.append(position)
        if progress:
            progress(len(done), len(numbers))

    with workers_at(scheduler) as workers:
        found = workers.map(functools.partial(_one, fit_of, quantities), numbers, finished)
    rows = pd.DataFrame([{} if isinstance(x, str) else x for x in found], numbers, dtype=float)
    return rows, {number: x for number, x in zip(numbers, found, strict=True) if isinstance(x, str)}


def _one(fit_of: Callable[[int], Fit], quantities: Quantities, number: int) -> dict | str:
    try:
        fit = fit_of(number)
    except InputError as error:
        return str(error)
    return quantities(fit) if fit.converged else "it did not converge"


def converged(kind: str, count: int, failures: Mapping[int, str], of_the_rest: str) -> str:
    text = f"{count - len(failures):,} of {count:,} {kind} draws converged."
    reasons = shortlist((f"draw {number}: {why}" for number, why in failures.items()), 3)
    return f"{text} {of_the_rest} ({reasons})." if failures else text
