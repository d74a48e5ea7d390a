"""A table's columns as numbers: gaps are filled and flagged, and text becomes indicators."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from evaluation import columns, dates, value_labels
from evaluation.errors import InputError
from evaluation.ordered import is_ordered, order_of, ranks

MOST_CELLS = 500_000_000
NEARLY_ALL = 0.8
FEWEST_ROWS = 20  # a smaller table may well have a row for each category


@dataclass(frozen=True)
class Encoding:
    """Learned from one table, and applied to others by name. A new category has no indicator."""

    fills: dict[str, float]
    flagged: list[str]
    categories: dict[str, list[str]]
    orders: dict[str, list[str]] = field(default_factory=dict)  # of the columns that become ranks
    answers: list[str] = field(default_factory=list)  # where yes is 1, whatever its code

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        names: Sequence[str],
        fill: Literal["mean", "zero"] = "mean",
        *,
        ranked: bool = False,
        by_label: bool = False,
    ) -> "Encoding":
        """Columns are put in order of name, so that their order in `names` changes nothing.

        With `ranked`, an ordered category becomes its rank, and a new label counts as a gap.
        With `by_label`, even labelled codes of 0 and 1 are categories, as their words would be.
        """
        fills, flagged, categories, orders, answers = {}, [], {}, {}, []
        for name in sorted(set(names)):
            given = columns.column(frame, name)
            values = value_labels.answers(given)
            labelled = by_label and value_labels.are_categories(given)
            if values is not None:
                answers.append(name)
            elif labelled or (holds_categories(given) and not (ranked and is_ordered(given))):
                categories[name] = sorted(set(value_labels.words(given)))
                continue
            elif order := order_of(given):
                orders[name], values = order, ranks(given, order)
            else:
                values = columns.numbers_with_gaps(frame, name)
            known = np.sort(values[~np.isnan(values)])
            gaps = len(known) < len(values)
            flagged += [name] * gaps
            # With no flag to tell a later gap from a true zero, the mean does least harm.
            fills[name] = 0.0 if (gaps and fill == "zero") or not len(known) else known.mean()
        return cls(fills, flagged, categories, orders, answers)

    @property
    def names(self) -> list[str]:
        indicators = [
            f"{name}={level}" if level else f"missing {name}"
            for name, levels in self.categories.items()
            for level in levels
        ]
        return [*self.fills, *(f"missing {name}" for name in self.flagged), *indicators]

    @property
    def sources(self) -> list[str]:
        """For each of `names`, the column that it comes from."""
        indicators = [name for name, levels in self.categories.items() for _ in levels]
        return [*self.fills, *self.flagged, *indicators]

    def numbers(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        """One of the columns in `fills`, before its gaps are filled."""
        if name in self.orders:
            return ranks(columns.column(frame, name), self.orders[name])
        if name in self.answers:
            codes, words = pd.factorize(value_labels.words(columns.column(frame, name)))
            known = {"0": 0, "1": 1, **value_labels.YES_OR_NO}
            return np.array(
                [known.get(value_labels.folded(x), np.nan) for x in words], dtype=float
            )[codes]
        return columns.numbers_with_gaps(frame, name)

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        if len(frame) * len(self.names) > MOST_CELLS:
            raise InputError(
                f"The columns make a table of {len(frame):,} by {len(self.names):,} numbers, and "
                f"the limit is {MOST_CELLS:,}. Leave out columns of text with many values."
            )
        values = {name: self.numbers(frame, name) for name in self.fills}
        parts = [np.nan_to_num(values[name], nan=fill) for name, fill in self.fills.items()]
        parts += [np.isnan(values[name]) for name in self.flagged]
        for name, levels in self.categories.items():
            words = value_labels.words(columns.column(frame, name))
            found = pd.Index(levels).get_indexer(pd.Index(words))
            parts.append(found[:, None] == np.arange(len(levels)))
        return np.column_stack([np.empty((len(frame), 0)), *parts])


def holds_categories(values: pd.Series) -> bool:
    """Numbers with a stray word or with their unit are a mistake, to be refused and not encoded.

    Labelled codes are categories, unless they are 0 and 1 and so an indicator already.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if value_labels.are_categories(values):
        return not values.dropna().isin([0, 1]).all()
    if values.dtype.kind != "O" or dates.are_dates(values):
        return False
    counts = values.dropna().astype(str).value_counts()
    text = counts.index.to_series()
    if len(text) > 2:
        units = text.str.extract(r"^[-+(]?[\d.,]*\d[-)]?\s*(\D*)$")[0]
        if (units.notna().all() and units.nunique() == 1) or dates.look_like_dates(text):
            return False
    words = pd.to_numeric(text, errors="coerce").isna()
    return bool(counts[words].sum() > counts.sum() / 2 or _are_grades(text[words], text[~words]))


def _are_grades(words: pd.Series, numbers: pd.Series) -> bool:
    """A few whole numbers, with "K" before them or "3+" after them."""
    few = 0 < len(words) <= 2 and len(numbers) <= 20 and numbers.str.isdigit().all()
    return bool(few and words.str.fullmatch(r"P?K|\d+ ?\+|[<>]=? ?\d+").all())


def names_people(values: pd.Series) -> bool:
    """Text that is nearly unique to each row. It predicts nothing, and must not be shown."""
    distinct = values.nunique()
    return distinct > max(3, NEARLY_ALL * values.count()) and holds_categories(values)


def refuse_names(frame: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if len(frame) > FEWEST_ROWS and names_people(columns.column(frame, name)):
            raise InputError(
                f"Column '{name}' holds text that is nearly unique to each row, as names are. "
                "Nothing can be learned from it, and it would identify people. Leave it out."
            )
