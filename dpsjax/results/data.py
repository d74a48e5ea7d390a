"""The rows that a solution or a fit uses when it is given none."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dpsjax.layout.people import row_weights
from dpsjax.layout.sample import read_sample, rows_apart
from dpsjax.model.declaration import Model
from dpsjax.solver.solver import Solver


class Columns(NamedTuple):
    """The columns that have roles. New rows may come without a person or weights."""

    choice: str = "choice"
    person: str | None = None
    cluster: str | None = None
    weights: str | None = None
    frequency: str | None = None
    moves: str = "check"

    def present_in(self, frame: pd.DataFrame) -> "Columns":
        lacking = (x for x in ("person", "weights", "frequency") if getattr(self, x) not in frame)
        return self._replace(**dict.fromkeys(lacking))  # type: ignore[arg-type]

    def row_weights(self, frame: pd.DataFrame) -> np.ndarray:
        named = self.present_in(frame)
        return np.multiply(*row_weights(frame, named.weights, named.frequency))


@dataclass(frozen=True, eq=False)
class Data:
    model: Model
    frame: pd.DataFrame
    person: str | None
    estimated_on: Solver | None = None

    @functools.cached_property
    def rows(self) -> Solver:
        """Each row as a history of its own, under the type shares of its person."""
        if self.estimated_on and self.person is None:
            return self.estimated_on
        return Solver(
            self.model, rows_apart(read_sample(self.model, self.frame, None, self.person))
        )
