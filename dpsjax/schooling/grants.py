"""Grant schedules."""

from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from dpsjax.settings import Settings
from evaluation.errors import InputError

Amounts = dict[int, NonNegativeFloat]


class Grant(Settings):
    """By grade attended, other grades get nothing. By age, each amount holds from that age on."""

    by: Literal["grade", "age"] = "grade"
    all: Amounts | None = None
    boys: Amounts | None = None
    girls: Amounts | None = None

    @model_validator(mode="after")
    def _one_schedule_each(self) -> "Grant":
        if (self.boys is None) != (self.girls is None) or (self.all is None) == (self.boys is None):
            raise InputError("give `all`, or both `boys` and `girls` ({} for no grant)")
        return self

    def table(self, ages: range, last_grade: int) -> Float[np.ndarray, "male age grades_completed"]:
        table = np.zeros((2, len(ages), last_grade + 1))
        keys = range(1, last_grade + 1) if self.by == "grade" else range(ages.stop)
        for of_sex, amounts in zip(table, (self.girls, self.boys), strict=True):
            for key, amount in sorted((self.all or amounts or {}).items()):
                if key not in keys:
                    raise InputError(
                        f"The grant names {self.by} {key}, outside {keys[0]} to {keys[-1]}."
                    )
                if self.by == "grade":
                    of_sex[:, key - 1] = amount
                else:
                    of_sex[max(key - ages.start, 0) :] = amount
        return table


class DesignSettings(Settings):
    """Which schedules may be chosen, and for what."""

    budget: PositiveFloat | None = None
    objective: Literal["enrolment", "grades"] = "enrolment"
    by: Literal["grade", "age"] | None = None
    by_sex: bool = True
    levels: tuple[int, ...] = ()
    most: PositiveFloat | None = None
