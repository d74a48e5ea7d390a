"""The likelihood of one tile as a pure function, and its derivatives.

Each lane has its own copy of the parameters. One reverse pass then gives every lane's score, whose
outer product is an estimate of curvature that costs the optimiser nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpsjax.layout.tiles import Tile
from dpsjax.model.functions import Inputs
from dpsjax.runtime.logs import logsumexp, total
from dpsjax.solver.bellman import choice_values
from dpsjax.solver.choices import BySeen, Seen, rows
from dpsjax.solver.values import LaneTheta, Program, Tables, solved

Theta = Float[Array, " parameter"]
BySlot = Float[Array, " slot"]

# The log probability of an unavailable choice: minus infinity for every type would mix to NaN.
IMPOSSIBLE = -1e100


def in_lanes(theta: Theta, tile: Tile) -> LaneTheta:
    return jnp.broadcast_to(theta[:, None], (len(theta), tile.covariates.shape[-1]))


def _log_choices(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> BySeen:
    """The log probability of each observation's choice, with any move that is scored."""
    flows, (values, _) = solved(program, theta, tables, tile)
    successors = tile.successors.reshape(len(tile.successors), -1)
    seen, choices = Seen(tile.observed, tile.lane, tile.choice, successors), program.choices
    utility, transitions = program.primitives.discounted(flows)[:2]
    option, value = choices.options_seen(utility, transitions, values, seen)
    if tile.policy is None and not program.primitives.stationary:  # the solver has it already
        value = seen.pick(values, tile.observed + len(tile.terminal.group))
    found = option - value
    if tile.following is not None:
        chance = choices.move_seen(flows.transitions, tile.following, seen)
        found += _log(jnp.where(tile.following >= 0, chance, 1))
    return jnp.where(tile.choice >= 0, found, 0)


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
    found, choice = jnp.zeros(shape), jnp.broadcast_to(tile.choice, shape).ravel()
    for values, by_choice in zip(tile.outcomes, distributions, strict=True):
        for codes, given in by_choice.items():
            distribution, made = of_choices_made(codes, given, choice)
            seen = made & jnp.broadcast_to(~jnp.isnan(values), shape).ravel()
            # Harmless values elsewhere, since the branch not taken still reaches the gradient.
            value, safe = jax.tree.map(
                lambda x, seen=seen: jnp.where(seen, x, 1),
                (jnp.broadcast_to(values, shape).ravel(), distribution),
            )
            found += jnp.where(seen, safe.log_density(value), 0).reshape(shape)
    return found


def of_choices_made(codes: tuple[int, ...], distribution: Any, choice: Any) -> tuple[Any, Any]:
    """Each row's own distribution, from one that these choices share; and the rows that have it."""
    if jax.tree.leaves(distribution)[0].ndim == 1:
        return distribution, choice == codes[0]
    position = np.full(max(codes) + 2, -1)
    position[list(codes)] = range(len(codes))
    own = jnp.asarray(position)[jnp.clip(choice, -1, len(position) - 1)]
    return jax.tree.map(lambda x: x[jnp.arange(len(own)), own], distribution), own >= 0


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
    chosen = _log_choices(program, theta, tables, tile)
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


def choice_and_transition_probabilities(
    program: Program, theta: Theta, tables: Tables, tile: Tile
) -> tuple[Any, Any]:
    """At every item, in the form that `on_host` of the program's choices takes."""
    flows, (_, shares) = solved(program, in_lanes(theta, tile), tables, tile)
    return shares, flows.transitions


def best_response(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Array:
    """The policy of those who expect to follow the tile's from the next period on."""
    flows, (values, _) = solved(program, in_lanes(theta, tile), tables, tile)
    choices, discounted = program.choices, program.primitives.discounted(flows)
    options = choice_values(choices, discounted, choices.later(values, tile.successors))
    return choices.as_array(choices.probabilities(choices.softmax(options)[1]))
