"""Welfare contrasts between rules, on an experiment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evaluation.attrition import Attrition
from evaluation.budget import EVERYONE, NOBODY, common_budget
from evaluation.confidence_set import Statistic, refuse_level
from evaluation.context import ARMS, Experiment, as_names
from evaluation.cost import Cost
from evaluation.design import Design
from evaluation.errors import InputError
from evaluation.estimates import Estimate, Linear
from evaluation.estimators import EstimatorName, estimator_named
from evaluation.ranking import Contrast, Options, Ranking
from evaluation.rule import Rule

ALWAYS_COMPARED = {EVERYONE: 1.0, NOBODY: 0.0}
UNLIKELY = 0.01  # the chance of any false alarm about balance
AFFECTED = 0.001  # the same, for keeping a rule's decisions out of the other rules' estimates
FEW_DEGREES = 4


class Comparison(Ranking):
    """All pairs of rules, given each one's probabilities of treatment for the experiment's rows.

    `budgets` has the mean cost within which each named rule was chosen. If no method goes beyond
    the largest, only affordable rules can be the best, and a lottery within it joins them.
    """

    def __init__(
        self,
        treat: Mapping[str, np.ndarray],
        experiment: Experiment,
        cost: Cost,
        *,
        estimator: EstimatorName = "default",
        adjust: Sequence[str] = (),
        regressor: Any = None,
        budgets: Mapping[str, float] | None = None,
        level: float = 0.95,
        statistic: Statistic = "range",
        draws: int = 100_000,
        seed: int = 0,
    ) -> None:
        refuse_level(level)
        experiment.refuse_withheld(cost.columns, "The cost")
        self.treat, self.estimator, kind = dict(treat), estimator, estimator_named(estimator)
        everybody, known = np.ones(len(experiment.frame)), ~np.isnan(experiment.outcome)
        for name, share in ALWAYS_COMPARED.items():
            if np.any(self.treat.setdefault(name, share * everybody) != share):
                raise InputError(f"The name '{name}' is kept for the rule that treats {name}.")
        self._imbalances = imbalances = _imbalances(self.treat, Design(experiment, everybody))
        decisions = [
            self.treat[x] for x, y in imbalances.items() if y.p_value >= AFFECTED / len(imbalances)
        ]
        self._estimator = kind(experiment, known, decisions, as_names(adjust), regressor, seed)
        design = self._estimator.design
        self.attrition = Attrition(
            experiment, cost, design, lambda: kind(experiment, everybody > 0, decisions)
        )
        self.people = {
            name: int(np.sum(design.observed & (design.treated == arm)))
            for arm, name in ARMS.items()
        }
        self.clusters = design.units if experiment.roles.cluster else None

        def gains(values: np.ndarray) -> dict[str, Linear]:
            gain = self._estimator.gain(values)
            return {name: gain(each[design.rows]) for name, each in self.treat.items()}

        outcome = experiment.outcome[design.rows]
        of_outcome = welfare = gains(outcome)
        if cost:
            welfare = gains(cost.net(experiment.covariates()[design.rows], outcome, design.treated))
        costs = {name: of_outcome[name].estimate - welfare[name].estimate for name in welfare}
        budget = common_budget(budgets or {}, costs)
        if budget and budget.lottery:
            share = budget.amount / costs[EVERYONE]
            self.treat[budget.lottery] = share * everybody
            for each in of_outcome, welfare:
                each[budget.lottery] = each[NOBODY].plus(each[EVERYONE], share)

        self._freedom: dict[frozenset[str], float] = {}
        shares = {name: np.average(x, weights=experiment.weight) for name, x in self.treat.items()}
        options = Options(level, statistic, draws, seed)
        super().__init__(of_outcome, welfare, pd.Series(shares), self._degrees, options, budget)

    def contrast(self, left: str, right: str) -> Contrast:
        bounds = self.attrition.bounds(self.treat[left] - self.treat[right])
        found = super().contrast(left, right)
        return replace(found, bounds=bounds, missing=self.attrition.missing, warnings=self.warnings)

    @functools.cached_property
    def warnings(self) -> list[str]:
        found = self.attrition.warnings()
        for name, imbalance in self._imbalances.items():
            if imbalance.p_value < UNLIKELY / len(self._imbalances):
                found.append(
                    f"The share that '{name}' treats differs between the arms by "
                    f"{imbalance.estimate:+.3f}, more than chance explains. It probably uses a "
                    "column that the treatment affected; list such columns in after_treatment."
                )
        if (freedom := self._degrees(EVERYONE, NOBODY)) < FEW_DEGREES:
            found.append(
                f"The experiment gives only {freedom:.1f} degrees of freedom, so the intervals are "
                "wide and rough."
            )
        return found

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"Warning: {each}" for each in self.warnings)])

    def _degrees(self, left: str, right: str) -> float:
        pair = frozenset((left, right))
        if pair not in self._freedom:
            differences = (self.treat[left] - self.treat[right])[self._estimator.design.rows]
            self._freedom[pair] = self._estimator.degrees_of_freedom(differences)
        return self._freedom[pair]


def _imbalances(treat: Mapping[str, np.ndarray], design: Design) -> dict[str, Estimate]:
    """For each rule that tells people apart, how much more of the treated arm it picks."""
    varied = {name: x[design.rows] for name, x in treat.items() if np.ptp(x[design.rows]) > 0}
    return {
        name: Estimate.of(design.difference(each), design.degrees_of_freedom(each))
        for name, each in varied.items()
    }


def compare(
    rules: Mapping[str, Rule], experiment: Experiment, cost: Cost | None = None, **options: Any
) -> Comparison:
    """Treating everyone and nobody are added. The options are those of `Comparison`."""
    for name, rule in rules.items():
        experiment.refuse_withheld(rule.columns, f"The rule '{name}'")
    advice = {name: rule.advise(experiment.covariates()) for name, rule in rules.items()}
    treat = {name: each.treat for name, each in advice.items()}
    found = Comparison(treat, experiment, cost or Cost(), **options)
    found.warnings[:0] = [x.about(name) for name, each in advice.items() for x in each.cautions]
    return found


def contrast(
    left: Rule, right: Rule, experiment: Experiment, cost: Cost | None = None, **options: Any
) -> Contrast:
    rules = {"left": left, "right": right}
    return compare(rules, experiment, cost, **options).contrast("left", "right")
