"""Rules: from a person's columns to their probability of treatment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, labels
from evaluation.errors import InputError, shortlist
from evaluation.expressions import Expression
from evaluation.method import Caution, Method
from evaluation.value_labels import Codebook

TIE = 1e-9  # gains per cost that differ by less than this share count as equal

Costs = Callable[[], np.ndarray]  # each row's expected cost, computed only if it is needed


@dataclass(frozen=True)
class Advice:
    """What a rule says of some rows."""

    treat: np.ndarray
    cautions: list[Caution] = field(default_factory=list)
    predictions: pd.DataFrame | None = None

    @property
    def unsupported(self) -> bool:
        return any(caution.unsupported for caution in self.cautions)


class Rule:
    """`rule(rows)` gives probabilities. People of whom a rule can say nothing stay untreated."""

    @staticmethod
    def everyone() -> "Rule":
        return Where("1")

    @staticmethod
    def nobody() -> "Rule":
        return Where("0")

    @staticmethod
    def where(text: str) -> "Rule":
        """From an expression, whose value is the probability."""
        return Where(Expression(text).text)

    @staticmethod
    def picks(frame: pd.DataFrame, id: str, treat: str = "treat") -> "Rule":
        """From an expert's list of people, matched by the column `id`."""
        names = labels.keys(columns.complete(frame, id))
        columns.refuse_repeated_ids(frame.assign(**{id: names}), id)
        values = _probabilities(frame, columns.numbers(frame, treat), f"Column '{treat}'")
        return Picks(id, dict(zip(names, values.tolist(), strict=True)))

    @staticmethod
    def function(function: Callable[[pd.DataFrame], Any]) -> "Rule":
        return _Function(function)

    @staticmethod
    def from_method(fitted: Method) -> "Predicted":
        """Treats where the predicted net gain is at least 0."""
        return Predicted(fitted)

    @property
    def columns(self) -> Sequence[str]:
        return ()

    def __call__(self, rows: pd.DataFrame) -> np.ndarray:
        return self.advise(rows).treat

    def advise(self, rows: pd.DataFrame) -> Advice:
        raise NotImplementedError

    def written_for(self, rows: pd.DataFrame) -> "Rule":
        """The rule, with any codes that it names tied to the labels that they have in `rows`."""
        return self

    def within(
        self, budget: float, rows: pd.DataFrame, weights: np.ndarray, costs: Costs
    ) -> "Rule":
        """The rule whose mean cost over the rows is at most `budget`.

        With no predicted gains to rank by, all of its picks tie, and share the budget evenly.
        """
        spent = np.average(self(rows) * costs(), weights=weights)
        return self if spent <= budget else Scaled(self, float(budget / spent))


@dataclass(frozen=True)
class Where(Rule):
    text: str
    codebook: Codebook = field(default_factory=Codebook, repr=False, compare=False)

    @property
    def columns(self) -> Sequence[str]:
        return Expression(self.text).names

    def written_for(self, rows: pd.DataFrame) -> Rule:
        named = set(Expression(self.text).texts)
        texts = [name for name in self.columns if name in rows and rows[name].dtype.kind == "O"]
        levels = {name: named & set(labels.keys(rows[name])) for name in texts}
        codebook = Codebook.of(rows, names=self.columns).over(
            {x: sorted(y) for x, y in levels.items() if y}
        )
        return replace(self, codebook=self.codebook or codebook)

    def advise(self, rows: pd.DataFrame) -> Advice:
        rows = self.codebook.recoded(rows, self.columns)
        values = Expression(self.text).on_table(rows).to_numpy()
        treat = _probabilities(rows, values, f'The rule "{self.text}"')
        return _advice(treat, "have a gap in a column that it reads")


@dataclass(frozen=True, repr=False)
class Picks(Rule):
    id: str
    treat: Mapping[str, float]

    @property
    def columns(self) -> Sequence[str]:
        return [self.id]

    def advise(self, rows: pd.DataFrame) -> Advice:
        names = labels.keys(columns.complete(rows, self.id))
        treat = pd.Series(self.treat, dtype=float).reindex(names).to_numpy()
        if np.isnan(treat).all():
            raise InputError(
                f"None of the picked ids ({shortlist(self.treat)}) is in column '{self.id}'."
            )
        return _advice(treat, "are not on its list")


@dataclass(frozen=True)
class Scaled(Rule):
    rule: Rule
    share: float

    @property
    def columns(self) -> Sequence[str]:
        return self.rule.columns

    def advise(self, rows: pd.DataFrame) -> Advice:
        advice = self.rule.advise(rows)
        return replace(advice, treat=advice.treat * self.share)


