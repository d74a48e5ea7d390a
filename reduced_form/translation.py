"""Turns a fitted scikit-learn regressor into a formula that holds no person's values.

Nothing of an estimator is copied unless it is known to be a summary of several people. So what is
not understood here, such as neighbours, kernels, quantiles or a later release's new class, has no
formula, and is frozen privately.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, tree
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from evaluation.cuts import short_cuts
from evaluation.privacy import FEWEST_PEOPLE
from reduced_form.formulas import LEAF, Formula, Step, applied

PROBES, AGREEMENT = 50, 1e-9
MOST_LEVERAGE = 0.99  # above it, a linear fit passes through the person's own outcome
OF_MEANS = {"squared_error", "friedman_mse", "poisson", "gamma"}  # other losses take medians
SUMMARISING = StandardScaler, PCA, SelectorMixin
LOG_LINEAR = linear_model.PoissonRegressor, linear_model.GammaRegressor
FORESTS = ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor

# By node: the column (LEAF in a leaf), left child, right child, cut, value and number of people.
Nodes = tuple[np.ndarray, ...]


class _NoFormula(Exception):
    pass


def formula_of(fitted: Any, table: pd.DataFrame, outcome: np.ndarray) -> Formula | None:
    """It predicts as `fitted` does on the rows that it was fitted to."""
    X = table.to_numpy(float)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # of invented rows, and of rows without column names
            formula = Formula(list(_steps(_chain(fitted), X, list(table.columns))))
            _require(_agree(formula.predict(X), np.ravel(fitted.predict(table))))
    except Exception:  # also a user's own class, or a release that keeps its numbers elsewhere
        return None
    return None if _repeats_a_person(formula, X, outcome) else formula


def invented_rows(X: np.ndarray) -> np.ndarray:
    """Rows around and beyond the data, which are nobody's."""
    noise = np.random.default_rng(0).normal(size=(PROBES, X.shape[1]))
    return X.mean(axis=0) + 2 * _spread(X) * noise


def _chain(fitted: Any) -> list[Any]:
    if type(fitted) in (GridSearchCV, RandomizedSearchCV):
        return _chain(fitted.best_estimator_)
    if type(fitted) is Pipeline:
        parts = [each for _, each in fitted.steps if each not in (None, "passthrough")]
        return [link for each in parts for link in _chain(each)]
    return [fitted]


def _steps(chain: list[Any], X: np.ndarray, names: list[str] | None) -> Iterator[Step]:
    first, *rest = chain

    def table(rows: np.ndarray) -> Any:
        return rows if names is None else pd.DataFrame(rows, columns=names)

    def predicted(rows: np.ndarray) -> np.ndarray:
        given = table(rows)
        for each in chain[:-1]:
            given = each.transform(given)
        return np.reshape(chain[-1].predict(given), (-1, 1))

    # Whatever is linear from here on needs only its slopes, whichever classes make it up.
    if step := _as_linear(predicted, X):
        _require_crowds(X)
        yield step
    elif rest:
        step = _transforming(first, lambda rows: np.asarray(first.transform(table(rows))), X)
        yield step
        yield from _steps(rest, applied(step, X), None)
    else:
        yield from _predicting(first, X)


def _transforming(fitted: Any, transform: Callable[..., np.ndarray], X: np.ndarray) -> Step:
    if type(fitted) is PolynomialFeatures:
        return {"form": "products", "powers": fitted.powers_.astype(np.int64)}
    if isinstance(fitted, SUMMARISING) and (step := _as_linear(transform, X)):
        _require_crowds(X)
        return step
    raise _NoFormula


def _predicting(fitted: Any, X: np.ndarray) -> list[Step]:
    kind = type(fitted)
    if kind in (*LOG_LINEAR, linear_model.TweedieRegressor):
        _require_crowds(X)
        return [_linear(fitted.coef_[:, None], [fitted.intercept_], "exp")]
    if kind is MLPRegressor:
        _require(sum(each.size for each in fitted.coefs_) < len(X))  # or it could learn the rows
        _require_crowds(X)
        curves = [fitted.activation] * (len(fitted.coefs_) - 1) + [fitted.out_activation_]
        return list(map(_linear, fitted.coefs_, fitted.intercepts_, curves))
    if kind in (tree.DecisionTreeRegressor, tree.ExtraTreeRegressor, *FORESTS):
        _require(fitted.criterion in OF_MEANS)
        trees = [_nodes(each) for each in getattr(fitted, "estimators_", [fitted])]
        return [_trees(trees, X, np.float32), _linear([[1 / len(trees)]], [0])]
    if kind is ensemble.GradientBoostingRegressor:
        _require(fitted.loss in OF_MEANS and fitted.init is None)
        trees, start = [_nodes(x) for x in fitted.estimators_[:, 0]], fitted.init_.constant_[0]
        return [_trees(trees, X, np.float32), _linear([[fitted.learning_rate]], start)]
    if kind is ensemble.HistGradientBoostingRegressor:
        _require(fitted.loss in OF_MEANS and fitted.is_categorical_ is None)
        trees = [_histogram_nodes(each.nodes) for (each,) in fitted._predictors]
        curve = "identity" if fitted.loss == "squared_error" else "exp"
        return [_trees(trees, X, np.float64), _linear([[1]], fitted._baseline_prediction[0], curve)]
    raise _NoFormula


