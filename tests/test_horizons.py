"""Infinite horizons, against value iteration in plain NumPy."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import dpsjax
from dpsjax import InputError, Parameter
from dpsjax.layout import graph
from dpsjax.solver import stationary
from examples import bus_engines
from tests.careers import slopes

WEAR = 7
PARAMS = {
    "cost[1]": 0.3, "cost[2]": 0.8, "price": 2.5, "rate": 0.2, "beta": 0.9999, "sigma": 1.3,
    "share[2:const]": 0.4,
}  # fmt: skip


def machines(**changes):
    def utility(s, p):
        run = jnp.where(s.wear < WEAR - 1, -p["cost"] * s.wear, -jnp.inf)
        return {"run": run, "fix": -1.0 - 0.3 * s.wear, "new": -p["price"] * s.far}

    def moves(s, p):
        worn, wear = jax.nn.sigmoid(p["rate"]), jnp.minimum(s.wear + 1, WEAR - 1)
        return {
            "run": [(worn, {"wear": wear}), (1 - worn, {})],
            "fix": {"wear": s.wear // 2},
            "new": {"wear": 0},
        }

    parameters = {
        "cost": Parameter([0.3, 0.8], by_type=True),
        "price": Parameter(2),
        "rate": Parameter(),
        "beta": Parameter(0.9, lower=0, upper=0.99999),
        "sigma": Parameter(1, lower=0.1),
    }
    given = {
        "states": {"wear": range(WEAR)},
        "choices": ["run", "fix", "new"],
        "covariates": ["far"],
    }
    given |= {
        "utility": utility,
        "moves": moves,
        "parameters": parameters,
        "types": dpsjax.Types(2, first_states=False),
    }
    return dpsjax.Model(
        **given | {"periods": None, "discount": "beta", "shock_scale": "sigma"} | changes
    )


def solution(p, far, cost):
    """Choice probabilities [choice, state], transitions [choice, state, next], and values."""
    wear, worn = np.arange(WEAR), 1 / (1 + np.exp(-p["rate"]))
    flows = [
        np.where(wear < WEAR - 1, -cost * wear, -np.inf),
        -1 - 0.3 * wear,
        -p["price"] * far + 0 * wear,
    ]
    to = np.eye(WEAR)
    moves = np.array(
        [worn * to[np.minimum(wear + 1, WEAR - 1)] + (1 - worn) * to, to[wear // 2], to[0 * wear]]
    )
    relative = np.zeros(WEAR)
    for _ in range(150):
        options = (flows + p["beta"] * moves @ relative) / p["sigma"]
        values = p["sigma"] * logsumexp(options, axis=0)
        relative = values - values[0]
    return np.exp(options - values / p["sigma"]), moves, relative + values[0] / (1 - p["beta"])


def loglik(p, frame):
    solved = {far: [solution(p, far, p[f"cost[{k}]"]) for k in (1, 2)] for far in set(frame.far)}
    second, total = 1 / (1 + np.exp(-p["share[2:const]"])), 0
    for rows in frame.to_numpy().reshape(-1, 6, 5):
        _, far, wear, _, choice = rows.astype(int).T
        by_type = [
            chances[choice, wear].prod() * moves[choice[:-1], wear[:-1], wear[1:]].prod()
            for chances, moves, _ in solved[far[0]]
        ]
        total += np.log(np.dot([1 - second, second], by_type))
    return total


def panel(count):
    people = pd.DataFrame({"id": range(count)}).eval("far = 1 + id % 2").eval("wear = id % 7")
    drawn = dpsjax.simulate(machines(), PARAMS, people, periods=6)
    return drawn[["id", "far", "wear", "period", "choice"]]


FRAME = panel(30)


SOLVERS = {
    "quick": {"MOST_DENSE": 0},
    "on the host, where that fails": {"MOST_DENSE": 0, "TRIAL_STEPS": 1, "QUICK_STEPS": 1},
    "direct": {},
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_value_gradient_and_hessian_at_a_discount_of_0_9999(solver, monkeypatch):
    for name, value in SOLVERS[solver].items():
        monkeypatch.setattr(stationary, name, value)
    jax.clear_caches()
    problem = dpsjax.Problem(machines(), FRAME, choice="choice", person="id", moves="score")
    value, gradient = problem.loglik_and_gradient(PARAMS)
    assert value == pytest.approx(loglik(PARAMS, FRAME), abs=1e-9)
    assert_allclose(list(gradient.values()), slopes(lambda p: loglik(p, FRAME), PARAMS), atol=1e-6)
    theta = np.array(list(PARAMS.values()))
    hessian = problem._weighted.scores_and_hessian(theta, np.eye(len(theta)))[1]
    expected = slopes(lambda p: list(problem.loglik_and_gradient(p)[1].values()), PARAMS)
    assert_allclose(hessian, expected, atol=1e-5)


def test_counterfactuals_against_matrix_powers():
    fixed = {name: PARAMS[name] for name in ("beta", "sigma")}
    problem = dpsjax.Problem(machines(), panel(600), choice="choice", person="id", moves="score")
    fit = problem.fit(fixed=fixed, starts=1)

    def by_hand(p):
        second, found = 1 / (1 + np.exp(-p["share[2:const]"])), 0
        for k, share in (1, 1 - second), (2, second):
            chances, moves, values = solution(p | {"price": p["price"] / 2}, 3, p[f"cost[{k}]"])
            path = [
                np.linalg.matrix_power(np.einsum("cs,csn->sn", chances, moves), n)[4]
                for n in range(4)
            ]
            found += (
                share * np.r_[np.ravel(path[:3] @ chances.T), path[3] @ np.arange(WEAR), values[4]]
            )
        return found

    changes = {"params": {"price": lambda p: p["price"] / 2}, "covariates": {"far": 3, "wear": 4}}
    outlook = fit.counterfactual(periods=3, **changes)
    found = np.vstack([outlook.choices, outlook.final_means, outlook.welfare])
    gradients = slopes(by_hand, fit.params).T
    errors = np.sqrt(np.diag(gradients @ fit.covariance.fillna(0).to_numpy() @ gradients.T))
    assert_allclose(found[:, 0], by_hand(fit.params), rtol=1e-9)
    assert_allclose(found[:, 1], errors, rtol=1e-4)


@pytest.mark.parametrize(
    ("groups", "estimates", "errors", "logliks"),
    [
        ([1, 2, 3], [11.7270, 4.8259], [2.602, 1.792], [-132.389, -2708.366]),
        ([4], [10.0750, 2.2930], [1.582, 0.639], [-163.584, -3304.155]),
        ([1, 2, 3, 4], [9.7558, 2.6275], [1.227, 0.618], [-300.250, -6055.250]),
    ],
)
@pytest.mark.parametrize("estimator", ["likelihood", "npl"])
def test_rusts_table_ix(progresa_data, estimator, groups, estimates, errors, logliks):
    buses = pd.read_csv(Path(os.environ["DPSJAX_DATA"], "bus-engines/buses.csv"))
    fit, of_steps = bus_engines.estimate(buses[buses.group.isin(groups)], estimator=estimator)
    assert_allclose(list(fit.params.values()), estimates, atol=0.001)
    assert_allclose(list(fit.std_errors.values()), errors, rtol=0.002)
    assert_allclose([fit.loglik, fit.loglik + of_steps], logliks, atol=0.001)


def test_choice_probability_estimators_on_simulated_buses():
    buses = bus_engines.simulated()
    full, two_step, nested, started = (
        bus_engines.estimate(buses, **options)[0]
        for options in (
            {},
            {"estimator": "hotz_miller"},
            {"estimator": "npl"},
            {"start_from": "hotz_miller"},
        )
    )
    estimates, errors = full.table()[["estimate", "std_error"]].to_numpy().T
    assert np.all(np.abs(estimates - [10, 2.3]) < 3 * errors)
    assert np.all(np.abs(two_step.theta - estimates) < errors) and two_step.loglik != full.loglik
    assert_allclose([nested.theta, started.theta], [estimates] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discount": 1}, "below 1 with no horizon"),
        ({"discount": "price"}, "A parameter needs such bounds"),
        ({"shock_scale": "sigm"}, "Did you mean 'sigma'"),
        ({"terminal": lambda s, p: 0}, "has no `terminal`"),
    ],
)
def test_wrong_declarations(changes, message):
    with pytest.raises(InputError, match=message):
        machines(**changes)


@pytest.mark.parametrize("most", [0, graph.MOST_GLANCED])
def test_only_reachable_states_are_solved_or_judged(most, monkeypatch):
    monkeypatch.setattr(graph, "MOST_GLANCED", most)

    def moves(s, p):  # from odd states, which nobody reaches, it leads off the grid
        return {"on": {"x": jnp.where(s.x == 40, 40, s.x + 2)}, "back": {"x": 4}}

    model = dpsjax.Model(
        states={"x": range(42)},
        choices=["on", "back"],
        utility=lambda s, p: {"on": 0.0, "back": p["a"]},
        moves=moves,
        parameters={"a": dpsjax.Parameter()},
        discount=0.9,
        periods=None,
    )
    problem = dpsjax.Problem(model, pd.DataFrame({"x": [10], "y": [0]}), choice="y")
    assert problem._likelihood.graph.values.tolist() == [list(range(4, 41, 2))]
    with pytest.raises(dpsjax.InputError, match=r"From x = 41, .* x = 43, which is off its grid"):
        dpsjax.Problem(model, pd.DataFrame({"x": [11], "y": [0]}), choice="y")
