"""Declared sums and orders, and probabilities that stay valid, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import bernoulli

import dpsjax
from dpsjax import Categorical, InputError, Ordered, Parameter, Problem, SumToOne, Types
from tests import logit
from tests.logit import OPTIMIZERS

pytestmark = pytest.mark.slow

NAMES = ["q0", "q1", "q2", "q3"]
FRAME = logit.people()


def steps_model(chances, parameters, **more):
    """One step of 0, 1, ..., which the choice does not affect, so its counts are multinomial."""

    def moves(s, p):
        branches = [(q, {"at": k}) for k, q in enumerate(chances(s, p))]
        return {"no": branches, "yes": branches}

    return dpsjax.Model(
        periods=range(2),
        states={"at": range(4)},
        choices=["no", "yes"],
        discount=0.9,
        moves=moves,
        utility=lambda s, p: {"no": 0.0, "yes": p["a"]},
        parameters={"a": Parameter(), **parameters},
        **more,
    )


def declared(constraints=None, start=0.25):
    return steps_model(
        lambda s, p: [p[name] for name in NAMES],
        dict.fromkeys(NAMES, Parameter(start)),
        constraints=[SumToOne(*NAMES)] if constraints is None else constraints,
    )


def steps(model, counts):
    """`counts` are [first state, next state], or those from state 0."""
    counts = np.atleast_2d(counts)
    pairs = np.indices(counts.shape).reshape(2, -1).T.repeat(counts.ravel(), axis=0)
    row = np.arange(pairs.size)
    frame = pd.DataFrame(
        {"who": row // 2, "period": row % 2, "at": pairs.ravel(), "y": row % 3 % 2}
    )
    return Problem(model, frame, choice="y", person="who", moves="score", errors="hessian")


def multinomial(counts):
    shares = np.divide(counts, sum(counts))
    return shares, (np.diag(shares) - np.outer(shares, shares)) / sum(counts)


def assert_multinomial(fit, counts, names=NAMES):
    shares, covariance = (x[: len(names)] for x in multinomial(counts))
    assert fit.converged
    assert_allclose([fit.params[name] for name in names], shares, atol=1e-6)
    at = [list(fit.params).index(name) for name in names]
    found = fit.estimate.uncertainty.covariance[np.ix_(at, at)]
    assert_allclose(found, covariance[:, : len(names)], rtol=1e-3, atol=1e-10)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("counts", [(50, 30, 15, 5), (0, 70, 0, 30), (0, 0, 100, 0)])
def test_probabilities_are_the_observed_shares(counts, optimizer):
    fit = steps(declared(), counts).fit(optimizer=optimizer)
    assert_multinomial(fit, counts)
    extreme = {name: x / 100 for name, x in zip(NAMES, counts, strict=True) if x in (0, 100)}
    assert fit.flags == dict.fromkeys(extreme, "on a bound") and len(fit.optima) == 1
    assert {name: fit.params[name] for name in extreme} == extreme


def test_a_row_of_probabilities_for_each_state():
    counts = np.array([[40, 10, 0, 0], [5, 20, 20, 5], [0, 0, 0, 30], [1, 0, 9, 40]])
    rows = [[f"at[{i}->{j}]" for j in range(4)] for i in range(4)]
    model = steps_model(
        lambda s, p: list(jnp.array([[p[name] for name in row] for row in rows])[s.at]),
        {name: Parameter(0.25) for row in rows for name in row},
        constraints=[SumToOne(*row) for row in rows],
    )
    fit = steps(model, counts).fit()
    assert len(fit.optima) == 1
    for row, own in zip(rows, counts, strict=True):
        assert_multinomial(fit, own, row)


def test_fixed_values_starts_and_bounds_leave_the_rest_in_proportion():
    problem = steps(declared(), (50, 30, 15, 5))
    assert_multinomial(problem.fit(start={"q0": 0.97}, starts=1), (50, 30, 15, 5))
    shares, covariance = multinomial((30, 15, 5))
    for setting in {"fixed": {"q0": 0.2}}, {"bounds": {"q0": (0, 0.2)}}:
        fit = problem.fit(**setting)
        assert_allclose(fit.theta[1:], [0.2, *0.8 * shares], atol=1e-6)
        assert_allclose(fit.covariance.iloc[2:, 2:], 0.8**2 * covariance, rtol=1e-4)
    fit = problem.fit(fixed={"q0": 0.1, "q1": 0.2, "q2": 0.3})
    assert (fit.params["q3"], fit.flags["q3"]) == (pytest.approx(0.4), "fixed")
    for setting in {"fixed": {"q0": 0.7, "q1": 0.7}}, {"start": dict.fromkeys(NAMES, 0.3)}:
        with pytest.raises(InputError, match="constraints on q0, q1, q2, q3 cannot hold"):
            problem.fit(**setting)


def test_a_prior_pulls_probabilities_toward_equal_shares():
    counts = np.array([50, 30, 15, 5])

    def loss(free):
        q = np.append(free, 1 - free.sum())
        return q @ q / (0.25 * 0.2) ** 2 / 2 - counts @ np.log(q)

    expected = minimize(loss, np.full(3, 0.25), method="Nelder-Mead", tol=1e-10).x
    assert_allclose(steps(declared(), counts).fit(prior=0.2).theta[1:4], expected, atol=1e-6)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("counts", [(40, 60, 0), (40, 59, 1)])
def test_an_undeclared_last_probability_is_never_negative(counts, optimizer):
    model = steps_model(
        lambda s, p: [p["q0"], p["q1"], 1 - p["q0"] - p["q1"]],
        {"q0": Parameter(0.3, 0, 1), "q1": Parameter(0.5, 0, 1)},
    )
    fit = steps(model, counts).fit(optimizer=optimizer)
    assert_multinomial(fit, counts, NAMES[:2])
    assert all(1 - x.params["q0"] - x.params["q1"] >= 0 for x in fit.optima)
    assert any("estimated at zero" in each for each in fit.warnings) == (counts[2] == 0)


def test_an_edge_is_found_whatever_a_covariates_zero():
    def chances(s, p):
        chance = p["q"] + p["slope"] * s.z
        return [chance, 1 - chance]

    model = steps_model(chances, {"q": Parameter(0.5), "slope": Parameter()}, covariates=["z"])
    z = np.arange(200) % 5
    moved = np.random.default_rng(0).random(200) < (4 - z) / 8
    row = np.arange(400)
    frame = pd.DataFrame({"who": row // 2, "period": row % 2, "y": row % 3 % 2})
    frame["at"] = moved.repeat(2) * frame.period
    best = minimize_scalar(
        lambda slope: -bernoulli.logpmf(moved, slope * (4 - z)).sum(), bounds=(0.01, 0.24)
    )
    for zero in 20, 1985:
        shifted = frame.assign(z=z.repeat(2) + zero)
        fit = Problem(model, shifted, choice="y", person="who", moves="score").fit(starts=1)
        assert fit.converged
        assert_allclose(fit.params["slope"], best.x, atol=1e-5)


def test_an_edge_that_curves_gives_the_delta_methods_errors():
    model = steps_model(
        lambda s, p: [jnp.exp(p["q0"]), jnp.exp(p["q1"]), 1 - jnp.exp(p["q0"]) - jnp.exp(p["q1"])],
        dict.fromkeys(NAMES[:2], Parameter(-2)),
    )
    fit, (shares, covariance) = steps(model, (30, 70, 0)).fit(), multinomial((30, 70))
    assert fit.converged
    assert_allclose(fit.theta[1:], np.log(shares), atol=1e-4)
    assert_allclose(fit.covariance.iloc[1:, 1:], covariance / np.outer(shares, shares), rtol=1e-3)


def test_an_outcomes_chance_is_never_negative():
    def grade(s, p):
        return dict.fromkeys(["no", "yes"], Categorical([p["b"], p["c"], 1 - p["b"] - p["c"]]))

    model = logit.model(
        utility=lambda s, p: {"no": 0.0, "yes": p["a"]},
        outcomes={"grade": grade},
        parameters={"a": Parameter(), "b": Parameter(0.3), "c": Parameter(0.3)},
    )
    fit = Problem(model, FRAME.assign(grade=FRAME.z), choice="y", errors="hessian").fit()
    assert_multinomial(fit, np.bincount(FRAME.z.astype(int)), ["b", "c"])


def test_a_deviation_is_not_negative_where_the_outcome_is_unseen():
    model = logit.model(
        utility=lambda s, p: {"no": 0.0, "yes": p["a"]},
        outcomes={"pay": lambda s, p: {"yes": dpsjax.Normal(0.0, p["b"] + p["c"] * s.x)}},
        parameters={"a": Parameter(), "b": Parameter(1), "c": Parameter()},
    )
    pay = np.random.default_rng(0).normal(size=len(FRAME)) * (1.2 - FRAME.x)
    frame = FRAME.assign(pay=pay.where((FRAME.y == 1) & (FRAME.x < 2)))
    fit = Problem(model, frame, choice="y").fit()
    assert fit.converged and 0 <= fit.params["b"] + 2 * fit.params["c"] < 1e-9


def test_probabilities_whose_sum_is_free_are_refused():
    with pytest.raises(InputError, match=r"do not sum to 1 for all values of q0, .*SumToOne"):
        steps(declared(constraints=[]), (50, 30, 15, 5)).fit()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_order_changes_nothing_unless_it_binds(optimizer):
    def fitted(**changes):
        return Problem(logit.model(**changes), FRAME, choice="y").fit(optimizer=optimizer)

    slack = fitted(constraints=[Ordered("c", "a", "b")])
    pd.testing.assert_frame_equal(slack.table(), fitted().table(), atol=1e-6)
    assert not slack.warnings
    tied = fitted(constraints=[Ordered("b", "c")])
    pooled = fitted(
        utility=lambda s, p: logit.utility(s, {"a": p["a"], "b": p["b"], "c": p["b"]}),
        parameters=dict.fromkeys("ab", Parameter()),
    )
    assert tied.converged and "some of b, c are equal" in tied.warnings[0]
    assert_allclose(tied.table().iloc[:, :2], pooled.table().iloc[[0, 1, 1], :2], atol=1e-6)


def test_constraints_on_types():
    """Two kinds of people draw six grades each, and one kind never draws the last."""
    generator, kind = np.random.default_rng(0), (np.arange(300) % 3 == 0).repeat(6)
    grade = np.where(
        kind, generator.choice(2, 1800), generator.choice(3, 1800, p=[0.02, 0.03, 0.95])
    )
    frame = pd.DataFrame(
        {"who": np.arange(1800) // 6, "period": np.arange(1800) % 6, "x": 0, "z": 0}
    )
    frame = frame.assign(grade=grade, y=np.arange(1800) % 2)

    def graded(s, p):
        return dict.fromkeys(["no", "yes"], Categorical([p[name] for name in NAMES[:3]]))

    found = []
    for order in Ordered("q2"), Ordered("q2[2]", "q2[1]"):
        model = logit.model(
            periods=range(6),
            utility=lambda s, p: {"no": 0.0, "yes": p["a"]},
            outcomes={"grade": graded},
            parameters={
                "a": Parameter(),
                **dict.fromkeys(NAMES[:3], Parameter(1 / 3, by_type=True)),
            },
            types=Types(2),
            constraints=[SumToOne(*NAMES[:3]), order],
        )
        fit = Problem(model, frame, choice="y", person="who").fit()
        assert fit.converged
        found.append(fit.theta[1:7].reshape(3, 2).T)
    shares = [np.bincount(grade[x], minlength=3) / x.sum() for x in (kind, ~kind)]
    assert_allclose(found[0], shares, atol=1e-3)
    assert_allclose(found[1], found[0][::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: declared([SumToOne("q0", "q7")]), "names no parameter 'q7'"),
        (lambda: declared([SumToOne("q0")]), "needs two or more"),
        (lambda: declared([Ordered("q0")]), "or one with `by_type=True`"),
        (lambda: declared([Ordered("q0", "q0")]), "names a parameter twice"),
        (lambda: declared([SumToOne(NAMES)]), "takes the names of parameters"),
        (lambda: declared(SumToOne(*NAMES)), "must be a list"),
        (lambda: declared(start=0), r"q3 = 0 break SumToOne\('q0', .* starts that obey it"),
        (lambda: declared([Ordered("q0", "a")]), "q0 = 0.25, a = 0 break Ordered"),
    ],
)
def test_unsound_declarations_are_refused(declare, message):
    with pytest.raises(InputError, match=message):
        declare()


def test_values_that_break_a_constraint_are_refused():
    fit = steps(declared(), (50, 30, 15, 5)).fit(starts=1)
    with pytest.raises(InputError, match=r"q0 = 0.6, .* break SumToOne"):
        dpsjax.solve(fit.model, fit.params | {"q0": 0.6})
    with pytest.raises(InputError, match="break SumToOne"):
        fit.counterfactual(params={"q0": 0.6})


def test_draws_and_profiles_keep_the_sum():
    problem = steps(declared(), (0, 70, 0, 30))
    fit = problem.fit(starts=1)
    assert fit.estimate.free_parameters == 4
    drawn = dpsjax.bootstrap(problem, fit, draws=5)
    shares = [drawn.counts(n)[:140].sum() / 200 for n in range(5)]
    assert_allclose(drawn.draws[NAMES], [[0, x, 0, 1 - x] for x in shares], atol=1e-4)
    drop = 1.959964**2 / 2
    ends = np.array(dpsjax.profile_interval(problem, fit, "q1"))
    assert_allclose(70 * np.log(0.7 / ends) + 30 * np.log(0.3 / (1 - ends)), drop, rtol=1e-3)
    expected = 0, 1 - np.exp(-drop / 100)
    assert_allclose(dpsjax.profile_interval(problem, fit, "q0"), expected, atol=1e-4)
