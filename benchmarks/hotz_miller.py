"""How often Hotz and Miller's estimator is refused, and how often it covers when it is not.

python -m benchmarks.hotz_miller [--draws 200] [--cases full first_5_periods ...]
"""

import argparse
from unittest import mock

import numpy as np
import pandas as pd

import dpsjax
from benchmarks.moments import Workers

FINITE, ENDLESS = Workers((-0.5,)), Workers((-0.8,), horizon=False)
CASES = {  # the workers, each one's distance, and how many of the ten periods are seen
    "full": (FINITE, np.arange(2000.0) % 5, 10),
    "first_8_periods": (FINITE, np.arange(2000.0) % 5, 8),
    "first_5_periods": (FINITE, np.arange(2000.0) % 5, 5),
    "100_people": (FINITE, np.arange(100.0) % 5, 10),
    "continuous": (FINITE, np.linspace(0, 4, 500), 10),
    "no_horizon": (ENDLESS, np.arange(2000.0) % 5, 10),
    "states_never_seen": (ENDLESS, np.arange(2000.0) % 5, 2),
}


def problem_of(case, generator):
    workers, distance, periods = CASES[case]
    panel = workers.panel(distance, generator)
    seen = panel[panel["period"] < periods]
    return dpsjax.Problem(workers.model, seen, choice="choice", person="id", starts=1)


def rates(case, draws):
    from dpsjax.estimators import choice_probabilities as module

    generator, truth, found = np.random.default_rng(0), CASES[case][0].truth, []
    judge = module.refuse_unsupported

    def noting(*given):  # so that the refused estimates can be seen too
        try:
            judge(*given)
        except dpsjax.InputError:
            found[-1]["refused"] = True

    for _ in range(draws):
        found.append({"refused": False})
        with mock.patch.object(module, "refuse_unsupported", noting):
            table = problem_of(case, generator).fit(estimator="hotz_miller").table()
        missed = (table["estimate"] - pd.Series(truth)).abs()
        found[-1]["covers"] = (missed < 1.96 * table["std_error"]).mean()
    refused, covers = pd.DataFrame(found).to_numpy(float).T
    given = f"{covers[refused == 0].mean():.1%}" if not refused.all() else "none"
    return f"refused {refused.mean():.1%}; those given cover {given}; all cover {covers.mean():.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    given = parser.parse_args()
    for name in given.cases:
        print(f"{name}: {rates(name, given.draws)}", flush=True)
