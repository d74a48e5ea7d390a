"""Reads a table from a file."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from evaluation.errors import InputError

FIRST_DATA_LINE = 2
PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"


def read_table(path: str | Path, ids: Collection[str] = ()) -> pd.DataFrame:
    """Read a CSV file, compressed or not. Rows are labelled as a spreadsheet numbers them.

    Columns in `ids` keep every digit: they stay text unless all their values are plain integers.
    """
    try:
        # Read as data, the first lines reveal repeated names, and rows longer than the header.
        header = pd.read_csv(path, header=None, nrows=2, dtype=str).iloc[0].dropna()
        as_text = {name: str for name in header if name.strip() in ids}
        frame = pd.read_csv(path, skip_blank_lines=False, low_memory=False, dtype=as_text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError) as error:
        cause = str(error).strip()
        raise InputError(
            f"Cannot read {path} as CSV: {cause}. Save it as CSV UTF-8, with commas."
        ) from None
    if frame.shape[1] < 2:
        raise InputError(f"{path} needs column names on its first line, separated by commas.")
    header = header.str.strip()
    if header.duplicated().any():  # pandas would rename the second without a word
        raise InputError(f"{path} has two columns named '{header[header.duplicated()].iloc[0]}'.")
    frame.index += FIRST_DATA_LINE
    frame = frame.dropna(how="all")
    for name in as_text:
        text = frame[name].str.strip()
        plain = text.dropna().str.fullmatch(PLAIN_INTEGER).all()
        frame[name] = text.astype("Int64" if text.hasnans else "int64") if plain else text
    return frame.rename(columns=str.strip)
