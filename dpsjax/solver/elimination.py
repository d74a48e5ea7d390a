"""Solves x - M x + x[0] = b, or its transpose, on the host, however slowly the chain mixes.

The first state and a few *hubs*, such as the states of a new engine, have dense columns. They form
a border, which a small dense system takes care of. The rest is often a narrow band. If it is not, it
is factored as a sparse matrix, or where that would fill memory, solved by preconditioned iterations.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, gcrotmk

from dpsjax.solver import factors
from dpsjax.solver.factors import Inverse, Method

MOST_HUBS = 32  # or as many as a state has edges
NARROW = 60  # rows of a band, or six for each edge
MOST_FILL = 500_000_000  # entries of the factors: about 6 GB
ROUND, MOST_ROUNDS = 20, 500  # iterations between restarts, and restarts
STALLED = 15  # rounds that do not halve the residual
STALE_STEPS = 10  # iterations with an earlier matrix's factors, at a third of the cost of new ones
EXACT = 1e-13  # a residual, as a share of the right side and the solution


class Plan(NamedTuple):
    """One way to solve: factors, and how many rounds of iterations they get if they are inexact."""

    method: Method
    order: Callable[[], np.ndarray]  # of the states off the border
    rounds: int = 0


class Chain:
    """What follows from the moves alone, whatever their probabilities."""

    def __init__(self, successors: np.ndarray) -> None:
        self.successors = successors
        edges, count = successors.shape
        arrivals = np.bincount(successors.ravel(), minlength=count)
        hubs = np.flatnonzero(arrivals > max(4 * edges, count**0.5))
        self.border = np.union1d(hubs if len(hubs) <= max(MOST_HUBS, edges) else hubs[:0], [0])
        self._inner = np.delete(np.arange(count), self.border)
        self.plans = self._plans()

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """I - M, from M's entries [edge, state]. Entries of a row may share a column."""
        edges, count = weights.shape
        entries = np.ones((count, edges + 1))
        np.negative(weights.T, out=entries[:, 1:])
        columns = np.column_stack([np.arange(count, dtype=np.int32), self.successors.T])
        begins = np.arange(0, entries.size + 1, edges + 1, dtype=np.int32)
        return sparse.csr_array((entries.ravel(), columns.ravel(), begins), (count, count))

    def _pattern(self) -> sparse.csr_array:
        return _among(self.matrix(-np.ones(self.successors.shape)), self._inner)

    def _plans(self) -> list[Plan]:
        """From the cheapest to the surest."""
        pattern, inner = self._pattern(), self._inner
        edges, count = self.successors.shape
        rows, narrow = factors.rows_of(pattern), max(NARROW, 6 * edges)
        if _band_height(pattern.indices - rows) <= narrow:
            return [Plan(factors.banded, lambda: inner)]
        order = reverse_cuthill_mckee(pattern + pattern.T, symmetric_mode=True)
        rank = np.argsort(order)
        rows, columns = rank[rows], rank[pattern.indices]
        if _band_height(columns - rows) <= narrow:
            return [Plan(factors.banded, functools.cache(lambda: inner[order]))]

        # About as many states as the band is wide cut the chain in two, and end as a dense block.
        reach = np.zeros(len(inner), dtype=np.int64)
        np.maximum.at(reach, np.maximum(rows, columns), abs(rows - columns))
        width = reach.mean()
        if min(100 * width, 2 * count) * width > MOST_FILL:
            methods = factors.sweeps, factors.incomplete
            return [Plan(method, lambda: inner, MOST_ROUNDS) for method in methods]
        ordered = functools.cache(lambda: inner[factors.order_for_little_fill(self._pattern())])
        # Iterating pays for as long as a Newton step's iterations cost less than its factors.
        rounds = min(int(width**3 / (count * (edges + 20)) / ROUND), MOST_ROUNDS)
        first = [Plan(factors.sweeps, lambda: inner, rounds)] if rounds > 2 else []
        return [*first, Plan(factors.complete, ordered)]


def _among(matrix: sparse.csr_array, states: np.ndarray) -> sparse.csr_array:
    return matrix[states][:, states]


def _band_height(offsets: np.ndarray) -> int:
    return int(2 * offsets.max() - offsets.min() + 1)


_analysing = threading.Lock()  # threads that start together need the same chain


