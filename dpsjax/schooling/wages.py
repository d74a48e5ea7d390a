"""The paper's wage equation: log earnings on age, sex, industry and place, by the lasso."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import PrivateAttr
from scipy import sparse

import reduced_form
from dpsjax.schooling.influence import Regression
from dpsjax.settings import Settings
from evaluation import InputError, columns, labels
from evaluation.privacy import FEWEST_PEOPLE
from evaluation.roster import INDUSTRY, LOCALITY, OTHER_FIELDS, OTHERS, PROVINCE

KINK, FEWEST_EARNERS, FOLDS = 21, 30, 5


@dataclasses.dataclass(frozen=True)
class _Source:
    """It is never saved, and equations with the same numbers are equal without it."""

    regression: Regression | None = dataclasses.field(default=None, compare=False)


class WageEquation(Settings):
    """An industry or a place that it does not list has no effect."""

    constant: float
    age: float
    age_over_21: float
    male: float
    industry: dict[str, float]
    province: dict[str, float]
    locality: dict[str, float]  # by "province/locality", as codes may repeat between provinces
    child_industry: str
    adult_industry: str
    earners_from_age: float
    adults_from_age: float
    earners: int
    _source: _Source = PrivateAttr(_Source())

    @classmethod
    def fit(
        cls, earners: pd.DataFrame, earners_from_age: float, adults_from_age: float
    ) -> "WageEquation":
        """From the table of `Roster.earners`. Folds keep a household together."""
        earners = earners[earners["age"] >= earners_from_age]
        if len(earners) < FEWEST_EARNERS:
            raise InputError(
                f"A wage equation needs at least {FEWEST_EARNERS} earners, and the households that "
                f"it may see have {len(earners)} aged {earners_from_age:g} or more."
            )
        young = earners["age"] < adults_from_age
        of_children, of_adults = (_industries(earners, rows) for rows in (young, ~young))
        usual = np.where(young, of_children.index[0], of_adults.index[0])
        groups = {
            "industry": earners["industry"].mask(earners["industry"] == "", usual),
            "province": earners["province"],
            "locality": _localities(earners["province"], earners["locality"]),
        }
        age = earners["age"].to_numpy(float)
        blocks: list[Any] = [np.column_stack([age, np.maximum(age - KINK, 0), earners["male"]])]
        names: list[tuple[str, str]] = [("age", ""), ("age_over_21", ""), ("male", "")]
        for field, values in groups.items():
            code, levels = pd.factorize(values, sort=True)
            indicators = sparse.csr_array((np.ones(len(code)), (np.arange(len(code)), code)))
            # The effect of a level with an earner or two would tell what they earn.
            common = np.flatnonzero(np.bincount(code) >= FEWEST_PEOPLE)
            blocks.append(indicators[:, common])
            names += [(field, level) for level in levels[common]]
        # The fewest industries that employ most working children.
        main = of_children.index[: np.argmax(of_children.cumsum() > 0.5) + 1]
        free = [0, 1, *(names.index(("industry", x)) for x in main if ("industry", x) in names)]
        every = sparse.hstack([sparse.csr_array(each) for each in blocks], format="csr")
        logs = np.log(earners["earnings"].to_numpy(float))
        lasso = reduced_form.Lasso(unpenalised=free, cv=FOLDS).fit(
            every, logs, sample_weight=earners.get("weight"), groups=earners["household"]
        )
        found: dict[Any, Any] = dict(zip(names, lasso.coef_.tolist(), strict=True))
        terms = {field: found[field, ""] for field in ("age", "age_over_21", "male")}
        for field in groups:
            terms[field] = {level: x for (of, level), x in found.items() if of == field and x}
        equation = cls(
            constant=lasso.intercept_,
            **terms,
            child_industry=of_children.index[0],
            adult_industry=of_adults.index[0],
            earners_from_age=earners_from_age,
            adults_from_age=adults_from_age,
            earners=len(earners),
        )
        chosen = np.flatnonzero(lasso.coef_)
        regression = Regression(
            [("constant", ""), *(names[at] for at in chosen)],
            sparse.hstack([np.ones((len(logs), 1)), every[:, chosen]], format="csr"),
            logs - every @ lasso.coef_ - lasso.intercept_,
            np.asarray(earners.get("weight", np.ones(len(logs))), dtype=float),
            earners["household"].to_numpy(str),
            groups["locality"].to_numpy(str),
        )
        equation._source = _Source(regression)
        return equation

    @property
    def regression(self) -> Regression | None:
        """None for an equation that was given as numbers, or read from a file."""
        return self._source.regression

    def influence(self, children: pd.DataFrame, unit: np.ndarray) -> tuple[Any, np.ndarray]:
        assert self.regression
        places = _localities(*(columns.column(children, name) for name in (PROVINCE, LOCALITY)))
        return self.regression.influence(children, places.to_numpy(str), unit)

    def shifted(self, change: np.ndarray) -> Self:
        """In the order of the regression's terms."""
        assert self.regression
        terms = self.model_dump()
        for (name, level), step in zip(self.regression.names, change.tolist(), strict=True):
            if isinstance(terms[name], dict):
                terms[name][level] += step
            else:
                terms[name] += step
        return type(self)(**terms)

    def log_level(self, children: pd.DataFrame, male: str) -> np.ndarray:
        """A child's log offer is this plus `self.age` times their age."""
        # Errors ask this again for each direction of the first stage, and text is slow.
        codes = [
            pd.factorize(columns.column(children, x))[0] for x in (INDUSTRY, PROVINCE, LOCALITY)
        ]
        cell, example = columns.distinct_rows(codes, len(children))
        cells = children[[INDUSTRY, PROVINCE, LOCALITY]].iloc[example]
        industry = _effects(self.industry, cells[INDUSTRY].replace("", self.child_industry))
        sex = self.male * columns.binary_with_gaps(children, male)
        return self._of_place(cells)[cell] + sex + industry[cell]

    def other_income(self, children: pd.DataFrame) -> np.ndarray:
        """The offers of all other members of earning age, working or not; NaN with no roster."""
        homes = columns.column(children, OTHERS)
        child = np.repeat(np.arange(len(homes)), [len(each or ()) for each in homes])
        others = pd.DataFrame([x for each in homes for x in each or ()], columns=OTHER_FIELDS)
        age = others["age"].to_numpy(float)
        usual = np.where(age < self.adults_from_age, self.child_industry, self.adult_industry)
        log_offer = (
            self._of_place(children)[child]
            + self.age * age
            + self.age_over_21 * np.maximum(age - KINK, 0)
            + self.male * np.nan_to_num(others["male"].to_numpy(float), nan=0.5)
            + _effects(self.industry, others["industry"].mask(others["industry"] == "", usual))
        )
        offers = np.where(age >= self.earners_from_age, np.exp(log_offer), 0)
        return np.where(homes.isna(), np.nan, np.bincount(child, offers, len(homes)))

    def table(self) -> pd.DataFrame:
        rows = [(x, getattr(self, x)) for x in ("constant", "age", "age_over_21", "male")]
        for field in ("industry", "province", "locality"):
            rows += [(f"{field} {level}", value) for level, value in getattr(self, field).items()]
        return pd.DataFrame(rows, columns=["term", "coefficient"])

    def _of_place(self, children: pd.DataFrame) -> np.ndarray:
        province, locality = (columns.column(children, name) for name in (PROVINCE, LOCALITY))
        of_locality = _effects(self.locality, _localities(province, locality))
        return self.constant + _effects(self.province, province) + of_locality


def _industries(earners: pd.DataFrame, rows: pd.Series) -> pd.Series:
    """Shares, largest first; among all earners if none of these rows has an industry."""
    named = earners["industry"] != ""
    chosen = rows & named if (rows & named).any() else named | (not named.any())
    shares = earners.loc[chosen, "industry"].value_counts(normalize=True)
    return shares.sort_index().sort_values(ascending=False, kind="stable")


def _localities(province: pd.Series, locality: pd.Series) -> pd.Series:
    return province.astype(str) + "/" + locality.astype(str)


def _effects(known: dict[str, float], values: pd.Series) -> np.ndarray:
    return pd.Series(known, dtype=float).reindex(labels.keys(values), fill_value=0).to_numpy()
