"""Grows one honest tree.

Rows belong to one arm, for a regression, or to two, for a treatment effect. Nodes are numbered
depth first, so a left child follows its parent.
"""

import numpy as np

from reduced_form.forest import cuts, rare
from reduced_form.forest.compiling import compiled
from reduced_form.forest.cuts import CLEARLY, CONSTANT, NO_BETTER, SLOTS, U, best_cut, rare_cut
from reduced_form.forest.levels import Factors, best_levels, list_levels, part_levels
from reduced_form.forest.rare import HEAD_START, stands_out

LEAF = -1
COUNTED_DEPTHS = 4  # for importance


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
def _scarcest(stats: np.ndarray, rows: np.ndarray, enough: int) -> int:
    """The number of rows in the arm that has fewest, counted up to `enough`."""
    if stats.shape[1] == 2 or enough == 1:  # with no floor, a leaf may lack an arm, as in grf
        return min(len(rows), enough)
    first = second = 0
    for row in rows:
        first, second = first + (stats[row, 0] > 0), second + (stats[row, 2] > 0)
        if min(first, second) == enough:
            break
    return min(first, second)


@compiled
def grow(
    bins: np.ndarray,
    sizes: np.ndarray,
    indicators: np.ndarray,
    outcome: np.ndarray,
    stats: np.ndarray,
    cluster: np.ndarray,
    choosing: np.ndarray,
    filling: np.ndarray,
    min_node_size: int,
    min_leaf_size: int,
    tries: np.ndarray,
    state: np.ndarray,
    nodes: np.ndarray,
    leaves: np.ndarray,
    splits: np.ndarray,
    factors: Factors | None,
) -> tuple[int, int, int]:
    """Fills `nodes` (column, cut, right child or leaf), `leaves` and the factors' `lists`, and
    counts the three. A factor's cut is negative: the complement of where its list starts.

    `sizes` count each column's bins, and `indicators` repeats those of two by row.
    `stats` has each row's weight and weighted outcome in each arm. The `choosing` rows pick the
    splits, and the `filling` rows give the leaves, with `min_leaf_size` in each arm. A tree with
    fewer in all says nothing. `tries` are equally likely numbers of columns.
    `cluster` numbers each row's, and is empty if every row is its own.
    """
    width = ordinary = len(bins)
    if factors is not None:
        ordinary -= len(factors.cells)
    luck = 2 * np.log(width)  # about what the best of so many columns of noise gains
    targets, histogram = np.empty((len(choosing), 2)), np.empty((SLOTS, 4))
    highest = 0
    for number in cluster:
        highest = max(highest, number)
    clusters = cluster, np.zeros((highest + 1, 3))
    order = np.empty(width, np.uint32)
    constant_from = np.empty(width, np.int64)  # the step of the path at which it stopped varying
    waiting = np.empty((len(filling) + 1, 7), np.int64)
    for at in range(SLOTS):
        histogram[at, 0] = histogram[at, 1] = histogram[at, 2] = 0
    sums, place, placed = np.empty((3, indicators.shape[1])), np.empty(width, np.uint32), 0
    for at in range(width):
        order[at], constant_from[at], place[at] = at, 1 << 62, placed
        placed += sizes[at] <= 2
    least = 1 if stats.shape[1] == 2 else min_node_size
    start, end, first, last, depth, step = 0, len(choosing), 0, len(filling), 0, 0
    node = leaf = pending = written = 0
    while True:
        rows, fillers = choosing[start:end], filling[first:last]
        chosen, cut, coarse = LEAF, 0, False
        # Where the filling rows are alike, no split could change a prediction.
        matters = len(fillers) >= 2 * min_leaf_size and (
            depth < COUNTED_DEPTHS or not _alike(stats, fillers)
        )
        if matters and len(rows) > min_node_size and _targets(rows, stats, outcome, least, targets):
            squares = weight = 0.0
            for at in range(len(rows)):
                squares, weight = squares + targets[at, 0] ** 2, weight + targets[at, 1]
            noise = squares / weight**2  # what a cut of pure noise gains on average
            best = 1e-18 * noise  # a gain that is only rounding is none
            cuts.sum_indicators(indicators, rows, targets, sums)
            smallest = max(int(np.ceil(rare.SMALLEST_CHILD * len(rows))), 1)
            flag_bar, tail_bar = (luck + rare.RARE_FLAG) * noise, (luck + rare.RARE_TAIL) * noise
            limits = weight, smallest, tail_bar, (luck + rare.RARE_VALUE) * noise
            drawn = tries[_below(state, len(tries))]
            for at in range(width):
                if at == drawn:
                    if chosen != LEAF or smallest == 1:
                        break
                    best = flag_bar  # a large node goes on, lest a clear split be lost by the draw
                swap = at + _below(state, width - at)
                tried, order[swap] = order[swap], order[at]
                order[at] = tried
                if constant_from[tried] < step:
                    continue
                low, shift, found = 0, 0, NO_BETTER
                if factors is not None and tried >= ordinary:
                    factor, column = tried - ordinary, bins[tried]
                    if written + sizes[tried] <= len(factors.lists):
                        gain = best_levels(
                            factors,
                            factor,
                            column,
                            rows,
                            targets,
                            clusters,
                            weight,
                            best,
                            noise,
                            flag_bar,
                        )
                        if gain > best:
                            best, found = gain * CLEARLY, 0
                elif sizes[tried] <= 2:
                    own = place[tried]
                    right, spread = sums[0, own], sums[1, own] * (weight - sums[1, own])
                    if smallest <= sums[2, own] <= len(rows) - smallest:
                        if right * right > best * spread:
                            best, found = right * right / spread * CLEARLY, 0
                    elif smallest > 1 and right * right > max(flag_bar, best / HEAD_START) * spread:
                        side = int(sums[2, own] < smallest)
                        if stands_out(bins[tried], side, side, rows, targets, clusters, flag_bar):
                            best, found = HEAD_START * right * right / spread * CLEARLY, 0
                else:
                    column = bins[tried]
                    if sizes[tried] > SLOTS:
                        low, shift = cuts.window(column, rows)
                    best, found, promising = best_cut(
                        column, rows, targets, limits, best, histogram, low, shift
                    )
                    if promising:
                        best, found = rare_cut(
                            column, rows, targets, clusters, limits, best, found, low, shift
                        )
                if found >= 0:
                    chosen, cut, coarse = tried, found, shift > 0
                elif found == CONSTANT:
                    constant_from[tried] = step
            if coarse:  # the winner's cut is placed to the bin
                column, low = bins[chosen], cut + 1 - SLOTS // 2
                best, found, promising = best_cut(
                    column, rows, targets, limits, best, histogram, low, 0
                )
                if promising:
                    found = rare_cut(column, rows, targets, clusters, limits, best, found, low, 0)[
                        1
                    ]
                cut = found if found >= 0 else cut
        if chosen != LEAF:
            if factors is not None and chosen >= ordinary:
                draw = _below(state, 1 << 20) / (1 << 20)
                levels, cut = list_levels(factors, chosen - ordinary, written, draw), ~written
                middle = start + part_levels(bins[chosen], levels, factors.listed, rows)
                border = first + part_levels(bins[chosen], levels, factors.listed, fillers)
            else:
                middle = start + _part(bins[chosen], cut, rows)
                border = first + _part(bins[chosen], cut, fillers)
            step += 1
            left_has = _scarcest(stats, filling[first:border], min_leaf_size)
            right_has = _scarcest(stats, filling[border:last], min_leaf_size)
            # A split with too small a child gives way to the other, which gets all filling rows.
            if left_has < right_has:
                start = middle
                continue
            if right_has == min_leaf_size:
                nodes[node, 0], nodes[node, 1] = chosen, cut
                for at, value in enumerate((middle, end, border, last, depth + 1, step, node)):
                    waiting[pending, at] = value
                if factors is not None and chosen >= ordinary:
                    written += len(levels) + 1
                    if depth < COUNTED_DEPTHS:
                        for level in levels:
                            at = factors.first_count[chosen - ordinary] + level
                            splits[depth, at] += 1 / len(levels)
                elif depth < COUNTED_DEPTHS:
                    splits[depth, chosen] += 1
                node, pending, depth = node + 1, pending + 1, depth + 1
                last = border
            end = middle
            continue
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = LEAF, 0, leaf
        speaks = _scarcest(stats, fillers, min_leaf_size) == min_leaf_size
        for at in range(stats.shape[1]):
            total = 0.0
            for row in fillers:
                total += stats[row, at]
            leaves[leaf, at] = total / len(fillers) if speaks else 0.0
        node, leaf = node + 1, leaf + 1
        if not pending:
            return node, leaf, written
        pending -= 1
        start, end, first, last, depth, step, parent = waiting[pending]
        nodes[parent, 2] = node
        for at in range(width):
            if constant_from[at] >= step:
                constant_from[at] = 1 << 62
