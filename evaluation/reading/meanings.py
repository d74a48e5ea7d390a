"""What a table's codes mean: which are gaps, which have labels, and which are categories."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from evaluation import columns, labels, missing_codes, value_labels
from evaluation.errors import InputError
from evaluation.reading.options import Missing, Reading
from evaluation.reading.values import narrowed
from evaluation.value_labels import Labels


def declare(
    frame: pd.DataFrame,
    *,
    missing: Missing = (),
    labels: Mapping[str, Mapping[Any, str]] | None = None,
    categories: Collection[str] = (),
    numbers: Collection[str] = (),
) -> pd.DataFrame:
    """A copy of a table that is already in memory, with what `read_table` can be told of a file.

    `missing` lists the values that stand for no answer, for all columns or as `{column: values}`.
    An empty list says that every value of that column is real. `labels` are `{column: {code:
    word}}`. Codes in `categories` are never quantities, and labelled codes in `numbers` always are.
    """
    how = Reading(missing=missing, labels=labels or {}, categories=categories, numbers=numbers)
    return with_meanings(frame, how)


def with_meanings(
    frame: pd.DataFrame,
    how: Reading,
    stored: Mapping[str, Mapping[Any, str]] | None = None,
    only: Collection[str] | None = None,
) -> pd.DataFrame:
    """`stored` are the file's own labels, which the user's replace."""
    for name in how.described:
        columns.column(frame, name)
    for name in set(how.categories) & set(how.numbers):
        raise InputError(f"Column '{name}' is under both `categories` and `numbers`.")
    frame, found = frame.copy(deep=False), dict[str, Labels | None]()
    given = {**(stored or {}), **how.labels}
    for name in frame.columns if only is None else only:
        known = value_labels.of(frame[name])
        words = given.get(name) or (known.words if known else {})
        if missing := how.missing_in(name):
            frame[name] = without(frame[name], missing, words)
        known = Labels.found_on(frame[name], words) if given.get(name) else known
        if name in how.categories:
            known = (known or Labels({})).covering(labels.keys(frame[name].drop_duplicates()))
        elif name in how.numbers and known and missing_codes.labelled_numbers(known):
            frame[name], known = (
                pd.to_numeric(pd.Series(labels.keys(frame[name]), frame.index).map(known.words)),
                None,
            )
        elif name in how.numbers and known:
            known = Labels(known.words, categorical=False)
        found[name] = known
    return missing_codes.marked(value_labels.with_labels(frame, found), found, how.all_real)


def without(values: pd.Series, missing: list[Any], words: Mapping[Any, str]) -> pd.Series:
    """With gaps for these values, and for the codes that have them as labels."""
    said = {value_labels.folded(x) for x in missing if isinstance(x, str)}
    codes = [*missing, *(x for x, word in words.items() if value_labels.folded(word) in said)]
    keys = labels.keys(pd.Series(codes, dtype=object))
    if values.dtype.kind in "iuf":
        gaps = values.isin([pd.to_numeric(key) for key in keys if labels.is_number(key)])
    else:
        gaps = pd.Series(labels.keys(values), values.index).isin(keys)
    if values.dtype.kind in "iu" and gaps.any():  # by way of floats, long ones would lose digits
        return narrowed(values.convert_dtypes().mask(gaps), False)
    return values.mask(gaps)
