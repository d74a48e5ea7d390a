"""Kernel regression as a scikit-learn regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from dpsjax.kernel import smoothing
from dpsjax.kernel.bandwidths import Scale, search
from dpsjax.kernel.criterion import Cells, Criterion
from dpsjax.runtime.blas import one_blas_thread
from evaluation import InputError, columns, labels
from evaluation.errors import shortlist
from evaluation.ordered import order_of, ranks
from reduced_form.named import NamedRegressor, unit_codes

MOST_LEVELS = 200
FARTHEST = 1e100  # in deviations, so that a square stays finite


class KernelRegression(NamedRegressor):
    """Local constant (`degree=0`) or local linear regression with a product kernel, as in R's np.

    `kinds` has a letter for each column: c continuous (Gaussian, in its own units), u unordered
    (1 - l if equal, else l / (levels - 1)), or o ordered (l ** gap). Without `bandwidths` they are
    chosen by least squares, leaving out each row, or each cluster if `fit` gets `groups`.

    An ordered column holds numbers or an ordered pandas category, whose gap is counted in ranks.
    """

    def __init__(
        self,
        kinds: str | None = None,
        degree: int = 0,
        *,
        bandwidths: Sequence[float] | None = None,
        starts: int = 4,
        random_state: int = 0,
    ) -> None:
        self.kinds = kinds
        self.degree = degree
        self.bandwidths = bandwidths
        self.starts = starts
        self.random_state = random_state

    @one_blas_thread()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        self._categories, self._orders = {}, {}
        if isinstance(X, pd.DataFrame):
            self._categories = {
                name: pd.Index(sorted(set(labels.keys(columns.complete(X, name)))))
                for name, kind in zip(X.columns, self.kinds or "", strict=False)
                if kind == "u"
            }
            self._orders = {
                name: order
                for name, kind in zip(X.columns, self.kinds or "", strict=False)
                if kind == "o" and (order := order_of(columns.complete(X, name)))
            }
        X, y, weights = self._training(self._coded(X), y, sample_weight)
        cluster = np.full(len(y), -1) if groups is None else unit_codes(groups, len(y))
        X, y, weights, cluster = (each[weights > 0] for each in (X, y, weights, cluster))
        scale = self._scale = self._checked_scale(X)
        if len(y) < 2 or (groups is not None and np.ptp(cluster) == 0):
            raise InputError("Cross-validation needs more than 1 sample, and more than 1 cluster.")
        mean = np.average(X, axis=0, weights=weights)
        deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
        self._centre = np.where(scale.continuous, np.median(X, axis=0), 0)
        self._unit = np.where(scale.continuous & (scale.levels > 1), deviation, 1)
        self._level, self._spread = np.median(y), np.std(y) or 1.0
        standard = (X - self._centre) / self._unit, (y - self._level) / self._spread
        self._cells = Cells.of(*standard, weights / weights.max(), cluster)

        self._error: float | None = None
        if self.bandwidths is None:
            found, self._error = search(
                self._cells, scale, self.degree, self.starts, self.random_state
            )
            self.bandwidths_ = self._in_given_order(found * self._unit)
        else:
            self.bandwidths_ = self._checked_bandwidths(scale)
        return self

    @property
    def cv_error_(self) -> float:
        """The mean squared error of the left-out predictions."""
        error = self._error
        if error is None:  # bandwidths were given, and predictions need not wait for this
            error = Criterion(self._cells, self._kinds, self.degree)(self._sharpness)[0]
        return float(error * self._spread**2)

    def predict(self, X: Any) -> np.ndarray:
        """Far from all data, the nearest rows decide."""
        at = ((self._new_rows(self._coded(X)) - self._centre) / self._unit).clip(
            -FARTHEST, FARTHEST
        )
        # A column that never varied says nothing, and a line along it would be rounding.
        at = np.where(self._scale.levels > 1, at, self._cells.points[0])
        cells, (query, example) = self._cells, columns.distinct_rows(at.T, len(at))
        terms = smoothing.moments(cells.points.T, cells.mean, self._kinds, self.degree)
        terms *= (cells.rows * cells.weight)[:, None]
        sources = smoothing.sources(cells.points.T, np.zeros(len(terms)), terms)
        found = smoothing.smooth(self._kinds, self.degree, self._sharpness, sources, at[example])
        return self._level + self._spread * found[query]

    @property
    def _kinds(self) -> str:
        return "".join(self._scale.kinds)

    @property
    def _sharpness(self) -> np.ndarray:
        return self._scale.sharpness(self.bandwidths_[self._order] / self._unit)

    def _coded(self, X: Any) -> Any:
        """A category that is new equals none of the old, but has no place in an order."""
        if isinstance(X, pd.DataFrame) and getattr(self, "_orders", None):
            X = X.copy()
            for name, order in self._orders.items():
                found = ranks(columns.complete(X, name), order)
                fault = f"Column '{name}' has a label outside its order ({shortlist(order)})"
                columns.refuse_rows(X, np.isnan(found), fault, "Declare it among the categories.")
                X[name] = found
        if isinstance(X, pd.DataFrame) and getattr(self, "_categories", None):
            X = X.copy()
            for name, known in self._categories.items():
                X[name] = known.get_indexer(pd.Index(labels.keys(columns.complete(X, name))))
        return X

    def _checked_scale(self, X: np.ndarray) -> Scale:
        kinds = "c" * X.shape[1] if self.kinds is None else self.kinds
        if len(kinds) != X.shape[1] or set(kinds) - set("cuo"):
            raise InputError(
                f"kinds needs c, u or o for each of {X.shape[1]} columns, not {kinds!r}."
            )
        if self.degree not in (0, 1) or self.starts < 1:
            raise InputError("degree is 0 or 1, and starts is at least 1.")
        levels = np.array([len(np.unique(values)) for values in X.T])
        scale = Scale(np.array(list(kinds))[self._order], levels)
        if levels[~scale.continuous].sum() > MOST_LEVELS:
            raise InputError(
                f"The discrete columns have {levels[~scale.continuous].sum():,} values in all, and "
                f"the limit is {MOST_LEVELS}. Merge rare ones, or call a column continuous."
            )
        return scale

    def _checked_bandwidths(self, scale: Scale) -> np.ndarray:
        given, widest = np.array(self.bandwidths, dtype=float), self._in_given_order(scale.widest)
        least = np.where(np.isinf(widest), np.finfo(float).tiny, 0)
        if given.shape != widest.shape or not np.all((given >= least) & (given <= widest + 1e-12)):
            raise InputError(
                "bandwidths needs a number for each column: positive if it is continuous, and "
                f"from 0 if not. The widest are {widest.round(4).tolist()}."
            )
        return given
