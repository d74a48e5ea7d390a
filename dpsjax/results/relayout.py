"""The same rows under another run of the first stage, on code that is compiled once."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from dpsjax.model.declaration import Model
from dpsjax.results.specification import Declared
from dpsjax.solver.solver import Solver
from evaluation import columns

S = TypeVar("S", bound=Solver)


class Relayout(Generic[S]):
    """`ready` is the rows as `lay_out` would give them, if that is at hand."""

    def __init__(
        self,
        declared: Declared,
        lay_out: Callable[[Model, pd.DataFrame], S],
        choice: str | None = None,
        ready: S | None = None,
    ) -> None:
        specification, self._frame, model = declared
        self._lay_out, self._choice = lay_out, choice
        # People whom a first stage could ever tell apart get lanes of their own.
        added = specification.added_columns
        covariates = (name for name in added if name in {*model.covariates} - model.share_columns)
        self._codes = {name: columns.cell_codes(self._frame, added[name]) for name in covariates}
        coded = self._frame.assign(**self._codes)
        self.coded = ready if ready and not self._codes else lay_out(model, coded)

    def __call__(self, declared: Declared, same_functions: bool = False) -> S:
        """The layout serves again if only tables and added covariates have changed.

        `same_functions` vouches for the model's functions, which saves tracing them.
        """
        _, frame, model = declared
        coded, values = self.coded, {}
        solver = coded.with_tables(model.tables) if same_functions else coded.with_model(model)
        read = {*model.variables, *model.covariates, *model.outcomes, self._choice}
        read = (read - self._codes.keys()) | model.share_columns
        same = all(frame[name].equals(self._frame[name]) for name in read if name in frame)
        for name, codes in self._codes.items():
            by_row = columns.numbers(frame, name)
            values[name] = by_row[np.unique(codes, return_index=True)[1]]
            same &= np.allclose(values[name][codes], by_row, rtol=1e-12, atol=0)
        if solver is None or not same:
            return self._lay_out(model, frame)
        for name, each in values.items():
            solver = solver.with_covariate(name, each)
        return solver
