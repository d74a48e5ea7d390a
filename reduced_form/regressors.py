"""Any scikit-learn regressor as a method: one fit for each arm of the reference."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from evaluation import InputError
from evaluation.evidence import Pooled
from evaluation.privacy import Private
from reduced_form.arms import ArmRegressions
from reduced_form.formulas import Formula
from reduced_form.recipes import built, recipe_of
from reduced_form.translation import formula_of, invented_rows

PROBES = 200  # rows on which a refit must repeat the frozen one


class RegressorEffects(ArmRegressions):
    """The regressor gets a table of numbers, with gaps filled and flagged and text as indicators.

    It is never frozen as code. What it learned is kept as a formula, if one can say it without any
    person's values. Otherwise its settings and training rows are kept privately, and it is fitted
    again on opening. That needs every part of it to be scikit-learn's own.
    """

    def __init__(self, regressor: Any, covariates: Sequence[str]) -> None:
        super().__init__(covariates)
        self.regressor = regressor

    def _fits(self, terms: np.ndarray, seen: Pooled, outcomes: dict[str, Any], seed: int) -> Any:
        self.regressor = clone(self.regressor)
        for name, value in self.regressor.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                self.regressor.set_params(**{name: seed % 2**32})
        fits = {
            name: _Fitted(self, terms[rows], values[rows], seen.weight[rows])
            for name, (values, rows) in outcomes.items()
        }
        # The formulas predict from now on, so that freezing changes no pick.
        learned = {name: fit.learned() for name, fit in fits.items()}
        return learned if all(learned.values()) else fits

    def state(self) -> dict[str, Any] | None:
        fits = {name: fit.state() for name, fit in self.fits.items()}
        if isinstance(self.fits["treated"], _Learned):
            return self._common_state() | {"fits": fits}
        recipe = recipe_of(self.regressor)
        return recipe and Private(self._common_state() | {"regressor": recipe, "fits": fits})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        regressor = built(state["regressor"]) if "regressor" in state else None
        method = cls(regressor, state["covariates"])._restore(state)
        method.fits = {name: method._reopened(each) for name, each in state["fits"].items()}
        return method

    def _reopened(self, stored: dict[str, Any]) -> "_Learned | _Fitted":
        fit: _Learned | _Fitted
        try:
            with parallel_config("sequential"):  # some estimators start processes by default
                if "steps" in stored:
                    fit = _Learned(Formula(stored["steps"]), stored["invented"])
                else:
                    fit = _Fitted(self, *stored["training"])
                found, frozen = fit.state()["probe"], stored["probe"]
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(f"The frozen regressor cannot be rebuilt ({error}).") from None
        if not np.allclose(found, frozen, rtol=0, atol=1e-8 * np.abs(frozen).max()):
            raise InputError(
                "The regressor does not repeat the frozen fit. Install the version of "
                "scikit-learn with which it was frozen."
            )
        return fit


class _Learned(NamedTuple):
    formula: Formula
    invented: np.ndarray  # rows on which a reopened formula must repeat the frozen one

    def predict(self, terms: np.ndarray) -> np.ndarray:
        return self.formula.predict(terms)

    def state(self) -> dict[str, Any]:
        probe = self.predict(self.invented)
        return {"steps": self.formula.steps, "invented": self.invented, "probe": probe}


class _Fitted:
    def __init__(
        self, method: RegressorEffects, terms: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> None:
        self.training, self._names = (terms, values, weights), method.encoding.names
        self.regressor = last = clone(method.regressor)
        keyword, options = "sample_weight", {}
        if isinstance(last, Pipeline):
            keyword, last = f"{last.steps[-1][0]}__{keyword}", last[-1]
        self._repeats_rows = np.ptp(weights) > 0 and not has_fit_parameter(last, "sample_weight")
        if self._repeats_rows:  # it takes no weights, so rows are repeated in their proportion
            spokes = (np.arange(len(weights)) + 0.5) * weights.mean()
            drawn = np.searchsorted(np.cumsum(weights), spokes)
            terms, values = terms[drawn], values[drawn]
        elif np.ptp(weights) > 0:
            options = {keyword: weights / weights.mean()}
        self.regressor.fit(pd.DataFrame(terms, columns=self._names), values, **options)

    def predict(self, terms: np.ndarray) -> np.ndarray:
        return np.ravel(self.regressor.predict(pd.DataFrame(terms, columns=self._names)))

    def learned(self) -> _Learned | None:
        terms, values, _ = self.training
        formula = formula_of(self.regressor, pd.DataFrame(terms, columns=self._names), values)
        if formula is None:
            return None
        if self._repeats_rows and any(step["form"] == "trees" for step in formula.steps):
            return None  # a leaf of three rows may be one person
        # Two digits, since the rows are drawn around the columns' means.
        rough = np.char.mod("%.1e", invented_rows(terms)).astype(float)
        return _Learned(formula, rough)

    def state(self) -> dict[str, Any]:
        return {"training": self.training, "probe": self.predict(self.training[0][:PROBES])}
