"""On the real data, where DPSJAX_DATA names it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import progresa
from dpsjax.report.schooling import fit_report

pytestmark = pytest.mark.usefixtures("progresa_data")


def test_likelihood_and_gradient_agree_with_plain_jax(tmp_path):
    from benchmarks import plain_jax

    problem, generator = progresa.problem(tmp_path), np.random.default_rng(0)
    for _ in range(3):
        params = {
            name: start + generator.normal() * (0.002 if name == "wage" else 0.5)
            for name, start in plain_jax.START.items()
        }
        with jax.enable_x64():
            expected, slopes = plain_jax.loglik_and_gradient(
                params, *plain_jax.arrays(problem.frame)
            )
        value, gradient = problem.loglik_and_gradient(params)
        assert_allclose(value, expected, rtol=1e-9)
        assert_allclose(list(gradient.values()), [slopes[name] for name in gradient], rtol=1e-7)


def test_the_documented_maximum_is_found_and_the_report_is_frank(tmp_path):
    """The figures are those of seeds 1 to 5, from benchmarks.stability."""
    fit = progresa.problem(tmp_path).fit(seed=2)
    assert fit.converged
    assert abs(fit.loglik + 6651.391) < 0.05
    assert abs(fit.mean_effect - 0.02056) < 0.001
    report = fit_report(fit, simulated=False)
    lower, upper = fit.average_effect().conf_int
    assert lower < 0.0184 and upper > 0.0304  # a rival maximum, and three times the prior's scale
    assert_allclose(
        [report.results[f"mean_effect_{x}"] for x in ("lower", "upper")], [lower, upper]
    )
    effects = report.parts[0].frame.set_index("source")["effect"]
    assert_allclose(effects["Experiment, difference in means"], 0.03978825, atol=1e-8)
    assert any("misspecified" in warning for warning in report.warnings)
