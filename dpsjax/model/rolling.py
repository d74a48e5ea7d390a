"""Turns many like expressions of a recorded function into one expression over an array.

A user may write a hundred choices in a Python loop, which records each on its own. Compiling time
grows faster than the record, so we find the steps that differ only in their operands, and take each
once with `vmap`. Expressions that are not alike are still right, and only slower.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from dpsjax.model.programs import applied, derivative_identity, has_while_loop, identity_of
from dpsjax.model.tracing import Recording

LONG_SUM = 16  # terms, from which a chain of additions is one sum over an array

Nodes = tuple[int, ...]


class Joined(NamedTuple):
    """Numbers and vectors that become one vector."""

    parts: list[Any]


class _Node(NamedTuple):
    """Nodes of one `step` can be taken together. A node with no `function` is its own `value`."""

    step: Hashable
    operands: Nodes = ()
    function: Any = None  # from the operands to a list of results
    value: Any = None  # or the position among those results


def rolled(recording: Recording) -> Callable[[Any], Any]:
    """The same function, with each `Joined` among its outputs as one vector."""

    def function(inputs: Any) -> Any:
        graph = _Graph(recording.program, jax.tree.leaves(inputs))
        outputs = recording.outputs.unflatten(graph.outputs)
        return jax.tree.map(
            lambda x: graph.joined(x.parts) if isinstance(x, Joined) else graph.one(x),
            outputs,
            is_leaf=lambda x: isinstance(x, Joined),
        )

    return function


class _Graph:
    """A program's values as numbered nodes, in which equal computations are one node."""

    def __init__(self, program: core.ClosedJaxpr, inputs: Sequence[Any]) -> None:
        self._nodes: list[_Node] = []
        self._kinds: list[tuple] = []  # each node's shape and type
        self._numbers: dict[Hashable, int] = {}
        self.one, self._results = functools.cache(self._one), functools.cache(self._computed)
        jaxpr, node_of = program.jaxpr, {}
        for at, (variable, value) in enumerate(zip(jaxpr.invars, inputs, strict=True)):
            node_of[variable] = self._add(at, _Node("input", value=value), variable.aval)
        for variable, value in zip(jaxpr.constvars, program.consts, strict=True):
            node_of[variable] = self._constant(np.asarray(value))

        def node(atom: Any) -> int:
            if isinstance(atom, core.Literal):
                return self._constant(np.asarray(atom.val, cast(Any, atom.aval).dtype))
            return node_of[atom]

        for equation in jaxpr.eqns:
            step, function, further = self._step(jaxpr, equation)
            operands = (*map(node, equation.invars), *further)
            for at, variable in enumerate(equation.outvars):
                made = _Node((step, at), operands, function, at)
                node_of[variable] = self._add((step, at, operands), made, variable.aval)
        self.outputs = list(map(node, jaxpr.outvars))
        self._merge_sums()

    def joined(self, parts: Sequence[int]) -> Any:
        """Parts of one shape and type are computed together, and then put back in order."""
        sizes = np.array([np.prod(self._kinds[part][0], dtype=int) for part in parts])
        found, places = [], []
        for members in _grouped(range(len(parts)), lambda at: self._kinds[parts[at]]):
            found.append(self._stacked(tuple(parts[at] for at in members)).ravel())
            begins = (sizes.cumsum() - sizes)[members]
            places.append((begins[:, None] + np.arange(sizes[members[0]])).ravel())
        return _taken(jnp.concatenate(found), np.argsort(np.concatenate(places)))

    def _one(self, number: int) -> Any:
        node = self._nodes[number]
        if node.function is None:
            return node.value
        if node.function is _sum:
            return self._stacked(node.operands).sum(axis=0)
        return node.function(*map(self.one, node.operands))[node.value]

    def _stacked(self, numbers: Nodes) -> Any:
        distinct = list(dict.fromkeys(numbers))
        if len(distinct) == 1:
            value = self.one(distinct[0])
            return jnp.broadcast_to(value, (len(numbers), *jnp.shape(value)))
        groups = _grouped(distinct, lambda number: self._nodes[number].step)
        place = {number: at for at, number in enumerate(x for each in groups for x in each)}
        values = jnp.concatenate([self._results(tuple(group)) for group in groups])
        return _taken(values, np.array([place[number] for number in numbers]))

    def _computed(self, numbers: Nodes) -> Any:
        """Distinct nodes of one step, along a leading axis."""
        nodes = [self._nodes[number] for number in numbers]
        first = nodes[0]
        if first.step == "constant":
            return np.array([node.value for node in nodes])
        if first.function is None or len(nodes) == 1:
            return jnp.stack(list(map(self.one, numbers)))
        if first.function is _sum and len(first.operands) > len(nodes):
            terms = self._stacked(tuple(x for node in nodes for x in node.operands))
            return terms.reshape(len(nodes), -1, *terms.shape[1:]).sum(axis=1)
        columns = list(zip(*(node.operands for node in nodes), strict=True))
        axes = [0 if len(set(each)) > 1 else None for each in columns]
        given = [self._stacked(x) if len(set(x)) > 1 else self.one(x[0]) for x in columns]
        return jax.vmap(first.function, axes, axis_size=len(nodes))(*given)[first.value]

    def _add(self, identity: Hashable, node: _Node, like: Any) -> int:
        if identity not in self._numbers:
            self._numbers[identity] = len(self._nodes)
            self._nodes.append(node)
            self._kinds.append((like.shape, like.dtype))
        return self._numbers[identity]

    def _constant(self, value: np.ndarray) -> int:
        identity = "constant", value.dtype, value.shape, value.tobytes()
        return self._add(identity, _Node("constant", value=value), value)

    def _step(self, jaxpr: core.Jaxpr, equation: Any) -> tuple[Hashable, Any, Nodes]:
        """What the equation does, a function that does it, and any further operands for that."""
        kinds = tuple((atom.aval.shape, atom.aval.dtype) for atom in equation.invars)
        settings, shape = equation.params, equation.outvars[0].aval.shape
        if equation.primitive is lax.slice_p and set(settings["strides"] or [1]) == {1}:
            # `table[j]` differs between choices in a setting, which must become an operand.
            starts = tuple(
                self._constant(np.asarray(x, np.int64)) for x in settings["start_indices"]
            )
            return ("slice", kinds, shape), lambda x, *at: [lax.dynamic_slice(x, at, shape)], starts
        apart = has_while_loop(equation)
        text = id(equation) if apart else self._text(tuple(sorted(settings.items())))
        step = equation.primitive, kinds, text, derivative_identity(equation)
        return step, functools.partial(applied, jaxpr, equation), ()

    def _text(self, setting: Any) -> Hashable:
        """Equal for settings that do the same, though JAX made an object for each."""
        if isinstance(setting, tuple | list):
            return tuple(map(self._text, setting))
        if isinstance(setting, core.ClosedJaxpr):
            return identity_of(setting)
        if hasattr(setting, "call_wrapped"):  # a custom derivative, which the step has in full
            return None
        return setting if isinstance(setting, Hashable) else id(setting)

    def _merge_sums(self) -> None:
        """Python's `sum` makes a chain, in which each link would be a step of its own."""
        uses = collections.Counter([*self.outputs, *(x for y in self._nodes for x in y.operands)])
        terms: dict[int, Nodes] = {}
        for number, node in enumerate(self._nodes):
            adds = node.function and node.step[0][0] is lax.add_p  # type: ignore[index]
            if adds and all(self._kinds[x] == self._kinds[number] for x in node.operands):
                parts = (terms.get(x, (x,)) if uses[x] == 1 else (x,) for x in node.operands)
                terms[number] = sum(parts, ())
        for number, each in terms.items():
            if len(each) >= LONG_SUM:
                self._nodes[number] = _Node(("sum", len(each)), each, _sum, 0)


def _sum(*terms: Any) -> list[Any]:
    return [functools.reduce(jnp.add, terms)]


def _grouped(members: Any, key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for member in members:
        groups.setdefault(key(member), []).append(member)
    return list(groups.values())


def _taken(values: Any, positions: np.ndarray) -> Any:
    return values if np.array_equal(positions, np.arange(len(values))) else values[positions]
