"""Cross-fitted predictions of each arm's outcome, with which contrasts lose noise but no truth."""

import copy
from typing import Any

import numpy as np

from evaluation import labels
from evaluation.context import Experiment
from evaluation.design import Design

FOLDS = 10
PENALTIES = np.logspace(-5, 3, 17)


class Adjustment:
    """No row is predicted by a fit that saw its cluster. `regressor` is scikit-learn's kind."""

    def __init__(
        self, experiment: Experiment, design: Design, terms: np.ndarray, regressor: Any, seed: int
    ) -> None:
        groups = design.observed * (1 + design.treated)
        self._fold = labels.folds(experiment.unit_keys[design.rows], groups, FOLDS, seed)
        self._design, self._terms, self._regressor = design, terms, regressor
        self._untreated: np.ndarray | None = None

    def residuals_and_effect(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The controls' values are taken to be the same in every call, as they pay no cost."""
        if self._untreated is None:
            self._untreated = self._predicted(values, arm=False)
        treated = self._predicted(values, arm=True)
        own = np.where(self._design.treated, treated, self._untreated)
        return values - own, treated - self._untreated

    def _predicted(self, values: np.ndarray, arm: bool) -> np.ndarray:
        predicted = np.empty(len(values))
        in_arm = self._design.observed & (self._design.treated == arm)
        for fold in np.unique(self._fold):
            held = self._fold == fold
            train = in_arm & ~held
            regressor = _Ridge() if self._regressor is None else copy.deepcopy(self._regressor)
            regressor.fit(self._terms[train], values[train])
            predicted[held] = regressor.predict(self._terms[held])
        return predicted


class _Ridge:
    """On standardised terms, with the penalty from generalised cross-validation."""

    def fit(self, terms: np.ndarray, values: np.ndarray) -> None:
        count, self.centre, self.level = len(values), terms.mean(axis=0), values.mean()
        scale = np.where(np.ptp(terms, axis=0) > 0, terms.std(axis=0), np.inf)
        standard = (terms - self.centre) / scale
        sizes, basis = np.linalg.eigh(standard.T @ standard)
        along = basis.T @ (standard.T @ (values - self.level))
        inverse = 1 / (sizes + count * PENALTIES[:, None])
        left = count * values.var() - (inverse * (2 - sizes * inverse)) @ along**2
        spare = np.maximum(count - 1 - inverse @ sizes, 1e-9)
        self.slopes = basis @ (along * inverse[np.argmin(left / spare**2)]) / scale

    def predict(self, terms: np.ndarray) -> np.ndarray:
        return self.level + (terms - self.centre) @ self.slopes
