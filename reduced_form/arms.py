"""What methods share that regress each arm's outcome on covariates in the reference."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from evaluation import Caution, Cost, Evidence, InputError, Method, labels, value_labels
from evaluation.context import as_names
from evaluation.cost import is_binary
from evaluation.encoding import Encoding, refuse_names
from evaluation.errors import shortlist
from evaluation.evidence import Pooled
from evaluation.ordered import is_ordered, under_order
from evaluation.value_labels import Codebook

NOTABLE = 0.01  # the share of rows outside a column's range that earns a caution
FEWEST_GAPS = 20  # in each arm, for a fit to learn what a gap means


class ArmRegressions(Method):
    """The gain is a fit of the treated outcome less its cost, less one of the untreated outcome.

    Only a cost that moves with the outcome is fitted. The rest is known, and is taken off each row.
    """

    uses_target = False
    ranked = False  # whether an ordered category is given as its rank, and not as indicators

    def __init__(self, covariates: Sequence[str]) -> None:
        self.columns = self.covariates = list(as_names(covariates))
        if not self.covariates:
            raise InputError("Name at least one covariate.")

    @abstractmethod
    def _fits(self, terms: np.ndarray, seen: Pooled, outcomes: dict[str, Any], seed: int) -> Any:
        """For each `name: (values, rows)`, something that predicts the values from the terms."""

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        fitted_cost, self.own_cost = cost.parted(self.covariates, fixed_too=False)
        seen = evidence.pooled(self.covariates, fitted_cost)
        self.columns = list(dict.fromkeys([*self.covariates, *cost.columns]))
        self.cost, self.binary = cost, is_binary(seen.outcome)
        rows = _with_orders(seen.rows, evidence) if self.ranked else seen.rows
        refuse_names(rows, self.covariates)
        encoding = Encoding.of(rows, self.covariates, ranked=self.ranked, by_label=True)
        self.codebook = Codebook.of(rows)
        numeric = {x: pd.Series(encoding.numbers(rows, x)) for x in encoding.fills}
        # Unless both arms learn to read the flag, a gap filled with zero passes for a true zero.
        gaps = {x: numeric[x].isna().groupby(seen.treated).sum().min() for x in encoding.flagged}
        self.learned_gaps = [x for x, count in gaps.items() if count >= FEWEST_GAPS]
        zeros = dict.fromkeys(self.learned_gaps, 0.0)
        self.encoding = replace(encoding, fills=encoding.fills | zeros)
        self.ranges = {x: _around(each) for x, each in numeric.items() if each.count()}
        outcomes = {
            "untreated": (seen.outcome, ~seen.treated),
            "treated": (seen.outcome, seen.treated),
        }
        if fitted_cost:
            outcomes["net"] = seen.net_outcome, seen.treated
        self.fits = self._fits(self.encoding(seen.rows), seen, outcomes, evidence.seed)
        return self

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        found = self._predictions(self.encoding(self._as_learned(rows)))
        treated = found["treated"].clip(0, 1) if self.binary else found["treated"]
        found["cost"] = self.cost.expected(rows, treated, self.binary)
        if self.own_cost:
            found["gain"] = found["gain"] - self.own_cost.expected(rows, treated, self.binary)
        return pd.DataFrame(found, rows.index)[["gain", "treated", "untreated", "cost"]]

    def _as_learned(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.codebook.over(self.encoding.categories).recoded(rows, self.covariates)

    def _predictions(self, terms: np.ndarray) -> dict[str, np.ndarray]:
        found = {name: fit.predict(terms) for name, fit in self.fits.items()}
        return found | {"gain": found.get("net", found["treated"]) - found["untreated"]}

    def without_cost(self) -> Self:
        blind = copy(self)
        blind.cost, blind.own_cost, blind.columns = Cost(), Cost(), self.covariates
        blind.fits = {name: fit for name, fit in self.fits.items() if name != "net"}
        return blind

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        rows, outside, gaps = self._as_learned(rows), {}, {}
        for name, (low, high) in self.ranges.items():
            values = self.encoding.numbers(rows, name)
            blank = (
                labels.keys(rows[name]) == "" if name in self.encoding.orders else np.isnan(values)
            )
            outside[name] = ~blank & ~((low <= values) & (values <= high))
            gaps[name] = blank & (name not in self.learned_gaps)
        for name, levels in self.encoding.categories.items():
            outside[name] = ~pd.Index(value_labels.words(rows[name])).isin(levels)
        strange = {name: each | gaps.get(name, False) for name, each in outside.items()}
        unsupported = {name for name, each in strange.items() if len(each) and each.mean() > 0.5}
        texts = (
            "The target has values outside the reference's: {} of people.",
            "The target has gaps where the reference has too few to learn from: {} of people. "
            "They get the reference's mean.",
        )
        return [*_caution(texts[0], outside, unsupported), *_caution(texts[1], gaps, unsupported)]

    def _common_state(self) -> dict[str, Any]:
        return {
            "covariates": self.covariates,
            "columns": self.columns,
            "cost": self.cost.state(),
            "own_cost": self.own_cost.state(),
            "binary": self.binary,
            "encoding": asdict(self.encoding),
            "codebook": self.codebook,
            "ranges": self.ranges,
            "learned_gaps": self.learned_gaps,
        }

    def _restore(self, state: dict[str, Any]) -> Self:
        self.columns, self.binary, self.ranges = state["columns"], state["binary"], state["ranges"]
        self.cost, self.encoding = Cost.from_state(state["cost"]), Encoding(**state["encoding"])
        self.own_cost = Cost.from_state(state.get("own_cost", []))
        self.codebook = Codebook(state.get("codebook"))
        self.learned_gaps = state.get("learned_gaps", self.encoding.flagged)
        return self


def _around(values: pd.Series) -> list[float]:
    """Round numbers just outside the range, whose own ends are two people's values."""
    low, high = float(values.min()), float(values.max())
    digits = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    step = 10.0**-digits
    lower, upper = round(low, digits), round(high, digits)
    return [
        round(lower - step * (lower > low), digits),
        round(upper + step * (upper < high), digits),
    ]


def _with_orders(rows: pd.DataFrame, evidence: Evidence) -> pd.DataFrame:
    """Pooling loses an order unless all references share it. One that has every label will do."""
    rows = rows.copy(deep=False)
    for name in rows:
        for given in (each.frame[name] for each in evidence.references):
            if is_ordered(given) and not is_ordered(rows[name]):
                ordered = under_order(rows[name], given)
                if ordered.isna().sum() == rows[name].isna().sum():
                    rows[name] = ordered
    return rows


def _caution(text: str, people: dict[str, np.ndarray], unsupported: set[str]) -> list[Caution]:
    shares = pd.DataFrame(people).mean().sort_values(ascending=False)
    notable = shares[shares >= NOTABLE]
    if notable.empty:
        return []
    listed = shortlist(f"'{x}' for {share:.0%}" for x, share in notable.items())
    return [Caution(text.format(listed), unsupported=bool(unsupported & set(notable.index)))]
