"""Cross-fitted predictions of each arm's outcome, with which contrasts lose noise but no truth."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluation import labels
from evaluation.context import Experiment
from evaluation.design import Design
from evaluation.encoding import Encoding

FOLDS = 10
PENALTIES = np.logspace(-5, 3, 17)


class Adjustment:
    """No row is predicted by a fit that saw its cluster. `regressor` is scikit-learn's kind."""

    def __init__(
        self,
        experiment: Experiment,
        design: Design,
        covariates: Sequence[str],
        regressor: Any,
        seed: int,
    ) -> None:
        experiment.refuse_withheld(covariates, "The adjustment")
        rows = experiment.frame[design.used]
        self._terms = Encoding.of(rows, covariates)(rows)
        self._fold = labels.folds(experiment.unit_keys[design.used], design.treated, FOLDS, seed)
        self._treated, self._regressor = design.treated, regressor

    def __call__(self, values: np.ndarray, arm: bool) -> np.ndarray:
        """For every row, from the values in one arm."""
        predicted, in_arm = np.empty(len(values)), self._treated == arm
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
