"""What intervals cover, and the draws that check them."""

import time
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dpsjax
from dpsjax import InputError, Parameter, Problem
from tests import logit

pytestmark = pytest.mark.slow

PEOPLE = logit.people()


class Reported(dpsjax.Specification):
    def __init__(self, **changes):
        self.changes = changes

    def declare(self, frame, weights):
        return logit.model(**self.changes)

    def quantities(self, fit):
        return {"slope": fit.params["b"]}


@pytest.fixture(scope="module")
def problem():
    return Problem(logit.model(), PEOPLE, choice="y", starts=1)


@pytest.mark.parametrize(("tilt", "close"), [(0.1, True), (1.5, False)])
def test_the_interval_covers_a_close_rival_maximum(tilt, close):
    def utility(s, p):  # either sign of b will do, but one fits z better
        return {
            "no": 0.0,
            "yes": p["a"] + p["b"] ** 2 * s.x - s.tables["tilt"] * jnp.tanh(9 * p["b"]) * s.z / 5,
        }

    parameters = {"a": Parameter(), "b": Parameter(0.1, scale=1)}
    model = Reported(utility=utility, parameters=parameters, tables={"tilt": tilt})
    fit = Problem(model, PEOPLE, choice="y").fit(starts=8)
    best, rival = fit.optima[:2]
    drop, margin = best.objective - rival.objective, 1.959964 * fit.std_errors["b"]
    assert rival.params["b"] < 0 < best.params["b"] and (drop < 2) == close
    lower = (
        rival.params["b"] - margin * np.sqrt(1 - drop / 2) if close else best.params["b"] - margin
    )
    ends = [lower, best.params["b"] + margin]
    assert_allclose(fit.quantities.loc["slope", ["lower", "upper"]], ends, rtol=1e-5)
    assert "95% interval {:.4g} to {:.4g}".format(*ends) in fit.summary()
    truth = dict.fromkeys(["slope", "b"], rival.params["b"])
    assert dpsjax.monte_carlo(lambda _: fit, truth, 2).covers.mean().tolist() == [close, False]


def test_the_interval_covers_the_other_priors_and_clusters_get_students_t():
    problem = Problem(
        Reported(), PEOPLE.assign(group=PEOPLE.group % 6), choice="y", cluster="group"
    )
    fit, *others = (problem.fit(starts=1, prior=x) for x in (0.15, 0.05, 0.45))
    margin = stats.t.ppf(0.975, 5) * fit.std_errors["b"]
    ends = others[0].params["b"] - margin, others[1].params["b"] + margin
    assert_allclose(fit.quantities.loc["slope", ["lower", "upper"]], ends, atol=2e-3)
    assert problem.fit(starts=1, errors="hessian").critical_value == pytest.approx(1.959964)


def test_coverage_of_parameters_is_by_students_t():
    fit = Problem(
        logit.model(), PEOPLE.assign(group=PEOPLE.group % 4), choice="y", cluster="group"
    ).fit(starts=1)
    truth = {x: fit.params[x] + t * fit.std_errors[x] for x, t in [("a", 3.17), ("b", 3.19)]}
    assert dpsjax.monte_carlo(lambda _: fit, truth, 2).covers.mean().tolist() == [1, 0]


def test_a_bootstrap_does_not_reuse_the_numbers_of_a_simulation_with_its_seed(problem):
    drawn = dpsjax.bootstrap(problem, problem.fit(), 2)
    for number in range(2):
        for seed in 0, [0, number]:
            users = np.random.default_rng(seed).multinomial(600, np.full(600, 1 / 600))
            assert abs(np.corrcoef(drawn.counts(number), users)[0, 1]) < 0.2


