import gc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from evaluation import (
    Context,
    Cost,
    Evidence,
    InputError,
    Method,
    Rule,
    contrast,
    cost_of_transfer,
    recommend,
)
from evaluation.firewall import split
from reduced_form import RegressorEffects, StratumEffects
from tests.trials import COST, experiment, trial

OLD, NEW = trial(120, seed=1), trial(seed=2)
ROLES = {"id": "child", "cluster": "village", "strata": "province", "after_treatment": ["grade"]}


def recommended(methods, **options):
    defaults = {"target": experiment(NEW, **ROLES), "reference": experiment(OLD), "cost": COST}
    return recommend(methods, **defaults | options)


def test_costs():
    assert cost_of_transfer(60, exchange_rate=8, value_of_outcome=1000) == pytest.approx(0.09)
    rows = pd.DataFrame({"age": [6, 7, 9.5, 30], "zone": ["a", "b", "a", "a"], "km": [1, 2, 3, 4]})
    outcome = np.array([1, 0, 1, 2])
    assert_allclose(COST(rows, outcome), [0.09, 0, 0.12, 0.3])
    both = Cost.per_person("zone", {"a": 1, "b": 2}) + Cost.formula("km * outcome ** 2")
    assert_allclose(Cost.from_state(both.state())(rows, outcome), [2, 2, 4, 17])
    assert_allclose(both.expected(rows, 0.5, binary=True), [1.5, 3, 2.5, 3])
    with pytest.raises(InputError, match="not negative"):
        Cost.per_person(-1)


def test_rules_from_expressions_and_picks():
    rows = pd.DataFrame({"id": ["007", "8", "9"], "age": [14, None, 7]})
    advice = Rule.where("0.5 * (age > 10)").advise(rows)
    assert advice.treat.tolist() == [0.5, 0, 0]
    assert advice.cautions[0].text.startswith("1 of 3 people have a gap")
    picks = Rule.picks(pd.DataFrame({"id": [9.0, 7.0], "treat": [0.25, 1]}), "id")
    assert picks(rows).tolist() == [1, 0, 0.25]
    with pytest.raises(InputError, match="outside 0 to 1"):
        Rule.where("age")(rows)
    with pytest.raises(InputError, match="None of the picked ids"):
        picks(rows.assign(id=["x", "y", "z"]))


def test_a_users_answers_are_matched_by_label():
    rule = Rule.function(lambda rows: (rows["age"] >= 13).sort_values())
    rows = NEW.sample(frac=1, random_state=0)
    assert_array_equal(rule(rows), rows.age >= 13)


def test_strata_against_a_groupby():
    old = OLD.query("age < 16")
    fitted = StratumEffects(["age", "male"]).fit(
        Evidence([experiment(old, weights="weight")]), COST
    )
    sums = old.assign(total=old.enrolled * old.weight).groupby(["age", "male", "treated"]).sum()
    control, treated = (sums.total / sums.weight).unstack().to_numpy().T
    keep = 1 - np.repeat([0.09] * 2 + [0.12] * 2 + [0.15] * 6, 2)
    assert_allclose(fitted.table["gain"], keep * treated - control)
    assert_allclose(fitted.table["helped_at_most"], np.minimum(treated, 1 - control))
    assert_allclose(fitted.table["harmed_at_most"], np.minimum(1 - treated, control))
    advice = Rule.from_method(fitted).advise(NEW.astype({"age": float}))
    by_cell = np.r_[keep * treated >= control, False, False]
    assert_array_equal(advice.treat, by_cell[2 * (NEW.age - 6) + NEW.male])
    assert "2 of the target's cells" in advice.cautions[0].text
    assert advice.cautions[1].text.startswith(f"{np.sum(NEW.age == 16)} of")


@pytest.mark.parametrize("regressor", [LinearRegression(), KNeighborsRegressor(150)])
def test_any_regressor_is_a_method(regressor):
    def with_stage(frame, **roles):
        return experiment(frame.assign(stage=np.where(frame.age >= 13, "teen", "child")), **roles)

    found = recommended(
        {"a": RegressorEffects(regressor, ["age", "stage"])},
        target=with_stage(NEW, **ROLES),
        reference=with_stage(OLD, weights="weight"),
        cost_blind=True,
    )
    assert_array_equal(found.advice["a"].treat, NEW.age >= 13)
    blind = found.advice["a:no_cost"].predictions
    assert_allclose(blind["gain"], blind["treated"] - blind["untreated"])


@pytest.mark.parametrize("budget", [0, 0.004, 0.02, 1])
def test_a_budget_gives_the_linear_programmes_optimum(budget):
    target = experiment(NEW, weights="weight")
    advice = recommended(
        {"a": StratumEffects(["age", "male"])}, target=target, budgets={"a": budget}
    )
    treat, predicted = advice.advice["a"].treat, advice.advice["a"].predictions
    gain, cost = (predicted[x] * NEW.weight / NEW.weight.sum() for x in ("gain", "cost"))
    best = linprog(-gain, [cost], [budget], bounds=(0, 1))
    assert treat @ gain == pytest.approx(-best.fun, abs=1e-12)
    assert treat @ cost <= budget + 1e-12
    assert (NEW.assign(treat=treat).groupby(["age", "male"]).treat.nunique() == 1).all()


