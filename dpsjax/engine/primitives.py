"""A user's functions of one person in one state, checked and applied to arrays of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array

from dpsjax.engine.model import Model, ModelFunction
from dpsjax.engine.precision import FLOAT32_REMEDY, checked_tables, in_float64, is_narrow
from evaluation.errors import InputError, suggestion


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

    state: Any  # the period, then each state variable
    covariates: Any
    common: Any  # parameters that all types share
    by_type: Any
    tables: Any


class Flows(NamedTuple):
    """For each choice, its utility and the probability of each of its branches."""

    utility: tuple[Any, ...]
    chances: tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class Primitives:
    """The part of a model that shapes compiled code. Models with equal primitives share it."""

    utility: ModelFunction
    moves: ModelFunction | None
    terminal: ModelFunction | None
    discount: float
    choices: tuple[str, ...]
    variables: tuple[str, ...]
    covariates: tuple[str, ...]
    parameters: tuple[tuple[str, bool], ...]  # (name, whether it differs by type)
    type_count: int
    # For each leaf of `flows`: does it vary by type, and between people?
    varies: tuple[tuple[bool, bool], ...] = ()

    def split(self, theta: Any) -> tuple[dict[str, Any], dict[str, Any], Any]:
        """The parameter vector as common, type-specific and type-share parameters."""
        common, by_type, at = {}, {}, 0
        for name, differs in self.parameters:
            if differs:
                by_type[name] = theta[at : at + self.type_count]
            else:
                common[name] = theta[at]
            at += self.type_count if differs else 1
        return common, by_type, theta[at:]

    def _call(self, function: ModelFunction, inputs: Inputs) -> Any:
        situation = {
            "tables": Named("table", inputs.tables),
            **dict(zip(self.variables, inputs.state, strict=True)),
            **dict(zip(self.covariates, inputs.covariates, strict=True)),
        }
        parameters = Named("parameter", {**inputs.common, **inputs.by_type})
        return function(Named("state or covariate", situation), parameters)

    def _by_choice(self, what: str, result: Any) -> list[Any]:
        if not isinstance(result, Mapping) or set(result) != set(self.choices):
            raise InputError(f"`{what}` must return a dict with the keys {list(self.choices)}.")
        return [result[choice] for choice in self.choices]

    def _branches(self, inputs: Inputs) -> list[list[tuple[Any, Mapping[str, Any]]]]:
        if self.moves is None:
            return [[(1.0, {})] for _ in self.choices]
        moves = self._by_choice("moves", self._call(self.moves, inputs))
        return [_as_branches(move) for move in moves]

    def chances(self, inputs: Inputs) -> tuple[tuple[Array, ...], ...]:
        branches = self._branches(inputs)
        return tuple(tuple(_number("moves", chance) for chance, _ in each) for each in branches)

    def flows(self, inputs: Inputs) -> Flows:
        utilities = self._by_choice("utility", self._call(self.utility, inputs))
        return Flows(tuple(_number("utility", each) for each in utilities), self.chances(inputs))

    def terminal_value(self, inputs: Inputs) -> Array:
        return _number("terminal", self._call(self.terminal, inputs) if self.terminal else 0.0)

    def next_states(self, inputs: Inputs) -> list[list[Any]]:
        """Each state variable's next value, for every branch of every choice in turn."""
        now = dict(zip(self.variables[1:], inputs.state[1:], strict=True))
        changes = [change for each in self._branches(inputs) for _, change in each]
        for name in {name for change in changes for name in change} - now.keys():
            raise InputError(
                f"`moves` changes '{name}', which is no state. {suggestion(name, now)}"
            )
        return [[jnp.asarray(change.get(name, now[name])) for name in now] for change in changes]

    def flows_on_grid(self, inputs: Inputs) -> Flows:
        """Arrays [item, type, lane], of length 1 along any axis on which they are constant."""
        shape = []

        def leaves(scalars: Inputs) -> list[Array]:
            found, tree = jax.tree.flatten(self.flows(scalars))
            shape.append(tree)
            return found

        arrays = _on_grid(leaves, self.varies, inputs)
        return jax.tree.unflatten(shape[0], arrays)

    def terminal_on_grid(self, inputs: Inputs) -> Array:
        return _on_grid(lambda scalars: [self.terminal_value(scalars)], [(True, True)], inputs)[0]


