import re
from pathlib import Path

import pytest


def run_samples(page):
    namespace = {}
    for sample in re.findall(r"```python\n(.*?)```", Path(page).read_text(encoding="utf-8"), re.S):
        exec(sample, namespace)
    return namespace


def test_the_tutorial_recovers_its_truth():
    found = run_samples("docs/models.md")
    fit = found["fit"]
    for name, value in found["truth"].items():
        assert fit.params[name] == pytest.approx(value, abs=3.3 * fit.std_errors[name])
        assert abs(float(found["gradient"][name])) < 1e-3


def test_the_schooling_sample_converges():
    assert run_samples("docs/schooling.md")["fit"].converged
