import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import dpsjax
from benchmarks.progresa import demo_model
from dpsjax.schooling import simulated
from dpsjax.studies.demo import countries
from evaluation import Context, Evidence
from tests.commands import invoke, results, run
from tests.manual import run_samples
from tests.trials import COST, experiment

CHILDREN = 4000


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = run("demo", "--out", folder, "--children", CHILDREN)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Simulated data.")
    return folder


def test_the_demo_finds_each_rules_true_welfare(demo):
    found, children = results(demo), pd.read_csv(demo / "simulated-morocco.csv")
    truth = pd.read_csv(demo / "simulated-morocco-truth.csv")
    gain = truth.treated - COST(children, truth.treated) - truth.untreated
    for path in (demo / "rules").glob("*.csv"):
        rule = found["methods"][path.stem.replace(".", ":")]
        expected = np.average(pd.read_csv(path).treat * gain, weights=children.household_weight)
        assert rule["true_welfare"] == pytest.approx(expected)
        assert abs(rule["welfare"] - expected) <= 3.5 * rule["std_error"] + 1e-3
    assert found["simulated"] and not found["failures"]
    assert "Simulated data" in (demo / "report.html").read_text()
    assert dpsjax.load_problem(demo / "fit.toml").frame.shape[0] == CHILDREN


def test_no_rule_changes_with_hidden_outcomes_or_post_treatment_values(demo, tmp_path):
    for path in [*demo.glob("*.csv"), demo / "study.toml"]:
        shutil.copy(path, tmp_path)
    study, data = tmp_path / "study.toml", tmp_path / "simulated-morocco.csv"
    study.write_text(
        study.read_text().replace("after_treatment = []", 'after_treatment = "passed_last_year"')
    )
    children = pd.read_csv(data)
    hidden = ~children.child.astype(str).isin(dpsjax.load_rules(demo).set_aside.ids)
    children.loc[hidden, "enrolled"] = 1 - children.enrolled
    children.loc[hidden, "passed_last_year"] = 1 - children.passed_last_year.fillna(0)
    children["enrolled"] = children.enrolled.mask(hidden & (children.child % 7 == 0))
    children.sample(frac=1, random_state=0).to_csv(data, index=False)
    assert run("study", study, "--out", tmp_path).returncode == 0
    for path in [*(demo / "rules").glob("*.csv"), demo / "rules/arrays.npz"]:
        assert path.read_bytes() == (tmp_path / "rules" / path.name).read_bytes()
    assert results(demo)["contrasts"] != results(tmp_path)["contrasts"]


@pytest.mark.parametrize("threads", [1, 2])
def test_frozen_rules_give_the_demos_numbers_again(demo, tmp_path, threads):
    with threadpool_limits(threads):
        done = invoke("evaluate", demo / "study.toml", "--rules", demo, "--out", tmp_path)
    assert done.returncode == 0
    assert results(tmp_path)["contrasts"] == results(demo)["contrasts"]
    assert results(tmp_path)["warnings"] == results(demo)["warnings"]


def test_the_demo_keeps_an_edited_study(tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    assert invoke("demo", "--out", tmp_path).returncode == 2
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_mexico_matches_the_papers_table_1():
    mexico = countries.simulate_country(countries.MEXICO, 20_000, np.random.default_rng(0))
    cells = mexico.truth.groupby([mexico.children.male, mexico.children.age]).mean()
    assert_allclose(cells.loc[(1, 14), ["treated", "untreated"]], [0.74, 0.60], atol=1e-5)
    assert_allclose(cells.loc[(0, 16), ["treated", "untreated"]], [0.33, 0.25], atol=1e-5)


def test_borrowed_parameters_do_not_depend_on_the_currency():
    def model(exchange_rate):
        grant = {"by": "age", "all": {8: 150 * exchange_rate}}
        changes = {"types": 1, "type_shares": (), "grant": grant}
        return dpsjax.SchoolingModel(**dict(demo_model().settings) | changes)

    truth = {
        x: value for x, value in simulated.TRUTH.items() if not x.startswith(("type", "share"))
    }
    old, new = (
        simulated.with_enrolment(
            model(1), truth | {"type[1]": 3}, simulated.children_before_choosing(20_000, seed), 9
        )
        for seed in (0, 1)
    )
    effects = []
    for rate in (1, 40):
        rows = new.assign(log_wage_level=new.log_wage_level + np.log(rate))
        controls = Context(rows.query("treated == 0"), outcome="enrolled")
        method = dpsjax.SchoolingEffects(
            model(rate), borrow=["wage", "grant_ratio"], reference_models=[model(1)], starts=1
        )
        predicted = method.fit(Evidence([experiment(old)], controls), COST).predict(rows)
        effects.append(predicted.treated - predicted.untreated)
        assert not any(caution.unsupported for caution in method.cautions(rows))
    assert_allclose(*effects, atol=1e-6)
    expected = simulated.true_mean_effect(model(1), truth | {"type[1]": 3}, new)
    assert effects[0].mean() == pytest.approx(expected, rel=0.3)


def test_the_readmes_samples(demo, tmp_path, monkeypatch):
    """On the small demo, with one type, few trees, and no structural method in the study."""
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo").parent)
    for path in Path("demo").glob("*.toml"):
        text = re.sub(r"(types = 3|type_shares = .*|.methods.[sd]ps.\n.*)\n", "", path.read_text())
        text = text.replace("[schooling]\n", "[schooling]\ntypes = 1\n")
        path.write_text(text.replace('kind = "forest"', 'kind = "forest"\ntrees = 20'))
    fit = run_samples("README.md", after="The demo leaves")["fit"]
    assert results(Path("results/fit"))["loglik"] == fit.loglik
    run_samples("docs/design.md")
    assert results(Path("results/design"))["cost"] == pytest.approx(300, rel=1e-4)
