"""The interface of every way to predict who gains from treatment."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evaluation.cost import Cost
from evaluation.evidence import Evidence
from evaluation.value_labels import Codebook


class Caution(NamedTuple):
    text: str
    unsupported: bool = False  # the evidence does not carry the predictions at all

    def about(self, rule: str) -> str:
        return f"'{rule}'{' is unsupported' * self.unsupported}: {self.text}"


class Method(ABC):
    """Write `fit` and `predict`. The rest is optional."""

    columns: Sequence[str] = ()  # those that `predict` reads, so that a misuse is refused early
    uses_target: bool = True  # whether `fit` reads the target's visible outcomes
    codebook = Codebook()  # the labels that it learned under, into whose codes a rule puts new rows

    @abstractmethod
    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        """Learn, and return the fitted method."""

    @abstractmethod
    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Each row's net `gain`, NaN where unknown; if possible `treated`, `untreated`, `cost`."""

    def fitted_apart(self, evidence: Evidence, cost: Cost) -> Self:
        """On copies, so that no method can change what the next one gets."""
        evidence, codebook = evidence.in_one_coding(self.columns, self.uses_target)
        fitted = copy.copy(self).fit(copy.deepcopy(evidence), cost)
        if codebook:
            read = {x: y for x, y in codebook.items() if x in fitted.columns or not fitted.columns}
            fitted.codebook = Codebook(read | fitted.codebook)
        return fitted

    def without_cost(self) -> Self | None:
        """The same fit as if treatment were free, where that needs no new one."""
        return None

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        """Reasons to distrust the predictions for these rows."""
        return []

    def state(self) -> dict[str, Any] | None:
        """All that `predict` needs, as JSON values and arrays; None if that cannot be stored."""
        return None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        raise NotImplementedError


def outcomes_table(
    rows: pd.DataFrame, treated: np.ndarray, untreated: np.ndarray, cost: Cost, binary: bool
) -> pd.DataFrame:
    """What `predict` returns, for a method that predicts both outcomes."""
    expected = cost.expected(rows, treated, binary)
    table = {"gain": treated - expected - untreated, "treated": treated, "untreated": untreated}
    return pd.DataFrame(table | {"cost": expected}, rows.index)
