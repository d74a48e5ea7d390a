"""The smallest effect that an experiment can detect, and the sample that an effect needs."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from evaluation import Context, Cost, InputError, Rule, columns
from evaluation.estimators import EstimatorName, estimator_named

FEW, MOST_UNITS = 100, 10**12


def minimum_detectable_effect(
    n: int,
    *,
    std_dev: float = 1,
    share_treated: float = 0.5,
    explained: float = 0,
    cluster_size: float = 1,
    icc: float = 0,
    cluster_cv: float = 0,
    design_effect: float = 1,
    stratum_size: float = 0,
    power: float = 0.8,
    alpha: float = 0.05,
) -> float:
    """For `n` people and a two-sided test.

    Covariates explain the share `explained` of the outcome's variance, and `icc` is the correlation
    within clusters of what they leave. `cluster_cv` is the clusters' standard deviation in size,
    over their mean size. `design_effect` multiplies the variance, for any other loss of precision.
    `stratum_size` is the clusters or people in each stratum, such as 2 for pairs, or 0 for none.
    """
    for name, holds, needed in (
        ("std_dev", 0 < std_dev < math.inf, "positive"),
        ("share_treated", 0 < share_treated < 1, "between 0 and 1"),
        ("explained", 0 <= explained < 1, "at least 0 and below 1"),
        ("cluster_size", 1 <= cluster_size < math.inf, "at least 1"),
        ("cluster_cv", 0 <= cluster_cv < math.inf, "at least 0"),
        ("design_effect", 0 < design_effect < math.inf, "positive"),
        ("stratum_size", stratum_size == 0 or stratum_size >= 2, "0, or at least 2"),
        ("icc", 0 <= icc <= 1, "from 0 to 1"),
        ("alpha", 0 < alpha < 1, "between 0 and 1"),
        ("power", alpha < power < 1, "between alpha and 1"),
        ("n", n >= 3 * cluster_size, "enough for three people or clusters"),
    ):
        if not holds:
            raise InputError(f"{name} must be {needed}.")
    # Unequal clusters cost as much as equal ones of the size that the average person is in.
    size = cluster_size * (1 + cluster_cv**2)
    freedom, shares = n / size - 2, np.array([share_treated, 1 - share_treated])
    if cluster_size > 1 or n * shares.min() < FEW:  # Satterthwaite's, which the smaller arm limits
        counts = np.maximum(shares * n / size, 1.5)
        freedom = np.sum(1 / counts) ** 2 / np.sum(1 / counts**2 / (counts - 1))
    if stratum_size:
        freedom = min(freedom, n / size * (1 - 1 / stratum_size) - 1)
    quantiles = stdtrit(max(freedom, 1), [power, 1 - alpha / 2]).sum()
    variance = std_dev**2 * (1 - explained) * (1 + (size - 1) * icc) * design_effect
    return float(quantiles * math.sqrt(variance / n / (share_treated * (1 - share_treated))))


def sample_size(effect: float, *, cluster_size: float = 1, **design: Any) -> int:
    """The fewest people, in whole clusters, whose minimum detectable effect is at most `effect`."""

    def suffices(units: int) -> bool:
        people = math.ceil(units * cluster_size)
        found = minimum_detectable_effect(people, cluster_size=cluster_size, **design)
        share = design.get("share_treated", 0.5)  # an arm of one unit gives no error
        return found <= abs(effect) and units * min(share, 1 - share) > 2 - 1e-9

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
    design_effect: float
    stratum_size: float


def from_pilot(frame: pd.DataFrame, **roles: Any) -> Pilot:
    """What earlier data say of the design. `roles` are those of `double_selection`.

    The share treated is the pilot's own, or a half if it has no arms. With several, it is that of
    the smallest arm beside the controls. The design effect is what the pilot's weights, lost
    outcomes, further arms, and arms of unequal rates or noise cost, in a sample of everyone.
    """
    # These need scikit-learn, which the formula can spare.
    from reduced_form.fixed_effects import FixedEffects
    from reduced_form.regression import LeastSquares, Regression, variance_factor
    from reduced_form.sample import Sample
    from reduced_form.selection import Analysis

    analysis = Analysis(frame, **roles)
    context = analysis.context
    context.by_chance = None  # the next trial's effects are not known to vary by size
    sample = Sample(context, analysis.sample.used, None, analysis.sample.weighting)
    if not context.roles.outcome:
        raise InputError("Name the outcome's column.")
    outcome = context.outcome[sample.used]
    chosen = analysis.controls.select(sample, {"outcome": outcome}, "plugin", 0)
    fixed = FixedEffects([sample.stratum, *chosen.factors.values()], sample.weight)
    fit = LeastSquares.on(fixed, np.column_stack([sample.terms, chosen.terms]))
    one_group = FixedEffects([np.zeros_like(sample.stratum)], sample.weight)
    variance = LeastSquares.on(one_group, sample.terms).variance(outcome)
    if not variance:
        raise InputError("The outcome does not vary.")
    left, icc = fit.noise(outcome, sample.unit)
    # What the pilot's own estimate varies by, for noise of variance 1.
    share, factor = 0.5, 4 * variance_factor(sample.weight / len(outcome), sample.unit, icc)
    if context.amounts is None and sample.names:
        control, *arms = np.bincount(context.arm[context.people > 0])
        share = float(min(arms) / (min(arms) + control))
        squares = columns.cell_means(sample.arm, fit.residuals(outcome) ** 2, sample.weight)
        noisier = np.sqrt(squares / (np.mean(sample.weight * squares[sample.arm]) or 1))[sample.arm]
        loadings = Regression(sample).loadings
        factor = max(variance_factor(x * noisier, sample.unit, icc) for x in loadings)
    sizes = np.unique(context.unit[context.people > 0], return_counts=True)[1]
    formula = (1 + (sizes @ sizes / sizes.sum() - 1) * icc) / (sizes.sum() * share * (1 - share))
    size, spread = float(sizes.mean()), float(sizes.std() / sizes.mean())
    explained = max(1 - left / variance, 0)
    in_stratum = len(sizes) / len(np.unique(context.stratum)) if context.roles.strata else 0
    further = float(factor / formula) or 1, in_stratum if in_stratum >= 2 else 0
    return Pilot(math.sqrt(variance), explained, size, icc, spread, share, *further)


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
