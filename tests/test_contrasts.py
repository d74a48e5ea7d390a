import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

from benchmarks import progresa
from benchmarks.coverage import contrasts as coverage
from evaluation import Cost, Evidence, InputError, Rule, compare, contrast, model_confidence_set
from reduced_form import StratumEffects
from tests import peer
from tests.trials import COST, experiment, trial

FRAME = trial()
TEENS, GIRLS = Rule.where("age >= 13"), Rule.where("male == 0")
EVERYONE, NOBODY = Rule.everyone(), Rule.nobody()
papers = functools.partial(contrast, estimator="paper")


def contributions(frame):
    cost = np.select([frame.age >= 10, frame.age >= 8], [0.15, 0.12], 0.09)
    differences = (frame.age >= 13) * 1.0 - (frame.male == 0)
    return (differences * frame.enrolled * (1 - cost * frame.treated)).to_numpy()


def cr2(frame, values, weights):
    """Bell and McCaffrey's error and degrees of freedom for the arm's slope, with full matrices."""
    root = np.sqrt(weights)
    design = np.column_stack([root, root * frame.treated])
    solver = np.linalg.pinv(design)
    residual_maker = np.eye(len(frame)) - design @ solver
    columns = []
    for rows in frame.reset_index().groupby("village").indices.values():
        sizes, basis = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        columns.append(
            residual_maker[:, rows] @ (basis / np.sqrt(sizes)) @ basis.T @ solver[1, rows]
        )
    columns = np.array(columns)
    sizes = np.linalg.eigvalsh(columns @ columns.T)
    error = np.linalg.norm(columns @ (root * values))
    return solver[1] @ (root * values), error, sizes.sum() ** 2 / (sizes**2).sum()


@pytest.mark.parametrize(
    ("cluster", "errors"),
    [
        (None, [0.00471704, 0.00513887, 0.00307045]),
        ("village", [0.01033868, 0.00813704, 0.00370345]),
    ],
)
def test_progresa(progresa_data, cluster, errors):
    whole = experiment(progresa.children(), cluster=cluster)
    fitted = StratumEffects(["age", "male"]).fit(Evidence([whole]), COST)
    assert fitted.table.query("gain >= 0").index.tolist() == [(14, 0), (14, 1), (16, 0)]
    rule = Rule.from_method(fitted)
    found = [papers(EVERYONE, NOBODY, whole)]
    found += [papers(rule, other, whole, COST) for other in (EVERYONE, NOBODY)]
    assert_allclose([x.estimate for x in found], [0.03978825, 0.07465552, -0.00042726], atol=1e-8)
    assert_allclose([x.std_error for x in found], errors, atol=1e-8)


def test_proposition_1_with_unequal_propensities_and_weights():
    frame = FRAME.assign(chance=np.where(FRAME.male, 0.4, 0.7))
    found = papers(TEENS, GIRLS, experiment(frame, propensity="chance", weights="weight"), COST)
    x, means, variance = contributions(frame), [], 0
    for weight in frame.treated / frame.chance, (1 - frame.treated) / (1 - frame.chance):
        weight = weight * frame.weight
        means.append(np.average(x, weights=weight))
        variance += np.sum((weight * (x - means[-1])) ** 2) / weight.sum() ** 2
    assert_allclose([found.estimate, found.std_error], [means[0] - means[1], np.sqrt(variance)])


@pytest.mark.parametrize("both_arms", [False, True])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_clustered_errors_against_the_matrix_formula(both_arms, weights):
    frame = trial(villages=12)
    if both_arms:
        frame["treated"] = np.random.default_rng(1).binomial(1, 0.4, len(frame))
    found = papers(TEENS, GIRLS, experiment(frame, cluster="village", weights=weights), COST)
    expected = cr2(frame, contributions(frame), frame.weight if weights else np.ones(len(frame)))
    assert_allclose([found.estimate, found.std_error], expected[:2], rtol=1e-10)


def test_the_interval_uses_satterthwaites_degrees_of_freedom():
    frame = trial(villages=12)
    found = contrast(EVERYONE, NOBODY, experiment(frame, cluster="village"), level=0.9)
    estimate, error, freedom = cr2(frame, frame.enrolled.to_numpy(), np.ones(len(frame)))
    assert found.degrees_of_freedom == pytest.approx(freedom)
    assert_allclose(found.conf_int, stats.t.interval(0.9, freedom, estimate, error))
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(estimate) / error, freedom))


def test_strata_against_the_textbook_formula():
    frame = trial(200).query("treated == 0 or province != 1 or male").assign(x=contributions)
    found = papers(TEENS, GIRLS, experiment(frame, strata="province"), COST)
    cells = frame.groupby(["province", "treated"]).x
    share = frame.province.value_counts(normalize=True)
    effects = cells.mean().unstack().diff(axis=1)[1]
    within = (cells.var() / cells.size()).groupby("province").sum() @ share**2
    between = share @ (effects - share @ effects) ** 2 / len(frame)
    assert found.estimate == pytest.approx(share @ effects)
    assert found.std_error == pytest.approx(np.sqrt(within + between), rel=1e-3)


