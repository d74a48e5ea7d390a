"""A model laid out for some rows, and ready to be solved at any parameters."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Array

from dpsjax.layout.graph import reachable_graph
from dpsjax.layout.sample import UNSEEN, Sample, with_hidden_starts
from dpsjax.layout.tiles import Tiling, cut_into_tiles
from dpsjax.layout.trellis import trellis_of
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import Primitives, primitives_of
from dpsjax.runtime.devices import sizes_for_device
from dpsjax.runtime.precision import checked_tables, in_float64
from dpsjax.solver.runner import Runner
from dpsjax.solver.values import Program
from evaluation.errors import InputError, suggestion


class Solver:
    """Parameters, weights and tables are all arguments of the compiled code."""

    def __init__(
        self, model: Model, sample: Sample, score_moves: bool = False, apart: bool = False
    ) -> None:
        self.model, self.sample = model, sample
        primitives = primitives_of(model)
        self.graph = reachable_graph(model, primitives, with_hidden_starts(model, sample))
        outcomes = _outcomes_to_score(model, primitives, sample)
        self.trellis = trellis_of(model, sample, self.graph, outcomes, apart)
        sizes, types = sizes_for_device(), model.types.count
        tiling = cut_into_tiles(sample, self.graph, types, sizes, score_moves, self.trellis)
        program = Program(primitives, self.graph.edges)
        self.runner = Runner.of(model, program, tiling, checked_tables(model.tables))

    @property
    def primitives(self) -> Primitives:
        return self.runner.program.primitives

    @property
    def tiling(self) -> Tiling:
        return self.runner.tiling

    @in_float64
    def placed(self, weights: np.ndarray) -> list[Array]:
        """Each history's weight, on the devices."""
        return self.runner.layout.place(self.tiling.scatter(weights))

    def with_tables(self, tables: Mapping[str, Any]) -> Self:
        """The same people under other tables, with nothing compiled again."""
        new, known = checked_tables(tables), self.model.tables
        for name, table in new.items():
            if name not in known:
                raise InputError(f"The model has no table '{name}'. {suggestion(name, known)}")
            old = self.runner.tables[name]
            if table.shape != old.shape or (table.astype(old.dtype) != table).any():
                raise InputError(
                    f"Table '{name}' needs {old.dtype} values in the shape {old.shape}."
                )
            new[name] = table.astype(old.dtype)
        return self._on(self.runner.with_tables(new))

    def with_model(self, model: Model) -> Self | None:
        """The same under a model that differs only in its tables and its parameters' settings."""
        old = self.model
        grids = zip(old.grids.values(), model.grids.values(), strict=False)
        same = primitives_of(model) == self.primitives and all(np.array_equal(*x) for x in grids)
        names = [
            (x.variables, *map(list, (x.choices, x.covariates, x.types.terms)))
            for x in (old, model)
        ]
        if not same or names[0] != names[1]:
            return None
        changed = self._on(replace(self.runner, model=model)).with_tables(model.tables)
        changed.model = model
        return changed

    def with_covariate(self, name: str, values: np.ndarray) -> Self:
        """The covariate has held codes 0, 1, ...; it takes the value of each."""
        covariates = self.tiling.tiles.covariates.copy()
        at = list(self.model.covariates).index(name)
        covariates[:, at] = values[covariates[:, at].astype(int)]
        return self._on(self.runner.with_tiles(covariates=covariates))

    def _on(self, runner: Runner) -> Self:
        changed = copy.copy(self)
        changed.runner = runner
        return changed


def choices_showing(primitives: Primitives) -> list[tuple[int, ...]]:
    """For each outcome, the choices under which it is seen."""
    outputs = primitives.outcomes.outputs
    return [sum(by_choice, ()) for by_choice in outputs.unflatten(range(outputs.num_leaves))]


def _outcomes_to_score(model: Model, primitives: Primitives, sample: Sample) -> np.ndarray | None:
    """Beside a missing choice, a wage would give away those who worked and never the others, and
    so overstate work. Only an outcome that every choice shows is used there."""
    if sample.outcomes is None:
        return None
    telling = np.array([len(each) < len(model.choices) for each in choices_showing(primitives)])
    return np.where(telling[:, None, None] & (sample.choice == UNSEEN), np.nan, sample.outcomes)
