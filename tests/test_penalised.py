import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.feature_selection import SequentialFeatureSelector

from evaluation import InputError
from reduced_form import Lasso, Ridge, SubsetSelection, plot_cross_validation, plot_path
from reduced_form.penalised import folds
from tests import peer

DENSE = peer.table("glmnet_dense")
X, Y = DENSE.filter(regex="x"), DENSE.y
WIDE = peer.table("hdm_wide")


@pytest.mark.parametrize("case", ["standardized", "raw"])
@pytest.mark.parametrize("name", ["glmnet_dense", "glmnet_wage"])
def test_against_glmnet(name, case):
    frame, given = peer.table(name), peer.output(name)
    dummies = list(frame.columns.intersection(["ind", "prov", "loc"]))
    terms = pd.get_dummies(frame, columns=dummies, prefix_sep="", dtype=float)[given["columns"]]
    terms = sparse.csr_array(terms.to_numpy()) if dummies else terms
    expected, scale = given["cases"][case], len(given["pf"]) / sum(given["pf"])
    free = np.flatnonzero(np.equal(given["pf"], 0))
    options = {"unpenalised": free, "standardize": case != "raw"}
    for penalty, fitted in zip(given["lambda"], expected["fitted_first50"], strict=True):
        lasso = Lasso(penalty * scale, **options).fit(terms, frame.y)
        assert_allclose(lasso.predict(terms[:50]), fitted, atol=1e-7)
    fold = np.array(given["foldid"])
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in set(fold)]
    for rule, key in ("cv", "lambda_min"), ("cv_1se", "lambda_1se"):
        lasso = Lasso(rule, grid=np.multiply(given["cv_lambda"], scale), cv=folds, **options)
        assert lasso.fit(terms, frame.y).penalty_ == pytest.approx(expected["cv"][key] * scale)
    assert_allclose(lasso.cv_error_, expected["cv"]["cvm"], rtol=1e-4)


@pytest.mark.parametrize("target", ["y", "d"])
@pytest.mark.parametrize("name", ["hdm_homo", "hdm_hetero", "hdm_wide"])
def test_the_plug_in_penalty_against_hdm(name, target):
    frame, expected = peer.table(name), peer.output(name)["rlasso"][target]
    lasso = Lasso("plugin", post=True).fit(frame.filter(like="x"), frame[target])
    assert lasso.selected_ == expected["selected"]
    assert_allclose(
        [lasso.intercept_, *lasso.coef_], [expected["intercept"], *expected["beta"]], atol=1e-9
    )


def test_bic_is_the_lectures():
    lasso, rows = Lasso("bic").fit(X, Y), len(Y)
    full = linear_model.LinearRegression().fit(X, Y)
    noise = np.sum((Y - full.predict(X)) ** 2) / (rows - X.shape[1] - 1)
    squares = np.sum((Y - lasso.predict(X)) ** 2)
    assert lasso.bic_.min() == pytest.approx(
        (squares + np.log(rows) * len(lasso.selected_) * noise) / rows, rel=1e-4
    )


def test_clusters_stop_a_lasso_from_fitting_their_noise():
    generator, cluster = np.random.default_rng(0), np.repeat(np.arange(60), 30)
    x, y = generator.normal(size=(60, 30))[cluster], generator.normal(size=60)[cluster]
    for penalty in ("cv_1se", "plugin"):
        assert len(Lasso(penalty).fit(x, y).selected_) > 10
        assert len(Lasso(penalty).fit(x, y, groups=cluster).selected_) < 3


@pytest.mark.parametrize("frame", [DENSE, WIDE])
def test_ridge_against_scikit_learn(frame):
    terms, weights = frame.filter(like="x").to_numpy(), np.linspace(0.5, 1.5, len(frame))
    standard = terms / np.sqrt(np.diag(np.cov(terms.T, aweights=weights, bias=True)))
    expected = linear_model.Ridge(0.3 * len(frame)).fit(standard, frame.y, weights)
    assert_allclose(
        Ridge(0.3).fit(terms, frame.y, weights).predict(terms), expected.predict(standard)
    )