def test_matched_pairs_give_the_paired_t_test():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"pair": np.repeat(range(30), 2), "treated": [0, 1] * 30})
    frame["enrolled"] = frame.pair + generator.normal(size=60)
    found = contrast(EVERYONE, NOBODY, experiment(frame, strata="pair"))
    assert found.std_error == pytest.approx(stats.sem(frame.enrolled.diff()[1::2]))


def test_a_lone_small_stratum_is_pooled():
    frame = FRAME.assign(province=FRAME.province.where(~FRAME.village.isin([0, 4]), 9))
    errors = [
        contrast(TEENS, NOBODY, experiment(each, cluster="village", strata="province")).std_error
        for each in (frame, FRAME)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.15)


@pytest.mark.parametrize(
    "design", ["20 clusters with both arms", "60 clusters in 5 strata, half of controls seen"]
)
def test_intervals_cover(design):
    trial = coverage.DESIGNS[design]
    truth = coverage.true_welfare(trial)
    covered = [coverage.one_draw(trial, truth, seed)[0] for seed in range(100)]
    assert 0.92 < np.mean(covered) < 0.98


def test_identical_rules():
    rules = {"a": TEENS, "b": Rule.where("age > 12"), "none": Rule.where("age > 99")}
    found = compare(rules, experiment(FRAME, cluster="village"), COST, adjust=["age"])
    same = found.contrast("a", "b")
    assert (same.estimate, same.std_error, same.conf_int, same.p_value) == (0, 0, (0, 0), 1)
    p_values = found.confidence_set.p_values
    assert (p_values["a"], p_values["none"]) == (p_values["b"], p_values["nobody"])
    assert set(found.names) == {*rules, "everyone", "nobody"}


def test_the_joint_covariance_gives_every_pairs_error():
    found = compare({"a": TEENS, "b": GIRLS}, experiment(FRAME, cluster="village"), COST)
    matrix = found.covariance
    for row in found.contrasts.itertuples():
        left, right = row.left, row.right
        variance = matrix.at[left, left] + matrix.at[right, right] - 2 * matrix.at[left, right]
        assert row.std_error == pytest.approx(np.sqrt(variance))
    assert len(found.contrasts) == 6


def test_in_the_papers_formula_missing_outcomes_are_dropped_counted_and_bounded():
    lost = (FRAME.child % 10 == 0) | ((FRAME.child % 10 == 1) & (FRAME.treated == 1))
    frame = FRAME.assign(enrolled=FRAME.enrolled.mask(lost))
    found, complete = (
        papers(TEENS, GIRLS, experiment(each, strata="province"), COST)
        for each in (frame, frame.dropna())
    )
    assert (found.estimate, found.std_error) == (complete.estimate, complete.std_error)
    assert list(found.missing.values()) == [np.sum(lost & (frame.treated == x)) for x in (1, 0)]
    assert "The arms lose different shares" in found.warnings[0]
    helps = ((frame.age >= 13) * 1 - (frame.male == 0)) * (2 * frame.treated - 1) > 0
    for bound, fill in zip(found.bounds, (~helps, helps), strict=True):
        filled = frame.assign(enrolled=frame.enrolled.fillna(fill * 1.0))
        extreme = papers(TEENS, GIRLS, experiment(filled, strata="province"), COST)
        assert bound == pytest.approx(extreme.estimate)


@pytest.mark.parametrize("regressor", [None, DecisionTreeRegressor(min_samples_leaf=20)])
@pytest.mark.parametrize("estimator", ["default", "paper"])
def test_adjustment_removes_explained_noise_and_keeps_the_truth(regressor, estimator):
    noise = np.random.default_rng(0).normal(0, 0.1, len(FRAME))
    frame = FRAME.assign(enrolled=FRAME.age + FRAME.treated + noise)
    plain = papers(TEENS, NOBODY, experiment(frame))
    options = {"adjust": ["age"], "regressor": regressor, "estimator": estimator}
    found = contrast(TEENS, NOBODY, experiment(frame), **options)
    assert found.std_error < plain.std_error / 10
    assert found.estimate == pytest.approx(4 / 11, abs=3 * found.std_error)


def test_adjustment_never_predicts_a_cluster_from_itself():
    frame = FRAME.assign(enrolled=np.random.default_rng(0).normal(size=40)[FRAME.village])
    clustered, memory = experiment(frame, cluster="village"), DecisionTreeRegressor()
    found = contrast(EVERYONE, NOBODY, clustered, adjust=["village"], regressor=memory)
    assert found.std_error > 0.8 * contrast(EVERYONE, NOBODY, clustered).std_error