def _linear(slopes: Any, constants: Any, curve: str = "identity") -> Step:
    numbers = {"slopes": np.array(slopes, float), "constants": np.array(constants, float)}
    return {"form": "linear", **numbers, "curve": curve}


def _as_linear(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> Step | None:
    """Found by trying the function, and kept if it holds both on the rows and away from them."""
    centre, spread = X.mean(axis=0), _spread(X)
    try:
        values = function(np.vstack([centre, centre + np.diag(spread)]))
        slopes = (values[1:] - values[0]) / ((centre + spread) - centre)[:, None]
        # A slope that is only rounding would part people whom the regressor ties.
        slopes[np.abs(values[1:] - values[0]) <= 1e-15 * np.abs(values[0])] = 0
        step = _linear(slopes, values[0] - centre @ slopes)
        holds = all(_agree(applied(step, rows), function(rows)) for rows in (invented_rows(X), X))
    except (ValueError, TypeError, IndexError):  # it takes only some values, such as categories
        return None
    return step if holds else None


def _nodes(fitted: Any) -> Nodes:
    own = fitted.tree_
    column = np.where(own.children_left < 0, LEAF, own.feature)
    numbers = own.threshold, own.value[:, 0, 0], own.n_node_samples
    return column, own.children_left, own.children_right, *numbers


def _histogram_nodes(nodes: np.ndarray) -> Nodes:
    column = np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"])
    return column, *(nodes[x] for x in ("left", "right", "num_threshold", "value", "count"))


def _trees(trees: list[Nodes], X: np.ndarray, precision: type) -> Step:
    """`precision` is that in which scikit-learn compares a value with a cut."""
    sizes = np.array([len(each[0]) for each in trees])
    roots = sizes.cumsum() - sizes
    column, left, right, cut, value, people = map(np.concatenate, zip(*trees, strict=True))
    _require(people[column == LEAF].min() >= FEWEST_PEOPLE)
    numbers = np.where(column == LEAF, value, 0)
    for each in np.unique(column[column != LEAF]):
        values, own = np.unique(X[:, each]), column == each
        above = np.searchsorted(values.astype(precision).astype(float), cut[own], side="right")
        _require(above.min() > 0 and above.max() < len(values))
        numbers[own] = short_cuts(values[above - 1], values[above], near=cut[own])
    children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
    links = np.column_stack([column, children]).astype(np.int32)
    return {"form": "trees", "roots": roots, "links": links, "numbers": numbers}


def _require_crowds(X: np.ndarray) -> None:
    """That no column, and no sum of columns, singles out a person or two."""
    ordered, few = np.sort(X, axis=0), FEWEST_PEOPLE
    unusual = np.sum(ordered[len(X) // 2] != X, axis=0)
    _require(len(X) >= few and not ((unusual > 0) & (unusual < few)).any())
    standard = (X - X.mean(axis=0)) / _spread(X)
    basis = standard @ np.linalg.pinv(standard.T @ standard, rtol=1e-12, hermitian=True)
    _require(np.max(np.sum(basis * standard, axis=1)) + 1 / len(X) < MOST_LEVERAGE)


def _repeats_a_person(formula: Formula, X: np.ndarray, outcome: np.ndarray) -> bool:
    """Whether it gives back exactly an outcome that few people have, as a fit to a median does."""
    _, value, people = np.unique(outcome, return_inverse=True, return_counts=True)
    exact = np.abs(formula.predict(X) - outcome) <= 1e-12 * np.abs(outcome).max()
    return bool((exact & (people[value] < FEWEST_PEOPLE)).any())


def _spread(X: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.all(np.abs(found - expected) <= AGREEMENT * np.abs(expected).max(axis=0)))


def _require(condition: Any) -> None:
    if not condition:
        raise _NoFormula
