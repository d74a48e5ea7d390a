"""Recovery and coverage on simulated, unbalanced panels with two types.

    python -m benchmarks.panels [--draws 300] [--scheduler ADDRESS]

People work or stay at home for 6 to 12 years. Wages are seen only in work, and experience grows
with a chance that is estimated from the moves. Each fit has the default settings.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import dpsjax
from dpsjax import Parameter

PEOPLE = 1000
TRUTH = {
    "skill[1]": 0.5, "skill[2]": 1.3, "returns": 0.3, "pay": 1.0, "leisure": 1.5, "commute": 0.3,
    "learning": 0.5, "sd": 0.5, "share[2:const]": -0.5, "share[2:experience]": 0.6,
}  # fmt: skip


def log_wage(s, p):
    return p["returns"] * jnp.sqrt(s.experience) + p["skill"]


def moves(s, p):
    learns = jax.nn.sigmoid(p["learning"])
    return {"home": {}, "work": [(learns, {"experience": s.experience + 1}), (1 - learns, {})]}


MODEL = dpsjax.Model(
    periods=range(12),
    states={"experience": range(16)},
    choices=["home", "work"],
    covariates=["distance"],
    utility=lambda s, p: {
        "home": p["leisure"] + p["commute"] * s.distance,
        "work": p["pay"] * log_wage(s, p),
    },
    moves=moves,
    outcomes={"wage": lambda s, p: {"work": dpsjax.LogNormal(log_wage(s, p), p["sd"])}},
    discount=0.9,
    types=dpsjax.Types(2, shares=["experience"]),
    parameters={
        "skill": Parameter([0, 1], by_type=True),
        **{name: Parameter(0.5) for name in ("returns", "pay", "leisure", "commute", "learning")},
        "sd": Parameter(1, lower=0.01),
    },
)


def panel(seed):
    id = np.arange(PEOPLE)
    people = pd.DataFrame({"id": id, "period": 0, "experience": id % 3, "distance": id % 4 * 1.0})
    drawn = dpsjax.simulate(MODEL, TRUTH, people, periods=None, seed=seed)
    return drawn[drawn["period"] < 6 + drawn["id"] % 7]


def fit_of_draw(seed):
    return dpsjax.Problem(MODEL, panel(seed), choice="choice", person="id", moves="score").fit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--scheduler", help="a Dask scheduler's address")
    found = dpsjax.monte_carlo(fit_of_draw, TRUTH, **vars(parser.parse_args()))
    print(found, f"All intervals: {found.covers.mean(axis=None):.1%}", sep="\n")
