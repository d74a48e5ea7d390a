"""Estimates and errors against the textbook logit; identification; the search."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_expit

from dpsjax import Parameter, Problem, Types
from dpsjax.optimise import ascent, estimate, multistart
from dpsjax.optimise.convergence import judge
from dpsjax.runtime.compiler import on_cpu
from tests import logit

FRAME = logit.people()


def fitted(frame=FRAME, model=None, **options):
    return Problem(model or logit.model(), frame, choice="y", **options).fit()


def assert_estimates(fit, coefficients, errors):
    assert fit.converged
    assert_allclose(list(fit.params.values()), coefficients, atol=1e-6)
    assert_allclose(list(fit.std_errors.values()), errors, rtol=1e-5)


def test_each_kind_of_error():
    coefficients, information, scores = logit.textbook(FRAME)
    outer = scores.T @ scores
    for errors, expected in {
        "sandwich": logit.sandwich(information, outer),
        "hessian": logit.sandwich(information, information),
        "outer_product": logit.sandwich(outer, outer),
    }.items():
        assert_estimates(fitted(errors=errors), coefficients, expected)


def test_sampling_weights_and_clusters():
    coefficients, information, scores = logit.textbook(FRAME, FRAME["weight"])
    unclustered = logit.sandwich(information, scores.T @ scores)
    assert_estimates(fitted(weights="weight"), coefficients, unclustered)
    sums = pd.DataFrame(scores).groupby(FRAME["group"]).sum().to_numpy()
    fit = fitted(weights="weight", cluster="group")
    assert_estimates(fit, coefficients, logit.sandwich(information, sums.T @ sums * 30 / 29))
    rescaled = fitted(FRAME.assign(weight=FRAME["weight"] * 1000), weights="weight")
    assert_allclose(rescaled.loglik, fit.loglik)


@pytest.mark.parametrize("cluster", [None, "group"])
def test_frequency_weights_equal_repeated_rows(cluster):
    repeated = fitted(FRAME.loc[FRAME.index.repeat(FRAME["weight"])], cluster=cluster)
    fit = fitted(frequency="weight", cluster=cluster)
    assert_estimates(fit, list(repeated.params.values()), list(repeated.std_errors.values()))
    assert_allclose(fit.loglik, repeated.loglik)


def test_few_clusters_are_warned_of():
    fit = fitted(FRAME.assign(group=FRAME["group"] % 3), cluster="group")
    assert any("3 clusters do not outnumber the 3 parameters" in each for each in fit.warnings)
    assert fitted(cluster="group").warnings == []


@pytest.mark.parametrize("optimizer", ["newton", "optax", "jaxopt"])
def test_every_optimiser_reaches_a_bounded_maximum_unaided(optimizer, monkeypatch):
    # Newton steps would hide a broken optimiser.
    monkeypatch.setattr(estimate, "finish", lambda objective, at, _: judge(objective, at))
    monkeypatch.setattr(multistart, "maximise", lambda _, at: at)
    monkeypatch.setattr(estimate, "piloted", lambda objective: objective.space)
    fit = fitted(optimizer=optimizer, starts=1, bounds={"b": (None, 0.4)})
    expected = fitted(fixed={"b": 0.4}, starts=1)
    assert_allclose(fit.params["b"], 0.4, rtol=1e-14)
    assert_allclose(fit.loglik, expected.loglik, atol=2e-3)


def test_a_bound_that_binds_acts_as_a_fixed_value():
    bounded, fixed = fitted(bounds={"b": (0, 0.4)}), fitted(fixed={"b": 0.4})
    assert (bounded.flags, fixed.flags) == ({"b": "on a bound"}, {"b": "fixed"})
    assert bounded.converged
    assert bounded.std_errors["b"] is fixed.std_errors["b"] is None
    pd.testing.assert_frame_equal(bounded.table().iloc[:, :2], fixed.table().iloc[:, :2], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_units_change_nothing(unit):
    plain, rescaled = fitted().table(), fitted(FRAME.assign(x=FRAME["x"] * unit)).table()
    rescaled.loc["b", ["estimate", "std_error"]] *= unit
    pd.testing.assert_frame_equal(rescaled, plain, atol=1e-6)


def test_the_prior_is_the_stated_normal():
    declared = {
        "a": Parameter(scale=0.2, term_means={"c": 0.5}),
        "b": Parameter(scale=0.1, prior_mean=2),
        "c": Parameter(scale=0.3),
    }

    def loss(p):
        index = (2 * FRAME["y"] - 1) * (p[0] + p[1] * FRAME["x"] + p[2] * FRAME["z"])
        deviations = np.array([(p[0] + 0.5 * p[2]) / 0.2, (p[1] - 2) / 0.1, p[2] / 0.3]) / 0.5
        return deviations @ deviations / 2 - log_expit(index).sum()

    model, expected = logit.model(parameters=declared), minimize(loss, np.zeros(3))
    fit = fitted(model=model, prior=0.5)
    assert_allclose(list(fit.params.values()), expected.x, atol=1e-5)
    assert_allclose(fit.optima[0].objective, -expected.fun)
    assert_allclose([each.prior for each in fit.estimate.other_priors], [0.5 / 3, 1.5])
    held = minimize(lambda p: loss([*p, 1.0]), np.zeros(2))
    assert_allclose(
        fitted(model=model, prior=0.5, fixed={"c": 1}).params["a"], held.x[0], atol=1e-5
    )


def test_a_flat_direction_is_named_and_gets_no_invented_error():
    twins = FRAME.assign(z=FRAME["x"])
    fit = fitted(twins)
    assert fit.converged
    assert fit.flags == {"b": "not identified", "c": "not identified"}
    assert fit.std_errors["b"] is fit.std_errors["c"] is None
    assert "do not identify b, c" in fit.warnings[0]
    reduced = fitted(twins, fixed={"c": 0})
    assert_allclose(fit.std_errors["a"], reduced.std_errors["a"], rtol=1e-5)
    errors = [each.predict(std_errors=True)["yes_std_error"] for each in (fit, reduced)]
    assert_allclose(*errors, rtol=1e-5)
    assert fit.predict(FRAME.query("x != z"), std_errors=True)["yes_std_error"].isna().all()


def test_under_a_prior_a_flat_direction_keeps_the_priors_error():
    model = logit.model(parameters=dict.fromkeys("abc", Parameter(scale=1)))
    fit = fitted(FRAME.assign(z=0.0), model, prior=3.5)
    assert fit.flags == {"c": "not identified"}
    assert_allclose(fit.std_errors["c"], 3.5)


def test_perfect_prediction_is_named_as_running_off():
    separated = FRAME.assign(y=FRAME["y"].where(FRAME["z"] == 0, 1))
    fit = fitted(separated, starts=1)
    assert fit.flags == {"c": "runs off"}
    assert fit.std_errors["c"] is None
    assert "Runaway parameters: c." in fit.warnings[0]
    assert fitted(separated, prior=2.5).params["c"] < 10


def test_a_ridge_is_followed_to_its_end():
    """The curve is best as a straight line: an endless height, with no slope."""

    def utility(s, p):
        return {"no": 0.0, "yes": p["a"] + p["c"] * s.z + p["height"] * jnp.tanh(p["slope"] * s.x)}

    frame = FRAME.assign(x=np.cbrt(FRAME["x"]))
    declared = dict.fromkeys("ac", Parameter()) | dict.fromkeys(
        ["height", "slope"], Parameter(1, lower=0)
    )
    fit = fitted(frame, logit.model(utility=utility, parameters=declared), starts=1)
    assert fit.converged
    assert_allclose(fit.loglik, fitted(frame).loglik, atol=1e-4)
    assert fit.flags["height"] == "runs off"


@pytest.fixture(scope="module")
def mixture():
    declared = {"a": Parameter([2, -2], by_type=True), "b": Parameter(), "c": Parameter()}
    model = logit.model(parameters=declared, types=Types(2, ["group"]))
    return Problem(model, FRAME, choice="y", prior=2)


def test_types_are_reported_in_order_whatever_the_start(mixture):
    falling = mixture.fit(starts=1)
    rising = mixture.fit(starts=1, start={"a[1]": -2, "a[2]": 2})
    assert falling.params["a[1]"] < falling.params["a[2]"]
    assert_allclose(mixture.loglik(falling.params), falling.loglik)
    assert_allclose(falling.optima[0].objective, rising.optima[0].objective, atol=1e-6)
    assert mixture.fit(starts=1, fixed={"a[1]": 3}).params["a[1]"] == 3


def assert_same(fit, other):
    if on_cpu():
        assert fit.optima == other.optima
    else:  # a GPU adds up gradients in no fixed order
        assert_allclose(list(fit.params.values()), list(other.params.values()), atol=1e-4)


def test_an_interrupted_fit_resumes_from_its_finished_starts(mixture, tmp_path, monkeypatch):
    climbs, original = [], ascent.maximise

    def counted(objective, at):
        climbs.append(at)
        return original(objective, at)

    def interrupt(done, most):
        if done >= 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(ascent, "maximise", counted)
    unbroken = mixture.fit(starts=30)
    everything = len(climbs)
    with pytest.raises(KeyboardInterrupt):
        mixture.fit(starts=30, checkpoint=tmp_path, progress=interrupt)
    climbs.clear()
    resumed = mixture.fit(starts=30, checkpoint=tmp_path)
    assert 0 < len(climbs) <= everything - 9
    assert_same(resumed, unbroken)

    other = Problem(mixture.model, FRAME.assign(y=1 - FRAME["y"]), choice="y", prior=2)
    assert_same(other.fit(starts=2, checkpoint=tmp_path), other.fit(starts=2))
