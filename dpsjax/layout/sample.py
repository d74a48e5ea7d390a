"""A table's rows as people, with equal covariates and equal histories merged."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from dpsjax.layout.steps import read_steps
from dpsjax.model.declaration import Model
from evaluation import columns, value_labels
from evaluation.errors import InputError

ABSENT = -1  # the choice in a period that a history lacks
UNSEEN = -2  # and in a step whose choice is missing


@dataclass(frozen=True)
class Sample:
    """A profile is a distinct set of covariates: the model is solved once for each.

    A history is a distinct profile, sequence of states and choices, and set of type-share terms:
    the likelihood is computed once for each. A step is a person's first, second, ... row, after
    any declared start.
    """

    covariates: np.ndarray  # [covariate, profile]
    profile: np.ndarray  # [history]
    period: np.ndarray  # [step, history], counted from 0
    state: np.ndarray  # [step, history], a position in the product of the states' grids
    choice: np.ndarray  # [step, history]
    share_terms: np.ndarray  # [term, history]
    person_of_row: np.ndarray
    step_of_row: np.ndarray  # or LEFT_OUT
    first_row: np.ndarray  # [person]
    history_of_person: np.ndarray
    outcomes: np.ndarray | None = None  # [outcome, step, history], NaN where unseen
    elapsed: np.ndarray | None = None  # [step, history]: periods to the next step, if it is linked
    seen: np.ndarray | None = None  # [state, step, history]: positions, or -1; None if all are seen
    late: np.ndarray | None = (
        None  # [history]: whether the first step is a declared start, and no row
    )

    @property
    def known(self) -> np.ndarray:
        """[step, history]: whether every state was seen."""
        exists = self.choice != ABSENT
        return exists if self.seen is None else exists & (self.seen >= 0).all(axis=0)

    @property
    def follows(self) -> np.ndarray | None:
        """[step, history]: whether all of a move was seen: both states, and the choice between."""
        if self.elapsed is None:
            return None
        known = self.known
        return (self.elapsed == 1) & (self.choice >= 0) & known & np.roll(known, -1, axis=0)

    @property
    def history_of_row(self) -> np.ndarray:
        return self.history_of_person[self.person_of_row]

    def values_at(self, model: Model, step: Any, history: Any) -> dict[str, np.ndarray]:
        """The period and states, as the user's functions see them. A hidden one is 0."""
        sizes = [len(grid) for grid in model.states.values()]
        positions = [*np.unravel_index(self.state[step, history], sizes)] if sizes else []
        positions = positions if model.stationary else [self.period[step, history], *positions]
        grids = zip(model.grids.items(), positions, strict=True)
        return {name: np.asarray(grid)[at] for (name, grid), at in grids}

    def per_person(self, frame: pd.DataFrame, name: str, values: np.ndarray) -> np.ndarray:
        return _per_person(frame, name, values, self.first_row, self.person_of_row)

    def per_history(self, by_person: np.ndarray) -> np.ndarray:
        if by_person.ndim > 1:
            return np.column_stack(list(map(self.per_history, by_person.T)))
        return np.bincount(self.history_of_person, by_person, len(self.profile))


def share_indexes(model: Model, sample: Sample, theta: np.ndarray) -> np.ndarray:
    """[history, type]: the logs of the type shares, but for a constant."""
    others, terms = model.types.count - 1, len(sample.share_terms)
    coefficients = theta[len(theta) - others * terms :].reshape(others, terms)
    return np.pad(sample.share_terms.T @ coefficients.T, ((0, 0), (1, 0)))


def type_shares(model: Model, sample: Sample, theta: np.ndarray) -> np.ndarray:
    """[history, type], at each history's first state and before its choices are seen."""
    return softmax(share_indexes(model, sample, theta), axis=1)


def read_sample(
    model: Model,
    frame: pd.DataFrame,
    choice: str | None,
    person: str | None,
    linked: bool = True,
    revealed: bool = False,
) -> Sample:
    """Without `choice`, as for a prediction, the rows have no choices and no outcomes.

    Unless they are `linked`, no row's state is taken to follow from the one before. Hidden states
    are read from their columns if they are `revealed`.
    """
    if frame.empty:
        raise InputError("The table has no rows.")
    steps = read_steps(model, frame, person, linked, revealed)
    first_row, people = steps.first_row, len(steps.first_row)
    covariates = np.zeros((len(model.covariates), people))
    for values, name in zip(covariates, model.covariates, strict=True):
        values[:] = steps.of_people(frame, name)
        given = columns.numbers_with_gaps(frame, name)
        filled = np.where(np.isnan(given), values[steps.person_of_row], given)
        _per_person(frame, name, filled, first_row, steps.person_of_row)
    profile, profile_example = columns.distinct_rows(list(covariates), people)

    chosen = np.full(len(frame), UNSEEN)
    if choice:
        chosen = chosen_positions(model, frame, choice, gaps=person is not None)
    choices = np.where(steps.exists, steps.by_step(chosen, UNSEEN), ABSENT)
    outcomes = None
    if choice and model.outcomes:
        outcomes = np.array(
            [steps.by_step(columns.numbers_with_gaps(frame, x), np.nan) for x in model.outcomes]
        )
    # A step whose state is not known stands at the person's first, which is solved in any case.
    known = steps.exists & (steps.seen >= 0).all(axis=0)
    state = np.zeros_like(choices)
    for grid, seen in zip(model.states.values(), steps.seen, strict=True):
        state = state * len(grid) + np.where(known, seen, seen[0].clip(0))
    period = np.where(known, steps.period, steps.period[0])
    sample = Sample(
        *(covariates[:, profile_example], profile, period, state, choices, np.zeros((0, people))),
        *(steps.person_of_row, steps.step_of_row, first_row, np.arange(people), outcomes),
        elapsed=steps.elapsed if steps.elapsed.any() else None,
        seen=None if (known == steps.exists).all() else steps.seen,
        late=steps.late if steps.late.any() else None,
    )
    first = sample.values_at(model, 0, np.arange(people))
    first |= dict(zip(model.covariates, covariates, strict=True))
    for name in model.types.shares if model.types.terms else ():
        first[name] = first[name] if name in first else steps.of_people(frame, name)
    terms = [np.ones(people), *(model.term(x, first) for x in model.types.terms[1:])]
    if model.types.terms:
        sample = replace(sample, share_terms=np.array(terms, dtype=float))
    return merged_histories(sample)


