"""A covariate's zero, the unit of money and a poor start change no estimate, error or note."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from dpsjax import Model, Normal, Parameter, Problem, Types, profile_interval
from tests import logit

pytestmark = pytest.mark.slow

FRAME = logit.people()
BORN = 1985


def fitted(frame, model=None, **options):
    return Problem(model or logit.model(), frame, choice="y", **options).fit()


def assert_same_but_for(fit, expected, intercepts):
    assert fit.converged and expected.converged
    assert (fit.flags, fit.warnings) == (expected.flags, expected.warnings)
    assert_allclose(fit.loglik, expected.loglik, atol=1e-5)
    tables = (each.table().drop(intercepts) for each in (fit, expected))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)


@pytest.mark.parametrize("optimizer", logit.OPTIMIZERS)
@pytest.mark.parametrize("scale", [None, 1])
def test_birth_years_give_the_textbook_logit(scale, optimizer):
    coefficients, information, scores = logit.textbook(FRAME)
    covariance = np.linalg.solve(information, np.linalg.solve(information, scores.T @ scores).T)
    shift = np.array([[1, -BORN, 0], [0, 1, 0], [0, 0, 1]])
    model = logit.model(parameters=dict.fromkeys("abc", Parameter(scale=scale)))
    fit = fitted(FRAME.assign(x=FRAME.x + BORN), model, optimizer=optimizer)
    assert fit.converged and not fit.flags and not fit.warnings
    assert_allclose(fit.theta, shift @ coefficients, rtol=1e-5)
    assert_allclose(fit.covariance, shift @ covariance @ shift.T, rtol=1e-4)


def test_a_quadratic_in_birth_years():
    years = FRAME.x * 2 + FRAME.z
    plain, shifted = (fitted(FRAME.assign(x=x, z=x**2)) for x in (years, years + BORN))
    assert shifted.converged and not shifted.flags
    assert_allclose(shifted.loglik, plain.loglik, atol=1e-5)
    assert_allclose(shifted.std_errors["c"], plain.std_errors["c"], rtol=1e-2)


def test_birth_years_beside_types_and_in_their_shares():
    generator, count = np.random.default_rng(2), 400
    who = np.arange(count).repeat(6)
    cohort = generator.integers(-4, 5, count)
    high = generator.random(count) < expit(0.3 * cohort)
    frame = pd.DataFrame({"who": who, "period": np.tile(range(6), count), "x": cohort[who]})
    frame["z"] = who % 2
    frame["y"] = generator.binomial(1, expit(3.0 * high[who] - 1.5 + 0.2 * frame.x - frame.z / 2))
    declared = {"a": Parameter(by_type=True), "b": Parameter(), "c": Parameter()}
    model = logit.model(periods=range(6), parameters=declared, types=Types(2, ["x"]))
    plain, shifted = (fitted(frame.assign(x=frame.x + x), model, person="who") for x in (0, BORN))
    assert not plain.flags
    assert_same_but_for(shifted, plain, ["a[1]", "a[2]", "share[2:const]"])


@pytest.mark.parametrize("zero", [0, BORN])
def test_true_faults_are_named_whatever_the_zero(zero):
    shifted = FRAME.assign(x=FRAME.x + zero)
    separated = fitted(shifted.assign(y=FRAME.y.where(FRAME.z == 0, 1)))
    assert separated.flags == {"c": "runs off"}
    rest = fitted(FRAME.query("z == 0"), fixed={"c": 0})
    assert_allclose(separated.std_errors["b"], rest.std_errors["b"], rtol=1e-3)
    age_and_cohort = fitted(shifted.assign(z=30 - FRAME.x))
    assert age_and_cohort.flags == dict.fromkeys("abc", "not identified")
    assert fitted(shifted.assign(y=(FRAME.x > 0) * 1)).flags["b"] == "runs off"


def scores_model(**changes):
    declaration = {
        "utility": lambda s, p: {"no": 0.0, "yes": p["a"]},
        "outcomes": {"score": lambda s, p: {"yes": Normal(p["mean"], p["sd"])}},
        "parameters": {"a": Parameter(), "mean": Parameter(), "sd": Parameter(1, lower=1e-9)},
    }
    return Model(periods=[0], states={}, choices=["no", "yes"], discount=0, **declaration | changes)


def scored(mean, sd):
    scores = np.random.default_rng(0).normal(mean, sd, len(FRAME))
    return FRAME.assign(score=np.where(FRAME.y, scores, np.nan))


@pytest.mark.parametrize(("mean", "sd"), [(20, 6), (100, 30), (5e4, 2e4), (1e4, 1), (0, 1e-4)])
def test_a_normal_outcome_far_from_its_start(mean, sd):
    frame = scored(mean, sd)
    fit, scores = fitted(frame, scores_model(), errors="hessian"), frame.score.dropna()
    assert fit.converged and not fit.flags and not fit.warnings
    spread = scores.std(ddof=0)
    assert_allclose(fit.theta[1:], [scores.mean(), spread], atol=1e-5 * sd, rtol=0)
    errors = spread / np.sqrt([len(scores), 2 * len(scores)])
    assert_allclose(list(fit.std_errors.values())[1:], errors, rtol=1e-4)


def test_a_mixture_of_outcomes_far_from_its_start():
    frame = scored(100, 5)
    frame["score"] += 60 * (np.arange(len(frame)) % 3 == 0)
    declared = scores_model().parameters | {"mean": Parameter(by_type=True)}
    fit = fitted(frame, scores_model(parameters=declared, types=Types(2)))
    assert fit.converged and not fit.flags
    means = frame.score.groupby(frame.score > 130).mean()
    assert_allclose([fit.params["mean[1]"], fit.params["mean[2]"]], means, rtol=1e-6)


@pytest.mark.parametrize("dollars", [30, 2e4])
def test_utilities_in_dollars(dollars):
    def utility(s, p):
        return {"no": p["cost"], "yes": s.x + p["c"] * s.z}

    declared = {"cost": Parameter(), "c": Parameter(), "shocks": Parameter(1, lower=0.01)}
    model = logit.model(utility=utility, parameters=declared, shock_scale="shocks")
    fit, plain = fitted(FRAME.assign(x=FRAME.x * dollars), model), fitted(FRAME, model)
    assert fit.converged and not fit.flags and not fit.warnings
    a, b, c = logit.textbook(FRAME)[0]
    assert_allclose(fit.theta / dollars, [-a / b, c / b, 1 / b], rtol=1e-5)
    assert_allclose(fit.covariance / dollars**2, plain.covariance, rtol=1e-3)


def test_the_unit_of_money_under_a_power():
    def utility(s, p):
        gain = ((s.x + s.z) ** (1 - p["g"]) - s.x ** (1 - p["g"])) / (1 - p["g"])
        return {"no": p["k"], "yes": p["a"] * gain}

    generator = np.random.default_rng(1)
    income = np.exp(generator.normal(0, 0.6, 1500)).round(1) + 0.2
    works = generator.logistic(size=1500) < 4 * (income**-0.5 - (income + 1) ** -0.5) - 1.2
    frame = pd.DataFrame({"period": 0, "y": works * 1})
    declared = {"a": Parameter(1), "g": Parameter(2), "k": Parameter()}
    model = logit.model(utility=utility, parameters=declared)
    plain = fitted(frame.assign(x=income, z=1), model, starts=8)
    assert not plain.flags
    for unit in 100, 1000, 30000:
        fit = fitted(frame.assign(x=income * unit, z=unit), model, starts=8)
        assert_same_but_for(fit, plain, ["a"])


def test_a_poor_start_does_not_turn_a_flat_direction_into_a_runaway():
    model = scores_model(
        outcomes={"score": lambda s, p: {"yes": Normal(p["mean"] + p["more"], p["sd"])}},
        parameters=scores_model().parameters | {"more": Parameter()},
    )
    fit = fitted(scored(100, 30), model)
    assert fit.converged and fit.flags == dict.fromkeys(["mean", "more"], "not identified")


def test_a_poor_start_does_not_bind_a_profile():
    problem = Problem(scores_model(), scored(5e4, 2e4), choice="y", errors="hessian")
    fit = problem.fit(starts=1)
    expected = fit.params["mean"] + np.array([-1.96, 1.96]) * fit.std_errors["mean"]
    assert_allclose(profile_interval(problem, fit, "mean"), expected, rtol=1e-3)
