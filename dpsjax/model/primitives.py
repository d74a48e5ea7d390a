"""A model's recorded functions, applied to arrays of states, types and people."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dpsjax.model import functions
from dpsjax.model.declaration import Model
from dpsjax.model.frozen import frozen, key_of
from dpsjax.model.functions import TIMING, Flows, Inputs, Shape, example_inputs
from dpsjax.model.programs import has_while_loop
from dpsjax.model.rolling import rolled
from dpsjax.model.tracing import Recording, record
from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.recent import Recent
from evaluation.errors import InputError

PARAMETERS = {"common", "by_type"}  # the kinds of input that hold them


@dataclass(frozen=True)
class Primitives:
    """The part of a model that shapes compiled code. Models with equal primitives share it."""

    flows: Recording
    terminal_value: Recording
    next_states: Recording
    outcomes: Recording
    hidden_start: Recording
    shape: Shape
    stationary: bool
    parameters: tuple[tuple[str, bool], ...]  # (name, whether it differs by type)
    type_count: int

    @property
    def has_while_loop(self) -> bool:
        recordings = self.flows, self.terminal_value, self.next_states, self.outcomes
        return any(has_while_loop(*each.program.eqns) for each in recordings)

    @property
    def after_the_start(self) -> tuple[Recording, ...]:
        return self.flows, self.terminal_value, self.outcomes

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

    def discounted(self, flows: Flows) -> Flows:
        discount = flows.discount
        if self.shape.stacked and jnp.ndim(discount):
            discount = discount[:, None]
        return Flows(
            flows.utility, jax.tree.map(lambda chance: discount * chance, flows.transitions)
        )

    def in_utils(self, flows: Flows, values: Array) -> Array:
        """Values as the user counts them: the solver's are in shocks, and may be relative."""
        if self.stationary:
            values += values[0] / (1 - flows.discount)
        return values * flows.shock_scale

    def outcomes_in_rows(self, inputs: Inputs) -> list[dict[tuple[int, ...], Any]]:
        """Every input but the tables has an axis of rows."""
        return jax.vmap(self.outcomes, (Inputs(0, 0, 0, 0, None),))(inputs)

    def starts_in_rows(self, inputs: Inputs) -> Array:
        return jax.vmap(self.hidden_start, (Inputs(0, 0, 0, 0, None),))(inputs)

    @property
    def read_by_transitions(self) -> set[tuple]:
        """The kind and name of each input that some transition probability depends on."""
        sources = self.flows.outputs.unflatten(self.flows.sources).transitions
        return set().union(*jax.tree.leaves(sources))

    def flows_on_grid(self, inputs: Inputs) -> Flows:
        """Arrays [item, type, lane], of length 1 along any axis on which they are constant.

        An axis of choices or branches follows that of items.
        """
        kinds = [{kind for kind, _ in sources} for sources in self.flows.sources]
        varies = [("by_type" in each, bool(each - {"state", "tables"})) for each in kinds]
        found = jax.tree.unflatten(self.flows.outputs, self._on_grid(self.flows, varies, inputs))
        timing = zip(found[2:4], inputs.tables[TIMING], strict=True)
        discount, scale = (given if named is None else named for named, given in timing)
        return found._replace(discount=discount, shock_scale=scale)

    def terminal_on_grid(self, inputs: Inputs) -> Array:
        return self._on_grid(self.terminal_value, [(True, True)], inputs)[0]

    def _on_grid(
        self, recording: Recording, varies: Sequence[tuple[bool, bool]], inputs: Inputs
    ) -> list[Array]:
        """Nested maps, so that a term is computed only along the axes on which it varies."""
        by_type, by_lane = ([0 if each[axis] else None for each in varies] for axis in (0, 1))
        types, lanes = (
            self.type_count,
            jax.tree.leaves((inputs.common, inputs.by_type))[0].shape[-1],
        )
        over = jax.vmap(recording.leaves, (Inputs(None, 0, 0, 0, None),), by_lane, axis_size=lanes)
        over = jax.vmap(over, (Inputs(None, None, None, 0, None),), by_type, axis_size=types)
        arrays = jax.vmap(over, (Inputs(0, 0, None, None, None),))(inputs)
        found = []
        for array, own, (typed, personal) in zip(
            arrays, recording.program.out_avals, varies, strict=True
        ):
            array = array.reshape(
                len(array), types if typed else 1, lanes if personal else 1, *own.shape
            )
            found.append(jnp.moveaxis(array, -1, 1) if own.shape else array)
        return found


_recent: Recent[Primitives] = Recent(32)


def primitives_of(model: Model) -> Primitives:
    """Trace the model's functions, without compiling, and refuse a wrong declaration."""
    model = frozen(model)
    return _recent.get(key_of(model), lambda: _traced(model))


@in_float64
def _traced(model: Model) -> Primitives:
    inputs = example_inputs(model)
    flows, terminal, next_states = (
        record(functools.partial(x, model), inputs)
        for x in (functions.flows, functions.terminal_value, functions.next_states)
    )
    shape = next_states.outputs.unflatten(range(next_states.outputs.num_leaves))[0]
    outcomes = record(
        functools.partial(functions.outcome_distributions, model, shape.stacked), inputs
    )
    if shape.stacked:
        flows, next_states, outcomes = (
            record(rolled(x), inputs) for x in (flows, next_states, outcomes)
        )
    for kind, name in set().union(*next_states.sources):
        if kind != "state":
            label = model.covariates[int(name)] if kind == "covariates" else name
            raise InputError(
                f"A next state in `moves` depends on '{label}'. Next states may depend on the "
                "period and states only: list each one, and let its probability depend on that."
            )
    parameters = tuple((name, each.by_type) for name, each in model.parameters.items())
    start = record(functools.partial(functions.hidden_start, model), inputs)
    if model.hidden and jnp.isnan(start(inputs)):
        raise InputError("A hidden state's `initial` must be non-negative and sum to 1.")
    recordings = flows, terminal, next_states, outcomes, start
    return Primitives(*recordings, shape, model.stationary, parameters, model.types.count)


def refuse_unused(model: Model, primitives: Primitives) -> None:
    used = _parameters_in(primitives.hidden_start) | _parameters_in(*primitives.after_the_start)
    for name in model.parameters:
        if name not in used:
            raise InputError(f"Parameter '{name}' is declared, but the model never uses it.")


def of_the_start(model: Model) -> list[str]:
    """The parameters that only say what kinds of people there are at first."""
    primitives = primitives_of(model)
    names = _parameters_in(primitives.hidden_start) - _parameters_in(*primitives.after_the_start)
    return [
        *(label for name in names for label in model.labels(name)),
        *model.types.parameter_names,
    ]


def _parameters_in(*recordings: Recording) -> set[str]:
    read = (source for each in recordings for sources in each.sources for source in sources)
    return {name for kind, name in read if kind in PARAMETERS}
