"""Rules ranked by their estimated gains, whichever experiments those come from."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evaluation.budget import NOBODY, Budget
from evaluation.confidence_set import ConfidenceSet, Statistic, model_confidence_set
from evaluation.estimates import Estimate, Linear

Gains = Mapping[str, Linear]


class Options(NamedTuple):
    level: float
    statistic: Statistic
    draws: int
    seed: int


@dataclass(frozen=True)
class Contrast(Estimate):
    """The left rule's welfare less the right's, for each person in the population."""

    outcome: Estimate  # the same without the cost
    bounds: tuple[float, float] | None = None  # with missing outcomes at their worst and best
    missing: dict[str, int] = field(default_factory=dict)  # outcomes, by arm
    warnings: list[str] = field(default_factory=list)


class Ranking:
    """`welfare` and `covariance` are measured from treating nobody.

    The `candidates` for the best are the rules that any `budget` can pay for.
    """

    def __init__(
        self,
        outcome: Gains,
        welfare: Gains,
        share_treated: pd.Series,
        degrees_of_freedom: Callable[[str, str], float],
        options: Options,
        budget: Budget | None = None,
    ) -> None:
        self._outcome, self._welfare, self._options = outcome, welfare, options
        self._degrees_of, self.share_treated = degrees_of_freedom, share_treated
        self.names, self.level = list(welfare), options.level
        self.budget = budget
        self.candidates = [name for name in welfare if not budget or name not in budget.beyond]
        self.welfare = pd.Series({name: each.estimate for name, each in welfare.items()})
        influences = np.array([each.influence for each in welfare.values()])
        self.covariance = pd.DataFrame(influences @ influences.T, self.names, self.names)

    def at_cost(self, multiple: float) -> "Ranking":
        """The same rules, were treating to cost so many times as much, and any budget too."""
        welfare = {
            x: y.plus(self._welfare[x].plus(y, -1), multiple) for x, y in self._outcome.items()
        }
        budget = self.budget and self.budget._replace(amount=self.budget.amount * multiple)
        return Ranking(
            self._outcome, welfare, self.share_treated, self._degrees_of, self._options, budget
        )

    @staticmethod
    def pooled(parts: Sequence["Ranking"], weights: Sequence[float]) -> "Ranking":
        """The weighted mean of independent experiments, for the rules that all of them judged."""
        budgets = [each.budget for each in parts if each.budget]
        budgets = budgets if len(budgets) == len(parts) else []
        # Where a rule is affordable, it stands for the lottery that replaces it elsewhere.
        lotteries = {x: y for each in budgets for x, y in each.lotteries.items()}

        def known_as(name: str, part: "Ranking") -> str:
            return name if name in part.names else lotteries.get(name, name)

        names = list(dict.fromkeys([*parts[0].names, *lotteries]))
        names = [x for x in names if all(known_as(x, each) in each.names for each in parts)]
        shares = np.divide(weights, sum(weights))

        def mean(found: list[Linear]) -> Linear:
            influences = [share * x.influence for share, x in zip(shares, found, strict=True)]
            return Linear(float(shares @ [x.estimate for x in found]), np.concatenate(influences))

        @functools.cache
        def degrees(left: str, right: str) -> float:  # Welch's
            contrasts = [
                each.contrast(known_as(left, each), known_as(right, each)) for each in parts
            ]
            variances = (shares * [x.std_error for x in contrasts]) ** 2
            noise = np.sum(variances**2 / [x.degrees_of_freedom for x in contrasts])
            return float(variances.sum() ** 2 / noise) if noise else np.inf

        beyond = [name for name in names if any(name in each.beyond for each in budgets)]
        return Ranking(
            {name: mean([each._outcome[known_as(name, each)] for each in parts]) for name in names},
            {name: mean([each._welfare[known_as(name, each)] for each in parts]) for name in names},
            pd.Series(
                shares @ [[each.share_treated[known_as(x, each)] for x in names] for each in parts],
                names,
            ),
            degrees,
            parts[0]._options,
            budgets[0]._replace(beyond=beyond, lotteries=lotteries) if budgets else None,
        )

    def contrast(self, left: str, right: str) -> Contrast:
        welfare, outcome = (
            Estimate.of(of[left].plus(of[right], -1), self._degrees_of(left, right), self.level)
            for of in (self._welfare, self._outcome)
        )
        return Contrast(**vars(welfare), outcome=outcome)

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
        names = self.candidates
        freedom = [[self._degrees_of(left, right) for left in names] for right in names]
        return model_confidence_set(
            self.welfare[names],
            self.covariance.loc[names, names],
            self._options.statistic,
            level=self.level,
            degrees_of_freedom=pd.DataFrame(freedom, names, names),
            draws=self._options.draws,
            seed=self._options.seed,
        )

    def summary(self) -> str:
        shown = self.against().set_index("left")[["welfare", "std_error", "lower", "upper"]]
        shown.insert(0, "share_treated", self.share_treated)
        shown["set_p_value"] = self.confidence_set.p_values
        table = shown.to_string(float_format="{:.4f}".format, index_names=False, na_rep="")
        kept = ", ".join(map(str, self.confidence_set.included))
        lines = [table, "", f"Not told apart from the best at {100 * self.level:g}%: {kept}"]
        if self.budget:
            beyond = ", ".join(self.budget.beyond) or "no rule"
            lines.append(f"Beyond the budget of {self.budget.amount:g} for each person: {beyond}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()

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
