"""The search on coarsened covariates reports only what the exact likelihood says."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import dpsjax
from dpsjax.layout import coarse
from dpsjax.layout.sample import read_sample
from tests import logit


def people(count=13_000):
    generator, rows = np.random.default_rng(1), logit.people(count)
    rows["x"] = generator.normal(size=count)
    return rows.assign(y=generator.binomial(1, expit(0.3 + 0.8 * rows.x - 0.5 * rows.z)))


@pytest.fixture
def made(monkeypatch):
    samples, coarsened = [], coarse.coarsened
    monkeypatch.setattr(
        coarse, "coarsened", lambda *x: samples.append(coarsened(*x)) or samples[-1]
    )
    return samples


def test_everyone_gets_a_real_and_nearby_profile_and_keeps_their_choice():
    rows = people()
    rows["x"] = 1e6 + 1e3 * rows["x"]
    exact = read_sample(logit.model(), rows, "y", None)
    found = coarse.coarsened(exact, np.arange(len(exact.profile)) % 3)
    x, z = found.covariates[:, found.profile[found.history_of_row]]
    assert 500 < found.covariates.shape[1] <= 1024 and len(found.profile) <= 2048
    assert np.isin(x, rows.x).all() and np.std(x - rows.x) < 0.02 * rows.x.std()
    assert (z == rows.z).all() and (found.choice[0, found.history_of_row] == rows.y).all()


def test_the_estimate_and_errors_are_the_textbook_logits(made):
    rows = people()
    problem = dpsjax.Problem(logit.model(), rows, choice="y", frequency="weight", errors="hessian")
    fit = problem.fit()
    coefficients, information, _ = logit.textbook(rows, rows.weight)
    assert_allclose(fit.theta, coefficients, atol=1e-7)
    assert_allclose(fit.covariance, np.linalg.inv(information), rtol=1e-6)
    problem.fit(coarsen=False)
    assert len(made) == 1


def test_every_listed_maximum_has_its_exact_likelihood(made):
    def utility(s, p):  # it has a maximum in each dip of the cosine
        return {"no": 0.0, "yes": p["a"] + (jnp.cos(p["b"]) / 3 + p["b"] / 60) * s.x + p["c"] * s.z}

    parameters = logit.model().parameters | {"b": dpsjax.Parameter(lower=-20, upper=20, scale=12)}
    model = logit.model(utility=utility, parameters=parameters)
    problem = dpsjax.Problem(model, people(), choice="y", starts=24)
    fit, exact = problem.fit(), problem.fit(coarsen=False)
    assert len(made) == 1 and len(fit.optima) > 3 and sum(x.starts for x in fit.optima) == 24
    assert_allclose(fit.theta, exact.theta, atol=1e-5)
    for optimum in fit.optima:
        assert optimum.loglik == pytest.approx(problem.loglik(optimum.params), abs=1e-8)


def test_the_search_is_exact_if_a_neighbours_covariates_forbid_a_choice(made):
    rows = people()
    rows["x"] = np.arange(len(rows)) / 1024
    rows["y"] *= np.arange(len(rows)) % 2 == 0

    def utility(s, p):
        index = p["a"] + p["b"] * s.x + p["c"] * s.z
        return {"no": 0.0, "yes": jnp.where(s.x * 1024 % 2 == 0, index, -jnp.inf)}

    fit = dpsjax.Problem(logit.model(utility=utility), rows, choice="y").fit()
    assert len(made) == 1
    assert_allclose(fit.theta, logit.textbook(rows[::2])[0], atol=1e-7)
