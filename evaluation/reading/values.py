"""Cells of text as numbers, where that loses nothing and leaves no doubt."""

import re
from collections.abc import Collection

import pandas as pd

from evaluation.errors import InputError
from evaluation.value_labels import YES_OR_NO

MISSING = ["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
MISSING_NUMBER = r"\.[a-z]|(?i:na|n/a|n\.a\.|nan|null|#null!)"  # the first are Stata's
PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"
LEADING_ZERO = r"0\d+"
OTHER = {".": ",", ",": "."}
ASIDES = "[$€£¥\\s\u00a0\u202f'\u2019]"  # currencies, and spaces or apostrophes between thousands


def _number(decimal: str) -> str:
    point, group = re.escape(decimal), re.escape(OTHER[decimal])
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    return rf"[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?%?"


class _Text:
    """A column's distinct texts. `marks` are the decimal marks under which all are numbers."""

    def __init__(self, values: pd.Series) -> None:
        self.codes, distinct = pd.factorize(values)
        self.cells = pd.Series(distinct.to_numpy(), dtype=object)
        text = self.cells.astype(str).str.strip().str.normalize("NFC")
        self.text = text.mask(text.isin(MISSING))
        self.known = self.text.dropna()[lambda x: ~x.str.fullmatch(MISSING_NUMBER)]
        self.bare = (
            self.known.str.normalize("NFKC")
            .str.replace("\u2212", "-")
            .str.replace(ASIDES, "", regex=True)
        )
        # A number that a spreadsheet stored as one has no mark to doubt.
        self.typed = self.cells[self.known.index].map(lambda x: isinstance(x, float)).astype(bool)
        self.bare = self.bare[~self.typed]
        spaced = self.known.str.contains(r"\d\s+(?:\d{1,2}|\d{4,})(?:\D|$)").any()
        self.marks = {x for x in OTHER if not spaced and self.bare.str.fullmatch(_number(x)).all()}

    def doubtful(self) -> pd.Series:
        return self.bare[self.bare.str.contains("[.,]") & (len(self.marks) == 2)]

    def converted(self, is_id: bool, decimal: str) -> pd.Series:
        words = self.known.str.casefold()
        integers = self.bare.str.fullmatch(PLAIN_INTEGER).all() and not self.typed.any()
        if is_id or self.known.str.fullmatch(LEADING_ZERO + r"|\d{19,}").any():
            lossless = integers and self.known.equals(self.bare)
            return self.known.astype("Int64") if lossless else self.text
        if len(words) and words.isin(YES_OR_NO).all() and set(words) not in ({"n"}, {"y"}):
            return words.map(YES_OR_NO)
        if not self.marks:
            return self.text
        if integers:
            return self.bare.astype("int64")
        decimal = decimal if decimal in self.marks else OTHER[decimal]
        plain = self.bare.str.replace(OTHER[decimal], "").str.replace(decimal, ".")
        numbers = plain.str.replace("%", "e-2").astype(float)
        return pd.concat([numbers, self.cells[self.typed.index[self.typed]].astype(float)])


def typed(
    frame: pd.DataFrame, ids: Collection[str], decimal: str | None, likely: str = ""
) -> pd.DataFrame:
    """A column's decimal mark is what it shows, or else what the others show.

    `likely` is the mark that the file's separator implies, if any.
    """
    texts = {
        name: _Text(values)
        for name, values in frame.items()
        if pd.api.types.is_string_dtype(values.dtype)
    }
    numeric = [each for name, each in texts.items() if name not in ids]
    shown = {mark for each in numeric if len(each.marks) == 1 for mark in each.marks}
    for name, each in texts.items():
        doubtful, mark = each.doubtful(), decimal or (min(shown) if len(shown) == 1 else None)
        if mark is None and len(doubtful) and name not in ids:
            if shown or not (likely == "." or (likely and doubtful.str.contains(likely).all())):
                raise InputError(
                    f"In column '{name}', {doubtful.iloc[0]} may have a decimal mark or a "
                    'separator of thousands. Say which mark is decimal: decimal = "." or ",".'
                )
            mark = likely
        values = each.converted(name in ids, mark or ".").reindex(each.codes)
        whole = values.dtype == "Int64" and not values.hasnans
        frame[name] = (values.astype("int64") if whole else values).set_axis(frame.index)
    return frame
