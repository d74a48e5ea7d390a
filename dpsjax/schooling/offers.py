"""Wage offers and grants, which both structural methods need."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator

from dpsjax.schooling.grants import Grant
from dpsjax.schooling.wages import KINK, WageEquation
from dpsjax.settings import Settings
from evaluation import columns
from evaluation.errors import InputError
from evaluation.roster import INDUSTRY, LOCALITY, PROVINCE, Roster, earners_in

ROSTER_LEVEL = "roster log wage level"
LARGEST_LOG_OFFER = 50


class Wage(Settings):
    """A child's offer at any age is `exp(log_level + age_slope * age)`.

    With `from_roster`, both come from an `equation` that is fitted to the rows' roster.
    """

    log_level: str = ROSTER_LEVEL
    age_slope: float = 0.0
    from_roster: bool = False
    earners_from_age: float = Field(default=8, ge=0)
    equation: WageEquation | None = None

    @model_validator(mode="after")
    def _one_form(self) -> "Wage":
        if self.from_roster != (self.log_level == ROSTER_LEVEL):
            raise InputError("give either `log_level`, a column, or a roster")
        return self

    @property
    def columns(self) -> list[str]:
        return [INDUSTRY, PROVINCE, LOCALITY] if self.from_roster else [self.log_level]


class OfferSettings(Settings):
    """The keys that say what a child could earn, and what grant they would get."""

    age: str = "age"
    grade: str = "grade"
    male: str = "male"
    terminal_age: int = 18
    last_grade: PositiveInt = 12
    wage: Wage | None = None
    grant: Grant | None = None

    def with_wage_equation(self, source: pd.DataFrame | Roster) -> Self:
        """From a whole roster, or from the households of rows that were joined to one."""
        if not (self.wage and self.wage.from_roster) or self.wage.equation:
            return self
        if self.terminal_age > KINK + 1:
            raise InputError(f"With wages from a roster, terminal_age is at most {KINK + 1}.")
        earners = source.earners if isinstance(source, Roster) else earners_in(source)
        return self._with_wages_of(earners)

    def with_wages_refitted(self, rows: pd.DataFrame, weights: np.ndarray) -> Self:
        return self._with_wages_of(earners_in(rows, weights))

    def _with_wages_of(self, earners: pd.DataFrame) -> Self:
        assert self.wage
        found = WageEquation.fit(earners, self.wage.earners_from_age, self.terminal_age)
        return self.with_equation(found)

    def with_equation(self, found: WageEquation) -> Self:
        assert self.wage
        wage = self.wage.model_copy(update={"equation": found, "age_slope": found.age})
        return self.model_copy(update={"wage": wage})

    def with_wage_level(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not (self.wage and self.wage.equation):
            return frame
        return frame.assign(**{ROSTER_LEVEL: self.wage.equation.log_level(frame, self.male)})

    def offers(self, frame: pd.DataFrame) -> np.ndarray:
        assert self.wage
        level = columns.numbers_with_gaps(self.with_wage_level(frame), self.wage.log_level)
        fault = f"Column '{self.wage.log_level}' is too large to be a logarithm"
        columns.refuse_rows(frame, level > LARGEST_LOG_OFFER, fault, "Give the log of the wage.")
        return np.exp(level + self.wage.age_slope * columns.numbers_with_gaps(frame, self.age))

    def other_income(self, frame: pd.DataFrame) -> np.ndarray:
        assert self.wage and self.wage.equation
        return self.wage.equation.other_income(frame)

    def grants(self, frame: pd.DataFrame) -> np.ndarray:
        """What each child would get this year for enrolling; NaN where a column has a gap."""
        assert self.grant
        ages, by_grade = range(self.terminal_age), self.grant.by == "grade"
        known = columns.known(frame, [self.male, self.age, *[self.grade] * by_grade])
        rows, found = frame[known], np.full(len(frame), np.nan)
        grade = columns.positions(rows, self.grade, range(self.last_grade + 1)) if by_grade else 0
        male, age = (
            columns.binary(rows, self.male).astype(int),
            columns.positions(rows, self.age, ages),
        )
        found[known] = self.grant.table(ages, self.last_grade)[male, age, grade]
        return found
