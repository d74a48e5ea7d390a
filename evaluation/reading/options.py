"""What a user may say about a file, and what the reader says back."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from evaluation.errors import InputError, shortlist
from evaluation.labels import folded

MOST_ROWS, MOST_COLUMNS = 20_000_000, 50_000
EVERY_COLUMN = "*"  # as a key of `missing`

Missing = Sequence[Any] | Mapping[str, Sequence[Any]]


class ReadingWarning(UserWarning):
    """Rows of a file were left out, or something in it deserves a look."""


@dataclass(frozen=True)
class Reading:
    """One reading of one file. `notes` gather what the user must be told."""

    names: Collection[str] = ()
    ids: Collection[str] = ()
    groups: Collection[str] = ()  # such as strata, in which 1.1 and 1.10 always differ
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: int | None = None
    first_row: int | None = None
    last_row: int | None = None
    missing: Missing = ()
    dates: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    categories: Collection[str] = ()
    numbers: Collection[str] = ()
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is a point or a comma, not '{self.decimal}'.")

    @property
    def described(self) -> list[str]:
        """The columns that the keys name."""
        missing = self._missing.keys() - {EVERY_COLUMN}
        return [*missing, *self.dates, *self.labels, *self.categories, *self.numbers]

    def uses(self, name: str) -> bool:
        """With no `names`, any column may be needed."""
        return not self.names or folded(name) in map(folded, [*self.names, *self.ids])

    @property
    def all_real(self) -> list[str]:
        """The columns that are said to have no codes for missing values."""
        return [x for x, codes in self._missing.items() if not codes and x != EVERY_COLUMN]

    def missing_in(self, name: str) -> list[Any]:
        """Codes for all columns spare the ids, of which 99 is one like any other."""
        spared = name in self.ids or name in self.all_real
        return self._missing.get(name, []) + ([] if spared else self._missing.get(EVERY_COLUMN, []))

    @functools.cached_property
    def _missing(self) -> dict[str, list[Any]]:
        given = self.missing if isinstance(self.missing, Mapping) else {EVERY_COLUMN: self.missing}
        return {x: [y] if isinstance(y, str | int | float) else list(y) for x, y in given.items()}

    def left_out(self, rows: Iterable[Any], reason: str) -> None:
        if len(found := pd.Index(list(rows))):
            count = "1 row is" if len(found) == 1 else f"{len(found):,} rows are"
            noun = "row" if len(found) == 1 else "rows"
            self.notes.append(f"{count} left out as {reason}: {noun} {shortlist(found)}.")


def refuse_large(rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        raise InputError(f"The limits are {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns.")
