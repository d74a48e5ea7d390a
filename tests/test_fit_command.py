import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dpsjax
from benchmarks.progresa import STUDY, demo_model
from dpsjax.report.tables import Table
from dpsjax.schooling import simulated
from tests.commands import invoke, run

CHILDREN = simulated.with_enrolment(
    demo_model(), simulated.TRUTH, simulated.children_before_choosing(3000, seed=1), seed=2
)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    CHILDREN.to_csv(folder / "simulated-mexico.csv", index=False)
    (folder / "study.toml").write_text(STUDY + "[estimation]\nstarts = 24\n")
    done = run("fit", folder / "study.toml", "--out", folder)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Simulated data.")
    return folder


@pytest.fixture
def edited(fitted, tmp_path):
    shutil.copy(fitted / "simulated-mexico.csv", tmp_path)

    def edit(old, new):
        assert old in STUDY
        (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
        return tmp_path / "study.toml"

    return edit


def test_a_fit_recovers_its_truth_and_writes_everything(fitted):
    results = json.loads((fitted / "results.json").read_text())
    assert (results["format"], results["converged"], results["simulated"]) == (1, True, True)
    error = results["mean_effect"] - simulated.true_mean_effect(
        demo_model(), simulated.TRUTH, CHILDREN
    )
    assert abs(error) < 3 * results["mean_effect_std_error"]
    margin = 1.96 * results["mean_effect_std_error"]
    for each in results["optima"][0], *results["other_priors"]:
        assert results["mean_effect_lower"] < each["mean_effect"] - margin
        assert results["mean_effect_upper"] > each["mean_effect"] + margin
    assert results["optima"][0]["mean_effect"] == results["mean_effect"]
    assert "Simulated data" in (fitted / "report.html").read_text()
    for name in ("fit_by_age", "fit_by_grade", "effects"):
        assert (fitted / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (fitted / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    saved = dpsjax.Fit.load(fitted / "fit.json")
    assert saved.params == {name: each["value"] for name, each in results["estimates"].items()}
    assert not (fitted / "finished-starts").exists()
    assert any(Path(os.environ["XDG_CACHE_HOME"], "dpsjax").iterdir())

    children = pd.read_csv(fitted / "simulated-mexico.csv")
    children["predicted"] = saved.predict(children)["school"]
    expected = children.groupby(["male", "age"])[["enrolled", "predicted"]].mean().loc[1]
    by_age = pd.read_csv(fitted / "tables/fit_by_age.csv").query("sex == 'boys'")
    assert_allclose(by_age[["observed", "predicted"]], expected)


def test_a_users_text_stays_text(edited):
    extra = '[schooling.terms]\n"=<b>x</b>_%" = "grade == 6"\n[estimation]\nstarts = 1\n'
    study = edited("[schooling.wage]", extra + "[schooling.wage]")
    out = study.parent / "out"
    assert invoke("fit", study, "--out", out, "--seed", 7).returncode == 0
    assert json.loads((out / "results.json").read_text())["seed"] == 7
    assert "=&lt;b&gt;x&lt;/b&gt;_%" in (out / "report.html").read_text()
    assert "\n'=<b>x</b>_%," in (out / "tables/estimates.csv").read_text()
    assert r"x\textless{}/b\textgreater{}\_\% &" in (out / "tables/estimates.tex").read_text()


def test_a_mistake_gives_one_plain_message(edited):
    done = run("fit", edited("taste =", "tastes ="))
    assert done.returncode == 2
    assert done.stderr.endswith(
        "study.toml, schooling: unknown key 'tastes'. Did you mean 'taste'?\n"
    )
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"simulated-mexico.csv"', '"absent.csv"', r"Cannot read .*absent\.csv"),
        ("types = 3", "types = ", "not valid TOML"),
        ("types = 3", 'types = "three"', r"schooling\.types: Input should be a valid integer"),
        ('outcome = "enrolled"', "", r"columns\.outcome: this key is needed"),
        ('id = "child"', 'id = "village"', r"mexico\.csv: The id 'village' repeats in rows 2, 3"),
        ("simulated = true", 'where = "age > 30"', "No row meets"),
        ("terminal_age = 18", "terminal_age = 16", "'age' is outside"),
    ],
)
def test_study_file_errors(edited, old, new, message):
    with pytest.raises(dpsjax.InputError, match=message):
        dpsjax.load_problem(edited(old, new))


def test_a_study_can_rename_derive_and_select(edited, fitted):
    children = pd.read_csv(fitted / "simulated-mexico.csv")
    raw = children.assign(sex=children.pop("male").map({1: "m", 0: "f"})).rename(
        columns={"age": "edad"}
    )
    keys = (
        'rename = { edad = "age" }\nderive = { male = "sex == \'m\'" }\nwhere = "male or age < 9"'
    )
    frame = dpsjax.load_problem(edited("simulated = true", keys), data=raw).frame
    assert frame["child"].tolist() == raw.query("sex == 'm' or edad < 9")["child"].tolist()


def test_help_does_not_import_jax():
    script = "import sys, dpsjax.cli; sys.exit('jax' in sys.modules or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_negative_numbers_stay_numbers():
    table = Table("t", "T", pd.DataFrame({"name": ["-x", "[y]"], "value": [-1234.5, None]}))
    assert table.csv() == "name,value\n'-x,-1234.5\n[y],\n"
    assert "-x & $-1{,}234.50$ \\\\\n{[}y] &  \\\\" in table.latex()
