"""Rare groups, many levels, ordered categories, printed cuts and new gaps, each against a truth."""

import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

import dpsjax
from dpsjax.studies.frozen import freeze, load_rules
from dpsjax.studies.rules_folder import write_rules
from evaluation import Context, Cost, Evidence, Experiment, InputError, best_tree, recommend
from evaluation.tree import Tree
from reduced_form import ForestEffects, HonestForest, RegressorEffects, StratumEffects

SPLITS = pytest.mark.parametrize("split", ["arms", "effect"])
STAGES = ["none", "primary", "lower secondary", "upper secondary", "college"]


def experiment(rows, effect, level=0.0, noise=1.0):
    generator = np.random.default_rng(1)
    d = generator.integers(2, size=len(rows))
    y = level + effect * d + generator.normal(0, noise, len(rows))
    return Experiment(rows.assign(d=d, y=y), outcome="y", treatment="d")


def forest_gains(rows, reference, split):
    method = ForestEffects(list(rows), split, n_estimators=60)
    return method.fit(Evidence([reference]), Cost()).predict(rows).gain.to_numpy()


def cell_gains(reference, cell):
    means = reference.frame.groupby([cell, "d"]).y.mean().unstack()
    return (means[1] - means[0]).fillna(0).loc[cell].to_numpy()


def normal_columns(count, width=3):
    return pd.DataFrame(np.random.default_rng(2).normal(size=(count, width))).add_prefix("x")


def error(found, truth):
    return np.mean((found - truth) ** 2)


def thawed(methods, rows, folder, **given):
    target = Context(rows.assign(id=range(len(rows))), id="id")
    found = recommend(methods, target=target, **given)
    write_rules(freeze(found, target, {"methods": {}}), folder, final=False)
    return load_rules(folder).rules


@SPLITS
@pytest.mark.parametrize("share", [0.03, 0.01])
@pytest.mark.parametrize("kind", ["flag", "value", "text", "tail"])
def test_a_rare_group_is_found_beside_a_real_slope(kind, share, split):
    rows = normal_columns(round(240 / share))
    rank = np.random.default_rng(3).random(len(rows))
    rare, other = rank < share, np.arange(len(rows)) % 12
    rows["group"] = {
        "flag": rare * 1,
        "value": np.where(rare, 5.5, other),
        "text": np.where(rare, "nomad", np.array(list("abcdefghijkl"))[other]),
        "tail": rank,
    }[kind]
    slope = 0.5 * rows.x0.to_numpy()
    reference = experiment(rows, 2 * rare + slope)
    found = forest_gains(rows, reference, split) - slope
    assert found[rare].mean() == pytest.approx(2, abs=0.4)
    assert found[~rare].mean() == pytest.approx(0, abs=0.07)


@SPLITS
@pytest.mark.parametrize("levels", [40, 200, 1000])
def test_a_factor_of_many_levels_does_as_well_as_cell_means(levels, split):
    code = np.arange(max(8000, 20 * levels)) % levels
    rows, effect = pd.DataFrame({"district": [f"d{x}" for x in code]}), code % 2 * 2.0 - 1
    reference = experiment(rows, effect)
    yardstick = error(cell_gains(reference, code), effect)
    assert error(forest_gains(rows, reference, split), effect) < 1.25 * yardstick


