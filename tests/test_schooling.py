"""The schooling model against a recursion written from the paper."""

import functools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import dpsjax
from benchmarks.progresa import demo_model
from dpsjax import InputError, Problem, SchoolingModel
from dpsjax.schooling import simulated
from dpsjax.schooling.grants import Grant
from dpsjax.schooling.pass_rates import PassHistory, given_rates
from evaluation import declare
from tests import careers

RATES = np.random.default_rng(0).uniform(0.5, 1, (12, 13))
BY_AGE = {"by": "age", "boys": {6: 20, 12: 90}, "girls": {10: 120}}
CHILDREN = simulated.with_enrolment(
    demo_model(), simulated.TRUTH, simulated.children_before_choosing(3000, seed=0), seed=1
).assign(primary_km=lambda frame: frame["village"] % 5 / 2)


def model(**changes):
    return SchoolingModel(**dict(demo_model().settings) | changes)


def problem(frame=CHILDREN, fixed=None, **changes):
    return Problem(model(**changes), frame, choice="enrolled", cluster="village", fixed=fixed or {})


def enrolment(p, child, entitled):
    sex = "boys" if child.male else "girls"

    def options(shift, age, grade):
        behind = age - 6 - grade
        grant = (90 if age >= 12 else 20) if child.male else 120 * (age >= 10)
        school = shift + p["grant_ratio"] * p["wage"] * grant * entitled
        school += p[f"age[{sex}]"] * (age - 6) + p["taste[head_schooled]"] * child.head_schooled
        school += p["behind[3+]"] if behind >= 3 else p.get(f"behind[{behind}]", 0)
        school += p["older_girl"] if age >= 13 and not child.male else 0
        if grade < 6:
            school += p["primary[primary_km]"] * child.primary_km
        else:
            school += p[f"secondary[{sex}]"] + p["secondary[secondary_km]"] * child.secondary_km
        stay, promoted = value(shift, age + 1, grade), value(shift, age + 1, min(grade + 1, 12))
        rate = RATES[age - 6, grade]
        work = p["wage"] * math.exp(child.log_wage_level + 0.066 * age)
        return school + 0.95 * (rate * promoted + (1 - rate) * stay), work + 0.95 * stay

    @functools.cache
    def value(shift, age, grade):
        if age < 18:
            return np.logaddexp(*options(shift, age, grade))
        curve = p["terminal[scale]"] * expit(p["terminal[slope]"] * grade)
        return curve + p["terminal[secondary]"] * (grade >= 9)

    terms = child._asdict() | {"const": 1, "age": child.age - 6}
    names = ["const", "age", "grade", "male", "head_schooled"]
    shares = softmax([0, *(sum(p[f"share[{k}:{x}]"] * terms[x] for x in names) for k in (2, 3))])
    gaps = [np.subtract(*options(p[f"type[{k}]"], child.age, child.grade)) for k in (1, 2, 3)]
    return shares @ expit(gaps)


@pytest.fixture(scope="module")
def full():
    terms = {"older_girl": "(age >= 13) * (1 - male)"}
    return problem(pass_rates=RATES, grant=BY_AGE, primary_cost=["primary_km"], terms=terms)


@pytest.fixture(scope="module")
def fit(full):
    return full.fit(starts=1, fixed={"terminal[scale]": 15})


def test_every_term_matches_the_recursion(full):
    params = simulated.TRUTH | {"primary[primary_km]": -0.3, "older_girl": -0.7}
    rows = CHILDREN.iloc[::25]
    chances = np.array([enrolment(params, child, child.treated) for child in rows.itertuples()])
    expected = np.log(np.where(rows["enrolled"], chances, 1 - chances)).sum()
    found = Problem(full.specification, rows, choice="enrolled").loglik(params)
    assert_allclose(found, expected, rtol=1e-12)
    without_data = dpsjax.solve(full.specification, params)
    assert_allclose(without_data.predict(rows)["school"], chances, rtol=1e-12)


def test_columns_labelled_yes_and_no_count_as_one_and_zero():
    names = ["enrolled", "male", "treated"]
    coded = CHILDREN.assign(**{name: 2 - CHILDREN[name] for name in names})
    coded = declare(coded, labels={name: {1: "Yes", 2: "No"} for name in names})
    assert problem(coded).loglik(simulated.TRUTH) == problem().loglik(simulated.TRUTH)


