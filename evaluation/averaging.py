"""Several methods as one, weighted by the welfare that they earn in the references."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from evaluation import columns, labels
from evaluation.context import Experiment
from evaluation.cost import Cost
from evaluation.errors import InputError
from evaluation.estimators import DefaultEstimator
from evaluation.evidence import Evidence
from evaluation.firewall import split
from evaluation.method import Caution, Method

FOLDS, CANDIDATES, RESAMPLES = 3, 400, 200


class AveragedMethods(Method):
    """Each reference context in turn stands in for the target, behind the same firewall.

    Contexts are the references, parted by any column `context`; a lone one is dealt into folds of
    clusters. The weights are those whose rule earns most there, averaged over resamples of the
    clusters so that luck counts for less. With `select`, the best single method gets all.
    """

    def __init__(
        self, methods: Mapping[str, Method], *, context: str | None = None, select: bool = False
    ) -> None:
        if not methods or not all(isinstance(each, Method) for each in methods.values()):
            raise InputError("An average needs methods that predict gains.")
        self.methods, self.context, self.select = dict(methods), context, select
        self.columns = list(dict.fromkeys(x for each in methods.values() for x in each.columns))
        self.uses_target = any(each.uses_target for each in methods.values())

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        trials = [self._trial(*each, cost) for each in self._stand_ins(evidence)]
        all_gains, all_scores, units = zip(*trials, strict=True)
        keys = np.concatenate([f"{number} " + each for number, each in enumerate(units)])
        gains, scores = np.vstack(all_gains), np.concatenate(all_scores)
        count, generator = len(self.methods), np.random.default_rng(evidence.seed)
        candidates = np.eye(count)
        if not self.select:
            candidates = np.vstack([candidates, generator.dirichlet(np.ones(count), CANDIDATES)])
        unit = pd.factorize(keys, sort=True)[0]
        earned = np.array([np.bincount(unit, scores * (_mixed(gains, x) >= 0)) for x in candidates])
        if self.select:
            weights = candidates[earned.sum(axis=1).argmax()]
        else:
            resampled = [
                earned @ generator.exponential(size=earned.shape[1]) for _ in range(RESAMPLES)
            ]
            weights = np.mean([candidates[x == x.max()].mean(axis=0) for x in resampled], axis=0)
        self.weights = pd.Series(weights, list(self.methods))
        self.methods = _fitted(
            {x: y for x, y in self.methods.items() if self.weights[x]}, evidence, cost
        )
        return self

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Where a method has no prediction, the others share its weight."""
        tables = [method.predict(rows.copy()) for method in self.methods.values()]
        weights = self.weights[list(self.methods)].to_numpy()
        shared = [name for name in tables[0].columns if all(name in each for each in tables)]
        mixed = {x: _mixed(np.column_stack([each[x] for each in tables]), weights) for x in shared}
        return pd.DataFrame(mixed, rows.index)

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        doubted = [
            x for x, each in self.methods.items() if any(c.unsupported for c in each.cautions(rows))
        ]
        share = self.weights[doubted].sum()
        text = f"Unsupported methods ({', '.join(doubted)}) have {share:.0%} of its weight."
        return [Caution(text, unsupported=bool(share > 0.5))] * bool(doubted)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """From fitted `members`, and the `weights` of those and of any that got none."""
        method = cls(state["members"])
        method.weights = pd.Series(state["weights"])
        return method

    def _stand_ins(self, evidence: Evidence) -> Iterator[tuple[Experiment, Evidence]]:
        """Each context, and the evidence without it. What is left of a reference stays."""
        references = evidence.references
        if not references:
            raise InputError("The weights are learned in reference experiments, and there is none.")
        for at, reference in enumerate(references):
            part = np.zeros(len(reference.frame), dtype=int)
            if self.context in reference.frame:
                part = columns.group_codes(reference.frame, str(self.context))
            if len(references) == 1 and not part.any():
                groups = reference.stratum * 2 + reference.treated
                part = labels.folds(reference.unit_keys, groups, FOLDS, evidence.seed)
            for number in range(part.max() + 1):
                rest = [reference.where(part != number)] if part.any() else []
                others = [*references[:at], *rest, *references[at + 1 :]]
                origins = list(evidence.origins or range(len(references)))
                origins = origins if rest else origins[:at] + origins[at + 1 :]
                rest_of = replace(evidence, references=others, origins=origins)
                yield reference.where(part == number), rest_of

    def _trial(self, target: Experiment, evidence: Evidence, cost: Cost) -> tuple[np.ndarray, ...]:
        """Each judging row's predicted gains, what treating it adds to welfare, and its cluster."""
        controls, set_aside = split(target, 0.5 if self.uses_target else 1, evidence.seed)
        fits = _fitted(self.methods, replace(evidence, controls=controls), cost)
        hidden = set_aside.applied_to(target)
        judging = hidden.people > 0
        rows, outcome = target.covariates()[judging], target.outcome[judging]
        tables = [each.predict(rows.copy()) for each in fits.values()]
        gains = np.full((len(judging), len(tables)), np.nan)
        gains[judging] = np.column_stack([each["gain"] for each in tables])
        # Any guess of the outcome from the covariates takes out noise, and leaves the mean.
        guesses = [each["untreated"] for each in tables if "untreated" in each]
        guess = pd.Series(_mixed(np.reshape(guesses, (-1, len(rows))).T, np.ones(len(guesses))))
        net = cost.net(rows, outcome, target.treated[judging])
        net -= guess.fillna(guess.mean()).fillna(0).to_numpy()
        decisions = list((gains >= 0).T * 1.0)
        levels = DefaultEstimator(hidden, ~np.isnan(target.outcome), decisions).levels
        return gains[judging], levels.scores(net).values * len(rows), target.unit_keys[judging]


def _fitted(methods: Mapping[str, Method], evidence: Evidence, cost: Cost) -> dict[str, Method]:
    return {name: each.fitted_apart(evidence, cost) for name, each in methods.items()}


def _mixed(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = ~np.isnan(values) @ weights
    return np.nan_to_num(values) @ weights / np.where(total > 0, total, np.nan)
