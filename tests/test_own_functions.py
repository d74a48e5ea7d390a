"""Whatever JAX a user writes works, or is refused by name; and a correction of it takes effect."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from scipy.special import expit

import dpsjax
from dpsjax import InputError, Problem
from tests import careers, logit

PEOPLE, AT = logit.people(60), {"a": 0.3, "b": 0.7, "c": -0.4}
X = PEOPLE["x"].to_numpy()
REAL = jax.ShapeDtypeStruct((), np.float64)
WEIGHTS = np.array([0.2, 0.3, 0.5])


def problem_with(term):
    def utility(s, p):
        return {"no": 0.0, "yes": p["a"] + term(p["b"], s.x) + p["c"] * s.z}

    parameters = {name: dpsjax.Parameter(x) for name, x in AT.items()}
    return Problem(logit.model(utility=utility, parameters=parameters), PEOPLE, choice="y")


def by_hand(term, slope, bend=0.0):
    """The log-likelihood and two derivatives in b, from the term and its own."""
    chance = expit(AT["a"] + term + AT["c"] * PEOPLE["z"].to_numpy())
    miss = PEOPLE["y"].to_numpy() - chance
    second = miss * bend - chance * (1 - chance) * slope**2
    return np.log(1 - abs(miss)).sum(), (miss * slope).sum(), second.sum()


def found_by(problem):
    value, gradient = problem.loglik_and_gradient(AT)
    return value, gradient["b"], -problem.information(AT)[1, 1]


@jax.custom_vjp
def square(b):
    return b * b


square.defvjp(lambda b: (square(b), b), lambda b, change: (2 * b * change,))


def square_on_the_host(factor=2.0):
    @jax.custom_jvp
    def function(b):
        return jax.pure_callback(np.square, REAL, b)

    function.defjvp(lambda b, change: (function(*b), factor * b[0] * change[0]))
    return function


def square_by_newton(b):
    """The root of 1 / y = 1 / b**2."""
    return lax.while_loop(lambda y: abs(y / b**2 - 1) > 1e-15, lambda y: y * (2 - y / b**2), 0.1)


def summed(b, x):
    return lax.fori_loop(0, 3, lambda i, total: total + jnp.asarray(WEIGHTS)[i] * b * b * x, 0)


def steps(x):
    return jnp.digitize(x, np.array([-1.5, 0.5]))


STEPS = np.digitize(X, [-1.5, 0.5])
# Each is b squared, times these values.
TERMS = {
    "fori_loop": (summed, X),
    "fori_loop to a covariate": (
        lambda b, x: lax.fori_loop(0, x.astype(int) + 2, lambda _, y: y + b * b, 0.0),
        X + 2,
    ),
    "while_loop": (lambda b, x: square_by_newton(b) * x, X),
    "checkpoint": (
        jax.checkpoint(lambda b, x: b * b * jnp.asarray(WEIGHTS)[steps(x)]),
        WEIGHTS[STEPS],
    ),
    "custom_vjp": (lambda b, x: square(b) * x, X),
    "callback": (lambda b, x: square_on_the_host()(b) * x, X),
    "short integers": (
        lambda b, x: b * b * (jax.nn.relu(steps(x) / 3 * 0.1) + jnp.exp(x > 0)),
        STEPS / 3 * 0.1 + np.exp(1.0 * (X > 0)),
    ),
}


QUICK = "fori_loop to a covariate", "custom_vjp", "short integers"


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in TERMS]
)
def test_any_jax_has_exact_derivatives(name):
    (term, values), b = TERMS[name], AT["b"]
    expected = by_hand(b * b * values, 2 * b * values, 2 * values)
    assert_allclose(found_by(problem_with(term)), expected, rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fori_loop to a covariate", "custom_vjp", "callback"])
def test_any_jax_among_many_choices(name):
    term, values = TERMS[name]
    model = logit.model(
        choices=list(range(8)),
        utility=lambda s, p: {j: term(p["b"], s.x) * j / 8 for j in range(8)},
        parameters={"b": dpsjax.Parameter(0.7)},
    )
    slopes = values[:, None] * np.arange(8) / 8
    shares = np.exp(0.49 * slopes) / np.exp(0.49 * slopes).sum(axis=1, keepdims=True)
    chosen = np.arange(len(X)), PEOPLE["y"]
    value, gradient = Problem(model, PEOPLE, choice="y").loglik_and_gradient({"b": 0.7})
    assert_allclose(value, np.log(shares[chosen]).sum(), rtol=1e-11)
    assert_allclose(gradient["b"], 1.4 * (slopes[chosen].sum() - (shares * slopes).sum()))


def hiding(b, x):
    function = jax.custom_jvp(lambda x: b * x)
    function.defjvp(lambda x, change: (function(*x), change[0]))
    return function(x)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda b, x: b * (steps(x) / 3 * math.pi), r"3.14159.*astype\(float\)"),
        (lambda b, x: jax.pure_callback(np.square, REAL, b), "cannot differentiate a callback"),
        (
            lambda b, x: lax.fori_loop(
                0, x.astype(int) + 2, lambda i, y: y + jnp.array(WEIGHTS)[i], b
            ),
            "beyond the end of an array",
        ),
        (lambda b, x: jax.vmap(square_by_newton)(b * np.ones(2)).sum(), "jax.lax.map in place"),
        (hiding, "reads 'b' from outside"),
    ],
)
def test_what_cannot_work_is_named(term, message):
    with pytest.raises(InputError, match=message):
        problem_with(term).loglik_and_gradient(AT)


def test_a_corrected_derivative_takes_effect(compilations):
    def slope_under(factor):
        function = jax.custom_jvp(lambda b: b * b)
        function.defjvp(lambda b, change: (function(*b), factor * b[0] * change[0]))
        return problem_with(lambda b, x: function(b) * x).loglik_and_gradient(AT)[1]["b"]

    expected = by_hand(0.49 * X, 1.4 * X)[1]
    assert_allclose([slope_under(3.0), slope_under(2.0)], [1.5 * expected, expected])
    compilations.clear()
    assert_allclose(slope_under(2.0), expected)
    assert not compilations


def test_two_derivatives_from_one_line_stay_apart_among_many_choices():
    def scaled(factor):
        function = jax.custom_jvp(lambda b: b * 1.0)
        function.defjvp(lambda b, change: (function(*b), factor * change[0]))
        return function

    model = logit.model(
        choices=list(range(8)),
        utility=lambda s, p: {j: scaled(j)(p["b"]) for j in range(8)},
        parameters={"b": dpsjax.Parameter()},
    )
    gradient = Problem(model, PEOPLE, choice="y").loglik_and_gradient({"b": 0.0})[1]
    assert_allclose(gradient["b"], (PEOPLE["y"] - 3.5).sum())


def test_a_corrected_callback_takes_effect_and_leaves_the_old_problem(compilations):
    settings = {"power": 1}

    def term(b, x):
        return b * jax.pure_callback(lambda x: x ** settings["power"] / 3, REAL, x)

    old = problem_with(term)
    settings["power"] = 2
    for problem, values in (old, X), (problem_with(term), X**2):
        assert_allclose(problem.loglik(AT), by_hand(0.7 * values / 3, 0)[0], rtol=1e-12)
    compilations.clear()
    problem_with(term).loglik(AT)
    assert not compilations


def test_a_global_that_a_jitted_helper_reads_is_read_again():
    size = [1.0]
    term = jax.jit(lambda b, x: size[0] * b * x)
    problem_with(term)
    size[0] = 2.0
    assert_allclose(problem_with(term).loglik(AT), by_hand(1.4 * X, 0)[0])


@pytest.mark.slow
def test_jaxs_checks_of_a_users_own_code_do_not_stop_ours():
    def results(model):
        problem = Problem(model, careers.people(20), choice="choice")
        solution = dpsjax.solve(model, careers.PARAMS, problem.frame)
        value, gradient = problem.loglik_and_gradient(careers.PARAMS)
        return [value, *gradient.values(), *solution.predict()["work"]]

    def model():
        return careers.model(terminal=lambda s, p: careers.terminal(s, p) + 0.123)

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.debug_infs(True),
        jax.disable_jit(),
    ):
        found = results(model())
    assert found == results(model())


@pytest.mark.slow
def test_the_pure_likelihood_under_strict_promotion():
    problem = Problem(careers.model(), careers.people(20), choice="choice")
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jax.jit(jax.grad(problem.loglik_function))(careers.PARAMS)
    expected = problem.loglik_and_gradient(careers.PARAMS)[1]
    assert_allclose([found[name] for name in expected], list(expected.values()))


@pytest.mark.parametrize("name", ["discount", "shock_scale"])
@pytest.mark.parametrize("given", [lambda s, p: 0.9, [0.9, 0.8], None])
def test_a_discount_that_is_no_number_is_named(name, given):
    with pytest.raises(InputError, match=f"`{name}` must be one number or the name of a parameter"):
        careers.model(**{name: given})


@pytest.mark.slow
def test_a_name_that_differs_by_type_stands_for_all_types():
    problem = Problem(careers.model(), careers.people(20), choice="choice")
    rest = {name: x for name, x in careers.PARAMS.items() if "talent" not in name}
    assert problem.loglik(rest | {"talent": [-0.6, 0.8]}) == problem.loglik(careers.PARAMS)
    with pytest.raises(InputError, match="'talent' has 3 values"):
        problem.loglik(rest | {"talent": [0, 1, 2]})
    solution = dpsjax.solve(problem.model, careers.PARAMS, problem.frame)
    short, long = (
        solution.counterfactual(params=x).totals["value"]
        for x in ({"talent": 0.1}, {"talent[1]": 0.1, "talent[2]": 0.1})
    )
    assert short.equals(long)
    fit = problem.fit(fixed={"talent": 0.25}, starts=1, prior=1)
    assert fit.params["talent[1]"] == fit.params["talent[2]"] == 0.25