def test_effects_and_their_errors_match_the_recursion(fit):
    rows = CHILDREN.iloc[::600].drop(columns=["treated", "enrolled"])

    def expected(p):
        return [enrolment(p, child, 1) - enrolment(p, child, 0) for child in rows.itertuples()]

    found, average = fit.effects(rows), fit.average_effect(rows)
    assert_allclose(found["effect"], expected(fit.params), atol=1e-12)
    gradients = careers.slopes(expected, fit.params, step=1e-6)
    covariance = fit.covariance.fillna(0).to_numpy()
    assert_allclose(
        found["std_error"] ** 2, np.diag(gradients.T @ covariance @ gradients), rtol=1e-4
    )
    mean = gradients.mean(axis=1)
    assert_allclose(
        average[:2], [found["effect"].mean(), np.sqrt(mean @ covariance @ mean)], rtol=1e-4
    )


def test_any_schedule_and_any_group(fit):
    assert fit.average_effect(grant={"all": {}}).estimate == 0
    assert_allclose(fit.average_effect(grant=BY_AGE).estimate, fit.mean_effect)
    for_girls = fit.effects_by("male", grant=BY_AGE | {"boys": {}})["effect"]
    effects = fit.effects(std_errors=False)["effect"]
    assert_allclose(for_girls, [effects[CHILDREN["male"] == 0].mean(), 0])
    assert fit.effects_by(["male", "age"]).index.names == ["male", "age"]


def test_a_saved_fit_opens_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded, rows = dpsjax.Fit.load(tmp_path / "fit.json"), CHILDREN.iloc[::600]
    assert loaded.summary() == fit.summary()
    assert loaded.schooling.settings == fit.schooling.settings
    pd.testing.assert_frame_equal(loaded.effects(rows), fit.effects(rows))


def test_units_of_money_and_distance_and_a_covariates_zero_change_nothing():
    grant = demo_model().settings.grant
    thousands = {
        sex: {g: x / 1000 for g, x in getattr(grant, sex).items()} for sex in ("boys", "girls")
    }
    rescaled = CHILDREN.assign(
        log_wage_level=CHILDREN["log_wage_level"] - math.log(1000),
        secondary_km=CHILDREN["secondary_km"] * 1000,
        head_schooled=CHILDREN["head_schooled"] + 50,
    )
    plain, other = (
        each.fit(starts=1, start={f"type[{k}]": 1.5 * k for k in (1, 2, 3)})
        for each in (problem(), problem(rescaled, grant=thousands))
    )
    assert_allclose(other.average_effect()[:2], plain.average_effect()[:2], rtol=1e-4)
    assert_allclose(other.params["wage"], plain.params["wage"] * 1000, rtol=1e-4)


def test_without_a_grant_in_the_data_the_ratio_is_fixed_and_the_fit_says_so():
    controls = CHILDREN.query("treated == 0 and male == 1")
    fit = problem(controls, types=1, treatment=None).fit()
    assert (fit.params["grant_ratio"], fit.flags["grant_ratio"]) == (1, "fixed")
    assert any("grant_ratio is not identified. It is fixed at 1" in each for each in fit.warnings)
    # With no girls in the data, the defaults name their parameters.
    assert fit.flags["age[girls]"] == fit.flags["secondary[girls]"] == "not identified"
    assert any("do not identify age[girls], secondary[girls]" in each for each in fit.warnings)


def test_the_interval_and_a_warning_show_how_the_effect_depends_on_the_prior():
    one_type = problem(types=1)
    tight, loose = (one_type.fit(starts=1, prior=x) for x in (0.05, 5))
    others = [one_type.fit(starts=1, prior=x).mean_effect for x in (0.05 / 3, 0.15)]
    said = "The effect depends on the prior: it is {:.4f} at a third of its scale, and {:.4f}"
    assert any(said.format(*others) in each for each in tight.warnings)
    assert not any("depends on the prior" in each for each in loose.warnings)
    margin = stats.t.ppf(0.975, CHILDREN.village.nunique() - 1) * tight.mean_effect_std_error
    ends = min(others) - margin, max(others) + margin
    assert_allclose(tight.average_effect().conf_int, ends, atol=1e-4)
    assert_allclose(tight.quantities.iloc[0, 2:], tight.average_effect().conf_int)
    assert "95% interval {:.4f} to {:.4f}".format(*tight.quantities.iloc[0, 2:]) in tight.summary()


