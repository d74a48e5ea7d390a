"""A solved model against brute force, with few choices and with many, however they are written."""

import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import chisquare

import dpsjax
from benchmarks import many
from dpsjax import InputError, Parameter
from dpsjax.model import functions
from dpsjax.model.primitives import primitives_of
from dpsjax.solver.runner import Runner
from tests.dense import PARAMS, TYPES, Dense
from tests.manual import ROOT

FEW, RAGGED, EVEN = [2, 1, 3], [1, 20, 2, 3, 1, 2, 4, 1], [3] * 7
CASES = [
    (FEW, 3, "loops"),
    (FEW, None, "arrays"),
    ([2, 2], 3, "tables"),
    (RAGGED, 3, "loops"),
    (RAGGED, None, "arrays"),
    (EVEN, None, "loops"),
    (EVEN, 3, "tables"),
]
START = pd.DataFrame({"period": [0], "z": [2], "x": [1.5]})


@pytest.fixture(scope="module", params=CASES, ids=lambda x: f"{len(x[0])}-{x[1]}-{x[2]}")
def solved(request):
    counts, horizon, form = request.param
    dense = Dense(counts, 5, horizon)
    return dense, dpsjax.solve(dense.model(form), PARAMS)


def test_values_and_probabilities_match_brute_force(solved):
    dense, solution = solved
    rows = dense.rows().sample(frac=1, random_state=0)
    options = np.array(
        [
            [dense.options(PARAMS, x, k)[t, :, z] for k in TYPES]
            for t, z, x in rows.itertuples(False)
        ]
    )
    best = PARAMS["scale"] * logsumexp(options / PARAMS["scale"], axis=2, keepdims=True)
    values, chances = np.dstack([best, options]), np.exp((options - best) / PARAMS["scale"])
    shares = np.array([dense.shares(PARAMS, x) for x in rows.x])[..., None]
    solution = solution.on(rows)
    assert list(solution.values()) == ["value", *dense.choices]
    assert solution.values().index.equals(rows.index)
    for method, truth in (solution.values, values), (solution.predict, chances):
        assert_allclose(method(), (shares * truth).sum(axis=1), rtol=1e-9, atol=1e-12)
        assert_allclose(method(type=2), truth[:, 1], rtol=1e-9, atol=1e-12)


def test_the_distribution_and_simulations_match_brute_force(solved):
    dense, solution = solved
    periods = {} if dense.horizon else {"periods": 3}
    masses, final = dense.paths(PARAMS, 1.5, 2, 3)
    found = solution.distribution(START, **periods).set_index(["period", "choice", "z"]).share
    for (period, choice, z), share in found.items():
        truth = final[z] if choice == "final" else masses[period, dense.choices.index(choice), z]
        assert share == pytest.approx(truth, rel=1e-9)
    assert found.sum() == pytest.approx(4)
    totals = solution.counterfactual(START, **periods).totals
    assert_allclose(totals["value"], masses.sum(axis=(0, 2)), rtol=1e-9)
    assert totals["std_error"].isna().all()
    last = solution.simulate(START.loc[[0] * 20_000], periods=3).query("period == 2")
    counts, likely = np.zeros_like(masses[2]), masses[2] > 0
    np.add.at(counts, (last.choice, last.z), 1)
    assert chisquare(counts[likely], 20_000 * masses[2][likely]).pvalue > 1e-3
    misses = (last.wage - PARAMS["b"] * last.choice - last.z)[last.choice % 2 == 1]
    assert abs(misses.mean(skipna=False)) < 0.05 and last.wage.count() == len(misses)


def test_a_rewards_expected_sum_and_its_derivatives(solved):
    dense, solution = solved

    def reward(s, p):
        return {name: s.tables["pay"] * c + s.z for c, name in enumerate(dense.choices)}

    def truth(params=PARAMS, of=dense):
        masses, final = of.paths(params, 1.5, 2, dense.horizon or 50)
        paid = 2.0 * np.arange(len(dense.counts))[:, None] + np.arange(5)
        by_period = [*(masses * paid).sum(axis=(1, 2)), final @ np.arange(5) ** 2]
        return 0.5 ** np.arange(len(by_period)) @ by_period

    terminal = dense.horizon and (lambda s, p: s.z**2)
    expected = solution.expectation(reward, START, terminal=terminal, tables={"pay": 2.0})
    value, gradient = expected.by_parameter(discount=0.5)
    assert value == pytest.approx(truth(), rel=1e-9)
    for name, slope in zip(solution.params, gradient, strict=True):
        low, high = (truth(PARAMS | {name: PARAMS[name] + x}) for x in (-1e-5, 1e-5))
        assert slope == pytest.approx((high - low) / 2e-5, abs=1e-6)
    moved = replace(dense)
    moved.payoff[1, 2] += 1e-6
    slope = expected.by_table("payoff", discount=0.5)[1][1, 2]
    assert slope == pytest.approx((truth(of=moved) - value) / 1e-6, abs=1e-4)


