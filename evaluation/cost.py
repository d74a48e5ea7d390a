"""What treating a person costs, in units of the outcome."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, labels, value_labels
from evaluation.errors import InputError
from evaluation.expressions import Expression
from evaluation.value_labels import Codebook

OUTCOME = "outcome"  # its name in a formula

Amounts = Mapping[Any, float]


def cost_of_transfer(
    amount: float, *, value_of_outcome: float, payments: float = 12, exchange_rate: float = 1
) -> float:
    """A year's transfers in units of the outcome, such as years of school.

    `exchange_rate` is units of the transfer's money for one of that in `value_of_outcome`.
    """
    if min(value_of_outcome, payments, exchange_rate) <= 0:
        raise InputError("value_of_outcome, payments and exchange_rate must be positive.")
    return amount * payments / exchange_rate / value_of_outcome


def is_binary(outcomes: np.ndarray) -> bool:
    return bool(np.isin(outcomes, (0, 1)).all())


@dataclass(frozen=True)
class _Schedule:
    per_outcome: bool
    by: str | None
    amounts: dict[str, float]

    @classmethod
    def of(cls, per_outcome: bool, by: str | float, amounts: Amounts | None) -> "_Schedule":
        if isinstance(by, str) != bool(amounts):
            raise InputError("A cost is one number, or a column and the amounts for its values.")
        given: Mapping[Any, Any] = amounts or {"": by}
        if not all(isinstance(x, int | float) and 0 <= x < math.inf for x in given.values()):
            raise InputError(f"A cost must be a finite number that is not negative, not {given}.")
        names = labels.keys(pd.Series(list(given), dtype=object))
        table = dict(zip(names, map(float, given.values()), strict=True))
        return cls(per_outcome, str(by) if amounts else None, table)

    @property
    def names(self) -> list[str]:
        return [self.by] if self.by else []

    def __call__(self, rows: pd.DataFrame, outcome: np.ndarray) -> np.ndarray:
        amounts = np.array(list(self.amounts.values()))
        return amounts[self._positions(rows)] * (outcome if self.per_outcome else 1)

    def _positions(self, rows: pd.DataFrame) -> np.ndarray:
        if self.by is None:
            return np.zeros(len(rows), dtype=int)
        starts = pd.to_numeric(pd.Series(list(self.amounts)), errors="coerce").to_numpy(float)
        if np.isnan(starts).any():
            given = columns.complete(rows, self.by)
            categories = pd.Index(value_labels.words(given))
            if not categories.isin(list(self.amounts)).any():  # text codes that have labels
                categories = pd.Index(labels.keys(given))
            found = pd.Index(list(self.amounts)).get_indexer(categories)
        else:
            order = np.argsort(starts)
            reached = np.searchsorted(starts[order], columns.numbers(rows, self.by), side="right")
            found = np.append(-1, order)[reached]
        fault = f"The cost has no amount for the value of '{self.by}'"
        columns.refuse_rows(rows, found < 0, fault, "Add one to the cost.")
        return found


@dataclass(frozen=True)
class _Formula:
    text: str

    @property
    def per_outcome(self) -> bool:
        return OUTCOME in Expression(self.text).names

    @property
    def names(self) -> list[str]:
        return [name for name in Expression(self.text).names if name != OUTCOME]

    def __call__(self, rows: pd.DataFrame, outcome: np.ndarray) -> np.ndarray:
        return Expression(self.text).on_table(rows.assign(**{OUTCOME: outcome})).to_numpy()


@dataclass(frozen=True)
class Cost:
    """`Cost()` is free. Costs add up with `+`."""

    parts: tuple[Callable[[pd.DataFrame, np.ndarray], Any], ...] = ()
    codebook: Codebook = field(default_factory=Codebook, repr=False, compare=False)

    @classmethod
    def per_outcome(cls, by: str | float, amounts: Amounts | None = None) -> "Cost":
        """An amount for each unit of the outcome: one number, or a column and `{value: amount}`.

        Each amount holds from its value on. For a column of text, it holds for that value.
        """
        return cls((_Schedule.of(True, by, amounts),))

    @classmethod
    def per_person(cls, by: str | float, amounts: Amounts | None = None) -> "Cost":
        """The same, paid whatever the outcome."""
        return cls((_Schedule.of(False, by, amounts),))

    @classmethod
    def formula(cls, text: str) -> "Cost":
        """An expression over columns and `outcome`."""
        return cls((_Formula(Expression(text).text),))

    @classmethod
    def function(cls, function: Callable[[pd.DataFrame, np.ndarray], Any]) -> "Cost":
        """Any `function(rows, outcome)`. It is code, so it cannot be frozen."""
        return cls((function,))

    def written_for(self, rows: pd.DataFrame) -> "Cost":
        """The cost, with any codes that it names tied to the labels that they have in `rows`."""
        return replace(self, codebook=self.codebook or Codebook.of(rows, names=self.columns))

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.parts + other.parts, Codebook(other.codebook | self.codebook))

    def __bool__(self) -> bool:
        return bool(self.parts)

    def parted(self, known: Collection[str], fixed_too: bool) -> tuple["Cost", "Cost"]:
        """What a method that knows these columns may learn with the outcome, and the rest.

        The rest is each person's own, and is taken off a prediction. Unless `fixed_too`, so is a
        part that differs between people and not with the outcome: learning could only blur it.
        """

        def learned(part: Any) -> bool:
            if not isinstance(part, _Schedule | _Formula):
                return False
            return {*part.names} <= {*known} and (fixed_too or part.per_outcome or not part.names)

        own = tuple(part for part in self.parts if not learned(part))
        return replace(self, parts=tuple(filter(learned, self.parts))), replace(self, parts=own)

    @property
    def columns(self) -> list[str]:
        return [name for part in self.parts for name in getattr(part, "names", ())]

    def __call__(self, rows: pd.DataFrame, outcome: np.ndarray | float) -> np.ndarray:
        """NaN where the outcome is."""
        rows = self.codebook.recoded(rows, self.columns)
        outcomes = np.broadcast_to(np.asarray(outcome, dtype=float), len(rows))
        total = np.where(np.isnan(outcomes), np.nan, 0)
        for part in self.parts:
            total = total + np.asarray(part(rows, outcomes), dtype=float)
        wrong = ~np.isfinite(total) & ~np.isnan(outcomes)
        columns.refuse_rows(rows, wrong, "The cost is no finite number", "Check its columns.")
        return total

    def net(self, rows: pd.DataFrame, outcome: np.ndarray, treated: np.ndarray) -> np.ndarray:
        """The outcome, less the cost for those who are treated."""
        found = outcome.copy()
        found[treated] -= self(rows[treated], outcome[treated])
        return found

    def expected(self, rows: pd.DataFrame, mean: np.ndarray | float, binary: bool) -> np.ndarray:
        """Exact for a 0/1 outcome, and for a cost that is linear in the outcome."""
        return mean * self(rows, 1) + (1 - mean) * self(rows, 0) if binary else self(rows, mean)

    def state(self) -> list[dict[str, Any]]:
        if not all(isinstance(part, _Schedule | _Formula) for part in self.parts):
            raise InputError("A cost given as a function cannot be frozen. Use Cost.formula.")
        stored = [dict(vars(part)) for part in self.parts]
        return [*stored, {"codebook": self.codebook}] if self.codebook else stored

    @classmethod
    def from_state(cls, state: list[dict[str, Any]]) -> "Cost":
        parts = [
            (_Formula if "text" in x else _Schedule)(**x) for x in state if "codebook" not in x
        ]
        return cls(tuple(parts), Codebook(state[-1].get("codebook") if state else None))