@dataclass(frozen=True)
class _Function(Rule):
    decide: Callable[[pd.DataFrame], Any]
    codebook: Codebook = field(default_factory=Codebook, repr=False, compare=False)

    def written_for(self, rows: pd.DataFrame) -> Rule:
        return replace(self, codebook=self.codebook or Codebook.of(rows))

    def advise(self, rows: pd.DataFrame) -> Advice:
        rows = self.codebook.recoded(rows)
        values = _for_each(rows, self.decide(rows), "The rule").to_numpy(dtype=float)[:, 0]
        return _advice(_probabilities(rows, values, "The rule"), "get no answer from it")


@dataclass(frozen=True)
class Predicted(Rule):
    """Under a budget, the gain per cost must pass `cutoff`; at it, `tie_share` are treated."""

    method: Method
    cutoff: float | None = None
    tie_share: float = 1.0

    @property
    def columns(self) -> Sequence[str]:
        return self.method.columns

    def advise(self, rows: pd.DataFrame) -> Advice:
        rows = self.method.codebook.recoded(rows, self.columns)
        predictions = self._predictions(rows)
        gain = predictions["gain"].to_numpy()
        treat = np.where(np.isnan(gain), np.nan, gain >= 0)
        if self.cutoff is not None:
            above, tied = _against(_gain_per_cost(predictions), self.cutoff)
            treat *= above + self.tie_share * tied
        advice = _advice(treat, "have no prediction")
        return Advice(advice.treat, self.method.cautions(rows) + advice.cautions, predictions)

    def within(self, budget: float, rows: pd.DataFrame, weights: np.ndarray, costs: Costs) -> Rule:
        """The method's own expected costs are used in place of `costs`."""
        predictions = self._predictions(self.method.codebook.recoded(rows, self.columns))
        if "cost" not in predictions:
            raise InputError("Under a budget, a method must also predict each row's `cost`.")
        wanted = predictions["gain"].to_numpy() >= 0
        ratio = _gain_per_cost(predictions)[wanted]
        spending = (predictions["cost"].to_numpy() * weights / weights.sum())[wanted]
        order = np.argsort(-ratio)
        beyond = np.cumsum(spending[order]) > budget
        if not beyond.any():
            return self
        cutoff = float(ratio[order][beyond.argmax()])
        above, tied = _against(ratio, cutoff)
        share = (budget - spending[above].sum()) / spending[tied].sum()
        return replace(self, cutoff=cutoff, tie_share=float(np.clip(share, 0, 1)))

    def _predictions(self, rows: pd.DataFrame) -> pd.DataFrame:
        predictions = _for_each(rows, self.method.predict(rows.copy()), "The method")
        if "gain" not in predictions:
            raise InputError("A method's `predict` must return a table with the column `gain`.")
        return predictions


def _gain_per_cost(predictions: pd.DataFrame) -> np.ndarray:
    gain, cost = predictions["gain"].to_numpy(), predictions["cost"].to_numpy()
    return np.divide(gain, cost, out=np.full(len(gain), np.inf), where=cost > 0)


def _against(ratio: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    tied = np.isclose(ratio, cutoff, rtol=TIE, atol=0)
    return (ratio > cutoff) & ~tied, tied


def _for_each(rows: pd.DataFrame, answer: Any, source: str) -> pd.DataFrame:
    """A user's answer in the order of the rows: by label if it has theirs, else by position."""
    table = pd.DataFrame(answer)
    if len(table) != len(rows):
        raise InputError(f"{source} gave {len(table):,} answers for {len(rows):,} rows.")
    by_position = table.index.equals(pd.RangeIndex(len(rows))) or table.index.equals(rows.index)
    return table.set_axis(rows.index) if by_position else table.loc[rows.index]


def _probabilities(rows: pd.DataFrame, values: np.ndarray, source: str) -> np.ndarray:
    fault = f"{source} is outside 0 to 1"
    columns.refuse_rows(rows, (values < 0) | (values > 1), fault, "Give a chance of treatment.")
    return values


def _advice(treat: np.ndarray, reason: str) -> Advice:
    silent = np.isnan(treat)
    text = f"{silent.sum():,} of {len(treat):,} people {reason}, and are left untreated."
    return Advice(np.where(silent, 0.0, treat), [Caution(text)] * bool(silent.any()))