def test_the_likelihood_and_its_derivatives_with_moves_and_outcomes(solved):
    dense, solution = solved
    people = dense.rows().query("period == 0").loc[lambda x: x.index.repeat(3)]
    panel = solution.simulate(people.assign(who=range(len(people))), periods=3)[:-1]
    problem = dpsjax.Problem(solution.model, panel, choice="choice", person="who", moves="score")
    value, gradient = problem.loglik_and_gradient(PARAMS)
    assert value == pytest.approx(dense.loglik(PARAMS, panel), rel=1e-10)
    direction = np.random.default_rng(0).normal(size=len(PARAMS))
    low, high = (
        dict(zip(PARAMS, solution.theta + x * direction, strict=True)) for x in (-1e-5, 1e-5)
    )
    slope = (dense.loglik(high, panel) - dense.loglik(low, panel)) / 2e-5
    assert direction @ list(gradient.values()) == pytest.approx(slope, rel=1e-6)
    if dense.counts is RAGGED:
        low, high = (list(problem.loglik_and_gradient(x)[1].values()) for x in (low, high))
        bend = np.subtract(low, high) / 2e-5
        assert_allclose(problem.information(PARAMS) @ direction, bend, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("name", "size"), [("entry", 20), ("brands", 10)])
def test_a_loops_record_does_not_grow_with_its_length(name, size):
    short, long = (primitives_of(getattr(many, name)(n)[0]) for n in (size, 5 * size))
    for part in "flows", "next_states":
        assert len(getattr(long, part).program.eqns) <= len(getattr(short, part).program.eqns) < 80


def test_expressions_of_many_kinds_are_rolled_rightly(monkeypatch):
    def utility(s, p):
        z, table = s.z * 1.0, s.tables["t"]
        kinds = [
            lambda j: j / 7,
            lambda j: p[f"own{j % 3}"] * jax.nn.softplus(z - j),
            lambda j: jax.nn.relu(p["own0"] * z - j / 9) ** (1 + j % 2),
            lambda j: table[j, ::2].sum() * z + table[s.z][j % 4],
            lambda j: jax.lax.cond(s.z > j % 3, lambda: p["own1"] * j / 9, lambda: z),
            lambda j: sum(p["own2"] * (s.z == k) * (j - k) / 9 for k in range(20)),
            lambda j: jnp.asarray(np.sin(np.arange(4.0) + j))[s.z] * (s.z != j),
            lambda j: jax.scipy.stats.norm.cdf(z, j / 9, 1 + p["own0"] ** 2),
        ]
        return {str(j): kinds[j % len(kinds)](j) for j in range(24)}

    model = dpsjax.Model(
        states={"z": range(4)},
        choices=list(map(str, range(24))),
        periods=range(1),
        discount=0,
        utility=utility,
        tables={"t": np.random.default_rng(0).normal(size=(24, 4))},
        parameters={f"own{j}": Parameter() for j in range(3)},
    )
    params = {"own0": 0.7, "own1": -0.4, "own2": 0.2}
    rolled = dpsjax.solve(model, params).values()
    monkeypatch.setattr(functions, "FEW_CHOICES", 99)
    monkeypatch.setattr(functions, "FEW_BRANCHES", 99)
    pd.testing.assert_frame_equal(rolled, dpsjax.solve(model, params).values(), rtol=1e-12)


@pytest.mark.parametrize(("name", "size"), [("entry", 51), ("brands", 100), ("migration", 50)])
def test_large_models_are_estimated(name, size):
    model, truth, *_ = getattr(many, name)(size)
    problem = dpsjax.Problem(model, many.simulated(name, size), choice="choice", person="who")
    fit = problem.fit(starts=1)
    assert fit.converged
    for parameter, value in truth.items():
        assert fit.params[parameter] == pytest.approx(value, abs=3.3 * fit.std_errors[parameter])
    if name == "entry":
        nested = problem.fit(estimator="npl")
        assert_allclose(nested.theta, fit.theta, atol=1e-4)


