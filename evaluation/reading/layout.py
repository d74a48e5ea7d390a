"""Finds the table in a sheet of cells: its header, and the rows that hold data."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evaluation.errors import InputError
from evaluation.reading.options import Reading
from evaluation.reading.totals import labelled_totals
from evaluation.reading.values import MISSING

MOST_HEADERS = 3
TOP_ROWS = 100  # among which the header must be


def header_row(top: Sequence[Sequence[Any]], how: Reading) -> int:
    """The first row that is over half as full as the fullest. Titles and notes are shorter."""
    if how.header_row is not None:
        if not (0 < how.header_row <= len(top) and any(map(as_text, top[how.header_row - 1]))):
            raise InputError(f"header_row is {how.header_row}, and that row is empty.")
        return how.header_row - 1
    filled = [[text for cell in row if (text := as_text(cell))] for row in top[:TOP_ROWS]]
    widest = max(map(len, filled), default=0)
    found = next((at for at, row in enumerate(filled) if 2 * len(row) > widest), None)
    if found is None:
        raise InputError("It is empty.")
    if widest < 2:
        raise InputError(
            "It has only one column. Separate columns by commas, semicolons or tabs, or if one is "
            "right, give `header_row`."
        )
    if not any(re.search(r"[^\W\d]", text) for text in filled[found]):
        raise InputError(
            f"Row {found + 1} holds numbers where the columns' names should be. Give `header_row`."
        )
    return found


def table_under(cells: pd.DataFrame, start: int, how: Reading) -> pd.DataFrame:
    """`cells` has numbered rows and columns, and gaps for empty cells. The header is at `start`."""
    names = [as_text(cell) for cell in cells.iloc[start]]
    how.left_out(cells[:start].dropna(how="all").index, "standing above the header")
    body = cells[start + 1 :]
    if how.first_row is not None:
        how.left_out(body.loc[: how.first_row - 1].index, "standing before first_row")
        body = body.loc[how.first_row :]
    if how.last_row is not None:
        how.left_out(body.loc[how.last_row + 1 :].dropna(how="all").index, "following last_row")
        body = body.loc[: how.last_row]
    body = without_blank_rows(body, how)
    body = _without(body, _repeated_headers(body, names), "repeating the header", how)
    if how.last_row is None:
        body = _without(body, _notes(body), "a note under the table", how)
        body = _without(body, labelled_totals(body), "a total or an average", how)
    if how.first_row is None and (more := _further_headers(body[:TOP_ROWS])):
        raise InputError(
            f"Row {body.index[0]} holds units or a second header. Say where the data start: "
            f"first_row = {body.index[more]}, or {body.index[0]} if it is data."
        )
    kept = [at for at, name in enumerate(names) if name or body[at].notna().any()]
    body = body if len(kept) == len(names) else body[kept]
    return body.set_axis([names[at] or f"column_{at + 1}" for at in kept], axis=1)


def without_blank_rows(body: pd.DataFrame, how: Reading) -> pd.DataFrame:
    blank = np.ones(len(body), dtype=bool)
    for _, cells in body.items():
        if not (blank := blank & cells.isna().to_numpy()).any():
            break
    return _without(body, body.index[blank], "blank", how)


def _without(body: pd.DataFrame, rows: pd.Index, reason: str, how: Reading) -> pd.DataFrame:
    how.left_out(rows, reason)
    return body.drop(rows) if len(rows) else body


def _repeated_headers(body: pd.DataFrame, names: list[str]) -> pd.Index:
    """Where files were joined. Every cell must repeat, since one may just hold its own name."""
    rows = body.index
    for at in [at for at, name in enumerate(names) if name][::-1]:
        cells = body[at] if rows is body.index else body.loc[rows, at]
        cells = cells[cells.astype("str").str.contains(names[at].split()[0], regex=False)]
        # The first cell of a joined file may follow its byte-order mark.
        same = [as_text(cell).lstrip("\ufeff").strip('"') == names[at] for cell in cells]
        if not len(rows := cells.index[np.array(same, dtype=bool)]):
            return rows
    # Tick boxes that hold their own names do so in other rows too.
    others = body.drop(rows)
    own = (others[at].eq(name).any() for at, name in enumerate(names) if name)
    return rows[:0] if all(own) else rows


def _notes(body: pd.DataFrame) -> pd.Index:
    """Last rows of one cell, if that is a sentence or stands apart from the table."""
    end = len(body)
    while end and body.shape[1] > 1 and (row := body.iloc[end - 1].dropna()).size == 1:
        text = as_text(row.iloc[0])
        apart = end > 1 and body.index[end - 1] > body.index[end - 2] + 1
        if not (re.search(r"[^\W\d]", text) and (apart or _is_sentence(text, body[row.index[0]]))):
            break
        end -= 1
    return body.index[end:]


def _is_sentence(text: str, column: pd.Series) -> bool:
    """And not just one more name in a column of names."""
    longest = max(
        len(as_text(cell).split()) for cell in column[: min(TOP_ROWS, len(column) // 2 + 1)]
    )
    return " " in text and (len(text.split()) > longest + (longest > 1) or ":" in text)


def _further_headers(top: pd.DataFrame) -> int:
    """How many first rows have no numbers, and words above columns of numbers."""

    def is_number(cell: Any) -> bool:
        return bool(re.fullmatch(r"[-+]?[\d.,]+", as_text(cell)))

    def known(cells: pd.Series) -> pd.Series:
        return cells[~cells.isin(MISSING)].dropna()

    count = 0
    while count < min(MOST_HEADERS, len(top) - 2):
        if any(map(is_number, known(top.iloc[count]))):
            break
        count += 1
    below = (known(top[at].iloc[count:]) for at in (known(top.iloc[0]).index if count else ()))
    return count if any(len(each) and all(map(is_number, each)) for each in below) else 0


def as_text(cell: Any) -> str:
    return "" if pd.isna(cell) else unicodedata.normalize("NFC", " ".join(str(cell).split()))
