"""The forward filter, against sums over every unseen path of small random models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import dpsjax
from dpsjax import Parameter
from dpsjax.runtime import devices
from tests.careers import slopes
from tests.unseen import PARAMS, World

slow = pytest.mark.slow


def problem_of(world, panel, **settings):
    return dpsjax.Problem(world.model(), panel, choice="choice", person="who", **settings)


@pytest.mark.parametrize(
    "world",
    [
        World(0),
        World(1, choices=3, start=True),
        World(2, hidden=2),
        World(3, hidden=2, horizon=False, start=True),
        pytest.param(World(4, horizon=False), marks=slow),
        pytest.param(World(5, choices=7, horizon=False, start=True), marks=slow),
        pytest.param(World(6, choices=3, hidden=3), marks=slow),
        pytest.param(World(7, hidden=3, start=True), marks=slow),
        pytest.param(World(8, hidden=2, horizon=False), marks=slow),
    ],
    ids=repr,
)
def test_the_likelihood_is_the_sum_over_all_unseen_paths(world):
    panel = world.with_holes(world.panel(20)).sample(frac=1, random_state=0)
    problem = problem_of(world, panel)
    value, gradient = problem.loglik_and_gradient(PARAMS)
    assert value == pytest.approx(world.loglik(PARAMS, panel), abs=1e-10)
    assert_allclose(list(gradient.values()), slopes(problem.loglik, PARAMS), atol=1e-6)


@pytest.fixture(scope="module")
def hidden():
    world = World(2, hidden=2)
    panel = world.with_holes(world.panel(20)).sample(frac=1, random_state=0)
    return world, panel, dpsjax.solve(world.model(), PARAMS, panel, person="who")


def test_the_hessian_is_the_gradients_derivative(hidden):
    problem = problem_of(*hidden[:2])
    changes = slopes(lambda p: list(problem.loglik_and_gradient(p)[1].values()), PARAMS)
    assert_allclose(problem.information(PARAMS), -changes, atol=1e-5)


def test_a_blank_row_is_a_skipped_period(hidden):
    world, panel, _ = hidden
    every = pd.MultiIndex.from_product([panel.who.unique(), range(4)], names=["who", "period"])
    padded = panel.set_index(["who", "period"]).reindex(every).reset_index()
    assert padded.x.hasnans
    found = problem_of(world, padded).loglik(PARAMS)
    assert found == pytest.approx(world.loglik(PARAMS, panel), abs=1e-10)


def test_people_in_several_tiles(hidden, monkeypatch):
    world, panel, _ = hidden
    small = devices.Sizes(tile=200, lanes=2, block_overhead=1)
    monkeypatch.setattr("dpsjax.solver.solver.sizes_for_device", lambda: small)
    panel = panel.assign(x=panel.who % 7 / 4)
    solution = dpsjax.solve(world.model(), PARAMS, panel, person="who")
    assert solution.data.beliefs.filter.tiling.count > 1
    expected = [world.predict(PARAMS, panel, row) for row in panel.itertuples()]
    assert_allclose(solution.predict(), expected, atol=1e-12)
    found = problem_of(world, panel).loglik(PARAMS)
    assert found == pytest.approx(world.loglik(PARAMS, panel), abs=1e-10)


@pytest.mark.parametrize(
    "world",
    [World(1, choices=3, start=True), pytest.param(World(3, hidden=2, horizon=False), marks=slow)],
    ids=repr,
)
def test_predictions_use_earlier_rows_and_no_later_ones(world):
    panel = world.with_holes(world.panel(12))
    solution = dpsjax.solve(world.model(), PARAMS, panel, person="who")

    def expected(p):
        return np.array([world.predict(p, panel, row) for row in panel.itertuples()])

    assert_allclose(solution.predict(), expected(PARAMS), atol=1e-12)
    found = solution.prediction("c1").gradients_by_row()
    assert_allclose(found, slopes(lambda p: expected(p)[:, 1], PARAMS).T, atol=1e-7)


@pytest.mark.parametrize("start", [False, pytest.param(True, marks=slow)])
def test_smoothed_states_and_types_use_all_rows(start):
    world = World(2, hidden=2, start=start)
    panel = world.with_holes(world.panel(20)).sample(frac=1, random_state=0)
    solution = dpsjax.solve(world.model(), PARAMS, panel, person="who")
    expected = {name: np.full((len(panel), size), np.nan) for name, size in [("z", 3), ("h", 2)]}
    types = np.full((len(panel), 2), np.nan)
    for at, row in enumerate(panel.itertuples()):
        paths = [x for x in world.paths(PARAMS, panel[panel.who == row.who]) if row.period in x[2]]
        if paths:
            chance = np.array([x[0] for x in paths]) / sum(x[0] for x in paths)
            z, _, h = np.transpose([world.states[x[2][row.period][0]] for x in paths])
            expected["z"][at], expected["h"][at] = np.bincount(z, chance, 3), np.bincount(h, chance)
            types[at] = np.bincount([x[1] for x in paths], chance)
    for name, values in expected.items():
        assert_allclose(solution.state_probabilities(name), values, atol=1e-12)
    assert_allclose(solution.type_probabilities(), types, atol=1e-12)
    beliefs = [world.belief(PARAMS, panel, row).sum(axis=0) for row in panel.itertuples()]
    found = solution.state_probabilities("h", smoothed=False)
    assert_allclose(found, np.reshape(beliefs, (-1, 6, 2)).sum(axis=1), atol=1e-12)


def test_a_counterfactual_starts_from_beliefs_under_the_unchanged_model(hidden):
    world, panel, solution = hidden
    changed, totals = PARAMS | {"b": 2.0, "a[1]": 0.3}, []
    for _, rows in panel[panel.period >= 2].sort_values("period").groupby("who"):
        known = [x for x in rows.itertuples() if np.isfinite(world.belief(PARAMS, panel, x)).all()]
        for row in known[:1]:
            totals.append(np.zeros(2))
            for k, mass in enumerate(world.belief(PARAMS, panel, row)):
                policy, moves = world.behaviour(changed, row.x, k)
                for period in range(row.period, 4):
                    totals[-1] += mass @ policy[period]
                    mass = np.einsum("s,sc,scn->n", mass, policy[period], moves)
    found = solution.counterfactual(from_period=2, params={"b": 2.0, "a[1]": 0.3})
    assert_allclose(found.totals["value"], np.mean(totals, axis=0), atol=1e-12)


def weather(**changes):
    """A hidden chain with no other state: a plain hidden Markov model."""
    declared = {
        "states": {"wet": dpsjax.Hidden(2)},
        "choices": ["in", "out"],
        "periods": None,
        "discount": 0,
        "utility": lambda s, p: {"in": 0.0, "out": 1 - 2.0 * s.wet},
        "outcomes": {"y": lambda s, p: dict.fromkeys(["in", "out"], dpsjax.Normal(s.wet, p["sd"]))},
        "parameters": {"sd": Parameter(1, lower=0)},
    }
    return dpsjax.Model(**declared | changes)


@pytest.mark.parametrize(
    ("sd", "wetting", "drying"), [(3.0, 0.5, 0.5), (0.02, 0.1, 0.3), (1.0, 0.1, 0.0)]
)
def test_a_long_history_neither_underflows_nor_overflows(sd, wetting, drying):
    draw = np.random.default_rng(0)
    rows = pd.DataFrame({"id": 0, "period": range(3000), "y": draw.normal(size=3000)})
    rows["choice"] = draw.integers(2, size=3000)

    def by_hand(p):
        a, b = p["wet[0->1]"], p["wet[1->0]"]
        out, total = 1 / (1 + np.exp([-1.0, 1.0])), 0
        belief = np.array([1, np.exp(p["wet[1:const]"])]) / (1 + np.exp(p["wet[1:const]"]))
        logs = norm.logpdf(rows.y.to_numpy()[:, None], [0, 1], p["sd"])
        for of_states, choice in zip(logs, rows.choice, strict=True):
            belief = belief * np.exp(of_states - of_states.max()) * (out if choice else 1 - out)
            total += np.log(belief.sum()) + of_states.max()
            belief = belief / belief.sum() @ [[1 - a, a], [b, 1 - b]]
        return total

    p = {"sd": sd, "wet[0->1]": wetting, "wet[1->0]": drying, "wet[1:const]": 0.2}
    problem = dpsjax.Problem(weather(), rows, choice="choice", person="id")
    value, gradient = problem.loglik_and_gradient(p)
    assert value == pytest.approx(by_hand(p), rel=1e-11)
    assert np.isfinite(list(gradient.values())).all()


def test_a_probability_of_zero_keeps_its_derivative():
    rows = pd.DataFrame(
        {"id": 0, "period": range(4), "y": [1, 1.2, 0, 0.1], "choice": [0, 0, 1, 1]}
    )
    problem = dpsjax.Problem(weather(), rows, choice="choice", person="id")
    p = {"sd": 1, "wet[0->1]": 0.2, "wet[1->0]": 0, "wet[1:const]": 0}
    value, gradient = problem.loglik_and_gradient(p)
    slope = (problem.loglik(p | {"wet[1->0]": 1e-8}) - value) / 1e-8
    assert gradient["wet[1->0]"] == pytest.approx(slope, rel=1e-5)
    assert slope > 1


def test_a_counterfactual_may_change_how_a_hidden_state_starts():
    p = {"sd": 1, "wet[0->1]": 0.2, "wet[1->0]": 0.1, "wet[1:const]": 0}
    solution = dpsjax.solve(weather(), p, pd.DataFrame({"id": [0]}))
    found = solution.counterfactual(params={"wet[1:const]": np.log(3)}, periods=2).states["value"]
    assert found.tolist() == pytest.approx([0.75, 0.75 * 0.9 + 0.25 * 0.2])
