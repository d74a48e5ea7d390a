"""The rows that a solution or a fit is asked about, and what their people's histories say."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpsjax.layout.people import filled_within, row_weights
from dpsjax.layout.sample import Sample, read_sample, read_states
from dpsjax.layout.steps import LEFT_OUT
from dpsjax.model.declaration import Model
from dpsjax.results.histories import within_histories
from dpsjax.solver.beliefs import Beliefs, histories_matter
from dpsjax.solver.likelihood import Likelihood
from dpsjax.solver.solver import Solver
from evaluation import columns
from evaluation.errors import InputError


class Columns(NamedTuple):
    """The columns that have roles. New rows may come without a person or weights."""

    choice: str = "choice"
    person: str | None = None
    cluster: str | None = None
    weights: str | None = None
    frequency: str | None = None
    moves: str = "score"
    first_state: Mapping[str, int] | None = None  # if everyone in the estimation sample shared it

    def present_in(self, frame: pd.DataFrame) -> "Columns":
        lacking = (x for x in ("person", "weights", "frequency") if getattr(self, x) not in frame)
        return self._replace(**dict.fromkeys(lacking))  # type: ignore[arg-type]

    def row_weights(self, frame: pd.DataFrame) -> np.ndarray:
        named = self.present_in(frame)
        return np.multiply(*row_weights(frame, named.weights, named.frequency))

    def sample(self, model: Model, frame: pd.DataFrame) -> Sample:
        return read_sample(model, frame, self.choice, self.person, self.moves != "ignore")

    def likelihood(self, model: Model, frame: pd.DataFrame) -> Likelihood:
        return Likelihood(model, self.sample(model, frame), self.moves == "score")


@dataclass(frozen=True, eq=False)
class Data:
    """The `frame` may be some rows of a `panel`, whose other rows then inform them."""

    model: Model
    frame: pd.DataFrame
    columns: Columns
    estimated_on: Solver | None = None  # laid out for the panel, or else for the frame
    panel: tuple[pd.DataFrame, np.ndarray] | None = None  # with the frame's positions in it

    @property
    def person(self) -> str | None:
        return self.columns.present_in(self._whole[0]).person

    @property
    def history(self) -> pd.DataFrame:
        return self._whole[0]

    @functools.cached_property
    def beliefs(self) -> Beliefs:
        """Of each row, given the person's earlier ones."""
        rows, sample, filter = self._whole[1], self._sample, None
        if histories_matter(self.model, sample, rows):
            filter = self.estimated_on or self._filter(self._read(choices=self.person is not None))
        return self._checked(Beliefs(self.model, filter.sample if filter else sample, rows, filter))

    @property
    def cross_section(self) -> bool:
        """Whether each row is a person in a known state, with nothing before it."""
        alone = self.panel is None and self.person is None and self._sample.late is None
        return alone and self.beliefs.filter is None

    @functools.cached_property
    def rows(self) -> Solver:
        """Its rows are the entries of the beliefs."""
        if self.cross_section:
            return self.estimated_on or Solver(self.model, self._sample)
        return Solver(self.model, read_states(self.model, self.entries({})))

    def entries(self, changes: Mapping[str, Any]) -> pd.DataFrame:
        """The covariates and whole state of each entry of the beliefs, with some changed."""
        frame, beliefs = self.filled.assign(**changes), self.beliefs
        found = {
            x: columns.column(frame, x).iloc[beliefs.row]
            for x in (*self.model.covariates, *changes)
        }
        states = {name: x for name, x in beliefs.states.items() if name not in changes}
        index = frame.index[beliefs.row]
        return pd.DataFrame({name: x.array for name, x in found.items()} | states, index)

    @property
    def filled(self) -> pd.DataFrame:
        """The frame, with what is constant for a person taken from the waves that have it."""
        (whole, rows), named = self._whole, self.columns
        names = [*self.model.covariates, named.weights, named.frequency]
        lacking = [
            x for x in names if x and x in whole and x in self.frame and self.frame[x].hasnans
        ]
        own = filled_within(whole, self.person, lacking)
        found = {x: self.frame[x].where(self.frame[x].notna(), own[x].array[rows]) for x in lacking}
        return self.frame.assign(**found)

    def masses(self, solver: Solver, by_entry: np.ndarray) -> np.ndarray:
        """[history, type] of a solver of the entries: beliefs, or their slopes, over all rows."""
        weights = self.columns.row_weights(self.filled)
        whole = weights[np.bincount(self.beliefs.row, minlength=len(weights)) > 0].sum()
        return solver.sample.per_history(by_entry * weights[self.beliefs.row, None] / whole)

    def in_hindsight(self, apart: bool = False) -> Beliefs:
        """With all of the rows' choices and outcomes, for what is known once those are seen."""
        filter = None if apart else self.estimated_on
        if not isinstance(filter, Likelihood):
            filter = self._filter(self._read(choices=True), apart)
        return self._checked(Beliefs(self.model, filter.sample, self._whole[1], filter))

    def first_rows(self, period: float | None = None) -> "Data":
        """Each person's first row, or their first from a `period` on."""
        if self.person is None and period is None:
            return self
        (whole, rows), sample = self._whole, self._sample
        step, person = sample.step_of_row[rows], sample.person_of_row[rows]
        usable = step != LEFT_OUT
        if period is not None:
            usable &= columns.numbers(self.frame, self.model.period) >= period
            if not usable.any():
                raise InputError(f"Nobody has a row from {self.model.period} = {period} on.")
        order = np.lexsort((step, person))
        order = order[usable[order]]
        first = order[np.diff(person[order], prepend=-1) > 0]
        return replace(self, frame=self.frame.iloc[first], panel=(whole, rows[first]))

    def of_others(self, frame: pd.DataFrame) -> "Data":
        """Rows of these people keep their histories."""
        whole = self._whole[0]
        found = within_histories(self.model, whole, frame, self.person, self.columns.choice)
        if found is None:
            return Data(self.model, frame, self.columns)
        laid_out = self.estimated_on if found[0] is whole else None
        return Data(self.model, frame, self.columns, laid_out, found)

    def under(self, model: Model, with_columns: Callable[[pd.DataFrame], pd.DataFrame]) -> "Data":
        """The same rows after another run of a first stage."""
        panel = self.panel and (with_columns(self.panel[0]), self.panel[1])
        return Data(model, with_columns(self.frame), self.columns, None, panel)

    @property
    def _whole(self) -> tuple[pd.DataFrame, np.ndarray]:
        return self.panel or (self.frame, np.arange(len(self.frame)))

    @functools.cached_property
    def _sample(self) -> Sample:
        return self.estimated_on.sample if self.estimated_on else self._read(choices=False)

    def _read(self, choices: bool) -> Sample:
        model, whole, person = self.model, self._whole[0], self.person
        if person is None and any(name in whole for name in model.hidden):
            return read_sample(model, whole, None, None, linked=False, revealed=True)
        if self.columns.first_state is not None:
            model = replace(model, initial=self.columns.first_state)
        choice = self.columns.choice if choices and self.columns.choice in whole else None
        whole = whole.assign(**{name: np.nan for name in model.outcomes if name not in whole})
        # With one type and nothing missing, a declared start would only make work.
        linked = self.columns.moves != "ignore" and (model.mixture or person is not None)
        return read_sample(model, whole, choice, person, linked)

    def _filter(self, sample: Sample, apart: bool = False) -> Solver:
        return Solver(self.model, sample, self.columns.moves == "score", apart)

    def _checked(self, beliefs: Beliefs) -> Beliefs:
        stranded = beliefs.sample.step_of_row[self._whole[1]] != LEFT_OUT
        stranded[beliefs.row] = False
        columns.refuse_rows(
            self.frame,
            stranded,
            "No choices and moves of the model lead from the person's start and earlier rows to "
            "the state",
            "So nothing can be said of what is unseen there. Correct it, or leave it out.",
        )
        return beliefs
