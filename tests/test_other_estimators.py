"""Hotz and Miller's estimator and minimum distance, on workers simulated in plain NumPy."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks import hotz_miller
from benchmarks.moments import CASES, PERIODS, rates
from dpsjax import InputError

pytestmark = pytest.mark.slow


def problem_of(case):
    return hotz_miller.problem_of(case, np.random.default_rng(0))


@pytest.mark.parametrize("case", ["first_5_periods", "states_never_seen"])
def test_hotz_miller_is_refused_where_the_future_is_not_seen(case):
    problem = problem_of(case)
    with pytest.raises(InputError, match=r'own probabilities, .* Use estimator="npl"'):
        problem.fit(estimator="hotz_miller")
    nested, started = problem.fit(estimator="npl"), problem.fit(start_from="hotz_miller")
    assert nested.converged and started.converged
    assert_allclose(nested.theta, started.theta, atol=1e-3)


def test_hotz_miller_works_where_the_data_support_it():
    problem = problem_of("full")
    two_step, nested = (problem.fit(estimator=x).table() for x in ("hotz_miller", "npl"))
    assert ((two_step.estimate - nested.estimate).abs() / nested.std_error).between(1e-4, 0.5).all()
    assert_allclose(two_step.std_error, nested.std_error, rtol=0.05)


def simulated_moments(case):
    """Of 40,000 people, and their covariance from each person's own values."""
    panel = case.panel(np.arange(40_000.0) % 5, np.random.default_rng(1))
    wide = panel.pivot(index="id", columns="period")
    values = pd.concat([wide.choice, wide.experience.iloc[:, 1:] ** 2], axis=1).to_numpy(float)
    moments = pd.DataFrame(
        {
            "moment": ["choice == 'work'"] * PERIODS + ["experience ** 2"] * (PERIODS - 1),
            "among": [f"period == {x}" for x in [*range(PERIODS), *range(1, PERIODS)]],
            "value": values.mean(axis=0),
        }
    )
    covariance = np.cov(values.T) / len(values)
    return moments.assign(std_error=np.sqrt(np.diag(covariance))), covariance, wide


def response_of(case, moments):
    """How the estimates move with each moment, by refitting."""
    fit = case.match(moments)
    free = [name for name, error in fit.std_errors.items() if error]
    steps = np.diag(moments.std_error) / 2
    moved = [case.match(moments.assign(value=moments.value + x)).params for x in steps]
    return free, (pd.DataFrame(moved)[free] - pd.Series(fit.params)[free]).T / np.diag(steps)


@pytest.mark.parametrize("name", ["types", "no_horizon"])
def test_errors_of_moments_follow_from_the_people_who_gave_them(name):
    case = CASES[name]
    moments, covariance, _ = simulated_moments(case)
    free, response = response_of(case, moments)
    default = case.match(moments)
    assert not [each for each in default.warnings if "moments" in each]
    same_period = moments.among.to_numpy()[:, None] == moments.among.to_numpy()
    kinds = {"panel": 1, "cross_sections": same_period, "independent": np.eye(len(moments))}
    for samples, kept in kinds.items():
        right = (response @ (covariance * kept) @ response.T).to_numpy()
        wider = default.covariance.loc[free, free].to_numpy()
        assert np.linalg.eigvals(np.linalg.solve(right, wider)).real.min() > 0.9
        told = case.match(moments, samples=samples).covariance.loc[free, free]
        assert_allclose(np.diag(told), np.diag(right), rtol=0.08)


def test_errors_that_count_periods_as_people_are_widened():
    case = CASES["types"]
    moments, _, wide = simulated_moments(case)
    works = wide.choice.to_numpy(float)
    pooled = pd.DataFrame({"moment": ["choice == 'work'"], "among": "", "value": works.mean()})
    clustered = works.mean(axis=1).std() / np.sqrt(len(works))
    fits = []
    for error in clustered, works.std() / np.sqrt(works.size):
        both = pd.concat([moments[-1:], pooled.assign(std_error=error)], ignore_index=True)
        fits.append(case.match(both, samples="panel"))
    assert_allclose(*(x.table().std_error for x in fits), rtol=0.03)
    assert ["pool a person's periods" in " ".join(x.warnings) for x in fits] == [False, True]


def test_intervals_cover_and_the_test_has_its_size_on_one_panel():
    found = rates(CASES["share_alone"], "panel", [None, "panel"], draws=60)
    assert (found["share[2:const]"] > 0.86).all()
    assert (found["5%"] < 0.14).all()


def test_the_p_value_is_that_of_correlated_misses():
    from dpsjax.estimators.moment_errors import p_value

    generator, noise = np.random.default_rng(0), 0.8 ** np.abs(np.subtract.outer(*[range(9)] * 2))
    jacobian = generator.normal(size=(9, 2))
    misses = generator.multivariate_normal(np.zeros(9), noise, 100_000).T
    distances = np.linalg.lstsq(jacobian, misses, rcond=None)[1]
    for size in 0.05, 0.01:
        found = p_value(np.quantile(distances, 1 - size), jacobian, noise)
        assert found == pytest.approx(size, rel=0.15)


def test_a_wrong_account_of_the_samples_is_refused():
    case, moments = CASES["types"], pd.DataFrame()
    with pytest.raises(InputError, match="one of panel, cross_sections, independent"):
        case.match(moments, samples="one")
    with pytest.raises(InputError, match="Drop `samples`"):
        case.match(moments, samples="panel", covariance=np.eye(2))


def test_remembered_jacobians_cannot_be_edited_and_go_with_their_fit(monkeypatch):
    from dpsjax.estimators import moments as module

    made, kind = [], module.Distance
    monkeypatch.setattr(module, "Distance", lambda *given: made.append(kind(*given)) or made[0])
    fit = CASES["types"].match(simulated_moments(CASES["types"])[0])
    with pytest.raises(ValueError, match="read-only"):
        made[0].jacobian(fit.theta, np.ones(len(fit.theta), bool))[:] = 0
    gc.collect()
    alive = weakref.ref(made.pop())
    assert alive() is None
