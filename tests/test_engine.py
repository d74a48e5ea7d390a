"""The engine against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dpsjax
from dpsjax.layout.sample import read_sample
from dpsjax.runtime import logs
from dpsjax.runtime.devices import Sizes
from dpsjax.solver import likelihood, solver
from tests import careers
from tests.careers import PARAMS

FRAME = careers.people(120)


@pytest.fixture(scope="module")
def problem():
    return dpsjax.Problem(careers.model(), FRAME, choice="choice")


def assert_matches_enumeration(problem, frame, **options):
    value, gradient = problem.loglik_and_gradient(PARAMS)
    assert_allclose(value, careers.loglik(PARAMS, frame, **options), rtol=1e-12)
    expected = careers.slopes(lambda p: careers.loglik(p, frame, **options), PARAMS)
    assert_allclose([gradient[name] for name in PARAMS], expected, rtol=1e-7, atol=1e-7)


def test_likelihood_and_gradient_match_enumeration(problem):
    assert_allclose(problem.loglik(PARAMS), careers.loglik(PARAMS, FRAME), rtol=1e-12)
    assert_matches_enumeration(problem, FRAME)


def test_gradient_is_right_at_a_discount_near_one():
    problem = dpsjax.Problem(careers.model(discount=0.9999), FRAME, choice="choice")
    assert_matches_enumeration(problem, FRAME, discount=0.9999)


def test_a_persons_periods_are_summed_before_types_are_mixed():
    panel = FRAME.assign(person=np.arange(len(FRAME)) % 40).drop_duplicates(["person", "year"])
    panel["distance"] = panel["person"] % 7 / 3
    problem = dpsjax.Problem(
        careers.model(), panel, choice="choice", person="person", moves="ignore"
    )
    assert_matches_enumeration(problem, panel, person="person")


@pytest.mark.parametrize("sizes", [Sizes(150, 2, 0), Sizes(700, 3, 10_000)])
def test_tiling_changes_nothing(problem, monkeypatch, sizes):
    monkeypatch.setattr(solver, "sizes_for_device", lambda: sizes)
    tiled = dpsjax.Problem(careers.model(), FRAME, choice="choice")
    assert tiled._likelihood.tiling.count > 2
    (value, gradient), expected = (each.loglik_and_gradient(PARAMS) for each in (tiled, problem))
    assert_allclose([value, *gradient.values()], [expected[0], *expected[1].values()], rtol=1e-12)


def test_hessian_and_scores_are_derivatives(problem):
    theta, unit = np.array(list(PARAMS.values())), np.eye(len(PARAMS))
    scores, hessian = problem._weighted.scores_and_hessian(theta, unit)
    expected = careers.slopes(lambda p: list(problem.loglik_and_gradient(p)[1].values()), PARAMS)
    assert_allclose(hessian, expected, rtol=1e-6, atol=1e-7)
    own = careers.slopes(lambda p: careers.loglik(p, FRAME.iloc[[7]]), PARAMS)
    assert_allclose(scores[problem._sample.history_of_row[7]], own, atol=1e-8)


def test_the_pure_function_composes_with_jax(problem):
    value, gradient = problem.loglik_and_gradient(PARAMS)
    with jax.enable_x64():
        found, slopes = jax.jit(jax.value_and_grad(problem.loglik_function))(PARAMS)
        assert_allclose(found, value, rtol=1e-13)
        assert_allclose([slopes[name] for name in PARAMS], list(gradient.values()), rtol=1e-11)
    with pytest.raises(dpsjax.InputError, match="needs float64"):
        problem.loglik_function(PARAMS)


def test_other_tables_and_weights_need_no_compiling(problem, compilations):
    theta, bonus = np.array(list(PARAMS.values())), [0.0, 1.0, 2.0, -1.0, 0.0]
    problem.loglik_and_gradient(PARAMS)
    compilations.clear()
    changed = problem._likelihood.with_tables({"bonus": bonus}).weighted(
        2 * problem._weighted.weights
    )
    value, _ = changed.loglik_and_lane_scores(theta)
    assert_allclose(value, 2 * careers.loglik(PARAMS, FRAME, bonus=bonus), rtol=1e-12)
    assert not compilations
    jax.jit(lambda x: x + 1)(1)
    assert compilations  # the listener works


def test_only_reachable_states_are_solved_once_for_each_profile():
    model = careers.model()
    late = FRAME.iloc[[0] * 50].assign(year=4, tenure=1, skill=0, rich=[0, 1] * 25)
    solved = likelihood.Likelihood(model, read_sample(model, late, "choice", None))
    assert solved.sample.covariates.shape == (1, 1)
    reached = {tuple(node) for node in solved.graph.values.T.tolist()}
    assert reached == {(4, 1, 0), (5, 0, 0), (5, 1, 0), (5, 2, 0), (5, 1, 2)}


def test_a_move_that_is_impossible_at_the_start_is_still_followed():
    starts = careers.model().parameters | {"ease": dpsjax.Parameter(-1000)}
    problem = dpsjax.Problem(careers.model(parameters=starts), FRAME, choice="choice")
    assert_allclose(problem.loglik(PARAMS), careers.loglik(PARAMS, FRAME), rtol=1e-12)


def test_choices_may_be_given_by_name():
    named = FRAME.assign(choice=np.array(careers.CHOICES)[FRAME["choice"]])
    for frame in (named, named.astype({"choice": "category"})):
        other = dpsjax.Problem(careers.model(), frame, choice="choice")
        assert other.loglik(PARAMS) == dpsjax.Problem(
            careers.model(), FRAME, choice="choice"
        ).loglik(PARAMS)


def test_the_polynomials_agree_with_the_library():
    gaps = np.r_[np.linspace(-40, 40, 200_001), -700, 700, -800, 1e300, -1e300, -np.inf]
    with jax.enable_x64():
        total, (share,) = logs.softmax([jnp.zeros_like(gaps), jnp.asarray(gaps)])
    assert_allclose(total, np.logaddexp(0, gaps), rtol=2e-15)
    assert_allclose(share, np.exp(-np.logaddexp(0, -gaps)), rtol=1e-14)
