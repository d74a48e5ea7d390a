"""The likelihood of one tile as a pure function, and its derivatives.

Each lane has its own copy of the parameters. One reverse pass then gives every lane's score, whose
outer product is an estimate of curvature that costs the optimiser nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dpsjax.engine.bellman import Values, choice_values, rows
from dpsjax.engine.declared import Inputs
from dpsjax.engine.logs import logsumexp, probabilities, softmax, total
from dpsjax.engine.solution import LaneTheta, Program, Tables, solved
from dpsjax.engine.tiles import Tile

Theta = Float[Array, " parameter"]
BySlot = Float[Array, " slot"]
BySeen = Float[Array, "type step slot"]

# The log probability of an unavailable choice: minus infinity for every type would mix to NaN.
IMPOSSIBLE = -1e100


def in_lanes(theta: Theta, tile: Tile) -> LaneTheta:
    return jnp.broadcast_to(theta[:, None], (len(theta), tile.covariates.shape[-1]))


def _log_choices(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> list[BySeen]:
    """For each choice, its log probability at each observation, with any move that is scored."""
    flows, (values, _) = solved(program, theta, tables, tile)

    def pick(array: Values, item: Array = tile.observed) -> Array:
        _, types, lanes = array.shape
        type_ = jnp.arange(types, dtype=item.dtype)[:, None, None]
        at = (item * types + type_) * lanes + (tile.lane if lanes > 1 else 0)
        return rows(array.ravel(), at.ravel()).reshape(at.shape)

    successors = [rows(edge.ravel(), tile.observed) for edge in tile.successors]
    seen = jax.tree.map(pick, program.primitives.discounted(flows))
    options = choice_values(seen, program.edges, [pick(values, each) for each in successors])
    if tile.policy is None and not program.primitives.stationary:
        value = pick(values, tile.observed + len(tile.terminal.group))
    else:
        value = logsumexp(options)
    found = [option - value for option in options]
    if tile.following is not None:
        for code, (chances, edges) in enumerate(zip(flows.chances, program.edges, strict=True)):
            leads = zip(map(pick, chances), edges, strict=True)
            chance = total([x * (successors[edge] == tile.following) for x, edge in leads])
            found[code] += _log(jnp.where((tile.following >= 0) & (tile.choice == code), chance, 1))
    return found


def _log(chance: Array) -> Array:
    """With a derivative of zero where a move is impossible, as it may be for only some types."""
    return jnp.where(chance > 0, jnp.log(jnp.where(chance > 0, chance, 1)), -jnp.inf)


def _log_outcomes(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> BySeen:
    """Their distributions are needed only where they were seen, so not on the grid of items."""
    shape = (program.primitives.type_count, *tile.observed.shape)
    common, by_type, _ = program.primitives.split(rows(theta.T, tile.lane).T)
    group = rows(tile.items.group, tile.observed)
    inputs = Inputs(
        [rows(each, tile.observed) for each in tile.items.state],
        [each[group, tile.lane] for each in tile.covariates],
        common,
        {name: each[:, None] for name, each in by_type.items()},
        None,
    )
    flat = jax.tree.map(lambda each: jnp.broadcast_to(each, shape).ravel(), inputs)
    distributions = program.primitives.outcomes_in_rows(flat._replace(tables=tables))
    found = jnp.zeros(shape)
    for values, by_choice in zip(tile.outcomes, distributions, strict=True):
        for code, distribution in by_choice.items():
            seen = jnp.broadcast_to((tile.choice == code) & ~jnp.isnan(values), shape).ravel()
            # Harmless values elsewhere, since the branch not taken still reaches the gradient.
            value, safe = jax.tree.map(
                lambda x, seen=seen: jnp.where(seen, x, 1),
                (jnp.broadcast_to(values, shape).ravel(), distribution),
            )
            found += jnp.where(seen, safe.log_density(value), 0).reshape(shape)
    return found


def log_shares(program: Program, theta: LaneTheta, tile: Tile) -> list[BySlot]:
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
    if tile.outcomes is not None:
        chosen += _log_outcomes(program, theta, tables, tile)
    chosen = jnp.where(chosen < IMPOSSIBLE, IMPOSSIBLE, chosen)
    shares = log_shares(program, theta, tile)
    return [share + steps.sum(axis=0) for share, steps in zip(shares, chosen, strict=True)]


def log_joint(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Array:
    return jnp.stack(_log_joint(program, in_lanes(theta, tile), tables, tile))


def logliks(program: Program, theta: Theta, tables: Tables, tile: Tile) -> BySlot:
    return logsumexp(_log_joint(program, in_lanes(theta, tile), tables, tile))


def weighted_sum(logliks: BySlot, weights: BySlot) -> Array:
    """An impossible history makes it minus infinity, unless it has no weight."""
    return jnp.where(weights != 0, jnp.where(logliks <= IMPOSSIBLE, -jnp.inf, logliks), 0) @ weights


def logliks_and_lane_scores(
    program: Program, theta: Theta, tables: Tables, tile: Tile, weights: BySlot
) -> tuple[BySlot, Float[Array, ""], LaneTheta]:
    """Each history's log-likelihood, their weighted sum, and each lane's part of its gradient."""
    values, pull_back = jax.vjp(
        lambda lanes: logsumexp(_log_joint(program, lanes, tables, tile)), in_lanes(theta, tile)
    )
    return values, weighted_sum(values, weights), pull_back(weights)[0]


def lane_scores_together(program: Program, tile: Tile, calls: list[tuple]) -> tuple[Array, Array]:
    """The last two of those, for several calls that each bring what `one` takes."""

    def one(theta: Theta, tables: Tables, covariates: Array, weights: BySlot) -> Any:
        own = tile._replace(covariates=covariates)
        return logliks_and_lane_scores(program, theta, tables, own, weights)[1:]

    return jax.vmap(one)(*jax.tree.map(lambda *each: jnp.stack(each), *calls))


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
    flows, (_, shares) = solved(program, in_lanes(theta, tile), tables, tile)
    return shares, flows.chances


def best_response(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Array:
    """The policy of those who expect to follow the tile's from the next period on."""
    flows, (values, _) = solved(program, in_lanes(theta, tile), tables, tile)
    later = [rows(values, edge.ravel()) for edge in tile.successors]
    options = choice_values(program.primitives.discounted(flows), program.edges, later)
    return jnp.stack(probabilities(softmax(options)[1]))
