"""Solves x - M x + x[0] = b, or its transpose, on the host, however slowly the chain mixes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.linalg import norm
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gcrotmk

from dpsjax.solver import factors
from dpsjax.solver.elimination import Chain, Order, Plan
from dpsjax.solver.factors import Inverse

EXACT = 1e-14  # a residual, as a share of the right side and the solution
ROUND = 20  # iterations between restarts
STALLED = 15  # rounds that do not halve the residual
SIMILAR = 0.02  # the mean change in a state's probabilities, below which old factors are tried
STALE_STEPS = 10  # iterations with old sparse factors, at about a third of the cost of new ones


class Systems:
    """Solves one system after another. Each may use the last one's plan and factors.

    Nothing is shared between two of these, so no result depends on the order of calls.
    """

    def __init__(self, chain: Chain) -> None:
        self._plans = list(chain.plans)
        self._inverse: Inverse | None = None
        self._last: Any = None  # the weights of the last system

    def solve(
        self, weights: np.ndarray, right: np.ndarray, transpose: bool = False, within: float = 0
    ) -> np.ndarray:
        """`weights` are M's [edge, state]. The residual may be `within` a share of the right side.

        The solution is NaN if every plan fails.
        """
        size = abs(right).max()
        if size == 0:
            return right
        last, self._last = self._last, weights
        if last is None or abs(weights - last).mean() * len(weights) > SIMILAR:
            self._inverse = None
        while self._plans and np.isfinite(size + weights.sum()):
            order = self._plans[0].order()
            system = _System(order, order.matrix(weights), right[order.states] / size, transpose)
            found = self._by(self._plans[0], system, within)
            if found is not None:
                return size * found[order.rank]
            del self._plans[0]
        return np.full(len(right), np.nan)

    def _by(self, plan: Plan, system: "_System", within: float) -> np.ndarray | None:
        if self._inverse:
            steps = STALE_STEPS if plan.method is factors.complete else 0
            if (found := system.iterated(self._inverse, within, steps)) is not None:
                return found
        self._inverse = None  # old factors go before new ones come
        try:
            inverse = system.factored(plan.method)
        except (MemoryError, RuntimeError, np.linalg.LinAlgError):  # too full, or singular
            return None
        if plan.steps:
            return system.iterated(inverse, within, plan.steps)
        self._inverse = inverse
        return system.refined(inverse, within)


@dataclass(frozen=True)
class _System:
    """In an order whose border begins with the first state."""

    order: Order
    matrix: sparse.csr_array  # I - M
    right: np.ndarray
    transpose: bool

    def times(self, x: np.ndarray) -> np.ndarray:
        if not self.transpose:
            return self.matrix @ x + x[self.order.inner]
        found = self.matrix.T @ x
        found[self.order.inner] += x.sum()
        return found

    def factored(self, method: factors.Method) -> Inverse:
        """The method takes the states off the border, and their Schur complement is dense."""
        inner = self.order.inner
        square, columns = self.order.split(self.matrix)
        columns[:, 0] += 1
        inverse = method(square)
        reached, bottom = inverse(columns, False), self.matrix[inner:]
        rows, corner = bottom[:, :inner], bottom[:, inner:].toarray()
        corner[:, 0] += 1
        corner = np.linalg.inv(corner - rows @ reached)

        def whole(right: np.ndarray, transpose: bool) -> np.ndarray:
            own, border = right[:inner], right[inner:]
            if transpose:
                border = corner.T @ (border - own @ reached)
                return np.append(inverse(own - rows.T @ border, True), border)
            own = inverse(own, False)
            border = corner @ (border - rows @ own)
            return np.append(own - reached.dot(border), border)

        return whole

    def refined(self, inverse: Inverse, within: float) -> np.ndarray:
        """Where the border is seldom reached, even exact factors lose a few digits."""
        found = inverse(self.right, self.transpose)
        residual = self.right - self.times(found)
        if norm(residual) <= self._allowed(found, within):
            return found
        return found + inverse(residual, self.transpose)

    def iterated(self, inverse: Inverse, within: float, steps: int) -> np.ndarray | None:
        """By GMRES that keeps its best directions over restarts, lest it stall on slow ones."""
        shape, size = self.matrix.shape, min(steps, ROUND)
        operator = LinearOperator(shape, self.times, dtype=float)
        options: dict[str, Any] = {
            "M": LinearOperator(shape, lambda x: inverse(x, self.transpose), dtype=float),
            "m": size,
            "k": size // 2 if steps > size else 0,
            "CU": [],
            "rtol": 0,
            "maxiter": 1,
        }
        found, misses = inverse(self.right, self.transpose), [math.inf] * STALLED
        while True:
            miss, allowed = norm(self.right - self.times(found)), self._allowed(found, within)
            rounding = misses[-1] / 2 < miss <= 1000 * self._allowed(found, 0)
            if miss <= allowed or rounding:
                return found
            if steps <= 0 or not miss < misses[-STALLED] / 2:
                return None
            found = gcrotmk(operator, self.right, found, atol=allowed / 2, **options)[0]
            misses, steps = [*misses, float(miss)], steps - size

    def _allowed(self, found: np.ndarray, within: float) -> float:
        size = norm(self.right)
        return float(max(within * size, EXACT * (size + norm(found))))
