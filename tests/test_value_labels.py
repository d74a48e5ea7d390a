"""Labels travel with a column, and rules match by them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from sklearn.linear_model import Ridge

import dpsjax
from evaluation import (
    Context,
    Cost,
    Evidence,
    Experiment,
    Expression,
    InputError,
    Method,
    Roster,
    Rule,
    best_tree,
    declare,
    read_table,
    recommend,
)
from reduced_form import (
    ForestEffects,
    RegressorEffects,
    StratumEffects,
    balance_table,
    double_selection,
)
from tests.commands import invoke, results

LABELS = {
    "sex": {1: "Male", 2: "Female"},
    "race": dict(enumerate(["White", "Black", "Asian", "Hispanic", "Native", "Other"], 1)),
    "poor": {1: "Yes", 2: "No"},
    "rural": {0: "Town", 1: "Village"},
}
COVARIATES = [*LABELS, "age"]
ROLES = {"outcome": "y", "treatment": "treated", "id": "id"}


def people(seed, count=900):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({name: generator.choice(list(x), count) for name, x in LABELS.items()})
    frame["id"], frame["age"] = np.arange(count) + 10001.0, generator.integers(6, 12, count)
    frame["treated"] = generator.integers(0, 2, count)
    gain = (frame.sex == 2) + (frame.race == 3) + (frame.poor == 1) + frame.rural * 1.0 - 1.4
    return frame.assign(y=gain * frame.treated + generator.normal(size=count) / 2)


def saved(frame, way, folder, name="target"):
    """The same people in a file: as they are, with other codes, as words, or as bare codes."""
    labels, path = LABELS, folder / f"{name} {way}.{'csv' if way in ('words', 'bare') else 'sav'}"
    if way == "recoded":
        flip = {x: dict(zip(y, reversed(y), strict=True)) for x, y in LABELS.items()}
        frame = frame.assign(**{x: frame[x].map(y) for x, y in flip.items()})
        labels = {x: {flip[x][k]: v.upper() for k, v in y.items()} for x, y in LABELS.items()}
    if way == "words":
        frame = frame.assign(**{x: frame[x].map(y) for x, y in LABELS.items()})
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        pyreadstat.write_sav(frame, str(path), variable_value_labels=labels)
    return path


class OwnMethod(Method):
    """It reads the references' codes for itself."""

    def fit(self, evidence, cost):
        rows = evidence.references[0].frame
        self.means = rows[rows.treated == 1].groupby("sex").y.mean()
        return self

    def predict(self, rows):
        return pd.DataFrame({"gain": rows.sex.map(self.means)})


def methods():
    return {
        "strata": StratumEffects(["sex", "poor", "rural"]),
        "forest": ForestEffects(COVARIATES, n_estimators=40),
        "ridge": RegressorEffects(Ridge(), COVARIATES),
        "own": OwnMethod(),
        "expert": Rule.where("poor == 'yes' and age > 7"),
    }


def advised(folder, reference, target, **options):
    references = [
        Experiment(read_table(saved(people(at + 1), way, folder, f"reference {at}")), **ROLES)
        for at, way in enumerate(reference)
    ]
    rows = read_table(saved(people(0), target, folder))
    given = {"reference": references, "target": Experiment(rows, **ROLES), "holdout": 0.5}
    return recommend(methods() | options.pop("more", {}), **given, **options), rows


def test_rules_treat_the_same_people_however_a_list_is_coded(tmp_path):
    more = {"codes": Rule.where("sex == 2"), "function": Rule.function(lambda x: x.race == 3)}
    options = {"trees": {"ridge": COVARIATES}, "cost": Cost.per_person("sex", {1: 0, 2: 0.3})}
    found, rows = advised(tmp_path, ["labelled"], "labelled", more=more, **options)
    for way in "recoded", "words", "bare":
        other = read_table(saved(people(0), way, tmp_path))
        np.testing.assert_array_equal(found.cost(other, 1), 0.3 * (rows.sex == 2))
        for name, rule in found.rules.items():
            assert 0.1 < found.advice[name].treat.mean() < 0.9
            np.testing.assert_array_equal(rule(other), found.advice[name].treat, f"{name} {way}")


