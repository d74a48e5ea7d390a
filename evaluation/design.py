"""A difference between the arms' means, and its sampling error under the experiment's design."""

import numpy as np
import pandas as pd

from evaluation import columns
from evaluation.context import ARMS, Experiment
from evaluation.errors import InputError
from evaluation.estimates import Linear

ENOUGH_SMALL_STRATA = 10  # to take the error from the spread between them


class Design:
    """A cell is a stratum's arm, and a piece is the part of a unit (cluster or row) in one cell.

    `stands_for` and `kept` are those of `Experiment.arm_weights`. Arrays have a value for each of
    `rows`, the people whom the estimate is about; those who are not `observed` have no weight. With
    `paper`, rows without an outcome are nobody's concern, and errors are Proposition 1's.
    """

    def __init__(
        self,
        experiment: Experiment,
        stands_for: np.ndarray,
        paper: bool = False,
        kept: np.ndarray | float = 1,
    ) -> None:
        weight = experiment.arm_weights(stands_for, kept)  # it also refuses an empty arm
        weight = _paper_weights(experiment, stands_for > 0) if paper else weight
        self.rows = rows = (weight if paper else experiment.people) > 0
        self.treated, self.observed = experiment.treated[rows], weight[rows] > 0
        self.sign = np.where(self.treated, 1.0, -1.0)
        self.weight = weight[rows] / _total(self.treated * 1, weight[rows])
        self.population = experiment.people[rows] / experiment.people[rows].sum()
        self.cluster, self.stratum = _codes(experiment.unit[rows]), _codes(experiment.stratum[rows])
        uneven = np.abs(np.bincount(self.stratum, self.sign * self.weight))
        self.balanced = bool((uneven <= 1e-9 * np.bincount(self.stratum, self.weight)).all())

        seen = self._seen = slice(None) if self.observed.all() else self.observed
        self._arm, self._weight = self.treated[seen] * 1, self.weight[seen]
        unit, stratum = _codes(self.cluster[seen]), _codes(self.stratum[seen])
        counts = _units_in_arms(unit, np.zeros_like(unit), self._arm)[0]
        self.units = {name: int(counts[int(arm)]) for arm, name in ARMS.items()}
        for name, count in self.units.items():
            if count < 2:
                noun = "cluster" if experiment.roles.cluster else "person"
                raise InputError(
                    f"The {name} arm has one {noun} with outcomes that no method saw, and a "
                    "standard error needs at least two."
                )
        self.lone = np.zeros(len(self.weight), dtype=bool)  # rows of the only small stratum
        unit, stratum, self.lone[seen] = _pooled(unit, stratum, self._arm, paper)
        of_cluster = np.full(self.cluster.max() + 1, -1)
        of_cluster[self.cluster[seen]] = unit
        of_cluster[of_cluster < 0] = unit.max() + 1 + np.arange(np.sum(of_cluster < 0))
        self.unit = of_cluster[self.cluster]
        cell = 2 * stratum + self._arm
        self._piece, pieces = pd.factorize(unit * (cell.max() + 1) + cell)
        self._piece_unit, self._cell = np.divmod(pieces, cell.max() + 1)
        self._stratum = self._cell // 2

        # What a stratum holds fixed: its arms' people if the weights match them, else their units.
        of_arm = np.bincount(self._piece, self._weight)
        size: np.ndarray
        in_cell: np.ndarray
        if self.balanced and not paper:
            size, in_cell = np.bincount(self._piece, self.population[seen]), of_arm
        else:
            size = np.bincount(self._piece, 1 / experiment.chance[rows][seen])
            if experiment.propensity is not None or experiment.by_chance is not None:
                size = size / np.bincount(self._piece)
            in_cell = size
        self._of_cell = in_cell / _total(self._cell, in_cell)
        self._of_stratum = size / _total(self._stratum, size)
        self._leverage = of_arm + self._of_cell * (1 - _total(self._cell, of_arm))
        self._inflation = self._unpulled = np.ones(len(size))
        if experiment.roles.cluster or experiment.roles.strata or not paper:
            self._inflation = np.sqrt((1 - self._noise_between(of_arm)) / (1 - self._leverage))
            self._unpulled = np.sqrt(1 - of_arm)

    def difference(self, values: np.ndarray, cross_fitted: bool = False) -> Linear:
        """The treated rows' mean less the controls'.

        Cross-fitted residuals already allow for a unit's pull on its arm's mean.
        """
        values = values[self._seen]
        means = np.bincount(self._arm, self._weight * values)
        signed = self.sign[self._seen] * self._weight
        totals = np.bincount(self._piece, signed * (values - means[self._arm]))
        within = totals - self._of_cell * _total(self._cell, totals)
        between = self._of_stratum * _total(self._stratum, totals)
        inflation = self._inflation * (self._unpulled if cross_fitted else 1)
        influence = np.bincount(self._piece_unit, inflation * within + between, self.unit.max() + 1)
        return Linear(float(means[1] - means[0]), influence)

    def mean(self, values: np.ndarray) -> Linear:
        """Over both arms."""
        mean = float(np.sum(self.population * values))
        return Linear(mean, np.bincount(self.unit, self.population * (values - mean)))

    def degrees_of_freedom(self, differences: np.ndarray) -> float:
        """Satterthwaite's, were outcomes equally noisy. Only rows where two rules differ count."""
        variance = np.bincount(self._piece, (self.weight * differences)[self._seen] ** 2)
        if not variance.any():
            return np.inf
        # Within a cell, the pieces' residuals have the covariance diag(own) - a b' - b a'.
        own = self._inflation**2 * variance
        a = self._inflation * self._leverage
        b = self._inflation * (variance - self._leverage * _total(self._cell, variance) / 2)
        diagonal = np.bincount(self._piece_unit, own - 2 * a * b)
        aa, bb, ab = (np.bincount(self._cell, product) for product in (a * a, b * b, a * b))
        off_diagonal = 2 * np.sum(aa * bb + ab**2) - 4 * np.sum((a * b) ** 2)
        found = diagonal.sum() ** 2 / (np.sum(diagonal**2) + off_diagonal)
        return float(np.clip(found, 1, len(diagonal) - 1))

    def _noise_between(self, of_arm: np.ndarray) -> np.ndarray:
        """The share of a stratum's own variance that the spread between strata counts again."""
        part = _codes(self._piece_unit * len(self._stratum) + self._stratum)
        concentration = _total(self._stratum, self._of_stratum * _total(part, self._of_stratum))
        return concentration * (1 - _total(self._stratum, of_arm) / 2)