def correlated(seed):
    generator = np.random.default_rng(seed)
    terms = generator.normal(size=(40, 3)) @ generator.normal(size=(3, 10))
    terms += generator.normal(0, 0.4, (40, 10))
    return terms, terms @ generator.normal(size=10) + generator.normal(size=40)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_subset_against_enumeration(seed):
    terms, y = correlated(seed)

    def squares(chosen):
        return np.linalg.lstsq(np.column_stack([np.ones(40), terms[:, chosen]]), y)[1][0]

    path = SubsetSelection("best", size="bic").fit(terms, y).path_
    for size in range(1, 10):
        best = min(itertools.combinations(range(10), size), key=squares)
        assert tuple(np.flatnonzero(path[size])) == best


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_stepwise_selection_against_scikit_learn(direction):
    (terms, y), whole = correlated(0), [(np.arange(40), np.arange(40))]
    expected = SequentialFeatureSelector(
        linear_model.LinearRegression(), n_features_to_select=4, direction=direction, cv=whole
    )
    found = SubsetSelection(direction, size=4).fit(terms, y)
    assert found.selected_ == list(expected.fit(terms, y).get_support(indices=True))


SELECTORS = [
    Lasso(),
    Lasso("bic"),
    Lasso("plugin", unpenalised=["x7"]),
    SubsetSelection(),
    SubsetSelection("backward", size="bic"),
    SubsetSelection("best", max_size=2),
]


@pytest.mark.parametrize("model", SELECTORS, ids=str)
def test_awkward_columns_are_ordinary(model):
    terms = WIDE.filter(like="x").copy()
    expected = model.fit(terms, WIDE.y).predict(terms)
    assert {"x1"} <= set(model.selected_)
    awkward = terms.assign(z_constant=0.1, z_copy=5 - 3 * terms.x1).sample(
        frac=1, axis=1, random_state=0
    )
    assert_allclose(model.fit(awkward, WIDE.y).predict(awkward.iloc[:, ::-1]), expected, atol=1e-6)
    with pytest.raises(InputError, match="no column 'x3'"):
        model.predict(awkward.drop(columns="x3"))
    assert_allclose(model.fit(terms, np.full(100, 2.5)).predict(terms), 2.5)
    assert model.selected_ == []


@pytest.mark.parametrize("model", [Lasso(), Lasso("plugin"), Ridge(), SubsetSelection()], ids=str)
def test_row_order_and_units_change_nothing(model):
    expected = model.fit(X, Y).predict(X)
    order, scaled = np.random.default_rng(0).permutation(len(Y)), X * np.geomspace(1e-6, 1e6, 40)
    model.fit(scaled.iloc[order], 1e-5 * Y.iloc[order])
    assert_allclose(1e5 * model.predict(scaled), expected, atol=1e-6)


@pytest.mark.parametrize("model", [Lasso(), Ridge(), SubsetSelection()], ids=str)
def test_scikit_learns_checks(model):
    assert peer.failed_checks(model) == set()


def test_plots():
    lasso = Lasso().fit(X, Y)
    assert_allclose(plot_cross_validation(lasso).lines[-1].get_ydata(), lasso.cv_error_)
    assert plot_path(lasso).get_legend().get_texts()[0].get_text() == X.corrwith(Y).abs().idxmax()
    with pytest.raises(InputError, match="no such search"):
        plot_path(Lasso("plugin").fit(X, Y))


@pytest.mark.parametrize("kind", [Lasso, Ridge, SubsetSelection])
def test_condensing_tall_folds_changes_no_error(kind, monkeypatch):
    generator = np.random.default_rng(3)
    X = generator.normal(size=(1500, 8)) * np.geomspace(1e-3, 1e3, 8) + 1e4
    X[:, 6], X[:, 7] = np.arange(1500) == 9, 2 * X[:, 2]  # constant in most folds; and a repeat
    y, weights = X[:, 3] + X[:, 4] + generator.normal(size=1500), generator.uniform(1, 3, 1500)
    condensed, seen = folds._condensed, []
    monkeypatch.setattr(folds, "_condensed", lambda *x: seen.append(1) or condensed(*x))
    found = kind(unpenalised=[1]).fit(X, y, weights)
    monkeypatch.setattr(folds, "TALL", np.inf)
    assert_allclose(found.cv_error_, kind(unpenalised=[1]).fit(X, y, weights).cv_error_, rtol=1e-7)
    assert len(seen) == 5
