"""The designed schedule and resampled inference, on a small simulated schooling sample."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dpsjax
from benchmarks.progresa import STUDY, demo_model
from dpsjax import InputError
from dpsjax.schooling import simulated
from dpsjax.studies.demo import countries
from evaluation import Roster
from tests import careers
from tests.commands import invoke, results

ONE_TYPE = dict(demo_model().settings) | {"types": 1, "type_shares": ()}
TRUTH = {x: y for x, y in simulated.TRUTH.items() if not x.startswith(("type", "share"))}
CHILDREN = simulated.with_enrolment(
    dpsjax.SchoolingModel(**ONE_TYPE),
    TRUTH | {"type[1]": 3},
    simulated.children_before_choosing(4000, 0),
    1,
)


@pytest.fixture(scope="module")
def problem():
    return dpsjax.Problem(
        dpsjax.SchoolingModel(**ONE_TYPE), CHILDREN, choice="enrolled", cluster="village"
    )


@pytest.fixture(scope="module")
def fit(problem):
    return problem.fit(starts=1)


@pytest.fixture(scope="module")
def design(fit):
    return dpsjax.design_schedule(fit)


def test_the_design_spends_the_budget_and_no_rival_beats_it(fit, design):
    totals = design.totals
    assert totals.at["cost", "designed"] == pytest.approx(totals.at["cost", "current"], rel=1e-5)
    assert totals.at["enrolment", "difference"] > 0
    assert design.frontier["enrolment"].is_monotonic_increasing
    from benchmarks.resampling import best_rival

    assert best_rival(fit, design, 24) <= totals.at["enrolment", "designed"] + 1e-7


def test_its_totals_match_simulated_lives_and_the_counterfactual(fit, design):
    c, totals = fit.schooling.settings, design.totals["designed"]
    table = type(c.grant)(**design.schedule).table(c.ages, c.last_grade)
    children = pd.concat([CHILDREN] * 10, ignore_index=True).assign(treated=1, now=lambda x: x.age)
    lives = fit.simulate(children, periods=None, tables={"grant": table})
    paid = (
        table[lives.male, lives.age - 6, lives.grade]
        * lives.enrolled
        * 0.95 ** (lives.age - lives.now)
    )
    assert_allclose(
        np.divide([lives.enrolled.sum(), paid.sum()], len(children)),
        totals[["enrolment", "cost"]],
        rtol=0.015,
    )
    effect = fit.long_run_effect(grant=design.schedule)
    expected = totals - design.totals["no_grant"]
    assert_allclose(
        [effect.totals.at["school", "value"], effect.final_means.at["grade", "value"]], expected[:2]
    )
    gain = effect - fit.long_run_effect()
    assert gain.totals.at["school", "std_error"] == pytest.approx(
        design.totals.at["enrolment", "std_error_as_given"]
    )


def with_maxima(fit, *changes, **estimate):
    optima = [replace(fit.optima[0], params=fit.params | each) for each in changes]
    return replace(fit, estimate=replace(fit.estimate, optima=optima, **estimate))


@pytest.mark.parametrize("budget", [None, 200])
def test_the_gain_is_corrected_by_what_redesigning_on_other_estimates_shows(fit, budget):
    name, error = "secondary[boys]", 0.15  # the only parameter in doubt
    covariance = np.diag([error**2 * (each == name) for each in fit.params])
    uncertainty = replace(fit.estimate.uncertainty, covariance=covariance)
    found = dpsjax.design_schedule(with_maxima(fit, {}, uncertainty=uncertainty), budget=budget)

    def misjudged(other, schedule):
        there, here = (x.long_run_effect(grant=schedule).totals.value for x in (other, fit))
        return there["school"] - here["school"]

    optimism = 0
    for step in -error, error:
        other = with_maxima(fit, {name: fit.params[name] + step})
        own = dpsjax.design_schedule(other, budget=budget).schedule
        optimism += (misjudged(other, own) - misjudged(other, found.schedule)) / 2
    row = found.totals.loc["enrolment"]
    assert row.designed - row.current - row.difference == pytest.approx(optimism, rel=0.25)
    assert np.mean(found.interval) == pytest.approx(row.difference)
    planned = found.frontier.set_index("cost").loc[found.totals.at["cost", "designed"]]
    assert planned.enrolment == pytest.approx(row.current + row.difference)
    assert (found.frontier["optimism"][1:] != 0).all()


def test_the_design_warns_of_amounts_beyond_the_data(design):
    assert [x[:23] for x in design.warnings] == ["The schedule pays up to"]


def test_the_design_warns_of_a_budget_that_it_cannot_spend(fit):
    (warning,) = dpsjax.design_schedule(fit, most=10).warnings
    assert "spends only" in warning


def test_the_design_warns_of_a_maximum_that_reverses_the_gain(fit):
    out_of_reach = {"secondary[boys]": -10.0, "secondary[girls]": -10.0}  # where the money goes
    found = dpsjax.design_schedule(with_maxima(fit, {}, out_of_reach, {}))
    assert found.warnings[-1] == "At 1 of the fit's other maxima, the gain has the opposite sign."


def test_the_design_warns_that_nobody_in_the_data_gets_a_grant():
    model, untreated = dpsjax.SchoolingModel(**ONE_TYPE), CHILDREN.assign(treated=0)
    fit = dpsjax.Problem(model, untreated, choice="enrolled").fit(starts=1)
    assert "Nobody in the data gets a grant" in dpsjax.design_schedule(fit).warnings[0]


def test_a_hopeless_design_is_refused(problem, fit):
    with pytest.raises(InputError, match="budget: Input should be greater than 0"):
        dpsjax.design_schedule(fit, budget=0)
    with pytest.raises(InputError, match="a grant does not raise enrolment"):
        dpsjax.design_schedule(problem.fit(starts=1, fixed={"grant_ratio": -1, "wage": 0.003}))


def test_the_design_command_by_age(fit, tmp_path):
    CHILDREN.to_csv(tmp_path / "simulated-mexico.csv", index=False)
    (tmp_path / "fit.toml").write_text(STUDY + "[design]\nby_sex = false\nlevels = [12, 13, 15]\n")
    fit.save(tmp_path / "fit.json")
    options = (
        "--fit",
        tmp_path / "fit.json",
        "--budget",
        100,
        "--by",
        "age",
        "--objective",
        "grades",
    )
    done = invoke("design", tmp_path / "fit.toml", *options, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    found = results(tmp_path)
    assert found["cost"] == pytest.approx(100, rel=1e-4)
    assert found["schedule"]["all"]["14"] == found["schedule"]["all"]["16"] == 0
    effect = fit.long_run_effect(grant=found["schedule"]).final_means.at["grade", "value"]
    assert found["grades"] - found["no_grant"]["grades"] == pytest.approx(effect)
    assert found["uncorrected_gain"] == pytest.approx(found["grades"] - found["current"]["grades"])
    assert found["gain"] == pytest.approx(np.mean(found["gain_interval"]))


def test_a_draw_equals_a_fit_to_repeated_rows_with_its_own_first_stages(compilations):
    mexico = countries.simulate_country(countries.MEXICO, 2500, np.random.default_rng(0))
    places = {"industry": "industry", "province": "province", "locality": "village"}
    children = Roster(mexico.roster, household="household", **places).joined(mexico.children)
    stages = {"wage": {"from_roster": True}, "pass_rates": {"passed": "passed_last_year"}}
    model = dpsjax.SchoolingModel(**ONE_TYPE | stages)
    problem = dpsjax.Problem(model, children, choice="enrolled", cluster="village")
    fit, seen, compiled = problem.fit(), [], []

    def statistic(of):
        seen.append(of)
        compiled.append(len(compilations))
        return {"slope": of.schooling.settings.wage.age_slope}

    found = dpsjax.bootstrap(problem, fit, 6, statistic=statistic)
    assert not found.failures and found.draws["slope"].nunique() == 6
    assert compiled[2] == compiled[-1]
    drawn = next(each for each in seen if each.mean_effect == found.draws.at[0, "mean_effect"])
    repeated = children.loc[children.index.repeat(found.counts(0).astype(int))]
    explicit = dpsjax.Problem(drawn.schooling, repeated, choice="enrolled")
    explicit = explicit.fit(starts=1, start=fit.params)
    assert_allclose(found.draws.loc[0, list(fit.params)], explicit.theta, atol=2e-3)
    assert found.draws.at[0, "mean_effect"] == pytest.approx(explicit.mean_effect, abs=1e-5)


def test_failed_draws_are_counted_and_errors_match_the_sandwich(problem, fit):
    def fussy(of):
        if of.params["wage"] > fit.params["wage"] + 1.5 * fit.std_errors["wage"]:
            raise InputError("too steep")
        return {}

    found = dpsjax.bootstrap(problem, fit, 60)
    assert found.table().at["mean_effect", "std_error"] == pytest.approx(
        fit.mean_effect_std_error, rel=0.25
    )
    partial = dpsjax.bootstrap(problem, fit, 60, statistic=fussy)
    assert list(partial.failures) == list(partial.draws.index[partial.draws["wage"].isna()]) != []
    assert f"{60 - len(partial.failures)} of 60" in partial.headline() and "too steep" in repr(
        partial
    )


def test_a_profile_interval_ends_where_the_likelihood_ratio_says():
    panel = dpsjax.simulate(
        careers.model(), careers.PARAMS, careers.people(600).assign(id=range(600)), periods=None
    )
    fixed = {x: y for x, y in careers.PARAMS.items() if x not in ("pay", "tuition", "pension")}
    problem = dpsjax.Problem(
        careers.model(),
        panel,
        choice="choice",
        person="id",
        fixed=fixed,
        errors="hessian",
        starts=1,
    )
    fit = problem.fit()
    for end in dpsjax.profile_interval(problem, fit, "pay"):
        ratio = 2 * (fit.loglik - problem.fit(fixed=fixed | {"pay": end}).loglik)
        assert ratio == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)
    bounded = problem.fit(bounds={"pay": (fit.params["pay"] - 0.001, None)})
    assert dpsjax.profile_interval(problem, bounded, "pay")[0] == pytest.approx(
        fit.params["pay"] - 0.001
    )


def test_the_number_of_types_is_found():
    from benchmarks import panels

    problem = dpsjax.Problem(
        panels.MODEL, panels.panel(0), choice="choice", person="id", moves="score"
    )
    found = dpsjax.choose_types(problem, [1, 2], folds=3, starts=1)
    assert found["parameters"].tolist() == [7, 10]
    assert found["bic"].idxmin() == found["held_out_loglik"].idxmax() == 2
    assert (found["loglik"] - found["held_out_loglik"]).between(0, 40).all()


def test_a_draw_with_no_treated_cluster_fails_and_is_counted():
    children = CHILDREN.assign(
        half=CHILDREN.treated + 2 * (CHILDREN.village % 2 > CHILDREN.treated)
    )
    model = dpsjax.SchoolingModel(**ONE_TYPE)
    problem = dpsjax.Problem(model, children, choice="enrolled", cluster="half")
    found = dpsjax.bootstrap(problem, problem.fit(starts=1), 8)
    untreated = [n for n in range(8) if not found.counts(n) @ children.treated]
    assert untreated and all("identify grant_ratio" in found.failures[n] for n in untreated)
