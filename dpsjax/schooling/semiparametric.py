"""The paper's semi-parametric structural method, after Todd and Wolpin (2008)."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dpsjax.kernel.regressor import KernelRegression
from dpsjax.schooling.offers import OfferSettings
from dpsjax.settings import plain_errors
from evaluation import Caution, Cost, Evidence, InputError, Method, columns, labels
from evaluation.context import as_names
from evaluation.cost import is_binary
from evaluation.method import outcomes_table
from evaluation.ordered import is_ordered, order_of, ranks
from evaluation.privacy import Private
from evaluation.roster import OTHERS

OFFER, INCOME = "wage offer", "other income"
FAR, TOO_MANY = 3, 0.1  # in bandwidths from the nearest row; a share of the children


class SemiparametricEffects(Method):
    """A grant paid only in school acts as a lower wage offer and a higher income.

    So the visible controls' enrolment is regressed on those two and sex, and read off again at
    (offer - grant, income + grant). `offer`, `other_income` and `grant` name columns, and the last
    may be a number. Any that is not given comes from `schooling`, the keys of `[schooling]`.
    """

    def __init__(
        self,
        schooling: Any = None,
        *,
        offer: str | None = None,
        other_income: str | None = None,
        grant: str | float | None = None,
        regressors: Sequence[str] = (),
        degree: int = 0,
    ) -> None:
        given = dict(getattr(schooling, "settings", schooling) or {})
        with plain_errors("schooling"):
            c = OfferSettings(**{x: given[x] for x in given.keys() & OfferSettings.model_fields})
        self.settings, self.regressors, self.degree = c, as_names(regressors), degree
        self.offer, self.other_income, self.grant = offer, other_income, grant
        from_roster = bool(c.wage and c.wage.from_roster)
        for key, known in (
            ("offer", offer or c.wage),
            ("other_income", other_income or from_roster),
            ("grant", grant is not None or c.grant),
        ):
            if not known:
                raise InputError(f"Give `{key}`: the [schooling] table does not supply it.")
        wage = [offer] if offer else [c.age, *(c.wage.columns if c.wage else ())]
        paid = [c.age, c.grade] if grant is None and c.grant and c.grant.by == "grade" else [c.age]
        paid = paid if grant is None else [str(grant)] * isinstance(grant, str)
        self.columns = list(
            dict.fromkeys(
                map(str, [*wage, other_income or OTHERS, *paid, c.male, *self.regressors])
            )
        )

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        controls, self.cost = evidence.visible(), cost
        if not (self.offer and self.other_income):
            self.settings = self.settings.with_wage_equation(controls.frame)
        # Further regressors are continuous if they are numbers, with more than two values.
        further = {name: columns.column(controls.frame, name) for name in self.regressors}
        self._orders = {x: order for x, v in further.items() if (order := order_of(v))}
        ordered = [x for x, v in further.items() if is_ordered(v)]
        numeric = [
            INCOME,
            *(x for x, v in further.items() if v.dtype.kind in "iuf" and v.nunique() > 2),
            *ordered,
        ]
        self._fills = dict.fromkeys(numeric, np.nan)
        table = self.points(controls.frame)
        known = table[OFFER].notna().to_numpy()
        for name in numeric:
            if table.loc[known, name].isna().all():
                raise InputError(f"No visible control has both an offer and '{name}'.")
        self._fills = {name: float(table.loc[known, name].median()) for name in numeric}
        kind = dict.fromkeys(numeric, "c") | dict.fromkeys(ordered, "o")
        kinds = "cc" + "".join(kind.get(x, "u") for x in table.columns[2:])
        self.seen = table.fillna(self._fills)[known].reset_index(drop=True)
        self.outcome, self.weight = controls.outcome[known], controls.weight[known]
        groups = controls.unit_keys[known] if controls.roles.cluster else None
        kernel = KernelRegression(kinds, self.degree, random_state=evidence.seed)
        self.kernel = kernel.fit(self.seen, self.outcome, self.weight, groups)
        return self

    def points(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The regressors, before gaps are filled."""
        c = self.settings
        offer = columns.numbers_with_gaps(rows, self.offer) if self.offer else c.offers(rows)
        income = (
            columns.numbers_with_gaps(rows, self.other_income)
            if self.other_income
            else c.other_income(rows)
        )
        table = pd.DataFrame({OFFER: offer, INCOME: income}, rows.index)
        table[c.male] = _categories(pd.Series(columns.binary_with_gaps(rows, c.male)))
        for name in self.regressors:
            values = columns.column(rows, name)
            if name in self._orders:
                table[name] = ranks(values, self._orders[name])
            elif name in self._fills:
                table[name] = columns.numbers_with_gaps(rows, name)
            else:
                table[name] = _categories(values)
        return table

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        before, after = self.before_and_after(rows)
        known = after[OFFER].notna().to_numpy()
        found = np.full((2, len(rows)), np.nan)
        if known.any():
            found[:, known] = self.kernel.predict(pd.concat([before[known], after[known]])).reshape(
                2, -1
            )
        binary = is_binary(self.outcome)
        untreated, treated = found.clip(0, 1) if binary else found
        return outcomes_table(rows, treated, untreated, self.cost, binary)

    def before_and_after(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        before, grant = self.points(rows).fillna(self._fills), self._grants(rows)
        return before, before.assign(
            **{OFFER: before[OFFER] - grant, INCOME: before[INCOME] + grant}
        )

    def outside(self, rows: pd.DataFrame) -> np.ndarray:
        """Whether the grant takes each child beyond the data's range, or far from every row."""
        before, after = (each[[OFFER, INCOME]].to_numpy() for each in self.before_and_after(rows))
        seen, widths = self.seen[[OFFER, INCOME]].to_numpy(), self.kernel.bandwidths_[:2]
        beyond = ((after < seen.min(axis=0)) | (after > seen.max(axis=0))).any(axis=1)
        gaps = KDTree(seen / widths).query(np.nan_to_num(after) / widths)[0]
        return (after[:, 0] < before[:, 0]) & (beyond | (after[:, 0] < 0) | (gaps > FAR))

    def without_cost(self) -> Self:
        blind = copy(self)
        blind.cost = Cost()
        return blind

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        found, outside = [], self.outside(rows)
        if outside.any():
            unpaid = np.sum(self.before_and_after(rows)[1][OFFER] < 0)
            text = (
                f"The grant moves {outside.sum():,} children ({outside.mean():.1%}) outside the "
                f"offers and incomes that it learned from; for {unpaid:,} it exceeds the offer."
            )
            found.append(Caution(text, unsupported=bool(outside.mean() > TOO_MANY)))
        for name, count in self.points(rows)[list(self._fills)].isna().sum().items():
            text = f"{count:,} children have no {name}, and get the visible controls' median."
            found += [Caution(text)] * bool(count)
        return found

    def state(self) -> dict[str, Any]:
        given = ("offer", "other_income", "grant", "regressors", "degree")
        seen = {
            str(name): x.to_numpy(float if x.dtype.kind == "f" else str)
            for name, x in self.seen.items()
        }
        state = {
            "schooling": self.settings.model_dump(mode="json"),
            "given": {name: getattr(self, name) for name in given},
            "cost": self.cost.state(),
            "fills": self._fills,
            "orders": self._orders,
            "data": [seen, self.outcome, self.weight],
            "kernel": [self.kernel.kinds, self.kernel.bandwidths_],
        }
        return Private(state)  # a kernel's predictions are sums over the rows themselves

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        method = cls(state["schooling"], **state["given"])
        method.cost, method._fills = Cost.from_state(state["cost"]), state["fills"]
        method._orders = state.get("orders", {})
        seen, method.outcome, method.weight = state["data"]
        method.seen, (kinds, bandwidths) = pd.DataFrame(seen), state["kernel"]
        kernel = KernelRegression(kinds, method.degree, bandwidths=bandwidths)
        method.kernel = kernel.fit(method.seen, method.outcome, method.weight)
        return method

    def _grants(self, rows: pd.DataFrame) -> np.ndarray:
        if self.grant is None:
            return self.settings.grants(rows)
        given = self.grant
        amounts = (
            columns.numbers_with_gaps(rows, given)
            if isinstance(given, str)
            else np.full(len(rows), given)
        )
        columns.refuse_rows(rows, amounts < 0, "The grant is negative", "Correct it.")
        return amounts


def _categories(values: pd.Series) -> np.ndarray:
    """A gap is a category like any other."""
    keys = labels.keys(values)
    return np.where(keys == "", "missing", keys)
