"""Calls a user's functions for one person in one state, and checks the form of what they return."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.model.declaration import Model, ModelFunction
from dpsjax.model.distributions import Categorical, Distribution
from dpsjax.model.hidden import branches_with_hidden, chance_of_start
from dpsjax.model.moves import Branches
from dpsjax.model.named import PARAMETER, SITUATION, TABLE, Named
from dpsjax.model.rolling import Joined
from dpsjax.runtime.precision import checked_tables
from evaluation.errors import InputError

FEW_CHOICES, FEW_BRANCHES = 6, 16  # with more of either, they lie along an array axis
# The table that holds a given discount factor and shock scale, so that others compile nothing.
TIMING = "(discount, shock_scale)"


class Inputs(NamedTuple):
    """What the user's functions may read, grouped by the array axes along which each varies."""

    state: Any  # any period, then each state variable
    covariates: Any
    common: Any  # parameters that all types share
    by_type: Any
    tables: Any


class Flows(NamedTuple):
    """For each choice, its utility and the probability of each of its branches.

    They are tuples where they are few, and otherwise a vector of choices and one of all branches.
    """

    utility: Any
    transitions: Any
    discount: Any = None  # these two by item, type and lane only where they are parameters
    shock_scale: Any = None


@jax.tree_util.register_static
@dataclass(frozen=True)
class Shape:
    branches: tuple[int, ...]  # of each choice

    @property
    def stacked(self) -> bool:
        return len(self.branches) > FEW_CHOICES or sum(self.branches) > FEW_BRANCHES


def example_inputs(model: Model) -> Inputs:
    """The first state, with covariates of 1 and the first type's starting values."""
    starts = {name: model.starts(name)[0] for name in model.parameters}
    return Inputs(
        state=[np.int64(grid[0]) for grid in model.grids.values()],
        covariates=[np.float64(1) for _ in model.covariates],
        common={name: x for name, x in starts.items() if not model.parameters[name].by_type},
        by_type={name: x for name, x in starts.items() if model.parameters[name].by_type},
        tables=checked_tables(model.tables) | timing_table(model),
    )


def timing_table(model: Model) -> dict[str, np.ndarray]:
    given = [np.nan if isinstance(x, str) else x for x in (model.discount, model.shock_scale)]
    return {TIMING: np.array(given, dtype=float)}


def flows(model: Model, inputs: Inputs) -> Flows:
    utilities = [_in_shocks(model, inputs, each) for each in _utilities(model, inputs)]
    counts, probabilities, _ = _branches(model, inputs)
    probabilities = [each.astype(float) for each in probabilities]
    parameters = {**inputs.common, **inputs.by_type}
    named = (
        parameters[x] if isinstance(x, str) else None for x in (model.discount, model.shock_scale)
    )
    if Shape(counts).stacked:
        return Flows(Joined(utilities), Joined(probabilities), *named)
    chances = iter(_one_by_one(probabilities))
    transitions = tuple(tuple(next(chances) for _ in range(count)) for count in counts)
    return Flows(tuple(_one_by_one(utilities)), transitions, *named)


def outcome_distributions(
    model: Model, stacked: bool, inputs: Inputs
) -> list[dict[tuple[int, ...], Distribution]]:
    """For each outcome, its distributions by the positions of their choices.

    Where choices are many, those with one kind of distribution share it, and its parameters are
    vectors.
    """
    found = []
    for name, function in model.outcomes.items():
        given = _call(model, function, inputs)
        sound = isinstance(given, Mapping) and all(
            choice in model.choices and isinstance(x, Distribution) for choice, x in given.items()
        )
        if not sound:
            raise InputError(
                f"The outcome '{name}' must give a dict from some of {list(model.choices)} to a "
                "Normal, LogNormal, Poisson or Categorical."
            )
        kinds: dict[Any, dict[int, Distribution]] = {}
        for choice, each in given.items():
            each = Categorical(list(each.chances)) if isinstance(each, Categorical) else each
            numbers = jax.tree.map(functools.partial(_number, name), each)
            kind = jax.tree.structure(each) if stacked else choice
            kinds.setdefault(kind, {})[list(model.choices).index(choice)] = numbers
        together = (lambda *x: Joined(list(x))) if stacked else (lambda x: x)
        found.append({tuple(x): jax.tree.map(together, *x.values()) for x in kinds.values()})
    return found


def _in_shocks(model: Model, inputs: Inputs, utility: Array) -> Array:
    scale = model.shock_scale
    if scale == 1:
        return utility
    parameters = {**inputs.common, **inputs.by_type}
    scale = parameters[scale] if isinstance(scale, str) else inputs.tables[TIMING][1]
    # Minus infinity over a scale would have no finite derivative.
    unavailable = utility == -jnp.inf
    return jnp.where(unavailable, -jnp.inf, jnp.where(unavailable, 0, utility) / scale)


def terminal_value(model: Model, inputs: Inputs) -> Array:
    value = _call(model, model.terminal, inputs) if model.terminal else 0.0
    return _in_shocks(model, inputs, _number("terminal", value))


def hidden_start(model: Model, inputs: Inputs) -> Array:
    call = functools.partial(_call, model, inputs=inputs)
    return chance_of_start(model, _states(model, inputs), call)


def next_states(model: Model, inputs: Inputs) -> tuple[Shape, list[Any]]:
    """Each state variable's next value, as a vector over the branches of every choice in turn."""
    counts, _, states = _branches(model, inputs)
    shape = Shape(counts)
    return shape, [Joined(x) if shape.stacked else jnp.hstack(x) for x in states.values()]


def _call(model: Model, function: ModelFunction, inputs: Inputs) -> Any:
    situation = {
        "tables": Named(TABLE, {name: x for name, x in inputs.tables.items() if name != TIMING}),
        **dict(zip(model.variables, inputs.state, strict=True)),
        **dict(zip(model.covariates, inputs.covariates, strict=True)),
    }
    parameters = Named(PARAMETER, {**inputs.common, **inputs.by_type})
    return function(Named(SITUATION, situation), parameters)


def _utilities(model: Model, inputs: Inputs) -> list[Array]:
    """A number for each choice, or one vector."""
    given = _call(model, model.utility, inputs)
    if isinstance(given, Mapping) and set(given) == set(model.choices):
        return [_number("utility", given[choice]) for choice in model.choices]
    if getattr(given, "shape", None) == (len(model.choices),):
        return [jnp.asarray(given).astype(float)]
    raise InputError(
        f"`utility` must return a dict with the keys {list(model.choices)}, or an array with a "
        "number for each."
    )


def _branches(model: Model, inputs: Inputs) -> Branches:
    call = functools.partial(_call, model, inputs=inputs)
    moves = call(model.moves) if model.moves else {choice: {} for choice in model.choices}
    return branches_with_hidden(model, moves, _states(model, inputs), call)


def _states(model: Model, inputs: Inputs) -> dict[str, Any]:
    return dict(zip(model.states, inputs.state[not model.stationary :], strict=True))


def _one_by_one(parts: list[Array]) -> list[Array]:
    return [number for part in parts for number in (part if part.ndim else [part])]


def _number(what: str, value: Any) -> Array:
    array = jnp.asarray(value)
    if array.shape != ():
        raise InputError(f"`{what}` gave an array of shape {array.shape} where one number belongs.")
    return array.astype(float)
