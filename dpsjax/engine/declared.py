"""Calls a user's functions for one person in one state, and checks the form of what they return."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.engine.distributions import Categorical, Distribution
from dpsjax.engine.model import Model, ModelFunction
from dpsjax.engine.precision import checked_tables
from evaluation.errors import InputError, suggestion

Branches = list[tuple[Any, Mapping[str, Any]]]


class Named(Mapping[str, Any]):
    """Values by name, as `s.age` or `s["age"]`."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self._kind, self._values = kind, values

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            hint = suggestion(name, self._values)
            raise InputError(
                f"The model uses '{name}', which is not a declared {self._kind}. {hint}"
            )
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Inputs(NamedTuple):
    """What the user's functions may read, grouped by the array axes along which each varies."""

    state: Any  # any period, then each state variable
    covariates: Any
    common: Any  # parameters that all types share
    by_type: Any
    tables: Any


class Flows(NamedTuple):
    """For each choice, its utility and the probability of each of its branches."""

    utility: tuple[Any, ...]
    chances: tuple[tuple[Any, ...], ...]
    discount: Any = None  # these two only where they are parameters
    shock_scale: Any = None


def example_inputs(model: Model) -> Inputs:
    """The first state, with covariates of 1 and the first type's starting values."""
    starts = {name: model.starts(name)[0] for name in model.parameters}
    return Inputs(
        state=[np.int64(grid[0]) for grid in model.grids.values()],
        covariates=[np.float64(1) for _ in model.covariates],
        common={name: x for name, x in starts.items() if not model.parameters[name].by_type},
        by_type={name: x for name, x in starts.items() if model.parameters[name].by_type},
        tables=checked_tables(model.tables),
    )


def flows(model: Model, inputs: Inputs) -> Flows:
    utilities = _by_choice(model, "utility", _call(model, model.utility, inputs))
    parameters = {**inputs.common, **inputs.by_type}
    return Flows(
        tuple(_in_shocks(model, inputs, _number("utility", each)) for each in utilities),
        tuple(tuple(_number("moves", x) for x, _ in each) for each in _branches(model, inputs)),
        *(
            parameters[x] if isinstance(x, str) else None
            for x in (model.discount, model.shock_scale)
        ),
    )


def outcome_distributions(model: Model, inputs: Inputs) -> list[dict[int, Distribution]]:
    """For each outcome, its distribution by the position of the choice."""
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
        as_numbers = functools.partial(jax.tree.map, functools.partial(_number, name))
        given = {
            x: Categorical(list(d.chances)) if isinstance(d, Categorical) else d
            for x, d in given.items()
        }
        found.append({list(model.choices).index(x): as_numbers(d) for x, d in given.items()})
    return found


def _in_shocks(model: Model, inputs: Inputs, utility: Array) -> Array:
    scale = model.shock_scale
    if scale == 1:
        return utility
    scale = {**inputs.common, **inputs.by_type}[scale] if isinstance(scale, str) else scale
    # Minus infinity over a scale would have no finite derivative.
    unavailable = utility == -jnp.inf
    return jnp.where(unavailable, -jnp.inf, jnp.where(unavailable, 0, utility) / scale)


def terminal_value(model: Model, inputs: Inputs) -> Array:
    value = _call(model, model.terminal, inputs) if model.terminal else 0.0
    return _in_shocks(model, inputs, _number("terminal", value))


def next_states(model: Model, inputs: Inputs) -> list[list[Array]]:
    """Each state variable's next value, for every branch of every choice in turn."""
    now = dict(zip(model.states, inputs.state[not model.stationary :], strict=True))
    changes = [change for each in _branches(model, inputs) for _, change in each]
    for name in {name for change in changes for name in change} - now.keys():
        raise InputError(f"`moves` changes '{name}', which is no state. {suggestion(name, now)}")
    return [[jnp.asarray(change.get(name, now[name])) for name in now] for change in changes]


def _call(model: Model, function: ModelFunction, inputs: Inputs) -> Any:
    situation = {
        "tables": Named("table", inputs.tables),
        **dict(zip(model.variables, inputs.state, strict=True)),
        **dict(zip(model.covariates, inputs.covariates, strict=True)),
    }
    parameters = Named("parameter", {**inputs.common, **inputs.by_type})
    return function(Named("state or covariate", situation), parameters)


def _by_choice(model: Model, what: str, result: Any) -> list[Any]:
    if not isinstance(result, Mapping) or set(result) != set(model.choices):
        raise InputError(f"`{what}` must return a dict with the keys {list(model.choices)}.")
    return [result[choice] for choice in model.choices]


def _branches(model: Model, inputs: Inputs) -> list[Branches]:
    if model.moves is None:
        return [[(1.0, {})] for _ in model.choices]
    return [_as_branches(x) for x in _by_choice(model, "moves", _call(model, model.moves, inputs))]


def _as_branches(move: Any) -> Branches:
    def is_branch(pair: Any) -> bool:
        return isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[1], Mapping)

    if isinstance(move, Mapping):
        return [(1.0, move)]
    if isinstance(move, Sequence) and move and all(map(is_branch, move)):
        return list(move)
    raise InputError(
        "For each choice, `moves` must give a dict of next states, or a list of "
        "(probability, dict of next states)."
    )


def _number(what: str, value: Any) -> Array:
    array = jnp.asarray(value)
    if array.shape != ():
        raise InputError(f"`{what}` gave an array of shape {array.shape} where one number belongs.")
    return array.astype(float)
