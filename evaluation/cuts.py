"""The numbers at which a rule cuts a column: short, and between people's values."""

import math
from fractions import Fraction

import numpy as np

LONGEST_WHOLE = 100  # a whole number below this, such as an age, is its own cut
LONGEST_COUNT = 1e6  # and below this, if no whole number lies between it and the next value
MARGIN = Fraction(1, 10)  # of the gap, kept from both values so that rounding moves neither across


def short_cut(low: float, high: float) -> float:
    """A number with few digits, for which `low <= cut < high`."""
    longest = LONGEST_COUNT if high - low == 1 else LONGEST_WHOLE
    if low.is_integer() and high.is_integer() and abs(low) < longest:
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


def short_cuts(low: np.ndarray, high: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
    """Many cuts at once, for trees that are not printed. The midpoints would give the values away.

    Each is the roundest number within a quarter of the gap from its middle, or from `near`.
    """
    reach = high / 4 - low / 4
    aim = low / 2 + high / 2 if near is None else near.clip(low + 1.2 * reach, high - 1.2 * reach)
    cuts = low.astype(float)  # for neighbours with no number between them
    with np.errstate(all="ignore"):
        finest = np.floor(np.log10(2 * reach))
        for power in finest, finest + 1:
            up, down = 10 ** np.maximum(power, 0), 10 ** np.maximum(-power, 0)
            found = np.round(aim / up * down) * up / down + 0.0
            fits = (np.abs(found - aim) <= reach * (1 + 1e-9)) & (low < found) & (found < high)
            cuts = np.where(fits, found, cuts)
    return cuts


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
