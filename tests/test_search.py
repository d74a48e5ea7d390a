"""Each part of the search finds a maximum that the others miss, and each warning is given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from dpsjax import Model, Parameter, Problem, Types
from dpsjax.optimise.criterion import Criterion
from dpsjax.optimise.multistart import Multistart
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.search import FIRST_PASS_PRIOR, Search
from dpsjax.optimise.space import parameter_space
from dpsjax.optimise.type_labels import TypeLabels
from dpsjax.runtime.workers import Workers
from tests import logit

pytestmark = pytest.mark.slow

FRAME = logit.people()
UNIT = dict.fromkeys("abc", Parameter(scale=1))
TYPED = {"parameters": UNIT | {"a": Parameter([-1, 1], scale=1, by_type=True)}, "types": Types(2)}


class Landscape(Criterion):
    """A given function of the parameters, with derivatives by a complex step."""

    curvature = sensitivity = None
    weights, share_terms = np.ones(1), np.ones((1, 1))

    def __init__(self, model, height):
        self.model, self._height = model, height

    def value_and_scores(self, theta, free):
        slopes = [self._height(theta + 1e-20j * x).imag * 1e20 for x in np.eye(len(theta))[free]]
        return float(self._height(theta)), np.array([slopes])

    def outer_product(self, theta, directions):
        return directions @ directions.T


def hill(theta, top, width):
    return np.exp(-((theta - np.array(top)) ** 2).sum() / width**2 / 2)


def searched(model, height, starts=None, prior=None):
    criterion = Landscape(model, height)
    space = parameter_space(criterion, {}, {}, {}, prior)
    search = Search(Multistart("newton", Workers(), None, None), TypeLabels(model, space), 0)
    return [each.at.point for each in search.run(Objective(criterion, space), starts)]


def test_exchanging_types_finds_a_narrow_maximum():
    def height(theta):  # of a[1], a[2], b, c and the share, whichever way the types are labelled
        both = theta, theta[[1, 0, 2, 3, 4]] * [1, 1, 1, 1, -1]
        wide = np.log(sum(hill(x, [-2, 2, 0, 0, 4], 1) for x in both) + 1e-300)
        return wide + 60 * sum(hill(x, [-2, 2, 0, 0, -4], 0.1) for x in both)

    best = searched(logit.model(**TYPED), height, starts=28, prior=1000)[0]
    assert_allclose(best, [-2, 2, 0, 0, -4], atol=0.05)


@pytest.mark.parametrize("types", [True, False])
def test_a_mixture_with_no_prior_does_not_just_run_off(types, monkeypatch):
    monkeypatch.setattr(Model, "mixture", True)  # as with hidden states, even if it has one type
    model = logit.model(**TYPED) if types else logit.model(parameters=UNIT)
    top = np.zeros(len(model.parameter_names))
    b = model.parameter_names.index("b")
    top[b] = brentq(lambda x: 200 / np.cosh(x / 5) ** 2 - x / FIRST_PASS_PRIOR**2, 0, 50)

    def height(theta):
        rest = (np.delete(theta, b) ** 2).sum()
        return 1000 * np.tanh(theta[b] / 5) - rest + 50 * hill(theta, top, 0.02)

    assert_allclose(searched(model, height, starts=3)[0], top, atol=0.01)


def test_a_rival_between_two_maxima_is_listed():
    tops = np.array([[3, 0, 2], [0, 0, 2], [-3, 0, 2]])

    def height(theta):
        wide = np.log(np.e * hill(theta, tops[0], 0.5) + hill(theta, tops[2], 0.5) + 1e-300)
        return wide + 17.2 * hill(theta, tops[1], 0.02)

    model = logit.model(parameters=UNIT | {"a": Parameter(-0.2, scale=1)})
    assert_allclose(searched(model, height), tops, atol=0.05)


def squared(**b):
    """Its slope is the square of `b`, so there is a maximum at either sign."""
    model = logit.model(
        utility=lambda s, p: logit.utility(s, {"a": p["a"], "b": p["b"] ** 2, "c": p["c"]}),
        parameters=UNIT | {"b": Parameter(scale=1, **b)},
    )
    return Problem(model, FRAME, choice="y")


def test_of_equal_maxima_the_one_nearest_the_start_is_reported():
    problem, root = squared(), np.sqrt(logit.textbook(FRAME)[0][1])
    for seed, start in enumerate([0.05, -0.05] * 3):
        fit = problem.fit(start={"b": start}, seed=seed, starts=6)
        assert_allclose(fit.params["b"], np.sign(start) * root, rtol=1e-5)


def warns(fit, words):
    return any(words in each for each in fit.warnings)


def test_a_close_rival_and_a_lone_best_start_are_warned_of():
    problem = squared(start=0.05, prior_mean=0.5)
    close, distant = problem.fit(prior=1, starts=8), problem.fit(prior=0.3, starts=8)
    assert len(close.optima) == len(distant.optima) == 2
    gap = close.optima[0].objective - close.optima[1].objective
    assert warns(close, f"Another maximum is only {gap:.2g} lower")
    assert not warns(distant, "Another maximum") and not warns(close, "Only one start")
    pairs = (problem.fit(prior=1, starts=2, seed=seed) for seed in range(20))
    assert warns(next(x for x in pairs if len(x.optima) == 2), "Only one start reached the best")


def test_one_start_is_warned_of_only_in_a_mixture():
    mixture = Problem(logit.model(**TYPED), FRAME, choice="y", prior=1)
    assert warns(mixture.fit(starts=1), "There was one start")
    assert not warns(mixture.fit(starts=2), "There was one start")
    assert not squared(start=1).fit(starts=1).warnings


@pytest.mark.parametrize("design", [{"cluster": "group"}, {"weights": "weight"}, {}])
def test_errors_that_ignore_clusters_or_weights_are_warned_of(design):
    problem = Problem(logit.model(parameters=UNIT), FRAME, choice="y", starts=1, **design)
    for errors in "hessian", "outer_product", "sandwich":
        found = warns(problem.fit(errors=errors), "no allowance for clusters or sampling weights")
        assert found == (bool(design) and errors != "sandwich")


def test_a_parameter_is_set_by_the_prior_if_that_outweighs_the_data():
    information = logit.textbook(FRAME)[1]
    error = np.sqrt(np.linalg.inv(information)[2, 2])
    for scale, flags in (0.7 * error, {"c": "set by the prior"}), (1.4 * error, {}):
        model = logit.model(parameters=UNIT | {"c": Parameter(scale=scale)})
        fit = Problem(model, FRAME, choice="y").fit(prior=1, starts=1)
        assert fit.flags == flags
        assert warns(fit, "Set more by the prior than by the data: c") == bool(flags)
