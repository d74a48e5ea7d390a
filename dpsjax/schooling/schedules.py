"""The grant schedules that a design may choose from, and the best of them for a budget."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize

from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.grants import DesignSettings, Grant
from dpsjax.schooling.lifetime import COST, TOTALS, Lifetime
from evaluation import InputError


class Schedules:
    """Those that may be chosen. A point has each free amount as a share of the largest allowed."""

    def __init__(
        self, fit: SchoolingFit, frame: pd.DataFrame | None, settings: DesignSettings
    ) -> None:
        c = self._settings = fit.schooling.settings
        self.lifetime, self._params, self.goal = (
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

    def slopes(self, table: np.ndarray) -> np.ndarray:
        """[total, parameter], of any table of grants."""
        return self.lifetime.slopes(self._params, table)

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
        unit = np.abs(part(self.goal, start)[1]).max() / 10 or 1.0
        spending = {
            "type": "ineq",
            "fun": lambda point: 1 - part(COST, point)[0] / budget,
            "jac": lambda point: -part(COST, point)[1] / budget,
        }
        found = minimize(
            lambda point: tuple(-each / unit for each in part(self.goal, point)),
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