UNSAID = {name: x for name, x in demo_model().settings if name != "type_shares"}


@pytest.mark.parametrize(
    ("rows", "given", "terms"),
    [
        ("age > 0", {}, ["age", "grade"]),
        ("age == 12", {}, ["grade"]),
        ("grade == age - 7", {}, ["age"]),
        ("age > 0", {"type_shares": []}, []),
    ],
)
def test_type_shares_depend_on_age_and_grade_where_they_vary(rows, given, terms):
    found = Problem(SchoolingModel(**UNSAID, **given), CHILDREN.query(rows), choice="enrolled")
    shares = [name for name in found.parameter_names if name.startswith("share[2")]
    assert shares == [f"share[2:{x}]" for x in ["const", *terms]]


def test_a_cohort_that_starts_alike_has_constant_shares():
    cohort = CHILDREN[:200].assign(age=6, grade=0)
    panel = dpsjax.simulate(demo_model(), simulated.TRUTH, cohort, periods=4, choice="enrolled")
    found = Problem(SchoolingModel(**UNSAID), panel, choice="enrolled", person="child")
    assert found.model.types.terms == ("const",)


@pytest.mark.parametrize("terms", [[], ["age", "grade"]])
def test_the_values_given_say_which_shares_a_simulation_has(terms):
    named = model(type_shares=terms)
    params = {x: simulated.TRUTH[x] for x in named.without_data().parameter_names}
    found, expected = (
        dpsjax.simulate(x, params, CHILDREN[:200]) for x in (SchoolingModel(**UNSAID), named)
    )
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.slow
def test_the_default_shares_recover_the_effect_that_constant_ones_overstate():
    """Children enter alike at six, and are seen later. They enrol in just the true proportions."""
    settings = UNSAID | {"taste": [], "secondary_cost": []}
    truth = SchoolingModel(**settings, type_shares=[])
    params = {x: simulated.TRUTH[x] for x in truth.without_data().parameter_names}
    solution = dpsjax.solve(truth, params | {"share[2:const]": 0.3, "share[3:const]": 0})
    kinds = {"age": [6], "grade": [0], "treated": [0], "male": [0, 1], "log_wage_level": [4.6, 5.4]}
    entering = pd.MultiIndex.from_product(kinds.values(), names=list(kinds)).to_frame(index=False)
    lives = solution.simulate(pd.concat([entering] * 2500), periods=None).query("7 <= age < 17")
    cells = lives.groupby([*kinds, "simulated_type"]).size().rename("n").reset_index()
    rows, chances = [], []
    for arm in 0, 1:
        by_type = [solution.predict(cells.assign(treated=arm), type=k).school for k in (1, 2, 3)]
        chances.append(chance := np.choose(cells.simulated_type - 1, by_type))
        for enrolled, share in (1, chance), (0, 1 - chance):
            rows.append(cells.assign(treated=arm, enrolled=enrolled, n=(cells.n * share).round()))
    effect = np.average(chances[1] - chances[0], weights=cells.n)
    default, constant = (
        Problem(SchoolingModel(**settings, **x), pd.concat(rows), choice="enrolled", frequency="n")
        .fit(starts=4)
        .mean_effect
        for x in ({}, {"type_shares": []})
    )
    assert abs(default - effect) < 0.004 and constant - effect > 0.015


def test_simulated_children_do_not_use_the_stream_of_their_seed():
    village = np.sort(np.random.default_rng(0).integers(37, size=3000)) + 1
    assert (CHILDREN["village"] != village).mean() > 0.05


