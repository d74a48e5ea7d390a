"""Two simulated countries with a village-randomised school grant.

Enrolment is a probit with a habit, an unobserved aptitude and a village shock, which is none of the
models that methods fit. Its level by age and sex, with and without the grant, is matched to Table 1
of Gechter, Samii, Dehejia and Pop-Eleches for Mexico. Morocco has the ages of their Table 10; all
else there is invented: fewer enrol, and the grant moves all ages a little and teenagers less.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

AGES = np.arange(6, 17)
# [girls, boys] by age, in hundredths
UNTREATED = [
    [89, 95, 96, 95, 96, 92, 79, 68, 52, 35, 25],
    [91, 96, 96, 96, 96, 93, 86, 76, 60, 46, 32],
]
TREATED = [
    [90, 95, 96, 97, 97, 94, 88, 74, 65, 41, 33],
    [93, 96, 97, 98, 97, 96, 91, 83, 74, 53, 35],
]
INDUSTRIES = {"farming": 0.0, "herding": -0.15, "trade": 0.2, "building": 0.3, "services": 0.1}
ADULT_INDUSTRIES, CHILD_INDUSTRIES = [0.45, 0.1, 0.15, 0.15, 0.15], [0.7, 0.2, 0.06, 0.02, 0.02]
CHILDREN_A_VILLAGE, CHILDREN_A_HOUSEHOLD, STRATUM = 32, 2.3, 32


@dataclass(frozen=True)
class Country:
    age_shares: tuple[int, ...]
    treated_in_stratum: int
    log_wage: float  # at age 0, a month
    shift: float  # of the probit index, from Mexico's
    response: float  # to the grant, as a share of Mexico's
    nudge: float  # the further response at every age


MEXICO = Country((9, 10, 10, 10, 10, 10, 9, 9, 8, 8, 7), 20, 5.0, 0, 1, 0)
MOROCCO = Country((11, 14, 17, 16, 22, 24, 26, 24, 19, 17, 11), 26, 5.1, -0.3, 0.8, 0.1)


class Simulated(NamedTuple):
    children: pd.DataFrame
    roster: pd.DataFrame  # a baseline survey of every member of their households
    truth: pd.DataFrame  # each child's chance of enrolling, untreated and treated


def simulate_country(country: Country, count: int, generator: np.random.Generator) -> Simulated:
    households = _households(country, count, generator)
    of_child = np.r_[
        households.index, generator.integers(len(households), size=count - len(households))
    ]
    children = households.iloc[np.sort(of_child)].reset_index(drop=True)
    children.insert(0, "child", np.arange(1, count + 1))
    children["age"] = generator.choice(
        AGES, count, p=np.divide(country.age_shares, sum(country.age_shares))
    )
    children["male"] = generator.integers(2, size=count)
    inclination = (
        0.6 * generator.standard_normal(count)
        + children["village_shock"]
        + 0.04 * children["head_years"]
        - 0.7 * (children["log_wage_level"] - country.log_wage)
        - 0.05 * children["secondary_km"] * (children["age"] >= 12)
    ).to_numpy()
    children = children.assign(**_school_history(country, children, inclination, generator))
    roster = _roster(households, children, generator)

    adults = roster[roster["child"].isna()].groupby("household").size()
    poor = children["household"].map(adults).to_numpy() < 2.5
    behind = children["age"] - 6 - children["grade"]
    index = (
        inclination + 0.9 * children["baseline_enrolled"] - 0.08 * behind - 0.15 * poor
    ).to_numpy()
    cell = (children["male"] * len(AGES) + children["age"] - AGES[0]).to_numpy()
    level, with_grant = (ndtri(np.ravel(x) / 100) for x in (UNTREATED, TREATED))
    level, response = level + country.shift, country.response * (with_grant - level) + country.nudge
    index = index + _matched(index, np.ones(count), cell, ndtr(level))
    need = (0.5 + poor) * (1.5 - 0.7 * children["baseline_enrolled"].to_numpy())
    treated = ndtr(index + need * _matched(index, need, cell, ndtr(level + response)))
    chance = np.where(children["treated"], treated, ndtr(index))
    children["enrolled"] = (generator.random(count) < chance).astype(int)
    truth = children[["child"]].assign(untreated=ndtr(index).round(6), treated=treated.round(6))
    return Simulated(children.drop(columns="village_shock"), roster, truth)


def _households(country: Country, count: int, generator: np.random.Generator) -> pd.DataFrame:
    strata = max(round(count / CHILDREN_A_VILLAGE / STRATUM), 2)
    size, stratum = strata * STRATUM, np.repeat(np.arange(strata), STRATUM)
    rank = generator.random((strata, STRATUM)).argsort(axis=1).ravel()
    wage = country.log_wage + generator.normal(0, 0.15, strata)[stratum]
    villages = pd.DataFrame(
        {
            "village": np.arange(1, size + 1),
            "province": stratum + 1,
            "treated": (rank < country.treated_in_stratum).astype(int),
            "secondary_km": generator.gamma(1.5, 1.6, size).round(2),
            "log_wage_level": (wage + generator.normal(0, 0.25, size)).round(3),
            "village_shock": generator.normal(0, 0.15, size),
        }
    )
    number, sizes = round(count / CHILDREN_A_HOUSEHOLD), generator.gamma(6, size=size)
    drawn = generator.choice(size, number - size, p=sizes / sizes.sum())
    households = villages.iloc[np.sort(np.r_[np.arange(size), drawn])].reset_index(drop=True)
    households.insert(0, "household", np.arange(1, number + 1))
    households["household_weight"] = generator.uniform(0.6, 1.4, number).round(2)
    years = generator.binomial(9, 0.45, number) * generator.binomial(1, 0.7 + country.shift, number)
    return households.assign(head_years=years, head_schooled=(years > 0).astype(int))


def _school_history(
    country: Country,
    children: pd.DataFrame,
    inclination: np.ndarray,
    generator: np.random.Generator,
) -> dict[str, Any]:
    """The years before the grant, from age 6."""
    count, age = len(children), children["age"].to_numpy()
    grade, enrolled, passed = np.zeros((3, count), dtype=int)
    usual = ndtri(np.divide(UNTREATED, 100))[children["male"]] + country.shift
    for then in AGES[:-1]:
        chance = ndtr(1.25 * usual[:, then - AGES[0]] + inclination - 0.2 + 0.5 * (enrolled - 0.5))
        attends = generator.random(count) < chance
        passes = attends & (generator.random(count) < ndtr(1.05 + 0.3 * inclination))
        enrolled, passed = np.where(then < age, [attends, passes], [enrolled, passed])
        grade += (then < age) * passes
    literate = generator.random(count) < ndtr(0.8 * grade - 1.2)
    return {
        "grade": grade,
        "baseline_enrolled": enrolled,
        "passed_last_year": pd.Series(passed, dtype="Int64").where(enrolled == 1),
        "literate": pd.Series(literate, dtype="Int64").where(generator.random(count) > 0.03),
    }


def _roster(
    households: pd.DataFrame, children: pd.DataFrame, generator: np.random.Generator
) -> pd.DataFrame:
    adults = households.loc[
        households.index.repeat(1 + generator.binomial(4, 0.35, len(households)))
    ]
    place = adults.groupby("household").cumcount().to_numpy()  # the head, a spouse, then others
    youngest, oldest = np.where(place < 2, 28, 17), np.where(place < 2, 60, 26)
    male = generator.random(len(adults)) < np.select([place == 0, place == 1], [0.85, 0.05], 0.5)
    adults = adults.assign(age=generator.integers(youngest, oldest), male=male.astype(int))
    people = pd.concat([adults, children], ignore_index=True).astype({"child": "Int64"})
    count, age, is_child = len(people), people["age"], people["child"].notna()
    working = np.where(people["baseline_enrolled"] == 0, 0.5, 0.04) * (age >= 8)
    works = generator.random(count) < np.where(is_child, working, 0.25 + 0.6 * people["male"])
    choices = (
        generator.choice(list(INDUSTRIES), count, p=x) for x in (CHILD_INDUSTRIES, ADULT_INDUSTRIES)
    )
    industry = pd.Series(np.where(is_child, *choices))
    log_wage = (
        people["log_wage_level"]
        + 0.066 * age
        - 0.062 * np.maximum(age - 21, 0)
        + 0.12 * (people["male"] - 0.5)
        + industry.map(INDUSTRIES)
        + generator.normal(0, 0.35, count)
    )
    roster = people[["household", "child", "village", "province", "age", "male"]].assign(
        industry=industry.where(works),
        earnings=np.exp(log_wage).round().where(works).astype("Int64"),
    )
    return roster.sort_values("household", kind="stable")


def _matched(
    index: np.ndarray, slope: np.ndarray, cell: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """For each row, its cell's x at which the mean of Phi(index + slope * x) is as given."""
    low, high = np.full((2, len(means)), [[-20.0], [20.0]])
    for _ in range(50):
        middle = (low + high) / 2
        excess = np.bincount(cell, ndtr(index + slope * middle[cell]) - means[cell], len(means))
        low, high = np.where(excess > 0, [low, middle], [middle, high])
    return low[cell]
