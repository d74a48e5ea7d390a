"""The likelihood of one tile as a pure function, and its derivatives.

Each lane has its own copy of the parameters. One reverse pass then gives every lane's score, whose
outer product is an estimate of curvature that costs the optimiser nothing.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dpsjax.engine.bellman import Solution, Values, choice_values, rows, solve
from dpsjax.engine.declared import Flows, Inputs
from dpsjax.engine.graph import Edges
from dpsjax.engine.logs import logsumexp, total
from dpsjax.engine.primitives import Primitives
from dpsjax.engine.tiles import Items, Tile

Theta = Float[Array, " parameter"]
LaneTheta = Float[Array, "parameter lane"]
BySlot = Float[Array, " slot"]
Tables = Mapping[str, Array]

# The log probability of an unavailable choice: minus infinity for every type would mix to NaN.
IMPOSSIBLE = -1e100


class Program(NamedTuple):
    """All that is fixed when a kernel compiles."""

    primitives: Primitives
    edges: Edges


def _in_lanes(theta: Theta, tile: Tile) -> LaneTheta:
    return jnp.broadcast_to(theta[:, None], (len(theta), tile.covariates.shape[-1]))


def _solved(
    program: Program, theta: LaneTheta, tables: Tables, tile: Tile
) -> tuple[Flows, Solution]:
    primitives = program.primitives
    common, by_type, _ = primitives.split(theta)

    def inputs(items: Items) -> Inputs:
        covariates = [rows(each, items.group) for each in tile.covariates]
        return Inputs(list(items.state), covariates, common, by_type, tables)

    flows = primitives.flows_on_grid(inputs(tile.items))
    terminal = primitives.terminal_on_grid(inputs(tile.terminal))
    return flows, solve(program.edges, _discounted(program, flows), terminal, tile.successors)


def _discounted(program: Program, flows: Flows) -> Flows:
    discount = program.primitives.discount
    return flows._replace(chances=jax.tree.map(lambda chance: discount * chance, flows.chances))


def _log_choices(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> list[Array]:
    """For each choice, its log probability at each observation: [type, step, slot]."""
    flows, (values, _) = _solved(program, theta, tables, tile)

    def pick(array: Values, item: Array = tile.observed) -> Array:
        _, types, lanes = array.shape
        type_ = jnp.arange(types, dtype=item.dtype)[:, None, None]
        at = (item * types + type_) * lanes + (tile.lane if lanes > 1 else 0)
        return rows(array.ravel(), at.ravel()).reshape(at.shape)

    later = [pick(values, rows(edge.ravel(), tile.observed)) for edge in tile.successors]
    options = choice_values(jax.tree.map(pick, _discounted(program, flows)), program.edges, later)
    value = pick(values, tile.observed + len(tile.terminal.group))
    return [option - value for option in options]


def _log_shares(program: Program, theta: LaneTheta, tile: Tile) -> list[BySlot]:
    indexes = [jnp.zeros(tile.lane.shape)]
    if len(tile.share_terms):
        by_slot = rows(program.primitives.split(theta)[2].T, tile.lane).T
        for of_type in jnp.split(by_slot, program.primitives.type_count - 1):
            indexes.append(total(list(of_type * tile.share_terms)))
    whole = logsumexp(indexes)
    return [index - whole for index in indexes]


def _log_joint(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> list[BySlot]:
    """For each type, the log probability of being of it and making a history's choices."""
    chosen = jnp.zeros(())
    for code, log_choice in enumerate(_log_choices(program, theta, tables, tile)):
        chosen = jnp.where(tile.choice == code, log_choice, chosen)
    chosen = jnp.where(chosen < IMPOSSIBLE, IMPOSSIBLE, chosen)
    shares = _log_shares(program, theta, tile)
    return [share + steps.sum(axis=0) for share, steps in zip(shares, chosen, strict=True)]


def log_joint(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Array:
    return jnp.stack(_log_joint(program, _in_lanes(theta, tile), tables, tile))


def logliks(program: Program, theta: Theta, tables: Tables, tile: Tile) -> BySlot:
    return logsumexp(_log_joint(program, _in_lanes(theta, tile), tables, tile))


def weighted_sum(logliks: BySlot, weights: BySlot) -> Array:
    """An impossible history makes it minus infinity, unless it has no weight."""
    return jnp.where(weights != 0, jnp.where(logliks <= IMPOSSIBLE, -jnp.inf, logliks), 0) @ weights


def logliks_and_lane_scores(
    program: Program, theta: Theta, tables: Tables, tile: Tile, weights: BySlot
) -> tuple[BySlot, Float[Array, ""], LaneTheta]:
    """Each history's log-likelihood, their weighted sum, and each lane's part of its gradient."""
    values, pull_back = jax.vjp(
        lambda lanes: logsumexp(_log_joint(program, lanes, tables, tile)), _in_lanes(theta, tile)
    )
    return values, weighted_sum(values, weights), pull_back(weights)[0]


def scores_and_curvature(
    program: Program, theta: Theta, tables: Tables, tile: Tile, weights: BySlot, direction: Theta
) -> tuple[BySlot, LaneTheta]:
    """Along one direction: each history's score, and the change in each lane's score."""

    def function(at: Theta) -> Any:
        return logliks_and_lane_scores(program, at, tables, tile, weights)

    scores, _, changes = jax.jvp(function, (theta,), (direction,))[1]
    return scores, changes


def scores(program: Program, theta: Theta, tables: Tables, tile: Tile, direction: Theta) -> BySlot:
    """Each history's score along one direction."""
    return jax.jvp(lambda at: logliks(program, at, tables, tile), (theta,), (direction,))[1]


def behaviour(program: Program, theta: Theta, tables: Tables, tile: Tile) -> tuple[Any, Any]:
    """At every item: the probability of each choice but the first, and of each branch."""
    flows, (_, shares) = _solved(program, _in_lanes(theta, tile), tables, tile)
    return shares, flows.chances
