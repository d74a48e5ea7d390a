"""What follows from a fit of a user's own model."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

import dpsjax
from tests import careers, logit
from tests.careers import PARAMS


@pytest.fixture(scope="module")
def panel():
    entrants = careers.people(12_000).assign(tenure=0, who=range(12_000))
    entrants["year"] = entrants["year"].clip(upper=2)
    drawn = dpsjax.simulate(careers.model(), PARAMS, entrants, seed=5, periods=None)
    return drawn.reset_index(drop=True)


@pytest.fixture(scope="module")
def fit(panel):
    return dpsjax.Problem(careers.model(), panel, choice="choice", person="who").fit(starts=2)


def delta_method(fit, function):
    gradients = careers.slopes(function, fit.params).reshape(len(fit.params), -1)
    return np.sqrt(np.diag(gradients.T @ fit.covariance.to_numpy() @ gradients))


def test_simulated_panels_recover_the_parameters(fit, panel):
    assert fit.converged
    assert (panel.groupby("who")["simulated_type"].nunique() == 1).all()
    assert (panel.groupby("who")["year"].max() == careers.LAST).all()
    table = fit.table()
    assert ((table["estimate"] - pd.Series(PARAMS)).abs() < 3.3 * table["std_error"]).all()


def test_simulated_choices_and_moves_have_the_declared_chances():
    alike = careers.people(1).assign(year=2, tenure=1, skill=0).iloc[[0] * 40_000]
    drawn = dpsjax.simulate(careers.model(), PARAMS, alike, periods=2)
    first, second, row = drawn.iloc[::2], drawn.iloc[1::2], next(alike.itertuples())
    chances = careers.shares(PARAMS, row)[:, None] * careers.by_type(PARAMS, row)
    counts = pd.crosstab(first["simulated_type"].to_numpy(), first["choice"].to_numpy()).to_numpy()
    assert chisquare(counts.ravel(), chances.ravel() * len(alike)).pvalue > 0.001
    tenure = np.bincount(second["tenure"][first["choice"].to_numpy() == 1])
    assert chisquare(tenure, np.array([0.05, 0.15, 0.8]) * tenure.sum()).pvalue > 0.001


def test_simulation_follows_its_seed(fit, panel):
    assert fit.simulate(seed=1).equals(fit.simulate(seed=1))
    assert not fit.simulate(seed=1).equals(fit.simulate(seed=2))
    assert len(fit.simulate()) == panel["who"].nunique()


def test_predictions_and_their_errors_match_enumeration(fit, panel):
    rows, bonus = panel.query("who == 4"), [0, 1.0, 1, 1, 1]

    def expected(p):
        own = list(rows.itertuples())
        joint, found = careers.shares(p, own[0]), []
        for row, then in zip(own, [*own[1:], own[-1]], strict=True):
            found.append(joint @ careers.by_type(p, row, bonus=bonus) / joint.sum())
            joint = joint * careers.by_type(p, row)[:, row.choice] * careers.moved(p, row, then)
        return found

    found = fit.predict(rows, tables={"bonus": bonus}, std_errors=True)
    assert_allclose(found[careers.CHOICES], expected(fit.params), atol=1e-13)
    errors = found[[f"{choice}_std_error" for choice in careers.CHOICES]].to_numpy()
    assert_allclose(errors.ravel(), delta_method(fit, expected), atol=1e-8)


def test_an_unavailable_choice_is_predicted_never_and_surely(fit):
    found = fit.predict(careers.people(3).assign(skill=4), std_errors=True)
    assert (found[["study", "study_std_error"]] == 0).all(axis=None)


def test_posterior_types_follow_bayes_rule(fit, panel):
    rows = panel.query("who == 4")
    own = list(rows.itertuples())
    moves = [careers.moved(fit.params, *pair) for pair in itertools.pairwise(own)]
    joint = careers.joint(fit.params, own) * np.prod(moves, axis=0)
    assert_allclose(fit.type_probabilities().loc[rows.index], [joint / joint.sum()] * len(rows))


def test_type_shares_and_their_errors(fit, panel):
    first = list(panel.drop_duplicates("who").itertuples())

    def expected(p):
        return np.mean([careers.shares(p, row) for row in first], axis=0)

    found = fit.type_shares()
    assert_allclose(found["share"], expected(fit.params))
    assert_allclose(found["std_error"], delta_method(fit, expected), rtol=1e-6)


def test_save_and_load(fit, panel, tmp_path):
    path, rows = tmp_path / "fit.json", panel.query("who == 4")
    fit.save(path)
    bare = dpsjax.Fit.load(path)
    assert (bare.optima, bare.std_errors, bare.summary()) == (
        fit.optima,
        fit.std_errors,
        fit.summary(),
    )
    with pytest.raises(dpsjax.InputError, match="give the model"):
        bare.predict(rows)
    whole = dpsjax.Fit.load(path, model=careers.model())
    pd.testing.assert_frame_equal(whole.predict(rows), fit.predict(rows))
    with pytest.raises(dpsjax.InputError, match="holds no data"):
        whole.predict()
    with pytest.raises(dpsjax.InputError, match="another model"):
        dpsjax.Fit.load(path, model=logit.model())

    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(dpsjax.InputError, match=r"format 99.*Upgrade"):
        dpsjax.Fit.load(path)
    path.write_text(path.read_text()[:100])
    with pytest.raises(dpsjax.InputError, match="damaged"):
        dpsjax.Fit.load(path)
