"""The words that stand for a column's codes, as Stata and SPSS keep them."""

from typing import Any, Self

import pandas as pd

from evaluation.errors import InputError, suggestion

KEY = "value_labels"  # in a table's `attrs`
YES_OR_NO = {"yes": 1, "no": 0, "true": 1, "false": 0, "y": 1, "n": 0}


class ValueLabels(dict[str, dict[str, float]]):
    """Each column's codes, by label."""

    def __deepcopy__(self, _: Any) -> Self:
        return self  # pandas copies `attrs` at every step, and nothing changes these


def renamed(frame: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    frame = frame.rename(columns=names)
    if KEY in frame.attrs:
        frame.attrs[KEY] = ValueLabels({names.get(x, x): y for x, y in frame.attrs[KEY].items()})
    return frame


def code_of(frame: pd.DataFrame, name: str, label: str) -> float | None:
    """None where the column has no labels. Yes and no stand for 1 and 0 in any column."""
    codes = frame.attrs.get(KEY, {}).get(name, {})
    found = codes.get(label, YES_OR_NO.get(label.casefold()))
    if found is None and codes:
        raise InputError(f"Column '{name}' has no label '{label}'. {suggestion(label, codes)}")
    return found
