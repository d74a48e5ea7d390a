"""Draws each tree's subsample, and grows a forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import pdtr

from evaluation import InputError
from reduced_form.forest import growing
from reduced_form.forest.bins import binned, edges_of
from reduced_form.forest.growing import COUNTED_DEPTHS
from reduced_form.forest.trees import Trees, in_threads

TREES_A_TASK, CACHED_BYTES = 16, 1 << 22
OUT, FILLING, CHOOSING = 0, 1, 2


@dataclass(frozen=True)
class Settings:
    trees: int
    min_node_size: int
    columns_tried: int | None
    sample_share: float
    honest_share: float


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
        nodes, leaves, counts, splits = zip(*in_threads(some_trees, tasks, self._jobs), strict=True)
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
