"""Each arm's mean in cells of the reference, carried over to the target."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from evaluation import Caution, Cost, Evidence, InputError, Method, columns, labels
from evaluation.context import as_names
from evaluation.cost import is_binary
from evaluation.errors import shortlist

ROUNDING = 1e-12


class StratumEffects(Method):
    """A gap in a column of `by` is a value like any other.

    After `fit`, `table` has a row for each cell that holds both arms. For a 0/1 outcome it bounds
    the shares whom treatment helps and harms.
    """

    uses_target = False

    def __init__(self, by: str | Sequence[str]) -> None:
        self.columns = list(dict.fromkeys(as_names(by)))
        if not self.columns:
            raise InputError("Name at least one column whose values make the cells.")

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        seen = evidence.pooled(self.columns, cost)
        cell, example = columns.distinct_rows(self._keys(seen.rows), len(seen.rows))
        treated, control = seen.weight * seen.treated, seen.weight * ~seen.treated
        table = pd.DataFrame(
            {
                "treated_people": np.bincount(cell, seen.treated).astype(int),
                "control_people": np.bincount(cell, ~seen.treated).astype(int),
                "treated": columns.cell_means(cell, seen.outcome, treated),
                "untreated": columns.cell_means(cell, seen.outcome, control),
                "cost": columns.cell_means(cell, seen.outcome - seen.net_outcome, treated),
            },
            index=pd.MultiIndex.from_frame(seen.rows.iloc[example]),
        )
        table = table.query("treated_people > 0 and control_people > 0").sort_index()
        if table.empty:
            raise InputError(f"No cell of {', '.join(self.columns)} holds both arms.")
        table["effect"] = table["treated"] - table["untreated"]
        gain = table["effect"] - table["cost"]
        # Equal means are a tie, which the order of a sum must not break.
        table["gain"] = gain.where(gain.abs() > ROUNDING * table["treated"].abs(), 0)
        if is_binary(seen.outcome):
            table["helped_at_most"] = np.minimum(table["treated"], 1 - table["untreated"])
            table["harmed_at_most"] = np.minimum(1 - table["treated"], table["untreated"])
        self.table = table
        return self

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        known = self.table[["gain", "treated", "untreated", "cost"]].reset_index(drop=True)
        return known.reindex(self._positions(rows)).set_axis(rows.index)

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        lacking = rows.loc[self._positions(rows) < 0, list(self.columns)]
        if lacking.empty:
            return []
        cells = [f"({', '.join(map(str, x))})" for x in lacking.drop_duplicates().to_numpy()]
        text = (
            f"The reference lacks an arm in {len(cells):,} of the target's cells of "
            f"({', '.join(self.columns)}): {shortlist(cells)}."
        )
        return [Caution(text, unsupported=2 * len(lacking) > len(rows))]

    def state(self) -> dict[str, Any]:
        cells = self.table.index.to_frame(index=False).astype(object)
        return {
            "cells": cells.where(cells.notna(), None).to_dict("list"),
            "table": self.table.to_dict("list"),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        method = cls(list(state["cells"]))
        cells = pd.MultiIndex.from_frame(pd.DataFrame(state["cells"]))
        method.table = pd.DataFrame(state["table"], cells)
        return method

    def _keys(self, rows: pd.DataFrame) -> list[np.ndarray]:
        return [labels.keys(columns.column(rows, name)) for name in self.columns]

    def _positions(self, rows: pd.DataFrame) -> np.ndarray:
        cells = pd.MultiIndex.from_arrays(self._keys(self.table.index.to_frame()))
        return cells.get_indexer(pd.MultiIndex.from_arrays(self._keys(rows)))
