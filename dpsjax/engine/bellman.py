"""Solves a tile's items, backward from the terminal ones or with no horizon; and the derivative.

The values solve V = T(V), so their derivative solves a linear system: dV = dT + M dV, where M
holds the discounted chances of moving between items. Reverse mode solves its transpose, which is
the forward recursion of discounted visits. Neither stores the solver's loop.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from dpsjax.engine import stationary
from dpsjax.engine.declared import Flows
from dpsjax.engine.graph import Edges
from dpsjax.engine.logs import average, probabilities, share_changes, softmax, total

Values = Float[Array, "item type lane"]
Solution = tuple[Values, list[Values]]
T = TypeVar("T")
Successors = Int[Array, "edge block item_in_block"]


def rows(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def choice_values(flows: Flows, edges: Edges, later: Sequence[Array]) -> list[Array]:
    """Each choice's utility plus what it leads to. The chances are already discounted."""
    return [
        utility + _expected(chances, branches, later)
        for utility, chances, branches in zip(flows.utility, flows.chances, edges, strict=True)
    ]


def _expected(chances: Sequence[Array], branches: Sequence[int], later: Sequence[Array]) -> Array:
    return total([chance * later[edge] for chance, edge in zip(chances, branches, strict=True)])


def _later(values: Values, successors: Array) -> list[Array]:
    return [rows(values, edge.ravel()) for edge in successors]


def expected_later(chances: Any, edges: Edges, values: Values, successors: Array) -> list[Array]:
    """For each choice, the mean of the values that it leads to."""
    later = _later(values, successors)
    return [_expected(*each, later) for each in zip(chances, edges, strict=True)]


def _stationary_solvers(
    edges: Edges, flows: Flows, shares: Any, successors: Successors, shape: Any
) -> Any:
    weights = [jnp.zeros(shape)] * len(successors)
    policy = probabilities(shares) if shares else [1.0]
    for share, chances, branches in zip(policy, flows.chances, edges, strict=True):
        for chance, edge in zip(chances, branches, strict=True):
            weights[edge] += share * chance
    return stationary.solvers(weights, successors[:, 0])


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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve(edges: Edges, flows: Flows, terminal: Values, successors: Successors) -> Solution:
    """Every item's value, terminal ones first, and the probability of each choice but the first."""

    def turn(solution: Solution, block: _Block) -> Solution:
        later = _later(solution[0], block.successors)
        return block.write(solution, softmax(choice_values(block.read(flows), edges, later)))

    def bellman(values: Values) -> Solution:
        return softmax(choice_values(flows, edges, _later(values, successors)))

    blank = jnp.zeros((successors[0].size, *terminal.shape[1:]))
    if not len(terminal):
        values = stationary.fixed_point(
            bellman,
            lambda at: _stationary_solvers(edges, flows, at, successors, blank.shape)[0],
            blank,
        )
        return values, bellman(values)[1]
    unsolved = jnp.concatenate([terminal, blank]), [blank] * (len(edges) - 1)
    return _sweep(turn, unsolved, successors, forward=False)


@solve.defjvp
def _solve_derivative(edges: Edges, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    flows, terminal, successors = primals
    values, shares = solve(edges, *primals)

    def carried_back(block: _Block, later: Sequence[Array]) -> Array:
        by_choice = zip(block.read(flows.chances), edges, strict=True)
        return average(block.read(shares), [_expected(*each, later) for each in by_choice])

    def system(change: Values) -> Values:
        moved = average(shares, expected_later(flows.chances, edges, change, successors))
        return change.at[len(terminal) :].add(-moved if len(terminal) else change[0] - moved)

    def backward(change: Values, block: _Block) -> Values:
        moved = carried_back(block, _later(change, block.successors))
        return block.write(change, block.read(change) + moved)

    def forward(visits: Values, block: _Block) -> Values:
        leaving = block.read(visits)
        carry = functools.partial(carried_back, block)
        (arriving,) = jax.linear_transpose(carry, [leaving] * len(successors))(leaving)
        return visits.at[block.successors.ravel()].add(
            jnp.concatenate(arriving), mode="promise_in_bounds", wrap_negative_indices=False
        )

    later = _later(values, successors)
    _, direct = jax.jvp(lambda at: choice_values(at, edges, later), (flows,), tangents[:1])
    solvers = [
        functools.partial(_sweep, turn, successors=successors, forward=turn is forward)
        for turn in (backward, forward)
    ]
    if not len(terminal):
        # The linear solve has its own derivative, which needs none of the factorisation's.
        fixed = lax.stop_gradient((flows, shares))
        solvers = _stationary_solvers(edges, *fixed, successors, values.shape)
    change = lax.custom_linear_solve(
        system,
        jnp.concatenate([tangents[1], average(shares, direct)]),
        solve=lambda _, right: solvers[0](right),
        transpose_solve=lambda _, right: solvers[1](right),
    )
    indirect = expected_later(flows.chances, edges, change, successors)
    options = jax.tree.map(jnp.add, direct, indirect)
    mean = change[len(terminal) :] if len(terminal) else change + change[0]
    return (values, shares), (change, share_changes(shares, options, mean))