def _on_grid(function: Callable[[Inputs], list[Array]], varies: Any, inputs: Inputs) -> list[Array]:
    """Nested maps, so that a term is computed only along the axes on which it varies."""
    by_type, by_lane = ([0 if each[axis] else None for each in varies] for axis in (0, 1))
    lanes = jax.tree.leaves((inputs.common, inputs.by_type))[0].shape[-1]
    types = max((len(each) for each in inputs.by_type.values()), default=1)
    over = jax.vmap(function, (Inputs(None, 0, 0, 0, None),), by_lane, axis_size=lanes)
    over = jax.vmap(over, (Inputs(None, None, None, 0, None),), by_type, axis_size=types)
    arrays = jax.vmap(over, (Inputs(0, 0, None, None, None),))(inputs)
    return [
        array.reshape(len(array), types if typed else 1, lanes if personal else 1)
        for array, (typed, personal) in zip(arrays, varies, strict=True)
    ]


def _as_branches(move: Any) -> list[tuple[Any, Mapping[str, Any]]]:
    match move:
        case Mapping():
            return [(1.0, move)]
        case [*pairs] if pairs and all(
            isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[1], Mapping)
            for pair in pairs
        ):
            return pairs
    raise InputError(
        "For each choice, `moves` must give a dict of next states, or a list of "
        "(probability, dict of next states)."
    )


def _number(what: str, value: Any) -> Array:
    array = jnp.asarray(value)
    if array.shape != ():
        raise InputError(f"`{what}` gave an array of shape {array.shape} where one number belongs.")
    return array.astype(float)


def example_inputs(model: Model) -> Inputs:
    """The first state, with covariates of 1 and the first type's starting values."""
    starts = {name: model.starts(name)[0] for name in model.parameters}
    return Inputs(
        state=[np.int64(grid[0]) for grid in (model.periods, *model.states.values())],
        covariates=[np.float64(1) for _ in model.covariates],
        common={name: x for name, x in starts.items() if not model.parameters[name].by_type},
        by_type={name: x for name, x in starts.items() if model.parameters[name].by_type},
        tables=checked_tables(model.tables),
    )


@in_float64
def primitives_of(model: Model) -> Primitives:
    """Trace the model's functions once, without compiling, and refuse a wrong declaration."""
    primitives = Primitives(
        model.utility,
        model.moves,
        model.terminal,
        float(model.discount),
        tuple(model.choices),
        model.variables,
        tuple(model.covariates),
        tuple((name, each.by_type) for name, each in model.parameters.items()),
        model.types.count,
    )
    inputs = example_inputs(model)
    flows, terminal, next_states = _sources(
        lambda x: (primitives.flows(x), primitives.terminal_value(x), primitives.next_states(x)),
        inputs,
    )
    for kind, name in set().union(*jax.tree.leaves(next_states)):
        if kind != "state":
            label = model.covariates[name] if kind == "covariates" else name
            raise InputError(
                f"A next state in `moves` depends on '{label}'. Next states may depend on the "
                "period and states only: list each one, and let its probability depend on that."
            )
    used = set().union(*jax.tree.leaves((flows, terminal)))
    for name in model.parameters:
        if not {("common", name), ("by_type", name)} & used:
            raise InputError(f"Parameter '{name}' is declared, but the model never uses it.")
    kinds = [{kind for kind, _ in sources} for sources in jax.tree.leaves(flows)]
    varies = tuple(("by_type" in each, bool(each - {"state", "tables"})) for each in kinds)
    return replace(primitives, varies=varies)


def _sources(function: Callable[[Inputs], Any], inputs: Inputs) -> Any:
    """For each output, the set of (kind, name) of the inputs from which it is computed."""
    try:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    except jax.errors.JAXTypeError as error:
        raise InputError(
            "The model's functions must be plain JAX: use jnp.where in place of `if`, jax.numpy in "
            "place of numpy and math, and Model(tables=...) for arrays that a state indexes."
        ) from error
    _refuse_narrow_floats(traced.jaxpr)
    paths: list[Any] = [path for path, _ in jax.tree.leaves_with_path(inputs)]
    reached = {
        variable: {(kind.name, key.key if hasattr(key, "key") else key.idx)}
        for variable, (kind, key) in zip(traced.jaxpr.invars, paths, strict=True)
    }

    def sources(atom: Any) -> set[tuple[str, Any]]:
        return set() if isinstance(atom, core.Literal) else reached.get(atom, set())

    for equation in traced.jaxpr.eqns:
        read = set().union(*map(sources, equation.invars))
        reached.update(dict.fromkeys(equation.outvars, read))
    return jax.tree.unflatten(jax.tree.structure(outputs), map(sources, traced.jaxpr.outvars))


def _refuse_narrow_floats(jaxpr: core.Jaxpr) -> None:
    atoms = [*jaxpr.constvars, *(atom for each in jaxpr.eqns for atom in each.invars)]
    for value in (atom.aval for atom in atoms):
        if is_narrow(getattr(value, "dtype", np.float64)):
            raise InputError(
                f"The model computes with a {value.str_short()} value. {FLOAT32_REMEDY}"
            )
    for inner in core.subjaxprs(jaxpr):
        _refuse_narrow_floats(inner)
