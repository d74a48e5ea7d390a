"""Chains with no horizon that mix slowly, against Newton steps with SciPy's sparse solver."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

import dpsjax
from dpsjax import InputError, Parameter
from tests import chains
from tests.chains import PARAMS

pytestmark = pytest.mark.slow

BUSES = chains.buses(2000)


def slopes(function, params):
    """Central differences of fourth order, with steps to suit a discount so near to 1."""

    def along(name):
        step = 1e-7 if name == "beta" else 1e-4
        at = [np.array(function(params | {name: params[name] + n * step})) for n in (-2, -1, 1, 2)]
        return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * step)

    return np.array([along(name) for name in params])


def gradient_of(problem):
    return lambda p: list(problem.loglik_and_gradient(p)[1].values())


@pytest.fixture(scope="module")
def buses():
    return dpsjax.Problem(BUSES.model(), BUSES.rows(), choice="choice")


@pytest.mark.parametrize(
    "chain",
    [
        pytest.param(BUSES, id="buses"),
        pytest.param(chains.walk(3000, 3, absorbing=True), id="closed classes"),
        pytest.param(chains.cycle(20_011, stride=7919), id="a long cycle"),
        pytest.param(chains.markets(2500), id="many branches and hubs"),
    ],
)
def test_likelihood_and_gradient(chain):
    rows, moves = chain.rows(), chain.matrices()
    problem = dpsjax.Problem(chain.model(), rows, choice="choice")

    def expected(p):
        return chain.loglik(chain.solved(p, moves), rows)

    value, gradient = problem.loglik_and_gradient(PARAMS)
    assert_allclose([value, problem.loglik(PARAMS)], expected(PARAMS), rtol=1e-9)
    assert_allclose(list(gradient.values()), slopes(expected, PARAMS), rtol=1e-4)


def test_values_and_probabilities_of_every_state():
    values, logs = BUSES.solved(PARAMS)
    solution = dpsjax.solve(BUSES.model(), PARAMS)
    assert_allclose(solution.values()["value"], values, rtol=1e-9)
    assert_allclose(solution.predict(), np.exp(logs.T), rtol=1e-8)


def test_threads_and_the_order_of_calls_change_no_bit(buses):
    points = [PARAMS | {"price": price} for price in (10.0, 10.0 + 1e-7, 3.0, 14.0)]
    alone = list(map(buses.loglik_and_gradient, points))
    with ThreadPoolExecutor(12) as callers:
        together = list(callers.map(buses.loglik_and_gradient, points[::-1] * 6, timeout=120))
    assert together == alone[::-1] * 6 and np.isfinite([x[0] for x in alone]).all()


def test_second_derivatives_and_a_fit(buses):
    assert_allclose(-buses.information(PARAMS), slopes(gradient_of(buses), PARAMS), rtol=1e-5)
    drawn = dpsjax.simulate(BUSES.model(), PARAMS | {"price": 4.0}, BUSES.rows(5000)[["x"]])
    fit = dpsjax.Problem(BUSES.model(), drawn, choice="choice").fit(
        fixed={"beta": 0.9999}, starts=2
    )
    scores = slopes(lambda p: BUSES.loglik(BUSES.solved(p), drawn), fit.params)
    assert np.abs(scores[:2] * list(fit.std_errors.values())[:2]).max() < 0.01


def test_counterfactual_and_expectation():
    solution, first = dpsjax.solve(BUSES.model(), PARAMS), pd.DataFrame({"x": [1500]})
    moves, cheaper = BUSES.matrices(), PARAMS | {"price": 5.0}
    welfare = solution.counterfactual(first, params={"price": 5.0}, periods=2).welfare
    assert np.ravel(welfare)[0] == pytest.approx(BUSES.solved(cheaper)[0][1500], rel=1e-9)

    def engines(p):
        chances = np.exp(BUSES.solved(p, moves)[1])
        return spsolve(BUSES.system(chances, 0.9995, moves), chances[1])[1500]

    expectation = solution.expectation(lambda s, p: {"c0": 0.0, "c1": 1.0}, first)
    value, gradient = expectation.by_parameter(discount=0.9995)
    assert value == pytest.approx(engines(PARAMS), rel=1e-8)
    assert_allclose(gradient, slopes(engines, PARAMS), rtol=1e-4)


def test_the_pure_function_under_jit_grad_and_vmap(buses):
    points = [PARAMS, PARAMS | {"beta": 0.5}]  # the first needs the host, and the second does not
    with jax.enable_x64():
        together = jax.tree.map(lambda *x: jnp.array(x), *points)
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(buses.loglik_function)))(together)
    assert_allclose(np.array(values), list(map(buses.loglik, points)), rtol=1e-11)
    found = np.column_stack([gradients[name] for name in PARAMS])
    assert_allclose(found, list(map(gradient_of(buses), points)), rtol=1e-8)


def test_types_and_covariates_on_two_devices_and_as_on_a_gpu():
    def by_hand(size, price):
        return np.exp(BUSES.solved(PARAMS | {"cost": size * PARAMS["cost"], "price": price})[1])

    rows, expected = chains.fleets_rows(), 0
    for size, own in rows.groupby("size"):
        expected += np.log((by_hand(size, 4) + by_hand(size, 10))[own.choice, own.x] / 2).sum()
    found = []
    for kind in ("cpu", "gpu"):
        command = [sys.executable, "-m", "tests.chains", kind]
        run = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300)
        found.append(np.array(run.stdout.split(), float))
    assert found[0][0] == pytest.approx(expected, rel=1e-9)
    assert_allclose(*found, rtol=1e-8)


def test_news_of_a_prize_travels_one_state_a_step():
    def utility(s, p):
        return {"stay": jnp.where(s.x == 119, p["prize"], 0), "go": -3000.0}

    model = dpsjax.Model(
        states={"x": range(120)},
        choices=["stay", "go"],
        utility=utility,
        moves=lambda s, p: {"stay": {}, "go": {"x": jnp.minimum(s.x + 1, 119)}},
        parameters={"prize": Parameter()},
        discount=0.9999,
        periods=None,
    )
    values = dpsjax.solve(model, {"prize": 100.0}).values()["value"]
    waited = 0.9999 ** np.arange(120)[::-1]
    assert_allclose(values, (100 * waited - 3000 * (1 - waited)) / (1 - 0.9999), rtol=1e-9)


def host_system(chain, discount):
    """The chain and its weights when the second choice is rare, and the dense matrix."""
    from dpsjax.solver.elimination import Chain

    x = np.arange(chain.count)
    shares = np.array([1 - 1e-5 * (x % 3), 1e-5 * (x % 3)])
    branches = [
        (discount * share * chance, to + 0 * x)
        for share, each in zip(shares, chain.moves(x, np), strict=True)
        for chance, to in each
    ]
    weights, successors = map(np.array, zip(*branches, strict=True))
    matrix = chain.system(shares, discount, chain.matrices()).toarray()
    matrix[:, 0] += 1
    return Chain(successors), weights, matrix


@pytest.mark.parametrize("discount", [0.9999, 1 - 1e-7])
@pytest.mark.parametrize(
    ("chain", "most_fill", "methods"),
    [
        (chains.buses(600), 1e9, "banded"),
        (chains.walk(600, 3, absorbing=True), 1e9, "banded"),
        (chains.cycle(601, stride=250), 1e9, "banded"),
        (chains.plane(625), 1e9, "complete"),
        (chains.space(729), 0, "sweeps incomplete sweeps"),
        (chains.shortcuts(601), 0, "sweeps incomplete sweeps"),
    ],
)
def test_each_way_to_solve_a_system(chain, most_fill, methods, discount, monkeypatch):
    from dpsjax.solver import elimination, systems

    monkeypatch.setattr(elimination, "MOST_FILL", most_fill)
    planned, weights, matrix = host_system(chain, discount)
    assert [plan.method.__name__ for plan in planned.plans] == methods.split()
    right = np.eye(chain.count)[7] - np.eye(chain.count)[-30]
    for transpose, dense in enumerate((matrix, matrix.T)):
        expected = np.linalg.solve(dense, right)
        found = systems.Systems(planned).solve(weights, right, bool(transpose))
        assert_allclose(found, expected, rtol=0, atol=1e-12 / (1 - discount) * abs(expected).max())


def test_factors_serve_several_newton_steps(monkeypatch):
    from dpsjax.solver import systems

    planned, weights, matrix = host_system(chains.plane(625), 0.9999)
    solver, right = systems.Systems(planned), np.cos(np.arange(625))
    solver.solve(weights * 0.999, right)
    monkeypatch.setattr(systems._System, "factored", None)
    assert_allclose(matrix @ solver.solve(weights, right, within=1e-9), right, atol=1e-7)


def test_a_long_chain_in_a_huge_grid_takes_few_calls(monkeypatch):
    from dpsjax.layout import probe

    def moves(s, p):  # it could leave the grid only from states that nobody reaches
        return {"back": {"x": 0}, "on": {"x": jnp.where(s.x == 20_000, s.x, s.x + 2)}}

    calls, arrivals = [], probe.Probe.arrivals
    monkeypatch.setattr(probe.Probe, "arrivals", lambda *x: calls.append(1) or arrivals(*x))
    given = {
        "states": {"x": range(20_002), "y": range(10**6)},
        "choices": ["back", "on"],
        "utility": lambda s, p: {"back": p["a"], "on": 0.0},
        "parameters": {"a": Parameter()},
        "discount": 0.9,
        "periods": None,
    }
    rows = pd.DataFrame({"x": [0, 1], "y": 5, "made": 0})
    problem = dpsjax.Problem(dpsjax.Model(**given, moves=moves), rows[:1], choice="made")
    assert_array_equal(problem._likelihood.graph.values, [range(0, 20_001, 2), [5] * 10_001])
    assert len(calls) < 300
    with pytest.raises(InputError, match=r"From x = 20001, y = 5, .* off its grid"):
        dpsjax.Problem(dpsjax.Model(**given, moves=moves), rows, choice="made")


def test_a_million_bins_are_laid_out():
    chain = chains.buses(1_000_000)
    found = dpsjax.Problem(chain.model(), chain.rows(1), choice="choice")._likelihood.graph
    assert_array_equal(found.successors[2], np.minimum(np.arange(chain.count) + 2, chain.count - 1))


def test_a_state_that_spoils_the_solution_is_named_and_no_row_is_blamed():
    def utility(s, p):
        return {"c0": p["cost"] * jnp.sqrt(40.0 - s.x), "c1": -p["price"]}

    model, rows = chains.buses(50).model(utility=utility), pd.DataFrame({"x": [1, 2], "y": [0, 1]})
    with pytest.raises(InputError, match="`utility` gives NaN or plus infinity at x = 41"):
        dpsjax.Problem(model, rows, choice="y").fit()
    with pytest.raises(InputError, match="`utility` gives NaN or plus infinity at x = 41"):
        dpsjax.solve(model, PARAMS).predict(rows)


def test_a_solver_that_gives_up_says_so(monkeypatch):
    from dpsjax.solver import systems

    def no_memory(*_):
        raise MemoryError

    monkeypatch.setattr(systems._System, "factored", no_memory)
    with pytest.raises(InputError, match="did not converge on the 2,000 reachable states"):
        dpsjax.Problem(BUSES.model(), BUSES.rows(), choice="choice").fit()
