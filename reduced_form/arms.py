"""What methods share that regress each arm's outcome on covariates in the reference."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from evaluation import Caution, Cost, Evidence, InputError, Method, columns, labels
from evaluation.context import as_names
from evaluation.cost import is_binary
from evaluation.encoding import Encoding
from evaluation.errors import shortlist
from evaluation.evidence import Pooled

NOTABLE = 0.01  # the share of rows outside a column's range that earns a caution


class ArmRegressions(Method):
    """The gain is a fit of the treated outcome less its cost, less one of the untreated outcome."""

    uses_target = False

    def __init__(self, covariates: Sequence[str]) -> None:
        self.columns = self.covariates = list(as_names(covariates))
        if not self.covariates:
            raise InputError("Name at least one covariate.")

    @abstractmethod
    def _fits(self, terms: np.ndarray, seen: Pooled, outcomes: dict[str, Any], seed: int) -> Any:
        """For each `name: (values, rows)`, something that predicts the values from the terms."""

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        seen = evidence.pooled(self.covariates, cost)
        self.columns = list(dict.fromkeys([*self.covariates, *cost.columns]))
        self.cost, self.binary = cost, is_binary(seen.outcome)
        self.encoding = Encoding.of(seen.rows, self.covariates, fill="zero")
        numeric = {
            x: pd.Series(columns.numbers_with_gaps(seen.rows, x)) for x in self.encoding.fills
        }
        self.ranges = {x: [each.min(), each.max()] for x, each in numeric.items() if each.count()}
        outcomes = {
            "untreated": (seen.outcome, ~seen.treated),
            "treated": (seen.outcome, seen.treated),
        }
        if cost:
            outcomes["net"] = seen.net_outcome, seen.treated
        self.fits = self._fits(self.encoding(seen.rows), seen, outcomes, evidence.seed)
        return self

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        found = self._predictions(self.encoding(rows))
        treated = found["treated"].clip(0, 1) if self.binary else found["treated"]
        found["cost"] = self.cost.expected(rows, treated, self.binary)
        return pd.DataFrame(found, rows.index)[["gain", "treated", "untreated", "cost"]]

    def _predictions(self, terms: np.ndarray) -> dict[str, np.ndarray]:
        found = {name: fit.predict(terms) for name, fit in self.fits.items()}
        return found | {"gain": found.get("net", found["treated"]) - found["untreated"]}

    def without_cost(self) -> Self:
        blind = copy(self)
        blind.cost, blind.columns = Cost(), self.covariates
        blind.fits = {name: fit for name, fit in self.fits.items() if name != "net"}
        return blind

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        outside = {}
        for name, (low, high) in self.ranges.items():
            values = columns.numbers_with_gaps(rows, name)
            new_gap = np.isnan(values) & (name not in self.encoding.flagged)
            outside[name] = (values < low) | (values > high) | new_gap
        for name, levels in self.encoding.categories.items():
            outside[name] = ~pd.Index(labels.keys(rows[name])).isin(levels)
        shares = pd.DataFrame(outside).mean().sort_values(ascending=False)
        if not (shares >= NOTABLE).any():
            return []
        listed = shortlist(
            f"'{x}' for {share:.0%}" for x, share in shares[shares >= NOTABLE].items()
        )
        text = f"The target has values outside the reference's: {listed} of people."
        return [Caution(text, unsupported=bool(shares.iloc[0] > 0.5))]

    def _common_state(self) -> dict[str, Any]:
        return {
            "covariates": self.covariates,
            "columns": self.columns,
            "cost": self.cost.state(),
            "binary": self.binary,
            "encoding": asdict(self.encoding),
            "ranges": self.ranges,
        }

    def _restore(self, state: dict[str, Any]) -> Self:
        self.columns, self.binary, self.ranges = state["columns"], state["binary"], state["ranges"]
        self.cost, self.encoding = Cost.from_state(state["cost"]), Encoding(**state["encoding"])
        return self
