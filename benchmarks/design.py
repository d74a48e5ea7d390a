"""The designed schedule's reported gain beside its true gain, over refits of simulated children.

    python -m benchmarks.design [--draws 200] [--children 3000] [--types 3] [--budget 300]

Each fit starts once, at the truth. The true gain is the chosen schedule's at the true parameters.
"""

import argparse
from unittest import mock

import numpy as np
import pandas as pd

import dpsjax
from benchmarks.progresa import demo_model
from dpsjax.schooling import design, simulated
from dpsjax.schooling.grants import Grant
from dpsjax.schooling.lifetime import ENROLMENT, Lifetime


def model_and_truth(types):
    if types == 3:
        return demo_model(), simulated.TRUTH
    settings = dict(demo_model().settings) | {"types": 1, "type_shares": ()}
    truth = {x: y for x, y in simulated.TRUTH.items() if not x.startswith(("type", "share"))}
    return dpsjax.SchoolingModel(**settings), truth | {"type[1]": 3}


def judged(fit, truth, **options):
    with mock.patch.object(design, "FRONTIER", ()):  # which is most of the work
        found = dpsjax.design_schedule(fit, **options)
    c, lifetime = fit.schooling.settings, Lifetime(fit, None)
    new, old = (
        lifetime.total(ENROLMENT, truth, each.table(c.ages, c.last_grade))[0]
        for each in (Grant(**found.schedule), c.grant)
    )
    row, true = found.totals.loc["enrolment"], new - old
    uncorrected = row["designed"] - row["current"]
    return {
        "true": true,
        "uncorrected": uncorrected,
        "reported": row["difference"],
        "bias": row["difference"] - true,
        "uncorrected_covers": abs(uncorrected - true) < 1.96 * row["std_error_as_given"],
        "covers": found.interval[0] < true < found.interval[1],
    }


def main(draws, children, types, budget):
    (model, truth), found = model_and_truth(types), []
    before = simulated.children_before_choosing(children, 0)
    for seed in range(1000, 1000 + draws):
        rows = simulated.with_enrolment(model, truth, before, seed)
        fit = dpsjax.Problem(model, rows, choice="enrolled").fit(starts=1, start=truth)
        if fit.converged and fit.params["wage"] * fit.params["grant_ratio"] > 0:
            found.append(judged(fit, truth, budget=budget))
    print(f"{len(found)} of {draws} fits could be designed on.")
    print(pd.DataFrame(found).astype(np.float64).agg(["mean", "sem"]).round(4).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--children", type=int, default=3000)
    parser.add_argument("--types", type=int, default=3, choices=[1, 3])
    parser.add_argument("--budget", type=float)
    main(**vars(parser.parse_args()))
