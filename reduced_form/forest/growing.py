"""Grows one honest tree. Compiled by numba, and free of Python's lock.

Rows belong to one arm, for a regression, or to two, for a treatment effect. Nodes are numbered
depth first, so a left child follows its parent.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit
from numba.extending import intrinsic as typed_intrinsic

LEAF = -1
SMALLEST_CHILD = 0.05  # as a share of its parent
COUNTED_DEPTHS = 4  # for importance
CLEARLY = 1 + 1e-9  # a tie goes to the column tried first, whatever the rounding
SLOTS = 64
NO_BETTER, CONSTANT = -1, -2

compiled: Any = njit(nogil=True, cache=True, error_model="numpy")
inlined: Any = njit(inline="always", error_model="numpy")
intrinsic: Any = typed_intrinsic
U = np.uint64


@intrinsic
def _lowest_bit(typing_context: Any, word: Any) -> Any:
    """The processor's own count of trailing zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return word(word), generate


@compiled
def _below(state: np.ndarray, count: int) -> int:
    """A random integer, by SplitMix64. The state is a tree's own, so threads change nothing."""
    state[0] += U(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ (state[0] >> U(30))) * U(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> U(27))) * U(0x94D049BB133111EB)
    return int(np.int64(((mixed >> U(32)) * U(count)) >> U(32)))


@compiled
def promote(level: np.ndarray, among: int, count: int, wanted: int, state: np.ndarray) -> None:
    """Raises `wanted` of the `count` units at level `among` by one, without replacement."""
    for unit in range(len(level)):
        if level[unit] == among:
            drawn = _below(state, count) < wanted
            level[unit] += drawn
            wanted, count = wanted - drawn, count - 1


@compiled
def _targets(
    rows: np.ndarray, stats: np.ndarray, outcome: np.ndarray, least: int, out: np.ndarray
) -> bool:
    """What a split should separate: each row's weighted residual, signed by arm, and its weight."""
    arms, varies = stats.shape[1] // 2, False
    for at in range(len(rows)):
        out[at, 0] = out[at, 1] = 0
    for arm in range(arms):
        weight = total = 0.0
        count, low, high = 0, np.inf, -np.inf
        for row in rows:
            if stats[row, 2 * arm] > 0:
                weight, total = weight + stats[row, 2 * arm], total + stats[row, 2 * arm + 1]
                count, low, high = count + 1, min(low, outcome[row]), max(high, outcome[row])
        if count < least:
            return False
        varies |= low < high
        mean, factor = total / weight, (1 - 2 * arm) / weight
        for at in range(len(rows)):
            own = stats[rows[at], 2 * arm]
            out[at, 0] += own * (outcome[rows[at]] - mean) * factor
            out[at, 1] += own
    return varies


@inlined
def _best_cut(
    column: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    weight: float,
    smallest: int,
    best: float,
    histogram: np.ndarray,
    low: int,
    shift: int,
) -> tuple[float, int]:
    """The highest gain above `best`, and the last bin on its left; or NO_BETTER, or CONSTANT.

    The histogram's 64 slots start at bin `low`, and hold 2 ** shift bins each. One word marks the
    occupied ones, so a small node visits few.
    """
    occupied = U(0)
    for at in range(len(rows)):
        offset: Any = np.int64(column[rows[at]]) - low
        slot = U(min(max(offset, 0) >> shift, SLOTS - 1))
        histogram[slot, 0] += targets[at, 0]
        histogram[slot, 1] += targets[at, 1]
        histogram[slot, 2] += 1
        occupied |= U(1) << slot
    cut = NO_BETTER if occupied & (occupied - U(1)) else CONSTANT
    previous, left, left_weight, count = U(0), 0.0, 0.0, 0.0
    while occupied:
        slot = _lowest_bit(occupied)
        occupied &= occupied - U(1)
        # The targets sum to zero, so the gain is their left sum squared over this.
        spread = left_weight * (weight - left_weight)
        if left * left > best * spread and smallest <= count <= len(rows) - smallest:
            best = left * left / spread * CLEARLY
            cut = low + (int(np.int64((previous + slot + U(1)) >> U(1))) << shift) - 1
        left, left_weight = left + histogram[slot, 0], left_weight + histogram[slot, 1]
        count, previous = count + histogram[slot, 2], slot
        histogram[slot, 0] = histogram[slot, 1] = histogram[slot, 2] = 0
    return best, cut


