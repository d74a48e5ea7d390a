"""Searches one column of a node for its best cut."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic as typed_intrinsic

from reduced_form.forest.compiling import compiled, inlined
from reduced_form.forest.rare import HEAD_START, SMALLEST_CHILD, Clusters, is_rare, stands_out

CLEARLY = 1 + 1e-9  # a tie goes to the column tried first, whatever the rounding
SLOTS, LAST_BIN = 64, (1 << 16) - 1
NO_BETTER, CONSTANT = -1, -2

# A node's weight, its smallest ordinary child, and the gains that a rare tail and value need.
Limits = tuple[float, int, float, float]
intrinsic: Any = typed_intrinsic
U = np.uint64


@intrinsic
def _lowest_bit(typing_context: Any, word: Any) -> Any:
    """The processor's own count of trailing zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return word(word), generate


@inlined
def _slot(value: int, low: int, shift: int) -> Any:
    offset: Any = np.int64(value) - low
    return U(min(max(offset, 0) >> shift, SLOTS - 1))


@inlined
def _between(previous: Any, slot: Any, low: int, shift: int) -> int:
    """The last bin before the point midway between two slots."""
    return low + (int(np.int64((U(previous) + U(slot) + U(1)) >> U(1))) << shift) - 1


@inlined
def best_cut(
    column: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    limits: Limits,
    best: float,
    histogram: np.ndarray,
    low: int,
    shift: int,
) -> tuple[float, int, bool]:
    """The highest gain above `best`, and the last bin on its left; or NO_BETTER, or CONSTANT.
    Last, whether `rare_cut` may do better.

    The histogram's 64 slots start at bin `low`, and hold 2 ** shift bins each. One word marks the
    occupied ones, so a small node visits few.
    """
    weight, smallest, tail_bar, value_bar = limits
    occupied = U(0)
    for at in range(len(rows)):
        slot = _slot(column[rows[at]], low, shift)
        histogram[slot, 0] += targets[at, 0]
        histogram[slot, 1] += targets[at, 1]
        histogram[slot, 2] += 1
        occupied |= U(1) << slot
    cut = NO_BETTER if occupied & (occupied - U(1)) else CONSTANT
    previous, left, left_weight, count = U(0), 0.0, 0.0, 0.0
    slot_bar, rare = (
        max(2 * best / HEAD_START, value_bar) * weight * (1 - 2 * SMALLEST_CHILD),
        False,
    )
    tail_bar = max(best / HEAD_START, tail_bar)
    notable = min(best, tail_bar)
    while occupied:
        slot = _lowest_bit(occupied)
        occupied &= occupied - U(1)
        # The targets sum to zero, so the gain is their left sum squared over this.
        spread = left_weight * (weight - left_weight)
        if left * left > notable * spread:
            if not smallest <= count <= len(rows) - smallest:
                rare |= left * left > tail_bar * spread
            elif left * left > best * spread:
                best, cut = left * left / spread * CLEARLY, _between(previous, slot, low, shift)
                notable = min(best, tail_bar)
        own, own_weight = histogram[slot, 0], histogram[slot, 1]
        rare |= own * own > slot_bar * own_weight
        left, left_weight = left + own, left_weight + own_weight
        count, previous = count + histogram[slot, 2], slot
        histogram[slot, 0] = histogram[slot, 1] = histogram[slot, 2] = 0
    return best, cut, rare and smallest > 1


@compiled
def rare_cut(
    column: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    clusters: Clusters,
    limits: Limits,
    best: float,
    cut: int,
    low: int,
    shift: int,
) -> tuple[float, int]:
    """Improves on a gain and its cut, if the column's best is a rare tail or a single slot."""
    weight, _, tail_bar, value_bar = limits
    sums = np.zeros((SLOTS, 2))
    for at in range(len(rows)):
        slot = _slot(column[rows[at]], low, shift)
        sums[slot, 0] += targets[at, 0]
        sums[slot, 1] += targets[at, 1]
    previous, left, left_weight = 0, 0.0, 0.0
    gain, found, first, last, bar = 0.0, NO_BETTER, 0, 0, 0.0
    for at in range(SLOTS):
        own, own_weight = sums[at, 0], sums[at, 1]
        if own_weight == 0:
            continue
        if left_weight > 0:
            before, spread = (
                _between(previous, at, low, shift),
                left_weight * (weight - left_weight),
            )
            if not is_rare(left_weight / weight):
                if left * left > gain * spread:
                    gain, found = left * left / spread, NO_BETTER
            elif left * left > max(gain, tail_bar) * spread > 0:
                gain, found, bar = left * left / spread, before, tail_bar
                first, last = (0, before) if 2 * left_weight < weight else (before + 1, LAST_BIN)
            # A value that stands out from both neighbours takes two cuts, so this one earns half.
            spread = own_weight * (weight - own_weight)
            if own_weight < SMALLEST_CHILD * weight and own**2 > max(2 * gain, value_bar) * spread:
                gain, found, bar = own * own / spread / 2, before, value_bar
                first, last = before + 1, low + ((at + 1) << shift) - 1
        previous, left, left_weight = at, left + own, left_weight + own_weight
    better = found >= 0 and HEAD_START * gain > best
    if better and stands_out(column, first, last, rows, targets, clusters, bar):
        return HEAD_START * gain * CLEARLY, found
    return best, cut


@inlined
def window(column: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    """The `low` and `shift` at which the histogram spans these rows."""
    low, high = 1 << 16, 0
    for at in range(len(rows)):
        low, high = min(low, column[rows[at]]), max(high, column[rows[at]])
    shift = 0
    for power in range(5):
        shift += high - low >= SLOTS << power
    return low, shift


@compiled
def sum_indicators(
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
