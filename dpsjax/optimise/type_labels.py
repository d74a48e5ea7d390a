"""Types have no natural order: relabelling them, and exchanging their roles."""

import itertools
from collections.abc import Sequence

import numpy as np

from dpsjax.model.declaration import Model
from dpsjax.optimise.space import Point, Space
from dpsjax.optimise.walls import TOUCHING, Walls


class TypeLabels:
    def __init__(self, model: Model, space: Space) -> None:
        self._space, self._count = space, model.types.count
        position = {name: at for at, name in enumerate(space.names)}
        by_type = [name for name, each in model.parameters.items() if each.by_type]
        self._own = [np.array([position[x] for x in model.labels(name)]) for name in by_type]
        self._shares = np.array([position[x] for x in model.types.parameter_names], dtype=int)

    def in_order(self, point: Point) -> Point:
        """The same maximum, with types in increasing order of the first parameter that differs.

        Where a fixed value, a bound or a constraint tells the types apart, the user's labels stand.
        """
        if self._count == 1:
            return point
        space, theta = self._space, self._space.theta(point)
        order = np.argsort(theta[self._own[0]], kind="stable").tolist()
        theta = self._with_shares_of(self._with_values_of(theta, order), order)
        ordered = space.point(theta)
        allowed = (space.theta(ordered) == theta)[~space.free].all()
        return ordered if allowed and space.allows(ordered) else point

    def exchanges(self, point: Point) -> list[Point]:
        """Starts in which two types that are adjacent in order trade their people."""
        space, theta, points = self._space, self._space.theta(point), []
        for a, b in itertools.pairwise(range(self._count)):
            order = [{a: b, b: a}.get(k, k) for k in range(self._count)]
            traded = space.point(self._with_values_of(theta, order))
            if not space.walls.allow(traded, TOUCHING):  # the same trade, under the other labels
                traded = space.point(self._with_shares_of(theta, order))
            points.append(space.within_bounds(traded))
        return points

    def alike(self, point: Point) -> Point:
        """With every type at the mean of the types, in each parameter that is free for all."""
        theta = self._space.theta(point)
        for positions in self._all_free():
            theta[positions] = theta[positions].mean()
        return self._space.point(theta)

    def ties(self) -> Walls:
        """Walls that keep those types alike."""
        unit = np.eye(len(self._space.names))[:, self._space.free] * self._space.scale
        pairs = [unit[a] - unit[b] for x in self._all_free() for a, b in itertools.pairwise(x)]
        return Walls.of(np.reshape(pairs, (-1, unit.shape[1])), np.zeros(len(pairs)), exact=True)

    def _all_free(self) -> list[np.ndarray]:
        return [positions for positions in self._own if self._space.free[positions].all()]

    def _with_shares_of(self, theta: np.ndarray, order: Sequence[int]) -> np.ndarray:
        changed, shares = theta.copy(), theta[self._shares].reshape(self._count - 1, -1)
        shares = np.vstack([np.zeros(shares.shape[1]), shares])[order]
        changed[self._shares] = (shares[1:] - shares[0]).ravel()
        return changed

    def _with_values_of(self, theta: np.ndarray, order: Sequence[int]) -> np.ndarray:
        changed = theta.copy()
        for positions in self._own:
            changed[positions] = theta[positions[order]]
        return changed