@pytest.mark.parametrize("ways", [(["bare"], "labelled"), (["labelled"], "bare")])
def test_labels_that_one_table_has_reach_every_rule(tmp_path, ways):
    found, _ = advised(tmp_path, *ways, trees={"ridge": COVARIATES})
    for way in "recoded", "words":
        other = read_table(saved(people(0), way, tmp_path))
        for name, rule in found.rules.items():
            np.testing.assert_array_equal(rule(other), found.advice[name].treat, f"{name} {way}")


def test_an_experts_words_match_in_any_case():
    rows = people(0).assign(place=lambda x: np.where(x.rural, "South", "North"))
    rules = {"south": Rule.where("place == 'South'")}
    rule = recommend(rules, target=Experiment(rows, **ROLES)).rules["south"]
    mixed = rows.assign(place=rows.place.mask(rows.age > 8, rows.place.str.upper()))
    np.testing.assert_array_equal(rule(mixed), rows.rural)


def test_with_no_ids_renumbered_rows_cannot_slip_past_the_firewall():
    roles, rows = {"outcome": "y", "treatment": "treated"}, people(0).drop(columns="id")
    found = recommend({"old": Rule.where("age > 8")}, target=Experiment(rows, **roles), holdout=0.5)
    same, kept = (found.evaluate(Experiment(x, **roles)) for x in (rows, rows.sort_values("age")))
    assert kept.welfare["old"] == pytest.approx(same.welfare["old"])
    with pytest.raises(InputError, match="give both tables an `id`"):
        found.evaluate(Experiment(rows.sort_values("age", ignore_index=True), **roles))


def test_no_pick_depends_on_the_targets_codes(tmp_path):
    first, *others = (
        advised(tmp_path, ["labelled"], way)[0] for way in ("labelled", "recoded", "words")
    )
    for other in others:
        for name, advice in first.advice.items():
            np.testing.assert_array_equal(other.advice[name].treat, advice.treat, name)


@pytest.mark.parametrize("ways", [("labelled", "recoded"), ("words", "labelled")])
def test_references_are_pooled_by_label(tmp_path, ways):
    plain, mixed = (advised(tmp_path, x, "labelled")[0] for x in (["labelled"] * 2, ways))
    for name in "strata", "ridge":
        gains = (x.advice[name].predictions.gain for x in (plain, mixed))
        np.testing.assert_allclose(*gains, atol=1e-9)


def test_a_method_used_by_hand_matches_by_label(tmp_path):
    files = {x: read_table(saved(people(1), x, tmp_path)) for x in ("labelled", "recoded", "words")}
    for learned in "labelled", "words":
        for method in list(methods().values())[:3]:
            method.fit(Evidence([Experiment(files[learned], **ROLES)]), Cost())
            first, *others = (method.predict(rows).gain for rows in files.values())
            np.testing.assert_array_equal(others, [first] * 2)


def test_columns_that_cannot_be_matched_are_refused(tmp_path):
    found, rows = advised(tmp_path, ["labelled"], "labelled")
    spanish = declare(rows, labels={"sex": {1: "Mujer", 2: "Hombre"}})
    for name in "strata", "forest":
        for other in spanish, people(0).assign(sex=lambda x: x.sex - 1):
            with pytest.raises(InputError, match=r"'sex' holds .* Female, Male .* `labels`"):
                found.rules[name](other)
    unlabelled = StratumEffects("sex").fit(Evidence([Experiment(people(1), **ROLES)]), Cost())
    assert unlabelled.predict(rows).gain.notna().all()
    with pytest.raises(InputError, match="'sex' holds Female, Male here, and was 1, 2"):
        unlabelled.predict(read_table(saved(people(0), "words", tmp_path)))


