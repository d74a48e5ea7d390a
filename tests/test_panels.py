"""Moves, outcomes, counterfactuals and moments with a finite horizon, against enumeration."""

import math
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dpsjax
from dpsjax import InputError, Parameter
from examples import careers as example
from tests import careers
from tests.careers import PARAMS, slopes

OUTCOMES = {
    "wage": lambda s, p: {"work": dpsjax.LogNormal(p["talent"] + 0.1 * s.tenure, p["pension"])},
    "mark": lambda s, p: {
        "study": dpsjax.Categorical([1.0, jnp.exp(p["ease"]), s.distance + 1]),
        "home": dpsjax.Poisson(jnp.exp(p["pay"])),
    },
}
START = careers.people(1500).assign(id=lambda x: x.index).drop(columns="choice")
PANEL = dpsjax.simulate(careers.model(outcomes=OUTCOMES), PARAMS, START, periods=None)


def next_states(p, talent, row, tenure, skill):
    """For each choice, the chance of each next (tenure, skill)."""
    learns = 1 / (1 + math.exp(row.distance - p["ease"] - talent))
    work, study = Counter({(0, skill): 0.05}), Counter({(tenure, skill): 1 - learns})
    work.update({(tenure + 1, skill): 0.8})
    work.update({(tenure, skill): 0.15})
    study.update({(tenure, min(skill + 2, 4)): learns})
    return {(0, skill): 1}, work, study


def across_a_gap(p, talent, row, then):
    total = 0
    for state, chance in next_states(p, talent, row, row.tenure, row.skill)[row.choice].items():
        given = row.distance, row.year + 1, *state, careers.DISCOUNT, careers.BONUS
        odds = np.exp(careers.choice_values(p, talent, *given))
        arriving = [
            x.get((then.tenure, then.skill), 0) for x in next_states(p, talent, row, *state)
        ]
        total += chance * (odds @ arriving) / odds.sum()
    return total


def full_loglik(p, frame):
    total = 0
    for _, person in frame.groupby("id"):
        rows = list(person.itertuples())
        joint = careers.joint(p, rows)
        for k, talent in enumerate([p["talent[1]"], p["talent[2]"]]):
            for row, then in zip(rows, [*rows[1:], None], strict=True):
                if then and then.year == row.year + 1:
                    moves = next_states(p, talent, row, row.tenure, row.skill)
                    joint[k] *= moves[row.choice][then.tenure, then.skill]
                elif then:
                    joint[k] *= across_a_gap(p, talent, row, then)
                if row.wage > 0:
                    joint[k] *= stats.lognorm.pdf(
                        row.wage, p["pension"], 0, math.exp(talent + 0.1 * row.tenure)
                    )
                odds = np.array([1, math.exp(p["ease"]), row.distance + 1])
                if row.choice == 2:
                    joint[k] *= odds[int(row.mark)] / odds.sum()
                if row.choice == 0:
                    joint[k] *= stats.poisson.pmf(row.mark, math.exp(p["pay"]))
        total += math.log(joint.sum())
    return total


def test_moves_and_outcomes_in_a_panel_with_gaps():
    frame = PANEL.query("id < 25 and not (year == 2 and id % 3 == 0)")
    frame = frame.assign(wage=frame.wage.mask(frame.id % 4 == 0))
    model, shuffled = careers.model(outcomes=OUTCOMES), frame.sample(frac=1, random_state=0)
    problem = dpsjax.Problem(model, shuffled, choice="choice", person="id", moves="score")
    value, gradient = problem.loglik_and_gradient(PARAMS)
    assert value == pytest.approx(full_loglik(PARAMS, frame), abs=1e-10)
    assert_allclose(
        list(gradient.values()), slopes(lambda p: full_loglik(p, frame), PARAMS), atol=1e-6
    )


@pytest.fixture(scope="module")
def problem():
    return dpsjax.Problem(
        careers.model(outcomes=OUTCOMES), PANEL, choice="choice", person="id", moves="score"
    )


@pytest.fixture(scope="module")
def fit(problem):
    return problem.fit(starts=1)


def test_simulated_outcomes_recover_the_parameters_and_the_types(fit):
    for name, value in PARAMS.items():
        assert fit.params[name] == pytest.approx(value, abs=3.3 * fit.std_errors[name])
    posterior = fit.type_probabilities(PANEL)
    assert_allclose(posterior, fit.type_probabilities())
    assert np.mean(posterior.idxmax(axis=1) == PANEL.simulated_type) > 0.85


def test_nested_pseudo_likelihood_reaches_the_same_maximum_with_types(problem, fit):
    assert_allclose(problem.fit(estimator="npl").theta, fit.theta, atol=1e-4)
    with pytest.raises(InputError, match="fails with types"):
        problem.fit(estimator="hotz_miller")


def by_enumeration(p, people, bonus=careers.BONUS):
    """Choice shares [year, choice], the final mean skill, and welfare."""
    chosen, skill, welfare = np.zeros((careers.LAST, 3)), 0, 0
    for row in people.itertuples():
        for talent, share in zip(
            [p["talent[1]"], p["talent[2]"]], careers.shares(p, row), strict=True
        ):
            states = {(row.tenure, row.skill): share}
            for year in range(row.year, careers.LAST + 1):
                following = Counter()
                for state, mass in states.items():
                    odds = np.exp(
                        careers.choice_values(
                            p, talent, row.distance, year, *state, careers.DISCOUNT, bonus
                        )
                    )
                    welfare += mass * math.log(odds.sum()) * (year == row.year)
                    chosen[year - 1] += mass * odds / odds.sum()
                    for chance, moves in zip(
                        odds / odds.sum(), next_states(p, talent, row, *state), strict=True
                    ):
                        following.update({to: mass * chance * x for to, x in moves.items()})
                states = following
            skill += sum(mass * state[1] for state, mass in states.items())
    return np.r_[
        np.ravel(chosen / chosen.sum(axis=1, keepdims=True)),
        np.divide([skill, welfare], len(people)),
    ]


