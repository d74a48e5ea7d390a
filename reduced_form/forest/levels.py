"""Splits a node by a factor's levels.

Among many levels some always look high by chance, and a split on their raw means would beat every
real column. So the means are first shrunk by how much the levels truly differ, which is estimated
from pairs of rows in the same level. A factor of pure noise then gains about what one column of
noise does. Only the choosing rows are read, so the tree stays honest.
"""

from typing import NamedTuple

import numpy as np

from reduced_form.forest.compiling import compiled, inlined
from reduced_form.forest.rare import HEAD_START, Clusters, is_rare, stands_out

CLEAR = 4.0  # in standard errors, how far from zero the levels' variance must be to be trusted
TOTAL, WEIGHT, PRODUCTS, PAIRS = range(4)
ROOM_A_ROW = 32  # for a tree's lists of levels, which take a few places for each choosing row


class Factors(NamedTuple):
    """A tree's factors, which are its last columns, and room to work on them."""

    cells: np.ndarray  # by factor and row, a number for the row's pair of level and cluster
    first_count: np.ndarray  # by factor, where its levels start in the counts of splits
    by_level: np.ndarray  # zero between uses, as are the next two
    by_cell: np.ndarray
    listed: np.ndarray
    present: np.ndarray  # by factor, the node's levels, in the order in which they are cut
    found: np.ndarray  # by factor, how many levels are left of the cut, and how many are present
    signals: np.ndarray  # by factor, the first `_signal` of the tree that was clear
    lists: np.ndarray  # for each split, a count and then the levels that go right, ascending

    @classmethod
    def of(cls, cells: np.ndarray, sizes: np.ndarray, choosing: int) -> "Factors":
        count, own = len(cells), sizes[-len(cells) :]
        return cls(
            cells,
            len(sizes) - count + own.cumsum() - own,
            np.zeros((own.max(), 4)),
            np.zeros((cells.max() + 1, 2)),
            np.zeros(own.max(), np.uint8),
            np.empty((count, own.max()), np.int64),
            np.empty((count, 2), np.int64),
            np.zeros(count),
            np.empty(ROOM_A_ROW * choosing + own.max(), np.uint16),
        )


@compiled
def _sum_levels(
    factors: Factors, factor: int, column: np.ndarray, rows: np.ndarray, targets: np.ndarray
) -> int:
    """Fills `by_level`, and counts the levels. Rows of one cluster make no pair: they are alike."""
    sums, by_cell, cells = factors.by_level, factors.by_cell, factors.cells[factor]
    present, count = factors.present[factor], 0
    for at in range(len(rows)):
        level, cell = column[rows[at]], cells[rows[at]]
        target, weight = targets[at, 0], targets[at, 1]
        if sums[level, WEIGHT] == 0 and weight > 0:
            present[count] = level
            count += 1
        sums[level, PRODUCTS] += 2 * target * (sums[level, TOTAL] - by_cell[cell, 0])
        sums[level, PAIRS] += 2 * weight * (sums[level, WEIGHT] - by_cell[cell, 1])
        sums[level, TOTAL] += target
        sums[level, WEIGHT] += weight
        by_cell[cell, 0] += target
        by_cell[cell, 1] += weight
    for row in rows:
        by_cell[cells[row], 0] = by_cell[cells[row], 1] = 0
    return count


@compiled
def _signal(sums: np.ndarray, present: np.ndarray, weight: float) -> tuple[float, bool]:
    """The variance between levels over that within them, and whether it is clearly above zero."""
    products = pairs = chance = squares = alone = 0.0
    for level in present:
        own = sums[level, WEIGHT]
        products += sums[level, PRODUCTS] / own
        pairs += sums[level, PAIRS] / own
        chance += 2 * sums[level, PAIRS] / own**2
        squares += sums[level, TOTAL] ** 2 - sums[level, PRODUCTS]
        alone += own**2 - sums[level, PAIRS]
    if products <= 0 or chance < 1e-9 or squares <= 0:  # there may be no pair but for rounding
        return 0.0, False
    between = products / pairs
    within = max(squares - between * alone, 1e-9 * squares) / weight
    return between / within, products > CLEAR * np.sqrt(chance) * squares / weight


