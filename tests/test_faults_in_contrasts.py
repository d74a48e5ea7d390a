"""Ordinary trials on which contrasts must be right by default. Data are simulated."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dpsjax
from evaluation import (
    AveragedMethods,
    Context,
    Cost,
    Evidence,
    Experiment,
    InputError,
    Ranking,
    Rule,
    compare,
    contrast,
    recommend,
)
from reduced_form import StratumEffects, double_selection, from_rules, sample_size
from tests.commands import invoke, results
from tests.test_combining import Fixed
from tests.test_studies import NEW, evaluated, write  # noqa: F401
from tests.trials import experiment, trial

TEENS, NOBODY, EVERYONE = Rule.where("age >= 13"), Rule.nobody(), Rule.everyone()


def scores(seed=0, villages=120):
    """Test scores, whose level depends far more on age and province than on anything else."""
    frame = trial(villages, seed=seed)
    noise = np.random.default_rng(seed).normal(0, 5, len(frame))
    level = 485 + 30 * (frame.age >= 12) + 30 * (frame.age >= 13) + 40 * frame.province
    return frame.assign(enrolled=level + 3 * frame.treated * (frame.age >= 13) + noise)


@pytest.mark.parametrize(
    ("left", "right", "subgroup"),
    [
        (TEENS, NOBODY, "age >= 13"),
        (EVERYONE, Rule.where("age >= 12"), "age < 12"),
        (Rule.where("age >= 12"), TEENS, "age == 12"),
    ],
)
def test_a_subgroup_is_as_precise_as_its_own_regression(left, right, subgroup):
    frame, roles = scores(), {"cluster": "village", "strata": "province"}
    rules = {"left": left, "right": right, "twelve": Rule.where("age >= 12"), "teens": TEENS}
    found = compare(rules, experiment(frame, **roles)).contrast("left", "right")
    rows = frame.query(subgroup)
    own = double_selection(rows, outcome="enrolled", treatment="treated", **roles)
    share = len(rows) / len(frame)
    assert found.std_error == pytest.approx(share * own.std_error, rel=0.12)
    assert found.estimate == pytest.approx(share * own.estimate, abs=found.std_error / 3)


def test_without_strata_a_subgroup_gains_its_share_times_its_difference_in_means():
    frame = scores(villages=12)
    teens = frame.query("age >= 13").groupby("treated").enrolled
    share, gap = np.mean(frame.age >= 13), teens.mean().diff()[1]
    variance = share**2 * np.sum(teens.var() / teens.size())
    variance += gap**2 * share * (1 - share) / len(frame)
    found = contrast(TEENS, NOBODY, experiment(frame))
    assert_allclose([found.estimate, found.std_error], [share * gap, variance**0.5], rtol=1e-9)


def test_contrasts_add_up_and_do_not_depend_on_the_zero():
    texts = {
        "a": "age < 9",
        "b": "age > 13",
        "both": "age < 9 or age > 13",
        "half": "(age < 9) / 2",
    }
    rules = {name: Rule.where(text) for name, text in (texts | {"rest": "age >= 9"}).items()}
    found, moved = (
        compare(rules, experiment(x, strata="province", cluster="village"), Cost.per_person(1))
        for x in (scores(), scores().eval("enrolled = enrolled - 485"))
    )
    gain = found.welfare
    sums = [gain.a + gain.b, gain.a + gain.rest, gain.a / 2]
    assert_allclose(sums, gain[["both", "everyone", "half"]])
    pd.testing.assert_frame_equal(found.contrasts, moved.contrasts, rtol=1e-8)


def test_averaging_weights_and_sample_sizes_do_not_depend_on_the_zero():
    def found(frame):
        methods = {"a": Fixed(lambda x: x.age - 12.5), "b": Fixed(lambda x: x.male - 0.5)}
        methods["a"].predict = lambda x: pd.DataFrame({"gain": x.age - 12.5, "untreated": 0.0})
        whole, cost = experiment(frame, cluster="village"), Cost.per_person(1)
        average = AveragedMethods(methods, context="province").fit(Evidence([whole]), cost)
        noise = from_rules(TEENS, Rule.where("male"), whole, cost)
        return [*average.weights, sample_size(0.5, **noise._asdict())]

    assert_allclose(found(scores()), found(scores().eval("enrolled = enrolled - 485")))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_small_strata_give_no_bias_over_all_assignments(size):
    """Strata are matched on what the effect depends on, and the rule only on a noisy sign of it."""
    generator = np.random.default_rng(0)
    stratum = np.arange(6000).repeat(size)
    x = generator.normal(size=6000)[stratum]
    frame = pd.DataFrame({"s": stratum, "sign": x + generator.normal(size=len(x))})
    found = []
    for places in itertools.combinations(range(size), size // 2):
        treated = np.isin((frame.index + stratum) % size, places)
        drawn = frame.assign(treated=treated, enrolled=x + 3 * x * treated)
        found.append(contrast(Rule.where("sign > 0"), NOBODY, experiment(drawn, strata="s")))
    truth = np.mean(3 * x * (frame.sign > 0))
    assert np.mean([each.estimate for each in found]) == pytest.approx(truth, abs=0.004)


@pytest.mark.parametrize("given", ["rule", "strata", "adjust"])
def test_attrition_among_those_who_gain(given):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"older": [0, 0, 1, 1] * 5000, "treated": [0, 1] * 10_000})
    y = 0.8 - 0.3 * frame.older + 0.2 * frame.older * frame.treated
    lost = generator.random(len(frame)) < 0.4 * frame.older
    frame["enrolled"] = pd.Series(generator.normal(y, 0.1)).mask(lost)
    found = compare(
        {"older": Rule.where("older")} if given == "rule" else {},
        experiment(frame, strata="older" if given == "strata" else None),
        adjust=["older"] if given == "adjust" else [],
    )
    whole = found.contrast("everyone", "nobody")
    assert whole.estimate == pytest.approx(0.1, abs=0.004)
    assert whole.bounds[0] < 0.1 < whole.bounds[1]
    assert "weighted to stand for them" in found.warnings[0]


def test_attrition_by_a_column_that_the_outcome_follows_in_a_curve():
    """A straight line in `x` cannot mend this, so only the weights can."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.uniform(-2, 2, 40_000), "treated": [0, 1] * 20_000})
    lost = generator.logistic(size=40_000) < frame.x
    frame["enrolled"] = (frame.treated * np.exp(frame.x)).mask(lost)
    found = contrast(EVERYONE, NOBODY, experiment(frame), adjust=["x"])
    assert found.estimate == pytest.approx(np.exp(frame.x).mean(), abs=0.03)


