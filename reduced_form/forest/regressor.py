"""The honest forest of Athey, Tibshirani and Wager (2019), as a scikit-learn regressor."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from evaluation import InputError, columns
from evaluation.encoding import Encoding, holds_categories
from reduced_form.forest.grower import Grower, Settings
from reduced_form.named import NamedRegressor, unit_codes


class HonestForest(NamedRegressor):
    """Each tree draws `max_samples` of the rows or clusters, and chooses its splits on
    `honesty_fraction` of those; the others fill its leaves, at least `min_leaf_size` to each.

    A node of at most `min_node_size` rows is not split. It tries a Poisson number of columns with
    mean `max_features`, by default sqrt(columns) + 20. The forest does not depend on `n_jobs`.

    A DataFrame may have columns of text or of categories. Ordered ones are cut in their order.
    """

    def __init__(
        self,
        n_estimators: int = 2000,
        *,
        min_node_size: int = 2,
        min_leaf_size: int = 1,
        max_features: int | None = None,
        max_samples: float = 0.5,
        honesty_fraction: float = 0.5,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_node_size = min_node_size
        self.min_leaf_size = min_leaf_size
        self.max_features = max_features
        self.max_samples = max_samples
        self.honesty_fraction = honesty_fraction
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` names each row's cluster."""
        self._categories = _categories_of(X)
        numbers, y, weights = self._training(self._blanked(X), y, sample_weight)
        X, sources = self._with_categories(numbers, X)
        used = self._used = weights > 0
        self._rows = X.copy()
        self._grower = self.grower(unit_codes(groups, len(y))[used])
        self.trees_ = self._grower.grow(X[used], y[used], weights[used])
        importances = np.bincount(sources, self.trees_.importances)
        self.feature_importances_ = self._in_given_order(importances)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Every tree speaks, also for rows that it saw; `predict_out_of_bag` is for those."""
        X = self._terms(X)
        return self.trees_.predict(X, self.n_jobs)

    def predict_variance(self, X: Any) -> np.ndarray:
        """The sampling variance of each prediction, clustered if the fit was."""
        X = self._terms(X)
        if self.max_samples != 0.5:
            raise InputError("The variance comes from half samples, so it needs max_samples=0.5.")
        return self.trees_.variance(X, self.n_jobs)

    def predict_out_of_bag(self) -> np.ndarray:
        """For each training row, from the trees that never saw its cluster; NaN at weight zero."""
        check_is_fitted(self)
        found = np.full(len(self._used), np.nan)
        found[self._used] = self._grower.out_of_bag(self.trees_, self._rows[self._used])
        return found

    def grower(self, unit: np.ndarray) -> Grower:
        """The tree engine under these settings, for rows in these units."""
        for name in ("n_estimators", "min_node_size", "min_leaf_size", "max_features"):
            value = getattr(self, name)
            unset = value is None and name == "max_features"
            if not (unset or (isinstance(value, Integral) and int(value) > 0)):
                raise InputError(f"{name} must be a positive whole number, not {value!r}.")
        if not (0 < self.max_samples <= 1 and 0 < self.honesty_fraction < 1):
            raise InputError("max_samples and honesty_fraction are shares, between 0 and 1.")
        settings = Settings(
            self.n_estimators,
            self.min_node_size,
            self.min_leaf_size,
            self.max_features,
            self.max_samples,
            self.honesty_fraction,
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        return Grower(settings, np.unique(unit, return_inverse=True)[1], seed, self.n_jobs)

    def _terms(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._with_categories(self._new_rows(self._blanked(X)), X)[0]

    def _blanked(self, X: Any) -> Any:
        """With zeros for the categories, so that the rest is checked as any table of numbers."""
        if self._categories is None:
            return X
        if not isinstance(X, pd.DataFrame):
            raise InputError("This forest was fitted on categories, so it needs a DataFrame.")
        blank = X.copy(deep=False)
        for name in set(self._categories.sources):
            columns.complete(X, name)
            blank[name] = 0.0
        return blank

    def _with_categories(self, numbers: np.ndarray, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The trees' columns, and for each the column of `numbers` that it stands for."""
        if self._categories is None:
            return numbers, np.arange(numbers.shape[1])
        names = pd.Index(self.feature_names_in_[self._order])
        sources = names.get_indexer(pd.Index(self._categories.sources))
        plain = np.setdiff1d(np.arange(len(names)), sources)
        return np.hstack([numbers[:, plain], self._categories(X)]), np.r_[plain, sources]


def _categories_of(X: Any) -> Encoding | None:
    """scikit-learn keeps a table's names only if they are text."""
    if not (isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)):
        return None
    names = [name for name in X.columns if _is_category(columns.column(X, name))]
    return Encoding.of(X, names, ranked=True) if names else None


def _is_category(values: pd.Series) -> bool:
    """Dates, and True and False kept as objects, are read as numbers."""
    inferred = pd.api.types.infer_dtype(values)
    return inferred in ("categorical", "string", "mixed", "mixed-integer") and holds_categories(
        values
    )
