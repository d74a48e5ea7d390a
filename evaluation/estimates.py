"""An estimate with its influences, and the interval and test that follow from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit


class Linear(NamedTuple):
    """An estimate, whose variance is the sum of the units' squared influences."""

    estimate: float
    influence: np.ndarray

    def plus(self, other: "Linear", times: float = 1) -> "Linear":
        return Linear(
            self.estimate + times * other.estimate, self.influence + times * other.influence
        )


@dataclass(frozen=True)
class Estimate:
    estimate: float
    std_error: float
    conf_int: tuple[float, float]
    p_value: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, found: Linear, freedom: float, level: float = 0.95) -> "Estimate":
        value, error = found.estimate, float(np.linalg.norm(found.influence))
        margin = float(stdtrit(freedom, (1 + level) / 2)) * error
        p_value = float(2 * stdtr(freedom, -abs(value) / error)) if error else float(value == 0)
        return cls(value, error, (value - margin, value + margin), p_value, freedom)
