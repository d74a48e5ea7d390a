"""A user's model gets all that the schooling model does: first stages, quantities and a file."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import dpsjax
from dpsjax import Fit, InputError, Parameter, Problem
from examples import bus_engines
from tests.manual import ROOT

generator = np.random.default_rng(0)
ROWS = pd.DataFrame({"period": 0, "region": generator.integers(6, size=900)})
ROWS["pay"] = ROWS.region / 3 + generator.normal(size=900)
ROWS["y"] = (generator.random(900) < expit(ROWS.region / 3 - 1)) * 1

STATIC = dpsjax.Model(
    states={},
    choices=["no", "yes"],
    periods=range(1),
    discount=0,
    covariates=["wage"],
    utility=lambda s, p: {"no": 0.0, "yes": p["a"] + p["b"] * (s.wage - s.tables["mean"])},
    tables={"mean": 0.0},
    parameters={"a": Parameter(), "b": Parameter()},
)


class Wages(dpsjax.Specification):
    """The wage is a region's mean pay, and is centred on the overall mean."""

    added_columns = {"wage": ["region"]}

    def first_stage(self, frame, weights):
        self.means = np.bincount(frame.region, weights * frame.pay) / np.bincount(
            frame.region, weights
        )
        return self

    def with_columns(self, frame):
        return frame.assign(wage=self.means[frame.region])

    def declare(self, frame, weights):
        return replace(STATIC, tables={"mean": np.average(frame.pay, weights=weights)})

    def quantities(self, fit):
        return {"ratio": fit.params["a"] / fit.params["b"], "top": fit.predict()["yes"].max()}

    def state(self, model):
        return {"means": self.means, "mean": model.tables["mean"]}

    @classmethod
    def from_state(cls, state):
        made = cls()
        made.means = np.array(state["means"])
        return made, replace(STATIC, tables={"mean": state["mean"]})


class Undeclared(Wages):
    added_columns = {}


class InAClosure(Wages):
    def declare(self, frame, weights):
        mean = np.average(frame.pay, weights=weights)
        return replace(
            STATIC, utility=lambda s, p: {"no": 0.0, "yes": p["a"] + p["b"] * (s.wage - mean)}
        )


@pytest.mark.parametrize("kind", [Wages, Undeclared, InAClosure])
def test_a_draw_equals_a_fit_to_repeated_rows(kind):
    problem = Problem(kind(), ROWS, choice="y")
    drawn = dpsjax.bootstrap(problem, problem.fit(), 2)
    for number, found in drawn.draws.iterrows():
        rows = ROWS.loc[ROWS.index.repeat(drawn.counts(number).astype(int))]
        wage = rows.groupby("region").pay.transform("mean") - rows.pay.mean()
        truth = Problem(STATIC, rows.assign(wage=wage), choice="y").fit().params
        assert_allclose(found[["a", "b"]], list(truth.values()), atol=1e-4)
        assert found["ratio"] == pytest.approx(found["a"] / found["b"])


def test_draws_compile_nothing_again(compilations):
    problem = Problem(Wages(), ROWS, choice="y")
    dpsjax.bootstrap(problem, fit := problem.fit(), 2)
    compilations.clear()
    dpsjax.bootstrap(problem, fit, 4, seed=1)
    assert not compilations


def test_draws_leave_the_fits_own_first_stage_alone():
    class Nested(Wages):
        def __init__(self):
            self.kept = {}

        def first_stage(self, frame, weights):
            self.kept["means"] = super().first_stage(frame, weights).means
            return self

    problem = Problem(Nested(), ROWS, choice="y")
    dpsjax.bootstrap(problem, fit := problem.fit(), 2)
    assert_allclose(fit.specification.kept["means"], ROWS.groupby("region").pay.mean())


def test_quantities_have_errors_and_are_saved(tmp_path):
    given = Wages()
    fit = Problem(given, ROWS, choice="y").fit()
    assert not hasattr(given, "means")
    a, b = fit.theta
    slopes = np.array([1 / b, -a / b**2])
    expected = a / b, np.sqrt(slopes @ fit.covariance @ slopes)
    assert_allclose(fit.quantities.loc["ratio"][:2], expected, rtol=1e-5)
    assert "ratio is" in fit.summary() and not fit.warnings
    fit.save(tmp_path / "fit.json")
    loaded, new = Fit.load(tmp_path / "fit.json", Wages), ROWS[["period", "region"]][:9]
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict()[:9])
    pd.testing.assert_frame_equal(Fit.load(tmp_path / "fit.json").quantities, fit.quantities)
    with pytest.raises(InputError, match="give the model"):
        Fit.load(tmp_path / "fit.json").predict(new)


def test_the_buses_step_shares_are_a_first_stage(tmp_path):
    buses = bus_engines.simulated()[:6000]
    problem = Problem(bus_engines.Buses(), buses, choice="replaced")
    fit = problem.fit()
    drawn = dpsjax.bootstrap(
        problem, fit, 2, statistic=lambda x: {"still": x.model.tables["step_shares"][0]}
    )
    for number, share in drawn.draws["still"].items():
        assert share == pytest.approx(
            np.average(buses.bins_added == 0, weights=drawn.counts(number))
        )
    fit.save(tmp_path / "fit.json")
    loaded = Fit.load(tmp_path / "fit.json", bus_engines.Buses)
    pd.testing.assert_frame_equal(
        loaded.solution.values(), fit.solution.values(loaded.solution.rows())
    )
    with pytest.raises(InputError, match="Buses is built from data"):
        dpsjax.solve(bus_engines.Buses(), fit.params)


def test_a_users_model_imports_nothing_of_schooling(tmp_path):
    script = f"""
import sys, dpsjax
from tests import logit
problem = dpsjax.Problem(logit.model(), logit.people(), choice="y")
fit = problem.fit()
fit.predict(), fit.solution.values(), fit.simulate(), dpsjax.bootstrap(problem, fit, 2)
dpsjax.monte_carlo, dpsjax.choose_types, dpsjax.match_moments, dpsjax.profile_interval
fit.save({str(tmp_path / "fit.json")!r}), dpsjax.Fit.load({str(tmp_path / "fit.json")!r})
print([name for name in sys.modules if "schooling" in name])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
