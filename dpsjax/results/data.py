"""The rows that a solution or a fit is asked about, and what their people's histories say."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpsjax.layout.people import row_weights
from dpsjax.layout.sample import Sample, read_sample, read_states
from dpsjax.layout.steps import LEFT_OUT
from dpsjax.model.declaration import Model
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
        return self.panel is None and self.person is None and self.beliefs.filter is None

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
        """The frame, with covariates that some waves lack taken from the person's other rows."""
        (whole, rows), person = self._whole, self.person
        lacking = [x for x in self.model.covariates if person and x in whole and whole[x].hasnans]
        if not lacking:
            return self.frame
        own = whole.groupby(columns.group_codes(whole, str(person)))[lacking].transform("first")
        return self.frame.assign(
            **{
                x: self.frame[x].where(self.frame[x].notna(), own[x].to_numpy()[rows])
                for x in lacking
            }
        )

    def masses(self, solver: Solver, by_entry: np.ndarray) -> np.ndarray:
        """[history, type] of a solver of the entries: beliefs, or their slopes, over all rows."""
        weights = self.columns.row_weights(self.frame)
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
        """Rows that are all among these keep their histories, even under other covariates."""
        found = self._positions_of(frame)
        if found is None:
            return Data(self.model, frame, self.columns)
        return replace(self, frame=frame, panel=(self._whole[0], found))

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

    def _positions_of(self, frame: pd.DataFrame) -> np.ndarray | None:
        model, whole, choice = self.model, self._whole[0], self.columns.choice
        keys = [self.person, model.period]
        seen = [name for name in model.states if name not in model.hidden]
        if not all(x in whole and x in frame for x in (*keys, *seen)) or frame.empty:
            return None
        if not model.mixture and columns.known(frame, seen).all():
            return None  # no history matters
        index, asked = (pd.MultiIndex.from_frame(x[keys]) for x in (whole, frame))
        found = index.get_indexer(asked) if index.is_unique else np.full(1, -1)
        # Ids and states may agree by chance, so the choices or the covariates must agree too.
        witnesses = [choice] if choice in frame and choice in whole else model.covariates

        def same(name: str) -> bool:
            both = pd.concat([whole[name].iloc[found], frame[name]], ignore_index=True)
            old, new = np.split(pd.factorize(both)[0], 2)
            return np.array_equal(old, new)

        names = [x for x in (*seen, *witnesses, *model.types.shares, *model.outcomes) if x in frame]
        return found if found.min() >= 0 and all(x in whole and same(x) for x in names) else None
