"""Draws each tree's subsample, and grows a forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import pdtr

from evaluation import InputError, columns
from evaluation.privacy import FEWEST_PEOPLE
from reduced_form.forest import growing
from reduced_form.forest.bins import binned, edges_of
from reduced_form.forest.factors import by_given_column, factors_in, merged, other_columns
from reduced_form.forest.growing import COUNTED_DEPTHS
from reduced_form.forest.levels import Factors
from reduced_form.forest.trees import Trees, in_threads

TREES_A_TASK, CACHED_BYTES = 16, 1 << 22
OUT, FILLING, CHOOSING = 0, 1, 2


@dataclass(frozen=True)
class Settings:
    trees: int
    min_node_size: int
    min_leaf_size: int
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
        factors = factors_in(bins, widths)
        bins, others = merged(bins, factors), other_columns(len(edges), factors)
        widths = np.array([*widths[others], *(len(members) + 1 for members in factors)])
        cells = self._cells(bins[len(others) :])
        indicators = bins[widths <= 2].T.astype(np.uint8)
        indicators = np.pad(indicators, ((0, 0), (0, -indicators.shape[1] % 16))).copy(order="C")
        centre = _centre(y)
        outcome, weight = y - centre, weight / weight.mean()
        shares = [weight] if arm is None else [weight * ~arm, weight * arm]
        stats = np.column_stack([each for share in shares for each in (share, share * outcome)])
        cluster = self._unit[: 0 if self._units == len(y) else None].astype(np.uint32)
        tries = _tries(settings.columns_tried or int(np.ceil(np.sqrt(len(bins)) + 20)), len(bins))

        def some_trees(numbers: range) -> tuple[Any, ...]:
            nodes, leaves = np.empty((2 * len(y), 3), np.int32), np.empty_like(stats)
            splits, found = np.zeros((COUNTED_DEPTHS, len(edges) + len(factors))), []
            for number in numbers:
                state = self._seeds[number // 2, [1 + number % 2]]
                data = (
                    cells,
                    bins,
                    widths,
                    indicators,
                    outcome,
                    stats,
                    cluster,
                    *self._roles(number, state),
                )
                own_cells, *own = _compacted(*data) if bins.nbytes > CACHED_BYTES else data
                room = Factors.of(own_cells, widths, len(own[-2])) if factors else None
                least = settings.min_node_size, settings.min_leaf_size
                sizes = growing.grow(*own, *least, tries, state, nodes, leaves, splits, room)
                parts = nodes, leaves, room.lists if room else np.empty(0, np.uint16)
                found.append([*(x[:n].copy() for x, n in zip(parts, sizes, strict=True)), [sizes]])
            return *map(np.concatenate, zip(*found, strict=True)), splits

        numbers, size = range(settings.trees), max(min(TREES_A_TASK, settings.trees // 32), 1)
        tasks = [numbers[at : at + size] for at in numbers[::size]]
        *grown, splits = zip(*in_threads(some_trees, tasks, self._jobs), strict=True)
        nodes, leaves, lists, sizes = map(np.concatenate, grown)
        if not leaves.any():
            raise InputError(
                f"With {len(y):,} rows, no tree has the {settings.min_leaf_size} in an arm that a "
                "leaf needs. Give the forest more rows, or use the method `strata`."
            )
        counts = by_given_column(np.sum(splits, axis=0), len(edges), factors)
        starts = sizes.cumsum(axis=0) - sizes
        return Trees(edges, nodes, leaves, starts, counts, centre, factors, lists)

    def out_of_bag(self, trees: Trees, X: np.ndarray) -> np.ndarray:
        """For each training row, from the trees that never saw its unit."""
        absent = np.array([self._subsample(pair) == OUT for pair in range(len(self._seeds))])
        return trees.predict(X, self._jobs, lambda rows: absent.take(self._unit[rows], axis=1))

    def _cells(self, levels: np.ndarray) -> np.ndarray:
        """By factor and row, a number for the row's pair of level and unit."""
        found = np.empty(levels.shape, np.uint32)
        for cell, level in zip(found, levels, strict=True):
            cell[:] = columns.distinct_rows([level, self._unit], len(level))[0]
        return found

    def _roles(self, tree: int, state: np.ndarray) -> list[np.ndarray]:
        """The rows that choose the tree's splits, and those that fill its leaves."""
        level = self._subsample(tree // 2)
        growing.promote(level, FILLING, self._drawn, self._choosing, state)
        role = level[self._unit]
        return [np.flatnonzero(role == x).astype(np.uint32) for x in (CHOOSING, FILLING)]

    def _subsample(self, pair: int) -> np.ndarray:
        level = np.zeros(self._units, np.uint8)
        growing.promote(level, OUT, self._units, self._drawn, self._seeds[pair, [0]])
        return level


def _compacted(
    cells: np.ndarray, bins: np.ndarray, widths: np.ndarray, *by_row_and_roles: np.ndarray
) -> tuple[Any, ...]:
    """A tree's own rows, with each role's side by side, so that fewer reads miss the cache."""
    *by_row, choosing, filling = by_row_and_roles
    own = np.concatenate([choosing, filling])
    roles = np.split(np.arange(len(own), dtype=np.uint32), [len(choosing)])
    by_column = cells.take(own, axis=1), bins.take(own, axis=1)
    return *by_column, widths, *(x.take(own, axis=0) if len(x) else x for x in by_row), *roles


def _centre(y: np.ndarray) -> float:
    """A common median keeps sums of ties exact. A rare one would be somebody's own outcome."""
    median = np.median(y)
    return float(median if np.sum(y == median) >= FEWEST_PEOPLE else y.mean())


def _tries(mean: int, width: int) -> np.ndarray:
    """Evenly spaced quantiles of a Poisson number of columns."""
    below = pdtr(np.arange(width), min(mean, width))
    return np.searchsorted(below, (np.arange(4096) + 0.5) / 4096).clip(1)
