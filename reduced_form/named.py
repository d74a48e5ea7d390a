"""Regressors that match a table's columns by name, whatever their order."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from evaluation import InputError, columns, labels


class NamedRegressor(RegressorMixin, BaseEstimator):
    """Work is done on columns in order of name. `_order` says where each was in the input."""

    _sparse: str | bool = False

    def _training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        _refuse_bad_columns(X)
        X, y = validate_data(self, X, y, accept_sparse=self._sparse, dtype=float, y_numeric=True)
        names = getattr(self, "feature_names_in_", np.arange(X.shape[1]))
        self._order = np.argsort(names)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != y.shape:
            raise InputError(f"sample_weight has shape {weights.shape}, for {len(y):,} rows.")
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise InputError("Each weight must be finite and not negative, and not all zero.")
        return self._sorted(X), y.astype(float), weights

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            X = pd.DataFrame({name: columns.column(X, name) for name in self.feature_names_in_})
        _refuse_bad_columns(X)
        X = validate_data(self, X, accept_sparse=self._sparse, dtype=float, reset=False)
        return self._sorted(X)

    def _sorted(self, X: Any) -> Any:
        return X[:, self._order] if (np.diff(self._order) < 0).any() else X

    def _in_given_order(self, values: np.ndarray) -> np.ndarray:
        return values[..., np.argsort(self._order)]


def unit_codes(groups: Any, rows: int) -> np.ndarray:
    """0, 1, ... for clusters, whatever the order of rows; each row on its own without them."""
    if groups is None:
        return np.arange(rows)
    names = labels.keys(pd.Series(np.asarray(groups)))
    if len(names) != rows or (names == "").any():
        raise InputError(f"`groups` must name a cluster for each of the {rows:,} rows.")
    return pd.factorize(names, sort=True)[0]


def _refuse_bad_columns(X: Any) -> None:
    """scikit-learn would refuse them too, without saying which."""
    if isinstance(X, pd.DataFrame):
        texts = np.array([dtype.kind not in "biuf" for dtype in X.dtypes], dtype=bool)
        for name in X.columns[texts | X.isna().any().to_numpy() | X.columns.duplicated()]:
            columns.numbers(X, name)
