"""A three-choice, two-state model, and its likelihood by enumerating every path in plain Python."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pandas as pd

from dpsjax import Model, Parameter, Types

CHOICES, LAST, DISCOUNT, BONUS = ["home", "work", "study"], 4, 0.9, [0.0, 0.3, -0.2, 0.5, 0.1]
PARAMS = {
    "pay": 0.7, "tuition": 0.4, "talent[1]": -0.6, "talent[2]": 0.8, "ease": 0.3, "pension": 0.5,
    "share[2:const]": 0.2, "share[2:year]": -0.3, "share[2:rich]": 0.9,
}  # fmt: skip


def utility(s, p):
    return {
        "home": 0.0,
        "work": p["pay"] * jnp.log1p(s.tenure + s.skill) + s.tables["bonus"][s.year],
        "study": jnp.where(s.skill < 4, p["talent"] - p["tuition"] * s.distance, -jnp.inf),
    }


def moves(s, p):
    learns = 1 / (1 + jnp.exp(-p["ease"] - p["talent"] + s.distance))
    return {
        "home": {"tenure": 0},
        "work": [(0.8, {"tenure": s.tenure + 1}), (0.15, {}), (0.05, {"tenure": 0})],
        "study": [(learns, {"skill": jnp.minimum(s.skill + 2, 4)}), (1 - learns, {})],
    }


def terminal(s, p):
    return p["pension"] * s.tenure * (1 + s.distance)


def model(**changes):
    declaration = {
        "period": "year",
        "periods": range(1, LAST + 1),
        "states": {"tenure": range(6), "skill": [0, 2, 4]},
        "choices": CHOICES,
        "covariates": ["distance"],
        "tables": {"bonus": np.array(BONUS)},
        "utility": utility,
        "moves": moves,
        "terminal": terminal,
        "discount": DISCOUNT,
        "types": Types(2, shares=["year", "rich"]),
        "parameters": {
            "pay": Parameter(0.5),
            "tuition": Parameter(0.5),
            "talent": Parameter([-0.5, 0.5], by_type=True),
            "ease": Parameter(),
            "pension": Parameter(0.5),
        },
    }
    return Model(**declaration | changes)


def people(count, seed=0):
    """Arbitrary rows, from no model."""
    generator = np.random.default_rng(seed)
    year, skill = generator.integers(1, LAST + 1, count), 2 * generator.integers(3, size=count)
    return pd.DataFrame(
        {
            "year": year,
            "tenure": generator.integers(year),
            "skill": skill,
            "distance": generator.integers(25, size=count) / 10,
            "rich": generator.integers(2, size=count),
            "choice": generator.integers(np.where(skill < 4, 3, 2)),
        }
    )


def choice_values(p, talent, distance, year, tenure, skill, discount, bonus):
    def later(tenure, skill):
        if year == LAST:
            return p["pension"] * tenure * (1 + distance)
        values = choice_values(p, talent, distance, year + 1, tenure, skill, discount, bonus)
        return math.log(sum(map(math.exp, values)))

    kept = 0.8 * later(tenure + 1, skill) + 0.15 * later(tenure, skill) + 0.05 * later(0, skill)
    work = p["pay"] * math.log(1 + tenure + skill) + bonus[year] + discount * kept
    study = -math.inf
    if skill < 4:
        learns = 1 / (1 + math.exp(distance - p["ease"] - talent))
        expected = learns * later(tenure, skill + 2) + (1 - learns) * later(tenure, skill)
        study = talent - p["tuition"] * distance + discount * expected
    return discount * later(0, skill), work, study


def by_type(p, row, discount=DISCOUNT, bonus=BONUS):
    """[type, choice]"""
    state = row.distance, row.year, row.tenure, row.skill
    odds = np.exp([choice_values(p, p[f"talent[{k}]"], *state, discount, bonus) for k in (1, 2)])
    return odds / odds.sum(axis=1, keepdims=True)


def shares(p, row):
    index = (
        p["share[2:const]"] + p["share[2:year]"] * (row.year - 1) + p["share[2:rich]"] * row.rich
    )
    return np.array([1, math.exp(index)]) / (1 + math.exp(index))


def moved(p, row, then):
    """For each type, the chance of the move, but for a factor that they share."""
    talents = np.array([p["talent[1]"], p["talent[2]"]])
    learns = 1 / (1 + np.exp(row.distance - p["ease"] - talents))
    return 1 if row.choice != 2 else learns if then.skill > row.skill else 1 - learns


def joint(p, rows, **options):
    """For each type, the chance of being of it and making one person's choices."""
    return shares(p, rows[0]) * math.prod(by_type(p, row, **options)[:, row.choice] for row in rows)


def loglik(p, frame, person=None, **options):
    rows = frame.sort_values([person, "year"]) if person else frame
    histories = itertools.groupby(rows.itertuples(), lambda row: getattr(row, person or "Index"))
    return sum(math.log(joint(p, list(own), **options).sum()) for _, own in histories)


def slopes(function, params, step=1e-5):
    """Central differences: [parameter, ...]."""

    def at(name, change):
        return np.asarray(function({**params, name: params[name] + change}))

    return np.array([(at(name, step) - at(name, -step)) / (2 * step) for name in params])
