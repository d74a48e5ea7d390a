"""A grown forest: its trees as flat arrays, and what they predict."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.special import erfcx, pdtr

from evaluation import InputError
from reduced_form.forest import growing
from reduced_form.forest.bins import binned, edges_of
from reduced_form.forest.growing import COUNTED_DEPTHS, LEAF, compiled

TREES_A_TASK, ROWS_A_TASK = 16, 2048
CACHED_BYTES = 1 << 22
OUT, FILLING, CHOOSING = 0, 1, 2


@dataclass(frozen=True)
class Settings:
    trees: int
    min_node_size: int
    columns_tried: int | None
    sample_share: float
    honest_share: float


@dataclass(frozen=True)
class Trees:
    """Trees come in pairs that share a subsample, from which predictions get their variance."""

    edges: list[np.ndarray]
    nodes: np.ndarray
    leaves: np.ndarray  # each arm's mean weight, and mean weighted outcome less `centre`
    starts: np.ndarray  # each tree's first node and leaf
    splits: np.ndarray  # by depth and column
    centre: float

    @property
    def importances(self) -> np.ndarray:
        """Each column's share of the splits at depths 1 to 4, with weights depth ** -2."""
        shares = self.splits / np.maximum(self.splits.sum(axis=1, keepdims=True), 1)
        return np.average(shares, axis=0, weights=np.arange(1.0, COUNTED_DEPTHS + 1) ** -2)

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
            bins = np.ascontiguousarray(binned(X[rows], self.edges).T)
            may = allowed(rows) if allowed else np.ones((1, len(bins)), dtype=bool)
            sums = np.zeros((len(bins), self.leaves.shape[1] + 2))
            _add_leaves(self.nodes, self.leaves, self.starts, bins, may, slopes[rows], sums)
            return sums

        # A block should pass through a tree often enough to repay fetching it into the cache.
        size = min(max(ROWS_A_TASK, len(self.nodes) // len(self.starts)), -(-len(X) // 4))
        return np.vstack(
            _in_threads(block, [slice(at, at + size) for at in range(0, len(X), size)], jobs)
        )


@compiled
def _add_leaves(
    nodes: np.ndarray,
    leaves: np.ndarray,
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
                right = bins[row, np.uint32(own[node, 0])] > own[node, 1]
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


class Grower:
    """Subsamples are of whole units. `arm` is 0 or 1 for an effect, and None for a regression."""

    def __init__(
        self, settings: Settings, unit: np.ndarray, seed: int | None, jobs: int | None
    ) -> None:
        self._settings, self._unit, self._jobs = settings, unit, jobs
        self._units = int(unit.max()) + 1
        if self._units < 2:
            raise InputError(
                "An honest forest needs at least two rows or clusters, and has 1 sample."
            )
        self._drawn = max(round(settings.sample_share * self._units), 2)
        self._choosing = int(
            np.clip(round(settings.honest_share * self._drawn), 1, self._drawn - 1)
        )
        pairs = -(-settings.trees // 2)
        self._seeds = (
            np.random.SeedSequence(seed).generate_state(3 * pairs, np.uint64).reshape(-1, 3)
        )

    def grow(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, arm: np.ndarray | None = None
    ) -> Trees:
        settings, edges = self._settings, [edges_of(values) for values in X.T]
        bins, widths = binned(X, edges), np.array([len(each) + 1 for each in edges])
        indicators = bins[widths <= 2].T.astype(np.uint8)
        indicators = np.pad(indicators, ((0, 0), (0, -indicators.shape[1] % 16))).copy(order="C")
        centre = float(np.median(y))
        outcome, weight = y - centre, weight / weight.mean()
        shares = [weight] if arm is None else [weight * ~arm, weight * arm]
        stats = np.column_stack([each for share in shares for each in (share, share * outcome)])
        tries = _tries(settings.columns_tried or int(np.ceil(np.sqrt(len(edges)) + 20)), len(edges))

        def some_trees(numbers: range) -> tuple[np.ndarray, np.ndarray, list[Any], np.ndarray]:
            nodes, leaves = np.empty((2 * len(y), 3), np.int32), np.empty_like(stats)
            splits, found = np.zeros((COUNTED_DEPTHS, len(edges)), np.int64), []
            for number in numbers:
                level, state = (
                    self._subsample(number // 2),
                    self._seeds[number // 2, [1 + number % 2]],
                )
                growing.promote(level, FILLING, self._drawn, self._choosing, state)
                role = level[self._unit]
                rows = [np.flatnonzero(role == x).astype(np.uint32) for x in (CHOOSING, FILLING)]
                data = bins, widths, indicators, outcome, stats, *rows
                if bins.nbytes > CACHED_BYTES:
                    data = _compacted(*data)
                sizes = growing.grow(
                    *data, settings.min_node_size, tries, state, nodes, leaves, splits
                )
                found.append((nodes[: sizes[0]].copy(), leaves[: sizes[1]].copy(), sizes))
            all_nodes, all_leaves, counts = zip(*found, strict=True)
            return np.vstack(all_nodes), np.vstack(all_leaves), list(counts), splits

        numbers, size = range(settings.trees), max(min(TREES_A_TASK, settings.trees // 32), 1)
        tasks = [numbers[at : at + size] for at in numbers[::size]]
        nodes, leaves, counts, splits = zip(
            *_in_threads(some_trees, tasks, self._jobs), strict=True
        )
        sizes = np.vstack(counts)
        starts = sizes.cumsum(axis=0) - sizes
        return Trees(
            edges, np.vstack(nodes), np.vstack(leaves), starts, np.sum(splits, axis=0), centre
        )

    def out_of_bag(self, trees: Trees, X: np.ndarray) -> np.ndarray:
        """For each training row, from the trees that never saw its unit."""
        absent = np.array([self._subsample(pair) == OUT for pair in range(len(self._seeds))])
        return trees.predict(X, self._jobs, lambda rows: absent.take(self._unit[rows], axis=1))

    def _subsample(self, pair: int) -> np.ndarray:
        level = np.zeros(self._units, np.uint8)
        growing.promote(level, OUT, self._units, self._drawn, self._seeds[pair, [0]])
        return level


def _compacted(
    bins: np.ndarray, widths: np.ndarray, *by_row_and_roles: np.ndarray
) -> tuple[Any, ...]:
    """A tree's own rows, with each role's side by side, so that fewer reads miss the cache."""
    *by_row, choosing, filling = by_row_and_roles
    own = np.concatenate([choosing, filling])
    roles = np.split(np.arange(len(own), dtype=np.uint32), [len(choosing)])
    return bins.take(own, axis=1), widths, *(each.take(own, axis=0) for each in by_row), *roles


def _tries(mean: int, width: int) -> np.ndarray:
    """Evenly spaced quantiles of a Poisson number of columns."""
    below = pdtr(np.arange(width), min(mean, width))
    return np.searchsorted(below, (np.arange(4096) + 0.5) / 4096).clip(1)


def _in_threads(
    function: Callable[[Any], Any], tasks: Iterable[Any], jobs: int | None
) -> list[Any]:
    return Parallel(jobs, require="sharedmem")(map(delayed(function), tasks))
