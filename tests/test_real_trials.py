"""`study` and `effect` on STAR and PROGRESA, beside regressions by statsmodels."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from benchmarks import progresa
from evaluation import read_table
from reduced_form import double_selection
from tests.commands import invoke, results

STUDY = """
[columns]
id = "{id}"
outcome = "{outcome}"
treatment = "d"
cluster = "{cluster}"
strata = "{strata}"
[target]
path = '{path}'
where = "{where}"
derive.d = "{d}"
derive.picked = "{rule}"
[cost]
per_person = {cost}
[methods.picked]
kind = "expert"
treat = "picked"
"""
TRIALS = {
    "star/kindergarten.sav": {
        "id": "stdntid",
        "outcome": "gktmathss",
        "cluster": "gktchid",
        "strata": "gkschid",
        "where": "gksurban != 3",
        "d": "gkclasstype == 1",
        "rule": "gkfreelunch == 1",
        "cost": 6,
    },
    "progresa/children.csv": {
        "id": "child",
        "outcome": "enrolled",
        "cluster": "village",
        "strata": "state",
        "where": "age >= 8",
        "d": "treated == 1",
        "rule": "age >= 13",
        "cost": 0.02,
    },
}


def data(name):
    if not (path := Path(os.environ.get("DPSJAX_DATA", ""), name).resolve()).exists():
        pytest.skip(f"DPSJAX_DATA does not name a folder with {name}")
    return path


def regression(rows, outcome, cluster, strata, more="", **_):
    """With strata's fixed effects, and weights under which each arm stands for its stratum."""
    rows = rows.assign(size=rows.groupby(strata).d.transform("size")).dropna(subset=outcome)
    weights = rows["size"] / rows.groupby([strata, "d"]).d.transform("size")
    model = smf.wls(f"{outcome} ~ d + C({strata}){more}", rows, weights=weights)
    found = model.fit(cov_type="cluster", cov_kwds={"groups": rows[cluster].astype(int)})
    return found.params["d"], found.bse["d"]


@pytest.mark.parametrize("name", TRIALS)
def test_a_study_and_an_effect_agree_with_a_regression(name, tmp_path):
    given, path = TRIALS[name], data(name)
    rows = read_table(path).query(given["where"]).assign(d=lambda x: x.eval(given["d"]) * 1)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    roles = [x for key in ("outcome", "cluster", "strata") for x in (f"--{key}", given[key])]
    done = invoke("effect", tmp_path / "rows.csv", "--treatment", "d", *roles, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    estimate, error = regression(rows, **given)
    assert results(tmp_path)["estimate"] == pytest.approx(estimate)
    # CR1 is known to be too small where strata hold few clusters.
    assert 0.99 * error < results(tmp_path)["std_error"] < 1.25 * error

    (tmp_path / "study.toml").write_text(STUDY.format(path=path, **given))
    done = invoke("study", tmp_path / "study.toml", "--out", tmp_path / "study")
    assert done.returncode == 0, done.stderr
    found = results(tmp_path / "study")["methods"]
    share = rows.eval(given["rule"]).mean()
    rows["picked"] = rows.eval(given["rule"]) - share
    estimate = regression(rows, **given, more=" + d * picked")[0]
    assert found["everyone"]["outcome"] == pytest.approx(estimate, abs=error / 30)
    estimate, error = np.multiply(share, regression(rows.query(given["rule"]), **given))
    welfare = estimate - share * given["cost"]
    assert found["picked"]["welfare"] == pytest.approx(welfare, abs=error / 3)
    assert found["picked"]["std_error"] == pytest.approx(error, rel=0.2)


def test_progresas_two_waves_give_the_error_of_first_differences(progresa_data):
    children = progresa.children().dropna(subset="enrolled_1997")
    before = children.assign(enrolled=children.enrolled_1997, treated=0, wave=0)
    both = pd.concat([before, children.assign(wave=1)], ignore_index=True)
    roles = {"outcome": "enrolled", "treatment": "treated", "cluster": "village"}
    found = double_selection(both, **roles, strata="child", always="wave")
    model = smf.ols("I(enrolled - enrolled_1997) ~ treated", children)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": children.village})
    assert found.estimate == pytest.approx(expected.params["treated"])
    assert found.std_error == pytest.approx(expected.bse["treated"], rel=0.01)
