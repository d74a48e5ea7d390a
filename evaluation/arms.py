"""The treatment's columns, read as each row's arm."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evaluation import columns, labels, value_labels
from evaluation.errors import InputError, shortlist

MOST_ARMS = 12  # a treatment with more values, or with fractions, is a dose


class Arms(NamedTuple):
    """`code` is 0 for the control arm and k for the arm `names[k - 1]`.

    Doses, and treatments that people get together, are not arms. Then `amounts` has a column for
    each of `names`, and `code` is 1 for those who get any.
    """

    code: np.ndarray
    names: tuple[str, ...]
    control: str
    amounts: np.ndarray | None


def read_arms(frame: pd.DataFrame, names: Sequence[str], control_arm: Any, dose: bool) -> Arms:
    if not names:
        return Arms(np.zeros(len(frame), dtype=int), (), "", None)
    terms: dict[str, np.ndarray] = {}
    controls = []
    for name in names:
        own, control = _terms(frame, name, control_arm, dose)
        terms |= own
        controls.append(f"{name}={control}")
    amounts = np.column_stack([np.empty((len(frame), 0)), *terms.values()])
    if ((amounts == 0) | (amounts == 1)).all() and amounts.sum(axis=1).max() <= 1:
        code = (amounts @ np.arange(1, len(terms) + 1)).astype(int)
        return Arms(code, tuple(terms), " and ".join(controls), None)
    return Arms(np.sign(np.count_nonzero(amounts, axis=1)), tuple(terms), "", amounts)


def _terms(
    frame: pd.DataFrame, name: str, control_arm: Any, dose: bool
) -> tuple[dict[str, np.ndarray], str]:
    """A 0/1 column or a dose stands as it is. Otherwise each arm but the control gets a column."""
    given = columns.complete(frame, name)
    answers = None if dose else value_labels.answers(given)
    if control_arm is None and answers is not None:
        return {name: answers}, "0"
    if control_arm is None and (dose or _is_dose(given)):
        return {name: columns.numbers(frame, name)}, "0"
    distinct = given.drop_duplicates().sort_values()
    arms = dict(zip(labels.keys(distinct), value_labels.words(distinct), strict=True))
    if control_arm is None and set(arms) <= {"0", "1"}:
        return {name: columns.numbers(frame, name)}, "0"
    asked = labels.keys(pd.Series([0 if control_arm is None else control_arm]))[0]
    named = [x for x in arms.values() if value_labels.folded(x) == value_labels.folded(asked)]
    if not named and set(arms) <= {"0", "1"}:
        asked = str(value_labels.YES_OR_NO.get(asked.casefold(), asked))
    control = arms.get(asked, asked if asked in named or not named else named[0])
    if control not in arms.values():
        shown = [code if code == word else f"{code} ({word})" for code, word in arms.items()]
        raise InputError(
            f"Say which value of '{name}' is the control arm ({shortlist(shown, MOST_ARMS)}), "
            "with control_arm: it has values that are neither 0 nor 1. For the effect of an "
            "amount of treatment, set dose."
        )
    words = value_labels.words(given)
    return {f"{name}={x}": (words == x) * 1.0 for x in arms.values() if x != control}, control


def _is_dose(given: pd.Series) -> bool:
    if not pd.api.types.is_numeric_dtype(given) or value_labels.are_categories(given):
        return False
    values = given.drop_duplicates().to_numpy(dtype=float)
    return len(values) > MOST_ARMS or bool((values != values.round()).any())
