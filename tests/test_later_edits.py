"""A fit never changes, and loops over models neither compile again nor grow."""

import dataclasses
import gc
import pickle
from pathlib import Path

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpsjax
from dpsjax import InputError, Parameter, Problem
from dpsjax.runtime import compiler
from tests import logit

pytestmark = pytest.mark.slow

AT = {"a": 0.3, "b": 0.7, "c": -0.4}
MAPS = Path("/proc/self/maps")


def editable():
    """A model, its rows, and a function that edits everything that they were made from."""
    numbers, weights, table = {"cost": 0.2, "stay": 0.7}, np.array([1.0, 0.5]), np.array([0.0, 0.4])

    def utility(s, p):
        own = p["b"] * s.x * jnp.asarray(weights)[s.k] + s.tables["bonus"][s.k]
        return {"no": numbers["cost"], "yes": p["a"] + own + p["c"] * s.z}

    def moves(s, p):
        return {"no": {}, "yes": [(numbers["stay"], {}), (1 - numbers["stay"], {"k": 1})]}

    model = logit.model(
        periods=[0, 1],
        states={"k": [0, 1]},
        utility=utility,
        moves=moves,
        terminal=lambda s, p: numbers["cost"] * s.k,
        tables={"bonus": table},
    )
    frame = logit.people(200).assign(k=0)

    def edit():
        numbers.update(cost=1.5, stay=0.1)
        weights[:], table[:] = 3, [2, -2]
        model.parameters["d"] = Parameter()
        model.tables["bonus"] = np.ones(2)
        model.choices.reverse()
        model.covariates.reverse()
        model.states["k"].append(2)
        frame.loc[:, "x"] = 1.0

    return model, frame, edit


def answers(solution):
    rows = logit.people(200).assign(k=0)
    found = [
        solution.predict(),
        solution.predict(rows),
        solution.simulate(periods=2)[["k", solution.columns.choice]],
        solution.counterfactual(moves=lambda s, p: {"no": {"k": 1}, "yes": {}}).totals["value"],
    ]
    return np.concatenate([np.ravel(each) for each in found])


def test_a_solution_outlives_edits():
    model, frame, edit = editable()
    expected, params = answers(dpsjax.solve(model, AT, frame)), dict(AT)
    solution = dpsjax.solve(model, params, frame)
    edit()
    params["a"] = 9
    rows = solution.rows()
    rows.loc[:, "z"] = 5.0
    assert_array_equal(answers(solution), expected)


def test_a_fit_and_its_problem_outlive_edits(tmp_path):
    def results(edits):
        model, frame, edit = editable()
        problem = Problem(model, frame, choice="y")
        fit = problem.fit(starts=1)
        fit.save(tmp_path / "fit.json")
        opened = dpsjax.Fit.load(tmp_path / "fit.json", model)
        if edits:
            edit()
        found = [
            answers(fit.solution),
            opened.predict(problem.frame),
            dpsjax.bootstrap(problem, fit, 3).draws,
            problem.with_model(problem.specification).loglik(AT),
            fit.solution.expectation(fit.model.utility).value(),
        ]
        return np.concatenate([np.ravel(each) for each in found])

    assert_array_equal(results(edits=True), results(edits=False))


def test_a_model_made_from_a_solutions_keeps_its_functions_and_may_declare_more():
    model, frame, edit = editable()
    solution = dpsjax.solve(model, AT, frame)
    expected, old, rows = solution.predict(), solution.model, frame.copy()
    edit()

    def utility(s, p):
        return old.utility(s, {**p, "a": p["a"] + p["more"]})

    parameters = {"more": Parameter(), **old.parameters}
    wider = dataclasses.replace(old, parameters=parameters, utility=utility)
    assert_allclose(dpsjax.solve(wider, AT | {"a": 0.1, "more": 0.2}).predict(rows), expected)
    with pytest.raises(InputError, match="cannot be edited"):
        old.tables["bonus"] = np.ones(2)
    with pytest.raises(ValueError, match="read-only"):
        old.tables["bonus"][0] = 1


def test_a_function_that_lists_the_parameters_sees_further_ones():
    model = logit.model(utility=lambda s, p: {"no": 0.0, "yes": sum(p.values())})
    old = dpsjax.solve(model, AT).model
    wider = dataclasses.replace(old, parameters=old.parameters | {"d": Parameter()})
    assert_allclose(dpsjax.solve(wider, AT | {"d": -0.6}).predict(logit.people(5)), 0.5)


def test_a_pickle_gives_the_same_or_is_refused():
    model, frame, edit = editable()
    problem = Problem(model, frame, choice="y")
    assert pickle.loads(cloudpickle.dumps(problem)).loglik(AT) == problem.loglik(AT)
    edit()
    with pytest.raises(InputError, match="compute something else"):
        pickle.loads(cloudpickle.dumps(problem))


def test_draws_of_a_specification_whose_globals_changed_are_refused():
    model, frame, _ = editable()
    bonus = np.zeros(2)

    class Own(dpsjax.Specification):
        def declare(self, frame, weights):
            return dataclasses.replace(model, tables={"bonus": bonus})

    problem = Problem(Own(), frame, choice="y")
    fit = problem.fit(starts=1)
    assert not dpsjax.bootstrap(problem, fit, 2).failures
    bonus[1] = 1
    with pytest.raises(InputError, match="now declares another model"):
        dpsjax.bootstrap(problem, fit, 2)


@pytest.mark.parametrize("periods", [range(3), None])
def test_other_discounts_and_scales_compile_nothing(periods, compilations):
    def value(discount, scale):
        model = dpsjax.Model(
            periods=periods,
            states={"k": [0]},
            choices=["no", "yes"],
            parameters={"a": Parameter()},
            utility=lambda s, p: {"no": 0.0, "yes": p["a"]},
            discount=discount,
            shock_scale=scale,
        )
        return dpsjax.solve(model, {"a": 0.4}).values()["value"].iloc[0]

    value(0.5, 3)
    compilations.clear()
    for discount, scale in zip([0, 0.3, 0.99], [0.5, 2, np.float64(7)], strict=True):
        years = 1 + discount + discount**2 if periods else 1 / (1 - discount)
        assert_allclose(value(discount, scale), scale * np.logaddexp(0, 0.4 / scale) * years)
    assert not compilations


@pytest.mark.skipif(not MAPS.exists(), reason="only Linux lists its memory maps")
def test_old_compiled_code_is_freed(monkeypatch):
    if hasattr(compiler, "_code"):
        monkeypatch.setattr(compiler._code, "most", 4)

    def maps_after(constants):
        for x in constants:
            model = logit.model(utility=lambda s, p, x=x: logit.utility(s, p) | {"no": x})
            Problem(model, logit.people(20), choice="y").loglik_and_gradient(AT)
        gc.collect()
        return len(MAPS.read_text().splitlines())

    before = maps_after([0.11, 0.12, 0.13])
    assert maps_after(np.linspace(1, 2, 10)) - before < 100
