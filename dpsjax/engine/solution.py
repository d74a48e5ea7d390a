"""A tile's values: under the best choices, or under given ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from dpsjax.engine.bellman import Solution, Values, rows, solve
from dpsjax.engine.declared import Flows, Inputs
from dpsjax.engine.graph import Edges
from dpsjax.engine.logs import total
from dpsjax.engine.primitives import Primitives
from dpsjax.engine.tiles import Items, Tile

LaneTheta = Float[Array, "parameter lane"]
Tables = Mapping[str, Array]


class Program(NamedTuple):
    """All that is fixed when a kernel compiles."""

    primitives: Primitives
    edges: Edges


def solved(
    program: Program, theta: LaneTheta, tables: Tables, tile: Tile
) -> tuple[Flows, Solution]:
    """If the tile has a policy, the values are those of following it, and there are no shares."""
    primitives = program.primitives
    common, by_type, _ = primitives.split(theta)

    def inputs(items: Items) -> Inputs:
        covariates = [rows(each, items.group) for each in tile.covariates]
        return Inputs(list(items.state), covariates, common, by_type, tables)

    flows = primitives.flows_on_grid(inputs(tile.items))
    terminal = jnp.zeros((0, primitives.type_count, theta.shape[1]))
    if not primitives.stationary:
        terminal = primitives.terminal_on_grid(inputs(tile.terminal))
    if tile.policy is None:
        return flows, solve(program.edges, primitives.discounted(flows), terminal, tile.successors)
    possible = [jnp.isfinite(utility) for utility in flows.utility]
    policy = [chance * open for chance, open in zip(tile.policy, possible, strict=True)]
    policy = [chance / total(policy) for chance in policy]
    rewards = zip(policy, possible, flows.utility, strict=True)
    reward = total([x * jnp.where(open, u, 0) - xlogy(x, x) for x, open, u in rewards])
    return flows, (worth(program, tile, primitives.discounted(flows), policy, reward, terminal), [])


def following(
    flows: Flows, edges: Edges, policy: Sequence[Values], reward: Values
) -> tuple[Flows, Edges]:
    """A model of one choice, which is to follow the policy."""
    chances = [x * chance for x, each in zip(policy, flows.chances, strict=True) for chance in each]
    return Flows((reward,), (tuple(chances),)), (tuple(jax.tree.leaves(edges)),)


def worth(
    program: Program,
    tile: Tile,
    flows: Flows,
    policy: Sequence[Values],
    reward: Values,
    terminal: Values,
) -> Values:
    """The expected sum of rewards under a policy, discounted as the flows' chances are."""
    single, edges = following(flows, program.edges, policy, reward)
    return solve(edges, single, terminal, tile.successors)[0]