def chain_of(successors: np.ndarray) -> Chain:
    """The last few are kept, since every likelihood of a search has the same."""
    with _analysing:
        return _chain_of(successors.astype(np.int32, copy=False).tobytes(), len(successors))


@functools.lru_cache(maxsize=2)
def _chain_of(successors: bytes, edges: int) -> Chain:
    return Chain(np.frombuffer(successors, np.int32).reshape(edges, -1))


class Systems:
    """Solves one system after another. Each may use the last one's plan and factors.

    Nothing is shared between two of these, so no result depends on the order of calls.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain, self._plans = chain, list(chain.plans)
        self._inverse: Inverse | None = None
        self._last: Any = None  # the weights of the last system

    def solve(
        self, weights: np.ndarray, right: np.ndarray, transpose: bool = False, within: float = 0
    ) -> np.ndarray:
        """The residual may be `within` a share of the right side. It is NaN if every plan fails."""
        if not right.any():
            return right
        matrix = self._chain.matrix(weights)
        system = functools.partial(_times, matrix, transpose)
        last, self._last = self._last, weights
        reusable = self._inverse and self._plans[0].method is factors.complete
        if reusable and abs(weights - last).sum(axis=0).mean() < SIMILAR:
            found = self._iterated(system, right, transpose, within, 1, STALE_STEPS)
            if found is not None:
                return found
        while self._plans and np.isfinite(right).all() and np.isfinite(weights).all():
            plan, self._inverse = self._plans[0], None  # old factors go before new ones come
            try:
                self._inverse = inverse = _bordered(matrix, self._chain.border, plan)
            except (MemoryError, RuntimeError, np.linalg.LinAlgError):  # too full, or singular
                del self._plans[0]
                continue
            if not plan.rounds:
                found = inverse(right, transpose)
                return found if within else found + inverse(right - system(found), transpose)
            found = self._iterated(system, right, transpose, within, plan.rounds, ROUND)
            if found is not None:
                return found
            del self._plans[0]
        return np.full(len(right), np.nan)

    def _iterated(
        self, system: Any, right: np.ndarray, transpose: bool, within: float, rounds: int, size: int
    ) -> np.ndarray | None:
        """By GMRES that keeps its best directions over restarts, lest it stall on slow ones."""
        inverse, shape, scale = self._inverse, (len(right), len(right)), np.linalg.norm(right)
        assert inverse
        operator = LinearOperator(shape, system, dtype=float)
        options: dict[str, Any] = {
            "M": LinearOperator(shape, lambda x: inverse(x, transpose), dtype=float),
            "m": size,
            "k": size // 2 if rounds > 1 else 0,
            "CU": [],
        }
        found, misses = np.zeros(len(right)), [math.inf] * STALLED
        enough = max(within, EXACT)
        for _ in range(rounds):
            found = gcrotmk(operator, right / scale, found, rtol=enough / 2, maxiter=1, **options)[0]
            misses.append(float(np.linalg.norm(right / scale - system(found))))
            enough = max(within, EXACT * (1 + float(np.linalg.norm(found))))
            if misses[-1] <= enough:
                return scale * found
            if not misses[-1] < misses[-1 - STALLED] / 2:
                break
        return None


SIMILAR = 0.02


def _times(matrix: sparse.csr_array, transpose: bool, x: np.ndarray) -> np.ndarray:
    if not transpose:
        return matrix @ x + x[0]
    found = matrix.T @ x
    found[0] += x.sum()
    return found


def _bordered(matrix: sparse.csr_array, border: np.ndarray, plan: Plan) -> Inverse:
    """Of the matrix with 1 added to its first column, by the border's Schur complement."""
    inner = plan.order()
    inverse = plan.method(_among(matrix, inner))
    columns = matrix[:, border].toarray()
    columns[:, 0] += 1
    rows = matrix[border][:, inner]
    reached = inverse(columns[inner], False)
    corner = np.linalg.inv(columns[border] - rows @ reached)

    def whole(right: np.ndarray, transpose: bool) -> np.ndarray:
        found, own = np.empty_like(right), right[inner]
        if transpose:
            found[border] = ends = corner.T @ (right[border] - own @ reached)
            found[inner] = inverse(own - rows.T @ ends, True)
        else:
            own = inverse(own, False)
            found[border] = ends = corner @ (right[border] - rows @ own)
            found[inner] = own - reached @ ends
        return found

    return whole
