"""Each person's rows in order of time, from any declared start, and the states seen in them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpsjax.model.declaration import Model
from evaluation import columns
from evaluation.errors import InputError

LEFT_OUT = -1  # the step of a row whose state is missing, with no earlier one to infer it from
NO_ROW = -1
LEAST_CODE = 10_000  # periods from here up are dates, such as 202012, and no count


@dataclass(frozen=True)
class Steps:
    row: np.ndarray  # [step, person], or NO_ROW at a declared start and after the last step
    exists: np.ndarray
    period: np.ndarray  # counted from 0
    elapsed: np.ndarray  # periods to the next step, or 0 if that does not follow from this one
    seen: np.ndarray  # [state, step, person]: a position in the state's grid, or -1
    person_of_row: np.ndarray
    step_of_row: np.ndarray
    first_row: np.ndarray  # [person]: the first that is not left out, if there is one

    @property
    def late(self) -> np.ndarray:
        return (self.row[0] == NO_ROW) & (self.elapsed[0] > 0)

    def by_step(self, by_row: np.ndarray, filler: float) -> np.ndarray:
        return np.append(by_row, filler)[self.row]

    def of_people(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        """The column in each person's first row, or else in another of their rows."""
        given = columns.numbers_with_gaps(frame, name)
        found = given[self.first_row]
        if np.isnan(found).any():
            order = np.lexsort((given, self.step_of_row))
            earliest = pd.Series(given[order]).groupby(self.person_of_row[order]).first()
            found = np.where(np.isnan(found), earliest.to_numpy(), found)
            columns.complete(frame[np.isnan(found)[self.person_of_row]], name)
        return found


class _Rows(NamedTuple):
    """In order of person and time."""

    row: np.ndarray
    person: np.ndarray
    time: np.ndarray
    seen: np.ndarray  # [state, row]

    def take(self, index: np.ndarray) -> "_Rows":
        return _Rows(*(each[..., index] for each in self))

    @property
    def first(self) -> np.ndarray:
        return np.diff(self.person, prepend=-1) > 0


def read_steps(
    model: Model, frame: pd.DataFrame, person: str | None, linked: bool, revealed: bool
) -> Steps:
    time, counted = _times(model, frame, person)
    seen = np.full((len(model.states), len(frame)), -1)
    for positions, (name, grid) in zip(seen, model.states.items(), strict=True):
        if revealed or name not in model.hidden:
            given = columns.known(frame, [name]) | (person is None)
            positions[given] = columns.positions(frame if given.all() else frame[given], name, grid)
    who = np.arange(len(frame)) if person is None else _people(frame, person, model.period, time)
    rows = _Rows(np.arange(len(frame)), who, time, seen)
    rows = rows if person is None else rows.take(np.lexsort((time, who)))
    any_row = rows.row[rows.first]
    if model.initial is not None and linked and counted:
        rows = _from_the_start(model, frame, rows)

    apart = np.diff(rows.time, prepend=rows.time[0])
    apart = np.where(~rows.first & linked & (counted | (apart == 1)), apart, 0).astype(np.int64)
    if model.hidden and (apart[~rows.first] == 0).any():
        raise InputError(
            f"A hidden state moves from each period to the next, so the rows need a column "
            f"'{model.period}' that counts the periods, as 0, 1, 2 do and dates do not; and "
            '`moves` cannot be "ignore".'
        )
    usable = _inferable(model, rows, apart)
    if not usable.any():
        raise InputError(
            "No row has all of the states. Declare one that is never seen as dpsjax.Hidden, or "
            "give the model's `initial` state."
        )
    apart = np.where(np.roll(usable, 1), apart, 0)
    return _as_steps(model, rows.take(usable), apart[usable], who, any_row)


def _times(model: Model, frame: pd.DataFrame, person: str | None) -> tuple[np.ndarray, bool]:
    """Each row's time, and whether its differences count the model's periods."""
    if model.periods is not None:
        return columns.positions(frame, model.period, model.periods), True
    if model.period not in frame or not (person or model.initial):
        return 2 * np.arange(len(frame)), False  # in the table's order, and none next to another
    time = columns.numbers(frame, model.period)
    dated = not pd.api.types.is_numeric_dtype(frame[model.period]) and (
        pd.to_numeric(frame[model.period].astype(str), errors="coerce").isna().any()
    )
    return time, not dated and bool((time % 1 == 0).all()) and time.min() < LEAST_CODE