def test_frozen_rules_and_reports_keep_the_labels(tmp_path):
    reference, target = (saved(people(at), "labelled", tmp_path, at).name for at in (1, 0))
    (tmp_path / "study.toml").write_text(f"""
        columns = {{ outcome = "y", treatment = "treated", id = "id" }}
        reference = {{ path = "{reference}", rename = {{ sex = "gender" }} }}
        target = {{ path = "{target}", rename = {{ sex = "gender" }} }}
        cost = {{ by = "gender", per_person = {{ Male = 0, Female = 0.1 }} }}
        [methods]
        cells = {{ kind = "strata", by = ["gender", "poor", "rural"], tree = ["gender", "rural"] }}
        forest = {{ kind = "forest", covariates = ["gender", "race", "rural"], trees = 40 }}
        ridge = {{ kind = "regressor", regressor = "Ridge", covariates = ["gender", "poor"] }}
        both = {{ kind = "average", of = ["cells", "ridge"] }}
        expert = {{ kind = "expert", treat = "gender == 2" }}
        """)
    found = dpsjax.run_study(tmp_path / "study.toml", tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "race=Asian" in page and "poor = Yes" in page
    assert "Is rural Town?" in str(found.recommendation.rules["cells:tree"])
    assert "\n10001," in (tmp_path / "out" / "rules" / "cells.csv").read_text()
    frozen = dpsjax.load_rules(tmp_path / "out")
    for way in "labelled", "recoded", "words", "bare":
        rows = renamed_sex(read_table(saved(people(0), way, tmp_path)))
        for name, advice in found.recommendation.advice.items():
            np.testing.assert_array_equal(frozen.rules[name](rows), advice.treat, f"{name} {way}")


def renamed_sex(rows):
    labels = rows.attrs["codebook"].get("sex")
    rows = rows.rename(columns={"sex": "gender"})
    return declare(rows, labels={"gender": labels.words}) if labels else rows


def test_labelled_codes_are_categories_and_bare_ones_can_be(tmp_path):
    frame, roles = people(1), {"outcome": "y", "treatment": "treated"}
    labelled = read_table(saved(frame, "labelled", tmp_path))
    terms = balance_table(labelled, **roles, controls=["race", "rural"]).control
    assert set(terms) == {"rural", *(f"race={x}" for x in LABELS["race"].values())}
    truth = double_selection(frame.astype({"race": "category"}), **roles, always="race").estimate
    as_number = double_selection(frame, **roles, always="race").estimate
    assert abs(truth - as_number) > 1e-4
    for way, options, expected in (
        ("labelled", [], truth),
        ("labelled", ["--numbers", "race"], as_number),
        ("bare", ["--categories", "race"], truth),
    ):
        arguments = ["--outcome", "y", "--treatment", "treated", "--always", "race", *options]
        invoke("effect", saved(frame, way, tmp_path), *arguments, "--out", tmp_path / "out")
        assert results(tmp_path / "out")["estimate"] == pytest.approx(expected)


def test_a_scale_with_labelled_ends_stays_a_number():
    frame = declare(people(1), labels={"age": {6: "youngest", 11: "11 or older"}})
    assert balance_table(frame, treatment="treated", controls="age").control.tolist() == ["age"]


def test_labels_are_dropped_with_the_codes_that_they_named():
    frame = declare(people(1), labels=LABELS)
    assert "Female" in str(best_tree(frame, frame.sex - 1.5, ["sex"]))
    frame["sex"] -= 1
    assert "at most 0" in str(best_tree(frame, frame.sex - 0.5, ["sex"]))


def test_expressions_believe_labels():
    frame = read_table(Path(__file__).parent / "files" / "no_yes_labels.dta")
    for where in "eligible == 'yes'", "eligible == 2", "eligible", "eligible == True":
        assert Expression(where).on_table(frame).tolist() == (frame.eligible == 2).tolist()
    assert Expression("not eligible").on_table(frame).sum() == 50
    with pytest.raises(InputError, match="no labels to say which is 'yes'"):
        Expression("poor == 'yes'").on_table(people(1))


def test_a_label_of_two_codes_and_labels_on_text(tmp_path):
    frame = pd.DataFrame({"job": [1, 2, 3, 2], "sex": list("MFFM")})
    labels = {"job": {1: "Other", 2: "Farm", 3: "Other"}, "sex": {"M": "Male", "F": "Female"}}
    pyreadstat.write_sav(frame, str(tmp_path / "t.sav"), variable_value_labels=labels)
    found = read_table(tmp_path / "t.sav")
    assert Expression("job == 'Other'").on_table(found).tolist() == [1, 0, 1, 0]
    for where in "sex == 'Female'", "sex == 'F'":
        assert Expression(where).on_table(found).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("words", [("Yes", "No"), ("Sí", "No"), ("1. Oui", "2. Non")])
def test_yes_is_one_in_an_outcome_or_a_treatment(words):
    frame = people(1).assign(passed=lambda x: (x.y > 0) * 1)
    truth = double_selection(frame, outcome="passed", treatment="treated").estimate
    coded = frame.assign(passed=2 - frame.passed, treated=2 - frame.treated)
    coded = declare(coded, labels={x: dict(enumerate(words, 1)) for x in ("passed", "treated")})
    assert double_selection(coded, outcome="passed", treatment="treated").estimate == truth


def test_an_outcome_whose_codes_may_mislead_is_refused():
    frame, roles = people(1), {"outcome": "sex", "treatment": "treated"}
    plain = double_selection(frame, **roles).estimate
    for words, message, factor in (
        (("Works", "Idle"), "which is the success", 1),
        (("5", "20"), "other numbers", 15),
    ):
        labels = {"sex": dict(enumerate(words, 1))}
        with pytest.raises(InputError, match=message):
            double_selection(declare(frame, labels=labels), **roles)
        found = double_selection(declare(frame, labels=labels, numbers=["sex"]), **roles)
        assert found.estimate == pytest.approx(factor * plain)


def test_a_number_that_is_both_a_code_and_a_label_is_refused():
    frame = declare(people(1), labels={"sex": {1: "0", 2: "1"}})
    with pytest.raises(InputError, match="other numbers than the codes"):
        Expression("sex == 1").on_table(frame)
    assert Expression("sex == '1'").on_table(frame).tolist() == (frame.sex == 2).tolist()


def test_a_roster_is_matched_by_label():
    members = pd.DataFrame({"home": [1, 1], "age": [9, 40], "male": [0, 1], "earnings": [0, 50]})
    child = declare(members[:1], labels={"male": {0: "Female", 1: "Male"}})
    flipped = declare(members.assign(male=[1, 0]), labels={"male": {0: "Male", 1: "Female"}})
    plain, matched = (
        Context(child, roster=Roster(x, household="home")).frame for x in (members, flipped)
    )
    assert matched["roster others"].tolist() == plain["roster others"].tolist() == [((40, 1, ""),)]


def test_labels_survive_parquet(tmp_path):
    read_table(saved(people(1), "labelled", tmp_path)).to_parquet(tmp_path / "t.parquet")
    found = Expression("sex == 'Female'").on_table(read_table(tmp_path / "t.parquet"))
    assert found.tolist() == (people(1).sex == 2).tolist()


def test_names_are_never_controls_nor_covariates(tmp_path):
    for count, repeats in (600, 1), (60, 1), (60, 2):
        frame = people(1, count).assign(name=[f"Person {x // repeats}x" for x in range(count)])
        frame.to_csv(tmp_path / "t.csv", index=False)
        options = "--outcome", "y", "--treatment", "treated", "--controls", "*"
        assert (
            invoke("effect", tmp_path / "t.csv", *options, "--out", tmp_path / "out").returncode
            == 0
        )
        assert not any(b"Person " in x.read_bytes() for x in (tmp_path / "out").rglob("*.*"))
    frame = people(1).assign(name=lambda x: "Person " + x.id.astype(str))
    for method in StratumEffects("name"), ForestEffects(["name"]):
        with pytest.raises(InputError, match="'name' holds text that is nearly unique"):
            method.fit(Evidence([Experiment(frame, **ROLES)]), Cost())


def test_star_by_labels(tmp_path):
    path = Path(os.environ.get("DPSJAX_DATA", "none")) / "star" / "kindergarten.sav"
    if not path.exists():
        pytest.skip("DPSJAX_DATA does not name a folder with the STAR data")
    pupils = read_table(path)
    roles = {"outcome": "gktmathss", "treatment": "gkclasstype", "control_arm": 2}
    effect = double_selection(pupils, **roles)
    assert list(effect.table.index) == [
        "gkclasstype=SMALL CLASS",
        "gkclasstype=REGULAR + AIDE CLASS",
    ]
    words = pyreadstat.read_sav(str(path), apply_value_formats=True)[0]
    words.to_csv(tmp_path / "words.csv", index=False)
    evidence = Evidence([Experiment(pupils[pupils.gkclasstype < 3], **roles)])
    by = ["gender", "race", "gkfreelunch"]
    for method in StratumEffects(by), ForestEffects(by, n_estimators=100):
        rule = Rule.from_method(method.fit(evidence, Cost.per_person(5)))
        assert 0.2 < rule(pupils).mean() < 0.95
        np.testing.assert_array_equal(rule(read_table(tmp_path / "words.csv")), rule(pupils))
