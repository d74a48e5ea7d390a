"""Any scikit-learn regressor as a method: one fit for each arm of the reference."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import all_estimators
from sklearn.utils.validation import has_fit_parameter

from evaluation import InputError
from evaluation.errors import suggestion
from evaluation.evidence import Pooled
from reduced_form.arms import ArmRegressions

PROBES = 200  # rows on which a refit must repeat the frozen one


class RegressorEffects(ArmRegressions):
    """The regressor gets a table of numbers, with gaps filled and flagged and text as indicators.

    It is frozen as its settings and its training rows, never as code, and is fitted again on
    opening. That needs every part of it to be scikit-learn's own.
    """

    def __init__(self, regressor: Any, covariates: Sequence[str]) -> None:
        super().__init__(covariates)
        self.regressor = regressor

    def _fits(self, terms: np.ndarray, seen: Pooled, outcomes: dict[str, Any], seed: int) -> Any:
        self.regressor = clone(self.regressor)
        for name, value in self.regressor.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                self.regressor.set_params(**{name: seed % 2**32})
        return {
            name: _Fitted(self, terms[rows], values[rows], seen.weight[rows])
            for name, (values, rows) in outcomes.items()
        }

    def state(self) -> dict[str, Any] | None:
        try:
            recipe = _recipe(self.regressor)
        except LookupError:
            return None
        fits = {
            name: {"training": fit.training, "probe": fit.probe()}
            for name, fit in self.fits.items()
        }
        return self._common_state() | {"regressor": recipe, "fits": fits}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        method = cls(_built(state["regressor"]), state["covariates"])._restore(state)
        method.fits = {name: _Fitted(method, *x["training"]) for name, x in state["fits"].items()}
        for name, fit in method.fits.items():
            frozen = state["fits"][name]["probe"]
            if not np.allclose(fit.probe(), frozen, rtol=0, atol=1e-8 * np.abs(frozen).max()):
                raise InputError("This version of scikit-learn does not repeat the frozen fit.")
        return method


class _Fitted:
    def __init__(
        self, method: RegressorEffects, terms: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> None:
        self.training, self._names = (terms, values, weights), method.encoding.names
        self.regressor = last = clone(method.regressor)
        keyword, options = "sample_weight", {}
        if isinstance(last, Pipeline):
            keyword, last = f"{last.steps[-1][0]}__{keyword}", last[-1]
        if np.ptp(weights) > 0 and has_fit_parameter(last, "sample_weight"):
            options = {keyword: weights / weights.mean()}
        elif np.ptp(weights) > 0:  # it takes no weights, so rows are repeated in their proportion
            spokes = (np.arange(len(weights)) + 0.5) * weights.mean()
            drawn = np.searchsorted(np.cumsum(weights), spokes)
            terms, values = terms[drawn], values[drawn]
        self.regressor.fit(pd.DataFrame(terms, columns=self._names), values, **options)

    def predict(self, terms: np.ndarray) -> np.ndarray:
        return np.ravel(self.regressor.predict(pd.DataFrame(terms, columns=self._names)))

    def probe(self) -> np.ndarray:
        return self.predict(self.training[0][:PROBES])


@functools.cache
def _estimators(kind: str | None = None) -> dict[str, type]:
    return dict(all_estimators(kind))


def named_estimator(name: str, options: Mapping[str, Any], kind: str | None = "regressor") -> Any:
    """Only scikit-learn's own are found, so that a name in a file cannot run other code."""
    known = _estimators(kind)
    if name not in known:
        raise InputError(
            f"scikit-learn has no {kind or 'estimator'} '{name}'. {suggestion(name, known)}"
        )
    try:
        return known[name](**options)
    except TypeError as error:
        raise InputError(f"{error}.") from None


def _recipe(value: Any) -> Any:
    """Raises LookupError for what JSON cannot say."""
    if (name := type(value).__name__, type(value)) in _estimators().items():
        return {"estimator": [name, _recipe(value.get_params(deep=False))]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _recipe(each) for key, each in value.items()}}
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": list(map(_recipe, value))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value}
    if isinstance(value, float):
        return {"float": repr(float(value))}  # JSON has no NaN or infinity
    if value is None or isinstance(value, str | int | np.integer):
        return {"plain": value}
    raise LookupError


def _built(recipe: dict[str, Any]) -> Any:
    match next(iter(recipe.items())):
        case "estimator", (name, options):
            return named_estimator(name, _built(options), kind=None)
        case "dict", entries:
            return {key: _built(each) for key, each in entries.items()}
        case "list", items:
            return list(map(_built, items))
        case "tuple", items:
            return tuple(map(_built, items))
        case "float", text:
            return float(text)
        case _, value:
            return value
