"""Each stratum's level of the outcome, in a form that biases no rule however small the strata."""

import numpy as np

from evaluation import columns
from evaluation.design import Design

UNLIKE = 0.5 + 1e-9  # the gap in a rule's share beyond which a pair has no level of its own


class StratumLevels:
    """A lot is what was randomised within a stratum: a cluster, or a person.

    A row's level comes from the stratum's other lots, or its own effect would be credited to them.
    A pair has no others. It uses its own mean, unless one of the `decisions` parts its two halves;
    all such pairs share one level.
    """

    def __init__(self, design: Design, decisions: np.ndarray) -> None:
        self._design, seen = design, design.observed
        stratum = design.stratum if design.balanced else np.zeros_like(design.stratum)
        self._group, self._lot, self._mix = stratum, design.cluster, np.zeros(2)
        if not stratum.any():
            return
        lot = columns.distinct_rows([design.cluster, stratum], len(stratum))[0]
        if (columns.cell_means(lot, design.treated, seen * 1.0) % 1).any():
            lot = np.arange(len(lot))  # clusters hold both arms
        cell, cells = 2 * stratum + design.treated, 2 * (stratum.max() + 1)
        lots = np.bincount(np.unique(lot[seen] * cells + cell[seen]) % cells, minlength=cells)
        lots = lots.reshape(-1, 2) * (lots.reshape(-1, 2) > 1)
        size, parted = np.bincount(stratum, design.weight) / 2, np.zeros(len(lots), dtype=bool)
        for treat in decisions.T:
            gap = np.bincount(stratum, design.sign * design.weight * treat)
            parted |= np.abs(gap) > UNLIKE * size
        pooled = (parted & ~lots.any(axis=1)) | (size == 0)
        self._group, self._lot = np.where(pooled[stratum], pooled.argmax(), stratum), lot
        self._mix = (lots / np.maximum(lots.sum(axis=1, keepdims=True), 1)).ravel()
        self._widening = _widening(lots)[stratum]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over both arms, which count alike."""
        return self._mean(values, self._design.weight)

    def share(self, treat: np.ndarray) -> np.ndarray:
        """Of the row's stratum, that a rule treats."""
        return self._mean(treat, self._design.population)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Each stratum's total, dealt out over its people."""
        population = self._design.population
        return population * self.share(values / population)

    def mean_of_others(self, values: np.ndarray) -> np.ndarray:
        """Each arm counts by its number of lots, whichever arm the row is in. 0 in a pair."""
        weight, cell = self._design.weight, 2 * self._group + self._design.treated
        if not self._mix.any():
            return np.zeros(len(weight))
        size, total = (np.bincount(cell, x, len(self._mix)) for x in (weight, weight * values))
        own_size, own = (np.bincount(self._lot, x)[self._lot] for x in (weight, weight * values))
        mix = self._mix[cell]
        same = (total[cell] - own) / np.where(mix > 0, size[cell] - own_size, 1)
        return mix * same + (self._mix * total / np.where(size > 0, size, 1))[cell ^ 1]

    def widened(self, treat: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The decisions, for a variance that takes lots as independent though they share levels."""
        if not self._mix.any():
            return treat
        of_lot = columns.cell_means(self._lot, treat, self._design.population)[self._lot]
        return treat + (self._widening - 1) * (of_lot - share)

    def _mean(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        if not self._group.any():  # ten times quicker
            return np.full(len(values), weight @ values / weight.sum())
        return columns.cell_means(self._group, values, weight)[self._group]


def _widening(lots: np.ndarray) -> np.ndarray:
    """The root of the true variance over the estimated one, were all lots equally noisy.

    It is 1.18 with two lots in each arm, and soon nears 1. A stratum with a lone lot needs none,
    since the design makes it one unit.
    """
    own = np.maximum(lots, 2)
    count, opposite = own.sum(axis=1), own[:, ::-1]
    each = own / count[:, None] / (own - 1)  # another lot's part in the level, within the arm
    shared = (own - 2) * each**2 + opposite / count[:, None] ** 2
    variance, covariance = 1 + shared + each**2, shared - 2 * each
    estimated = np.sum((variance * (count[:, None] - 1) + covariance) / own, axis=1)
    missed = -2 / count - covariance.sum(axis=1)
    return np.where(lots.all(axis=1), np.sqrt(1 + missed / estimated), 1)
