import re
import subprocess
import sys
from pathlib import Path

import pytest

from evaluation import Cost, Evidence


def run_samples(page, **given):
    namespace = dict(given)
    for sample in re.findall(r"```python\n(.*?)```", Path(page).read_text(encoding="utf-8"), re.S):
        exec(sample, namespace)
    return namespace


def test_the_tutorial_recovers_its_truth():
    found = run_samples("docs/models.md")
    fit = found["fit"]
    for name, value in found["truth"].items():
        assert fit.params[name] == pytest.approx(value, abs=3.3 * fit.std_errors[name])
        assert abs(float(found["gradient"][name])) < 1e-3
    cheaper = run_samples("docs/results.md", fit=fit)["cheaper"]
    assert (cheaper - fit.counterfactual()).totals.at["work", "value"] > 0


def test_the_schooling_sample_converges():
    assert run_samples("docs/schooling.md")["fit"].converged


def test_the_study_sample_finds_the_best_rule_without_jax():
    script = "from tests.test_docs import *; run_samples('docs/studies.md'); "
    script += "sys.exit('jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip().endswith("at 95%: cells")


def test_the_other_samples_find_their_truth():
    found = run_samples("docs/contrasts.md")
    assert found["result"].estimate == pytest.approx(
        0.6 * 0.87 / 11, abs=3 * found["result"].std_error
    )
    method = run_samples("docs/methods.md")["MeanEffect"]().fit(
        Evidence([found["experiment"]]), Cost()
    )
    means = found["frame"].groupby("treated").enrolled.mean()
    assert method.predict(found["frame"]).gain.iloc[0] == pytest.approx(means[1] - means[0])
    effect = run_samples("docs/reduced-form.md")["effect"]
    assert effect.selected == ["b_3"] and effect.conf_int[0] < 0.5 < effect.conf_int[1]
