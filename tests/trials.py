"""A small simulated trial, for the tests of rules and contrasts."""

import numpy as np
import pandas as pd

from evaluation import Cost, Experiment

COST = Cost.per_outcome("age", {6: 0.09, 8: 0.12, 10: 0.15})


def trial(villages=40, size=25, seed=0):
    """Half of each province's villages are treated. The grant pays for itself from age 13."""
    generator = np.random.default_rng(seed)
    village = np.repeat(np.arange(villages), generator.integers(size // 2, size * 3 // 2, villages))
    count = len(village)
    frame = pd.DataFrame({"child": np.arange(count) + 1, "village": village})
    frame["province"], frame["treated"] = village % 4, (village // 4) % 2
    frame["age"], frame["male"] = (
        generator.integers(6, 17, count),
        generator.integers(2, size=count),
    )
    frame["weight"] = generator.uniform(0.5, 2, count)
    chance = 0.9 - 0.06 * (frame["age"] - 6) + generator.uniform(-0.08, 0.08, villages)[village]
    chance += 0.35 * frame["treated"] * (frame["age"] >= 13)
    frame["enrolled"] = (generator.random(count) < chance).astype(int)
    frame["grade"] = generator.binomial(frame["age"] - 6, 0.7) + frame["enrolled"]
    return frame


def experiment(frame, **roles):
    return Experiment(frame, **{"outcome": "enrolled", "treatment": "treated"} | roles)
