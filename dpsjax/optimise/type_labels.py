"""Types have no natural order: relabelling them, and exchanging their roles."""

import itertools
from collections.abc import Sequence

import numpy as np

from dpsjax.model.declaration import Model
from dpsjax.optimise.space import Point, Space


class TypeLabels:
    def __init__(self, model: Model, space: Space) -> None:
        self._space, self._count = space, model.types.count
        position = {name: at for at, name in enumerate(space.names)}
        by_type = [name for name, each in model.parameters.items() if each.by_type]
        self._own = [np.array([position[x] for x in model.labels(name)]) for name in by_type]
        self._shares = np.array([position[x] for x in model.types.parameter_names], dtype=int)

    def in_order(self, point: Point) -> Point:
        """The same maximum, with types in increasing order of the first parameter that differs.

        Where a fixed value or a bound tells the types apart, the user's labels stand.
        """
        if self._count == 1:
            return point
        space, theta = self._space, self._space.theta(point)
        order = np.argsort(theta[self._own[0]], kind="stable")
        theta = self._with_values_of(theta, order.tolist())
        shares = theta[self._shares].reshape(self._count - 1, -1)
        shares = np.vstack([np.zeros(shares.shape[1]), shares])[order]
        theta[self._shares] = (shares[1:] - shares[0]).ravel()
        ordered = space.point(theta)
        allowed = (space.theta(ordered) == theta)[~space.free].all()
        return ordered if allowed and (space.within_bounds(ordered) == ordered).all() else point

    def exchanges(self, point: Point) -> list[Point]:
        """Starts in which two types that are adjacent in order trade their people."""
        space, orders = self._space, []
        for a, b in itertools.pairwise(range(self._count)):
            orders.append([{a: b, b: a}.get(k, k) for k in range(self._count)])
        thetas = (self._with_values_of(space.theta(point), order) for order in orders)
        return [space.within_bounds(space.point(theta)) for theta in thetas]

    def _with_values_of(self, theta: np.ndarray, order: Sequence[int]) -> np.ndarray:
        changed = theta.copy()
        for positions in self._own:
            changed[positions] = theta[positions[order]]
        return changed
