"""Takes the outcome's level out of a contrast: by arm, by stratum, and by whom the rules pick.

Chance puts more of a rule's people in one arm than in the other. Left in, the outcome's level would
be multiplied by that imbalance.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from evaluation.design import Design
from evaluation.estimates import Linear
from evaluation.leverage import inverse_root, within_units
from evaluation.stratum_levels import StratumLevels

LARGEST_SHARE = 0.5 + 1e-9  # of an arm's evidence on a decision, that one unit may supply
MOST_LEVERAGE = 0.75

Decisions = Float[np.ndarray, "row rule"]


@dataclass(frozen=True)
class Scores:
    """What treating each row adds to the mean outcome. A rule's gain is the sum over its picks."""

    values: np.ndarray
    design: Design
    strata: StratumLevels
    effect: np.ndarray
    noise: np.ndarray
    level: np.ndarray
    others: np.ndarray
    cross_fitted: bool

    def gain(self, treat: np.ndarray) -> Linear:
        design, share = self.design, self.strata.share(treat)
        noise = self.strata.widened(treat, share) * (self.noise - self.others)
        # A stratum's level goes back in, as the design knows best where it cancels.
        noise += share * (self.others + self.level)
        error = design.difference(noise, self.cross_fitted).plus(design.mean(treat * self.effect))
        return Linear(float(treat @ self.values), error.influence)


class Levels:
    """A regression on the strata and, in each arm, on the rules' decisions.

    Its residuals are kept, as in augmented inverse propensity weighting, so it need not be right.
    Arrays have a value for each of the design's rows.
    """

    def __init__(self, design: Design, decisions: Decisions) -> None:
        self.design, weight, treated = design, design.weight, design.treated
        self._strata = StratumLevels(design, decisions)
        self.decisions = decisions = _supported(design, decisions)
        self._terms = np.vstack([treated, decisions.T * treated, decisions.T * ~treated]).T

        # An orthonormal basis under the weights: first the arm, and then the rest.
        centred = np.array([x - self._strata.mean(x) for x in self._terms.T])
        gram = (centred * weight) @ centred.T
        arm, apart = np.split(np.eye(len(gram)), [1], axis=1)
        apart[0] = -gram[0, 1:] / gram[0, 0]
        sizes, axes = np.linalg.eigh(apart.T @ gram @ apart)
        real = sizes > 1e-10 * gram[0, 0]
        rest = apart @ axes[:, real] / np.sqrt(sizes[real])
        self._to_slopes = np.column_stack([arm / np.sqrt(gram[0, 0]), rest])
        self._basis = (self._to_slopes.T @ centred).T

        # What the regression does to each row's weight, and how far a unit pulls its own fit.
        shares = design.population @ decisions
        imbalance = np.r_[1, shares, -shares] - (design.sign * weight) @ self._terms
        self.reweighting = 1 + design.sign * (self._basis @ (imbalance @ self._to_slopes))
        self._pull = self._basis[:, 1:] * np.sqrt(weight)[:, None]
        leverage = sum(_leverage(x, weight, design.unit) for x in self._pull.T)
        self._leverage = np.minimum(leverage + np.zeros(design.unit.max() + 1), MOST_LEVERAGE)

    def scores(self, values: np.ndarray, effect: np.ndarray | None = None) -> Scores:
        """After a cross-fitted prediction, `values` are its residuals and `effect` is its own."""
        design, strata = self.design, self._strata
        values = np.where(design.observed, values - values[design.observed.argmax()], 0)
        slopes = self._to_slopes @ ((design.weight * values) @ self._basis)
        left = values - self._terms @ slopes
        level = strata.mean(left)
        residuals, cross_fitted = left - level, effect is not None
        if_treated, if_not = slopes[1:].reshape(2, -1)
        fitted = slopes[0] + self.decisions @ (if_treated - if_not)
        effect = fitted if effect is None else fitted + effect

        others, signed = strata.mean_of_others(residuals), design.sign * design.weight
        each = design.population * effect + signed * (residuals - others)
        each += strata.spread(signed * others)
        level -= np.average(level, weights=design.weight)
        noise = self.reweighting * (residuals if cross_fitted else self._unpulled(residuals))
        return Scores(each, design, strata, effect, noise, level, others, cross_fitted)

    def degrees_of_freedom(self, differences: np.ndarray) -> float:
        """The design's, less the share that the decisions' slopes use up."""
        design, loadings = self.design, differences * self.reweighting
        squares = (design.weight * loadings) ** 2
        if not squares.any():
            return np.inf
        used = np.average(self._leverage[design.unit], weights=squares)
        return max(design.degrees_of_freedom(loadings) * (1 - used), 1)

    def _unpulled(self, residuals: np.ndarray) -> np.ndarray:
        """With the CR2 correction, less that for the arms' means, which the design makes."""
        if not self._pull.shape[1]:
            return residuals
        design, root = self.design, np.sqrt(self.design.weight)
        piece = 2 * design.unit + design.treated

        def left(values: np.ndarray) -> np.ndarray:
            of_arm = root * np.bincount(piece, root * values)[piece]
            return values - of_arm - within_units(self._pull, self._pull, values, design.unit)

        found = inverse_root(left, root * residuals, design.unit)[0]
        found *= np.sqrt(1 - np.bincount(piece, design.weight)[piece])
        return np.divide(found, root, out=np.zeros(len(root)), where=design.observed)


def _supported(design: Design, decisions: Decisions) -> Decisions:
    """The decisions, widest first, whose slopes several units of each arm can estimate."""
    widths = design.population @ (decisions - design.population @ decisions) ** 2
    arms = [_Arm(design, design.observed & (design.treated == arm)) for arm in (False, True)]
    kept = []
    for at in np.argsort(-widths.round(12), kind="stable"):
        directions = [arm.new_direction(decisions[:, at]) for arm in arms]
        if all(each is not None for each in directions):
            kept.append(at)
            for arm, direction in zip(arms, directions, strict=True):
                arm.add(direction)
    return decisions.T[kept].T


class _Arm:
    """An orthonormal basis for one arm's rows, which starts from the constant."""

    def __init__(self, design: Design, rows: np.ndarray) -> None:
        self._rows, self._weight, self._unit = rows, design.weight[rows], design.unit[rows]
        self._basis = [np.sqrt(self._weight)]
        self._room = MOST_LEVERAGE * (1 - np.bincount(self._unit, self._weight))

    def new_direction(self, treat: np.ndarray) -> np.ndarray | None:
        left = treat[self._rows] * self._basis[0]
        for each in self._basis:
            left -= (left @ each) * each
        if left @ left < 1e-10:
            return None
        left /= np.linalg.norm(left)
        shared = np.bincount(self._unit, left**2).max() <= LARGEST_SHARE
        fits = (_leverage(left, self._weight, self._unit) <= self._room).all()
        return left if shared and fits else None

    def add(self, direction: np.ndarray | None) -> None:
        assert direction is not None
        self._basis.append(direction)
        self._room -= _leverage(direction, self._weight, self._unit)


def _leverage(direction: np.ndarray, weight: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """What one column of an orthonormal basis adds to the leverage of each unit's mean."""
    size = np.bincount(unit, weight)
    return np.bincount(unit, direction * np.sqrt(weight)) ** 2 / np.where(size > 0, size, 1)
