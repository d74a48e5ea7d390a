"""An objective in the logs of its parameters' distances from their lower bounds.

A likelihood often keeps rising as one positive parameter grows and another shrinks, their product
fixed. Steps creep along such a curve for hundreds of turns; in logs it is a straight line.
"""

from dataclasses import replace

import numpy as np

from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point


class InLogs(Objective):
    """It takes the logs of parameters that have only a lower bound, and are above it at `point`."""

    def __init__(self, objective: Objective, point: Point) -> None:
        space = objective.space
        self._plain = objective
        self.logged = np.isfinite(space.lower) & np.isinf(space.upper) & (point > space.lower)
        self.logged &= ~space.walls.involved
        self._bound = space.lower[self.logged]
        ruler = np.where(self.logged | self.logged[:, None], np.eye(len(point)), space.ruler)
        lower = np.where(self.logged, -np.inf, space.lower)
        super().__init__(objective.criterion, replace(space, lower=lower, ruler=ruler))

    def slopes(self, plain: Point) -> Point:
        """The derivative of each plain coordinate by its counterpart."""
        return np.where(self.logged, plain - self._plain.space.lower, 1)

    def plain(self, point: Point) -> Point:
        plain = point.copy()
        with np.errstate(over="ignore"):
            plain[self.logged] = self._bound + np.exp(point[self.logged])
        return plain

    def of(self, at: Evaluation) -> Evaluation:
        point = at.point.copy()
        with np.errstate(all="ignore"):
            point[self.logged] = np.log(at.point[self.logged] - self._bound)
            return at._replace(point=point, gradient=at.gradient * self.slopes(at.point))

    def __call__(self, point: Point) -> Evaluation:
        found = self._plain(self.plain(point))
        if len(found.edges.limits):  # they are left to steps in the plain coordinates
            found = found._replace(value=-np.inf, edges=found.edges.only(np.zeros(0, int)))
        return self.of(found)._replace(point=np.where(self.logged, point, found.point))
