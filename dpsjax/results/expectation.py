"""What people can expect of any reward over their remaining periods."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dpsjax.model.declaration import ModelFunction
from dpsjax.model.primitives import primitives_of
from dpsjax.runtime.precision import checked_tables
from dpsjax.solver import rewards
from dpsjax.solver.solver import Solver
from dpsjax.solver.transitions import refuse_bad_transitions
from dpsjax.solver.unsolved import refuse_unsolved
from evaluation.errors import InputError, suggestion

Params = Mapping[str, float] | None
Tables = Mapping[str, Any] | None


class Expectation:
    """The mean person's expected sum of a reward. `Solution.expectation` makes one.

    Each method takes other `params`, other `tables`, and a `discount` for the reward, which is 1 by
    default. None of them compiles anything again, so a search may call them thousands of times.
    """

    def __init__(
        self,
        solver: Solver,
        params: Mapping[str, float],
        weights: np.ndarray,
        reward: ModelFunction,
        terminal: ModelFunction | None,
        tables: Mapping[str, Any],
    ) -> None:
        model, self._own_tables = solver.model, checked_tables(tables)
        for name in tables.keys() & model.tables.keys():
            raise InputError(f"The model has a table '{name}' already. Rename the reward's.")
        changes: Any = {
            "utility": reward,
            "terminal": terminal,
            "tables": {**model.tables, **tables},
        }
        self._rewards = primitives_of(replace(model, shock_scale=1, outcomes={}, **changes))
        self._solver, self._params = solver, params
        self._weights = solver.placed(weights / weights.sum())

    def value(self, params: Params = None, tables: Tables = None, discount: float = 1) -> float:
        return self._run(rewards.by_parameters(self._rewards), False, params, tables, discount)[0]

    def by_parameter(
        self, params: Params = None, tables: Tables = None, discount: float = 1
    ) -> tuple[float, np.ndarray]:
        """The value and its gradient, in the order of the model's `parameter_names`."""
        kernel = rewards.by_parameters(self._rewards)
        return _with_gradient(*self._run(kernel, False, params, tables, discount))

    def by_table(
        self, name: str, params: Params = None, tables: Tables = None, discount: float = 1
    ) -> tuple[float, np.ndarray]:
        """The value, and its derivative by each entry of one of the model's tables."""
        if name not in (known := self._solver.model.tables):
            raise InputError(f"The model has no table '{name}'. {suggestion(name, known)}")
        kernel = rewards.by_table(self._rewards, name)
        return _with_gradient(*self._run(kernel, True, params, tables, discount))

    def _run(self, kernel: Any, hot: bool, params: Params, tables: Tables, discount: float) -> Any:
        model, changed = self._solver.model, dict(tables or {})
        if model.stationary and not 0 <= discount < 1:
            raise InputError("With no horizon, a reward needs a `discount` below 1.")
        own = {
            name: np.asarray(changed.pop(name, x), x.dtype) for name, x in self._own_tables.items()
        }
        theta = np.array(model.in_order({**self._params, **(params or {})}), dtype=float)
        solver = self._solver.with_tables(changed)
        refuse_bad_transitions(solver, theta, changed)
        by_tile = solver.runner.run(kernel, theta, self._weights, (own, float(discount)), hot=hot)
        value, gradient = jax.tree.map(lambda each: each.sum(axis=0), by_tile)
        if not np.isfinite(value):
            refuse_unsolved(solver, theta)
            raise InputError("The reward, or the model's solution, is not finite in some state.")
        return float(value), gradient


def _with_gradient(value: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
    if not np.isfinite(gradient).all():
        raise InputError(
            "The gradient is not finite. Look for a square root or logarithm of zero, also in the "
            "branch of a jnp.where that is not taken."
        )
    return value, gradient
