"""Trees, averaged methods, pooled contexts, cost thresholds, and the power of a contrast."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpsjax
from evaluation import AveragedMethods, Cost, Evidence, Method, Rule, best_tree, compare, contrast
from reduced_form import StratumEffects, from_rules, minimum_detectable_effect
from tests.commands import invoke, results
from tests.test_studies import NEW, STUDY, evaluated, write  # noqa: F401
from tests.trials import COST, experiment, trial

TEENS = Rule.where("age >= 13")


@pytest.mark.parametrize("seed", range(6))
def test_the_tree_against_exhaustive_search(seed):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame({"a": generator.integers(4, size=30), "c": generator.choice([*"xyz"], 30)})
    rows["b"] = pd.Series(generator.integers(3, size=30) / 2).mask(rows.index < 4)
    gains = generator.normal(seed - 2.5, 4, 30)
    questions = [(rows[x] <= cut).to_numpy() for x in "ab" for cut in rows[x].unique()]
    questions += [(rows.c == x).to_numpy() for x in "xyz"]
    best = max(
        sum(max(gains[leaf].sum(), 0) for leaf in (top & yes, top & ~yes, ~top & no, ~top & ~no))
        for top, yes, no in itertools.product(questions, repeat=3)
    )
    assert best_tree(rows, gains, ["a", "b", "c"])(rows) @ gains == pytest.approx(best)


def test_a_tree_asks_no_needless_question():
    tree = best_tree(NEW, NEW.age - 12.5, ["age", "male", "weight"])
    assert str(tree) == "Is age at most 12?\n  yes: do not treat\n  no: treat"


class Fixed(Method):
    uses_target = False

    def __init__(self, gain, log=None):
        self.gain, self.log = gain, [] if log is None else log

    def fit(self, evidence, cost):
        self.log.append(set(evidence.references[0].frame.province))
        return self

    def predict(self, rows):
        self.log.append(set(rows.province))
        return pd.DataFrame({"gain": self.gain(rows)})


@pytest.mark.parametrize("select", [False, True])
def test_weights_go_to_the_method_that_earns_in_contexts_that_it_did_not_see(select):
    log = []
    methods = {"right": Fixed(lambda x: x.age - 12.5, log), "wrong": Fixed(lambda x: 12.5 - x.age)}
    evidence = Evidence([experiment(trial(200), cluster="village")])
    fitted = AveragedMethods(methods, context="province", select=select).fit(evidence, COST)
    assert log[:8] == [x for n in range(4) for x in ({0, 1, 2, 3} - {n}, {n})]
    assert fitted.weights["right"] == 1 if select else 0.6 < fitted.weights["right"] < 1
    assert_array_equal(Rule.from_method(fitted)(NEW), NEW.age >= 13)


AVERAGE = """
[methods.ages]
kind = "strata"
by = "age"
tree = ["age", "male"]
[methods.both]
kind = "average"
of = ["ages", "cells"]
"""


def test_trees_and_averages_are_frozen_and_apply_to_new_people(write, tmp_path):  # noqa: F811
    found = dpsjax.run_study(write(STUDY + AVERAGE), tmp_path)
    later = evaluated(write(STUDY + AVERAGE, NEW.eval("child = child + 5000")), tmp_path)
    for name in ("both", "ages:tree"):
        assert_array_equal(later.comparison.treat[name], found.comparison.treat[name])
    assert_array_equal(found.comparison.treat["ages:tree"], NEW.age >= 13)
    assert (tmp_path / "figures/ages.tree_diagram.png").exists()
    arguments = "--study", tmp_path / "study.toml", "--rules", tmp_path, "--pair", "teens,nobody"
    assert "people in" in invoke("power", *arguments, "--effect", 0.02).stdout


def test_each_context_is_left_out_in_turn_and_pooled(write, tmp_path):  # noqa: F811
    frame = trial(160)
    text = STUDY.replace('[reference]\npath = "old.csv"\n', "").replace("budget = 0.02", "")
    text = text.replace("holdout = 0.5", 'context = "province"\ncontext_means = "age"')
    done = invoke("study", write(text + AVERAGE, frame), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    parts = []
    for name, target in frame.groupby("province"):
        others = experiment(frame.drop(target.index), strata="province")
        rule = Rule.from_method(StratumEffects(["age", "male"]).fit(Evidence([others]), COST))
        rules = dpsjax.load_rules(tmp_path / f"contexts/{name}").rules | {"cells": rule}
        found = compare(rules, experiment(target, cluster="village"), COST)
        found = found.contrast("cells", "nobody")
        parts.append(np.multiply([found.estimate, found.std_error], len(target) / len(frame)))
    pooled, (estimates, errors) = results(tmp_path)["methods"]["cells"], np.transpose(parts)
    assert_allclose(
        [pooled["welfare"], pooled["std_error"]], [sum(estimates), np.linalg.norm(errors)]
    )
    assert "descriptive" in results(tmp_path)["warnings"][0]


def test_the_ranking_at_another_cost():
    doubled, whole = COST + COST, experiment(NEW, cluster="village")
    found, expected = (
        compare({"a": TEENS}, whole, COST).at_cost(2),
        compare({"a": TEENS}, whole, doubled),
    )
    pd.testing.assert_frame_equal(found.contrasts, expected.contrasts)


def test_a_contrasts_detectable_effect_matches_its_spread_over_experiments():
    rules, cost = (TEENS, Rule.where("male")), Cost.per_outcome(0.1)

    def without_effect(seed, villages):
        return trial(2 * villages, seed=seed).query("treated == 0").eval("treated = village % 2")

    pilot = from_rules(*rules, experiment(without_effect(0, 2000), cluster="village"), cost)
    drawn = (experiment(without_effect(seed, 60), cluster="village") for seed in range(150))
    spread = np.std([contrast(*rules, each, cost).estimate for each in drawn])
    found = minimum_detectable_effect(60 * pilot.cluster_size, **pilot._asdict())
    assert found == pytest.approx(2.85 * spread, rel=0.15)
