import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.power import TTestIndPower

from evaluation import InputError, Rule, contrast
from examples import lasso_lecture
from reduced_form import (
    balance_table,
    double_selection,
    from_pilot,
    minimum_detectable_effect,
    sample_size,
)
from tests import peer
from tests.commands import invoke, results
from tests.trials import experiment, trial

FRAME = trial(60)
ROLES = {"outcome": "enrolled", "treatment": "treated"}


@pytest.mark.parametrize("always", [[], ["x20", "x21"]])
@pytest.mark.parametrize("name", ["hdm_homo", "hdm_hetero", "hdm_wide"])
def test_against_hdm(name, always):
    frame, cases = peer.table(name), peer.output(name)["rlassoEffect"]
    expected = cases["double_selection_I3" if always else "double_selection"]
    roles = {"outcome": "y", "treatment": "d", "controls": "x*", "always": always}
    found = double_selection(frame, **roles, errors="hc1")
    assert double_selection(frame, **roles).estimate == found.estimate
    assert found.selected == expected["selected"]
    assert found.estimate == pytest.approx(expected["estimate"], abs=1e-10)
    spare = len(frame) - len(found.selected) - 2  # hdm counts one more
    assert found.std_error == pytest.approx(
        expected["se"] * np.sqrt((spare + 1) / spare), abs=1e-10
    )


