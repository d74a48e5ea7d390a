"""Each arm's mean in cells of the reference, carried over to the target."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from evaluation import Caution, Cost, Evidence, InputError, Method, columns, labels, value_labels
from evaluation.context import as_names
from evaluation.cost import is_binary
from evaluation.encoding import refuse_names
from evaluation.errors import shortlist
from evaluation.privacy import FEWEST_PEOPLE
from evaluation.value_labels import Codebook

ROUNDING = 1e-12


class StratumEffects(Method):
    """A gap in a column of `by` is a value like any other.

    After `fit`, `table` has a row for each cell that holds both arms. For a 0/1 outcome it bounds
    the shares whom treatment helps and harms. `public` is that table as it may be handed on: where
    an arm has one or two people, it shows no means, and a gain of the cells' mean size
    with its own sign.
    """

    uses_target = False
    cost = Cost()  # only one that differs within cells, and so is taken from each row to predict
    binary = False

    def __init__(self, by: str | Sequence[str]) -> None:
        self.columns = self.by = list(dict.fromkeys(as_names(by)))
        if not self.by:
            raise InputError("Name at least one column whose values make the cells.")

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        cost, self.cost = cost.parted(self.by, fixed_too=True)
        seen = evidence.pooled(self.by, cost)
        self.columns = list(dict.fromkeys([*self.by, *self.cost.columns]))
        refuse_names(seen.rows, self.by)
        self.codebook = Codebook.of(seen.rows, names=self.by)
        cell, example = columns.distinct_rows(self._keys(seen.rows), len(seen.rows))
        cells = seen.rows[self.by].iloc[example]
        labelled = [name for name in self.by if value_labels.are_categories(seen.rows[name])]
        cells = cells.assign(**{x: _in_order(seen.rows[x].iloc[example]) for x in labelled})
        treated, control = seen.weight * seen.treated, seen.weight * ~seen.treated
        table = pd.DataFrame(
            {
                "treated_people": np.bincount(cell, seen.treated).astype(int),
                "control_people": np.bincount(cell, ~seen.treated).astype(int),
                "treated": columns.cell_means(cell, seen.outcome, treated),
                "untreated": columns.cell_means(cell, seen.outcome, control),
                "cost": columns.cell_means(cell, seen.outcome - seen.net_outcome, treated),
            },
            index=pd.MultiIndex.from_frame(cells),
        )
        # A cost that depends on the outcome would give a small cell's outcomes away.
        self.mean = float(np.average(seen.outcome, weights=treated))
        self.binary = is_binary(seen.outcome)
        typical = np.zeros(len(cell))
        typical[seen.treated] = cost.expected(seen.rows[seen.treated], self.mean, self.binary)
        table["typical_cost"] = columns.cell_means(cell, typical, treated)
        table = table.query("treated_people > 0 and control_people > 0").sort_index()
        if table.empty:
            raise InputError(f"No cell of {', '.join(self.by)} holds both arms.")
        typical_cost = table.pop("typical_cost")
        table["effect"] = table["treated"] - table["untreated"]
        gain = table["effect"] - table["cost"]
        # Equal means are a tie, which the order of a sum must not break.
        table["gain"] = gain.where(gain.abs() > ROUNDING * table["treated"].abs(), 0)
        if self.binary:
            table["helped_at_most"] = np.minimum(table["treated"], 1 - table["untreated"])
            table["harmed_at_most"] = np.minimum(1 - table["treated"], table["untreated"])
        self.table = self.public = table
        few = table[["treated_people", "control_people"]].min(axis=1) < FEWEST_PEOPLE
        if few.any():
            people = table["treated_people"] + table["control_people"]
            usual = np.sign(table["gain"]) * np.average(table["gain"].abs(), weights=people)
            self.public = table.mask(few, axis=0).assign(
                treated_people=table["treated_people"],
                control_people=table["control_people"],
                gain=table["gain"].mask(few, usual),
                cost=table["cost"].mask(few, typical_cost),
            )
        return self

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        known = self.public[["gain", "treated", "untreated", "cost"]].reset_index(drop=True)
        found = known.reindex(self._positions(rows)).set_axis(rows.index)
        if self.cost:
            treated = found["treated"].fillna(self.mean).to_numpy()
            own = self.cost.expected(rows, treated, self.binary)
            gain = found["gain"] - own
            found = found.assign(
                gain=gain.mask(gain.abs() <= ROUNDING * own, 0), cost=found["cost"] + own
            )
        return found

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        lacking = self._as_learned(rows).loc[self._positions(rows) < 0, self.by]
        if lacking.empty:
            return []
        cells = [
            f"({', '.join(x)})" for x in zip(*self._keys(lacking.drop_duplicates()), strict=True)
        ]
        text = (
            f"The reference lacks an arm in {len(cells):,} of the target's cells of "
            f"({', '.join(self.by)}): {shortlist(cells)}."
        )
        return [Caution(text, unsupported=2 * len(lacking) > len(rows))]

    def state(self) -> dict[str, Any]:
        own_cost = {}
        if self.cost:
            own_cost = {"cost": self.cost.state(), "mean": self.mean, "binary": self.binary}
        cells = self.table.index.to_frame(index=False)
        cells = cells.apply(lambda x: pd.Series(labels.keys(x)) if x.dtype.kind == "M" else x)
        cells = cells.astype(object)
        return {
            "cells": cells.where(cells.notna(), None).to_dict("list"),
            "table": self.public.to_dict("list"),
            "codebook": self.codebook,
        } | own_cost

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        method = cls(list(state["cells"]))
        cells = pd.MultiIndex.from_frame(pd.DataFrame(state["cells"]))
        method.table = method.public = pd.DataFrame(state["table"], cells).apply(pd.to_numeric)
        method.codebook = Codebook(state.get("codebook"))
        if "cost" in state:
            method.cost = Cost.from_state(state["cost"])
            method.mean, method.binary = state["mean"], state["binary"]
            method.columns = list(dict.fromkeys([*method.by, *method.cost.columns]))
        return method

    def _keys(self, rows: pd.DataFrame) -> list[np.ndarray]:
        return [value_labels.words(columns.column(rows, name)) for name in self.by]

    def _cells(self) -> list[np.ndarray]:
        return self._keys(self.table.index.to_frame())

    def _as_learned(self, rows: pd.DataFrame) -> pd.DataFrame:
        levels = dict(zip(self.by, self._cells(), strict=True))
        return self.codebook.over(levels).recoded(rows, self.by)

    def _positions(self, rows: pd.DataFrame) -> np.ndarray:
        wanted = pd.MultiIndex.from_arrays(self._keys(self._as_learned(rows)))
        return pd.MultiIndex.from_arrays(self._cells()).get_indexer(wanted)


def _in_order(codes: pd.Series) -> pd.Categorical:
    """Labels, which sort as their codes do."""
    return pd.Categorical(
        pd.Series(value_labels.words(codes)).replace("", None),
        pd.unique(value_labels.words(codes.dropna().sort_values())),
    )
