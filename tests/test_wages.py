import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import dpsjax
from dpsjax.schooling.offers import ROSTER_LEVEL
from dpsjax.schooling.wages import WageEquation
from dpsjax.studies.demo import countries
from evaluation import Context, Cost, Evidence, InputError, Roster, Rule, recommend
from tests.trials import COST, experiment

MOROCCO = countries.simulate_country(countries.MOROCCO, 6000, np.random.default_rng(0))
NAMES = {
    "household": "household",
    "industry": "industry",
    "province": "province",
    "locality": "village",
}
ROSTER = Roster(MOROCCO.roster, **NAMES)
EQUATION = WageEquation.fit(ROSTER.earners, 8, 18)
SCHOOLING = {"wage": {"from_roster": True}, "grant": {"by": "age", "all": {6: 60, 10: 100}}}


def test_the_wage_equation_recovers_the_simulations():
    assert_allclose([EQUATION.age, EQUATION.age_over_21], [0.066, -0.062], atol=0.005)
    assert EQUATION.male == pytest.approx(0.12, abs=0.04)
    assert EQUATION.child_industry == "farming"
    children = ROSTER.joined(MOROCCO.children, "child")
    offers = EQUATION.log_level(children, "male") + EQUATION.age * children.age
    truth = children.log_wage_level + 0.066 * children.age + 0.12 * (children.male - 0.5)
    assert np.std(offers - truth) < 0.1


@pytest.mark.parametrize("id", ["child", None])
def test_offers_and_other_income_by_hand(id):
    e = EQUATION
    members = pd.DataFrame(
        [
            ("a", None, 40, 1, "trade", 0),
            ("a", None, 30, 0, None, None),
            ("a", 1, 14, 1, "herding", 90),
            ("a", 2, 10, 0, None, None),
            ("a", None, 5, 0, None, None),
            ("b", 3, 12, 0, None, None),
        ],
        columns=["household", "child", "age", "male", "industry", "earnings"],
    ).assign(province=1, village="never seen")
    children = members.dropna(subset="child")[["household", "child", "age", "male"]]
    children.loc[9] = ["not in the roster", 4, 9, 1]
    children = Roster(members, **NAMES).joined(children, id)

    def offer(age, male, industry):
        place = e.constant + e.province.get("1", 0) + e.industry.get(industry, 0)
        return np.exp(place + e.age * age + e.age_over_21 * max(age - 21, 0) + e.male * male)

    adults = offer(40, 1, "trade") + offer(30, 0, "farming")
    own = [offer(14, 1, "herding"), offer(10, 0, "farming"), offer(12, 0, "farming")]
    assert_allclose(np.exp(e.log_level(children, "male") + e.age * children.age)[:3], own)
    assert_allclose(e.other_income(children), [adults + own[1], adults + own[0], 0, np.nan])


def test_too_few_earners_are_counted():
    with pytest.raises(InputError, match=r"at least 30 earners, .* have 12 aged 8"):
        WageEquation.fit(ROSTER.earners[:12], 8, 18)


def test_hidden_households_earnings_reach_no_method():
    def recommended(members):
        target = experiment(
            MOROCCO.children, id="child", cluster="village", roster=Roster(members, **NAMES)
        )
        return recommend({"sps": dpsjax.SemiparametricEffects(SCHOOLING)}, target=target, cost=COST)

    first, members = recommended(MOROCCO.roster), MOROCCO.roster.sample(frac=1, random_state=0)
    seen = members.village.astype(str).isin(first.set_aside.clusters)
    second = recommended(members.assign(earnings=members.earnings.where(seen, 1)))
    assert first.advice["sps"].predictions.equals(second.advice["sps"].predictions)
    assert (
        first.rules["sps"].method.settings.wage.equation.earners == members.earnings[seen].count()
    )


def test_the_schooling_model_takes_its_offers_from_the_roster(tmp_path):
    model = dpsjax.SchoolingModel(**SCHOOLING, types=1, pass_rates=0.85)
    children = ROSTER.joined(MOROCCO.children, "child")
    fit = dpsjax.Problem(model, children, choice="enrolled").fit(starts=1)
    assert fit.schooling.settings.wage.equation == EQUATION
    by_column = {"wage": {"log_level": "level", "age_slope": EQUATION.age}}
    plain = dpsjax.SchoolingModel(**SCHOOLING | by_column, types=1, pass_rates=0.85)
    frame = children.assign(level=EQUATION.log_level(children, "male"))
    assert dpsjax.Problem(plain, frame, choice="enrolled").loglik(fit.params) == pytest.approx(
        fit.loglik
    )
    fit.save(tmp_path / "fit.json")
    assert ROSTER_LEVEL not in children
    assert_allclose(dpsjax.Fit.load(tmp_path / "fit.json").effects(children), fit.effects())


def static_model(count, seed):
    """Utility is the log of consumption, and a taste for school with a logistic shock."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"offer": generator.uniform(0, 300, count), "male": generator.integers(2, size=count)}
    )
    frame["income"] = generator.uniform(200, 900, count)

    def chance(grant):
        return expit(
            2 + 0.5 * frame.male + 6 * np.log((frame.income + grant) / (frame.income + frame.offer))
        )

    return frame.assign(enrolled=generator.binomial(1, chance(0))), chance(40) - chance(0)


@pytest.mark.parametrize(("degree", "tolerance"), [(0, 0.012), (1, 0.006)])
def test_the_method_recovers_the_static_models_effects(degree, tolerance):
    (old, _), (new, truth) = static_model(8000, 0), static_model(1000, 1)
    method = dpsjax.SemiparametricEffects(
        offer="offer", other_income="income", grant=40, degree=degree
    )
    predicted = method.fit(Evidence(controls=Context(old, outcome="enrolled")), Cost()).predict(new)
    inside = (new.offer > 80) & (new.income < 800)
    assert predicted.gain[inside].mean() == pytest.approx(truth[inside].mean(), abs=tolerance)
    assert np.corrcoef(predicted.gain[inside], truth[inside])[0, 1] > 0.6


def test_grants_beyond_the_data_are_finite_and_counted():
    old = static_model(600, 0)[0].assign(grant=0, age=lambda x: x.index % 9, zone="north")
    method = dpsjax.SemiparametricEffects(
        offer="offer", other_income="income", grant="grant", regressors=["age", "zone"]
    )
    method.fit(Evidence(controls=Context(old, outcome="enrolled")), Cost())
    for count, unsupported in (60, False), (61, True):
        rows = old.assign(grant=1e6 * (old.index < count), income=old.income.mask(old.index > 594))
        advice = Rule.from_method(method).advise(rows)
        assert np.isfinite(advice.predictions).all(axis=None)
        assert f"moves {count} children" in advice.cautions[0].text
        assert advice.cautions[1].text.startswith("5 children have no other income")
        assert advice.unsupported == unsupported
