"""The two ways to estimate what a rule gains over treating nobody."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from evaluation import columns
from evaluation.adjustment import Adjustment
from evaluation.context import Experiment
from evaluation.design import Design
from evaluation.encoding import Encoding
from evaluation.errors import InputError
from evaluation.estimates import Linear
from evaluation.levels import Levels
from evaluation.rare_events import unseen_noise
from evaluation.response import LEAST_CHANCE, chance_observed

MOST_BALANCED = 20  # terms of `adjust`, beyond which only the weights allow for attrition

EstimatorName = Literal["default", "paper"]
Gain = Callable[[np.ndarray], Linear]  # of a rule, from its decisions for the design's rows


class DefaultEstimator:
    """Takes the outcome's level out, and weights rows by their chance of having an outcome.

    Both allow for the arm, the stratum, the rules' `decisions` and the columns in `adjust`.
    """

    def __init__(
        self,
        experiment: Experiment,
        wanted: np.ndarray,
        decisions: Sequence[np.ndarray],
        adjust: Sequence[str] = (),
        regressor: Any = None,
        seed: int = 0,
    ) -> None:
        rows, stands_for = experiment.people > 0, wanted * 1.0
        picks = np.array([each[rows] for each in decisions]).reshape(-1, rows.sum()).T
        terms = _terms(experiment, rows, adjust)
        kept, balanced_on = np.ones(len(rows)), terms[:, :0]
        if not wanted[rows].all():
            chances, kept[rows] = _chances(experiment, wanted, picks, terms)
            stands_for[rows] /= chances
            # Small strata undo part of the weighting, which the regression then makes up for.
            balanced_on = terms if terms.shape[1] <= MOST_BALANCED else balanced_on
        self.design = Design(experiment, stands_for, kept=kept)
        self.levels, self._picks = Levels(self.design, picks, balanced_on), picks
        self.reweighting = self.levels.reweighting
        self.degrees_of_freedom = self.levels.degrees_of_freedom
        if regressor is None:  # a user's own gets the columns that they named, and no others
            terms = np.column_stack([terms, self.levels.decisions])
        self._predict = (
            Adjustment(experiment, self.design, terms, regressor, seed) if adjust else None
        )

    def gain(self, values: np.ndarray) -> Gain:
        if not self._predict:
            return self.levels.scores(values).gain
        # A user's regressor may have no intercept.
        values = values - values[self.design.observed & ~self.design.treated].mean()
        return self.levels.scores(*self._predict.residuals_and_effect(values)).gain

    def unseen_noise(self, outcome: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A rule's further influences, from the groups of like decisions that saw no event."""
        design, seen = self.design, self.design.observed
        keys = [design.treated[seen], *(self._picks[seen].T > 0.5)]
        cell = columns.distinct_rows(keys, seen.sum())[0]
        errors = unseen_noise(outcome[seen], cell, (design.weight * self.reweighting)[seen])
        if not errors.any():
            return lambda treat: np.empty(0)
        return lambda treat: errors * columns.cell_means(cell, treat[seen], design.weight[seen])


class PaperEstimator:
    """The difference between the arms' weighted means of the decision times the outcome."""

    def __init__(
        self,
        experiment: Experiment,
        wanted: np.ndarray,
        decisions: Sequence[np.ndarray],
        adjust: Sequence[str] = (),
        regressor: Any = None,
        seed: int = 0,
    ) -> None:
        self.design = design = Design(experiment, wanted, paper=True)
        self.reweighting = np.ones(len(design.weight))
        self.degrees_of_freedom = design.degrees_of_freedom
        terms = _terms(experiment, design.rows, adjust)
        self._predict = Adjustment(experiment, design, terms, regressor, seed) if adjust else None

    def gain(self, values: np.ndarray) -> Gain:
        design = self.design
        if not self._predict:
            return lambda treat: design.difference(treat * values)
        residuals, effect = self._predict.residuals_and_effect(values)
        return lambda treat: design.difference(treat * residuals, cross_fitted=True).plus(
            design.mean(treat * effect)
        )

    def unseen_noise(self, outcome: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda treat: np.empty(0)


Estimator = DefaultEstimator | PaperEstimator


def estimator_named(name: str) -> type[Estimator]:
    if name not in ("default", "paper"):
        raise InputError(f'The estimator is "default" or "paper", not {name!r}.')
    return PaperEstimator if name == "paper" else DefaultEstimator


def _terms(experiment: Experiment, rows: np.ndarray, adjust: Sequence[str]) -> np.ndarray:
    if not adjust:
        return np.empty((rows.sum(), 0))
    experiment.refuse_withheld(adjust, "The adjustment")
    frame = experiment.frame[rows]
    return Encoding.of(frame, adjust)(frame)


def _chances(
    experiment: Experiment, wanted: np.ndarray, picks: np.ndarray, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's chance of having an outcome, and its stratum's of keeping both arms."""
    rows = experiment.people > 0
    observed, people, stratum = wanted[rows], experiment.people[rows], experiment.stratum[rows]
    group = columns.distinct_rows([stratum, *(picks.T > 0.5)], len(picks))[0]
    known, found, kept = np.column_stack([picks, terms]), np.ones(len(picks)), np.ones(len(picks))
    experiment.arm_weights(wanted)  # refuses an arm with no outcome
    for arm in experiment.treated[rows], ~experiment.treated[rows]:
        found[arm] = chance_observed(observed[arm], known[arm], group[arm], people[arm])
        all_lost = np.bincount(stratum, np.log1p(-found.clip(max=1 - 1e-15)) * arm)
        kept *= -np.expm1(all_lost)[stratum]
    return found, kept.clip(min=LEAST_CHANCE) if known.shape[1] else np.ones(len(kept))
