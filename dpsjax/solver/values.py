"""A tile's values: under the best choices, or under given ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from dpsjax.layout.graph import Edges
from dpsjax.layout.tiles import Items, Tile
from dpsjax.model.functions import Flows, Inputs
from dpsjax.model.primitives import Primitives
from dpsjax.solver.bellman import Solved, solve
from dpsjax.solver.choices import ByChoice, Choices, Stacked, Unrolled, Values, rows

LaneTheta = Float[Array, "parameter lane"]
Tables = Mapping[str, Array]


class Program(NamedTuple):
    """All that is fixed when a kernel compiles."""

    primitives: Primitives
    edges: Edges

    @property
    def choices(self) -> Choices:
        return (Stacked if self.primitives.shape.stacked else Unrolled)(self.edges)


def on_grid(
    primitives: Primitives, theta: LaneTheta, tables: Tables, tile: Tile
) -> tuple[Flows, Values]:
    """The flows at a tile's items, and the values of its terminal ones."""
    common, by_type, _ = primitives.split(theta)

    def inputs(items: Items) -> Inputs:
        covariates = [rows(each, items.group) for each in tile.covariates]
        return Inputs(list(items.state), covariates, common, by_type, tables)

    flows = primitives.flows_on_grid(inputs(tile.items))
    if primitives.stationary:
        return flows, jnp.zeros((0, primitives.type_count, theta.shape[1]))
    return flows, primitives.terminal_on_grid(inputs(tile.terminal))


def solved(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> tuple[Flows, Solved]:
    """If the tile has a policy, the values are those of following it, and there are no shares."""
    choices = program.choices
    flows, terminal = on_grid(program.primitives, theta, tables, tile)
    discounted = program.primitives.discounted(flows)
    if tile.policy is None:
        return flows, solve(choices, discounted, terminal, tile.successors)
    policy = jax.tree.map(
        lambda x, u: x * jnp.isfinite(u), choices.from_array(tile.policy), flows.utility
    )
    whole = choices.for_each(choices.total(policy))
    policy = jax.tree.map(lambda x: x / whole, policy)
    rewards = jax.tree.map(
        lambda x, u: x * jnp.where(jnp.isfinite(u), u, 0) - xlogy(x, x), policy, flows.utility
    )
    reward = choices.total(rewards)
    return flows, (
        policy_value(choices, tile, discounted.transitions, policy, reward, terminal),
        [],
    )


def policy_value(
    choices: Choices,
    tile: Tile,
    transitions: Any,
    policy: ByChoice,
    reward: Values,
    terminal: Values,
) -> Values:
    """The expected sum of rewards under a policy, discounted as the transitions are."""
    single, merged = choices.under_policy(policy, transitions)
    return solve(single, Flows(single.only(reward), merged), terminal, tile.successors)[0]
