"""The schooling model's settings: the `[schooling]` table of a study file."""

from typing import Annotated, Any

import pandas as pd
from pydantic import Field, PositiveInt, field_validator, model_validator

from dpsjax.schooling.grants import Grant
from dpsjax.schooling.offers import OfferSettings, Wage
from dpsjax.schooling.pass_rates import PassHistory, given_rates
from evaluation.errors import InputError
from evaluation.expressions import Expression

Share = Annotated[float, Field(ge=0, le=1)]


class SchoolingSettings(OfferSettings):
    treatment: str | None = None
    first_age: int = Field(6, ge=0)
    primary_grades: PositiveInt = 6
    secondary_grades: PositiveInt = 9
    discount: Share = 0.95
    types: PositiveInt = 3
    taste: tuple[str, ...] = ()
    primary_cost: tuple[str, ...] = ()
    secondary_cost: tuple[str, ...] = ()
    type_shares: tuple[str, ...] | None = None  # by default age and grade, where they vary
    terms: dict[str, str] = {}
    wage: Wage
    grant: Grant
    pass_rates: Any  # a PassHistory, or rates as nested lists [age][grades completed]

    @property
    def ages(self) -> range:
        return range(self.first_age, self.terminal_age)

    @property
    def grades(self) -> range:
        return range(self.last_grade + 1)

    @field_validator("terms")
    @classmethod
    def _readable(cls, terms: dict[str, str]) -> dict[str, str]:
        for name, text in terms.items():
            if Expression(text).texts:
                raise InputError(f"the term '{name}' compares text; derive a 0/1 column for it")
        return terms

    @field_validator("pass_rates")
    @classmethod
    def _history_or_table(cls, given: Any, info: Any) -> Any:
        if isinstance(given, dict | PassHistory):
            return PassHistory.model_validate(given)
        if not {"first_age", "terminal_age", "last_grade"} <= info.data.keys():
            return given  # that error is reported instead
        ages = range(info.data["first_age"], info.data["terminal_age"])
        grades = range(info.data["last_grade"] + 1)
        if not isinstance(given, pd.DataFrame):
            given = _long_form(given, ages, grades)
        return given_rates(given, ages, grades).tolist()

    @model_validator(mode="after")
    def _in_order(self) -> "SchoolingSettings":
        if self.first_age >= self.terminal_age:
            raise InputError("first_age must be below terminal_age")
        if not self.primary_grades <= self.secondary_grades <= self.last_grade:
            raise InputError("primary_grades, secondary_grades and last_grade must not decrease")
        return self


def _long_form(rates: Any, ages: range, grades: range) -> pd.DataFrame:
    try:
        wide = pd.DataFrame(rates, index=ages, columns=grades, dtype=float)
    except (ValueError, TypeError):
        raise InputError(
            "give one rate, a table with the columns age, grade and pass_rate, an array of "
            f"{len(ages)} ages by {len(grades)} grades, or the columns that say who passed"
        ) from None
    return (
        wide.rename_axis("age").reset_index().melt("age", var_name="grade", value_name="pass_rate")
    )
