"""The expected sum of any reward along people's paths, with its exact derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dpsjax.layout.tiles import Tile
from dpsjax.model.primitives import Primitives
from dpsjax.solver import kernels
from dpsjax.solver.occupancy import starting_mass
from dpsjax.solver.values import Program, Tables, on_grid, policy_value, solved


def _mean_sum(
    rewards: Primitives,
    program: Program,
    theta: Array,
    tables: Tables,
    tile: Tile,
    weights: Array,
    given: tuple[Tables, Array],
) -> Array:
    """`rewards` are the primitives of a model whose utility and terminal value are the reward's."""
    own_tables, discount = given
    lanes, choices = kernels.in_lanes(theta, tile), program.choices
    flows, (values, shares) = solved(program, lanes, tables, tile)
    paid, at_the_end = on_grid(rewards, lanes, {**tables, **own_tables}, tile)
    policy, ends = choices.probabilities(shares), len(tile.terminal.group)
    # A choice that is unavailable pays nothing, even if its reward is minus infinity.
    earned = jax.tree.map(
        lambda x, own, u: x * jnp.where(u == -jnp.inf, 0, own), policy, paid.utility, flows.utility
    )
    reward = choices.total(earned)
    transitions = jax.tree.map(lambda chance: discount * chance, flows.transitions)
    terminal = jnp.broadcast_to(at_the_end, values[:ends].shape)
    sums = policy_value(choices, tile, transitions, policy, reward, terminal)[ends:]
    if program.primitives.stationary:
        sums += sums[0] / (1 - discount)
    return jnp.sum(starting_mass(program, lanes, tile, weights) * sums)


@functools.lru_cache(16)
def by_parameters(rewards: Primitives) -> Callable[..., Any]:
    """A kernel for the sum and its gradient. It is cached so that it compiles once."""

    def kernel(program: Program, *rest: Any) -> tuple[Array, Array]:
        return jax.value_and_grad(_mean_sum, 2)(rewards, program, *rest)

    return kernel


@functools.lru_cache(16)
def by_table(rewards: Primitives, name: str) -> Callable[..., Any]:
    def kernel(program: Program, theta: Array, tables: Tables, *rest: Any) -> tuple[Array, Array]:
        def under(table: Array) -> Array:
            return _mean_sum(rewards, program, theta, {**tables, name: table}, *rest)

        return jax.value_and_grad(under)(tables[name])

    return kernel
