"""Which slopes an experiment has enough clusters, or people, to estimate in each arm."""

import numpy as np

from evaluation.design import Design

LARGEST_SHARE = 0.5 + 1e-9  # of an arm's evidence on a term, that one unit may supply
MOST_LEVERAGE = 0.75
MOST_USED = 0.26  # the slopes that an arm may spend, for each of its units


def supported(design: Design, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms whose slopes several units in each arm can estimate, and then the thin ones.

    Those are seen in both arms, but have several units only in the two together. The widest terms
    go first, for as long as there is room.
    """
    widths = (terms - (terms @ design.population)[:, None]) ** 2 @ design.population
    arms = [_Span(design, design.observed & (design.treated == arm)) for arm in (False, True)]
    both, firm, thin = _Span(design, design.observed), [], []
    for at in np.argsort(-widths.round(12), kind="stable"):
        directions = [span.new_direction(terms[at]) for span in (*arms, both)]
        if not all(x.any() for x in directions):
            continue
        if all(map(_Span.supports, arms, directions)):
            firm.append(at)
        elif both.supports(directions[-1]) and all(map(_Span.has_room, arms, directions)):
            thin.append(at)
        else:
            continue
        for span, direction in zip((*arms, both), directions, strict=True):
            span.add(direction)
    return terms[firm], terms[thin]


class _Span:
    """An orthonormal basis for some rows, which starts from the constant."""

    def __init__(self, design: Design, rows: np.ndarray) -> None:
        self._rows, self._unit = rows, design.unit[rows]
        self._weight = design.weight[rows] / design.weight[rows].sum()
        self._basis, sizes = [np.sqrt(self._weight)], np.bincount(self._unit, self._weight)
        self._room, self._total_room = MOST_LEVERAGE * (1 - sizes), np.sum(sizes > 0) * MOST_USED

    def new_direction(self, term: np.ndarray) -> np.ndarray:
        """Zeros if there is none."""
        left = term[self._rows] * self._basis[0]
        for each in self._basis:
            left -= (left @ each) * each
        return left / (np.linalg.norm(left) if left @ left > 1e-10 else np.inf)

    def has_room(self, direction: np.ndarray) -> bool:
        return bool(leverage_of(direction, self._weight, self._unit).sum() <= self._total_room)

    def supports(self, direction: np.ndarray) -> bool:
        shared = np.bincount(self._unit, direction**2).max() <= LARGEST_SHARE
        fits = (leverage_of(direction, self._weight, self._unit) <= self._room + 1e-9).all()
        return bool(shared and fits and self.has_room(direction))

    def add(self, direction: np.ndarray) -> None:
        leverage = leverage_of(direction, self._weight, self._unit)
        self._basis.append(direction)
        self._room, self._total_room = (
            np.maximum(self._room - leverage, 0),
            self._total_room - leverage.sum(),
        )


def leverage_of(direction: np.ndarray, weight: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """What one column of an orthonormal basis adds to the leverage of each unit's mean."""
    size = np.bincount(unit, weight)
    return np.bincount(unit, direction * np.sqrt(weight)) ** 2 / np.where(size > 0, size, 1)
