"""The tutorial's workers, declared to the engine, and simulated in NumPy without it."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit

import dpsjax
from dpsjax import Parameter

AGES, LEARNING, DISCOUNT, DISTANCES = range(20, 30), np.linspace(0.9, 0.5, 10), 0.95, 5
TRUTH = {"returns": 0.6, "commute": 0.4, "taste[1]": -2, "taste[2]": 0.5, "share[2:const]": 0}
# One type, whose health is hidden. The sick dislike work, and a noisy test hints at who they are.
SICKLY = {"returns": 0.6, "commute": 0.4, "taste": 0.5, "illness": 2.0, "shift": 1.5}
SICKLY |= {"health[0->1]": 0.15, "health[1->0]": 0.3, "health[1:const]": -1.0}


def utility(s, p):
    pay = p["returns"] * jnp.log1p(s.experience) - p["commute"] * s.distance
    return {"home": 0.0, "work": pay + p["taste"]}


def moves(s, p):
    learns = s.tables["learning"][s.age - 20]
    return {"home": {}, "work": [(learns, {"experience": s.experience + 1}), (1 - learns, {})]}


def model(**changes):
    declared = {
        "period": "age",
        "periods": AGES,
        "states": {"experience": range(11)},
        "choices": ["home", "work"],
        "covariates": ["distance"],
        "tables": {"learning": LEARNING},
        "utility": utility,
        "moves": moves,
        "discount": DISCOUNT,
        "types": dpsjax.Types(2),
        "parameters": {
            "returns": Parameter(start=0.5),
            "commute": Parameter(lower=0),
            "taste": Parameter(start=[-1, 0], by_type=True),
        },
    }
    return dpsjax.Model(**declared | changes)


def sickly_model():
    def sickly(s, p):
        return {"home": 0.0, "work": utility(s, p)["work"] - p["illness"] * s.health}

    def test(s, p):
        return dict.fromkeys(["home", "work"], dpsjax.Normal(p["shift"] * s.health, 1.0))

    starts = {"returns": 0.5, "commute": 0, "taste": 0, "illness": 1, "shift": 1}
    return model(
        states={"experience": range(11), "health": dpsjax.Hidden(2)},
        utility=sickly,
        outcomes={"test": test},
        types=dpsjax.Types(),
        parameters={name: Parameter(start) for name, start in starts.items()},
    )


def chance_of_work(p, tastes, changes, learning):
    """[age, distance, experience, kind], where kinds are types or states of health."""
    distance, experience = np.ogrid[:DISTANCES, :11]
    pay = (p["returns"] * np.log1p(experience) - p["commute"] * distance)[..., None] + tastes
    value, found = np.zeros_like(pay), []
    for learns in learning[::-1]:
        home = DISCOUNT * value @ changes.T
        work = pay + learns * np.roll(home, -1, axis=1) + (1 - learns) * home
        value = np.logaddexp(home, work)
        found.append(expit(work - home))
    return np.array(found[::-1])


def panel(people, seed, p=TRUTH, learning=LEARNING):
    """Simulated. `learning` is by age, or by age and type. The true `kind` is in the table."""
    draw = np.random.default_rng(seed)
    if sickly := "illness" in p:
        falls, mends = p["health[0->1]"], p["health[1->0]"]
        tastes, second = [p["taste"], p["taste"] - p["illness"]], expit(p["health[1:const]"])
    else:
        falls, mends = 0, 0
        tastes, second = [p["taste[1]"], p["taste[2]"]], expit(p["share[2:const]"])
    changes = np.array([[1 - falls, falls], [mends, 1 - mends]])
    learning = np.broadcast_to(np.reshape(learning, (len(AGES), -1)), (len(AGES), 2))
    works = chance_of_work(p, np.array(tastes), changes, learning)
    distance, experience = np.arange(people) % DISTANCES, np.zeros(people, dtype=int)
    kind, waves = (draw.random(people) < second) * 1, []
    for t, age in enumerate(AGES):
        choice = (draw.random(people) < works[t, distance, experience, kind]) * 1
        wave = {"id": range(people), "age": age, "distance": distance, "experience": experience}
        test = {"test": draw.normal(p["shift"] * kind)} if sickly else {}
        waves.append(pd.DataFrame(wave | test | {"choice": choice, "kind": kind}))
        experience = experience + choice * (draw.random(people) < learning[t, kind])
        kind = (draw.random(people) < changes[kind, 1]) * 1
    return pd.concat(waves, ignore_index=True)


def entering_late(rows, seed):
    """Each person is first seen at an age from 20 to 25."""
    first = np.random.default_rng([1, seed]).integers(20, 26, rows["id"].max() + 1)
    return rows[rows["age"] >= first[rows["id"]]]


def missing(rows, seed, name):
    """A fifth of the column is lost at random."""
    lost = np.random.default_rng([2, seed]).random(len(rows)) < 0.2
    return rows.assign(**{name: rows[name].mask(lost)})
