"""Simulated trials for `double_selection`. Each draws a table, its roles and the true effect.

Clusters have a deviation of 0.4 beside their people's 1, unless `spread` says otherwise.
"""

from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from reduced_form import double_selection


def villages(generator, count, treated, size=20, unequal=0.0, spread=0.4, block=0, **roles):
    """`treated` villages in all, or in each `block`. `unequal` is the deviation of log sizes."""
    sizes = np.ceil(size * generator.lognormal(-(unequal**2) / 2, unequal, count)).astype(int)
    village, width = np.arange(count).repeat(sizes), block or count
    rank = generator.random((count // width, width)).argsort(axis=1).ravel()
    frame = pd.DataFrame({"village": village, "block": village // width})
    frame["d"] = (rank < treated)[village] * 1
    frame["x"] = generator.normal(size=len(frame)) + generator.normal(size=count)[village]
    frame["w"] = generator.gamma(2, 1, len(frame))
    level = generator.normal(size=count)[frame["block"]] + 0.5 * frame["x"] * ("always" in roles)
    noise = spread * generator.normal(size=count)[village] + generator.normal(size=len(frame))
    clustered = {"cluster": "village"} if size > 1 else {}
    return frame.assign(y=level + noise), {"strata": "block", **clustered, **roles}, 0


def larger_gain_more(generator, count=200, block=2):
    """Villages of 10 gain nothing and those of 40 gain 1. Strata are not matched on size."""
    sizes = generator.choice([10, 40], count)
    frame = pd.DataFrame({"village": np.arange(count).repeat(sizes)})
    frame["block"], village = frame["village"] // block, frame["village"]
    frame["d"] = generator.random((count // block, block)).argsort(axis=1).ravel()[village] % 2
    noise = 0.3 * generator.normal(size=count)[village] + generator.normal(size=len(frame))
    frame["y"] = frame["d"] * (sizes[village] == 40) + noise
    return frame, {"strata": "block", "cluster": "village"}, 0.8


def unequal_shares(generator, size, shares=(0.5, 0.1), strata=2):
    """The effect is 1 in strata treated at the first share, else 0. Many strata are a sample."""
    kind = np.arange(2) if strata == 2 else generator.integers(2, size=strata)
    stratum = np.arange(strata).repeat(size)
    rank = generator.random((strata, size)).argsort(axis=1).ravel()
    frame = pd.DataFrame({"s": stratum})
    frame["d"] = (rank < size * np.array(shares)[kind[stratum]]) * 1
    frame["y"] = frame["d"] * (kind[stratum] == 0) + stratum + generator.normal(size=len(rank))
    return frame, {"strata": "s"}, 0.5


def within_schools(generator, schools=30):
    """Pupils are randomised in each school, at its own rate. Schools differ in their effect."""
    school = np.arange(schools).repeat(generator.integers(20, 60, schools))
    rate, effect = generator.uniform(0.2, 0.6, schools), generator.normal(0.3, 0.3, schools)
    frame = pd.DataFrame({"school": school, "d": generator.binomial(1, rate[school])})
    frame["y"] = school + effect[school] * frame["d"] + generator.normal(size=len(school))
    return frame, {"strata": "school", "cluster": "school"}, 0.3


def two_waves(generator, count=40, size=10):
    child = np.arange(count * size).repeat(2)
    frame = pd.DataFrame({"child": child, "village": child // size, "wave": [0, 1] * count * size})
    frame["d"] = frame["wave"] * (frame["village"] < 0.6 * count)
    trend = 0.3 * generator.normal(size=count)[frame["village"]] * frame["wave"]
    frame["y"] = generator.normal(size=count * size)[child] + trend + 0.2 * frame["d"]
    frame["y"] += generator.normal(size=len(frame))
    return frame, {"strata": "child", "cluster": "village", "always": "wave"}, 0.2


def control_with_gaps(generator, confounding, rows=1000):
    x = generator.normal(size=rows)
    d = (confounding * x + generator.normal(size=rows) > 0) * 1
    frame = pd.DataFrame({"d": d, "y": 0.5 * d + x + generator.normal(size=rows)})
    frame["x"] = np.where(generator.random(rows) < 0.2, np.nan, x)
    return frame, {"controls": "x"}, 0.5


def many_categories(generator, rows=2000, count=500):
    code = generator.integers(count, size=rows)
    level = generator.normal(size=count)[code]
    d = (level + generator.normal(size=rows) > 0) * 1
    frame = pd.DataFrame({"d": d, "y": 0.5 * d + level + generator.normal(size=rows)})
    return frame.assign(place=[f"place {x}" for x in code]), {"controls": "place"}, 0.5


def three_arms(generator):
    frame, roles, _ = villages(generator, 60, 0, unequal=0.5, block=6)
    frame["d"] = generator.permuted(np.tile([0, 0, 0, 1, 1, 2], (10, 1)), axis=1).ravel()[
        frame["village"]
    ]
    return frame, roles, 0


DESIGNS = {
    "50 pairs of villages": partial(villages, count=100, treated=1, block=2),
    "24 pairs": partial(villages, count=48, treated=1, block=2),
    "6 pairs": partial(villages, count=12, treated=1, block=2),
    "50 pairs of unequal villages, with a control": partial(
        villages, count=100, treated=1, block=2, unequal=0.7, always="x"
    ),
    "100 pairs, in which larger villages gain more": larger_gain_more,
    "The same in 50 strata of 4": partial(larger_gain_more, block=4),
    "200 pairs of people": partial(villages, count=400, treated=1, block=2, size=1),
    "2 treated clusters of 50": partial(villages, count=50, treated=2),
    "3 of 50": partial(villages, count=50, treated=3),
    "5 of 50": partial(villages, count=50, treated=5),
    "6 of 60 unequal ones": partial(villages, count=60, treated=6, unequal=0.7),
    "6 of 60 very unequal ones": partial(villages, count=60, treated=6, unequal=1.2),
    "30 of 60 very unequal ones": partial(villages, count=60, treated=30, unequal=1.2),
    "10 of 20 unequal ones, survey weights and a control": partial(
        villages, count=20, treated=10, unequal=0.7, weights="w", always="x"
    ),
    "One treated class of 4 in 40 schools": partial(
        villages, count=160, treated=1, block=4, unequal=0.2
    ),
    "3 treated rows of 200": partial(villages, count=200, treated=3, size=1),
    "6 treated rows of 200": partial(villages, count=200, treated=6, size=1),
    "Two strata treated at 50% and 10%": partial(unequal_shares, size=500),
    "40 strata of 20, treated at 50% and 5%": partial(
        unequal_shares, size=20, shares=(0.5, 0.05), strata=40
    ),
    "Pupils randomised within 30 schools, which are the clusters": within_schools,
    "Two waves, with child effects in 40 villages": two_waves,
    "A control that confounds, 20% missing": partial(control_with_gaps, confounding=1),
    "The same control in a randomised trial": partial(control_with_gaps, confounding=0),
    "A control of 500 categories that confounds": many_categories,
    "Three arms in 10 strata of 6 villages": three_arms,
}


def covers(design, seed):
    frame, roles, truth = design(np.random.default_rng(seed))
    low, high = double_selection(frame, outcome="y", treatment="d", **roles).conf_int
    return np.mean((low <= truth) & (truth <= high))


def measure(design, draws):
    return [np.mean(Parallel(-1)(delayed(covers)(design, seed) for seed in range(draws)))]
