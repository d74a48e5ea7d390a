import numpy as np
import pytest
from numpy.testing import assert_allclose

import dpsjax
from tests import logit

TRUTH = {"a": 0.3, "b": 0.8, "c": -0.5}


def sample(number):
    return dpsjax.simulate(logit.model(), TRUTH, logit.people(), seed=number, choice="y")


def fit_of(number):
    if number == 3:
        raise dpsjax.InputError("unlucky")
    return dpsjax.Problem(logit.model(), sample(number), choice="y", errors="hessian").fit(starts=1)


def test_the_table_matches_textbook_logits_and_counts_a_failure_as_a_miss():
    truth = {"b": 0.8, "c": -0.25}  # the second is wrong, so that some intervals miss
    found = dpsjax.monte_carlo(fit_of, truth, range(1, 11))
    assert found.failures == {3: "unlucky"} and "9 of 10" in found.headline()
    fits = [logit.textbook(sample(number)) for number in range(1, 11) if number != 3]
    misses = np.array([x[0][1:] for x in fits]) - list(truth.values())
    errors = np.array([np.sqrt(np.diag(np.linalg.inv(x[1])))[1:] for x in fits])
    covered = (np.abs(misses) <= 1.959964 * errors).sum(axis=0)
    assert 0 < covered[1] < 9
    expected = {
        "bias": misses.mean(axis=0),
        "bias_std_error": misses.std(axis=0, ddof=1) / 3,
        "rmse": np.sqrt((misses**2).mean(axis=0)),
        "mean_std_error": errors.mean(axis=0),
        "coverage": covered / 10,
    }
    assert_allclose(found.table()[list(expected)].T, list(expected.values()), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "truth", "draws", "message"),
    [
        (fit_of, {"bb": 1}, 2, "no 'bb'"),
        (fit_of, {}, 2, "at least one parameter"),
        (fit_of, TRUTH, 1, "two draws"),
        (lambda _: fit_of(3), TRUTH, 2, "Every draw failed. The first: unlucky"),
    ],
)
def test_mistakes_are_named(function, truth, draws, message):
    with pytest.raises(dpsjax.InputError, match=message):
        dpsjax.monte_carlo(function, truth, draws)