@SPLITS
def test_a_factor_is_found_beside_one_other_column(split):
    code = np.arange(8000) % 40
    rows = pd.DataFrame({"district": [f"d{x}" for x in code], "male": np.arange(8000) // 40 % 2})
    effect = np.linspace(-2, 2, 40)[code]
    reference = experiment(rows, effect)
    yardstick = error(cell_gains(reference, 2 * code + rows.male.to_numpy()), effect)
    assert error(forest_gains(rows, reference, split), effect) < 1.25 * yardstick


@SPLITS
def test_dummies_of_two_factors_are_found_beside_a_real_slope(split):
    rows, generator = normal_columns(12_000), np.random.default_rng(4)
    first, second = generator.integers([[100], [40]], size=(2, len(rows)))
    effect = first % 2 * 2.0 - 1 + second % 2 + rows.x0.to_numpy()
    dummies = pd.get_dummies(pd.DataFrame({"a": first, "b": second}).astype(str), drop_first=True)
    rows = rows.join(dummies)
    assert error(forest_gains(rows, experiment(rows, effect), split), effect) < 0.12 * effect.var()


@pytest.mark.parametrize("levels", [40, 1000])
def test_a_factor_of_noise_costs_nothing(levels):
    rows, generator = normal_columns(6000), np.random.default_rng(5)
    y = rows.x0 + generator.normal(size=len(rows))
    wider = rows.assign(district=[f"d{x}" for x in generator.integers(levels, size=len(rows))])
    plain, noisy = (HonestForest(100).fit(X[:4000], y[:4000]) for X in (rows, wider))
    errors = [error(x.predict(wider[4000:]), rows.x0[4000:]) for x in (plain, noisy)]
    assert errors[1] < 1.1 * errors[0]
    assert noisy.feature_importances_.argmax() == 0 and len(noisy.feature_importances_) == 4


def test_indicators_of_the_clusters_themselves_cost_nothing():
    rows, generator = normal_columns(6000), np.random.default_rng(6)
    village = np.arange(6000) // 30
    y = rows.x0 + generator.normal(0, 0.5, 200)[village] + generator.normal(size=6000)
    wider = rows.join(pd.get_dummies(village, prefix="village"))
    plain, noisy = (
        error(HonestForest(100).fit(X, y, groups=village).predict_out_of_bag(), rows.x0)
        for X in (rows, wider)
    )
    assert noisy < 1.1 * plain


def test_splits_on_levels_are_honest_and_repeat(monkeypatch):
    code = np.arange(3000) % 100
    rows = pd.DataFrame({"district": [f"d{x}" for x in code]})
    y = code % 2 * 2.0 + np.random.default_rng(7).normal(size=3000)
    forest = HonestForest(200, n_jobs=1).fit(rows, y)
    changed = HonestForest(200).fit(rows, np.r_[y[0] + 50, y[1:]])
    assert changed.predict_out_of_bag()[0] == pytest.approx(forest.predict_out_of_bag()[0])
    assert forest.predict(pd.DataFrame({"district": ["new"]})) == pytest.approx(y.mean(), abs=0.25)
    monkeypatch.setattr("reduced_form.forest.grower.CACHED_BYTES", 0)
    assert_array_equal(HonestForest(200, n_jobs=3).fit(rows, y).predict(rows), forest.predict(rows))


def stages(count):
    rank = np.arange(count) % len(STAGES)
    return pd.DataFrame({"stage": pd.Categorical.from_codes(rank, STAGES, ordered=True)}), rank


def relabelled(rows, name="stage"):
    """The same people, with the column as text and with its order reversed."""
    backwards = rows[name].cat.reorder_categories(rows[name].cat.categories[::-1])
    return [rows, rows.assign(**{name: rows[name].astype(str)}), rows.assign(**{name: backwards})]


def test_a_tree_cuts_ordered_categories_in_their_order():
    rows, rank = stages(50)
    tree = best_tree(rows, 1.5 - rank, ["stage"])
    assert str(tree) == "Is stage none or primary?\n  yes: treat\n  no: do not treat"
    for each in relabelled(rows):
        assert_array_equal(Tree(json.loads(json.dumps(tree.root)))(each), rank <= 1)


def test_a_tree_knows_bands_of_pd_cut_with_or_without_gaps():
    age = pd.Series(np.arange(1.0, 61))
    whole, gappy = (
        pd.DataFrame({"band": pd.cut(x, range(0, 61, 5))}) for x in (age, age.mask(age == 1))
    )
    tree = best_tree(whole, 30.5 - age, ["band"])
    assert str(tree).startswith("Is band from (0, 5] up to (25, 30]?\n  yes: treat")
    for each in relabelled(gappy, "band"):
        assert_array_equal(tree(each), age.between(2, 30))


@SPLITS
def test_forests_use_the_order_and_keep_it_when_frozen(split, tmp_path):
    rows, rank = stages(4000)
    rows["district"] = [f"d{x}" for x in np.arange(4000) // 5 % 20]
    effect = np.where(rank >= 3, 2.0, -2.0) + np.arange(4000) // 5 % 2
    seen = rank != 4  # only the order says that college is like upper secondary
    halves = rows[seen][:1600].astype(str), rows[seen][1600:]
    references = [experiment(x, effect[x.index], noise=0.3) for x in halves]
    methods = {"forest": ForestEffects(list(rows), split, n_estimators=40)}
    rule = thawed(methods, rows, tmp_path, reference=references)["forest"]
    for each in relabelled(rows):
        assert_allclose(rule.advise(each).predictions.gain, effect, atol=0.3)


def test_the_regressors_take_an_order_as_its_ranks():
    rows, rank = stages(300)
    y, ranks = rank + np.random.default_rng(8).normal(size=300), pd.DataFrame({"stage": rank})
    forest, expected = (HonestForest(20).fit(X, y) for X in (rows, ranks))
    kernel = dpsjax.KernelRegression("o", bandwidths=[0.4]).fit(rows, y)
    weights = 0.4 ** abs(rank[:, None] - rank)
    for each in relabelled(rows):
        assert_array_equal(forest.predict(each), expected.predict(ranks))
        assert_allclose(kernel.predict(each), weights @ y / weights.sum(axis=1))
    with pytest.raises(InputError, match="'stage' has a label outside its order"):
        kernel.predict(rows.assign(stage="doctorate"))


def test_the_semiparametric_method_uses_the_order():
    rows, rank = stages(300)
    rows = rows.join(normal_columns(300, 2).abs()).assign(male=0, y=rank * 1.0)
    method = dpsjax.SemiparametricEffects(
        offer="x0", other_income="x1", grant=0.1, regressors=["stage"]
    ).fit(Evidence(controls=Context(rows[rank < 4], outcome="y")), Cost())
    restored = dpsjax.SemiparametricEffects.from_state(method.state())
    for each in relabelled(rows):
        assert_allclose(restored.predict(each).untreated, rank.clip(max=3), atol=0.01)


def printed_cut(tree):
    return re.match(r"Is x at most (\S+)\?", str(tree))[1]


@pytest.mark.parametrize(
    ("low", "high", "longest"),
    [
        (1 / 3, 0.4, 4),
        (-2 / 3, -1 / 3, 4),
        (-1 / 3, 1 / 3, 1),
        (1e20 / 3, 2e20 / 3, 5),
        (1e-20 / 3, 2e-20 / 3, 5),
        (-1.7e308, 1.7e308, 1),
        (123456789012.0, 123456789013.0, 14),
        (1 + 1e-13, 1 + 3e-13, 15),
        (0.3, 0.1 + 0.2, 3),
        (np.float32(0.1), np.float32(0.2), 4),
        (np.float32(0.7), np.nextafter(np.float32(0.7), np.float32(1)), 11),
    ],
)
def test_a_tree_applies_the_short_number_that_it_prints(low, high, longest):
    rows = pd.DataFrame({"x": np.array([low, high])})
    tree = best_tree(rows, [1, -1], ["x"])
    text = printed_cut(tree)
    assert len(text) <= longest
    assert Decimal(str(low)) <= Decimal(text) < Decimal(str(high))
    assert_array_equal(rows.x <= float(text), [True, False])
    edge = pd.DataFrame({"x": [float(low), float(text), np.nextafter(float(text), np.inf)]})
    assert_array_equal(tree(rows), [1, 0])
    assert_array_equal(tree(edge), [1, 1, 0])


def test_a_tree_frozen_with_a_long_cut_prints_all_of_it():
    tree = Tree({"column": "x", "at_most": 1 / 3, "yes": True, "no": False})
    assert float(printed_cut(tree)) == 1 / 3


def test_a_tree_that_sets_gaps_apart_says_so():
    tree = best_tree(pd.DataFrame({"x": [1 / 3, 2 / 3, np.nan]}), [-1, -1, 1], ["x"])
    assert str(tree) == "Is x missing?\n  yes: treat\n  no: do not treat"
    assert_array_equal(tree(pd.DataFrame({"x": [5, np.nan]})), [0, 1])


@pytest.mark.parametrize("gaps", [0, 1])
def test_a_gap_that_the_reference_cannot_teach_gets_its_mean(gaps):
    age = pd.Series(np.arange(2000) % 11 + 6.0)
    rows = pd.DataFrame({"age": age.mask((age.index == 5) & (gaps > 0))})
    evidence = Evidence([experiment(rows, (age - 11) / 5, level=age - 6, noise=0.1)])
    target = pd.DataFrame({"age": [np.nan, 8, 9, 10]})
    forest = ForestEffects(["age"], n_estimators=40).fit(evidence, Cost())
    assert_allclose(forest.predict(target).iloc[0, :3], [0, 5, 5], atol=0.1)
    (caution,) = forest.cautions(target)
    assert "'age' for 25%" in caution.text and "reference's mean" in caution.text


def test_gaps_that_both_arms_have_get_zero_and_a_flag():
    age = pd.Series(np.arange(2000) % 11 + 6.0)
    rows = pd.DataFrame({"age": age.mask(age.index % 10 == 0)})
    evidence = Evidence([experiment(rows, 3.0 * rows.age.isna(), noise=0.1)])
    linear = RegressorEffects(LinearRegression(), ["age"]).fit(evidence, Cost())
    assert_array_equal(linear.encoding(rows[:2]), [[0, 1], [7, 0]])
    assert_allclose(linear.predict(rows[:2]).gain, [3, 0], atol=0.1)
    assert linear.cautions(rows) == []


@pytest.mark.parametrize("split", ["strata", "arms", "effect"])
@pytest.mark.parametrize("cost", [Cost.formula("price"), Cost.function(lambda x, _: x.price)])
def test_a_cost_is_the_targets_own_and_is_not_learned(split, cost):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.integers(3, size=1200), "treated": [0, 1] * 600})
    frame["y"] = frame.treated + generator.normal(size=1200) / 2
    rows = frame.assign(price=np.where(frame.index % 4, 10, 0.1))
    for reference, names in (frame, ["x"]), (frame.assign(price=0.2), ["x", "price"]):
        method = (
            ForestEffects(names, split, n_estimators=50)
            if split != "strata"
            else StratumEffects("x")
        )
        method.fit(Evidence([Experiment(reference, outcome="y", treatment="treated")]), cost)
        frozen = [type(method).from_state(method.state())] if cost.columns else []
        for each in method, *frozen:
            np.testing.assert_allclose(each.predict(rows).gain, 1 - rows.price, atol=0.2)