def test_the_order_of_rows_changes_nothing():
    roles = {"id": "child", "cluster": "village", "strata": "province", "weights": "weight"}
    first, second = (
        compare({"a": TEENS}, experiment(frame, **roles), COST, adjust=["age", "male"])
        for frame in (FRAME, FRAME.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(first.contrasts, second.contrasts, rtol=1e-9)
    assert_allclose(first.confidence_set.p_values, second.confidence_set.p_values, atol=1e-4)


def test_a_rule_on_a_post_treatment_column_is_noticed():
    frame = FRAME.assign(attends=FRAME.enrolled * (FRAME.age >= 13))
    found = compare({"a": Rule.where("attends"), "b": TEENS}, experiment(frame))
    assert len(found.warnings) == 1
    assert "'a' treats differs between the arms" in found.warnings[0]


@pytest.mark.parametrize(
    ("changes", "roles", "message"),
    [
        ({"treated": 1}, {}, "control arm is empty"),
        ({"enrolled": FRAME.enrolled.where(FRAME.treated == 0)}, {}, "treated arm is empty"),
        ({"treated": FRAME.province}, {}, r"has 4 values \(0, 1, 2, 3\)"),
        ({"treated": FRAME.treated + 1}, {}, "neither 0 nor 1"),
        ({"treated": FRAME.treated.mask(FRAME.child == 3)}, {}, "'treated' has a gap in row 2"),
        ({}, {"propensity": 1.0}, r"outside \(0, 1\)"),
        ({}, {"propensity": "male"}, r"'male' is outside \(0, 1\)"),
        ({}, {"strata": "village"}, "hold only one arm: 0, 1"),
        ({}, {"id": "age"}, "The id 'age' repeats"),
        ({"village": FRAME.village.mask(FRAME.child == 1)}, {"cluster": "village"}, "has a gap"),
        ({}, {"cluster": "treated"}, "one cluster"),
        ({}, {"after_treatment": "age"}, "uses 'age', which may be affected"),
        ({}, {"after_treatment": "grad"}, "Did you mean 'grade'"),
        ({"age": FRAME.age - 1}, {}, "no amount for the value of 'age'"),
    ],
)
def test_bad_experiments(changes, roles, message):
    with pytest.raises(InputError, match=message):
        contrast(TEENS, NOBODY, experiment(FRAME.assign(**changes), **roles), COST)


@pytest.mark.parametrize(("statistic", "case"), [("range", "r_200000"), ("max", "max_200000")])
def test_the_confidence_set_against_arch(statistic, case):
    losses = peer.table("mcs")
    expected = peer.output("mcs")["cases"][case]
    found = model_confidence_set(-losses.mean(), losses.cov() / len(losses), statistic, level=0.9)
    assert list(found.p_values.index) == list(expected["pvalues"])
    assert_allclose(found.p_values, list(expected["pvalues"].values()), atol=0.005)
    assert found.included == expected["included"]


@pytest.mark.parametrize("statistic", ["range", "max"])
def test_a_set_of_two_rules_is_the_t_test(statistic):
    welfare, covariance = pd.Series({"a": 0.0, "b": 2.5}), pd.DataFrame(np.diag([0.5, 0.5]))
    covariance.index = covariance.columns = ["b", "a"]
    found = model_confidence_set(welfare, covariance, statistic, degrees_of_freedom=4)
    assert found.p_values["a"] == pytest.approx(2 * stats.t.sf(2.5, 4), abs=0.003)
    certain = model_confidence_set(welfare, covariance * 0, statistic)
    assert certain.p_values.to_dict() == {"a": 0, "b": 1}
    with pytest.raises(InputError, match="positive semidefinite"):
        model_confidence_set(welfare, -covariance, statistic)


def test_a_cost_for_each_person_lowers_welfare_by_itself():
    free, paid = (
        contrast(EVERYONE, NOBODY, experiment(FRAME), x) for x in (None, Cost.per_person(2))
    )
    assert paid.estimate == pytest.approx(free.estimate - 2)
    assert paid.outcome.estimate == free.estimate


@pytest.mark.parametrize("roles", [{}, {"cluster": "village", "strata": "province"}])
def test_frequencies_equal_repeated_rows(roles):
    counted = FRAME[["village", "province", "treated", "age", "male", "enrolled"]].value_counts()
    merged = experiment(counted.reset_index(), frequency="count", **roles)
    found, expected = (
        contrast(TEENS, GIRLS, x, COST) for x in (merged, experiment(FRAME, **roles))
    )
    assert counted.max() > 2
    assert_allclose([found.estimate, *found.conf_int], [expected.estimate, *expected.conf_int])


def test_the_outcomes_unit_and_the_order_of_columns_change_nothing():
    plain = contrast(TEENS, GIRLS, experiment(FRAME), COST, adjust=["age", "male"])
    other = FRAME.assign(enrolled=FRAME.enrolled * 1e6, male_too=FRAME.male * 1e-6).iloc[:, ::-1]
    scaled = contrast(TEENS, GIRLS, experiment(other), COST, adjust=["male_too", "age"])
    assert_allclose(np.divide(scaled.conf_int, 1e6), plain.conf_int)


def test_people_whom_a_rule_cannot_advise_are_counted():
    frame = FRAME.assign(male=FRAME.male.mask(FRAME.child < 4))
    (warning,) = contrast(GIRLS, NOBODY, experiment(frame)).warnings
    assert warning.startswith(f"'left': 3 of {len(frame)} people have a gap")
