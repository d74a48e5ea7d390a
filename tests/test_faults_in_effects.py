"""Ordinary trials on which `effect` and `power` must be right by default. Data are simulated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.coverage import effects as designs
from evaluation import InputError, Rule, contrast
from reduced_form import (
    balance_table,
    double_selection,
    from_pilot,
    minimum_detectable_effect,
    sample_size,
)
from tests.commands import invoke, results
from tests.matrices import cr2, indicators
from tests.trials import experiment, trial


def drawn(name, seed=0):
    return designs.DESIGNS[name](np.random.default_rng(seed))[:2]


def effect(frame, **roles):
    return double_selection(frame, outcome="y", treatment="d", **roles)


def assert_matches(found, estimate, error, freedom):
    expected = [estimate, error, *stats.t.interval(0.95, freedom, estimate, error)]
    assert_allclose([found.estimate, found.std_error, *found.conf_int], expected, rtol=1e-7)


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_fifty_pairs_of_villages_get_the_paired_t_test():
    frame, roles = drawn("50 pairs of villages")
    gaps = frame.groupby(["block", "d"]).y.mean().diff()[:, 1]
    assert_matches(effect(frame, **roles), gaps.mean(), stats.sem(gaps), 49)


@pytest.mark.parametrize(
    "name", ["2 treated clusters of 50", "5 of 50", "6 of 60 unequal ones", "3 treated rows of 200"]
)
def test_few_treated_units_get_cr2_and_keep_the_level(name):
    frame, roles = drawn(name)
    assert_matches(
        effect(frame, **roles), *cr2(frame.y, frame.d, [frame.d * 0 + 1], None, frame.village)
    )
    assert np.mean([designs.covers(designs.DESIGNS[name], seed) for seed in range(150)]) > 0.92


@pytest.mark.parametrize("cluster", [None, "village", "crossing"])
@pytest.mark.parametrize("strata", ["block", "cell"])
def test_errors_with_weights_strata_and_controls_against_full_matrices(cluster, strata):
    generator = np.random.default_rng(1)
    frame = designs.villages(generator, 60, 2, size=6, unequal=0.5, block=6)[0]
    frame["d"] = (generator.random(len(frame)) < 0.25 + 0.05 * frame.block) * 1
    frame["crossing"], frame["cell"] = frame.index % 55, frame.index % 3
    frame["kind"] = generator.choice([*"abcd"], len(frame))
    found = effect(frame, strata=strata, cluster=cluster, weights="w", always=["x", "kind"])
    in_stratum, in_cell, in_arm = (
        frame.groupby(by).w.transform("sum") for by in ([strata], [strata, "d"], ["d"])
    )
    others = [indicators(frame[strata]), frame.x, indicators(frame.kind)]
    weights = frame.w * in_stratum * in_arm / in_cell
    assert_matches(found, *cr2(frame.y, frame.d, others, weights, cluster and frame[cluster]))


@pytest.mark.parametrize(
    ("treated", "roles"),
    [
        ("village == 0", {"cluster": "village"}),
        ("village > 0", {"cluster": "village", "errors": "cr1"}),
        ("village == 0 and x > 0", {"cluster": "village", "always": "x"}),
        ("index == 0", {}),
        ("village < 2", {"cluster": "village", "always": "first"}),
    ],
)
def test_a_design_that_gives_no_error_is_refused(treated, roles):
    frame = drawn("5 of 50")[0].eval("first = village == 0")
    with pytest.raises(InputError, match=r"(one|single) (cluster|row)"):
        effect(frame.assign(d=frame.eval(treated) * 1), **roles)


@pytest.mark.parametrize("errors", [None, "cr1"])
def test_fixed_effects_inside_clusters_give_the_error_of_first_differences(errors):
    frame, roles, _ = designs.two_waves(np.random.default_rng(0), count=60)
    changes = frame[1::2].assign(y=frame.y.diff()[1::2])
    expected = cr2(changes.y, changes.d, [changes.wave], None, changes.village)
    found = effect(frame, **roles, errors=errors)
    assert found.std_error == pytest.approx(expected[1], rel=0.01)
    assert_matches(effect(frame, **roles), *expected)


def test_thousands_of_strata_take_memory_linear_in_the_rows():
    frame = pd.DataFrame({"s": np.arange(8000) // 4, "d": np.arange(8000) % 2})
    frame["y"], frame["village"] = np.random.default_rng(0).normal(size=8000), frame.index // 200
    found, peak = peak_bytes(lambda: effect(frame, strata="s", cluster="village"))
    gaps = frame.groupby(["village", "d"]).y.mean().diff()[:, 1]
    assert_matches(found, gaps.mean(), stats.sem(gaps), 39)
    assert peak < 1000 * len(frame)


@pytest.mark.parametrize("role", ["controls", "always"])
def test_text_with_many_categories_is_absorbed(role):
    frame, _, _ = designs.many_categories(np.random.default_rng(0), rows=4000, count=1000)
    frame["name"] = [f"person {x}" for x in frame.index]
    roles = {"controls": ["name", "place"]} | {role: ["name", "place"][role == "always" :]}
    (found, table), peak = peak_bytes(
        lambda: (effect(frame, **roles), balance_table(frame, outcome="y", treatment="d", **roles))
    )
    within = frame[["y", "d"]] - frame.groupby("place")[["y", "d"]].transform("mean")
    assert found.estimate == pytest.approx(within.y @ within.d / (within.d @ within.d))
    assert found.selected == ["place"] and table.empty
    assert peak < 1000 * len(frame)


def test_many_categories_that_cross_the_strata_or_only_name_the_clusters():
    frame, _, _ = designs.many_categories(np.random.default_rng(0), rows=600, count=150)
    frame["s"] = frame.index % 4
    found = effect(frame, controls="place", strata="s", weighting="precision")
    assert_matches(found, *cr2(frame.y, frame.d, [indicators(frame.place), indicators(frame.s)]))
    frame, roles, _ = designs.villages(np.random.default_rng(0), 300, 150, size=5)
    assert (
        effect(frame.eval("v = village").astype({"v": "category"}), controls="v", **roles).selected
        == []
    )


def test_strata_treated_at_different_rates_give_the_average_effect():
    frame, roles = drawn("Two strata treated at 50% and 10%")
    frame.loc[frame.index % 7 == 0, "y"] = np.nan
    frame.loc[(frame.s == 0) & (frame.index % 3 == 0), "y"] = np.nan
    average = frame.groupby(["s", "d"]).y.mean().diff()[:, 1].mean()
    whole = experiment(frame, outcome="y", treatment="d", **roles)
    assert effect(frame, **roles).estimate == pytest.approx(average)
    assert contrast(Rule.everyone(), Rule.nobody(), whole).estimate == pytest.approx(average)


def test_each_arm_is_compared_in_the_strata_that_have_it():
    frame = trial(120).assign(d=lambda x: x.child % 3, y=lambda x: x.weight * x.province * x.d)
    frame = frame.query("not (province == 0 and d == 2) and not (province == 1 and d == 0)")
    found = effect(frame, strata="province")
    means = frame.groupby(["province", "d"]).y.mean().unstack()
    for arm in 1, 2:
        gaps = (means[arm] - means[0]).dropna()
        expected = np.average(gaps, weights=frame.province.value_counts()[gaps.index])
        assert found.estimate[f"d={arm}"] == pytest.approx(expected)
    assert len(found.warnings) == 2


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("role", ["controls", "always"])
def test_a_control_with_gaps_costs_rows_only_if_it_confounds(role, text):
    def with_gaps(confounding):
        frame = designs.control_with_gaps(np.random.default_rng(0), confounding, 3000)[0]
        return (
            frame.assign(x=pd.cut(frame.x, [-9, -0.5, 0.5, 9], labels=[*"abc"])) if text else frame
        )

    frame = with_gaps(1)
    found, complete = effect(frame, **{role: "x"}), effect(frame.dropna(), **{role: "x"})
    assert found.conf_int == pytest.approx(complete.conf_int)
    assert f"{frame.x.isna().sum()} rows are left out because they lack 'x'" in found.warnings[0]
    assert effect(with_gaps(0), **{role: "x"}).rows == 3000


def test_a_control_that_nearly_determines_the_treatment_is_named():
    frame = drawn("200 pairs of people")[0].rename(columns={"x": "b_x"})
    frame["b_took_it"] = frame.d * (frame.index % 10 > 0)
    (warning,) = effect(frame, controls="b_*").warnings
    assert "'b_took_it' explains" in warning
    assert effect(frame, controls="b_*", after_treatment="b_took_it").warnings == []
    with pytest.raises(InputError, match="'b_took_it' determines it"):
        effect(frame.assign(b_took_it=frame.d), controls="b_*")


def test_many_categories_do_not_seem_to_determine_a_random_treatment():
    frame = designs.many_categories(np.random.default_rng(0), rows=1000, count=600)[0]
    assert effect(frame.assign(d=frame.index % 2), always="place").warnings == []


def test_filters_combine_and_outputs_name_what_was_estimated(tmp_path):
    frame = trial()
    frame.to_csv(tmp_path / "data.csv", index=False)
    given = "effect", tmp_path / "data.csv", "--treatment", "treated", "--out", tmp_path
    done = invoke(*given, "--outcome", "enrolled", "--where", "age > 9", "--where", "male")
    found, kept = results(tmp_path), frame.query("age > 9 and male == 1")
    assert found["estimate"] == pytest.approx(kept.groupby("treated").enrolled.mean().diff()[1])
    assert (found["outcome"], found["arms"], found["rows"]) == ("enrolled", ["treated"], len(kept))
    assert found["where"] == ["age > 9", "male"]
    outputs = [(tmp_path / x).read_text() for x in ("report.html", "tables/effect.csv")]
    for text in (done.stdout, *outputs, repr(effect(kept.eval("y = enrolled\nd = treated")))):
        assert str(len(kept)) in text and ("enrolled" in text or "'y'" in text)
    twice = invoke(*given, "--outcome", "enrolled", "--outcome=grade")
    assert (twice.returncode, twice.stderr[:31]) == (2, "Error: --outcome is given twice")


def test_power_allows_for_unequal_clusters():
    generator, icc = np.random.default_rng(0), 0.1
    sizes = np.ceil(generator.gamma(1.5, 30, 200))
    design = {"cluster_size": sizes.mean(), "icc": icc, "cluster_cv": sizes.std() / sizes.mean()}
    detectable = minimum_detectable_effect(sizes.sum(), **design)
    means = generator.normal(0, np.sqrt(icc + (1 - icc) / sizes), (20_000, 200))
    treated = generator.permuted(np.tile([0, 1], (20_000, 100)), axis=1)
    gaps = np.subtract(*(np.average(means, 1, sizes * arm) for arm in (treated, 1 - treated)))
    assert np.mean(gaps + detectable > 1.98 * gaps.std()) == pytest.approx(0.8, abs=0.015)
    given = "power", "--n", 4000, "--cluster-size", 40, "--icc", icc
    assert "clusters of equal size" in invoke(*given).stdout
    assert "cluster_cv = 0.8" in invoke(*given, "--cluster-cv", 0.8).stdout


def test_a_pilot_gives_its_own_share_treated(tmp_path):
    frame = trial(60).assign(arm=lambda x: np.array(["none", "cash", "cash", "food"])[x.child % 4])
    frame.to_csv(tmp_path / "pilot.csv", index=False)
    given = ["power", "--n", 1000, "--pilot", tmp_path / "pilot.csv", "--outcome", "weight"]
    given += ["--treatment", "arm", "--control-arm", "none", "--where", "arm != 'food'"]
    kept = frame.query("arm != 'food'")
    arms = kept.groupby("arm").weight
    expected = 2.804 * np.sqrt(np.sum(arms.var() / arms.size()) * len(kept) / 1000)
    own, halves = (invoke(*given, *x).stdout.splitlines() for x in ([], ["--share-treated", 0.5]))
    assert float(own[0].split()[-1].rstrip(".")) == pytest.approx(expected, rel=0.003)
    assert "share_treated = 0.66" in own[-1] and "share_treated = 0.5," in halves[-1]


def test_a_pilot_in_pairs_keeps_the_correlation_within_its_clusters():
    frame, roles, _ = designs.villages(np.random.default_rng(0), 2000, 1, block=2)
    found = from_pilot(frame, outcome="y", treatment="d", **roles)
    variance_of_mean = found.std_dev**2 * (1 - found.explained) * (1 + 19 * found.icc) / 20
    assert variance_of_mean == pytest.approx(0.16 + 1 / 20, rel=0.1)


@pytest.mark.parametrize("design", ["rates", "weights", "lost", "three arms", "noise", "within"])
def test_a_pilots_design_gives_the_error_of_a_trial_like_it(design):
    generator, count = np.random.default_rng(0), 12_000
    frame = pd.DataFrame({"s": np.arange(count) % 2, "village": np.arange(count) // 20})
    frame["d"] = generator.binomial(1, 0.1 + 0.8 * frame.s if design == "rates" else 0.25, count)
    frame["d"] = frame.index % 3 if design == "three arms" else frame.d
    frame["w"] = generator.lognormal(0, 0.7 * (design == "weights"), count)
    frame["y"] = generator.normal(0, 1 + frame.d * (design == "noise"))
    frame["y"] += generator.normal(size=count)[frame.village] * (design == "within")
    frame["y"] = frame.y.mask(generator.random(count) < 0.3 * (design == "lost"))
    roles = {"strata": "s", "weights": "w", "cluster": "village" if design == "within" else None}
    pilot = from_pilot(frame, outcome="y", treatment="d", **roles)
    detectable = minimum_detectable_effect(count, **pilot._asdict())
    assert detectable == pytest.approx(2.8 * np.max(effect(frame, **roles).std_error), rel=0.06)


def test_a_sample_has_two_clusters_in_each_arm_and_pairs_cost_degrees_of_freedom():
    assert sample_size(5, cluster_size=50, icc=0.02, share_treated=0.1) == 20 * 50
    paired = minimum_detectable_effect(12, stratum_size=2)
    assert paired == pytest.approx(stats.t.ppf([0.8, 0.975], 5).sum() * np.sqrt(2 / 6))


@pytest.mark.parametrize("given", [{}, {"propensity": 0.5}])
def test_pairs_of_unequal_villages_give_the_average_over_people(given):
    frame, roles, _ = designs.larger_gain_more(np.random.default_rng(0), count=1000)
    found, means = effect(frame, **roles, **given), frame.groupby("d").y.mean()
    whole = experiment(frame, outcome="y", treatment="d", **roles, **given)
    assert found.estimate == pytest.approx(means[1] - means[0])
    assert found.estimate == pytest.approx(0.8, abs=3 * found.std_error)
    assert contrast(Rule.everyone(), Rule.nobody(), whole).estimate == pytest.approx(found.estimate)
    assert effect(frame, **roles, weighting="precision").conf_int[1] < 0.8


def test_a_factor_offered_in_some_strata_does_not_tilt_the_other():
    frame = pd.DataFrame({"s": np.arange(800) // 400, "a": np.arange(800) % 2})
    frame["b"] = frame.s * (frame.index // 2 % 2)
    frame["y"] = frame.a * (1 + 2 * frame.s) + frame.b
    found = double_selection(frame, outcome="y", treatment=["a", "b"], strata="s")
    assert_allclose(found.estimate, [2, 1])


def test_the_clusters_names_and_noise_about_few_clusters_are_not_selected():
    picked = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)
        frame, roles, _ = designs.villages(generator, 12, 6, spread=1)
        frame["y"] += frame.d
        frame["name"] = frame.village.map("village {}".format)
        assert effect(frame, controls="name", **roles).selected == []
        noise = pd.DataFrame(generator.normal(size=(12, 20))[frame.village]).add_prefix("b_")
        picked += len(effect(frame.join(noise), controls="b_*", **roles).selected)
    assert picked < 8


@pytest.mark.parametrize(("treated", "controls"), [(0, 20), (1, 54)])
def test_a_rare_trait_that_a_small_arm_lacks_is_no_imbalance(treated, controls):
    frame = pd.DataFrame({"d": (np.arange(1000) < 100) * 1})
    frame["x"] = ((frame.index < treated) | (frame.index >= 1000 - controls)) * 1.0
    (p_value,) = balance_table(frame, treatment="d", controls="x").p_value
    pooled = stats.chi2_contingency(pd.crosstab(frame.d, frame.x), correction=False).pvalue
    assert p_value == pytest.approx(pooled, abs=0.005)
    frame["y"] = frame.x + np.random.default_rng(0).normal(0, 0.1, 1000)
    assert effect(frame.assign(x=frame.x.mask(frame.index % 9 == 0)), controls="x").rows == 1000


def test_an_arm_with_no_event_still_has_noise():
    frame = pd.DataFrame({"d": (np.arange(1000) < 100) * 1, "y": (np.arange(1000) >= 980) * 1})
    assert effect(frame).p_value > 0.05
    assert (
        contrast(
            Rule.everyone(), Rule.nobody(), experiment(frame, outcome="y", treatment="d")
        ).p_value
        > 0.05
    )


def test_a_dose_says_so_and_a_copy_of_the_outcome_is_refused():
    frame = drawn("6 treated rows of 200")[0].eval("d = village % 16").eval("z = 2 * y")
    assert "for each unit of d" in repr(effect(frame))
    with pytest.raises(InputError, match="'z' is a copy of the outcome"):
        effect(frame, controls="z")


def test_unequal_pairs_are_noticed_beside_strong_levels():
    generator, village = np.random.default_rng(0), np.arange(600).repeat([5, 40] * 300)
    frame = pd.DataFrame({"village": village, "pair": village // 2})
    frame["d"] = (village + generator.integers(2, size=300)[frame.pair]) % 2
    frame["y"] = generator.normal(
        frame.d * (village % 2) + 2 * generator.normal(size=300)[frame.pair]
    )
    found = effect(frame, strata="pair", cluster="village")
    assert found.estimate == pytest.approx(frame.groupby("d").y.mean().diff()[1])
    assert "outcomes depend on size" in found.warnings[0]


@pytest.mark.parametrize("size", [2, 20])
def test_a_propensity_that_varies_within_strata(size):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"s": np.arange(4000) // size, "p": generator.choice([0.2, 0.7], 4000)})
    frame["d"] = generator.binomial(1, frame.p)
    frame["y"] = generator.normal(10 * frame.p + frame.d)
    weights = frame.d / frame.p, (1 - frame.d) / (1 - frame.p)
    expected = np.subtract(*(np.average(frame.y, weights=x) for x in weights))
    roles = {"outcome": "y", "treatment": "d", "strata": "s", "propensity": "p"}
    assert double_selection(frame, **roles).estimate == pytest.approx(expected)
    found = contrast(Rule.everyone(), Rule.nobody(), experiment(frame, **roles))
    assert found.estimate == pytest.approx(expected)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_known_propensity_keeps_losses_within_their_pairs(weights):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"s": np.arange(8000) // 2, "d": [0, 1] * 4000, "w": generator.uniform(1, 2, 8000)}
    )
    lost = generator.random(8000) < 0.6 * frame.d * (frame.s % 2)
    frame["y"] = pd.Series(generator.normal(2 * (frame.s % 2) + frame.d)).mask(lost)
    roles = {"outcome": "y", "treatment": "d", "strata": "s", "propensity": 0.5, "weights": weights}
    found = contrast(Rule.everyone(), Rule.nobody(), experiment(frame, **roles))
    assert found.estimate == pytest.approx(1, abs=0.07)
    assert double_selection(frame, **roles).estimate == pytest.approx(found.estimate)


def test_a_lone_pairs_level_adds_no_noise():
    frame = pd.DataFrame({"s": np.arange(102) // 50, "d": [0, 1] * 51})
    frame["y"] = np.random.default_rng(0).normal(50 * frame.s)
    found = contrast(
        Rule.everyone(), Rule.nobody(), experiment(frame, outcome="y", treatment="d", strata="s")
    )
    assert found.std_error == pytest.approx(effect(frame, strata="s").std_error, rel=0.05)