def changed(column, value):
    frame = CHILDREN.astype({column: float})
    frame.loc[[4, 9], column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "changes", "message"),
    [
        (changed("age", 18), {}, r"'age' is outside .*6 to 17\) in rows 4, 9"),
        (changed("grade", 2.5), {}, "'grade' is outside .* in rows 4, 9"),
        (changed("secondary_km", np.nan), {}, "'secondary_km' has a gap in rows 4, 9"),
        (changed("village", np.nan), {}, "'village' has a gap in rows 4, 9"),
        (changed("enrolled", 2), {}, "'enrolled' is none of .* in rows 4, 9"),
        (changed("male", 2), {}, "'male' is neither 0 nor 1 in rows 4, 9"),
        (changed("treated", 0.5), {}, "'treated' is neither 0 nor 1 in rows 4, 9"),
        (changed("log_wage_level", 300), {}, "too large to be a logarithm in rows 4, 9"),
        (CHILDREN, {"terms": {"late": "grade >= 6"}}, r"'late' is collinear with 'secondary\[boys"),
        (CHILDREN, {"taste": ["age"]}, r"'taste\[age\]' is collinear with 'age\[boys\]', 'age\[g"),
        (CHILDREN.assign(head_schooled=1), {}, "head_schooled.* is the same in every row"),
        (CHILDREN, {"terms": {"wage": "grade == 6"}}, "'wage' appears twice"),
        (CHILDREN, {"terms": {"x": "1 / head_schooled"}}, "'x' is not a finite number in rows"),
        (CHILDREN, {"taste": ["enrolled"]}, "'enrolled' is the choice"),
        (CHILDREN, {"grant": {"all": {13: 5}}}, "grade 13, outside 1 to 12"),
        (CHILDREN, {"grant": {"boys": {3: 5}}}, "both `boys` and `girls`"),
        (CHILDREN, {"pass_rates": 85}, "shares, not percentages"),
        (CHILDREN, {"pass_rates": RATES.T}, "12 ages by 13 grades"),
        (CHILDREN, {"pass_rates": {"before": "grade"}}, "pass_rates: give `passed`, or both"),
        (CHILDREN, {"tastes": []}, "Did you mean 'taste'"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(frame, changes, message, compilations):
    with pytest.raises(InputError, match=message):
        problem(frame, **changes)
    assert not compilations


def test_a_fixed_term_may_be_replaced_by_a_collinear_one():
    replaced = problem(fixed={"secondary[girls]": 0}, terms={"late": "grade >= 6"})
    assert "late" in replaced.parameter_names


def test_a_grant_by_grade_is_for_the_grade_attended():
    table = Grant(boys={1: 5, 3: 7}, girls={}).table(range(6, 8), last_grade=3)
    assert table.tolist() == [[[0, 0, 0, 0]] * 2, [[5, 0, 7, 0]] * 2]


def test_estimated_pass_rates_shrink_toward_the_grade_and_then_the_whole():
    frame = pd.DataFrame(
        {
            "age": [7, 7, 7, 8, 8, 8],
            "before": [0, 0, 0, 1, 1, np.nan],
            "grade": [1, 1, 0, 1, 1, 2],
            "was_enrolled": [1, 1, 1, 1, 0, 1],
            "passed": [1, 1, 0, 0, np.nan, np.nan],
        }
    )
    grades = np.array([(2 + 10 * 0.5) / 13, (0 + 10 * 0.5) / 11, 0.5])
    expected = np.tile(grades, (3, 1))
    expected[0, 0], expected[1, 1] = (2 + 10 * grades[0]) / 13, 10 * grades[1] / 11
    for history in (
        PassHistory(before="before", after="grade", if_enrolled="was_enrolled"),
        PassHistory(passed="passed"),
    ):
        found = history.estimate(frame, "age", "grade", range(6, 9), range(3), np.ones(6))
        assert_allclose(found, expected)


def test_estimated_pass_rates_reach_the_model_and_its_saved_fit(tmp_path):
    frame = CHILDREN.assign(passed=((CHILDREN["child"] % 4 > 0) & (CHILDREN["grade"] > 0)) * 1)
    fit = problem(frame, types=1, pass_rates={"passed": "passed"}).fit(starts=1)
    rates = fit.model.tables["pass_rate"]
    assert_allclose(rates[-1, -1], frame["passed"].mean())
    given = problem(frame, types=1, pass_rates=rates)
    assert_allclose(given.loglik(fit.params), fit.loglik)
    fit.save(tmp_path / "fit.json")
    loaded = dpsjax.Fit.load(tmp_path / "fit.json").average_effect(CHILDREN)
    assert_allclose(loaded[:2], [fit.mean_effect, fit.mean_effect_std_error])


def test_given_pass_rates_are_matched_by_age_and_grade():
    table = pd.DataFrame(
        {"grade": [1, 0, 0, 1], "age": [7, 7, 6, 6], "pass_rate": [0.4, 0.3, 0.1, 0.2]}
    )
    assert given_rates(table, range(6, 8), range(2)).tolist() == [[0.1, 0.2], [0.3, 0.4]]
    with pytest.raises(InputError, match="lack age 7 grade 1"):
        given_rates(table.iloc[1:], range(6, 8), range(2))
