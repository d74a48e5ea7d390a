"""Simulated children of a village-randomised grant, drawn from the schooling model itself."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dpsjax import simulate, solve
from dpsjax.runtime.streams import stream
from dpsjax.schooling.fit import Scenarios
from dpsjax.schooling.model import SchoolingModel

CHILDREN_A_VILLAGE = 80

# Invented. They give falling enrolment with age, and a grant that raises it by about 0.06.
TRUTH = {
    "wage": 0.003,
    "grant_ratio": 1.5,
    "type[1]": 0.0,
    "type[2]": 3.0,
    "type[3]": 6.0,
    "age[boys]": -0.35,
    "age[girls]": -0.4,
    "taste[head_schooled]": 0.4,
    "behind[1]": -0.2,
    "behind[2]": -0.6,
    "behind[3+]": -1.0,
    "secondary[boys]": -1.0,
    "secondary[girls]": -1.2,
    "secondary[secondary_km]": -0.12,
    "terminal[scale]": 15.0,
    "terminal[slope]": 0.2,
    "terminal[secondary]": 2.0,
    "share[2:const]": 2.0,
    "share[2:age]": -0.3,
    "share[2:grade]": 0.3,
    "share[2:male]": 0.1,
    "share[2:head_schooled]": 0.2,
    "share[3:const]": 2.5,
    "share[3:age]": -0.7,
    "share[3:grade]": 0.7,
    "share[3:male]": 0.2,
    "share[3:head_schooled]": 0.4,
}


def children_before_choosing(count: int, seed: int) -> pd.DataFrame:
    generator = stream(seed, "children")
    villages = max(count // CHILDREN_A_VILLAGE, 4)
    village = np.sort(generator.integers(villages, size=count))
    age = generator.integers(7, 17, count)
    return pd.DataFrame(
        {
            "child": np.arange(1, count + 1),
            "village": village + 1,
            "treated": (generator.permutation(villages) < 0.6 * villages).astype(int)[village],
            "age": age,
            "grade": generator.binomial(age - 6, 0.78),
            "male": generator.integers(2, size=count),
            "head_schooled": generator.binomial(1, 0.7, count),
            "secondary_km": generator.gamma(1.5, 1.6, villages).round(2)[village],
            "log_wage_level": generator.normal(5.0, 0.3, villages).round(3)[village],
        }
    )


def with_enrolment(
    model: SchoolingModel, params: Mapping[str, float], children: pd.DataFrame, seed: int
) -> pd.DataFrame:
    drawn = simulate(model, params, children, seed=seed, choice="enrolled")
    return drawn.drop(columns="simulated_type")


def true_mean_effect(
    model: SchoolingModel, params: Mapping[str, float], children: pd.DataFrame
) -> float:
    without, given = Scenarios.of(solve(model, params, children))
    return float((given.by_row() - without.by_row()).mean())