@pytest.mark.parametrize("cluster", [None, "group"])
def test_a_draw_has_its_own_errors(cluster):
    problem = Problem(logit.model(), PEOPLE, choice="y", cluster=cluster, weights="weight")

    def errors(fit):
        return {f"error {name}": error for name, error in fit.std_errors.items()}

    drawn = dpsjax.bootstrap(problem, problem.fit(starts=1), 2, statistic=errors)
    for number, found in drawn.draws.filter(like="error").iterrows():
        rows = PEOPLE.loc[PEOPLE.index.repeat(drawn.counts(number).astype(int))]
        _, information, scores = logit.textbook(rows, rows.weight)
        if cluster:  # each copy of a cluster is another
            copy = rows.groupby(level=0).cumcount().to_numpy()
            scores = pd.DataFrame(scores).groupby([rows.group.to_numpy(), copy]).sum().to_numpy()
            scores = scores * np.sqrt(30 / 29)
        assert_allclose(found, logit.sandwich(information, scores.T @ scores), rtol=1e-3)


def test_a_draws_errors_wait_until_they_are_read(problem, monkeypatch, tmp_path):
    from dpsjax.resampling import own_errors

    fit, calls, infer = problem.fit(), [], own_errors.infer
    monkeypatch.setattr(own_errors, "infer", lambda *x: calls.append(1) or infer(*x))
    dpsjax.bootstrap(problem, fit, 2, statistic=lambda x: {"yes": x.predict()["yes"].mean()})
    assert not calls

    def saved(draw):
        draw.save(tmp_path / "fit.json")
        return {"same": dpsjax.Fit.load(tmp_path / "fit.json").summary() == draw.summary()}

    assert (
        dpsjax.bootstrap(problem, fit, 2, statistic=saved).draws["same"].all() and len(calls) == 2
    )


def slowly_random(seed):
    """It gives other threads the chance to seed in between."""
    np.random.seed(seed)
    time.sleep(0.05)
    return np.random.random()


def test_functions_that_seed_numpy_give_a_plain_loops_numbers(problem):
    fit = problem.fit()

    def fit_of(number):
        best = replace(fit.optima[0], params=fit.params | {"a": slowly_random(number)})
        return replace(fit, estimate=replace(fit.estimate, optima=[best]))

    found = dpsjax.monte_carlo(fit_of, {"a": 0}, 6).estimates["a"]
    assert found.tolist() == list(map(slowly_random, range(6)))
    drawn = dpsjax.bootstrap(problem, fit, 6, statistic=lambda _: {"drawn": slowly_random(1)})
    assert drawn.draws["drawn"].tolist() == [slowly_random(1)] * 6


def test_counterfactuals_of_different_fits_give_no_error_of_their_difference(problem, tmp_path):
    fit, other = problem.fit(), Problem(logit.model(), PEOPLE[:300], choice="y").fit(starts=1)
    with pytest.raises(InputError, match="of different fits"):
        fit.counterfactual(PEOPLE) - other.counterfactual(PEOPLE)
    alone = (fit.counterfactual(PEOPLE) - other.counterfactual(PEOPLE, std_errors=False)).totals
    change = fit.predict(PEOPLE) - other.predict(PEOPLE)
    assert_allclose(alone["value"], change.mean())
    assert alone["std_error"].isna().all()
    fit.save(tmp_path / "fit.json")
    loaded, changed = (
        dpsjax.Fit.load(tmp_path / "fit.json", logit.model()),
        fit.counterfactual(params={"c": 0}),
    )
    assert_allclose(
        (changed - loaded.counterfactual(PEOPLE)).totals, (changed - fit.counterfactual()).totals
    )


def test_type_probabilities_after_matching_moments_are_the_shares():
    model = logit.model(
        covariates=["x"],
        utility=lambda s, p: {"no": 0.0, "yes": p["a"] + s.x},
        parameters={"a": Parameter([-2, 2], by_type=True, fixed=True)},
        types=dpsjax.Types(2),
    )
    moments = pd.DataFrame({"moment": ["choice == 'yes'"], "value": 0.6, "std_error": 0.01})
    fit = dpsjax.match_moments(model, PEOPLE[["period", "x"]], moments, starts=1)
    second = 1 / (1 + np.exp(-fit.params["share[2:const]"]))
    assert_allclose(fit.type_probabilities(), [[1 - second, second]] * 600)
