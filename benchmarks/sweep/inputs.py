"""Simulated inputs, unlike those on which the code was tuned."""

import functools
import os
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

import dpsjax

FIT_FILE = """
[data]
path = "children.csv"
simulated = true

[columns]
outcome = "enrolled"
treatment = "treated"
cluster = "village"

[schooling]
terminal_age = 20
last_grade = 14
discount = 0.9
taste = ["head_schooled"]
secondary_cost = ["secondary_km"]
type_shares = ["age", "grade", "male", "head_schooled"]
pass_rates = 0.8
wage = { log_level = "log_wage_level", age_slope = 0.05 }
grant.all = { 4 = 60, 5 = 90, 6 = 120, 7 = 180, 8 = 200, 9 = 220, 10 = 250 }
"""


def folder():
    return Path(os.environ["SWEEP_FOLDER"])


def built_apart(build):
    """Once, in a process of its own, so that neither its memory nor its compiled code counts."""

    @functools.wraps(build)
    def kept(*sizes):
        path = folder() / "-".join(map(str, [build.__name__, *sizes]))
        if __name__ == "__main__" and not path.exists():
            path.write_bytes(pickle.dumps(build(*sizes)))
        if not path.exists():
            command = [sys.executable, "-m", __name__, build.__name__, *map(str, sizes)]
            subprocess.run(command, check=True)
        return pickle.loads(path.read_bytes())

    return kept


def schooling(types=3):
    settings = tomllib.loads(FIT_FILE)["schooling"]
    return dpsjax.SchoolingModel(treatment="treated", types=types, **settings)


@built_apart
def children(count):
    """Each has a distance and a wage of their own, so no two share a solution."""
    from dpsjax.schooling import simulated

    rows = simulated.children_before_choosing(count, seed=11)
    own = np.random.default_rng(12).uniform(0, 0.3, (count, 2))
    rows[["secondary_km", "log_wage_level"]] += own
    return simulated.with_enrolment(schooling(), simulated.TRUTH, rows, seed=13)


def problem(count, types=3):
    return dpsjax.Problem(schooling(types), children(count), choice="enrolled", cluster="village")


@built_apart
def saved_fit():
    problem(3000).fit(starts=4).save(folder() / "fit.json")
    return folder() / "fit.json"


def fit():
    return dpsjax.Fit.load(saved_fit())


@built_apart
def fit_file(count):
    path = folder() / f"fit-{count}" / "fit.toml"
    path.parent.mkdir()
    path.write_text(FIT_FILE)
    children(count).to_csv(path.with_name("children.csv"), index=False)
    return path


@built_apart
def study_file(count):
    from dpsjax.studies.demo.files import write_demo

    return write_demo(folder() / f"study-{count}", count, seed=17)


def careers(periods):
    """Work adds experience, so the states grow with the square of the horizon."""
    import jax.numpy as jnp

    def utility(s, p):
        pay = p["returns"] * jnp.log1p(s.experience) - p["commute"] * s.distance
        return {"home": 0.0, "part_time": pay / 2 + p["hours"], "work": pay + p["taste"]}

    grows = lambda s: {"experience": s.experience + 1}  # noqa: E731
    return dpsjax.Model(
        periods=range(periods),
        states={"experience": range(periods + 1)},
        choices=["home", "part_time", "work"],
        covariates=["distance"],
        utility=utility,
        moves=lambda s, p: {
            "home": {},
            "part_time": [(0.4, grows(s)), (0.6, {})],
            "work": grows(s),
        },
        discount=0.8,
        types=dpsjax.Types(2),
        parameters={
            **{name: dpsjax.Parameter(0.1) for name in ("returns", "commute", "hours")},
            "taste": dpsjax.Parameter([-1, 0], by_type=True),
        },
    )


CAREERS = {"returns": 0.3, "commute": 0.5, "hours": -0.5, "taste[1]": -1.5, "taste[2]": 0.5}
CAREERS["share[2:const]"] = 0.2


@built_apart
def panel(people, periods):
    distance = np.random.default_rng(14).gamma(2, 1, people)
    first = pd.DataFrame({"id": range(people), "period": 0, "experience": 0, "distance": distance})
    return dpsjax.simulate(careers(periods), CAREERS, first, periods=None, seed=15)


def machines(states):
    """With no horizon. A machine wears by one step or by a tenth of its life, until replaced."""
    import jax.numpy as jnp

    def wear(start):
        steps = (0.5, 0), (0.3, 1), (0.2, states // 10)
        return [(x, {"wear": jnp.minimum(start + step, states - 1)}) for x, step in steps]

    return dpsjax.Model(
        periods=None,
        states={"wear": range(states)},
        choices=["keep", "replace"],
        utility=lambda s, p: {"keep": -p["upkeep"] * s.wear / states, "replace": -p["price"]},
        moves=lambda s, p: {"keep": wear(s.wear), "replace": wear(0)},
        discount=0.99,
        parameters={"upkeep": dpsjax.Parameter(1), "price": dpsjax.Parameter(2)},
    )


@built_apart
def fleet(states):
    first = pd.DataFrame({"wear": np.zeros(200, dtype=int)})
    return dpsjax.simulate(machines(states), {"upkeep": 1.5, "price": 4}, first, periods=50)


def trial(count, controls=30):
    """Continuous controls `x0`, `x1`, ..., and clusters of ten."""
    generator = np.random.default_rng(16)
    rows = pd.DataFrame(generator.normal(size=(count, controls))).add_prefix("x")
    rows["cluster"] = np.arange(count) // 10
    rows["treated"], rows["group"] = rows.cluster % 2, generator.integers(8, size=count)
    effect = rows.treated * (0.3 + 0.3 * rows.x1)
    return rows.assign(y=rows.x0 + np.sin(rows.x2) / 2 + effect + generator.normal(size=count))


@built_apart
def trial_file(count):
    path = folder() / f"trial-{count}.csv"
    trial(count).round(5).to_csv(path, index=False)
    return path


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
