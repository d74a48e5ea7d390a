"""The smallest effect that an experiment can detect, and the sample that an effect needs."""

import bisect
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from evaluation import Context, Cost, InputError, Rule

MOST_UNITS = 10**12


def minimum_detectable_effect(
    n: int,
    *,
    std_dev: float = 1,
    share_treated: float = 0.5,
    explained: float = 0,
    cluster_size: float = 1,
    icc: float = 0,
    power: float = 0.8,
    alpha: float = 0.05,
) -> float:
    """For `n` people and a two-sided test, with t on the number of clusters less two.

    Covariates explain the share `explained` of the outcome's variance, and `icc` is the correlation
    within clusters of what they leave.
    """
    for name, holds, needed in (
        ("std_dev", 0 < std_dev < math.inf, "positive"),
        ("share_treated", 0 < share_treated < 1, "between 0 and 1"),
        ("explained", 0 <= explained < 1, "at least 0 and below 1"),
        ("cluster_size", 1 <= cluster_size < math.inf, "at least 1"),
        ("icc", 0 <= icc <= 1, "from 0 to 1"),
        ("alpha", 0 < alpha < 1, "between 0 and 1"),
        ("power", alpha < power < 1, "between alpha and 1"),
        ("n", n >= 3 * cluster_size, "enough for three people or clusters"),
    ):
        if not holds:
            raise InputError(f"{name} must be {needed}.")
    quantiles = stdtrit(n / cluster_size - 2, [power, 1 - alpha / 2]).sum()
    variance = std_dev**2 * (1 - explained) * (1 + (cluster_size - 1) * icc)
    return float(quantiles * math.sqrt(variance / n / (share_treated * (1 - share_treated))))


def sample_size(effect: float, *, cluster_size: float = 1, **design: Any) -> int:
    """The fewest people, in whole clusters, whose minimum detectable effect is at most `effect`."""

    def suffices(units: int) -> bool:
        people = math.ceil(units * cluster_size)
        return minimum_detectable_effect(people, cluster_size=cluster_size, **design) <= abs(effect)

    if not (math.isfinite(cluster_size) and suffices(MOST_UNITS)):
        raise InputError(f"No sample can detect an effect of {effect}.")
    return math.ceil(bisect.bisect_left(range(MOST_UNITS), True, lo=3, key=suffices) * cluster_size)


class Pilot(NamedTuple):
    std_dev: float
    explained: float
    cluster_size: float
    icc: float


def from_pilot(frame: pd.DataFrame, **roles: Any) -> Pilot:
    """What earlier data say of the design, with plug-in controls. `roles` are those of `Trial`."""
    from reduced_form.selection import select_controls  # scikit-learn, which the formula can spare
    from reduced_form.trial import Trial

    trial = Trial(frame, **roles)
    controls, rows = select_controls(trial, {"outcome": trial.outcome}, "plugin", 0)[0], trial.rows
    arms = trial.arms.to_numpy()
    found = rows.regress(trial.outcome, arms, controls.to_numpy())
    unstratified = replace(rows, stratum=np.zeros_like(rows.stratum))
    variance = unstratified.regress(trial.outcome, arms, arms[:, :0]).residual_variance
    if not variance:
        raise InputError("The outcome does not vary.")
    explained = max(1 - found.residual_variance / variance, 0)
    if rows.cluster is None:
        return Pilot(math.sqrt(variance), explained, 1, 0)
    sizes, totals = np.bincount(rows.cluster), np.bincount(rows.cluster, found.residuals)
    squares, pairs = found.residuals @ found.residuals, sizes @ (sizes - 1)
    icc = (totals @ totals - squares) / max(pairs, 1) / (squares / sizes.sum())
    # Unequal clusters cost as much as equal ones of the size that the average person is in.
    inflation = 1 + (sizes @ sizes / sizes.sum() - 1) * max(icc, 0)
    equivalent = min((inflation - 1) / (sizes.mean() - 1), 1) if pairs else 0
    return Pilot(math.sqrt(variance), explained, float(sizes.mean()), float(equivalent))


def from_rules(left: Rule, right: Rule, people: Context, cost: Cost | None = None) -> Pilot:
    """The design of an experiment that would tell two rules apart, from today's untreated people.

    Its clusters are like theirs. Treated outcomes are taken to be as noisy as untreated ones.
    """
    used = ~people.treated & ~np.isnan(people.outcome) & (people.weight > 0)
    people.refuse_withheld([*left.columns, *right.columns], "A rule")
    rows, outcome = people.covariates()[used], people.outcome[used]
    unit = pd.factorize(people.unit[used])[0]
    if len(set(unit)) < 3:
        raise InputError("This needs the outcomes of at least three untreated people or clusters.")
    differences, weight = left(rows) - right(rows), people.weight[used] / people.weight[used].sum()
    if not differences.any():
        raise InputError("The two rules treat the same people, so nothing can tell them apart.")
    arms = differences * [outcome, outcome - (cost or Cost())(rows, outcome)]
    variance = np.mean([np.sum(np.bincount(unit, weight * (x - weight @ x)) ** 2) for x in arms])
    # With a correlation of 1, the formula takes each cluster as one observation.
    units = unit.max() + 1
    return Pilot(math.sqrt(variance * units**2 / (units - 1)), 0, len(unit) / units, 1)
