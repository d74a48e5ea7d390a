"""Solves a tile's items, backward from the terminal ones or with no horizon; and the derivative.

The values solve V = T(V), so their derivative solves a linear system: dV = dT + M dV, where M
holds the discounted probabilities of moving between items. Reverse mode solves its transpose, which
is the forward recursion of discounted visits. Neither stores the solver's loop.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from dpsjax.model.functions import Flows
from dpsjax.runtime.precision import in_float64
from dpsjax.solver import stationary
from dpsjax.solver.choices import ByChoice, Choices, Values

Solved = tuple[Values, ByChoice]
T = TypeVar("T")
Successors = Int[Array, "edge block item_in_block"]


def choice_values(choices: Choices, flows: Flows, later: Any) -> ByChoice:
    """Each choice's utility plus what it leads to. The transitions are already discounted."""
    return jax.tree.map(jnp.add, flows.utility, choices.expected(flows.transitions, later))


class _Block(NamedTuple):
    """Consecutive items of one period, counted from the end: terminal items come first."""

    from_end: Array
    successors: Int[Array, "edge item_in_block"]

    def read(self, tree: Any) -> Any:
        def window(array: Array) -> Array:
            begin, size = len(array) - self.from_end, self.successors.shape[1]
            return lax.dynamic_slice_in_dim(array, begin, size, allow_negative_indices=False)

        return jax.tree.map(window, tree)

    def write(self, tree: Any, new: Any) -> Any:
        def replace(array: Array, window: Array) -> Array:
            begin = len(array) - self.from_end
            return lax.dynamic_update_slice_in_dim(
                array, window, begin, 0, allow_negative_indices=False
            )

        return jax.tree.map(replace, tree, new)


def _sweep(turn: Callable[[T, _Block], T], carried: T, successors: Successors, forward: bool) -> T:
    _, count, size = successors.shape

    def body(number: Array, carried: T) -> T:
        block = count - 1 - number if forward else number
        here = lax.dynamic_index_in_dim(successors, block, 1, False, allow_negative_indices=False)
        return turn(carried, _Block((count - block) * size, here))

    return lax.fori_loop(0, count, body, carried)


def solve(choices: Choices, flows: Flows, terminal: Values, successors: Successors) -> Solved:
    """Every item's value, terminal ones first, and the shares of the choices."""
    return _solve(choices, flows, terminal, successors)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(
    choices: Choices, flows: Flows, terminal: Values, successors: Successors
) -> tuple[Solved, Any]:
    """With no horizon it also tells its derivative whether the chain mixes slowly."""

    def turn(solved: Solved, block: _Block) -> Solved:
        later = choices.later(solved[0], block.successors)
        return block.write(
            solved, choices.softmax(choice_values(choices, block.read(flows), later))
        )

    def bellman(values: Values) -> Solved:
        return choices.softmax(choice_values(choices, flows, choices.later(values, successors)))

    blank = jnp.zeros((successors[0].size, *terminal.shape[1:]))
    if not len(terminal):
        values, slow = stationary.fixed_point(choices, flows, successors[:, 0], bellman, blank)
        return (values, bellman(values)[1]), slow
    unsolved = jnp.concatenate([terminal, blank]), choices.blank_shares(blank)
    return _sweep(turn, unsolved, successors, forward=False), None


@_solve.defjvp
@in_float64  # a caller's own `jax.grad` runs this under the caller's settings
def _solve_derivative(choices: Choices, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    flows, terminal, successors = primals
    (values, shares), slow = _solve(choices, *primals)

    def expected(change: Values) -> ByChoice:
        return choices.expected(flows.transitions, choices.later(change, successors))

    def carried_back(block: _Block, later: Any) -> Array:
        own_shares, transitions = block.read((shares, flows.transitions))
        return choices.average(own_shares, choices.expected(transitions, later))

    def system(change: Values) -> Values:
        moved = choices.average(shares, expected(change))
        return change.at[len(terminal) :].add(-moved if len(terminal) else change[0] - moved)

    def backward(change: Values, block: _Block) -> Values:
        moved = carried_back(block, choices.later(change, block.successors))
        return block.write(change, block.read(change) + moved)

    def forward(visits: Values, block: _Block) -> Values:
        like = jax.eval_shape(choices.later, visits, block.successors)
        carry = functools.partial(carried_back, block)
        (arriving,) = jax.linear_transpose(carry, like)(block.read(visits))
        return choices.added_to(visits, arriving, block.successors)

    later = choices.later(values, successors)
    _, direct = jax.jvp(lambda at: choice_values(choices, at, later), (flows,), tangents[:1])
    solvers: Any = [
        functools.partial(_sweep, turn, successors=successors, forward=turn is forward)
        for turn in (backward, forward)
    ]
    if not len(terminal):
        # The linear solve has its own derivative, which needs none of the factorisation's.
        fixed = lax.stop_gradient((flows, shares))
        solvers = stationary.solvers(choices, *fixed, successors[:, 0], values.shape, slow)
    change = lax.custom_linear_solve(
        system,
        jnp.concatenate([tangents[1], choices.average(shares, direct)]),
        solve=lambda _, right: solvers[0](right),
        transpose_solve=lambda _, right: solvers[1](right),
    )
    options = jax.tree.map(jnp.add, direct, expected(change))
    mean = change[len(terminal) :] if len(terminal) else change + change[0]
    changes = change, choices.share_changes(shares, options, mean)
    no_change = None if slow is None else np.zeros((), jax.dtypes.float0)
    return ((values, shares), slow), (changes, no_change)