@pytest.mark.parametrize("cluster", [None, "village"])
def test_the_classical_regression_with_arms_strata_and_weights_against_statsmodels(cluster):
    frame = FRAME.assign(arm=np.array(["none", "cash", "books"])[FRAME.village // 4 % 3])
    roles = {"strata": "province", "always": "age", "baseline": "male", "weights": "weight"}
    roles |= {"weighting": "precision", "errors": "cr1" if cluster else "hc1"}
    found = double_selection(
        frame, outcome="enrolled", treatment="arm", control_arm="none", cluster=cluster, **roles
    )
    model = smf.wls(
        "enrolled ~ C(arm, Treatment('none')) + C(province) + age + male",
        frame,
        weights=frame.weight,
    )
    errors = (
        {"cov_type": "cluster", "cov_kwds": {"groups": frame.village}}
        if cluster
        else {"cov_type": "HC1"}
    )
    expected = model.fit(**errors, use_t=True)
    assert list(found.estimate.index) == ["arm=books", "arm=cash"]
    for ours, theirs in (
        (found.estimate, expected.params),
        (found.std_error, expected.bse),
        (found.p_value, expected.pvalues),
    ):
        assert_allclose(ours, theirs.filter(like="arm"))


def test_few_clusters_get_the_errors_of_the_contrast():
    frame = trial(14)
    found = double_selection(frame, **ROLES, cluster="village")
    expected = contrast(Rule.everyone(), Rule.nobody(), experiment(frame, cluster="village"))
    assert_allclose([found.std_error, *found.conf_int], [expected.std_error, *expected.conf_int])


def test_gaps_text_constants_and_an_empty_selection():
    lost = FRAME.child % 5 == 0
    frame = FRAME.assign(
        b_age=FRAME.age.mask(lost),
        b_stage=np.where(FRAME.age > 12, "teen", "child"),
        b_one=1,
        b_blank=np.nan,
        enrolled=(FRAME.enrolled + 2 * lost).mask(FRAME.child < 4),
    )
    found = double_selection(frame, **ROLES, controls="b_*")
    assert {"b_age", "missing b_age"} <= set(found.selected)
    assert found.variance_left < 0.3
    assert found.warnings == ["3 rows have no outcome and are left out: 3 with treated = 0."]
    empty = double_selection(FRAME, **ROLES, controls=["weight"])
    assert empty.selected == []
    assert empty.estimate == pytest.approx(FRAME.groupby("treated").enrolled.mean().diff()[1])


def test_the_balance_table():
    frame = FRAME.assign(age=FRAME.age.mask(FRAME.child % 5 == 0))
    found = balance_table(frame, **ROLES, controls=["age", "male"]).set_index("control")
    expected = smf.ols("age ~ treated", frame).fit(cov_type="HC2")
    assert list(found.index) == ["age", "male", "missing age"]
    row = found.loc["age", ["control_mean", "difference", "std_error"]].astype(float)
    assert_allclose(row, [*expected.params, expected.bse["treated"]])


@pytest.mark.parametrize(
    ("changes", "roles", "message"),
    [
        ({"treated": FRAME.treated + 1}, {}, "Say which value of 'treated' is the control arm"),
        ({"treated": 1}, {}, "is 1 in every row"),
        ({"copy": FRAME.treated}, {"controls": "copy"}, "copy of it among the controls"),
        ({}, {"controls": "enrolled"}, "cannot be a control"),
        ({}, {"controls": "b_*"}, "No column matches"),
        ({}, {"strata": "village"}, "does not vary apart from the strata"),
        ({}, {"controls": "age", "penalty": "aic"}, "penalty is 'cv'"),
    ],
)
def test_mistakes(changes, roles, message):
    with pytest.raises(InputError, match=message):
        double_selection(FRAME.assign(**changes), **ROLES | roles)


def test_the_lectures_malaria_estimates(progresa_data, tmp_path):
    data = Path(os.environ["DPSJAX_DATA"], "malaria/E1-CohenEtAl-data.dta")
    roles = "--outcome", "c_act", "--treatment", "act_any", "--controls", "b_*"
    done = invoke("effect", data, *roles, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    found = {
        x: [each["estimate"], each["std_error"]] for x, each in results(tmp_path)["models"].items()
    }
    assert_allclose([found["none"], found["plugin"]], [[0.190, 0.040], [0.186, 0.039]], atol=0.001)
    assert_allclose(found["cv"], [0.190, 0.040], atol=0.006)
    assert results(tmp_path)["estimate"] == pytest.approx(0.185379, abs=1e-6)  # hdm's


def test_progresa_from_the_raw_file(progresa_data, tmp_path):
    data = Path(os.environ["DPSJAX_DATA"], "progresa/progresa-sample.csv.bz2").resolve()
    (tmp_path / "raw.toml").write_text(f"""
        [data]
        path = '{data}'
        where = "year == 98 and poor == 'pobre'"
        derive.treated = "progresa == 'basal'"
        [columns]
        outcome = "sc"
        treatment = "treated"
        cluster = "village"
    """)
    assert invoke("effect", tmp_path / "raw.toml", "--out", tmp_path).returncode == 0
    assert results(tmp_path)["estimate"] == pytest.approx(0.03884, abs=5e-6)
    assert results(tmp_path)["std_error"] == pytest.approx(0.0104, abs=5e-5)


def test_the_effect_command_with_several_arms(tmp_path):
    frame = FRAME.assign(arm=FRAME.village % 3, **{"=<i>$": FRAME.age})
    frame.to_csv(tmp_path / "data.csv", index=False)
    roles = "--outcome", "enrolled", "--treatment", "arm", "--controls", "=*,male"
    done = invoke("effect", tmp_path / "data.csv", *roles, "--penalty", "bic", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    expected = smf.ols("enrolled ~ C(arm) + age", frame).fit().params.filter(like="arm")
    assert_allclose(list(results(tmp_path)["estimate"].values()), expected)
    assert "<i>" not in (tmp_path / "report.html").read_text()
    assert list(pd.read_csv(tmp_path / "tables/effect.csv").model[:4]) == [
        "no controls",
        "plug-in",
        "cross-validated",
        "BIC",
    ]


def test_the_lectures_simulations_keep_the_true_columns():
    found = lasso_lecture.simulations(draws=1)
    assert len(found) == 12
    assert (found["true_kept"] == 5).all()


def test_power_against_statsmodels():
    expected = TTestIndPower().solve_power(nobs1=150, ratio=3, alpha=0.01, power=0.9)
    found = minimum_detectable_effect(600, share_treated=0.25, alpha=0.01, power=0.9)
    assert found == pytest.approx(expected, rel=1e-3)
    design = {"std_dev": 2, "explained": 0.36, "cluster_size": 25, "icc": 0.1}
    of_cluster_means = (
        1.6 * np.sqrt(0.1 + 0.9 / 25) * TTestIndPower().solve_power(nobs1=20, alpha=0.05, power=0.8)
    )
    assert minimum_detectable_effect(1000, **design) == pytest.approx(of_cluster_means, rel=1e-3)
    needed = sample_size(0.3, **design)
    assert (
        minimum_detectable_effect(needed, **design)
        <= 0.3
        < minimum_detectable_effect(needed - 25, **design)
    )
    with pytest.raises(InputError, match="icc must be"):
        minimum_detectable_effect(100, icc=2)
    with pytest.raises(InputError, match="No sample"):
        sample_size(0)


def test_a_pilot_gives_the_design():
    generator, cluster = np.random.default_rng(0), np.repeat(np.arange(2000), 10)
    frame = pd.DataFrame({"village": cluster, "x": generator.normal(size=20_000)})
    frame["y"] = 2 * frame.x + generator.normal(size=2000)[cluster] + generator.normal(0, 2, 20_000)
    found = from_pilot(frame, outcome="y", controls="x", cluster="village")
    assert_allclose(found, [3, 4 / 9, 10, 0.2, 0, 0.5, 1, 0], rtol=0.07)


def test_the_power_command():
    done = invoke("power", "--effect", 0.2, "--cluster-size", 20, "--icc", 0.05)
    assert (
        f"With {sample_size(0.2, cluster_size=20, icc=0.05):,} people in 79 clusters" in done.stdout
    )
    assert (
        invoke("power", "--n", 1000, "--cluster-size", 20).stderr
        == "Error: --cluster-size and --icc go together.\n"
    )
