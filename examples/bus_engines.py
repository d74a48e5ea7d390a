"""Rust's (1987) model of when Harold Zurcher replaced a bus's engine.

    python examples/bus_engines.py [FILE]

FILE has a row for each bus and month, with `mileage_bin` (0 to 89), `replaced` (0 or 1), and
`bins_added`, the step that led into the month. Without a file, the data are simulated.
"""

import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd

import dpsjax
from dpsjax import Parameter
from evaluation import read_table

BINS = 90


def bus_model(step_shares):
    def utility(s, p):
        return {"keep": -0.001 * p["theta"] * s.mileage_bin, "replace": -p["RC"]}

    def moves(s, p):
        def drive(start):
            reached = jnp.minimum(start + np.arange(len(step_shares)), BINS - 1)
            return [(s.tables["step_shares"], {"mileage_bin": reached})]

        return {"keep": drive(s.mileage_bin), "replace": drive(0)}

    return dpsjax.Model(
        states={"mileage_bin": range(BINS)},
        choices=["keep", "replace"],
        utility=utility,
        moves=moves,
        parameters={"RC": Parameter(start=10, lower=0), "theta": Parameter(start=2)},
        discount=0.9999,
        periods=None,
        tables={"step_shares": np.asarray(step_shares)},
    )


class Buses(dpsjax.Specification):
    """The shares of the monthly steps are a first stage, for which the errors allow."""

    def declare(self, frame, weights):
        counts = np.bincount(frame["bins_added"], weights)
        return bus_model(counts / counts.sum())

    def state(self, model):
        return dict(model.tables)

    @classmethod
    def from_state(cls, state):
        return cls(), bus_model(state["step_shares"])


def estimate(buses, **settings):
    """The fit, and the log-likelihood of the steps. Rust's errors take the rows as independent."""
    fit = dpsjax.Problem(Buses(), buses, choice="replaced", errors="outer_product").fit(**settings)
    return fit, np.log(fit.model.tables["step_shares"][buses["bins_added"]]).sum()


def simulated():
    model, fleet = bus_model([0.39, 0.6, 0.01]), pd.DataFrame({"mileage_bin": [0] * 200})
    buses = dpsjax.simulate(model, {"RC": 10, "theta": 2.3}, fleet, periods=121, choice="replaced")
    start = buses["mileage_bin"] * (1 - buses["replaced"])
    buses["bins_added"] = buses["mileage_bin"] - start.groupby(level=0).shift()
    return buses.dropna().astype({"bins_added": int})


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print("Simulated data, with RC = 10 and theta = 2.3.")
    fit, of_steps = estimate(read_table(sys.argv[1]) if sys.argv[1:] else simulated())
    print(fit.headlines()[0], f"With the steps: {fit.loglik + of_steps:.3f}.")
    print(fit.table().round(4).to_string(index_names=False), *fit.warnings, sep="\n")
    subsidised = fit.counterfactual(params={"RC": lambda p: p["RC"] / 2}, periods=120)
    more = (subsidised - fit.counterfactual(periods=120)).totals.loc["replace"]
    print(f"At half the cost, a bus gets {more.value:.2f} more engines in ten years", end=" ")
    print(f"(standard error {more.std_error:.2f}).")
