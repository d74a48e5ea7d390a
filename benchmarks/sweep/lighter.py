"""The features of `evaluation` and `reduced_form`, by import."""

import numpy as np
import pandas as pd

import evaluation
import reduced_form
from benchmarks.sweep import inputs
from benchmarks.sweep.case import case

COST = 0.2


def _experiment(rows):
    return evaluation.Experiment(rows, outcome="y", treatment="treated", cluster="cluster")


def _comparison(count, **options):
    rows, cost = inputs.trial(count), evaluation.Cost.per_person(COST)
    rules = {f"x{n}": evaluation.Rule.where(f"x{n} > 0") for n in range(4)}
    return lambda: repr(evaluation.compare(rules, _experiment(rows), cost, **options))


def _regression(regressor, count, controls=30):
    rows = inputs.trial(count, controls)
    X = rows.filter(regex="^x")
    return lambda: regressor.fit(X, rows.y, groups=rows.cluster).predict(X)


@case()
def read_table(count):
    path = inputs.trial_file(count)
    return lambda: evaluation.read_table(path)


@case()
def compare(count):
    return _comparison(count)


@case()
def compare_adjusted(count):
    return _comparison(count, adjust=["x0", "x1", "x2"])


@case("rules", (3, 12, 48), power=2)
def confidence_set(count):
    draws = pd.DataFrame(np.random.default_rng(18).normal(size=(500, count)))
    return lambda: evaluation.model_confidence_set(draws.mean(), draws.cov() / 500)


@case()
def recommend_strata(count):
    rows, cost = inputs.trial(2 * count), evaluation.Cost.per_person(COST)
    old, new = _experiment(rows[:count]), _experiment(rows[count:])
    methods = {"cells": reduced_form.StratumEffects("group")}
    return lambda: evaluation.recommend(methods, reference=old, target=new, cost=cost).evaluate(new)


@case()
def best_tree(count):
    rows = inputs.trial(count)
    return lambda: evaluation.best_tree(rows, rows.y, [f"x{n}" for n in range(8)])


@case()
def forest(count):
    return _regression(reduced_form.HonestForest(n_estimators=40), count)


@case()
def lasso(count):
    return _regression(reduced_form.Lasso(), count)


@case("columns", (30, 300, 3000), power=2)
def lasso_by_columns(count):
    return _regression(reduced_form.Lasso(), 3000, count)


@case()
def ridge(count):
    return _regression(reduced_form.Ridge(), count)


@case()
def forward_selection(count):
    return _regression(reduced_form.SubsetSelection(), count)


@case()
def double_selection(count):
    rows, roles = inputs.trial(count), {"outcome": "y", "treatment": "treated"}
    return lambda: reduced_form.double_selection(rows, **roles, controls="x*", cluster="cluster")
