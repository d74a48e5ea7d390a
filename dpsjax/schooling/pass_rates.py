"""The chance that an enrolled child completes the grade, by age and grades completed."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import model_validator
from scipy import sparse

from dpsjax.settings import Settings
from evaluation import columns
from evaluation.errors import InputError, shortlist

PassTable = Float[np.ndarray, "age grades_completed"]

SHRINKAGE = 10.0  # a cell of this many children counts as much as the rate it is shrunk toward


class PassHistory(Settings):
    """Columns on the last school year: `passed`, or grades completed `before` and `after` it."""

    passed: str | None = None
    before: str | None = None
    after: str | None = None
    if_enrolled: str | None = None

    @model_validator(mode="after")
    def _one_form(self) -> "PassHistory":
        if (self.before is None) != (self.after is None) or bool(self.passed) == bool(self.before):
            raise InputError("give `passed`, or both `before` and `after`")
        return self

    def estimate(
        self,
        frame: pd.DataFrame,
        age: str,
        grade: str,
        ages: range,
        grades: range,
        weights: np.ndarray,
    ) -> PassTable:
        """Each cell is shrunk toward its grade's rate, and that toward the overall rate."""
        counts = weights @ self._results(frame, age, grade, ages, grades, weights)
        return _shrunk(counts.reshape(2, len(ages), len(grades)))

    def influence(
        self,
        frame: pd.DataFrame,
        age: str,
        grade: str,
        ages: range,
        grades: range,
        weights: np.ndarray,
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """What each row adds to the counts, and the slope of each rate by each count."""
        results = self._results(frame, age, grade, ages, grades, weights)
        counts, shape = weights @ results, (2, len(ages), len(grades))
        steps = 1e-20j * np.eye(len(counts))  # a complex step has no rounding error
        return results, np.array(
            [_shrunk((counts + x).reshape(shape)).imag.ravel() for x in steps]
        ) * 1e20

    def _results(
        self,
        frame: pd.DataFrame,
        age: str,
        grade: str,
        ages: range,
        grades: range,
        weights: np.ndarray,
    ) -> sparse.csr_array:
        """[row, cell], where a cell is of failing or passing, an age and a grade."""
        passed, before = self._last_year(frame, grade)
        attended = ~np.isnan(passed)
        if self.if_enrolled:
            attended &= columns.binary_with_gaps(frame, self.if_enrolled) == 1
        age_then = columns.numbers(frame, age) - 1 - ages.start
        used = attended & (age_then >= 0) & np.isin(before, grades) & (weights > 0)
        if not used.any():
            raise InputError("No child's last school year is known, so give a table of pass rates.")
        shape = 2, len(ages), len(grades)
        cell = np.ravel_multi_index(
            [x[used].astype(int) for x in (passed, age_then, before)], shape
        )
        entries = np.ones(len(cell)), (np.flatnonzero(used), cell)
        return sparse.csr_array(entries, (len(frame), np.prod(shape)))

    def _last_year(self, frame: pd.DataFrame, grade: str) -> tuple[np.ndarray, np.ndarray]:
        """Whether each child passed (NaN where unknown), and the grades completed before that."""
        if self.before and self.after:
            before = columns.numbers_with_gaps(frame, self.before)
            gained = columns.numbers_with_gaps(frame, self.after) - before
            return np.where(np.isnan(gained), np.nan, gained > 0), before
        passed = columns.binary_with_gaps(frame, str(self.passed))
        return passed, columns.numbers(frame, grade) - passed


def _shrunk(counts: Float[np.ndarray, "2 age grades_completed"]) -> PassTable:
    tries, passes = counts.sum(axis=0), counts[1]
    overall = passes.sum() / tries.sum()
    by_grade = (passes.sum(axis=0) + SHRINKAGE * overall) / (tries.sum(axis=0) + SHRINKAGE)
    return (passes + SHRINKAGE * by_grade) / (tries + SHRINKAGE)


def given_rates(table: pd.DataFrame, ages: range, grades: range) -> PassTable:
    """From rows of `age`, `grade` (completed) and `pass_rate`, in any order."""
    age, grade, rate = (columns.numbers(table, name) for name in ("age", "grade", "pass_rate"))
    cells = pd.MultiIndex.from_arrays([age, grade])
    fault = "Column 'pass_rate' is outside 0 to 1"
    columns.refuse_rows(table, (rate < 0) | (rate > 1), fault, "Give shares, not percentages.")
    fault = "The pass rates repeat an age and grade"
    columns.refuse_rows(table, cells.duplicated(keep=False), fault, "Keep one row for each.")
    wanted = pd.MultiIndex.from_product([ages, grades])
    rates = pd.Series(rate, cells).reindex(wanted).to_numpy()
    if np.isnan(rates).any():
        missing = shortlist(f"age {a} grade {e}" for a, e in wanted[np.isnan(rates)])
        raise InputError(f"The pass rates lack {missing}. Give a row for every age and grade.")
    return rates.reshape(len(ages), len(grades))