@compiled
def _shrink(sums: np.ndarray, present: np.ndarray, weight: float, signal: float) -> float:
    """Replaces the totals by their posterior means. Returns a bound on any split's gain."""
    total = bound = 0.0
    for level in present:
        sums[level, TOTAL] *= signal / (signal + 1 / sums[level, WEIGHT])
        total += sums[level, TOTAL]
    for level in present:
        sums[level, TOTAL] -= total * sums[level, WEIGHT] / weight
        bound += sums[level, TOTAL] ** 2 / sums[level, WEIGHT]
    return bound / weight


@compiled
def best_levels(
    factors: Factors,
    factor: int,
    column: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    clusters: Clusters,
    weight: float,
    best: float,
    noise: float,
    bar: float,
) -> float:
    """The highest gain, if above `best`: of one level against the rest, or of a cut in order.

    The split is left in `present` and `found`. A column of noise gains `noise` on average.
    """
    count = _sum_levels(factors, factor, column, rows, targets)
    sums, present, cut = factors.by_level, factors.present[factor, :count], 0
    bar += 2 * np.log(count) * noise
    for at in range(count if count > 1 else 0):
        level = present[at]
        total, spread = sums[level, TOTAL], sums[level, WEIGHT] * (weight - sums[level, WEIGHT])
        rare = is_rare(sums[level, WEIGHT] / weight)
        favour = HEAD_START if rare else 1.0
        if total * total > max(best / favour, bar if rare else 0.0) * spread > 0 and (
            not rare or stands_out(column, level, level, rows, targets, clusters, bar)
        ):
            best, cut = favour * total * total / spread, 1
            present[at], present[0] = present[0], level
    signal, clear = _signal(sums, present, weight)
    if clear and factors.signals[factor] == 0:
        factors.signals[factor] = signal
    # Levels that a cut left together look alike for that reason, so the earlier estimate stands.
    signal, favour = max(signal, factors.signals[factor]), HEAD_START if clear else 1.0
    if count > 1 and signal > 0 and favour * _shrink(sums, present, weight, signal) > best:
        means = np.empty(count)
        for at in range(count):
            means[at] = sums[present[at], TOTAL] / sums[present[at], WEIGHT]
        ordered, left, left_weight, better = np.argsort(means), 0.0, 0.0, False
        for at in range(count):
            ordered[at] = present[ordered[at]]
        for at in range(count - 1):
            left += sums[ordered[at], TOTAL]
            left_weight += sums[ordered[at], WEIGHT]
            spread = left_weight * (weight - left_weight) / favour
            if left * left > best * spread > 0:
                best, cut, better = left * left / spread, at + 1, True
        for at in range(count if better else 0):
            present[at] = ordered[at]
    for level in present:
        for at in range(4):
            sums[level, at] = 0
    factors.found[factor, 0], factors.found[factor, 1] = cut, count
    return best


@compiled
def list_levels(factors: Factors, factor: int, start: int, draw: float) -> np.ndarray:
    """Writes one side's levels into `lists` at `start`, and returns them.

    Levels that the node never saw go the other way. Which way is drawn, so that over the forest
    they get the average of the levels.
    """
    cut, count = factors.found[factor, 0], factors.found[factor, 1]
    present = factors.present[factor]
    side = present[cut:count] if draw * count < cut else present[:cut]
    order, levels = np.argsort(side.astype(np.float64)), factors.lists[start + 1 :][: len(side)]
    factors.lists[start] = len(side)
    for at in range(len(side)):
        levels[at] = side[order[at]]
    return levels


@compiled
def part_levels(
    column: np.ndarray, levels: np.ndarray, listed: np.ndarray, rows: np.ndarray
) -> int:
    """Moves the rows of other levels than these to the front, and counts them."""
    for level in levels:
        listed[level] = 1
    left = 0
    for at in range(len(rows)):
        row = rows[at]
        rows[at], rows[left] = rows[left], row
        left += listed[column[row]] == 0
    for level in levels:
        listed[level] = 0
    return left


@inlined
def is_listed(lists: np.ndarray, start: int, level: int) -> bool:
    low, count = start + 1, np.int64(lists[start])
    while count > 1:
        half = count >> 1
        low, count = low + half * (lists[low + half] <= level), count - half
    return lists[low] == level
