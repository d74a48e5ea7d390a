"""In what order, and by what method, to eliminate a chain's states. It depends on the moves alone.

The first state and a few *hubs*, such as the states of a new engine, have dense columns. They form
a *border*, which comes last. The rest is often a narrow band. If it is not, it is factored as a
sparse matrix, or where that would cost too much, only approximately.
"""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from dpsjax.solver import factors

MOST_HUBS = 32  # or as many as a state has edges
NARROW = 60  # rows of a band, or six for each edge
MOST_FILL = 500_000_000  # entries of the factors: about 6 GB
FEWEST_STEPS, SWEEPS, MOST_STEPS = 60, 200, 10_000  # of iterations with approximate factors


class Order:
    """The states off the border, and then those on it."""

    def __init__(self, successors: np.ndarray, inner: np.ndarray, border: np.ndarray) -> None:
        self.states, self.inner = np.append(inner, border), len(inner)
        self.rank = np.empty(len(self.states), np.int32)
        self.rank[self.states] = np.arange(len(self.states))
        self._columns = self.rank[np.column_stack([self.states, successors.T[self.states]])]
        self._to_border = np.nonzero(self._columns[: self.inner] >= self.inner)

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """I - M in this order, from M's entries [edge, state]. Entries may share a place."""
        entries = np.ones(self._columns.shape)
        np.negative(weights.take(self.states, axis=1).T, out=entries[:, 1:])
        return _square(entries, self._columns)

    def split(self, matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
        """Its rows off the border: their square part, and their part in the border's columns."""
        entries = matrix.data.reshape(self._columns.shape)[: self.inner].copy()
        columns, at = self._columns[: self.inner].copy(), self._to_border
        shape = self.inner, len(self.states) - self.inner
        dense = sparse.coo_array((entries[at], (at[0], columns[at] - self.inner)), shape)
        entries[at], columns[at] = 0, at[0]
        return _square(entries, columns), dense.toarray("F")


def _square(entries: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    count, width = entries.shape
    begins = np.arange(0, entries.size + 1, width, dtype=np.int32)
    return sparse.csr_array((entries.ravel(), columns.ravel(), begins), (count, count))


class Plan(NamedTuple):
    method: factors.Method
    order: Callable[[], Order]  # found when it is first needed
    steps: int = 0  # the most iterations, if the factors are approximate


class Chain:
    """Its `plans` run from the cheapest to the surest."""

    def __init__(self, successors: np.ndarray) -> None:
        self.successors = successors
        edges, count = successors.shape
        arrivals = np.bincount(successors.ravel(), minlength=count)
        hubs = np.flatnonzero(arrivals > max(4 * edges, count**0.5))
        self._border = np.union1d(hubs if len(hubs) <= max(MOST_HUBS, edges) else hubs[:0], [0])
        self._inner = np.delete(np.arange(count), self._border)
        self.band, self.plans = self._planned()

    def _planned(self) -> tuple[int, list[Plan]]:
        """With the rows that the narrowest band found would need."""
        as_given, pattern = functools.cache(self._order), self._pattern()
        edges, count = self.successors.shape
        rows, narrow = factors.rows_of(pattern), max(NARROW, 6 * edges)
        if (band := _band(pattern.indices - rows)) <= narrow:
            return band, [Plan(factors.banded, as_given)]
        order = reverse_cuthill_mckee(pattern + pattern.T, symmetric_mode=True)
        rank = np.argsort(order).astype(np.int32)
        rows, columns = rank[rows], rank[pattern.indices]
        if (band := _band(columns - rows)) <= narrow:
            return band, [Plan(factors.banded, functools.cache(lambda: self._order(order)))]

        # About as many states as the band is wide cut the chain in two, and end as a dense block.
        reach = np.zeros(len(rank), dtype=np.int32)
        np.maximum.at(reach, np.maximum(rows, columns), abs(rows - columns))
        width = reach.mean()
        if min(100 * width, 2 * count) * width > MOST_FILL:
            steps, last = MOST_STEPS, Plan(factors.sweeps, as_given, MOST_STEPS)
        else:  # iterating is worth a try for as long as it costs well under the exact factors
            steps = min(int(width**3 / (count * (edges + 20))), MOST_STEPS)
            last = Plan(factors.complete, functools.cache(self._for_little_fill))
        trials = [
            Plan(factors.sweeps, as_given, min(steps, SWEEPS)),
            Plan(factors.incomplete, as_given, steps),
        ]
        return band, [*trials, last] if steps >= FEWEST_STEPS else [last]

    def _order(self, among_inner: np.ndarray | slice = slice(None)) -> Order:
        return Order(self.successors, self._inner[among_inner], self._border)

    def _pattern(self) -> sparse.csr_array:
        """Of the states off the border."""
        order = self._order()
        return order.split(order.matrix(np.broadcast_to(-1.0, self.successors.shape)))[0]

    def _for_little_fill(self) -> Order:
        return self._order(factors.order_for_little_fill(self._pattern()))


def _band(offsets: np.ndarray) -> int:
    return int(2 * offsets.max() - offsets.min() + 1)


_planning = threading.Lock()  # threads that start together need the same chain


def chain_of(successors: np.ndarray) -> Chain:
    """The last few are kept, since every likelihood of a search has the same."""
    with _planning:
        return _chain_of(successors.astype(np.int32, copy=False).tobytes(), len(successors))


@functools.lru_cache(maxsize=2)
def _chain_of(successors: bytes, edges: int) -> Chain:
    return Chain(np.frombuffer(successors, np.int32).reshape(edges, -1))
