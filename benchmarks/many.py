"""Models with many choices or branches, on simulated data: cold fits, beside small models.

    python -m benchmarks.many

Every fit runs in a process of its own, with no compiled code kept. The models are written as the
manual has them, with Python loops; `migration` uses arrays.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.stats import norm

import dpsjax
from benchmarks.timing import peak_gib, python
from dpsjax import Parameter

PAIRS = {"entry": (5, 51), "brands": (5, 100), "migration": (50,)}
REPEATS = 3


def entry(points):
    """Firms enter and leave a market whose demand is an AR(1), on Tauchen's grid."""
    demand = np.linspace(-3, 3, points)
    ends = np.r_[-np.inf, (demand[1:] + demand[:-1]) / 2, np.inf]
    matrix = np.diff(norm.cdf((ends - 0.8 * demand[:, None]) / 0.6))

    def utility(s, p):
        z = s.tables["demand"][s.z]
        profit = p["fixed"] + p["slope"] * z + p["curve"] * z**2
        return {"out": 0.0, "in": profit - (p["entry"] + p["entry_slope"] * z) * (1 - s.active)}

    def moves(s, p):
        return {
            choice: [(s.tables["P"][s.z, j], {"z": j, "active": active}) for j in range(points)]
            for active, choice in enumerate(["out", "in"])
        }

    truth = {"fixed": -0.5, "slope": 1.0, "curve": 0.1, "entry": 2.0, "entry_slope": 0.3}
    model = dpsjax.Model(
        states={"z": range(points), "active": [0, 1]},
        choices=["out", "in"],
        periods=None,
        discount=0.95,
        utility=utility,
        moves=moves,
        tables={"P": matrix, "demand": demand},
        parameters=dict.fromkeys(truth, Parameter()),
    )
    return model, truth, pd.DataFrame({"z": [points // 2] * 1000, "active": 0}), 20


def brands(count):
    """Shoppers choose among brands, and pay to switch from the last one."""
    generator = np.random.default_rng(0)
    price, quality = generator.uniform(1, 3, count), generator.normal(size=count)
    names = [f"brand {j}" for j in range(count)]

    def utility(s, p):
        return {
            name: p["quality"] * quality[j]
            + (p["price"] + p["price:income"] * s.income) * price[j]
            - p["switch"] * (s.last != j)
            for j, name in enumerate(names)
        }

    truth = {"quality": 0.5, "price": -1.0, "price:income": 0.2, "switch": 2.0}
    model = dpsjax.Model(
        states={"last": range(count)},
        choices=names,
        periods=range(10),
        discount=0.9,
        covariates=["income"],
        utility=utility,
        moves=lambda s, p: {name: {"last": j} for j, name in enumerate(names)},
        parameters=dict.fromkeys(truth, Parameter()),
    )
    shoppers = {"last": generator.integers(count, size=2000), "income": np.arange(2000) % 3}
    return model, truth, pd.DataFrame(shoppers).assign(period=0), None


def migration(count):
    """Workers of two types choose where to live for 20 years, drawn by wages and by home."""
    generator = np.random.default_rng(0)
    spot = generator.uniform(size=(count, 2))
    tables = {"wage": generator.normal(size=count)}
    tables["distance"] = np.linalg.norm(spot[:, None] - spot, axis=2)
    places = np.arange(count)

    def utility(s, p):
        moving = (places != s.place) * (p["move"] + p["distance"] * s.tables["distance"][s.place])
        return p["wage"] * s.tables["wage"] + p["home"] * jnp.equal(places, s.home) - moving

    truth = {"wage": 0.15, "home": 0.4, "distance": 1.5, "move[1]": 4.0, "move[2]": 8.0}
    model = dpsjax.Model(
        states={"place": range(count)},
        choices=[f"place {j}" for j in places],
        periods=range(20),
        discount=0.95,
        covariates=["home"],
        utility=utility,
        moves=lambda s, p: {"place": places},
        tables=tables,
        types=dpsjax.Types(2, first_states=False),
        parameters={x: Parameter() for x in ("wage", "home", "distance")}
        | {"move": Parameter([3, 6], by_type=True)},
    )
    home = generator.integers(count, size=2000)
    workers = pd.DataFrame({"home": home, "place": home, "period": 0})
    return model, truth | {"share[2:const]": 0.0}, workers, None


def simulated(name, size):
    model, truth, people, periods = globals()[name](size)
    return dpsjax.simulate(model, truth, people, periods=periods).rename_axis("who").reset_index()


def cold_fit(name, size, path):
    frame, began = pd.read_parquet(path), time.perf_counter()
    model, truth, *_ = globals()[name](size)
    fit = dpsjax.Problem(model, frame, choice="choice", person="who").fit()
    misses = [abs(fit.params[x] - value) / fit.std_errors[x] for x, value in truth.items()]
    found = {"seconds": time.perf_counter() - began, "gib": peak_gib(), "miss": max(misses)}
    print(json.dumps(found | {"converged": fit.converged}))


def main(names):
    for name in names:
        seconds = []
        for size in PAIRS[name]:
            with tempfile.TemporaryDirectory() as folder:
                command = "-m", "benchmarks.many", "--step", name, size, Path(folder) / "rows"
                # The first run only simulates the rows.
                outputs = [python(*command, caches=folder).output for _ in range(REPEATS + 1)]
            runs = pd.DataFrame(json.loads(each.splitlines()[-1]) for each in outputs[1:])
            seconds.append(runs.seconds.median())
            print(
                f"{name} {size}: {seconds[-1]:.1f} s, {runs.gib.max():.2f} GiB, converged "
                f"{runs.converged.all()}, at most {runs.miss.max():.1f} errors from the truth"
            )
        if len(seconds) > 1:
            print(f"{name}: {seconds[1] / seconds[0]:.2f} times as long")


if __name__ == "__main__":
    if sys.argv[1:2] != ["--step"]:
        main(sys.argv[1:] or PAIRS)
    elif Path(sys.argv[4]).exists():
        cold_fit(sys.argv[2], int(sys.argv[3]), sys.argv[4])
    else:
        simulated(sys.argv[2], int(sys.argv[3])).to_parquet(sys.argv[4])
