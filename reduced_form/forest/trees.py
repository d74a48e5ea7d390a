"""A grown forest: its trees as flat arrays, and what they predict."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy.special import erfcx

from evaluation import InputError
from evaluation.cores import cores, spare
from reduced_form.forest.bins import binned
from reduced_form.forest.compiling import compiled
from reduced_form.forest.factors import merged, other_columns
from reduced_form.forest.growing import COUNTED_DEPTHS, LEAF
from reduced_form.forest.levels import is_listed

ROWS_A_TASK = 2048


@dataclass(frozen=True)
class Trees:
    """Trees come in pairs that share a subsample, from which predictions get their variance."""

    edges: list[np.ndarray]
    nodes: np.ndarray
    leaves: np.ndarray  # each arm's mean weight, and mean weighted outcome less `centre`
    starts: np.ndarray  # each tree's first node, leaf and list
    splits: np.ndarray  # by depth and column
    centre: float
    factors: list[np.ndarray] = field(default_factory=list)  # each one's columns
    lists: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint16))  # of their levels

    @property
    def importances(self) -> np.ndarray:
        """Each column's share of the splits at depths 1 to 4, with weights depth ** -2."""
        shares = self.splits / np.maximum(self.splits.sum(axis=1, keepdims=True), 1)
        return np.average(shares, axis=0, weights=np.arange(1.0, COUNTED_DEPTHS + 1) ** -2)

    def checked(self) -> Self:
        """For trees from a file: the compiled code follows their indices without looking."""
        if not (self._well_shaped() and self._paths_stay_inside()):
            raise InputError("The forest's trees are damaged.")
        return self

    def _well_shaped(self) -> bool:
        arrays = self.nodes, self.leaves, self.starts, self.lists
        return (
            [(x.dtype.kind, x.ndim) for x in arrays] == [("i", 2), ("f", 2), ("i", 2), ("u", 1)]
            and self.nodes.shape[1] == 3
            and self.leaves.shape[1] in (2, 4)
            and self.starts.shape[1] >= (3 if self.factors else 2)
            and len(self.starts) > 0
            and 0 <= self.starts.min() <= self.starts.max() < 2**48
        )

    def _paths_stay_inside(self) -> bool:
        width = len(other_columns(len(self.edges), self.factors)) + len(self.factors)
        ends = [*self.starts[1:, 0], len(self.nodes)]
        for starts, end in zip(self.starts.astype(np.int64), ends, strict=True):
            column, cut, link = self.nodes[starts[0] : end].astype(np.int64).T
            asks, size = column != LEAF, len(column)
            if not (
                size
                and _within(column[asks], 0, width)
                and _within(link[asks], np.flatnonzero(asks) + 1, size)
                and _within(link[~asks], 0, len(self.leaves) - starts[1])
            ):
                return False
            if self.factors:
                at = starts[2] + ~cut[asks & (cut < 0)]
                room = len(self.lists) - at
                if not (_within(at, 0, len(self.lists) - 1) and _within(self.lists[at], 0, room)):
                    return False
        return True

    def predict(
        self,
        X: np.ndarray,
        jobs: int | None = -1,
        allowed: Callable[[slice], np.ndarray] | None = None,
    ) -> np.ndarray:
        """With two arms, the second's mean less the first's. `allowed` picks pairs for rows."""
        means = self._means(X, jobs, allowed)[1]
        return means[:, 1] - means[:, 0] if means.shape[1] == 2 else means[:, 0] + self.centre

    def variance(self, X: np.ndarray, jobs: int | None = -1) -> np.ndarray:
        """The spread between pairs, less what the spread within them explains."""
        weights, means = self._means(X, jobs, None)
        pairs = len(self.starts) // 2
        if pairs < 2:
            raise InputError("The variance of a prediction needs at least four trees.")
        scale = np.array([1, -1])[: means.shape[1]] / weights
        slopes = np.stack([-means * scale, scale], axis=-1).reshape(len(X), -1)
        between, within = self._sums(X, jobs, None, slopes)[:, -2:].T / pairs
        # The difference is noisy and may be negative: take its posterior mean under a flat prior
        # on positive values.
        noise = np.maximum(np.maximum(between, within) * np.sqrt(2 / pairs), 1e-300)
        ratio = (between - within) / noise
        return noise * (ratio + np.sqrt(2 / np.pi) / erfcx(-ratio / np.sqrt(2)))

    def _means(
        self, X: np.ndarray, jobs: int | None, allowed: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        sums = self._sums(X, jobs, allowed, np.empty((len(X), 0)))[:, :-2]
        with np.errstate(invalid="ignore"):  # no tree may speak, so there is no prediction
            return sums[:, ::2] / len(self.starts), sums[:, 1::2] / sums[:, ::2]

    def _sums(
        self, X: np.ndarray, jobs: int | None, allowed: Any, slopes: np.ndarray
    ) -> np.ndarray:
        def block(rows: slice) -> np.ndarray:
            bins = np.ascontiguousarray(merged(binned(X[rows], self.edges), self.factors).T)
            may = allowed(rows) if allowed else np.ones((1, len(bins)), dtype=bool)
            sums = np.zeros((len(bins), self.leaves.shape[1] + 2))
            lists = self.lists if self.factors else None
            _add_leaves(self.nodes, self.leaves, lists, self.starts, bins, may, slopes[rows], sums)
            return sums

        # A block should pass through a tree often enough to repay fetching it into the cache.
        size = min(max(ROWS_A_TASK, len(self.nodes) // len(self.starts)), -(-len(X) // 4))
        return np.vstack(
            in_threads(block, [slice(at, at + size) for at in range(0, len(X), size)], jobs)
        )


def _within(values: np.ndarray, low: Any, end: Any) -> bool:
    return bool(np.all((low <= values) & (values < end)))


@compiled
def _add_leaves(
    nodes: np.ndarray,
    leaves: np.ndarray,
    lists: np.ndarray | None,
    starts: np.ndarray,
    bins: np.ndarray,
    allowed: np.ndarray,
    slopes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums each row's leaves. Given `slopes`, also the squares of pairs' sums and differences."""
    width, earlier = leaves.shape[1], np.empty(len(bins))
    for tree in range(len(starts)):
        own, may = nodes[starts[tree, 0] :], allowed[min(tree // 2, len(allowed) - 1)]
        for row in range(len(bins)):
            if not may[row]:
                continue
            node = np.uint32(0)
            while own[node, 0] != LEAF:
                value, cut = bins[row, np.uint32(own[node, 0])], own[node, 1]
                right = value > cut
                if lists is not None and cut < 0:
                    right = is_listed(lists, starts[tree, 2] + ~cut, value)
                node = np.uint32(own[node, 2] if right else node + 1)
            leaf, influence = starts[tree, 1] + own[node, 2], 0.0
            for at in range(width):
                sums[row, at] += leaves[leaf, at]
            for at in range(slopes.shape[1]):
                influence += slopes[row, at] * leaves[leaf, at]
            if slopes.shape[1] and tree % 2:
                sums[row, width] += (earlier[row] + influence) ** 2 / 4
                sums[row, width + 1] += (earlier[row] - influence) ** 2 / 4
            earlier[row] = influence


def in_threads(function: Callable[[Any], Any], tasks: Iterable[Any], jobs: int | None) -> list[Any]:
    others = spare.take(effective_n_jobs(jobs) - 1, cores())
    try:
        return Parallel(1 + others, require="sharedmem")(map(delayed(function), tasks))
    finally:
        spare.give_back(others)
