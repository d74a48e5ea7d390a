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
from dpsjax.report.tables import Table


def run(*arguments):
    command = [sys.executable, "-m", "dpsjax", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def demo(tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("demo")
    done = run("demo", "--out", folder, "--children", 3000)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Simulated data.")
    return folder


@pytest.fixture
def edited(demo, tmp_path):
    shutil.copy(demo / "simulated-children.csv", tmp_path)

    def edit(old, new):
        text = (demo / "study.toml").read_text()
        assert old in text
        (tmp_path / "study.toml").write_text(text.replace(old, new))
        return tmp_path / "study.toml"

    return edit


def test_the_demo_recovers_its_truth_and_writes_everything(demo):
    results = json.loads((demo / "results.json").read_text())
    assert (results["format"], results["converged"], results["simulated"]) == (1, True, True)
    error = results["mean_effect"] - results["true_mean_effect"]
    assert abs(error) < 3 * results["mean_effect_std_error"]
    assert results["optima"][0]["mean_effect"] == results["mean_effect"]
    assert "Simulated data" in (demo / "report.html").read_text()
    for name in ("fit_by_age", "fit_by_grade", "effects"):
        assert (demo / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (demo / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    saved = dpsjax.Fit.load(demo / "fit.json")
    assert saved.params == {name: each["value"] for name, each in results["estimates"].items()}
    assert not (demo / "finished-starts").exists()
    assert any(Path(os.environ["XDG_CACHE_HOME"], "dpsjax").iterdir())

    children = pd.read_csv(demo / "simulated-children.csv")
    children["predicted"] = saved.predict(children)["school"]
    expected = children.groupby(["male", "age"])[["enrolled", "predicted"]].mean().loc[1]
    by_age = pd.read_csv(demo / "tables/fit_by_age.csv").query("sex == 'boys'")
    assert_allclose(by_age[["observed", "predicted"]], expected)


def test_the_demo_keeps_an_edited_study(edited):
    study = edited("types = 3", "types = 2")
    done = run("demo", "--out", study.parent, "--children", 3000)
    assert done.returncode == 2
    assert "types = 2" in study.read_text()


def test_a_users_text_stays_text(edited):
    extra = '[schooling.terms]\n"=<b>x</b>_%" = "grade == 6"\n[estimation]\nstarts = 1\n'
    study = edited("[schooling.wage]", extra + "[schooling.wage]")
    out = study.parent / "out"
    assert run("fit", study, "--out", out, "--seed", 7).returncode == 0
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
        ('"simulated-children.csv"', '"absent.csv"', r"Cannot read .*absent\.csv"),
        ("types = 3", "types = ", "not valid TOML"),
        ("types = 3", 'types = "three"', r"schooling\.types: Input should be a valid integer"),
        ('outcome = "enrolled"', "", r"columns\.outcome: this key is needed"),
        ('id = "child"', 'id = "village"', r"children\.csv: The id 'village' repeats in rows 2, 3"),
        ("simulated = true", 'where = "age > 30"', "No row meets"),
        ("terminal_age = 18", "terminal_age = 16", "'age' is outside"),
    ],
)
def test_study_file_errors(edited, old, new, message):
    with pytest.raises(dpsjax.InputError, match=message):
        dpsjax.load_problem(edited(old, new))


def test_a_study_can_rename_derive_and_select(edited, demo):
    children = pd.read_csv(demo / "simulated-children.csv")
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
