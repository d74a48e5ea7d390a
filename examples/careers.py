"""A logit version of Keane and Wolpin's (1997) model of young men's careers.

    python examples/careers.py [FILE]

FILE has their columns: Identifier, Age, Experience_School, Choice (1 to 5) and Wage. Without a
file, the data are simulated. The fit by age is drawn in careers.png.
"""

import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dpsjax
from dpsjax import Parameter
from evaluation import read_table

CHOICES = ["school", "home", "white", "blue", "military"]
JOBS, AGES, MOST_SCHOOLING = CHOICES[2:], range(16, 33), 20


def log_wage(s, p, job):
    own, other = s[job], s.white + s.blue + s.military - s[job]
    experience = p[f"{job}:own"] * own - p["curvature"] * own**2 / 100 + p["other"] * other
    return p[f"{job}:schooling"] * (s.schooling - 10) + experience + p[f"{job}:wage"]


def utility(s, p):
    def switching(choice):
        return p[f"{choice}:entry"] * (s.last != CHOICES.index(choice))

    tuition = p["college"] * (s.schooling >= 12) + p["graduate"] * (s.schooling >= 16)
    school = p["school:age"] * (s.age - 16) - tuition - switching("school") + p["school"]
    return {
        "school": jnp.where(s.schooling < MOST_SCHOOLING, school, -jnp.inf),
        "home": p["home:age"] * (s.age - 16) - switching("home"),
        **{x: p["pay"] * (log_wage(s, p, x) - 9) + p[x] - switching(x) for x in JOBS},
    }


def moves(s, p):
    gains = {"school": {"schooling": jnp.minimum(s.schooling + 1, MOST_SCHOOLING)}, "home": {}}
    gains |= {job: {job: s[job] + 1} for job in JOBS}
    return {choice: gains[choice] | {"last": code} for code, choice in enumerate(CHOICES)}


MODEL = dpsjax.Model(
    period="age",
    periods=AGES,
    states={"schooling": range(7, 21), **dict.fromkeys(JOBS, range(18)), "last": range(5)},
    choices=CHOICES,
    utility=utility,
    moves=moves,
    terminal=lambda s, p: p["terminal:schooling"] * s.schooling,
    outcomes={"wage": lambda s, p: {x: dpsjax.LogNormal(log_wage(s, p, x), p["sd"]) for x in JOBS}},
    discount=0.9,
    types=dpsjax.Types(3, shares=["schooling"]),
    parameters={
        "school": Parameter([-0.5, 0.5, 1.5], by_type=True),
        **{f"{x}:wage": Parameter([8.9, 9.3, 9.1], by_type=True) for x in JOBS[:2]},
        "military:wage": Parameter(9),
        **{f"{x}:{term}": Parameter(0.07) for x in JOBS for term in ("schooling", "own")},
        **{f"{x}:entry": Parameter(1.5) for x in CHOICES},
        **{x: Parameter(-0.5) for x in JOBS},
        **{x: Parameter(0.5) for x in ("pay", "college", "graduate", "curvature")},
        **{x: Parameter() for x in ("other", "school:age", "home:age", "terminal:schooling")},
        "sd": Parameter(0.4, lower=0.01),
    },
)
START = {
    x: y
    for name in MODEL.parameters
    for x, y in zip(MODEL.labels(name), MODEL.starts(name), strict=True)
}
START |= dict.fromkeys(MODEL.types.parameter_names, 0.0)


def read_panel(path):
    """Experience is counted from age 16. Age 15 only supplies the last choice."""
    names = {"Identifier": "man", "Age": "age", "Experience_School": "schooling", "Wage": "wage"}
    men = read_table(path).rename(columns=names).sort_values(["man", "age"])
    men["choice"] = men["Choice"] - 1
    for job in JOBS:
        worked = (men["choice"] == CHOICES.index(job)) & (men["age"] >= 16)
        men[job] = worked.groupby(men["man"]).cumsum() - worked
    men["last"] = men.groupby("man")["choice"].shift()
    return men.query("age >= 16")


def simulated():
    men = pd.DataFrame({"man": range(1400), "age": 16, "last": 0, **dict.fromkeys(JOBS, 0)})
    return dpsjax.simulate(MODEL, START, men.assign(schooling=8 + men["man"] % 4), periods=11)


def draw_fit(fit, men, title):
    predicted = fit.counterfactual(std_errors=False).choices["value"].unstack()
    observed = pd.crosstab(men["age"], np.array(CHOICES)[men["choice"]], normalize="index")
    axes = Figure(figsize=(6.4, 4), layout="constrained").add_subplot()
    for number, choice in enumerate(CHOICES):
        axes.plot(predicted.loc[observed.index, choice], color=f"C{number}", label=choice)
        axes.plot(observed[choice], "o", color=f"C{number}", markersize=4)
    axes.set(xlabel="Age", ylabel="Share (points: data; lines: model)", title=title)
    axes.legend(frameon=False, ncols=2)
    axes.figure.savefig("careers.png", dpi=120)


if __name__ == "__main__":
    men = read_panel(sys.argv[1]) if sys.argv[1:] else simulated()
    title = "Choices by age" if sys.argv[1:] else "Simulated data"
    fit = dpsjax.Problem(MODEL, men, choice="choice", person="man").fit(starts=8)
    print(title, fit.summary(), sep="\n")
    draw_fit(fit, men, title)
    free = fit.counterfactual(params={"college": lambda p: p["college"] - 0.25})
    print("With college cheaper by a quarter of a shock:", free - fit.counterfactual(), sep="\n")
