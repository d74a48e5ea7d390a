"""The grant schedule that buys the most schooling within a budget."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.streams import stream
from dpsjax.runtime.threads import parallel_map
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.grants import DesignSettings
from dpsjax.schooling.lifetime import COST, TOTALS, Lifetime
from dpsjax.schooling.optimism import Redesigns
from dpsjax.schooling.schedules import Schedules
from dpsjax.settings import plain_errors
from evaluation import InputError

STARTS, OTHER_MAXIMA = 6, 5
FRONTIER = (0.25, 0.5, 0.75, 1.25, 1.5, 2)  # as shares of the budget


@dataclass(frozen=True, repr=False)
class ScheduleDesign:
    """Totals are for the mean child, over the remaining years; the cost is discounted.

    `totals` has `no_grant`, `current` and `designed` at the estimates. A schedule looks better
    there than it is, by its `optimism`. The `difference` from the current one, its `std_error`,
    the `interval` and the `frontier` all allow for that.
    """

    schedule: dict[str, Any]  # in the form of [schooling.grant]
    amounts: pd.DataFrame  # beside the current ones
    totals: pd.DataFrame
    frontier: pd.DataFrame
    other_maxima: pd.DataFrame  # the same two schedules, at each of the fit's highest maxima
    objective: str
    budget: float
    warnings: list[str]
    interval: tuple[float, float]  # 95%, for the gain in the objective

    def __repr__(self) -> str:
        tables = self.amounts.round(1).to_string(index=False), self.totals.round(4).to_string()
        return "\n\n".join([*tables, *(f"Warning: {each}" for each in self.warnings)])


@one_blas_thread()
def design_schedule(
    fit: SchoolingFit, frame: pd.DataFrame | None = None, *, seed: int = 0, **options: Any
) -> ScheduleDesign:
    """The options are the keys of `[design]`. By default the budget is today's cost."""
    with plain_errors("design"):
        settings = DesignSettings(**options)
    if not fit.params["wage"] * fit.params["grant_ratio"] > 0 or fit.mean_effect < 0:
        raise InputError(
            f"In this fit a grant does not raise enrolment (wage = {fit.params['wage']:.3g}, "
            f"grant_ratio = {fit.params['grant_ratio']:.3g}), so no schedule can be designed."
        )
    schedules, goal = Schedules(fit, frame, settings), TOTALS[settings.objective]
    nothing, current = (
        schedules.lifetime.totals(fit.params, x * schedules.current) for x in (0, 1)
    )
    budget = settings.budget or float(current[COST])
    if not budget > 0:
        raise InputError("The current schedule costs nothing, so give a positive budget.")

    size, generator = len(schedules.cells), stream(seed, "design starts")
    now = np.array([(schedules.current * (x > 0)).max() for x in schedules.basis])
    starts = [
        (now / schedules.most).clip(0.01, 1),
        *generator.uniform(0.02, 1, (STARTS - 1, size)) ** 2,
    ]
    ends = parallel_map(functools.partial(schedules.best, budget), starts)
    point = max(ends, key=lambda end: schedules.total(goal, end)[0])
    designed, table = schedules.at(point), schedules.table(point)

    totals = pd.DataFrame(
        {"no_grant": nothing, "current": current, "designed": designed},
        list(TOTALS),
    )
    redesigns = Redesigns(schedules, point, fit.estimate.uncertainty.covariance, seed)

    def errors_at(share: float, best: np.ndarray) -> np.ndarray:
        # The default budget is itself an estimate, and would have differed with the others.
        return redesigns.errors(best, share * budget, 0 if settings.budget else share)

    def on_frontier(share: float) -> np.ndarray:
        best = schedules.best(share * budget, point.clip(0.01))
        return _corrected(schedules.at(best), errors_at(share, best), goal)

    errors = errors_at(1, point)
    new, old = (schedules.slopes(x) for x in (table, schedules.current))

    def gains(moved: SchoolingFit) -> np.ndarray:
        lifetime = Lifetime(moved, None)
        return lifetime.totals(fit.params, table) - lifetime.totals(fit.params, schedules.current)

    as_given = fit.std_errors_of(gains, new - old, fit.untreated_if_unsaid(frame))
    totals["optimism"] = errors.mean(axis=0)
    totals["difference"] = designed - current - totals["optimism"]
    totals["std_error"] = np.maximum(as_given, errors.std(axis=0))
    totals["std_error_as_given"] = as_given
    gain, error = totals[["difference", "std_error"]].to_numpy()[goal].tolist()
    rows = [[*nothing, 0], _corrected(designed, errors, goal), *parallel_map(on_frontier, FRONTIER)]
    frontier = pd.DataFrame(np.array(rows), columns=[*TOTALS, "optimism"])
    amounts = pd.DataFrame(schedules.cells, columns=["sex", schedules.by])
    amounts["current"] = now if schedules.by == fit.schooling.settings.grant.by else np.nan
    amounts["designed"] = point * schedules.most
    maxima = _at_other_maxima(fit, schedules, table, goal)
    return ScheduleDesign(
        schedules.schedule(point),
        amounts,
        totals,
        frontier.sort_values("cost", ignore_index=True),
        maxima,
        settings.objective,
        budget,
        _warnings(fit, schedules, point, designed[COST] / budget, maxima),
        (gain - fit.critical_value * error, gain + fit.critical_value * error),
    )


def _corrected(totals: np.ndarray, errors: np.ndarray, goal: int) -> np.ndarray:
    """A row of the frontier: what the planned cost buys, and then the optimism taken off."""
    optimism = errors.mean(axis=0)
    optimism[COST] = 0
    return np.append(totals - optimism, optimism[goal])


def _at_other_maxima(
    fit: SchoolingFit, schedules: Schedules, table: np.ndarray, goal: int
) -> pd.DataFrame:
    found = []
    for optimum in fit.optima[:OTHER_MAXIMA]:
        new, old = (
            schedules.lifetime.totals(optimum.params, each) for each in (table, schedules.current)
        )
        found.append((optimum.objective, new[goal] - old[goal], new[COST], old[COST]))
    return pd.DataFrame(found, columns=["log_posterior", "gain", "designed_cost", "current_cost"])


def _warnings(
    fit: SchoolingFit, schedules: Schedules, point: np.ndarray, spent: float, maxima: pd.DataFrame
) -> list[str]:
    found = []
    largest, seen = point.max() * schedules.most, schedules.current.max()
    if fit.model.parameters["grant_ratio"].fixed:
        found.append("Nobody in the data gets a grant, so every amount lies beyond them.")
    elif largest > seen * (1 + 1e-6):
        found.append(
            f"The schedule pays up to {largest:,.0f}, beyond the largest grant in the data, "
            f"{seen:,.0f}. There the prediction rests on the model's form alone."
        )
    if spent < 0.999:
        found.append(f"Within its limits the best schedule spends only {spent:.1%} of the budget.")
    if (flips := np.sum(maxima["gain"] * maxima["gain"].iloc[0] < 0)) > 0:
        found.append(f"At {flips} of the fit's other maxima, the gain has the opposite sign.")
    return found
