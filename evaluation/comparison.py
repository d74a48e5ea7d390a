"""Welfare contrasts between rules, on an experiment."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evaluation.adjustment import Adjustment
from evaluation.attrition import Attrition
from evaluation.confidence_set import ConfidenceSet, Statistic, model_confidence_set, refuse_level
from evaluation.context import Experiment
from evaluation.cost import Cost
from evaluation.design import Design
from evaluation.errors import InputError
from evaluation.estimates import Estimate, Linear
from evaluation.rule import Rule

EVERYONE, NOBODY = "everyone", "nobody"
ALWAYS_COMPARED = {EVERYONE: 1.0, NOBODY: 0.0}
UNLIKELY = 0.01  # the chance of any false alarm about balance
FEW_DEGREES = 4


@dataclass(frozen=True)
class Contrast(Estimate):
    """The left rule's welfare less the right's, for each person in the population."""

    outcome: Estimate  # the same without the cost
    bounds: tuple[float, float] | None  # were the missing outcomes the worst or the best seen
    missing: dict[str, int]  # outcomes, by arm
    warnings: list[str]


class Comparison:
    """All pairs of rules, given each one's probabilities of treatment for the experiment's rows.

    `welfare` and `covariance` are measured from treating nobody.
    """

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
        self.level, self._statistic, self._draws, self._seed = level, statistic, draws, seed
        self.treat = dict(treat)
        for name, share in ALWAYS_COMPARED.items():
            if np.any(self.treat.setdefault(name, np.full(len(experiment.frame), share)) != share):
                raise InputError(f"The name '{name}' is kept for the rule that treats {name}.")
        self.names = list(self.treat)
        self.share_treated = pd.Series(
            {name: np.average(each, weights=experiment.weight) for name, each in self.treat.items()}
        )
        self._design = design = Design(experiment, ~np.isnan(experiment.outcome))
        self.attrition = Attrition(experiment, cost, design)
        self.people = {
            "treated": int(design.treated.sum()),
            "control": int((~design.treated).sum()),
        }
        self.clusters = design.units if experiment.roles.cluster else None
        self._used = {name: each[design.used] for name, each in self.treat.items()}

        outcome = experiment.outcome[design.used]
        net = outcome.copy()
        paid = np.flatnonzero(design.used)[design.treated]
        net[design.treated] -= cost(experiment.covariates().iloc[paid], outcome[design.treated])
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

        self._outcome = gains(outcome)
        self._welfare = gains(net) if cost else self._outcome
        self.welfare = pd.Series({name: each.estimate for name, each in self._welfare.items()})
        influences = np.array([each.influence for each in self._welfare.values()])
        self.covariance = pd.DataFrame(influences @ influences.T, self.names, self.names)
        self._freedom: dict[frozenset[str], float] = {}

    def contrast(self, left: str, right: str) -> Contrast:
        welfare, outcome = (
            Estimate.of(of[left].plus(of[right], -1), self._degrees(left, right), self.level)
            for of in (self._welfare, self._outcome)
        )
        return Contrast(
            **vars(welfare),
            outcome=outcome,
            bounds=self.attrition.bounds(self.treat[left] - self.treat[right]),
            missing=self.attrition.missing,
            warnings=self.warnings,
        )

    @functools.cached_property
    def contrasts(self) -> pd.DataFrame:
        """A row for each pair."""
        return self._table(list(itertools.combinations(self.names, 2)))

    def against(self, benchmark: str = NOBODY) -> pd.DataFrame:
        """A row for each rule, the best first."""
        ranked = self.welfare.sort_values(ascending=False, kind="stable").index
        return self._table([(name, benchmark) for name in ranked])

    @functools.cached_property
    def confidence_set(self) -> ConfidenceSet:
        freedom = [[self._degrees(left, right) for left in self.names] for right in self.names]
        return model_confidence_set(
            self.welfare,
            self.covariance,
            self._statistic,
            level=self.level,
            degrees_of_freedom=pd.DataFrame(freedom, self.names, self.names),
            draws=self._draws,
            seed=self._seed,
        )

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

    def summary(self) -> str:
        shown = self.against().set_index("left")[["welfare", "std_error", "lower", "upper"]]
        shown.insert(0, "share_treated", self.share_treated)
        shown["set_p_value"] = self.confidence_set.p_values
        table = shown.to_string(float_format="{:.4f}".format, index_names=False)
        kept = ", ".join(map(str, self.confidence_set.included))
        return f"{table}\n\nNot told apart from the best at {100 * self.level:g}%: {kept}"

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"Warning: {each}" for each in self.warnings)])

    def _degrees(self, left: str, right: str) -> float:
        pair = frozenset((left, right))
        if pair not in self._freedom:
            differences = self._used[left] - self._used[right]
            self._freedom[pair] = self._design.degrees_of_freedom(differences)
        return self._freedom[pair]

    def _table(self, pairs: list[tuple[str, str]]) -> pd.DataFrame:
        def row(left: str, right: str) -> dict[str, Any]:
            found = self.contrast(left, right)
            bounds = zip(("worst_case", "best_case"), found.bounds or (), strict=False)
            return {
                "left": left,
                "right": right,
                "welfare": found.estimate,
                "std_error": found.std_error,
                "lower": found.conf_int[0],
                "upper": found.conf_int[1],
                "p_value": found.p_value,
                "degrees_of_freedom": found.degrees_of_freedom,
                "outcome": found.outcome.estimate,
                "outcome_std_error": found.outcome.std_error,
                **dict(bounds),
            }

        return pd.DataFrame(itertools.starmap(row, pairs))


def compare(
    rules: Mapping[str, Rule], experiment: Experiment, cost: Cost | None = None, **options: Any
) -> Comparison:
    """Treating everyone and nobody are added. The options are those of `Comparison`."""
    for name, rule in rules.items():
        experiment.refuse_withheld(rule.columns, f"The rule '{name}'")
    treat = {name: rule(experiment.covariates()) for name, rule in rules.items()}
    return Comparison(treat, experiment, cost or Cost(), **options)


def contrast(
    left: Rule, right: Rule, experiment: Experiment, cost: Cost | None = None, **options: Any
) -> Contrast:
    rules = {"left": left, "right": right}
    return compare(rules, experiment, cost, **options).contrast("left", "right")