def _paper_weights(experiment: Experiment, wanted: np.ndarray) -> np.ndarray:
    """Over the propensity, which by default is the share treated among the stratum's `wanted`."""
    people, propensity = experiment.people * wanted, experiment.propensity
    if propensity is None:
        copies = people / np.where(people > 0, experiment.weight, 1)
        shares = columns.cell_means(experiment.stratum, experiment.treated, copies)
        propensity = shares[experiment.stratum]
    of_arm = np.where(experiment.treated, propensity, 1 - propensity)
    return people / np.where(propensity % 1 > 0, of_arm, np.inf)


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, sort=True)[0]


def _total(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(group, values)[group]


def _units_in_arms(unit: np.ndarray, stratum: np.ndarray, arm: np.ndarray) -> np.ndarray:
    cells = 2 * (stratum.max() + 1)
    pieces = pd.unique(unit * cells + 2 * stratum + arm)
    return np.bincount(pieces % cells, minlength=cells).reshape(-1, 2)


def _pooled(
    unit: np.ndarray, stratum: np.ndarray, arm: np.ndarray, paper: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Units and strata, once the strata with under two units in an arm have become one.

    Also the rows of such a stratum, if it is alone and its units are its own.
    """
    counts = _units_in_arms(unit, stratum, arm)
    small = counts.min(axis=1) < 2
    if not small.any():
        return unit, stratum, small[stratum]
    nested = len(pd.unique(unit * len(counts) + stratum)) == unit.max() + 1
    lone = small[stratum] & nested & (small.sum() == 1)
    enough = ENOUGH_SMALL_STRATA if paper else 2
    if nested and small.sum() >= enough and (counts[small] > 0).sum(axis=0).min() > 1:
        # Each becomes one unit, so that matched pairs keep the precision that matching bought.
        unit = _codes(np.where(small[stratum], -1 - stratum, unit))
    while _units_in_arms(unit, 1 - small[stratum], arm)[0].min() < 2:
        small[np.where(small, np.inf, counts.sum(axis=1)).argmin()] = True
    return unit, _codes(np.where(small[stratum], -1, stratum)), lone