def test_a_counterfactual_difference_and_its_errors(fit):
    people, bonus = START[:8].assign(year=[1, 1, 2, 3] * 2, tenure=0), np.arange(5.0)
    changes = {"params": {"tuition": 0}, "tables": {"bonus": bonus}, "covariates": {"distance": 2}}
    change = fit.counterfactual(people, **changes) - fit.counterfactual(people)

    def by_hand(p):
        return by_enumeration(
            p | {"tuition": 0}, people.assign(distance=2), bonus
        ) - by_enumeration(p, people)

    found = np.vstack([change.choices, change.final_means.loc["skill"], change.welfare])
    gradients = slopes(by_hand, fit.params).T
    assert_allclose(found[:, 0], by_hand(fit.params), atol=1e-12)
    assert_allclose(
        found[:, 1],
        np.sqrt(np.diag(gradients @ fit.covariance.to_numpy() @ gradients.T)),
        rtol=1e-5,
    )
    levels = change.final_states.loc["skill", "value"]
    assert levels @ levels.index == pytest.approx(found[-2, 0])


def test_a_counterfactual_utility(fit):
    def no_study(s, p):
        return careers.utility(s, p) | {"study": -jnp.inf}

    found = fit.counterfactual(START[:50], utility=no_study, std_errors=False)
    assert found.totals.at["study", "value"] == pytest.approx(0, abs=1e-14)
    assert found.final_means.at["skill", "value"] == pytest.approx(START.skill[:50].mean())


def test_exact_moments_give_back_their_parameters(tmp_path):
    people = START[:6].assign(year=1, tenure=0, skill=[0, 2] * 3)
    exact = by_enumeration(PARAMS, people)
    rows = [
        (f"choice == '{x}'", f"year == {year}") for year in range(1, 5) for x in careers.CHOICES
    ]
    moments = pd.DataFrame([*rows, ("skill", "choice == 'final'")], columns=["moment", "among"])
    moments = moments.assign(value=exact[:-1], std_error=0.01)
    free = ["pay", "tuition", "pension"]
    fixed = {name: value for name, value in PARAMS.items() if name not in free}
    fit = dpsjax.match_moments(
        careers.model(), people, moments, samples="independent", fixed=fixed, starts=2
    )
    assert fit.converged
    assert_allclose(fit.theta, list(PARAMS.values()), atol=1e-6)
    slope = (
        slopes(lambda p: by_enumeration(PARAMS | p, people)[:-1], {x: PARAMS[x] for x in free})
        / 0.01
    )
    assert_allclose(fit.covariance.loc[free, free], np.linalg.inv(slope @ slope.T), rtol=1e-4)
    fit.save(tmp_path / "fit.json")
    assert dpsjax.Fit.load(tmp_path / "fit.json").summary() == fit.summary()
    missed = moments.assign(value=exact[:-1] + 0.1 * (moments.index % 2))
    assert (
        "misses the moments"
        in dpsjax.match_moments(careers.model(), people, missed, fixed=fixed, starts=1).warnings[-1]
    )
    with pytest.raises(InputError, match="no choice 'wrok'"):
        dpsjax.match_moments(careers.model(), people, moments.assign(moment="choice == 'wrok'"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"skill": PANEL.skill.where(PANEL.year < 4, 0)},
            "no move that leads to the person's next",
        ),
        ({"wage": 1.0}, "'wage' is seen under a choice that gives it no distribution"),
    ],
)
def test_observations_that_the_model_forbids(changes, message):
    with pytest.raises(InputError, match=message):
        dpsjax.Problem(
            careers.model(outcomes=OUTCOMES), PANEL.assign(**changes), choice="choice", person="id"
        )


def test_a_state_with_no_choice_is_named():
    def stuck(s, p):
        return {x: jnp.where(s.tenure == 3, -jnp.inf, u) for x, u in careers.utility(s, p).items()}

    with pytest.raises(InputError, match=r"No choice is available at year = \d, tenure = 3"):
        dpsjax.Problem(careers.model(utility=stuck), START.assign(choice=0), choice="choice")


@pytest.mark.parametrize(
    ("size", "message"), [(61, f"of its {60 * 61**8:,} points"), (10**4, "make 6")]
)
def test_a_huge_state_space_is_refused_with_its_size(size, message):
    names = list("abcdefgh")
    with pytest.raises(InputError, match=message):
        model = dpsjax.Model(
            periods=range(60),
            states=dict.fromkeys(names, range(size)),
            choices=names,
            utility=lambda s, p: {x: p["gain"] * s[x] for x in names},
            moves=lambda s, p: {x: {x: s[x] + 1} for x in names},
            parameters={"gain": Parameter()},
            discount=0.9,
        )
        dpsjax.Problem(model, pd.DataFrame(0, [0], [*names, "period", "choice"]), choice="choice")


def test_the_career_examples_simulation_matches_its_exact_shares():
    men = example.simulated()
    fixed = {name: value for name, value in example.START.items() if name != "sd"}
    fit = dpsjax.Problem(example.MODEL, men, choice="choice", person="man").fit(
        fixed=fixed, starts=1
    )
    assert fit.params["sd"] == pytest.approx(0.4, abs=3 * fit.std_errors["sd"])
    exact = fit.counterfactual(std_errors=False).choices["value"].unstack().loc[:26]
    assert_allclose(pd.crosstab(men.age, men.choice, normalize="index"), exact, atol=0.045)
