"""The likelihood of one tile as a pure function, and its derivatives.

Each lane has its own copy of the parameters. One reverse pass then gives every lane's score, whose
outer product is an estimate of curvature that costs the optimiser nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dpsjax.layout.tiles import Tile
from dpsjax.layout.trellis_tiles import Lookups, TileTrellis
from dpsjax.runtime.logs import logsumexp, total
from dpsjax.solver.bellman import choice_values
from dpsjax.solver.choices import BySeen, Seen, rows
from dpsjax.solver.filter import Filtered, forward
from dpsjax.solver.observations import IMPOSSIBLE, Observer
from dpsjax.solver.values import LaneTheta, Program, Tables, solved

Theta = Float[Array, " parameter"]
BySlot = Float[Array, " slot"]


def in_lanes(theta: Theta, tile: Tile) -> LaneTheta:
    return jnp.broadcast_to(theta[:, None], (len(theta), tile.covariates.shape[-1]))


def log_shares(program: Program, theta: LaneTheta, tile: Tile) -> list[BySlot]:
    indexes = [jnp.zeros(tile.lane.shape)]
    if len(tile.share_terms):
        by_slot = rows(program.primitives.split(theta)[2].T, tile.lane).T
        for of_type in jnp.split(by_slot, program.primitives.type_count - 1):
            indexes.append(total(list(of_type * tile.share_terms)))
    whole = logsumexp(indexes)
    return [index - whole for index in indexes]


def filtered(observer: Observer, trellis: TileTrellis, tilt: Any = 0) -> Filtered:
    """`tilt` is added to each arc's log probability, so that one can differentiate by that."""

    def seen(of: Lookups) -> Seen:
        return observer.seen(of.item[None], of.lane, of.choice[None])

    def by_entry(found: BySeen) -> Array:
        types = observer.program.primitives.type_count
        return jnp.broadcast_to(found, (types, 1, found.shape[-1]))[:, 0].T

    options, moves = trellis.options, trellis.moves
    outcomes = None if options.detail is None else options.detail[:, None]
    logs = by_entry(observer.log_probability(seen(options), outcomes))
    chances = [by_entry(observer.chance_of_move(seen(moves), moves.detail[None]))]
    if trellis.starts:
        chances.append(by_entry(observer.chance_of_start(seen(trellis.starts))))
    return forward(trellis, rows(logs, trellis.option) + tilt, jnp.concatenate(chances))


def log_steps(observer: Observer) -> tuple[BySeen, BySeen, Filtered | None]:
    """The log probabilities of what was seen in known states, and of the stretch that follows."""
    tile, trellis = observer.tile, observer.tile.trellis
    none: Any = 0
    known = none
    if not (trellis and trellis.starts):  # with hidden states, none is known
        seen = observer.seen(tile.observed, tile.lane, tile.choice)
        known = observer.log_probability(seen, tile.outcomes, tile.following)
    if not trellis:
        return known, none, None
    cells = filtered(observer, trellis)
    return known, jnp.moveaxis(rows(cells.log_at(trellis.last_cells), trellis.end), -1, 0), cells


def _log_joint(program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> list[BySlot]:
    """For each type, the log probability of being of it and of all that a history shows.

    That is given the state in which someone is first seen, since samples are often drawn by it:
    a payroll has only those who have not yet quit.
    """
    known, stretches, cells = log_steps(Observer.of(program, theta, tables, tile))
    shares = log_shares(program, theta, tile)
    if cells and tile.trellis and tile.trellis.entry is not None:
        entering = rows(cells.log_at(tile.trellis.last_cells), tile.trellis.entry).T
        anyone = logsumexp([x + y for x, y in zip(shares, entering, strict=True)])
        shares = [share - jnp.where(anyone <= IMPOSSIBLE, 0, anyone) for share in shares]
    by_type = zip(shares, known + stretches, strict=True)
    return [share + steps.sum(axis=0) for share, steps in by_type]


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
