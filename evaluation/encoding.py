"""A table's columns as numbers: gaps are filled and flagged, and text becomes indicators."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from evaluation import columns, labels
from evaluation.errors import InputError
from evaluation.ordered import is_ordered, order_of, ranks

MOST_CELLS = 500_000_000


@dataclass(frozen=True)
class Encoding:
    """Learned from one table, and applied to others by name. A new category has no indicator."""

    fills: dict[str, float]
    flagged: list[str]
    categories: dict[str, list[str]]
    orders: dict[str, list[str]] = field(default_factory=dict)  # of the columns that become ranks

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        names: Sequence[str],
        fill: Literal["mean", "zero"] = "mean",
        *,
        ranked: bool = False,
    ) -> "Encoding":
        """Columns are put in order of name, so that their order in `names` changes nothing.

        With `ranked`, an ordered category becomes its rank, and a new label counts as a gap.
        """
        fills, flagged, categories, orders = {}, [], {}, {}
        for name in sorted(set(names)):
            given = columns.column(frame, name)
            if holds_categories(given) and not (ranked and is_ordered(given)):
                categories[name] = sorted(set(labels.keys(frame[name])))
                continue
            if order := order_of(given):
                orders[name] = order
            values = ranks(given, order) if order else columns.numbers_with_gaps(frame, name)
            known = np.sort(values[~np.isnan(values)])
            gaps = len(known) < len(values)
            flagged += [name] * gaps
            # With no flag to tell a later gap from a true zero, the mean does least harm.
            fills[name] = 0.0 if (gaps and fill == "zero") or not len(known) else known.mean()
        return cls(fills, flagged, categories, orders)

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
            found = pd.Index(levels).get_indexer(pd.Index(labels.keys(columns.column(frame, name))))
            parts.append(found[:, None] == np.arange(len(levels)))
        return np.column_stack([np.empty((len(frame), 0)), *parts])


def holds_categories(values: pd.Series) -> bool:
    """Numbers with a stray word or with their unit are a mistake, to be refused and not encoded."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_numeric_dtype(values):
        return False
    text = values.dropna().astype(str)
    units = text.str.extract(r"^[-+]?\d*[.,]?\d+\s*(\D*)$")[0]
    measures = units.notna().all() and units.nunique() == 1 and text.nunique() > 2
    return not measures and pd.to_numeric(text, errors="coerce").isna().mean() > 0.5