def _people(frame: pd.DataFrame, person: str, period_name: str, time: np.ndarray) -> np.ndarray:
    who = columns.group_codes(frame, person)
    repeated = pd.DataFrame({"who": who, "period": time}).duplicated(keep=False).to_numpy()
    fault = f"The same '{person}' has the same '{period_name}' twice"
    columns.refuse_rows(frame, repeated, fault, "Keep one row for each person and period.")
    return who


def _from_the_start(model: Model, frame: pd.DataFrame, rows: _Rows) -> _Rows:
    """People first seen after the start get a step there. For the others it fills any gap."""
    first = np.flatnonzero(rows.first)
    initial = model.initial or {}

    def at_the_start(name: str) -> Any:
        given, grid = initial[name], model.grids.get(name)
        if not isinstance(given, str):
            return given if grid is None else list(grid).index(given)
        own = pd.Series(columns.numbers_with_gaps(frame, given)[rows.row]).groupby(rows.person)
        people = pd.DataFrame({given: own.first().to_numpy()}, frame.index[rows.row[first]])
        fault = f"Column '{given}' changes within a person"
        columns.refuse_rows(people, own.nunique().to_numpy() > 1, fault, "It must be constant.")
        if grid is None:
            return columns.numbers(people, given)
        return columns.positions(people, given, grid)

    start = rows.take(first)._replace(row=np.full(len(first), NO_ROW))
    start.time[:] = at_the_start(model.period) if model.period in initial else 0
    for positions, name in zip(start.seen, model.states, strict=True):
        positions[:] = -1 if name in model.hidden else at_the_start(name)
    filling = (start.time == rows.time[first]) & (rows.seen[:, first] < 0)
    rows.seen[:, first] = np.where(filling, start.seen, rows.seen[:, first])
    late = start.time < rows.time[first]
    both = zip(rows, start.take(late), strict=True)
    return _Rows(*(np.insert(old, first[late], new, axis=-1) for old, new in both))


def _inferable(model: Model, rows: _Rows, apart: np.ndarray) -> np.ndarray:
    """The rows that have every state that can be seen, or that follow from one which has."""
    visible = [name not in model.hidden for name in model.states]
    whole, place = (rows.seen[visible] >= 0).all(axis=0), np.arange(len(apart))
    latest_whole = np.maximum.accumulate(np.where(whole, place, -1))
    return latest_whole >= np.maximum.accumulate(np.where(apart == 0, place, 0))


def _as_steps(
    model: Model, rows: _Rows, apart: np.ndarray, person_of_row: np.ndarray, any_row: np.ndarray
) -> Steps:
    place = np.arange(len(rows.row))
    step = place - np.maximum.accumulate(np.where(rows.first, place, 0))

    def spread(values: np.ndarray, filler: Any) -> np.ndarray:
        found = np.empty((*values.shape[:-1], step.max() + 1, len(any_row)), values.dtype)
        found[...] = filler
        found[..., step, rows.person] = values
        return found

    # Someone whose rows are all left out stands where another does, and makes no choice there.
    period = np.zeros_like(step) if model.stationary else rows.time
    real = rows.row != NO_ROW
    step_of_row, first_row = np.full(len(person_of_row), LEFT_OUT), any_row.copy()
    step_of_row[rows.row[real]] = step[real]
    own = rows.take(real)
    first_row[own.person[own.first]] = own.row[own.first]
    exists = spread(np.ones(len(step), dtype=bool), False)
    exists[0] = True
    return Steps(
        spread(rows.row, NO_ROW),
        exists,
        spread(period, period[0]),
        spread(np.append(apart[1:], 0), 0),
        spread(rows.seen, rows.seen[:, :1, None]),
        person_of_row,
        step_of_row,
        first_row,
    )
