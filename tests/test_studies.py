import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import dpsjax
from dpsjax.commands.study import evaluate_rules
from evaluation import InputError, Method, Roster, Rule, compare
from reduced_form import RegressorEffects
from tests.commands import invoke, results, run
from tests.trials import COST, experiment, trial

STORED = Path("tests/stored/rules-format-1")
NEW = trial(seed=2)
STUDY = """
benchmark = "cells"
[columns]
id = "child"
outcome = "enrolled"
treatment = "treated"
cluster = "village"
after_treatment = ["grade"]
[reference]
path = "old.csv"
[target]
path = "new.csv"
holdout = 0.5
[cost]
by = "age"
per_outcome = { 6 = 0.09, 8 = 0.12, 10 = 0.15 }
[methods.cells]
kind = "strata"
by = ["age", "male"]
budget = 0.02
[methods.teens]
kind = "expert"
treat = "age >= 13"
"""
TREE = """
[methods.tree]
kind = "regressor"
regressor = "DecisionTreeRegressor"
options = { min_samples_leaf = 60 }
covariates = ["age", "male"]
"""


@pytest.fixture
def write(tmp_path):
    trial(120, seed=1).to_csv(tmp_path / "old.csv", index=False)

    def written(text=STUDY, target=NEW):
        target.to_csv(tmp_path / "new.csv", index=False)
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        return tmp_path / "study.toml"

    return written


def evaluated(study, folder, sha256=None):
    return evaluate_rules(study, folder, study.parent / "judged", None, sha256)


def test_recommend_before_any_experiment_then_evaluate_on_further_people(write, tmp_path):
    baseline = NEW.drop(columns=["treated", "grade"]).assign(enrolled=1)
    study, plan = write(STUDY + TREE, baseline), tmp_path / "plan"
    done = run("recommend", study, "--out", plan)
    assert done.returncode == 0, done.stderr
    assert results(plan)["rules_sha256"] in done.stdout
    picks = pd.read_csv(plan / "rules/teens.csv")
    assert picks.equals(NEW[["child"]].assign(treat=(NEW.age >= 13) * 1))

    more = trial(seed=3).eval("child = child + 5000").eval("village = village + 100")
    both = pd.concat([NEW, more], ignore_index=True)
    write(STUDY + TREE, both)
    (tmp_path / "old.csv").unlink()
    arguments = "--rules", plan / "rules", "--hash", results(plan)["rules_sha256"]
    done = run("evaluate", study, *arguments, "--out", tmp_path / "judged")
    assert done.returncode == 0, done.stderr
    found, seen = results(tmp_path / "judged"), dpsjax.load_rules(plan).set_aside.clusters
    kept = both[~both.village.astype(str).isin(seen)].eval("weight = 1 + (village < 100)")
    rules = dpsjax.load_rules(plan).rules | {"teens": Rule.where("age >= 13")}
    expected = compare(rules, experiment(kept, cluster="village", weights="weight"), COST)
    row = next(x for x in found["contrasts"] if (x["left"], x["right"]) == ("teens", "nobody"))
    assert len(seen) == 20
    assert row["welfare"] == pytest.approx(expected.welfare["teens"])
    assert row["std_error"] == pytest.approx(expected.contrast("teens", "nobody").std_error)
    assert found["methods"]["tree"]["share_treated"] == pytest.approx(np.mean(both.age >= 13))
    assert found["warnings"] == []


def test_a_study_equals_its_two_halves(write, tmp_path):
    study = write("cost_blind = true\n" + STUDY + TREE)
    whole = dpsjax.run_study(study, tmp_path / "whole")
    dpsjax.run_study(study, tmp_path / "plan", evaluate=False)
    halves = evaluated(study, tmp_path / "plan")
    assert halves.sha256 == whole.sha256
    pd.testing.assert_frame_equal(halves.comparison.contrasts, whole.comparison.contrasts)