def test_bounds_are_the_contrasts_with_the_worst_and_best_outcomes():
    frame = trial().assign(enrolled=lambda x: x.enrolled.mask(x.child % 9 == 0))
    found = contrast(TEENS, NOBODY, experiment(frame))
    for bound, fill in zip(found.bounds, (1 - frame.treated, frame.treated), strict=True):
        filled = frame.assign(enrolled=frame.enrolled.fillna(fill))
        assert bound == pytest.approx(contrast(TEENS, NOBODY, experiment(filled)).estimate)


def test_a_rule_on_an_affected_column_spoils_no_other_rule():
    frame = trial(120).eval("attends = enrolled * (age >= 13)")
    alone, beside = (
        compare({"teens": TEENS, **more}, experiment(frame)).welfare["teens"]
        for more in ({}, {"leaky": Rule.where("attends")})
    )
    assert alone == beside


def country(seed, kind):
    """Both number their people and villages from 1, and treat every second village."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({"child": range(1, 2001), "village": np.arange(2000) // 20})
    frame["treated"], frame["age"] = frame.village % 2, generator.integers(6, 17, 2000)
    if kind == "the same design":
        frame["age"] = 6 + frame.child % 11
    draws = generator.random(2000)
    frame["enrolled"] = draws if kind == "scores" else (draws < 1.3 - 0.05 * frame.age) * 1
    return frame


@pytest.mark.parametrize("kind", ["0 or 1", "scores", "the same design"])
@pytest.mark.parametrize("ids", ["named", "unnamed", "dropped"])
def test_a_reference_that_shares_rows_with_the_target_is_refused(kind, ids):
    def placed(frame, kind=experiment):
        frame = frame.drop(columns=["child"] * (ids == "dropped")).reset_index(drop=True)
        return kind(frame, id="child" if ids == "named" else None)

    target, other = country(0, kind), country(1, kind)
    methods, half = {"cells": StratumEffects("age")}, target.sample(frac=0.5, random_state=0)
    mixed = pd.concat([half[:600], other[~other.child.isin(half.child[:600])]])
    # With the same design, nothing tells some shared rows from a closer likeness of two places.
    mixed = [] if kind == "the same design" else [mixed]
    for reference in half, target.sample(frac=1, random_state=0), *mixed:
        with pytest.raises(InputError, match="overlaps the target"):
            recommend(methods, reference=placed(reference), target=placed(target))
    before = placed(target.drop(columns="enrolled"), Context)
    with pytest.raises(InputError, match="overlaps the target"):
        recommend(methods, reference=placed(half), target=before).evaluate(placed(target))
    for seed in range(1, 6):
        assert recommend(
            methods, reference=placed(country(seed, kind)), target=placed(target)
        ).rules


BUDGETS = """
cost_blind = true
[columns]
id = "child"
outcome = "enrolled"
treatment = "treated"
[reference]
path = "old.csv"
[target]
path = "new.csv"
[cost]
per_person = 0.04
[methods.cells]
kind = "strata"
by = "age"
budget = 0.01
[methods.girls]
kind = "expert"
treat = "male == 0"
budget = 0.01
"""


def test_under_a_budget_only_affordable_rules_can_be_best(write, tmp_path):  # noqa: F811
    done = invoke(
        "study", write(BUDGETS, NEW.eval("enrolled = enrolled + treated")), "--out", tmp_path
    )
    found = results(tmp_path)
    methods = found["methods"]
    assert max(methods, key=lambda name: methods[name]["welfare"]) == "everyone"
    assert found["confidence_set"] == ["cells"]
    assert found["budget"] == 0.01 and "Within the budget of 0.01" in done.stdout
    assert methods["random"]["share_treated"] == pytest.approx(0.25)
    assert methods["random"]["welfare"] == pytest.approx(methods["everyone"]["welfare"] / 4)
    assert [x for x in methods if not methods[x]["affordable"]] == ["everyone", "cells:no_cost"]
    assert "everyone" not in (tmp_path / "tables/cost_thresholds.csv").read_text()
    later = evaluated(tmp_path / "study.toml", tmp_path).comparison
    assert later.confidence_set.included == ["cells"]


def test_a_method_that_may_spend_more_lifts_the_budget():
    def candidates(**methods):
        found = recommend(
            {"a": TEENS, **methods},
            target=experiment(NEW),
            cost=Cost.per_person(1),
            budgets={"a": 0.25},
        )
        return set(found.evaluate(experiment(NEW)).confidence_set.p_values.index)

    assert candidates(b=Rule.where("age == 16")) == {"a", "b", "random", "nobody"}
    assert candidates(b=Rule.where("male")) == {"a", "b", "everyone", "nobody"}


def test_arms_are_read_alike_by_contrasts_effects_and_studies(write, tmp_path):  # noqa: F811
    frame = NEW.assign(treated=np.where(NEW.treated, "cash", "none"))
    roles = {"outcome": "enrolled", "treatment": "treated", "control_arm": "none"}
    found = contrast(EVERYONE, NOBODY, Experiment(frame, **roles))
    assert_allclose(found.conf_int, double_selection(frame, **roles).conf_int)
    text = BUDGETS.replace('"new.csv"', '"new.csv"\nholdout = 0.5\ncolumns.control_arm = "none"')
    worded = dpsjax.run_study(write(text, frame), tmp_path / "a").comparison
    plain = write(text.replace('columns.control_arm = "none"', ""))
    assert worded.welfare.equals(dpsjax.run_study(plain, tmp_path / "b").comparison.welfare)
    three = Experiment(NEW.assign(treated=NEW.child % 3), outcome="enrolled", treatment="treated")
    assert (three.arm == NEW.child % 3).all()


def test_a_rule_that_overspends_is_judged_as_a_lottery_within_the_budget():
    cost, whole = Cost.per_person(0.1), experiment(NEW)
    found = compare({"teens": TEENS}, whole, cost, budgets={"teens": 0.02})
    assert set(found.candidates) == {"teens:within_budget", "random", "nobody"}
    assert found.share_treated["teens:within_budget"] == pytest.approx(0.2)
    thinned = Rule.where(f"(age >= 13) * {0.2 / np.mean(NEW.age >= 13)}")
    assert found.welfare["teens:within_budget"] == pytest.approx(
        contrast(thinned, NOBODY, whole, cost).estimate
    )


def test_attrition_that_steps_up_with_a_numeric_column():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"age": generator.integers(6, 17, 20_000), "treated": [0, 1] * 10_000})
    lost = generator.random(20_000) < 0.05 + 0.6 * frame.treated * (frame.age >= 15)
    frame["enrolled"] = pd.Series(generator.normal(frame.age < 15, 0.05)).mask(lost)
    found = contrast(EVERYONE, NOBODY, experiment(frame), adjust=["age"])
    assert found.estimate == pytest.approx(0, abs=2.5 * found.std_error)
    assert found.std_error < 0.006


def test_pairs_that_lose_a_member_are_made_up_for():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"pair": np.arange(20_000) // 2, "treated": [0, 1] * 10_000})
    frame["x"] = generator.integers(3, size=10_000)[frame.pair]
    lost = generator.random(20_000) < 0.5 * (frame.x == 1)
    frame["enrolled"] = pd.Series(generator.normal(frame.treated * (frame.x == 1), 0.1)).mask(lost)
    found = contrast(EVERYONE, NOBODY, experiment(frame, strata="pair"), adjust=["x"])
    assert found.estimate == pytest.approx(np.mean(frame.x == 1), abs=0.012)


@pytest.mark.parametrize(("cluster", "picked"), [("village", (1, 9)), (None, (31, 7))])
def test_a_small_subgroups_level_never_passes_for_its_effect(cluster, picked):
    """Chance has put one of its ten villages in an arm, or nearly all of its people."""
    village = np.arange(100).repeat(10) if cluster else np.arange(1000)
    frame = pd.DataFrame({"village": village, "treated": village % 2})
    frame["rich"] = village // 2 < np.where(frame.treated, *picked)
    frame["enrolled"] = np.random.default_rng(0).normal(30 * frame.rich + frame.treated)
    found = contrast(Rule.where("rich"), NOBODY, experiment(frame, cluster=cluster))
    own = frame[frame.rich].groupby("treated").enrolled.mean().diff()[1]
    assert found.estimate == pytest.approx(frame.rich.mean() * own)
    assert found.conf_int[0] < frame.rich.mean() < found.conf_int[1]


def test_a_subgroup_with_no_event_has_an_interval():
    frame = pd.DataFrame({"age": np.arange(2000) // 140, "treated": [0, 1] * 1000})
    frame["enrolled"] = (frame.index % 51 == 0) & (frame.age < 13)
    found = contrast(TEENS, NOBODY, experiment(frame))
    assert (found.estimate, found.p_value) == (0, 1)
    teens = np.mean(frame.age >= 13)
    as_if_like_others = teens * np.sqrt(4 * frame.enrolled.var() / (2000 * teens))
    assert found.std_error == pytest.approx(as_if_like_others, rel=0.01)


def test_renumbered_copies_are_refused_and_ranks_are_not():
    def placed(frame):
        return experiment(frame, id="child", cluster="village")

    target, methods = trial(80).eval("enrolled = 100 * enrolled"), {"cells": StratumEffects("age")}
    copied = trial(80).sample(frac=1, random_state=0).eval("village = 500 - village")
    with pytest.raises(InputError, match="overlaps the target"):
        recommend(
            methods,
            reference=placed(copied.assign(child=range(len(copied)))),
            target=placed(target),
        )
    first, second = (
        placed(country(seed, "scores").assign(enrolled=lambda x: x.enrolled.rank()))
        for seed in (0, 1)
    )
    assert recommend(methods, reference=first, target=second).rules


def test_a_contrasts_sample_follows_the_clusters_size():
    frame = scores().assign(treated=0)
    people = Context(frame, outcome="enrolled", cluster="village")
    noise = from_rules(Rule.where("male"), Rule.where("male == 0"), people)._asdict()
    # The rules' noise cancels within a village, so its size hardly matters.
    small, large = (sample_size(1, **noise | {"cluster_size": x}) for x in (5, 25))
    assert small == pytest.approx(large, rel=0.2)


def test_pooled_contexts_keep_a_lottery_that_only_some_need():
    cheap, dear = (
        compare(
            {"a": Rule.where("age == 16")}, experiment(NEW), Cost.per_person(x), budgets={"a": 0.1}
        )
        for x in (0.05, 0.4)
    )
    pooled = Ranking.pooled([cheap, dear], [1, 1])
    assert set(pooled.candidates) == {"a", "random", "nobody"}
    assert pooled.welfare["random"] == pytest.approx(
        (cheap.welfare.everyone + dear.welfare.random) / 2
    )
    assert pooled.share_treated["random"] == pytest.approx(0.625)
    assert pooled.contrast("random", "a").std_error > 0
