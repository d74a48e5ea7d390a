"""The grant schedule that buys the most schooling within a budget."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.threads import parallel_map
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.grants import DesignSettings, Grant
from dpsjax.schooling.lifetime import COST, ENROLMENT, GRADES, Lifetime
from dpsjax.settings import plain_errors
from evaluation import InputError

STARTS, OTHER_MAXIMA = 6, 5
FRONTIER = (0.25, 0.5, 0.75, 1.25, 1.5, 2)  # as shares of the budget
TOTALS = {"enrolment": ENROLMENT, "grades": GRADES, "cost": COST}


@dataclass(frozen=True, repr=False)
class ScheduleDesign:
    """Totals are for the mean child, over the remaining years; the cost is discounted."""

    schedule: dict[str, Any]  # in the form of [schooling.grant]
    amounts: pd.DataFrame  # beside the current ones
    totals: (
        pd.DataFrame
    )  # no grant, current, designed, and the last two's difference with its error
    frontier: pd.DataFrame
    other_maxima: pd.DataFrame  # the same two schedules, at each of the fit's highest maxima
    objective: str
    budget: float
    warnings: list[str]

    def __repr__(self) -> str:
        tables = self.amounts.round(1).to_string(index=False), self.totals.round(4).to_string()
        return "\n\n".join([*tables, *(f"Warning: {each}" for each in self.warnings)])


class Schedules:
    """Those that may be chosen. A point has each free amount as a share of the largest allowed."""

    def __init__(
        self, fit: SchoolingFit, frame: pd.DataFrame | None, settings: DesignSettings
    ) -> None:
        c = self._settings = fit.schooling.settings
        self.lifetime, self._params, self._goal = (
            Lifetime(fit, frame),
            fit.params,
            TOTALS[settings.objective],
        )
        self.current, self.by = c.grant.table(c.ages, c.last_grade), settings.by or c.grant.by
        self.most = settings.most or 2 * self.current.max()
        paid = np.nonzero(self.current)
        if self.by == "grade":
            levels = settings.levels or np.unique(paid[2][paid[2] < c.last_grade] + 1).tolist()
        else:  # the ages at which a child on track is paid now
            first = max(paid[1].min(initial=len(c.ages)), paid[2].min(initial=c.last_grade))
            levels = settings.levels or c.ages[first : paid[1].max(initial=0) + 1]
        if not (levels and self.most):
            raise InputError("Nobody has a grant now, so give the design's `levels` and `most`.")
        self.cells = [
            (sex, x)
            for sex in (["boys", "girls"] if settings.by_sex else ["all"])
            for x in sorted(set(levels))
        ]
        self.basis = np.array([self._table(self.schedule(x)) for x in np.eye(len(self.cells))])

    def schedule(self, point: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {sex: {} for sex, _ in self.cells}
        for (sex, level), share in zip(self.cells, point, strict=True):
            found[sex][level] = float(share * self.most)
            if self.by == "age" and level + 1 < self._settings.terminal_age:
                found[sex][level + 1] = 0.0  # or the amount would hold from that age on
        return {"by": self.by, **found}

    def table(self, point: np.ndarray) -> np.ndarray:
        return np.tensordot(point.clip(0, 1), self.basis, 1)

    def at(self, point: np.ndarray) -> np.ndarray:
        return self.lifetime.totals(self._params, self.table(point))

    def total(self, which: int, point: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient."""
        value, by_grant = self.lifetime.total(which, self._params, self.table(point))
        return value, np.tensordot(self.basis, by_grant, 3)

    def within(self, budget: float, point: np.ndarray) -> np.ndarray:
        """The point, scaled to spend the budget; as far as it can go if that is not enough."""

        @functools.cache
        def excess(scale: float) -> float:
            return (self.total(COST, scale * point)[0] if scale else 0) - budget

        farthest = 1 / point[point > 1e-3].min(initial=1)
        return (
            point * (brentq(excess, 0, farthest, rtol=1e-6) if excess(farthest) > 0 else farthest)
        ).clip(0, 1)

    def best(self, budget: float, start: np.ndarray) -> np.ndarray:
        evaluate = functools.lru_cache(2)(lambda which, *x: self.total(which, np.array(x)))

        def part(which: int, point: np.ndarray) -> tuple[float, np.ndarray]:
            return evaluate(which, *point)

        start = self.within(budget, start)
        unit = np.abs(part(self._goal, start)[1]).max() / 10 or 1.0
        spending = {
            "type": "ineq",
            "fun": lambda point: 1 - part(COST, point)[0] / budget,
            "jac": lambda point: -part(COST, point)[1] / budget,
        }
        found = minimize(
            lambda point: tuple(-each / unit for each in part(self._goal, point)),
            start,
            method="SLSQP",
            jac=True,
            bounds=[(0, 1)] * len(start),
            constraints=spending,
            options={"ftol": 1e-10, "maxiter": 300},
        )
        point = np.where(found.x > 1e-7, found.x, 0).clip(0, 1)
        return self.within(budget, point) if part(COST, point)[0] > budget * (1 + 1e-6) else point

    def _table(self, schedule: dict[str, Any]) -> np.ndarray:
        return Grant(**schedule).table(self._settings.ages, self._settings.last_grade)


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

    size, generator = len(schedules.cells), np.random.default_rng(seed)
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
    totals["difference"] = designed - current
    new, old = (schedules.lifetime.slopes(fit.params, x) for x in (table, schedules.current))
    totals["std_error"] = fit.estimate.uncertainty.std_errors(new - old)
    others = parallel_map(
        lambda x: schedules.at(schedules.best(x * budget, point.clip(0.01))), FRONTIER
    )
    frontier = pd.DataFrame([nothing, designed, *others], columns=list(TOTALS))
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
    )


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
