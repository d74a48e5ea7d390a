"""Welfare contrasts between rules, on an experiment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evaluation import unequal_units
from evaluation.attrition import Attrition
from evaluation.budget import EVERYONE, NOBODY, Budget, common_budget
from evaluation.confidence_set import Statistic, refuse_level
from evaluation.context import ARMS, Experiment, as_names
from evaluation.cost import Cost
from evaluation.design import Design
from evaluation.errors import InputError
from evaluation.estimates import Estimate, Linear
from evaluation.estimators import Estimator, EstimatorName, estimator_named
from evaluation.ranking import Contrast, Options, Ranking
from evaluation.rule import Rule

ALWAYS_COMPARED = {EVERYONE: 1.0, NOBODY: 0.0}
UNLIKELY = 0.01  # the chance of any false alarm about balance
AFFECTED = 0.001  # the same, for keeping a rule's decisions out of the other rules' estimates
FEW_DEGREES = 4


class Comparison(Ranking):
    """All pairs of rules, given each one's probabilities of treatment for the experiment's rows.

    `budgets` has the limit on the mean cost under which each named rule was chosen. Unless another
    method spends more than the largest, only rules that keep to it can be the best.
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
        if estimator == "default":
            experiment = unequal_units.by_chance_if_needed(experiment)
        self._by_chance = experiment.by_chance is not None and experiment.propensity is None
        everybody, known = np.ones(len(experiment.frame)), ~np.isnan(experiment.outcome)
        for name, share in ALWAYS_COMPARED.items():
            if np.any(self.treat.setdefault(name, share * everybody) != share):
                raise InputError(f"The name '{name}' is kept for the rule that treats {name}.")
        self._imbalances = imbalances = _imbalances(self.treat, Design(experiment, everybody))
        picks = {name: self.treat[name] for name in imbalances}
        suspects = [x for x, y in imbalances.items() if y.p_value < AFFECTED / len(imbalances)]
        decisions = [each for name, each in picks.items() if name not in suspects]

        def estimator_given(decisions: list[np.ndarray]) -> Estimator:
            return kind(experiment, known, decisions, as_names(adjust), regressor, seed)

        self._estimator = estimator_given(decisions)
        # It may be chance, so a suspect's own estimate still allows for its decisions.
        with_suspects = estimator_given(list(picks.values())) if suspects else self._estimator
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
            usual = self._estimator.gain(values)
            apart = with_suspects.gain(values) if suspects else usual
            found = {}
            for name, each in self.treat.items():
                estimate, influence = (apart if name in suspects else usual)(each[design.rows])
                found[name] = Linear(estimate, np.r_[influence, unseen(each[design.rows])])
            return found

        outcome = experiment.outcome[design.rows]
        unseen = self._estimator.unseen_noise(outcome)
        of_outcome = welfare = gains(outcome)
        if cost:
            welfare = gains(cost.net(experiment.covariates()[design.rows], outcome, design.treated))
        budget = self._add_lotteries(budgets or {}, of_outcome, welfare)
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
        if self._by_chance:
            found.append(unequal_units.WARNING)
        for name, imbalance in self._imbalances.items():
            if imbalance.p_value < UNLIKELY / len(self._imbalances):
                found.append(
                    f"The share that '{name}' treats differs between the arms by "
                    f"{imbalance.estimate:+.3f}, which chance seldom gives. It may use a "
                    "column that the treatment affected, so check, and list any in after_treatment."
                )
        if (freedom := self._degrees(EVERYONE, NOBODY)) < FEW_DEGREES:
            found.append(
                f"The experiment gives only {freedom:.1f} degrees of freedom, so the intervals are "
                "wide and rough."
            )
        return found

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"Warning: {each}" for each in self.warnings)])

    def _add_lotteries(
        self, budgets: Mapping[str, float], outcome: dict[str, Linear], welfare: dict[str, Linear]
    ) -> Budget | None:
        """Adds the rules that stand in for those which the common budget cannot pay for."""
        costs = {name: outcome[name].plus(welfare[name], -1) for name in welfare}
        budget = common_budget(budgets, costs)
        if budget:
            for lottery, name in budget.lotteries.items():
                share = budget.amount / costs[name].estimate
                self.treat[lottery] = share * self.treat[name]
                for gains in outcome, welfare:
                    gains[lottery] = gains[NOBODY].plus(gains[name], share)
        return budget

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
