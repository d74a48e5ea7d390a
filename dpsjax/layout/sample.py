"""A table's rows as people, with equal covariates and equal histories merged."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from dpsjax.model.declaration import Model
from evaluation import columns, value_labels
from evaluation.errors import InputError

ABSENT = -1  # the choice in a period that a history lacks
UNSEEN = -2  # and in rows that come with no choices


@dataclass(frozen=True)
class Sample:
    """A profile is a distinct set of covariates: the model is solved once for each.

    A history is a distinct profile, sequence of states and choices, and set of type-share terms:
    the likelihood is computed once for each. A step is a person's first, second, ... row.
    """

    covariates: np.ndarray  # [covariate, profile]
    profile: np.ndarray  # [history]
    period: np.ndarray  # [step, history], counted from 0
    state: np.ndarray  # [step, history], a position in the product of the states' grids
    choice: np.ndarray  # [step, history]
    share_terms: np.ndarray  # [term, history]
    person_of_row: np.ndarray
    step_of_row: np.ndarray
    first_row: np.ndarray  # [person]
    history_of_person: np.ndarray
    outcomes: np.ndarray | None = None  # [outcome, step, history], NaN where unseen
    follows: np.ndarray | None = None  # [step, history]: whether the next step is the next period

    @property
    def history_of_row(self) -> np.ndarray:
        return self.history_of_person[self.person_of_row]

    def per_person(self, frame: pd.DataFrame, name: str, values: np.ndarray) -> np.ndarray:
        return _per_person(frame, name, values, self.first_row, self.person_of_row)

    def per_history(self, by_person: np.ndarray) -> np.ndarray:
        return np.bincount(self.history_of_person, by_person, len(self.profile))


def type_shares(model: Model, sample: Sample, theta: np.ndarray) -> np.ndarray:
    """[history, type], at each history's first state and before its choices are seen."""
    others, terms = model.types.count - 1, len(sample.share_terms)
    coefficients = theta[len(theta) - others * terms :].reshape(others, terms)
    return softmax(np.pad(sample.share_terms.T @ coefficients.T, ((0, 0), (1, 0))), axis=1)


def read_sample(
    model: Model,
    frame: pd.DataFrame,
    choice: str | None,
    person: str | None,
    types_from: pd.DataFrame | None = None,
) -> Sample:
    """Without `choice`, as for a prediction, the rows have no choices and no outcomes.

    `types_from` has the same rows, as they were when their types were drawn.
    """
    if frame.empty:
        raise InputError("The table has no rows.")
    if model.periods is not None:
        time = period = columns.positions(frame, model.period, model.periods)
    else:  # time only orders a person's rows. Without it they keep the table's order, far apart.
        period, dated = np.zeros(len(frame), dtype=np.int64), person and model.period in frame
        time = columns.numbers(frame, model.period) if dated else 2 * np.arange(len(frame))
    state = np.zeros(len(frame), dtype=np.int64)
    for name, grid in model.states.items():
        state = state * len(grid) + columns.positions(frame, name, grid)
    chosen = chosen_positions(model, frame, choice) if choice else np.full_like(state, UNSEEN)
    person_of_row, step_of_row, first_row = _people(frame, person, model.period, time)
    people = len(first_row)

    covariates = np.zeros((len(model.covariates), people))
    for values, name in zip(covariates, model.covariates, strict=True):
        values[:] = _per_person(frame, name, columns.numbers(frame, name), first_row, person_of_row)
    profile, profile_example = columns.distinct_rows(list(covariates), people)

    def by_step(values: np.ndarray, filler: np.ndarray | float) -> np.ndarray:
        steps = np.full((step_of_row.max() + 1, people), filler)
        steps[step_of_row, person_of_row] = values
        return steps

    periods, states = by_step(period, period[first_row]), by_step(state, state[first_row])
    choices = by_step(chosen, ABSENT)
    terms = _share_terms(model, frame if types_from is None else types_from)[:, first_row]
    follows = outcomes = None
    if choice and len(choices) > 1:
        follows = np.diff(by_step(time, np.nan), axis=0, append=np.nan) == 1
    if choice and model.outcomes:
        outcomes = np.array(
            [by_step(columns.numbers_with_gaps(frame, x), np.nan) for x in model.outcomes]
        )
    histories = covariates[:, profile_example], profile, periods, states, choices, terms
    rows = person_of_row, step_of_row, first_row, np.arange(people)
    return merged_histories(Sample(*histories, *rows, outcomes, follows))


def merged_histories(sample: Sample) -> Sample:
    names = "profile", "period", "state", "choice", "share_terms", "follows", "outcomes"
    parts = {name: x for name in names if (x := getattr(sample, name)) is not None}
    count = len(sample.profile)
    keys = [key for x in parts.values() for key in np.nan_to_num(x, nan=np.inf).reshape(-1, count)]
    history, example = columns.distinct_rows(keys, count)
    kept = {name: x[..., example] for name, x in parts.items()}
    return replace(sample, history_of_person=history[sample.history_of_person], **kept)


def rows_apart(sample: Sample) -> Sample:
    """Each row as a person of its own, who keeps the type shares of their first state."""
    if len(sample.choice) == 1 and (sample.person_of_row == np.arange(len(sample.first_row))).all():
        return sample
    rows = np.arange(len(sample.person_of_row))
    cell, example = columns.distinct_rows([sample.history_of_row, sample.step_of_row], len(rows))
    step, history = sample.step_of_row[example], sample.history_of_row[example]
    return Sample(
        sample.covariates,
        sample.profile[history],
        sample.period[None, step, history],
        sample.state[None, step, history],
        sample.choice[None, step, history],
        sample.share_terms[:, history],
        rows,
        np.zeros_like(rows),
        rows,
        cell,
    )


def chosen_positions(model: Model, frame: pd.DataFrame, name: str) -> np.ndarray:
    """The column holds the choices' names, as text or labels, or their positions in the list."""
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
    columns.refuse_rows(frame, wrong, fault, f"Recode it as {allowed}.")
    return found.astype(np.int64)


def _people(
    frame: pd.DataFrame, person: str | None, period_name: str, period: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's person and step, and each person's first row."""
    if person is None:
        rows = np.arange(len(frame))
        return rows, np.zeros_like(rows), rows
    who = columns.group_codes(frame, person)
    repeated = pd.DataFrame({"who": who, "period": period}).duplicated(keep=False).to_numpy()
    fault = f"The same '{person}' has the same '{period_name}' twice"
    columns.refuse_rows(frame, repeated, fault, "Keep one row for each person and period.")
    order = np.lexsort((period, who))
    begins = np.searchsorted(who[order], np.arange(who.max() + 1))
    step = np.empty_like(order)
    step[order] = np.arange(len(order)) - begins[who[order]]
    return who, step, order[begins]


def _per_person(
    frame: pd.DataFrame, name: str, values: np.ndarray, first_row: np.ndarray, who: np.ndarray
) -> np.ndarray:
    first = values[first_row]
    fault = f"Column '{name}' changes within a person"
    remedy = "It must be constant; declare what changes over time as a state."
    columns.refuse_rows(frame, values != first[who], fault, remedy)
    return first


def _share_terms(model: Model, frame: pd.DataFrame) -> np.ndarray:
    terms = np.ones((len(model.types.terms), len(frame)))
    for values, name in zip(terms[1:], model.types.terms[1:], strict=True):
        first = model.periods[0] if name == model.period and model.periods is not None else 0
        values[:] = columns.numbers(frame, name) - first
    return terms
