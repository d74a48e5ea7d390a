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
from evaluation.response import chance_observed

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
        if not wanted[rows].all():
            stands_for[rows] /= _chances(experiment, wanted, picks, terms)
        self.design = Design(experiment, stands_for)
        self.levels = Levels(self.design, picks)
        self.reweighting = self.levels.reweighting
        self.degrees_of_freedom = self.levels.degrees_of_freedom
        if regressor is None:  # a user's own gets the columns that they named, and no others
            terms = np.column_stack([terms, self.levels.decisions])
        self._predict = adjust and Adjustment(experiment, self.design, terms, regressor, seed)

    def gain(self, values: np.ndarray) -> Gain:
        if not self._predict:
            return self.levels.scores(values).gain
        # A user's regressor may have no intercept.
        values = values - values[self.design.observed & ~self.design.treated].mean()
        return self.levels.scores(*self._predict.residuals_and_effect(values)).gain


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
        self._predict = adjust and Adjustment(experiment, design, terms, regressor, seed)

    def gain(self, values: np.ndarray) -> Gain:
        design = self.design
        if not self._predict:
            return lambda treat: design.difference(treat * values)
        residuals, effect = self._predict.residuals_and_effect(values)
        return lambda treat: design.difference(treat * residuals, cross_fitted=True).plus(
            design.mean(treat * effect)
        )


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
) -> np.ndarray:
    """A row whose stratum lost its other arm counts as lost too."""
    rows = experiment.people > 0
    observed, people = experiment.arm_weights(wanted)[rows] > 0, experiment.people[rows]
    group = columns.distinct_rows([experiment.stratum[rows], *(picks.T > 0.5)], len(picks))[0]
    known, found = np.column_stack([picks, terms]), np.ones(len(picks))
    for arm in experiment.treated[rows], ~experiment.treated[rows]:
        found[arm] = chance_observed(observed[arm], known[arm], group[arm], people[arm])
    return found
