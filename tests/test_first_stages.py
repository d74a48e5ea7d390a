"""Errors allow for first stages. The reference is the jackknife of a textbook estimator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import dpsjax
from benchmarks import first_stage as simulator
from dpsjax import Fit, InputError, Parameter, Problem
from dpsjax.estimators.black_box import PROBES
from evaluation import Roster
from tests.test_specifications import STATIC, InAClosure, Undeclared, Wages

pytestmark = pytest.mark.slow

generator = np.random.default_rng(1)
ROWS = pd.DataFrame({"period": 0, "region": generator.integers(4, size=600)})
ROWS["village"], luck = generator.integers(40, size=600), generator.normal(size=600)
ROWS["pay"] = ROWS.region + 4 * luck
ROWS["y"] = (generator.random(600) < expit(1.5 * ROWS.region - 2 + luck)) * 1
NEW = pd.DataFrame({"period": 0, "region": [0, 1]})


def textbook(weights):
    """`a`, `b`, their ratio, and the chance of yes in the first two regions."""
    means = np.bincount(ROWS.region, weights * ROWS.pay) / np.bincount(ROWS.region, weights)
    terms = np.column_stack([np.ones(4), means - np.average(ROWS.pay, weights=weights)])
    people, yes = np.bincount(ROWS.region, weights), np.bincount(ROWS.region, weights * ROWS.y)
    theta = np.zeros(2)
    for _ in range(8):
        p = expit(terms @ theta)
        theta += np.linalg.solve(
            (terms.T * people * p * (1 - p)) @ terms, terms.T @ (yes - people * p)
        )
    return np.r_[theta, theta[0] / theta[1], expit(terms @ theta)[:2]]


def jackknife(unit, times=None):
    """The infinitesimal one. `times` is how often each row was drawn."""
    times = np.ones(len(ROWS)) if times is None else times
    drawn = np.array([times[unit == x][0] for x in np.unique(unit)])
    slopes = [textbook(times + 1e-6 * (unit == x)) - textbook(times) for x in np.unique(unit)]
    return np.sqrt(drawn @ np.square(slopes) * drawn.sum() / (drawn.sum() - 1)) / 1e-6


def errors_of(fit):
    predicted = fit.predict(NEW, std_errors=True)["yes_std_error"]
    return np.r_[list(fit.std_errors.values()), fit.quantities.std_error["ratio"], predicted]


class Tables(Wages):
    """All of the first stage is in tables, and it saves no state."""

    def with_columns(self, frame):
        return frame

    def declare(self, frame, weights):
        def utility(s, p):
            return {"no": 0.0, "yes": p["a"] + p["b"] * s.tables["wage"][s.region.astype(int)]}

        wage = self.means - np.average(frame.pay, weights=weights)
        return replace(STATIC, covariates=["region"], utility=utility, tables={"wage": wage})

    def state(self, model):
        return None


class AsFixed(Wages):
    def declare(self, frame, weights):
        def utility(s, p):
            return {"no": 0.0, "yes": p["a"] + p["b"] * (s.wage - p["mean"])}

        mean = Parameter(np.average(frame.pay, weights=weights), fixed=True)
        return replace(STATIC, utility=utility, parameters={**STATIC.parameters, "mean": mean})

    def quantities(self, fit):
        return {"ratio": fit.params["a"] / fit.params["b"]}


@pytest.fixture(scope="module")
def problem():
    return Problem(Wages(), ROWS, choice="y", cluster="village")


@pytest.fixture(scope="module")
def fit(problem):
    return problem.fit(starts=1)


@pytest.mark.parametrize("kind", [Wages, Undeclared, Tables, AsFixed, InAClosure])
def test_errors_are_those_of_both_stages_together(kind):
    fit = Problem(kind(), ROWS, choice="y", cluster="village").fit(starts=1)
    found = [x for x in errors_of(fit) if x is not None]
    assert_allclose(found, jackknife(ROWS.village), rtol=0.002)
    assert not fit.warnings


def test_the_first_stage_matters_here(problem):
    known = errors_of(problem.fit(starts=1, first_stage_errors=False))
    assert (np.abs(known / jackknife(ROWS.village) - 1)[[1, 3, 4]] > 0.15).all()


def test_many_units_get_random_weights_whatever_their_order():
    found, shuffled = (
        errors_of(Problem(Wages(), rows, choice="y").fit(starts=1))
        for rows in (ROWS, ROWS.sample(frac=1, random_state=0))
    )
    assert_allclose(found, jackknife(ROWS.index), rtol=0.08)  # 400 runs leave an error of 3.5%
    assert_allclose(shuffled, found, rtol=1e-3)


def test_a_median_is_allowed_for_though_it_moves_in_jumps():
    class Median(dpsjax.Specification):
        def declare(self, frame, weights):
            median = np.quantile(frame.pay, 0.5, weights=weights, method="inverted_cdf")
            return replace(STATIC, tables={"mean": median})

        def quantities(self, fit):
            return {"median": fit.model.tables["mean"]}

    pay = np.random.default_rng(0).normal(size=60_000)
    rows = pd.concat([ROWS] * 100).assign(pay=pay, wage=lambda x: x.region)
    fit = Problem(Median(), rows, choice="y", cluster="village").fit(starts=1)
    below = (rows.pay < np.median(pay)).astype(float).sub(0.5).groupby(rows.village).sum()
    expected = np.linalg.norm(below) * np.sqrt(2 * np.pi) / len(rows)
    assert_allclose(fit.quantities.std_error["median"], expected, rtol=0.3)


def test_counterfactuals_and_saved_fits_allow_for_it(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = Fit.load(tmp_path / "fit.json", Wages)
    assert_allclose(errors_of(loaded), errors_of(fit), rtol=1e-10)
    first, second = fit.counterfactual(NEW[:1]), loaded.counterfactual(NEW[:1])
    assert_allclose(first.totals.std_error["yes"], jackknife(ROWS.village)[3], rtol=0.002)
    assert_allclose((first - second).totals, 0, atol=1e-9)
    bare, rows = Fit.load(tmp_path / "fit.json", fit.model), fit.rows(NEW)
    assert bare.std_errors == fit.std_errors
    assert_allclose(bare.predict(rows), fit.predict(NEW))
    with pytest.raises(InputError, match="first stage that this saved fit lacks"):
        bare.predict(rows, std_errors=True)


def test_a_first_stage_in_tables_opens_with_the_model_alone(tmp_path):
    fit = Problem(Tables(), ROWS, choice="y", cluster="village").fit(starts=1)
    fit.save(tmp_path / "fit.json")
    assert_allclose(errors_of(Fit.load(tmp_path / "fit.json", fit.model)), errors_of(fit))


def test_a_draws_errors_allow_for_its_own_first_stage(problem, fit):
    drawn = dpsjax.bootstrap(problem, fit, 2, statistic=lambda x: dict(enumerate(errors_of(x))))
    for number, found in drawn.draws[list(range(5))].iterrows():
        assert_allclose(found, jackknife(ROWS.village, drawn.counts(number)), rtol=0.005)


def test_a_fixed_parameter_from_the_first_stage_is_drawn_again():
    problem = Problem(AsFixed(), ROWS, choice="y", cluster="village")
    drawn = dpsjax.bootstrap(problem, problem.fit(starts=1), 2)
    assert_allclose(drawn.draws["mean"][1], np.average(ROWS.pay, weights=drawn.counts(1)))


def test_a_specification_that_estimates_nothing_costs_nothing():
    runs = []

    class Plain(dpsjax.Specification):
        def declare(self, frame, weights):
            runs.append(1)
            return STATIC

    rows = ROWS.assign(wage=ROWS.region)
    fit, plain = (Problem(x, rows, choice="y").fit(starts=1) for x in (Plain(), STATIC))
    assert fit.std_errors == plain.std_errors and not fit.warnings and len(runs) <= PROBES + 2


def test_a_first_stage_that_ignores_weights_or_is_random_is_named():
    class Unweighted(Wages):
        def declare(self, frame, weights):
            return replace(STATIC, tables={"mean": frame.pay.mean()})

    class Random(Wages):
        def declare(self, frame, weights):
            return replace(STATIC, tables={"mean": generator.normal()})

    fit = Problem(Unweighted(), ROWS, choice="y", cluster="village").fit(starts=1)
    assert "takes mean from the rows without using their `weights`" in fit.warnings[-1]
    with pytest.raises(InputError, match="Give whatever is random in it a seed"):
        Problem(Random(), ROWS, choice="y").fit(starts=1)


CHILDREN, ROSTER = simulator.sample(simulator.children(2000), 0)


def schooling_fit(model, rows, **settings):
    problem = Problem(model, rows, choice="enrolled", fixed=simulator.FIXED, **settings)
    return problem.fit(starts=1, prior="none")


def results_of(fit, rows):
    tables = fit.effects(rows[:3]), fit.effects_by("male", rows)
    own = fit.params["wage"], fit.mean_effect, *(x for each in tables for x in each.effect)
    errors = fit.std_errors["wage"], fit.mean_effect_std_error
    return np.array([own, [*errors, *(x for each in tables for x in each.std_error)]])


def test_a_wage_equation_from_other_households_adds_its_own_variance(tmp_path):
    earners = ROSTER.earners.assign(household=lambda x: "other " + x.household)
    roster = Roster(earners, household="household", province="province")
    model, rows = simulator.model().with_wage_equation(roster), ROSTER.joined(CHILDREN)
    fit, equation = schooling_fit(model, rows), model.settings.wage.equation

    def terms(people):
        places = [people.province.astype(str) == x for x in equation.province]
        own = people.age, np.maximum(people.age - 21, 0), people.male
        return np.column_stack([np.ones(len(people)), *own, *places]).astype(float)

    def given(slopes):
        wage = {"log_level": "level", "age_slope": slopes[1]}
        level = terms(rows.assign(age=0)) @ slopes
        known = dpsjax.SchoolingModel(**dict(model.settings) | {"wage": wage})
        with_level = rows.assign(level=level)
        return results_of(schooling_fit(known, with_level), with_level)

    slopes, X = equation.table().coefficient.to_numpy(), terms(earners)
    misses = np.log(earners.earnings.to_numpy()) - X @ slopes
    influence = np.linalg.solve(X.T @ X, X.T * misses)
    root = np.linalg.cholesky(np.cov(influence, ddof=X.shape[1]) * len(X))
    values, known = given(slopes)
    moved = np.array([given(slopes + 0.01 * x)[0] - values for x in root.T]) / 0.01
    expected = np.sqrt(known**2 + (moved**2).sum(axis=0))
    assert_allclose(results_of(fit, rows), [values, expected], rtol=0.005)
    assert (expected > 1.05 * known).all() and not any("wage eq" in x for x in fit.warnings)
    fit.save(tmp_path / "fit.json")
    loaded = Fit.load(tmp_path / "fit.json")
    assert_allclose(results_of(loaded, rows), results_of(fit, rows), rtol=1e-8)
    assert "take it as known" in schooling_fit(loaded.specification, rows).warnings[-1]


def test_pass_rates_influences_agree_with_running_them_again():
    class BlackBox(dpsjax.SchoolingModel):
        def influence(self, *_):
            return None

    village = CHILDREN.household % 15
    rows = CHILDREN.assign(village=village, level=4 + CHILDREN.province / 2)
    rows["passed"] = rows.passed.where(village > 3, rows.passed * rows.enrolled).where(
        rows.index < 300
    )
    settings = dict(simulator.model({"passed": "passed"}).settings) | {
        "wage": {"log_level": "level"}
    }
    exact, again = (
        schooling_fit(kind(**settings), rows, cluster="village")
        for kind in (dpsjax.SchoolingModel, BlackBox)
    )
    rates = {"pass_rates": exact.model.tables["pass_rate"]}
    known = schooling_fit(dpsjax.SchoolingModel(**settings | rates), rows, cluster="village")
    exact, again, known = (
        np.r_[x.table().std_error.dropna(), x.long_run_effect(rows[:50]).final_means.std_error]
        for x in (exact, again, known)
    )
    assert_allclose(exact, again, rtol=0.002)
    assert np.abs(exact / known - 1).max() > 0.1


def test_a_household_goes_with_its_children_or_its_villages_cluster():
    earners = ROSTER.earners.assign(locality=lambda x: x.province)
    roster = Roster(earners, household="household", province="province", locality="locality")
    model = simulator.model().with_wage_equation(roster)
    rows = roster.joined(CHILDREN.assign(locality=CHILDREN.province)[:900])

    def variance(rows, unit):
        ones = np.ones(len(rows))
        sums, slopes = model.influence(rows, ones, np.asarray(unit), ones)
        return sums.shape[0], slopes.T @ (sums.T @ sums) @ slopes

    units, alone = variance(rows, rows.index)
    assert units == 900 + (earners.household.astype(int) >= 900).sum()
    assert_allclose(variance(pd.concat([rows, rows]), range(1800))[1], alone, atol=1e-12)
    assert variance(rows, rows.province)[0] == 4


@pytest.mark.parametrize("people", [121, 600])
def test_a_median_of_people_who_are_not_clustered(people):
    def median(pay, weights=None):
        return np.quantile(pay, 0.5, weights=weights, method="inverted_cdf")

    class Median(dpsjax.Specification):
        def declare(self, frame, weights):
            return replace(STATIC, tables={"mean": median(frame.pay, weights)})

        def quantities(self, fit):
            return {"median": fit.model.tables["mean"]}

    rows, draw = ROWS[:people].assign(wage=ROWS.region), np.random.default_rng(0)
    spread = np.std([median(draw.choice(rows.pay, people)) for _ in range(1000)])
    fit = Problem(Median(), rows, choice="y").fit(starts=1)
    assert fit.quantities.std_error["median"] == pytest.approx(spread, rel=0.25)


def test_an_estimated_shock_scale_is_allowed_for():
    class Scale(dpsjax.Specification):
        def declare(self, frame, weights):
            return replace(STATIC, shock_scale=float(np.average(frame.pay, weights=weights)))

    def b(weights):
        return textbook_b(weights) * np.average(ROWS.pay, weights=weights)

    def textbook_b(weights):
        terms, theta = np.column_stack([np.ones(len(ROWS)), ROWS.region]), np.zeros(2)
        for _ in range(8):
            yes = expit(terms @ theta)
            hessian = terms.T * (weights * yes * (1 - yes)) @ terms
            theta += np.linalg.solve(hessian, terms.T @ (weights * (ROWS.y.to_numpy() - yes)))
        return theta[1]

    fit = Problem(Scale(), ROWS.assign(wage=ROWS.region), choice="y", cluster="village").fit()
    shifts = [1 + 1e-5 * (ROWS.village == x).to_numpy() for x in range(40)]
    influences = (np.array(list(map(b, shifts))) - b(np.ones(len(ROWS)))) / 1e-5
    assert fit.std_errors["b"] == pytest.approx(
        np.sqrt(influences @ influences * 40 / 39), rel=0.01
    )


def test_matched_moments_allow_for_a_first_stage():
    class MeanPay(dpsjax.Specification):
        def declare(self, frame, weights):
            return replace(STATIC, tables={"mean": np.average(frame.pay, weights=weights)})

    rows = ROWS[:300].assign(wage=0.0)
    half = pd.DataFrame({"moment": ["choice == 'yes'"], "value": 0.5, "std_error": 0.01})
    fit = dpsjax.match_moments(MeanPay(), rows, half, starts=1, fixed={"b": 1})
    expected = np.hypot(0.01 / 0.25, rows.pay.std(ddof=0) / 300**0.5)
    assert fit.std_errors["a"] == pytest.approx(expected, rel=1e-4)
