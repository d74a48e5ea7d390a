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
from evaluation.support import MOST_LEVERAGE, leverage_of, supported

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

    def __init__(self, design: Design, decisions: Decisions, further: np.ndarray) -> None:
        """`further` terms are treated as decisions are."""
        self.design, weight, treated = design, design.weight, design.treated
        self._strata = strata = StratumLevels(design, decisions)
        further = (further - further.min(axis=0)) / np.maximum(np.ptp(further, axis=0), 1e-300)
        firm, thin = supported(design, np.vstack([decisions.T, further.T]))
        self.decisions = np.vstack([firm, thin]).T
        by_arm = self.decisions.T * treated, self.decisions.T * ~treated
        self._fit = self._for_noise = fit = _Fit(np.vstack([treated, *by_arm]), strata, weight)
        if len(thin):  # their few units in an arm are fitted so well that they would show no noise
            terms = np.vstack([treated, firm * treated, firm * ~treated, thin])
            self._for_noise = _Fit(terms, strata, weight)

        # What the regression does to each row's weight, and how far a unit pulls its own fit.
        shares = design.population @ self.decisions
        imbalance = np.r_[1, shares, -shares] - fit.terms @ (design.sign * weight)
        self.reweighting = 1 + design.sign * (imbalance @ fit.to_slopes @ fit.basis)
        self._pull = (self._for_noise.basis[1:] * np.sqrt(weight)).T
        leverage = sum(leverage_of(x, weight, design.unit) for x in self._pull.T)
        self._leverage = np.minimum(leverage + np.zeros(design.unit.max() + 1), MOST_LEVERAGE)

    def scores(self, values: np.ndarray, effect: np.ndarray | None = None) -> Scores:
        """After a cross-fitted prediction, `values` are its residuals and `effect` is its own."""
        design, strata = self.design, self._strata
        values = np.where(design.observed, values - values[design.observed.argmax()], 0)
        slopes, level, residuals = self._fit(values)
        noise = residuals if self._for_noise is self._fit else self._for_noise(values)[2]
        cross_fitted = effect is not None
        if_treated, if_not = slopes[1:].reshape(2, -1)
        fitted = slopes[0] + self.decisions @ (if_treated - if_not)
        effect = fitted if effect is None else fitted + effect

        others, signed = strata.mean_of_others(residuals), design.sign * design.weight
        each = design.population * effect + signed * (residuals - others)
        each += strata.spread(signed * others)
        level -= np.average(level, weights=design.weight)
        noise = self.reweighting * (noise if cross_fitted else self._unpulled(noise))
        if design.lone.any() and design.balanced:
            # It is pooled with a stratum of another level. Its own took up to half of its noise.
            level, noise = np.zeros(len(level)), noise * (1 + design.lone)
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


class _Fit:
    """Weighted least squares on the strata and on `terms` (term by row), the first the arm."""

    def __init__(self, terms: np.ndarray, strata: StratumLevels, weight: np.ndarray) -> None:
        self.terms, self._strata, self._weight = terms, strata, weight
        centred = np.array([x - strata.mean(x) for x in terms])
        gram = (centred * weight) @ centred.T
        arm, apart = np.split(np.eye(len(gram)), [1], axis=1)
        apart[0] = -gram[0, 1:] / gram[0, 0]
        sizes, axes = np.linalg.eigh(apart.T @ gram @ apart)
        real = sizes > 1e-10 * gram[0, 0]
        rest = apart @ axes[:, real] / np.sqrt(sizes[real])
        self.to_slopes = np.column_stack([arm / np.sqrt(gram[0, 0]), rest])
        self.basis = self.to_slopes.T @ centred  # orthonormal, and the arm stays first

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slopes, and each row's stratum level and residual. Mere rounding becomes zero."""
        slopes = self.to_slopes @ (self.basis @ (self._weight * values))
        left, rounding = values - slopes @ self.terms, 1e-12 * np.abs(values).max()
        level = self._strata.mean(left)
        slopes, residuals = (x * (np.abs(x) > rounding) for x in (slopes, left - level))
        return slopes, level, residuals
