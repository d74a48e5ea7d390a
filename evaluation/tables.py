"""Reads a table from a file."""

from pathlib import Path

import pandas as pd

from evaluation.errors import InputError

FIRST_DATA_LINE = 2


def read_table(path: str | Path) -> pd.DataFrame:
    """Read a CSV file, compressed or not. Rows are labelled as a spreadsheet numbers them."""
    try:
        # The default parser of floats can be off in the last digit.
        frame = pd.read_csv(
            path, skip_blank_lines=False, float_precision="round_trip", low_memory=False
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError) as error:
        cause = str(error).strip()
        raise InputError(f"Cannot read {path} as CSV: {cause}. Save it as CSV UTF-8.") from None
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError(f"The rows of {path} have more fields than its first line has names.")
    if frame.shape[1] < 2:
        raise InputError(f"{path} needs column names on its first line, separated by commas.")
    frame.index += FIRST_DATA_LINE
    return frame.rename(columns=str.strip).dropna(how="all")
