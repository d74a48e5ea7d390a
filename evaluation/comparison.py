"""Welfare contrasts between rules, on an experiment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evaluation.adjustment import Adjustment
from evaluation.attrition import Attrition
from evaluation.confidence_set import Statistic, refuse_level
from evaluation.context import Experiment
from evaluation.cost import Cost
from evaluation.design import Design
from evaluation.errors import InputError
from evaluation.estimates import Estimate, Linear
from evaluation.ranking import EVERYONE, NOBODY, Contrast, Options, Ranking
from evaluation.rule import Rule

ALWAYS_COMPARED = {EVERYONE: 1.0, NOBODY: 0.0}
UNLIKELY = 0.01  # the chance of any false alarm about balance
FEW_DEGREES = 4


class Comparison(Ranking):
    """All pairs of rules, given each one's probabilities of treatment for the experiment's rows."""

    def __init__(
        self,
        treat: Mapping[str, np.ndarray],
        experiment: Experiment,
        cost: Cost,
        *,
        adjust: Sequence[str] = (),
        regressor: Any = None,
        level: float = 0.95,
        statistic: Statistic = "range",
        draws: int = 100_000,
        seed: int = 0,
    ) -> None:
        refuse_level(level)
        experiment.refuse_withheld(cost.columns, "The cost")
        self.treat = dict(treat)
        for name, share in ALWAYS_COMPARED.items():
            if np.any(self.treat.setdefault(name, np.full(len(experiment.frame), share)) != share):
                raise InputError(f"The name '{name}' is kept for the rule that treats {name}.")
        self._design = design = Design(experiment, ~np.isnan(experiment.outcome))
        self.attrition = Attrition(experiment, cost, design)
        self.people = {
            "treated": int(design.treated.sum()),
            "control": int((~design.treated).sum()),
        }
        self.clusters = design.units if experiment.roles.cluster else None
        self._used = {name: each[design.used] for name, each in self.treat.items()}

        outcome = experiment.outcome[design.used]
        net = cost.net(experiment.covariates()[design.used], outcome, design.treated)
        predict = Adjustment(experiment, design, adjust, regressor, seed) if adjust else None
        untreated = predict(outcome, arm=False) if predict else None

        def gains(values: np.ndarray) -> dict[str, Linear]:
            if predict is None or untreated is None:
                return {name: design.difference(x * values) for name, x in self._used.items()}
            treated = predict(values, arm=True)
            residuals = values - np.where(design.treated, treated, untreated)
            return {
                name: design.difference(x * residuals, cross_fitted=True).plus(
                    design.mean(x * (treated - untreated))
                )
                for name, x in self._used.items()
            }

        self._freedom: dict[frozenset[str], float] = {}
        shares = {name: np.average(x, weights=experiment.weight) for name, x in self.treat.items()}
        of_outcome = gains(outcome)
        options = Options(level, statistic, draws, seed)
        super().__init__(
            of_outcome,
            gains(net) if cost else of_outcome,
            pd.Series(shares),
            self._degrees,
            options,
        )

    def contrast(self, left: str, right: str) -> Contrast:
        bounds = self.attrition.bounds(self.treat[left] - self.treat[right])
        found = super().contrast(left, right)
        return replace(found, bounds=bounds, missing=self.attrition.missing, warnings=self.warnings)

    @functools.cached_property
    def warnings(self) -> list[str]:
        found = self.attrition.warnings()
        varied = {name: each for name, each in self._used.items() if np.ptp(each) > 0}
        for name, treat in varied.items():
            gap = self._design.difference(treat)
            if Estimate.of(gap, self._degrees(name, NOBODY)).p_value < UNLIKELY / len(varied):
                found.append(
                    f"The share that '{name}' treats differs between the arms by "
                    f"{gap.estimate:+.3f}, more than chance explains. It probably uses a column "
                    "that the treatment affected; list such columns in after_treatment."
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
            differences = self._used[left] - self._used[right]
            self._freedom[pair] = self._design.degrees_of_freedom(differences)
        return self._freedom[pair]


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
