"""Faults that users of other estimators have reported."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, logsumexp
from threadpoolctl import threadpool_info, threadpool_limits

import dpsjax
from dpsjax import InputError, Parameter, Problem, Types
from dpsjax.optimise import ascent
from dpsjax.optimise.convergence import judge
from dpsjax.optimise.inference import infer
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.space import parameter_space
from tests import careers, logit

FRAME = logit.people()
SIGN = 2 * FRAME["y"] - 1
MIXTURE = {
    "parameters": {"a": Parameter([-1, 1], by_type=True), "b": Parameter(), "c": Parameter()},
    "types": Types(2),
}


def mixture_params(low, high, share=0.0):
    return {"a[1]": low, "a[2]": high, "b": 0.0, "c": 0.0, "share[2:const]": share}


@pytest.fixture(scope="module")
def mixture():
    return Problem(logit.model(**MIXTURE), FRAME, choice="y")


def test_utilities_of_800_do_not_overflow(mixture):
    value, gradient = mixture.loglik_and_gradient(mixture_params(800, 900))
    refusals = (FRAME["y"] == 0).sum()
    assert_allclose(value, -refusals * (800 + np.log(2)), rtol=1e-13)
    assert_allclose(gradient["a[1]"], -refusals)


def test_a_long_panel_does_not_underflow():
    periods = 1500
    panel = pd.DataFrame({"who": 0, "period": range(periods), "x": 0.0, "z": 0.0, "y": 0})
    problem = Problem(
        logit.model(**MIXTURE, periods=range(periods)), panel, choice="y", person="who"
    )
    value, gradient = problem.loglik_and_gradient(mixture_params(1, 2))
    assert_allclose(value, logsumexp(periods * log_expit([-1, -2]), b=0.5), rtol=1e-12)
    assert_allclose(gradient["a[1]"], -periods * expit(1), rtol=1e-10)


def test_a_mixture_logs_the_average(mixture):
    average = 0.25 * expit(-2 * SIGN) + 0.75 * expit(3 * SIGN)
    found = mixture.loglik(mixture_params(-2, 3, share=np.log(3)))
    assert_allclose(found, np.log(average).sum(), rtol=1e-13)


def test_a_type_of_weight_zero_gives_finite_gradients(mixture):
    value, gradient = mixture.loglik_and_gradient(mixture_params(0.5, 3, share=-5000))
    assert_allclose(value, log_expit(0.5 * SIGN).sum(), rtol=1e-13)
    assert_allclose(gradient["a[1]"], (FRAME["y"] - expit(0.5)).sum())
    assert gradient["a[2]"] == gradient["share[2:const]"] == 0


@pytest.mark.parametrize("blocked", ["no", "yes"])
def test_an_unavailable_choice_gives_finite_gradients(blocked):
    def utility(s, p):
        both = logit.utility(s, p)
        return both | {blocked: jnp.where(s.x > 1, -jnp.inf, both[blocked])}

    frame = FRAME.assign(y=FRAME["y"].where(FRAME["x"] <= 1, int(blocked == "no")))
    model = logit.model(utility=utility, periods=range(3))
    fit = Problem(model, frame, choice="y").fit(starts=1)
    assert fit.converged
    assert_allclose(list(fit.params.values()), logit.textbook(frame.query("x <= 1"))[0], atol=1e-6)
    with pytest.raises(InputError, match=r"choice is unavailable.* in rows \d+"):
        Problem(model, FRAME, choice="y").fit()


def test_one_period_is_a_static_logit():
    fit = Problem(logit.model(), FRAME, choice="y").fit()
    assert_allclose(list(fit.params.values()), logit.textbook(FRAME)[0], atol=1e-7)


def test_discount_zero_is_a_static_logit():
    frame, p = careers.people(80).assign(rich=[0, 1] * 40), careers.PARAMS | {"talent[2]": -0.6}
    work = 0.7 * np.log1p(frame["tenure"] + frame["skill"]) + np.array(careers.BONUS)[frame["year"]]
    study = np.where(frame["skill"] < 4, -0.6 - 0.4 * frame["distance"], -np.inf)
    utilities = np.array([0 * work, work, study])
    expected = (utilities[frame["choice"], range(80)] - logsumexp(utilities, axis=0)).sum()
    found = Problem(careers.model(discount=0), frame, choice="choice").loglik(p)
    assert_allclose(found, expected, rtol=1e-13)


def test_a_stalled_optimiser_is_not_reported_as_converged(monkeypatch):
    monkeypatch.setattr(ascent, "MOST_STEPS", 0)
    fit = Problem(logit.model(), FRAME, choice="y").fit(starts=1)
    assert not fit.converged
    assert set(fit.std_errors.values()) == {None}
    assert "did not converge" in fit.warnings[0]


def test_a_saddle_point_gets_no_errors_and_is_left():
    def utility(s, p):
        return {"no": 0.0, "yes": p["a"] * p["b"] * s.x + (p["a"] - p["b"]) * s.z * s.x**2}

    frame = pd.concat([FRAME.assign(z=0.0), FRAME.assign(z=1.0, y=0), FRAME.assign(z=1.0, y=1)])
    model = logit.model(utility=utility, parameters=dict.fromkeys("ab", Parameter(scale=1)))
    problem = Problem(model, frame, choice="y")
    assert_allclose(list(problem.loglik_and_gradient({"a": 0, "b": 0})[1].values()), 0, atol=1e-10)
    objective = Objective(problem._criterion, parameter_space(problem._criterion, {}, {}, {}, None))
    saddle = judge(objective, objective(np.zeros(2)))
    assert not saddle.converged
    uncertainty, _ = infer(objective, saddle, problem._people, "sandwich")
    assert np.isnan(uncertainty.std_errors(np.eye(2))).all()
    fit = problem.fit(starts=1)
    assert fit.converged
    assert fit.loglik > saddle.at.criterion + 1


def test_float32_is_refused():
    narrow = jnp.array([0.1, 0.2])

    def utility(s, p):
        return {"no": narrow[s.period], "yes": logit.utility(s, p)["yes"]}

    with pytest.raises(InputError, match=r"float32.*numpy\.array"):
        Problem(logit.model(utility=utility), FRAME, choice="y")
    with pytest.raises(InputError, match="Table 'costs' is float32"):
        Problem(logit.model(tables={"costs": narrow}), FRAME, choice="y")


def test_an_out_of_range_state_is_refused_not_clamped():
    frame = careers.people(20)
    frame.loc[[3, 11], "skill"] = [6, 1]
    with pytest.raises(InputError, match=r"'skill' is outside .* in rows 3, 11"):
        Problem(careers.model(), frame, choice="choice")


def test_an_index_beyond_a_table_is_refused_not_clamped():
    model = careers.model(tables={"bonus": np.zeros(4)})
    with pytest.raises(InputError, match=r"reads beyond the end of an array at year = 4"):
        Problem(model, careers.people(20), choice="choice")


def test_a_changed_global_is_not_hidden_by_compiled_code():
    costs = np.zeros(2)

    def utility(s, p):
        return logit.utility(s, p) | {"no": costs[0] + jnp.asarray(costs)[s.period + 1]}

    for at in (0, 1, 0):
        costs[at] += 1e-9
        found = Problem(logit.model(utility=utility), FRAME, choice="y").loglik(
            dict.fromkeys("abc", 0)
        )
        assert_allclose(found, log_expit(-costs.sum() * SIGN).sum(), rtol=1e-13)


def test_shuffled_rows_and_columns_change_nothing():
    fit = Problem(logit.model(), FRAME, choice="y").fit(starts=1)
    shuffled = FRAME.sample(frac=1, random_state=0)[FRAME.columns[::-1]]
    assert Problem(logit.model(), shuffled, choice="y").fit(starts=1).params == fit.params
    pd.testing.assert_frame_equal(fit.predict(shuffled).sort_index(), fit.predict(FRAME))


SCRIPT = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax
before = dict(jax.config.values)
import dpsjax
from dpsjax.runtime import devices
from dpsjax.solver import likelihood
from tests import careers
likelihood.sizes_for_device = lambda: devices.Sizes(2000, 4, 0)
fit = dpsjax.Problem(careers.model(), careers.people(500), choice="choice").fit(starts=3, prior=2)
assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == "float32"
print(fit.params, fit.std_errors)
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot limit the cores")
def test_threads_change_nothing_and_global_settings_are_left_alone():
    def run(cores):
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-c", SCRIPT, str(cores)]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout

    assert run(1) == run(4)


def test_a_fit_saved_in_format_1_still_opens():
    fit = dpsjax.Fit.load("tests/stored/fit-format-1.json")
    rows = pd.read_csv("tests/stored/fit-format-1-effects.csv")
    found = fit.effects(rows)
    assert_allclose(found[["effect", "std_error"]], rows[["effect", "std_error"]], rtol=1e-9)
    assert fit.converged
    assert "mean effect on enrolment" in fit.summary()


def test_linear_algebra_has_one_thread_during_a_fit_and_its_own_number_after():
    def threads():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    during, problem = set(), dpsjax.Problem(logit.model(), logit.people(), choice="y")
    with threadpool_limits(2):
        problem.fit(progress=lambda *_: during.update(threads()))
        assert (during, threads()) == ({1}, {2})
