import inspect
import re
import subprocess
import sys
import tomllib

import pytest

import dpsjax
import evaluation
import reduced_form
from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.studies import kinds, schema
from evaluation import Cost, Evidence
from tests.manual import ROOT, run_samples, text_of

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_model_tutorial_recovers_its_truth():
    found = run_samples("docs/models.md", **run_samples("docs/tutorial-model.md"))
    fit = found["fit"]
    for name, value in found["truth"].items():
        assert fit.params[name] == pytest.approx(value, abs=3.3 * fit.std_errors[name])
        assert abs(float(found["gradient"][name])) < 1e-3
    assert (found["cheaper"] - found["today"]).totals.at["work", "value"] > 0
    assert not found["recovery"].failures


@pytest.mark.slow
def test_the_samples_of_panels_find_the_hidden_state():
    found = run_samples("docs/panels.md", **run_samples("docs/tutorial-model.md"))
    fit = found["health_fit"]
    for name, value in found["values"].items():
        assert fit.params[name] == pytest.approx(value, abs=3.3 * fit.std_errors[name])


def test_the_samples_of_a_solution_and_a_first_stage():
    found = run_samples("docs/solutions.md")
    fit = found["fit"]
    assert fit.model.tables["rate"] == pytest.approx(0.6, abs=0.02)
    assert fit.params["price"] == pytest.approx(4, abs=3.3 * fit.std_errors["price"])
    assert (found["subsidy"] - found["today"]).totals.at["replace", "value"] > 0
    assert found["total"] > 0


def test_the_study_tutorial_finds_the_children_at_risk():
    verdict = run_samples("docs/tutorial-study.md")["verdict"]
    tree = verdict["methods"]["forest:tree"]
    at_risk, gain = 5 / 11 * 5 / 8, 0.4 - 0.15 * 0.8
    assert tree["share_treated"] == pytest.approx(at_risk, abs=0.02)
    assert tree["welfare"] == pytest.approx(at_risk * gain, abs=3 * tree["std_error"])
    assert "forest:tree" in verdict["confidence_set"] and "by_age" not in verdict["confidence_set"]
    for page in ("docs/contrasts.md", "docs/reduced-form.md"):
        run_samples(page, kinds=["sh"])


def test_the_schooling_sample_converges():
    assert run_samples("docs/schooling.md")["fit"].converged


def test_the_study_sample_finds_the_best_rule_without_jax():
    script = "import sys; from tests.manual import *; run_samples('docs/studies.md'); "
    script += "sys.exit('jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip().endswith("at 95%: cells")


def test_the_other_samples_find_their_truth():
    found = run_samples("docs/contrasts.md", kinds=["python"])
    assert found["result"].estimate == pytest.approx(
        0.6 * 0.87 / 11, abs=3 * found["result"].std_error
    )
    method = run_samples("docs/methods.md")["MeanEffect"]().fit(
        Evidence([found["experiment"]]), Cost()
    )
    means = found["frame"].groupby("treated").enrolled.mean()
    assert method.predict(found["frame"]).gain.iloc[0] == pytest.approx(means[1] - means[0])
    grown = run_samples("docs/forests.md")
    assert grown["forest"].score(grown["rows"], grown["mean"]) > 0.8
    effect = run_samples("docs/reduced-form.md", kinds=["python"])["effect"]
    assert effect.selected == ["b_3"] and effect.conf_int[0] < 0.5 < effect.conf_int[1]


def test_the_sample_of_labels():
    assert run_samples("docs/labels.md")["girls"].tolist() == [0, 1, 1]


def test_the_sample_of_a_data_table_is_valid():
    (sample,) = re.findall(r"```toml\n(.*?)```", text_of("docs/files.md"), re.S)
    assert schema.DataSettings(**tomllib.loads(sample)["data"]).rename == {"sc": "enrolled"}


@pytest.mark.parametrize("package", [dpsjax, evaluation, reduced_form])
def test_the_api_page_has_every_name_and_its_real_arguments(package):
    for name in package.__all__:
        listed = re.search(rf"`{name}(?:\((.*?)\))?`", text_of("docs/api.md"))
        assert listed, name
        for argument in re.findall(r"\w+", listed[1] or ""):
            assert argument in inspect.signature(getattr(package, name)).parameters, name


def test_every_key_of_a_study_file_is_in_the_manual():
    quoted = re.findall(r"`([^`\n]+)`", "".join(map(text_of, PAGES)))
    words = set(re.findall(r"\w+", " ".join(quoted)))
    tables = [*vars(schema).values(), *kinds.KINDS.values(), SchoolingSettings]
    keys = {key for table in tables for key in getattr(table, "model_fields", ())}
    assert len(keys) > 80 and not keys - words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
        headings = re.findall(r"^#+ (.*)", text_of(page.parent / (path or page.name)), re.M)
        slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert not anchor or anchor in slugs, (path, anchor)