@pytest.mark.parametrize("name", ["teens.csv", "frozen.json", "arrays.npz"])
def test_changed_rules_are_refused(write, tmp_path, name):
    dpsjax.run_study(write(), tmp_path, evaluate=False)
    path = tmp_path / "rules" / name
    path.write_bytes(path.read_bytes().replace(b"1", b"0", 1))
    with pytest.raises(InputError, match=f"{name} has changed"):
        evaluated(write(), tmp_path)


def test_frozen_rules_hold_against_edits_and_reruns(write, tmp_path):
    sha256 = dpsjax.run_study(write(), tmp_path, evaluate=False).sha256
    for old, new, key in ("age >= 13", "age >= 12", "methods.teens"), ("0.15", "0.1", "cost"):
        with pytest.raises(InputError, match=f"{key} changed after"):
            evaluated(write(STUDY.replace(old, new)), tmp_path)
        with pytest.raises(InputError, match="never replaced"):
            dpsjax.run_study(write(STUDY.replace(old, new)), tmp_path)
    with pytest.raises(InputError, match="have changed"):
        evaluated(write(), tmp_path, "0" * 64)
    manifest = tmp_path / "rules/frozen.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert evaluated(write(), tmp_path, sha256).sha256 == sha256


def test_a_rerun_keeps_the_old_rules_and_mixes_nothing(write, tmp_path):
    study = write(STUDY + '[evaluation]\nestimator = "paper"')
    first = dpsjax.run_study(study, tmp_path / "out")
    second = dpsjax.run_study(study, tmp_path / "out", only=["teens"])
    assert not list(tmp_path.glob("out/[rt]*s/cells*"))
    assert "cells" in dpsjax.load_rules(tmp_path / f"out/rules-{first.sha256[:12]}").rules
    assert second.comparison.welfare["teens"] == first.comparison.welfare["teens"]
    assert "The benchmark 'cells' has no rule here" in " ".join(second.warnings)


def test_one_failure_keeps_the_other_results(write, tmp_path):
    done = invoke(
        "study", write(STUDY.replace("age >= 13", "aeg >= 13")), "--out", tmp_path / "out"
    )
    assert done.returncode == 2
    assert done.stderr.startswith("Error: the method 'teens' failed: The table has no column 'aeg'")
    found = results(tmp_path / "out")
    assert (set(found["methods"]), set(found["failures"])) == (
        {"cells", "everyone", "nobody", "random"},
        {"teens"},
    )


def test_methods_from_python_join_a_study(write, tmp_path):
    class Mine(Method):
        def fit(self, evidence, cost):
            return self

        def predict(self, rows):
            return pd.DataFrame({"gain": rows["age"] - 15})

    curve = RegressorEffects(make_pipeline(PolynomialFeatures(3), Ridge()), ["age"])
    found = dpsjax.run_study(write(), tmp_path, methods={"mine": Mine(), "curve": curve})
    assert evaluated(write(), tmp_path).comparison.welfare.equals(found.comparison.welfare)
    later = evaluated(write(target=NEW.eval("child = child + 5000")), tmp_path)
    assert list(later.failures) == ["mine"]
    assert_array_equal(later.comparison.treat["curve"], found.comparison.treat["curve"])


def test_several_references_and_a_file_of_picks(write, tmp_path):
    other = trial(120, seed=4).rename(columns={"age": "edad", "enrolled": "y"})
    other.to_csv(tmp_path / "other.csv", index=False)
    (tmp_path / "picks.csv").write_text("id,treat\n0001,1\n0003,0.5\n")
    text = STUDY.replace("[reference]", "[[reference]]").replace(
        'treat = "age >= 13"', 'path = "picks.csv"'
    )
    text += '[[reference]]\npath = "other.csv"\nrename = { edad = "age" }\ncolumns.outcome = "y"\n'
    target = NEW.assign(child=NEW.child.map("{:04}".format))
    dpsjax.run_study(write(text + 'context = "province"', target), tmp_path)
    assert (
        (tmp_path / "rules/teens.csv")
        .read_text()
        .startswith("child,treat\n0001,1.0\n0002,0.0\n0003,0.5")
    )
    cells = pd.read_csv(tmp_path / "tables/cells_cells.csv")
    assert cells.filter(like="people").to_numpy().sum() == len(other) + len(trial(120, seed=1))


