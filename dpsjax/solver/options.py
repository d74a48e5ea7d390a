"""The value and the probability of each choice, in the states that some rows are in."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpsjax.layout.tiles import Tile
from dpsjax.runtime.threads import parallel_map
from dpsjax.solver import kernels
from dpsjax.solver.beliefs import Beliefs, ByEntry
from dpsjax.solver.bellman import choice_values
from dpsjax.solver.choices import Seen
from dpsjax.solver.kernels import Theta
from dpsjax.solver.solver import Solver
from dpsjax.solver.values import Program, Tables, solved


class Options(NamedTuple):
    """On the host, each has a leading axis of rows."""

    values: Float[Any, "choice type slot"]  # in utils, and without the choice's own shock
    expected_maximum: Float[Any, "type slot"]
    probabilities: Float[Any, "choice type slot"]


def _options(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Options:
    lanes, primitives, choices = kernels.in_lanes(theta, tile), program.primitives, program.choices
    flows, (values, _) = solved(program, lanes, tables, tile)
    by_choice = choice_values(
        choices, primitives.discounted(flows), choices.later(values, tile.successors)
    )
    seen = Seen(tile.observed[0], tile.lane, tile.choice[0], tile.successors)
    options = jax.vmap(seen.pick)(choices.as_array(by_choice))
    own = values[len(tile.terminal.group) :]
    best, scale = seen.pick(primitives.in_utils(flows, own)), flows.shock_scale
    scale = seen.pick(scale) if jnp.ndim(scale) else scale
    # Probabilities come from the solver's own values, which leave out a huge common constant.
    logs = jax.nn.log_softmax(options, axis=0)
    return Options(best + scale * logs, best, jnp.exp(logs))


def _probability_slopes(
    program: Program, theta: Theta, tables: Tables, tile: Tile, direction: Theta
) -> Float[Array, "choice type slot"]:
    def probabilities(at: Theta) -> Array:
        return _options(program, at, tables, tile).probabilities

    return jax.jvp(probabilities, (theta,), (direction,))[1]


def options_of(solver: Solver, theta: np.ndarray) -> Options:
    """Of each of the solver's rows."""
    found = solver.runner.run(_options, theta)
    return Options(*(solver.tiling.gather(x)[solver.sample.history_of_row] for x in found))


def mixed(beliefs: Beliefs, weights: ByEntry, by_type: np.ndarray) -> np.ndarray:
    """[entry, column, type] to [row, column]."""
    with np.errstate(invalid="ignore"):  # a type with no weight may lack a choice
        terms = np.where(weights[:, None] != 0, by_type * weights[:, None], 0)
    return beliefs.by_row(terms.sum(axis=2))


def probability_slopes(
    solver: Solver, beliefs: Beliefs, theta: np.ndarray, type: int | None = None
) -> Float[np.ndarray, "row choice parameter"]:
    """Of the probabilities that are mixed by the beliefs, whose entries are the solver's rows."""
    weights, probabilities = beliefs.at(theta, type), options_of(solver, theta).probabilities

    def along(direction: np.ndarray) -> np.ndarray:
        slopes = solver.tiling.gather(
            solver.runner.run(_probability_slopes, theta, None, direction)
        )
        found = mixed(beliefs, weights, slopes[solver.sample.history_of_row])
        return found + mixed(beliefs, beliefs.slopes(theta, direction, weights), probabilities)

    return np.stack(parallel_map(along, list(np.eye(len(theta)))), axis=-1)
