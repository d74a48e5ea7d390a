"""Finds the table in a sheet of cells: its header, and the rows that hold data."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evaluation.errors import InputError

TOP_ROWS = 100  # among which the header must be
SUMMARY = re.compile(r"(grand |sub-?)?(totals?|sum|mean|average)\s*:?", re.IGNORECASE)


def header_row(top: Sequence[Sequence[Any]]) -> int:
    """The first row that is over half as full as the fullest. Titles and notes are shorter."""
    filled = [[text for cell in row if (text := as_text(cell))] for row in top[:TOP_ROWS]]
    widest = max(map(len, filled), default=0)
    found = next((at for at, row in enumerate(filled) if 2 * len(row) > widest), None)
    if found is None:
        raise InputError("It is empty.")
    if widest < 2:
        raise InputError("It has only one column. Separate columns by commas, semicolons or tabs.")
    if not any(re.search(r"[^\W\d]", text) for text in filled[found]):
        raise InputError(f"Row {found + 1} holds numbers where the columns' names should be.")
    return found


def table_under(header: Sequence[Any], body: pd.DataFrame) -> pd.DataFrame:
    """`body` has numbered columns, and gaps for empty cells."""
    names = [as_text(cell) for cell in header]
    body = body.dropna(how="all")
    while len(body) and body.iloc[-1].count() == 1 and body.shape[1] > 1 and _is_note(body):
        body = body.iloc[:-1]
    first = next(at for at, name in enumerate(names) if name)
    body = body[body[first] != header[first]]  # the header again, where files were joined
    beyond = body.iloc[:, len(names) :].notna().any(axis=1)
    if beyond.any():
        raise InputError(f"Row {beyond.idxmax()} has more values than the header has names.")
    if len(body) and _is_summary(body):
        body = body.iloc[:-1]
    if len(body) > 2 and _is_second_header(body[:TOP_ROWS]):
        raise InputError(f"Row {body.index[0]} holds units or a second header. Delete it.")
    kept = [at for at, name in enumerate(names) if name or body[at].notna().any()]
    return body[kept].set_axis([names[at] or f"column_{at + 1}" for at in kept], axis=1)


def _is_note(body: pd.DataFrame) -> bool:
    """A last row of one cell, if that is a sentence or stands apart from the table."""
    text, apart = (
        as_text(body.iloc[-1].dropna().iloc[0]),
        len(body) > 1 and body.index[-1] > body.index[-2] + 1,
    )
    return bool(re.search(r"[^\W\d]", text)) and (apart or " " in text)


def _is_summary(body: pd.DataFrame) -> bool:
    """A last row that opens with a word such as "Total", which no other row has there."""
    column = body.iloc[-1].first_valid_index()
    word = body[column].iloc[-1]
    return bool(SUMMARY.fullmatch(as_text(word))) and np.sum(body[column] == word) == 1


def _is_second_header(top: pd.DataFrame) -> bool:
    """A first row with no numbers, and words above columns of numbers."""

    def is_number(cell: Any) -> bool:
        return bool(re.fullmatch(r"[-+]?[\d.,]+", as_text(cell)))

    first = top.iloc[0].dropna()
    if first.map(is_number).any():
        return False
    return any(top[at].iloc[1:].dropna().map(is_number).mean() == 1 for at in first.index)


def as_text(cell: Any) -> str:
    return "" if pd.isna(cell) else unicodedata.normalize("NFC", " ".join(str(cell).split()))
