"""A table's columns as the operands of an expression. Every result is NaN where there is a gap."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, dates, labels, value_labels
from evaluation.errors import InputError, suggestion
from evaluation.ordered import order_of, ranks

EXACT = 2**53  # from here on, floating point skips whole numbers
MIRRORED = {
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
}

Test = Callable[..., Any]


def exact(number: int) -> Any:
    return np.float64(number) if abs(number) < EXACT else np.array(number, dtype=object)


def is_text(values: pd.Series) -> bool:
    """Digits that were kept as text are not: they count as numbers."""
    if values.dtype.kind != "O" or dates.are_dates(values):
        return False
    return not all(map(labels.is_number, labels.keys(pd.Series(values.dropna().unique()))))


def numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Python's own whole numbers, if some are too long for floating point."""
    given = columns.column(frame, name)
    if dates.are_dates(given) or given.dtype.kind == "m":
        return columns.numbers_with_gaps(frame, name)
    if is_text(given):
        _refuse_dates_as_text(given)
        raise TypeError
    found = given.astype(object if given.dtype.kind == "O" else given.dtype)
    values = pd.to_numeric(found).to_numpy(dtype=float, na_value=np.nan)
    if given.dtype.kind == "f" or not (np.abs(values) >= EXACT).any():
        return values
    pairs = zip(labels.keys(given), values, strict=True)
    return np.array([int(x) if x.lstrip("-").isdigit() else y for x, y in pairs], dtype=object)


def applied(operation: Test, *given: Any) -> Any:
    """Exact for whole numbers of any length, such as an id that is built from its parts."""
    real = [np.asarray(each, dtype=float) for each in given]
    gaps = np.isnan(real[0]) | np.isnan(real[-1])
    result = np.where(gaps, np.nan, operation(*real))
    long = any(np.asarray(each).dtype == object for each in given)
    if operation is operator.truediv or not (long or (np.abs(result) >= EXACT).any()):
        return result

    def exactly(rounded: float, *values: Any) -> Any:
        if not math.isfinite(rounded) or not all(math.isfinite(x) and x % 1 == 0 for x in values):
            return rounded
        return operation(*map(int, values)) * 1

    found = np.asarray(np.frompyfunc(exactly, len(given) + 1, 1)(result, *given), dtype=object)
    return found if (np.abs(found.astype(float)) >= EXACT).any() else found.astype(float)


def as_column(result: np.ndarray, index: pd.Index) -> pd.Series:
    real = result.astype(float)
    if result.dtype != object or ((result == real.astype(object)) | np.isnan(real)).all():
        return pd.Series(real, index)
    whole = pd.Series([None if math.isnan(x) else x for x in result], index, dtype=object)
    return whole.astype("Int64") if np.nanmax(np.abs(real)) < 2**63 else whole


def part_of(frame: pd.DataFrame, name: str, part: str) -> np.ndarray:
    given = columns.column(frame, name)
    if part == "missing":
        return given.isna().to_numpy() * 1.0
    if not dates.are_dates(given):
        _refuse_dates_as_text(given)
        raise InputError(f"{part}({name}) needs a column of dates, and '{name}' is none.")
    columns.numbers_with_gaps(frame, name)  # refuses the dates that stand for no answer
    return getattr(pd.to_datetime(given).dt, part).to_numpy(dtype=float)


def against_text(frame: pd.DataFrame, name: str, test: Test, text: str) -> np.ndarray:
    """The column against a date, a label or a word."""
    given = frame[name]
    if dates.are_dates(given):
        date = dates.parsed(pd.Series([text]))
        if date is None:
            raise InputError(f"Column '{name}' holds dates. Write '{text}' as in '2001-12-31'.")
        return applied(test, columns.numbers_with_gaps(frame, name), dates.days(date)[0])
    keys, gaps = labels.keys(given), given.isna().to_numpy()
    meant = _keys_meant(given, keys, text)
    if test in (operator.eq, operator.ne):
        return np.where(gaps, np.nan, test(pd.Index(keys).isin(meant), True))
    if order := order_of(given):
        if meant[0] not in order:
            raise InputError(f"Column '{name}' has no level '{text}'. {suggestion(text, order)}")
        return applied(test, ranks(given, order), order.index(meant[0]))
    if all(map(labels.is_number, meant)) and not is_text(given):
        bound = min if test in (operator.lt, operator.ge) else max  # of codes that share a label
        return applied(test, numbers(frame, name), bound(map(float, meant)))
    _refuse_dates_as_text(given, dates.ANY.fullmatch(text) is not None)
    return np.where(gaps, np.nan, test(keys, meant[0]))


def texts_compared(left: pd.Series, test: Test, right: pd.Series) -> np.ndarray:
    if not (left.dtype.kind == "O" or value_labels.are_categories(left)):
        raise TypeError
    if test in MIRRORED:
        _refuse_dates_as_text(right)
    gaps = left.isna().to_numpy() | right.isna().to_numpy()
    return np.where(gaps, np.nan, test(value_labels.words(left), value_labels.words(right)))


def _keys_meant(given: pd.Series, keys: np.ndarray, text: str) -> list[str]:
    """The keys of the values that `text` names: by their label, or else as they stand."""
    known, key = value_labels.of(given), labels.keys(pd.Series([text]))[0]
    present = {each: each for each in pd.unique(keys) if each}
    words = present | (known.words if known else {})
    if found := [code for code, word in words.items() if word in (text, key)]:
        return found
    alike = [x for x, y in words.items() if value_labels.folded(y) == value_labels.folded(text)]
    answer = value_labels.YES_OR_NO.get(text.casefold())
    if alike and answer is not None:
        return alike
    labelled = known is not None and not known.bare
    if alike or (labelled and key not in words):
        choices = known.words.values() if known and labelled else present
        kind = "label" if labelled else "value"
        raise InputError(
            f"Column '{given.name}' has no {kind} '{text}'. {suggestion(text, choices)}"
        )
    if given.dtype.kind == "O" or labels.is_number(key):
        return [key]
    if answer is None:
        raise TypeError
    if not present.keys() <= {"0", "1"}:
        raise InputError(
            f"Column '{given.name}' has other codes than 0 and 1, and no labels to say which is "
            f"'{text}'. Compare it with the code, or give `labels`."
        )
    return [str(answer)]


def _refuse_dates_as_text(given: pd.Series, surely: bool = False) -> None:
    """Only dates with the year first sort as text."""
    text = pd.Series(given.dropna().unique()).astype(str)
    if (surely or dates.look_like_dates(text)) and not text.str.match(r"\d{4}-\d\d-\d\d").all():
        remedy = dates.REMEDY.format(name=given.name)
        raise InputError(f"Column '{given.name}' holds dates as text, such as {text[0]}. {remedy}")
