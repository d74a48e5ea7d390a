"""Least squares for an experiment's effects, with absorbed strata and robust errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluation import InputError, columns
from evaluation.estimates import Estimate, Linear
from evaluation.rare_events import unseen_noise
from reduced_form.fixed_effects import FixedEffects, apart_from, lies_within
from reduced_form.sample import Sample
from reduced_form.standard_errors import BiasReduced


class LeastSquares(NamedTuple):
    """`basis` is orthonormal, and spans all regressors but the absorbed groups."""

    fixed: FixedEffects
    basis: np.ndarray

    @classmethod
    def on(cls, fixed: FixedEffects, terms: np.ndarray) -> "LeastSquares":
        return cls(fixed, fixed.basis).including(fixed(terms))

    def including(self, residuals: np.ndarray) -> "LeastSquares":
        """With further regressors, given as their residuals from this fit."""
        further = columns.orthonormal(residuals, self.fixed.weight)
        return self._replace(basis=np.column_stack([self.basis, further]))

    @property
    def spare(self) -> int:
        """The residuals' degrees of freedom."""
        rows = len(self.basis)
        if (found := rows - (self.fixed.group.max() + 1) - self.basis.shape[1]) < 1:
            raise InputError(f"The strata and controls leave no residual on {rows:,} rows.")
        return int(found)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return apart_from(self.basis, self.fixed.demeaned(values), self.fixed.weight)

    def variance(self, values: np.ndarray) -> float:
        """Of the residuals."""
        return float(self.fixed.weight @ self.residuals(values) ** 2 / self.spare)

    def noise(self, values: np.ndarray, unit: np.ndarray) -> tuple[float, float]:
        """The residuals' variance, and their correlation within units."""
        residuals, sizes = self.residuals(values), np.bincount(unit)
        variance = float(self.fixed.weight @ residuals**2 / self.spare)
        # Groups made of whole units have taken their share of the units' variance.
        used = self.fixed.group.max() + 1 if lies_within(unit, self.fixed.group).all() else 1
        if sizes.max() == 1 or not variance or len(sizes) <= used:
            return variance, 0
        between = np.sum(np.bincount(unit, residuals) ** 2) * len(sizes) / (len(sizes) - used)
        icc = (between / variance - sizes.sum()) / (sizes @ (sizes - 1))
        return variance, float(np.clip(icc, 0, 1))


class _Slope(NamedTuple):
    fit: LeastSquares
    loadings: np.ndarray  # of the outcome, for the estimate
    error_loadings: np.ndarray  # of the residuals
    freedom: float


class Regression:
    """On the arms, the strata, the columns `controls` and further `factors`, for any outcome."""

    def __init__(
        self, sample: Sample, controls: np.ndarray | None = None, factors: Sequence[np.ndarray] = ()
    ) -> None:
        sample.refuse_lone_units()
        self._unit, self._arm = sample.unit, sample.arm
        slopes: dict[int, _Slope] = {}
        for arms, rows, weight in sample.comparisons():
            fixed = FixedEffects([sample.stratum, *factors], weight)
            inside = sample.terms * rows[:, None]
            others = [np.delete(inside, arms, axis=1)] + ([] if controls is None else [controls])
            if not rows.all():  # or those strata would speak of the arm by way of a third one
                others.append(sample.terms - inside)
            fit = LeastSquares.on(fixed, np.column_stack(others))
            slopes |= dict(zip(arms, _slopes(sample, fit, inside[:, arms]), strict=True))
        self._slopes = [slopes[at] for at in sorted(slopes)]
        self.fit = self._slopes[0].fit

    def effects(self, outcome: np.ndarray) -> list[Estimate]:
        found, outcome = [], outcome - outcome[0]
        for fit, loadings, error_loadings, freedom in self._slopes:
            influence = np.bincount(self._unit, error_loadings * fit.residuals(outcome))
            influence = np.r_[influence, unseen_noise(outcome, self._arm, loadings)]
            estimate = float(loadings @ fit.fixed.demeaned(outcome))
            found.append(Estimate.of(Linear(estimate, influence), freedom))
        return found

    def pooled_errors(self, outcome: np.ndarray) -> list[float]:
        """The effects' errors were both arms as noisy, as they are where nothing has an effect."""
        found = []
        for fit, loadings, *_ in self._slopes:
            variance, icc = fit.noise(outcome, self._unit)
            found.append(float(np.sqrt(variance * variance_factor(loadings, self._unit, icc))))
        return found

    @property
    def loadings(self) -> list[np.ndarray]:
        """For each arm, what its estimate multiplies the outcomes by."""
        return [each.loadings for each in self._slopes]


def variance_factor(loadings: np.ndarray, unit: np.ndarray, icc: float) -> float:
    """An estimate's variance, for noise of variance 1 with the correlation `icc` within units."""
    return float((1 - icc) * loadings @ loadings + icc * np.sum(np.bincount(unit, loadings) ** 2))


def _slopes(sample: Sample, others: LeastSquares, terms: np.ndarray) -> list[_Slope]:
    root, left = np.sqrt(others.fixed.weight)[:, None], others.residuals(terms)
    sizes = np.linalg.norm(root * others.fixed.demeaned(terms), axis=0)
    scaled = root * left / np.where(sizes > 0, sizes, 1)
    if np.linalg.svd(scaled, compute_uv=False).min() < columns.COLLINEAR:
        raise InputError(
            "The treatment does not vary apart from the strata, the controls and any other arms. "
            "Is it constant, or is a copy of it among the controls?"
        )
    fit, all_loadings = others.including(left), (root * np.linalg.pinv(scaled).T / sizes).T
    rows, spare = len(terms), fit.spare
    correction = BiasReduced(fit.fixed, fit.basis, sample.unit)
    # The correction also refuses a design that gives no error, so it runs for the older ones too.
    found = [_Slope(fit, each, *correction.corrected(each)) for each in all_loadings]
    if sample.errors in ("hc2", "cr2"):
        return found
    scale, freedom = rows / spare, spare
    if (units := sample.unit.max() + 1) < rows:
        # Fixed effects inside a cluster use up nothing that its score needs.
        spare += max(int(lies_within(fit.fixed.group, sample.unit).sum()) - 1, 0)
        freedom = units - 1
        scale = units / freedom * (rows - 1) / spare
    return [_Slope(fit, each, each * np.sqrt(scale), freedom) for each in all_loadings]