def test_missing_outcomes_are_counted_by_arm_in_both_places(write, tmp_path):
    old = pd.read_csv(tmp_path / "old.csv")
    lost = old.groupby("treated").cumcount() < 2 + old.treated
    old.assign(enrolled=old.enrolled.mask(lost)).to_csv(tmp_path / "old.csv", index=False)
    target = NEW.assign(enrolled=NEW.enrolled.mask((NEW.village == 4) & (NEW.male == 1)))
    found = dpsjax.run_study(write(target=target), tmp_path)
    assert "missing for 3 treated and 2 control rows" in found.warnings[0]
    assert results(tmp_path)["sample"]["treated"]["missing_outcome"] == target.enrolled.isna().sum()


def test_users_text_stays_text(write, tmp_path):
    name = "=<b>$x_%</b>"
    text = STUDY.replace("[methods.teens]", f'[methods."{name}"]') + '[report]\nby = ["age", "@Z_"]'
    target = NEW.assign(
        **{"@Z_": np.where(NEW.male, "+<i>$\\", "-&"), "child": NEW.child.map("={}".format)}
    )
    dpsjax.run_study(write(text, target), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and "<i>" not in page
    assert "@Z_ = +&lt;i&gt;$\\: share" in page
    assert f"\n'{name}," in (tmp_path / "tables/ranking.csv").read_text()
    assert r"\textgreater{}\$x\_\%" in (tmp_path / "tables/ranking.tex").read_text()
    assert (tmp_path / "tables/cells_treated.csv").read_text().startswith("age,'@Z_")
    assert "\n'=1," in (tmp_path / "rules/cells.csv").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("age >= 13", "grade >= 6", "'teens' uses 'grade', which may be affected"),
        (
            "holdout = 0.5",
            'derive.male = "enrolled * 1"',
            "'male', which is derived from 'enrolled'",
        ),
        ("holdout = 0.5", 'derive.enrolled = "male * 1"', "'male', which goes into 'enrolled'"),
        ("holdout = 0.5", 'where = "grade > 2"', "`where` uses 'grade'"),
        ("holdout = 0.5", "holdout = 2", "target.holdout"),
        ("holdout = 0.5", "holdout = 0", "arm is empty"),
        ("old.csv", "new.csv", "The reference overlaps the target"),
        ('"strata"', '"stratum"', r"methods\.cells\.kind.*Did you mean 'strata'"),
        ("budget =", "budgets =", "unknown key 'budgets'"),
        ('benchmark = "cells"', 'benchmark = "cell"', "Did you mean 'cells'"),
        ('id = "child"', 'id = "pupil"', "no column 'pupil'"),
        ('by = "age"', "", "need `by`"),
        ("methods.teens", "methods.Cells", "would share files"),
    ],
)
def test_study_file_errors(write, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        dpsjax.run_study(write(STUDY.replace(old, new)), tmp_path / "out")


def test_a_file_for_another_command(write):
    with pytest.raises(InputError, match="is a file for `dpsjax study`"):
        dpsjax.load_problem(write())


def test_a_study_without_a_model_does_not_import_jax(write, tmp_path):
    script = "import sys, dpsjax; dpsjax.run_study(*sys.argv[1:]); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, write(), tmp_path]).returncode == 0


def test_rules_of_format_1_open_and_advise_as_they_did():
    rules, rows = dpsjax.load_rules(STORED), pd.read_csv(STORED / "rows.csv")
    places = {"industry": "industry", "province": "province", "locality": "village"}
    roster = Roster(pd.read_csv(STORED / "roster.csv"), household="household", **places)
    rows = roster.joined(rows, "child")
    for name, rule in rules.rules.items():
        stored = pd.read_csv(STORED / "rules" / f"{name.replace(':', '.')}.csv")
        # Under new ids, only a rule that opened whole can answer.
        renamed = rows if name == "ministry" else rows.assign(child=-rows.child)
        assert_allclose(rule(renamed), stored["treat"], atol=1e-9)
    assert len(rules.rules) == 17