def read_states(model: Model, frame: pd.DataFrame) -> Sample:
    """Each row as a state to stand in, hidden part included, with no past and no type shares."""
    rows, state = np.arange(len(frame)), np.zeros((1, len(frame)), dtype=np.int64)
    period = state.copy()
    if model.periods is not None:
        period[0] = columns.positions(frame, model.period, model.periods)
    for name, grid in model.states.items():
        state = state * len(grid) + columns.positions(frame, name, grid)
    covariates = np.array([columns.numbers(frame, x) for x in model.covariates]).reshape(
        -1, len(rows)
    )
    profile, example = columns.distinct_rows(list(covariates), len(rows))
    histories = profile, period, state, np.full_like(state, UNSEEN), np.zeros((0, len(rows)))
    people = rows, np.zeros_like(rows), rows, rows
    return merged_histories(Sample(covariates[:, example], *histories, *people))


def with_hidden_starts(model: Model, sample: Sample) -> Sample:
    """With a further step for each value that the hidden states may have at first, to be solved."""
    if not model.hidden or sample.seen is None:
        return sample
    offsets = np.zeros(1, dtype=np.int64)
    for name, grid in model.states.items():
        values = np.arange(len(grid) if name in model.hidden else 1)
        offsets = (offsets[:, None] * len(grid) + values).ravel()
    period = np.vstack([sample.period, sample.period[:1].repeat(len(offsets), axis=0)])
    state = np.vstack([sample.state, sample.state[0] + offsets[:, None]])
    return replace(sample, period=period, state=state)


def merged_histories(sample: Sample) -> Sample:
    names = "profile", "period", "state", "choice", "share_terms", "elapsed", "seen", "late"
    parts = {name: x for name in (*names, "outcomes") if (x := getattr(sample, name)) is not None}
    count = len(sample.profile)
    keys = [key for x in parts.values() for key in np.nan_to_num(x, nan=np.inf).reshape(-1, count)]
    history, example = columns.distinct_rows(keys, count)
    kept = {name: x[..., example] for name, x in parts.items()}
    return replace(sample, history_of_person=history[sample.history_of_person], **kept)


def chosen_positions(
    model: Model, frame: pd.DataFrame, name: str, gaps: bool = False
) -> np.ndarray:
    """The column holds the choices' names, as text or labels, or their positions in the list."""
    if gaps and not (made := columns.known(frame, [name])).all():
        positions = np.full(len(frame), UNSEEN)
        positions[made] = chosen_positions(model, frame[made], name) if made.any() else 0
        return positions
    given = columns.complete(frame, name)
    codes = {choice: code for code, choice in enumerate(model.choices)}
    answers = value_labels.answers(given) if len(codes) == 2 else None
    if value_labels.are_categories(given):
        by_label = {value_labels.folded(str(choice)): code for choice, code in codes.items()}
        named = pd.Series(value_labels.words(given)).map(value_labels.folded).map(by_label)
        answers = named.to_numpy(dtype=float) if named.notna().all() else answers
    if answers is not None:
        found = answers
    elif given.isin(model.choices).any():
        found = given.astype(object).map(codes).to_numpy(dtype=float)
    else:
        found = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float)
    allowed = ", ".join(f"{code} or '{choice}'" for choice, code in codes.items())
    wrong = ~np.isin(found, range(len(codes)))
    fault = f"Column '{name}' is none of the model's {len(codes)} choices"
    columns.refuse_rows(
        frame, wrong, fault, f"Recode it as {allowed}. In a panel, NaN is a missing one."
    )
    return found.astype(np.int64)


def _per_person(
    frame: pd.DataFrame, name: str, values: np.ndarray, first_row: np.ndarray, who: np.ndarray
) -> np.ndarray:
    first = values[first_row]
    fault = f"Column '{name}' changes within a person"
    remedy = (
        "It must be constant. Declare a covariate that changes as a state; for a weight or a "
        "cluster, take each person's first."
    )
    columns.refuse_rows(frame, values != first[who], fault, remedy)
    return first