def test_an_experts_picks_share_a_budget_evenly():
    found = recommended({"a": Rule.where("male")}, cost=Cost.per_person(2), budgets={"a": 0.1})
    assert_allclose(found.advice["a"].treat, NEW.male * 0.05 / NEW.male.mean())


class Spy(Method):
    """Notes every table that it can reach from what it is given, and then spoils them."""

    def __init__(self):
        self.tables = []

    def fit(self, evidence, cost):
        waiting, met = [evidence, cost], set()
        while waiting:
            each = waiting.pop()
            if isinstance(each, pd.DataFrame):
                self.tables.append(each.copy())
                each["enrolled"] = 0
            elif id(each) not in met and not isinstance(each, type):
                met.add(id(each))
                waiting += gc.get_referents(each)
        return self

    def predict(self, rows):
        self.tables.append(rows)
        return pd.DataFrame({"gain": np.ones(len(rows))})


def test_a_method_reaches_nothing_hidden_and_spoils_nothing():
    spy, cells = Spy(), StratumEffects("age")
    found = recommended({"spy": spy, "cells": cells})
    *given, applied = spy.tables
    assert not {"enrolled", "treated", "grade"} & set(applied)
    visible, reference = sorted(given, key=len)
    assert reference.equals(OLD)
    assert visible.treated.max() == 0
    assert visible.groupby("province").village.nunique().tolist() == [2] * 4
    assert sorted(visible.child.astype(str)) == found.set_aside.ids
    assert_array_equal(found.advice["cells"].treat, NEW.age >= 13)


def test_the_split_depends_on_the_seed_and_ids_alone():
    def drawn(frame, seed):
        return split(experiment(frame, **ROLES), 0.5, seed)[1]

    shuffled = NEW.sample(frac=1, random_state=0).reset_index(drop=True).assign(enrolled=np.nan)
    assert drawn(NEW, 1) == drawn(shuffled.astype({"village": float}), 1) != drawn(NEW, 2)


def test_seen_outcomes_are_left_out_and_the_rest_reweighted():
    """Old controls stay hidden with chance 3/5, and count for more than new ones."""
    found = recommended({"a": Rule.where("age >= 13")}, holdout=0.5)
    more = trial(seed=3).eval("child = child + 5000").eval("village = village + 100")
    both = pd.concat([NEW, more], ignore_index=True)
    seen = both.village.astype(str).isin(found.set_aside.clusters)
    both.loc[seen, "enrolled"] = 1000
    kept = both[~seen].eval("weight = 1 + 2 / 3 * (treated == 0) * (village < 100)")
    expected = experiment(
        kept, weights="weight", strata="province", cluster="village", propensity=0.5
    )
    judged = found.evaluate(experiment(both, propensity=0.5, **ROLES))
    assert judged.welfare["a"] == pytest.approx(
        contrast(found.rules["a"], Rule.nobody(), expected, COST).estimate
    )


def test_pairs_and_clusters_with_both_arms_are_set_aside_whole():
    frame = pd.DataFrame({"pair": np.repeat(range(30), 2), "treated": [0, 1] * 30, "enrolled": 1})
    for roles in {"strata": "pair"}, {"cluster": "pair"}:
        whole = experiment(frame, **roles)
        visible, record = split(whole, 0.5, 0)
        chance = record.applied_to(whole).chance
        assert_array_equal(chance, np.where(frame.pair.isin(visible.frame.pair), 0, 0.5))
        assert len(visible.frame) == 15


def test_a_target_needs_no_experiment():
    baseline = Context(NEW[["child", "age"]], id="child")
    found = recommended({"a": StratumEffects("age")}, target=baseline)
    assert_array_equal(found.advice["a"].treat, NEW.age >= 13)
    assert sum(found.evaluate(experiment(NEW, **ROLES)).people.values()) == len(NEW)


def test_a_failure_is_kept_apart_only_on_request():
    methods, failures = {"bad": StratumEffects("aeg"), "good": StratumEffects("age")}, {}
    assert list(recommended(methods, failures=failures).rules) == ["good"]
    assert "In the reference: The table has no column 'aeg'" in str(failures["bad"])
    with pytest.raises(InputError, match="aeg"):
        recommended(methods)


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ({"a": Rule.where("grade > 3")}, {}, "'a' uses 'grade', which may be affected"),
        ({"a": StratumEffects("enrolled")}, {}, "which is the outcome"),
        ({"a": Rule.everyone()}, {"cost": Cost.per_person("treated", {0: 1})}, "is the treatment"),
        ({"nobody": Rule.everyone()}, {}, "is kept for the rule"),
        ({"a": LinearRegression()}, {}, "RegressorEffects"),
        ({"a": Rule.everyone()}, {"reference": experiment(NEW)}, "also a reference"),
        ({"a": Rule.everyone()}, {"budgets": {"a": -1}}, "must not be negative"),
    ],
)
def test_misuse(methods, options, message):
    with pytest.raises(InputError, match=message):
        recommended(methods, **options)
