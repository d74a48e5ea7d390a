"""Rows of a sheet that sum up the others."""

import re

import numpy as np
import pandas as pd

from evaluation.errors import InputError
from evaluation.reading.values import MISSING, has_letters

TOTAL = r" *(?:(?:.* )?(?:sub-?)?totals?|total (?:general|geral|général)|sum) *:? *"
SUMMARY = rf"{TOTAL}| *(?:mean|average) *:? *"
FURTHER = (
    r"(?i)(n|count|obs\w*|sd|se|st(an)?d(ard)?\.? ?(dev|err)\w*\.?|min\w*|max\w*|median|var\w*)"
)
NUMBER = r" *[-+]?[\d.,]+ *"
FOOT = 6  # the last rows, among which a total need not say that it is one
FEWEST_TERMS = 5  # of a sum that no row equals by chance


def labelled_totals(cells: pd.DataFrame) -> pd.Index:
    """Rows that say "Total" among numbers, or open with it and lack what all others have."""
    found = cells.index[:0]
    for at, (_, column) in enumerate(cells.items()):
        if column.dtype == "str" and not has_letters(column):
            continue
        text = column.astype("str")
        distinct = pd.Series(text.unique())
        text = text[text.isin(distinct[distinct.str.fullmatch(SUMMARY, case=False)])]
        if not len(rows := text.index):
            continue
        gaps = cells.isna()
        after = column.loc[rows[-1] :][1:].astype("str")
        if len(after) <= FOOT and after.str.fullmatch(FURTHER).all():  # Mean, and then SD and N
            rows = rows.union(after.index)
        others = column.drop(rows).dropna().astype("str")
        others = others[~others.isin(MISSING)]
        among_numbers = others.str.fullmatch(NUMBER).all() and len(others) > len(rows)
        says_total = text.str.fullmatch(TOTAL, case=False).any()
        lacking = gaps.loc[rows, ~gaps.drop(rows).any()].any(axis=1).all()
        opens = gaps.loc[rows].iloc[:, :at].all(axis=None)
        if among_numbers or (says_total and opens and lacking):
            found = found.union(rows)
    return found


def subtotals(table: pd.DataFrame) -> pd.Index:
    """Rows such as "Total North", that hold the sum of those since the last such row."""
    numbers = table.select_dtypes("number")
    for _, column in table.items():
        if column.dtype != "str" or numbers.empty:
            continue
        words = pd.Series(column.unique())
        marked = column.isin(words[words.str.contains("total", case=False)]).to_numpy()
        if not 0 < marked.sum() <= len(table) / 3:
            continue
        block: np.ndarray = np.cumsum(marked) - marked
        sums = numbers[~marked].astype(float).groupby(block[~marked]).sum()
        sums = sums.reindex(range(marked.sum())).fillna(sums.sum())  # a grand total has no block
        said = numbers[marked].to_numpy(dtype=float, na_value=np.nan)
        largest = numbers[~marked].abs().max().to_numpy(dtype=float)
        matches = np.isclose(said, sums, rtol=1e-3).all(axis=0)
        if (matches & (np.abs(said) > largest).any(axis=0)).any():
            return table.index[marked]
    return table.index[:0]


def summed_rows(table: pd.DataFrame) -> pd.Index:
    """Last rows whose numbers are the sums or means of those above, in whatever language."""
    start = max(len(table) - FOOT, 2)
    numeric = [
        x.to_numpy(float, na_value=np.nan) for _, x in table.items() if x.dtype.kind in "iuf"
    ]
    if start >= len(table):
        return table.index[:0]
    above = np.array([_summary(each[:start]) for each in numeric]).reshape(-1, 4).T
    foot = np.array([each[start:] for each in numeric]).reshape(-1, len(table) - start).T
    found: list[int] = []
    for at, values, odd in zip(range(start, len(table)), foot, _odd(table, start), strict=True):
        total, count, terms, largest = above
        known, row = np.isfinite(values), table.index[at]
        with np.errstate(all="ignore"):
            is_sum, is_mean = _shown_as(values, total), _shown_as(values, total / count)
            fractions = (values * 10 % 1 > 1e-9).any() or (values % 1 > 0).sum() > 1
        beyond_chance = is_sum & (terms >= FEWEST_TERMS) & (np.abs(values) > largest)
        all_match = known.any() and (is_sum | is_mean)[known].all()
        word = _summary_word(table, at)
        if (
            (beyond_chance.any() and (odd or all_match))
            or (all_match and (word or (odd and fractions)))
            or (
                found
                and (odd or word or re.fullmatch(FURTHER, str(table.iloc[at].dropna().iloc[0])))
            )
        ):
            found.append(row)
        elif word and at == len(table) - 1:
            raise InputError(
                f"Row {row} opens with '{word}', but does not sum up the rows above it. Say where "
                f"the data end: last_row = {table.index[at - 1]} or last_row = {row}."
            )
        else:
            added = np.where(known, values, 0)
            above = np.array(
                [
                    total + added,
                    count + known,
                    terms + (added != 0),
                    np.fmax(largest, np.abs(added)),
                ]
            )
    return pd.Index(found)


def _summary(values: np.ndarray) -> tuple[float, ...]:
    """The sum, how many there are, how many are not zero, and the largest size."""
    finite = np.isfinite(values)
    known = values if finite.all() else values[finite]
    largest = max(known.max(initial=0), -known.min(initial=0))
    return known.sum(), len(known), float(np.count_nonzero(known)), largest


def _shown_as(values: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Whether each value is the exact one, rounded to the decimals that it shows."""
    decimals = [len(np.format_float_positional(x).partition(".")[2]) for x in values]
    close = np.abs(values - exact) <= 0.5 * 10.0 ** -np.array(decimals) + 1e-9 * np.abs(values)
    return close & np.isfinite(values)


def _odd(table: pd.DataFrame, start: int) -> np.ndarray:
    """For each row from `start`: a gap where none above has one, or a word under numbers."""
    found = np.zeros(len(table) - start, dtype=bool)
    for _, column in table.items():
        gaps = pd.isna(column.array)
        if not gaps[:start].any():
            found |= gaps[start:]
        if column.dtype == "str" and column[:start][-100:].str.fullmatch(NUMBER).all():
            found |= ~column[start:].str.fullmatch(NUMBER).to_numpy(dtype=bool)
    return found


def _summary_word(table: pd.DataFrame, at: int) -> str | None:
    """The row's first cell, if that is a word such as "Total" and no other row has it there."""
    column = next((x for _, x in table.items() if pd.notna(x.iloc[at])), table.iloc[:, 0])
    word = column.iloc[at]
    is_word = isinstance(word, str) and re.fullmatch(SUMMARY, word, re.IGNORECASE)
    return word if is_word and (column == word).sum() == 1 else None
