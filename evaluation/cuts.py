"""The numbers in a printed rule: short, and read back as exactly what is applied."""

import math
from fractions import Fraction

import numpy as np

LONGEST_WHOLE = 1e6  # a whole number below this is short enough to be its own cut
MARGIN = Fraction(1, 10)  # of the gap, kept from both values so that rounding moves neither across


def short_cut(low: float, high: float) -> float:
    """A number with few digits, for which `low <= cut < high`."""
    if low.is_integer() and high.is_integer() and abs(low) < LONGEST_WHOLE:
        return low + 0.0  # never -0
    start, gap = Fraction(low), Fraction(high) - Fraction(low)
    coarsest = math.floor(math.log10(max(abs(low), abs(high)))) + 1
    for power in range(coarsest, coarsest - 19, -1):
        step = Fraction(10) ** power
        below = (start + gap / 2) // step * step
        for cut in sorted([below, below + step], key=lambda x: abs(x - start - gap / 2)):
            if MARGIN <= (cut - start) / gap <= 1 - MARGIN and _parts(float(cut), low, high):
                return float(cut)
    return low


def written(cut: float) -> str:
    """The shortest text that reads back as this very number."""
    return repr(float(cut) + 0.0).removesuffix(".0")


def _parts(cut: float, low: float, high: float) -> bool:
    """Also in single precision if the values may be stored so, and as they are then printed."""
    with np.errstate(over="ignore"):
        single = np.array([low, cut, high]).astype(np.float32)
    if float(single[0]) == low and float(single[2]) == high:
        return bool(single[1] < single[2]) and float(str(single[0])) <= cut
    return low <= cut < high
