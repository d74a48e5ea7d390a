"""Columns of a table as checked arrays. Errors name the column and the rows, by index label."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evaluation import dates, missing_codes
from evaluation.errors import InputError, shortlist, suggestion
from evaluation.value_labels import YES_OR_NO, answers

COLLINEAR = 1e-7  # the share of a column's length that the others must leave


def refuse_rows(frame: pd.DataFrame, wrong: np.ndarray, fault: str, remedy: str) -> None:
    if wrong.any():
        labels = frame.index[wrong]
        noun = "row" if len(labels) == 1 else "rows"
        raise InputError(f"{fault} in {noun} {shortlist(labels)}. {remedy}")


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    if isinstance(name, list):
        raise InputError(f"Name one column here, not the list {name}.")
    if name not in frame.columns:
        raise InputError(f"The table has no column '{name}'. {suggestion(name, frame.columns)}")
    found = frame[name]
    if isinstance(found, pd.DataFrame):
        raise InputError(f"The table has more than one column '{name}'. Rename all but one.")
    return found


def complete(frame: pd.DataFrame, name: str) -> pd.Series:
    values = column(frame, name)
    fault = f"Column '{name}' has a gap"
    refuse_rows(frame, values.isna().to_numpy(), fault, "Fill the gaps or leave those rows out.")
    return values


def known(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Whether each row has all of these columns."""
    found = np.ones(len(frame), dtype=bool)
    for name in names:
        found &= column(frame, name).notna().to_numpy()
    return found


def numbers_with_gaps(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Dates and durations count in days."""
    given, remedy = column(frame, name), "Correct those values."
    missing_codes.refuse(given)
    if given.dtype == "str" and given.count() and given.dropna().str.fullmatch(dates.ISO).all():
        given = pd.to_datetime(given.str.replace(dates.OFFSET, r"\1", regex=True), format="ISO8601")
    if isinstance(given.dtype, np.dtype) and given.dtype.kind in "biuf":  # five times quicker
        values = given.to_numpy(dtype=float)
        wrong = np.isinf(values)
    elif given.dtype.kind == "m":
        return given.to_numpy() / dates.DAY
    elif dates.are_dates(given):
        values = dates.days(given)
        fault = f"Column '{name}' holds a date before 1600 or centuries from now"
        remedy = "If that stands for no answer, list it under `missing`."
        refuse_rows(frame, (values < dates.EARLIEST) | (values > dates.LATEST), fault, remedy)
        return values
    else:
        values = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        wrong = given.notna().to_numpy() & ~np.isfinite(values)
        remedy = (
            "Correct those values, list those that stand for no answer under `missing`, or list "
            "the column under `categories`."
        )
    if wrong.any():
        words = wrong & ~given.astype(str).str.casefold().isin(YES_OR_NO).to_numpy()
        wrong = words if words.any() else wrong  # such as "Don't know" among yes and no
        example = str(given[wrong].iloc[0])
        if dates.ANY.fullmatch(example):
            remedy = dates.REMEDY.format(name=name)
        elif re.fullmatch(r"[-+]?[\d.]+,[\d.,]+", example):
            remedy = "If those are numbers, list the column under `numbers` and give `decimal`."
        fault = f"Column '{name}' holds '{example[:60]}', which is no finite number,"
        refuse_rows(frame, wrong, fault, remedy)
    return values


def numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    complete(frame, name)
    return numbers_with_gaps(frame, name)


def binary_with_gaps(frame: pd.DataFrame, name: str) -> np.ndarray:
    values = answers(column(frame, name))
    values = numbers_with_gaps(frame, name) if values is None else values
    wrong = ~np.isnan(values) & (values != 0) & (values != 1)
    refuse_rows(frame, wrong, f"Column '{name}' is neither 0 nor 1", "Recode it as 0 and 1.")
    return values


def binary(frame: pd.DataFrame, name: str) -> np.ndarray:
    complete(frame, name)
    return binary_with_gaps(frame, name)


def positions(frame: pd.DataFrame, name: str, grid: Sequence[int]) -> np.ndarray:
    """Where each value of the column stands in `grid`."""
    found = pd.Index(grid, dtype=float).get_indexer(pd.Index(numbers(frame, name)))
    fault = f"Column '{name}' is outside the model's range (whole numbers, {grid[0]} to {grid[-1]})"
    refuse_rows(frame, found < 0, fault, "Widen the range or leave those rows out.")
    return found


def weights(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    """The column's weights, or ones where no column is named."""
    if name is None:
        return np.ones(len(frame))
    values = numbers(frame, name)
    refuse_rows(frame, values < 0, f"Weight '{name}' is negative", "Correct those weights.")
    if not values.any():
        raise InputError(f"Every weight in column '{name}' is zero.")
    return values


def group_codes(frame: pd.DataFrame, name: str) -> np.ndarray:
    """0, 1, ... for the column's distinct values, whatever the order of the rows."""
    return pd.factorize(complete(frame, name), sort=True)[0]


def cell_codes(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """0, 1, ... for the distinct combinations of some columns."""
    return distinct_rows([group_codes(frame, name) for name in names], len(frame))[0]


def cell_means(cell: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each cell's weighted mean; zero where it has no weight."""
    total = np.bincount(cell, weights)
    return np.bincount(cell, weights * values) / np.where(total > 0, total, 1)


def orthonormal(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A basis of the columns, whatever their units, whose weighted products are the identity."""
    root = np.sqrt(weights)[:, None]
    lengths = np.maximum(np.linalg.norm(root * terms, axis=0), 1e-300)
    triangle: Any = np.linalg.qr(root * terms / lengths, mode="r")
    _, sizes, axes = np.linalg.svd(triangle, full_matrices=False)
    real = sizes > COLLINEAR * sizes.max(initial=0)
    return ((axes[real] / sizes[real, None] / lengths) @ terms.T).T


def refuse_repeated_ids(frame: pd.DataFrame, name: str) -> None:
    repeated = complete(frame, name).duplicated(keep=False).to_numpy()
    refuse_rows(frame, repeated, f"The id '{name}' repeats", "Keep one row for each person.")


def distinct_rows(arrays: Sequence[np.ndarray], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns in sorted order: (each row's number, a row of each).

    Several times faster than `np.unique(axis=0)`, which sorts rows as bytes.
    """
    code = np.zeros(length, dtype=np.int64)
    for array in arrays:
        level, levels = pd.factorize(array, sort=True)
        code = pd.factorize(code * len(levels) + level, sort=True)[0]
    example = np.empty(code.max() + 1, dtype=np.int64)
    example[code] = np.arange(length)
    return code, example
