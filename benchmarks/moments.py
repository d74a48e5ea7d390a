"""Coverage of `match_moments`, and the size of its test of fit, on data from plain NumPy.

    python -m benchmarks.moments [--draws 1000] [--cases one_type types no_horizon]

People work or stay at home, and work may add experience. With no horizon, a year at home loses it.
The moments are each period's share in work, and the mean of experience and of its square.
"""

import argparse
import re
from dataclasses import dataclass
from functools import cached_property
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit

import dpsjax
from dpsjax import Parameter

PERIODS, LEARNS, DISCOUNT = 10, 0.7, 0.9


@dataclass(frozen=True)
class Workers:
    tastes: tuple[float, ...]  # of equally common types
    horizon: bool = True
    returns: float = 0.6
    commute: float = 0.4
    free: tuple[str, ...] = ("returns", "taste", "share[2:const]")

    @property
    def most(self):
        return PERIODS if self.horizon else 4

    @cached_property
    def model(self):
        def utility(s, p):
            pay = p["returns"] * jnp.log1p(s.experience) - p["commute"] * s.distance
            return {"home": 0.0, "work": p["taste"] + pay}

        def moves(s, p):
            more = {"experience": jnp.minimum(s.experience + 1, self.most)}
            home = {} if self.horizon else {"experience": 0}
            return {"home": home, "work": [(LEARNS, more), (1 - LEARNS, {})]}

        several = len(self.tastes) > 1
        return dpsjax.Model(
            periods=range(PERIODS) if self.horizon else None,
            states={"experience": range(self.most + 1)},
            choices=["home", "work"],
            covariates=["distance"],
            utility=utility,
            moves=moves,
            discount=DISCOUNT,
            types=dpsjax.Types(len(self.tastes)),
            parameters={
                "returns": Parameter(0.5),
                "commute": Parameter(0.5),
                "taste": Parameter([-1, 0], by_type=True) if several else Parameter(),
            },
        )

    @property
    def truth(self):
        common = {"returns": self.returns, "commute": self.commute}
        if len(self.tastes) == 1:
            return common | {"taste": self.tastes[0]}
        return common | {
            "taste[1]": self.tastes[0],
            "taste[2]": self.tastes[1],
            "share[2:const]": 0,
        }

    def panel(self, distance, generator):
        """Backward induction and a simulation that share no code with dpsjax."""
        count, level = len(distance), np.arange(self.most + 1)
        taste = generator.choice(self.tastes, count)
        kinds, kind = np.unique(taste - self.commute * distance, return_inverse=True)
        pay = kinds[:, None] + self.returns * np.log1p(level)
        value, chances = np.zeros_like(pay), []
        for _ in range(PERIODS if self.horizon else 250):
            more = value[:, np.minimum(level + 1, self.most)]
            work = pay + DISCOUNT * (LEARNS * more + (1 - LEARNS) * value)
            home = DISCOUNT * (value if self.horizon else value[:, :1])
            value, chances = np.logaddexp(work, home), [expit(work - home), *chances]
        experience, rows = np.zeros(count, int), []
        for period in range(PERIODS):
            works = generator.random(count) < chances[period][kind, experience]
            rows.append([np.arange(count), np.full(count, period), experience, works])
            learns = works & (generator.random(count) < LEARNS)
            experience = np.minimum(experience + learns, self.most) * (works | self.horizon)
        panel = pd.DataFrame(np.hstack(rows).T, columns=["id", "period", "experience", "choice"])
        return panel.assign(distance=distance[panel["id"]])

    def moments(self, count, samples, generator):
        def drawn():
            return self.panel(generator.integers(0, 5, count) * 1.0, generator)

        panel, found = drawn(), []
        for period in range(PERIODS):
            panel = drawn() if samples == "cross_sections" else panel
            for moment in "choice == 'work'", "experience", "experience ** 2":
                panel = drawn() if samples == "independent" else panel
                rows = panel[panel["period"] == period]
                power = 2 if "**" in moment else 1
                values = rows["choice"] if "work" in moment else rows["experience"] ** power
                found.append((moment, f"period == {period}", values.mean(), values.sem()))
        table = pd.DataFrame(found, columns=["moment", "among", "value", "std_error"])
        return table[table["std_error"] > 0]

    def match(self, moments, **options):
        """Means by period cannot tell the spread of tastes from that of distances."""
        people = pd.DataFrame({"period": 0, "experience": 0, "distance": np.arange(5.0)})
        fixed = {name: value for name, value in self.truth.items() if name not in self.free}
        options = {"fixed": fixed, "start": self.truth, "starts": 1} | options
        periods = None if self.horizon else PERIODS
        return dpsjax.match_moments(self.model, people, moments, periods=periods, **options)


CASES = {
    "one_type": Workers((-0.5,)),
    "types": Workers((-2.5, 1.0)),
    "share_alone": Workers((-2.5, 1.0), free=("share[2:const]",)),  # every moment pulls one way
    "no_horizon": Workers((-2.0, 0.5), horizon=False),
}


def rates(case, drawn_from, told, draws, people=2000):
    """For each thing that the fit is told: how often intervals cover, and the test rejects."""
    generator, found = np.random.default_rng(0), []
    for _ in range(draws):
        moments = case.moments(people, drawn_from, generator)
        for samples in told:
            with mock.patch("dpsjax.estimators.moments.REJECTED", 2):  # so that it gives every p
                fit = case.match(moments, samples=samples)
            p = float(re.search(r"p = (.*)\)", " ".join(fit.warnings))[1])
            errors = {x: y for x, y in fit.std_errors.items() if y}
            covers = {x: abs(fit.params[x] - case.truth[x]) < 1.96 * y for x, y in errors.items()}
            found.append({"told": samples or "nothing", **covers, "5%": p < 0.05, "1%": p < 0.01})
    return pd.DataFrame(found).groupby("told", sort=False).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    given = parser.parse_args()
    for name in given.cases:
        for drawn_from in "panel", "cross_sections", "independent":
            told = dict.fromkeys([None, drawn_from, "independent"])
            table = rates(CASES[name], drawn_from, told, given.draws)
            print(f"\n{name}, drawn from: {drawn_from}", table.round(3), sep="\n", flush=True)