def test_a_model_too_large_for_memory_is_refused_before_its_solver_compiles(monkeypatch):
    monkeypatch.setattr(Runner, "of", None)
    model, truth, *_ = many.migration(200)
    homes = pd.DataFrame({"home": np.arange(200_000) / 1000, "place": 0, "period": 0})
    with pytest.raises(InputError, match="too many for memory"):
        dpsjax.solve(model, truth).predict(homes)
    with pytest.raises(InputError, match="state space is too large"):
        dpsjax.solve(replace(model, periods=range(2000)), truth).predict(homes[:1])


def test_with_no_rows_every_state_is_listed():
    model, truth, *_ = many.entry(3)
    found = dpsjax.solve(model, truth).predict()
    assert found.index.names == ["z", "active"] and len(found) == 6
    assert found.loc[(2, 1), "in"] > found.loc[(2, 0), "in"] > found.loc[(0, 0), "in"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"utility": lambda s, p: jnp.ones(3) * p["b"]}, "an array with a number for each"),
        ({"moves": lambda s, p: {"z": np.arange(3)}}, "one row belongs to each of the 7 choices"),
        ({"moves": lambda s, p: [(np.ones((7, 2)), {"z": np.arange(3)})]}, "do not match"),
        ({"moves": lambda s, p: [(np.full((1, 5), 0.3), {"z": np.arange(5)})]}, "sum is 1.5"),
        ({"moves": lambda s, p: {"z": np.arange(7)}}, "z = 5, which is off its grid"),
        (
            {"utility": lambda s, p: {f"c{c}": s.tables["payoff"][c, s.z + c] for c in range(7)}},
            "beyond the end",
        ),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(InputError, match=message):
        dpsjax.solve(replace(Dense(EVEN, 5, 2).model(), **change), PARAMS).predict(START)


def test_bad_questions_are_named():
    model = Dense(FEW, 5, None).model()
    for ask, message in (
        (lambda: dpsjax.solve(model, {"b": 1}), "No value is given"),
        (lambda: dpsjax.solve(model, PARAMS | {"discount": 1}), "no solution"),
        (lambda: dpsjax.solve(model, PARAMS).values(), "reads x"),
        (lambda: dpsjax.solve(model, PARAMS).values(START, type=3), "types are 1 to 2"),
    ):
        with pytest.raises(InputError, match=message):
            ask()


def test_probabilities_are_checked_under_other_parameters_and_tables():
    def moves(s, p):
        return {"no": {}, "yes": [(p["q"], {"z": 1}), (s.tables["rest"] - p["q"], {"z": 0})]}

    model = dpsjax.Model(
        states={"z": [0, 1]},
        choices=["no", "yes"],
        periods=range(2),
        discount=0.9,
        utility=lambda s, p: {"no": 0.0, "yes": 1.0 * s.z},
        moves=moves,
        tables={"rest": 1.0},
        parameters={"q": Parameter(0.5)},
    )
    solution, start = dpsjax.solve(model, {"q": 0.5}), START.assign(z=0)
    for ask in solution.values, solution.simulate, solution.counterfactual, solution.distribution:
        with pytest.raises(InputError, match=r"sum to 0\.9\."):
            ask(start, tables={"rest": 0.9})
    with pytest.raises(InputError, match=r"a probability of -0\.3"):
        solution.expectation(model.utility, start).value({"q": 1.3})
    moments = pd.DataFrame(
        {"moment": ["z"], "among": "period == 1", "value": 0.9, "std_error": 0.1}
    )
    fit = dpsjax.match_moments(model, start, moments)
    assert 0 <= 1 - fit.params["q"] < 1e-9 and fit.flags == {"q": "on a bound"}


def test_an_unavailable_choice_pays_nothing():
    dense = Dense(FEW, 5, 3)
    model = dense.model()
    solution = dpsjax.solve(model, PARAMS)

    def finite(s, p):
        return {name: jnp.maximum(x, -99) for name, x in model.utility(s, p).items()}

    found, truth = (solution.expectation(x, START).value() for x in (model.utility, finite))
    assert found == pytest.approx(truth)


def test_direct_solves_on_every_core_do_not_wait_for_each_other():
    """Batches of matrices once took all of JAX's threads, and then waited for another."""
    script = """
import dataclasses, dpsjax
from benchmarks import many
model, truth, people, _ = many.migration(60)
model = dataclasses.replace(model, periods=None)
people = people[:600].assign(home=0, who=range(600))
panel = dpsjax.simulate(model, truth | {"move[1]": 2, "move[2]": 5}, people, periods=8)
problem = dpsjax.Problem(model, panel, choice="choice", person="who")
dpsjax.bootstrap(problem, problem.fit(), 100)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=120)