@inlined
def _window(column: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    """The `low` and `shift` at which the histogram spans these rows."""
    low, high = 1 << 16, 0
    for at in range(len(rows)):
        low, high = min(low, column[rows[at]]), max(high, column[rows[at]])
    shift = 0
    for power in range(5):
        shift += high - low >= SLOTS << power
    return low, shift


@compiled
def _sum_indicators(
    indicators: np.ndarray, rows: np.ndarray, targets: np.ndarray, out: np.ndarray
) -> None:
    """Each 0/1 column's sums of the targets, weights and rows. All at once, it is vectorised."""
    totals, weights, counts = out[0], out[1], out[2]
    for column in range(len(totals)):
        totals[column] = weights[column] = counts[column] = 0
    for at in range(len(rows)):
        row, target, weight = rows[at], targets[at, 0], targets[at, 1]
        for column in range(len(totals)):
            flag = np.float64(indicators[row, column])
            totals[column] += flag * target
            weights[column] += flag * weight
            counts[column] += flag


@compiled
def _part(column: np.ndarray, cut: int, rows: np.ndarray) -> int:
    """Moves the rows at or below the cut to the front, and counts them."""
    left = 0
    for at in range(len(rows)):
        row = rows[at]
        rows[at], rows[left] = rows[left], row
        left += column[row] <= cut
    return left


@compiled
def _alike(stats: np.ndarray, rows: np.ndarray) -> bool:
    for row in rows:
        for at in range(stats.shape[1]):
            if stats[row, at] != stats[rows[0], at]:
                return False
    return True


@compiled
def grow(
    bins: np.ndarray,
    sizes: np.ndarray,
    indicators: np.ndarray,
    outcome: np.ndarray,
    stats: np.ndarray,
    choosing: np.ndarray,
    filling: np.ndarray,
    min_node_size: int,
    tries: np.ndarray,
    state: np.ndarray,
    nodes: np.ndarray,
    leaves: np.ndarray,
    splits: np.ndarray,
) -> tuple[int, int]:
    """Fills `nodes` (column, cut, right child or leaf) and `leaves`, and counts both.

    `sizes` count each column's bins, and `indicators` repeats those of two by row.
    `stats` has each row's weight and weighted outcome in each arm. The `choosing` rows pick the
    splits, and the `filling` rows give the leaves. `tries` are equally likely numbers of columns.
    """
    width = len(bins)
    targets, histogram = np.empty((len(choosing), 2)), np.empty((SLOTS, 4))
    order = np.empty(width, np.uint32)
    constant_from = np.empty(
        width, np.int64
    )  # the step of the path at which a column stopped varying
    waiting = np.empty((len(filling) + 1, 7), np.int64)
    for at in range(SLOTS):
        histogram[at, 0] = histogram[at, 1] = histogram[at, 2] = 0
    sums, place, placed = np.empty((3, indicators.shape[1])), np.empty(width, np.uint32), 0
    for at in range(width):
        order[at], constant_from[at], place[at] = at, 1 << 62, placed
        placed += sizes[at] <= 2
    least = 1 if stats.shape[1] == 2 else min_node_size
    start, end, first, last, depth, step = 0, len(choosing), 0, len(filling), 0, 0
    node = leaf = pending = 0
    while True:
        rows, fillers = choosing[start:end], filling[first:last]
        chosen, cut, coarse = LEAF, 0, False
        # Where the filling rows are alike, no split could change a prediction.
        matters = len(fillers) > 1 and (depth < COUNTED_DEPTHS or not _alike(stats, fillers))
        if matters and len(rows) > min_node_size and _targets(rows, stats, outcome, least, targets):
            best = weight = 0.0
            for at in range(len(rows)):
                best, weight = best + targets[at, 0] ** 2, weight + targets[at, 1]
            best *= 1e-18 / weight**2  # a gain that is only rounding is none
            _sum_indicators(indicators, rows, targets, sums)
            smallest = max(int(np.ceil(SMALLEST_CHILD * len(rows))), 1)
            for at in range(tries[_below(state, len(tries))]):
                swap = at + _below(state, width - at)
                tried, order[swap] = order[swap], order[at]
                order[at] = tried
                if constant_from[tried] < step:
                    continue
                low, shift, found = 0, 0, NO_BETTER
                if sizes[tried] <= 2:
                    own = place[tried]
                    right, spread = sums[0, own], sums[1, own] * (weight - sums[1, own])
                    if (
                        right * right > best * spread
                        and smallest <= sums[2, own] <= len(rows) - smallest
                    ):
                        best, found = right * right / spread * CLEARLY, 0
                else:
                    column = bins[tried]
                    if sizes[tried] > SLOTS:
                        low, shift = _window(column, rows)
                    best, found = _best_cut(
                        column, rows, targets, weight, smallest, best, histogram, low, shift
                    )
                if found >= 0:
                    chosen, cut, coarse = tried, found, shift > 0
                elif found == CONSTANT:
                    constant_from[tried] = step
            if coarse:  # the winner's cut is placed to the bin
                column, low = bins[chosen], cut + 1 - SLOTS // 2
                found = _best_cut(column, rows, targets, weight, smallest, best, histogram, low, 0)[
                    1
                ]
                cut = found if found >= 0 else cut
        if chosen != LEAF:
            middle = start + _part(bins[chosen], cut, rows)
            border = first + _part(bins[chosen], cut, fillers)
            step += 1
            if border == first:  # a split with an empty child gives way to its other child
                start = middle
                continue
            if border < last:
                nodes[node, 0], nodes[node, 1] = chosen, cut
                for at, value in enumerate((middle, end, border, last, depth + 1, step, node)):
                    waiting[pending, at] = value
                if depth < COUNTED_DEPTHS:
                    splits[depth, chosen] += 1
                node, pending, depth = node + 1, pending + 1, depth + 1
            end, last = middle, border
            continue
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = LEAF, 0, leaf
        for at in range(stats.shape[1]):
            total = 0.0
            for row in fillers:
                total += stats[row, at]
            leaves[leaf, at] = total / max(len(fillers), 1)
        node, leaf = node + 1, leaf + 1
        if not pending:
            return node, leaf
        pending -= 1
        start, end, first, last, depth, step, parent = waiting[pending]
        nodes[parent, 2] = node
        for at in range(width):
            if constant_from[at] >= step:
                constant_from[at] = 1 << 62
