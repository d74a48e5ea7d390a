"""The smallest effect that an experiment can detect, and the sample that an effect needs."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from evaluation import Context, Cost, InputError, Rule, columns
from evaluation.estimators import EstimatorName, estimator_named

MOST_UNITS = 10**12


def minimum_detectable_effect(
    n: int,
    *,
    std_dev: float = 1,
    share_treated: float = 0.5,
    explained: float = 0,
    cluster_size: float = 1,
    icc: float = 0,
    cluster_cv: float = 0,
    power: float = 0.8,
    alpha: float = 0.05,
) -> float:
    """For `n` people and a two-sided test, with t on the number of clusters less two.

    Covariates explain the share `explained` of the outcome's variance, and `icc` is the correlation
    within clusters of what they leave. `cluster_cv` is the clusters' standard deviation in size,
    over their mean size.
    """
    for name, holds, needed in (
        ("std_dev", 0 < std_dev < math.inf, "positive"),
        ("share_treated", 0 < share_treated < 1, "between 0 and 1"),
        ("explained", 0 <= explained < 1, "at least 0 and below 1"),
        ("cluster_size", 1 <= cluster_size < math.inf, "at least 1"),
        ("cluster_cv", 0 <= cluster_cv < math.inf, "at least 0"),
        ("icc", 0 <= icc <= 1, "from 0 to 1"),
        ("alpha", 0 < alpha < 1, "between 0 and 1"),
        ("power", alpha < power < 1, "between alpha and 1"),
        ("n", n >= 3 * cluster_size, "enough for three people or clusters"),
    ):
        if not holds:
            raise InputError(f"{name} must be {needed}.")
    # Unequal clusters cost as much as equal ones of the size that the average person is in.
    size = cluster_size * (1 + cluster_cv**2)
    quantiles = stdtrit(max(n / size - 2, 1), [power, 1 - alpha / 2]).sum()
    variance = std_dev**2 * (1 - explained) * (1 + (size - 1) * icc)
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
    cluster_cv: float
    share_treated: float


def from_pilot(frame: pd.DataFrame, **roles: Any) -> Pilot:
    """What earlier data say of the design. `roles` are those of `double_selection`.

    The share treated is the pilot's own, or a half if it has no arms. With several, it is that of
    the smallest arm beside the controls.
    """
    # These need scikit-learn, which the formula can spare.
    from reduced_form.fixed_effects import FixedEffects, lies_within
    from reduced_form.regression import LeastSquares
    from reduced_form.selection import Analysis

    analysis = Analysis(frame, **{"weighting": "precision", **roles})
    context, sample = analysis.context, analysis.sample
    outcome = context.outcome[sample.used]
    chosen = analysis.controls.select(sample, {"outcome": outcome}, "plugin", 0)
    fixed = FixedEffects([sample.stratum, *chosen.factors.values()], sample.weight)
    fit = LeastSquares.on(fixed, np.column_stack([sample.terms, chosen.terms]))
    one_group = FixedEffects([np.zeros_like(sample.stratum)], sample.weight)
    variance = LeastSquares.on(one_group, sample.terms).variance(outcome)
    if not variance:
        raise InputError("The outcome does not vary.")
    left = fit.variance(outcome)
    share = 0.5
    if context.amounts is None and sample.names:
        control, *arms = np.bincount(sample.arm, minlength=len(sample.names) + 1)
        share = float(min(arms) / (min(arms) + control))
    deviation, explained = math.sqrt(variance), max(1 - left / variance, 0)
    sizes = np.bincount(sample.unit)
    if sizes.max() == 1 or not left:
        return Pilot(deviation, explained, float(sizes.mean()), 0, 0, share)
    # Strata made of whole clusters have taken their share of the clusters' variance.
    used = fixed.group.max() + 1 if lies_within(sample.unit, fixed.group).all() else 1
    if len(sizes) <= used:
        raise InputError("The correlation within clusters needs several clusters in a stratum.")
    totals = np.bincount(sample.unit, fit.residuals(outcome))
    between = totals @ totals * len(sizes) / (len(sizes) - used)
    icc = np.clip((between / left - sizes.sum()) / (sizes @ (sizes - 1)), 0, 1)
    size, spread = float(sizes.mean()), float(sizes.std() / sizes.mean())
    return Pilot(deviation, explained, size, float(icc), spread, share)


class ContrastNoise(NamedTuple):
    std_dev: float
    explained: float
    cluster_size: float
    icc: float


def from_rules(
    left: Rule,
    right: Rule,
    people: Context,
    cost: Cost | None = None,
    *,
    estimator: EstimatorName = "default",
) -> ContrastNoise:
    """The design of an experiment that would tell two rules apart, from today's untreated people.

    Its clusters are like theirs. Treated outcomes are taken to be as noisy as untreated ones.
    """
    estimator_named(estimator)
    used = ~people.treated & ~np.isnan(people.outcome) & (people.weight > 0)
    people.refuse_withheld([*left.columns, *right.columns], "A rule")
    rows, outcome = people.covariates()[used], people.outcome[used]
    unit = pd.factorize(people.unit[used])[0]
    if len(set(unit)) < 3:
        raise InputError("This needs the outcomes of at least three untreated people or clusters.")
    picks = np.column_stack([left(rows), right(rows)])
    differences, weight = picks @ [1, -1], people.weight[used] / people.weight[used].sum()
    if not differences.any():
        raise InputError("The two rules treat the same people, so nothing can tell them apart.")

    arms = np.array([outcome, outcome - (cost or Cost())(rows, outcome)])
    levels = np.zeros_like(arms)
    if estimator == "default":
        basis = columns.orthonormal(np.column_stack([np.ones(len(rows)), picks]), weight)
        levels = (arms * weight) @ basis @ basis.T
    # The formula multiplies by 4 for two equal arms, but the levels are averaged over both.
    parts = differences * np.vstack([(arms - levels) / math.sqrt(2), (levels[1] - levels[0]) / 2])
    influences = weight * (parts - (parts @ weight)[:, None])
    units, size = unit.max() + 1, len(unit) / (unit.max() + 1)
    variance = sum(np.sum(np.bincount(unit, x) ** 2) for x in influences) * units / (units - 1)
    if not variance:
        raise InputError("The outcome does not vary among the people on whom the rules differ.")
    # The correlation at which equal clusters of the mean size would give that variance.
    icc = np.clip((variance / np.sum(influences**2) - 1) / (size - 1), 0, 1) if size > 1 else 0
    deviation = math.sqrt(variance * len(unit) / (1 + (size - 1) * icc))
    return ContrastNoise(deviation, 0, float(size), float(icc))
