"""A model's recorded functions, applied to arrays of states, types and people."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array

from dpsjax.engine import declared
from dpsjax.engine.declared import Flows, Inputs, example_inputs
from dpsjax.engine.model import Model
from dpsjax.engine.precision import in_float64
from dpsjax.engine.tracing import Recording, record
from evaluation.errors import InputError


@dataclass(frozen=True)
class Primitives:
    """The part of a model that shapes compiled code. Models with equal primitives share it."""

    flows: Recording
    terminal_value: Recording
    next_states: Recording
    discount: float
    parameters: tuple[tuple[str, bool], ...]  # (name, whether it differs by type)
    type_count: int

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

    def flows_on_grid(self, inputs: Inputs) -> Flows:
        """Arrays [item, type, lane], of length 1 along any axis on which they are constant."""
        kinds = [{kind for kind, _ in sources} for sources in self.flows.sources]
        varies = [("by_type" in each, bool(each - {"state", "tables"})) for each in kinds]
        return jax.tree.unflatten(self.flows.outputs, self._on_grid(self.flows, varies, inputs))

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
        return [
            array.reshape(len(array), types if typed else 1, lanes if personal else 1)
            for array, (typed, personal) in zip(arrays, varies, strict=True)
        ]


@in_float64
def primitives_of(model: Model) -> Primitives:
    """Trace the model's functions, without compiling, and refuse a wrong declaration."""
    inputs = example_inputs(model)
    flows, terminal, next_states = (
        record(functools.partial(function, model), inputs)
        for function in (declared.flows, declared.terminal_value, declared.next_states)
    )
    for kind, name in set().union(*next_states.sources):
        if kind != "state":
            label = model.covariates[int(name)] if kind == "covariates" else name
            raise InputError(
                f"A next state in `moves` depends on '{label}'. Next states may depend on the "
                "period and states only: list each one, and let its probability depend on that."
            )
    used = set().union(*flows.sources, *terminal.sources)
    for name in model.parameters:
        if not {("common", name), ("by_type", name)} & used:
            raise InputError(f"Parameter '{name}' is declared, but the model never uses it.")
    parameters = tuple((name, each.by_type) for name, each in model.parameters.items())
    return Primitives(
        flows, terminal, next_states, float(model.discount), parameters, model.types.count
    )
