"""Do intervals cover when the wage equation is estimated from a few hundred earners?

    python -m benchmarks.first_stage [--draws 300] [--pass-rates]

The data are simulated in plain NumPy, by a recursion that shares no code with the engine. Nobody
gets a grant, so its effect rests on the wage offers. Each draw keeps the children, and redraws
their enrolment and the earners. With `--pass-rates`, those are estimated too.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import dpsjax
from evaluation import Roster

CHILDREN, EARNERS = 6000, 375
FIRST_AGE, TERMINAL_AGE, LAST_GRADE, PRIMARY, SECONDARY = 10, 17, 9, 6, 9
DISCOUNT, PASSING, GRANT = 0.95, 0.85, 60
AGE_SLOPE, ADULT_SLOPE, MALE, NOISE = 0.06, 0.005, 0.2, 0.65
PROVINCES = 4 + np.linspace(-0.75, 0.75, 4)
FIXED = {"terminal[scale]": 8.0, "terminal[slope]": 0.25}
TRUTH = {
    "wage": 0.01,
    "type[1]": 2.6,
    "age[boys]": -0.2,
    "age[girls]": -0.3,
    "behind[1]": -0.2,
    "behind[2]": -0.5,
    "behind[3+]": -0.8,
    "secondary[boys]": -0.6,
    "secondary[girls]": -0.9,
    "terminal[secondary]": 1.0,
}


def children(count=CHILDREN):
    generator = np.random.default_rng(0)
    age = generator.integers(FIRST_AGE, TERMINAL_AGE, count)
    return pd.DataFrame(
        {
            "household": np.arange(count),
            "age": age,
            "grade": generator.binomial(age - FIRST_AGE + 3, 0.6),
            "male": generator.integers(2, size=count),
            "province": generator.integers(len(PROVINCES), size=count),
        }
    )


def log_wage(people):
    older = np.maximum(people["age"] - 21, 0)
    by_age = AGE_SLOPE * (people["age"] - older) + ADULT_SLOPE * older
    return PROVINCES[people["province"]] + MALE * people["male"] + by_age


def enrolment(rows, grant):
    """Each child's probability, by backward induction over [child, grade]."""
    p, grades = TRUTH | FIXED, np.arange(LAST_GRADE + 1)
    boy, found = rows["male"].to_numpy()[:, None] == 1, np.zeros(len(rows))
    value = p["terminal[scale]"] * expit(p["terminal[slope]"] * grades)
    value = np.tile(value + p["terminal[secondary]"] * (grades >= SECONDARY), (len(rows), 1))
    for age in reversed(range(FIRST_AGE, TERMINAL_AGE)):
        years = age - FIRST_AGE
        lag = np.array([0, p["behind[1]"], p["behind[2]"], p["behind[3+]"]])
        school = p["type[1]"] + p["wage"] * grant + lag[np.clip(years - grades, 0, 3)]
        school = school + years * np.where(boy, p["age[boys]"], p["age[girls]"])
        school += (grades >= PRIMARY) * np.where(boy, p["secondary[boys]"], p["secondary[girls]"])
        promoted = value[:, np.minimum(grades + 1, LAST_GRADE)]
        school += DISCOUNT * (PASSING * promoted + (1 - PASSING) * value)
        offer = np.exp(log_wage(rows.assign(age=age)).to_numpy())
        work = p["wage"] * offer[:, None] + DISCOUNT * value
        now = np.flatnonzero(rows["age"] == age)
        found[now] = expit(school - work)[now, rows["grade"].to_numpy()[now]]
        value = np.logaddexp(school, work)
    return found


def sample(rows, number):
    """The children with their enrolment, and a roster of the earners in some of their homes."""
    generator = np.random.default_rng([1, number])
    earners = rows.iloc[generator.choice(len(rows), EARNERS, replace=False)].assign(
        age=generator.integers(8, 36, EARNERS), male=generator.integers(2, size=EARNERS)
    )
    earners["earnings"] = np.exp(log_wage(earners) + generator.normal(0, NOISE, EARNERS))
    passed = np.where(rows["grade"] > 0, generator.random(len(rows)) < PASSING, np.nan)
    rows = rows.assign(
        enrolled=1 * (generator.random(len(rows)) < enrolment(rows, 0)), passed=passed
    )
    return rows, Roster(earners, household="household", province="province")


def model(pass_rates=PASSING):
    return dpsjax.SchoolingModel(
        first_age=FIRST_AGE,
        terminal_age=TERMINAL_AGE,
        last_grade=LAST_GRADE,
        types=1,
        wage={"from_roster": True},
        grant={"by": "age", "all": {FIRST_AGE: GRANT}},
        pass_rates=pass_rates,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--pass-rates", action="store_true")
    options, rows, as_known = parser.parse_args(), children(), {}
    truth = TRUTH | {"mean_effect": np.mean(enrolment(rows, GRANT) - enrolment(rows, 0))}
    specification = model({"passed": "passed"} if options.pass_rates else PASSING)

    def fit_of(number):
        drawn, roster = sample(rows, number)
        problem = dpsjax.Problem(
            specification, roster.joined(drawn), choice="enrolled", fixed=FIXED
        )
        fit = problem.fit(starts=1)
        as_known[number] = problem.fit(starts=1, start=fit.params, first_stage_errors=False)
        return fit

    found = dpsjax.monte_carlo(fit_of, truth, options.draws)
    table = found.table()
    table["if_known"] = dpsjax.monte_carlo(as_known.pop, truth, options.draws).covers.mean()
    print(table.to_string(float_format="{:.4g}".format), found.headline(), sep="\n")
    mean = table.loc[list(TRUTH), ["coverage", "if_known"]].mean()
    print("Over all parameters: {:.1%}, and {:.1%} with the first stage as known.".format(*mean))


if __name__ == "__main__":
    main()
