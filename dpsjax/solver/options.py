"""The value and the probability of each choice, in the states that some rows are in."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpsjax.layout.tiles import Tile
from dpsjax.runtime.threads import parallel_map
from dpsjax.solver import kernels
from dpsjax.solver.bellman import choice_values
from dpsjax.solver.choices import Seen
from dpsjax.solver.kernels import Theta
from dpsjax.solver.solver import Solver
from dpsjax.solver.values import Program, Tables, solved


class Options(NamedTuple):
    """On the host, each has a leading axis of histories."""

    values: Float[Any, "choice type slot"]  # in utils, and without the choice's own shock
    expected_maximum: Float[Any, "type slot"]
    probabilities: Float[Any, "choice type slot"]
    type_shares: Float[Any, "type slot"]


def _options(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Options:
    lanes, primitives, choices = kernels.in_lanes(theta, tile), program.primitives, program.choices
    flows, (values, _) = solved(program, lanes, tables, tile)
    by_choice = choice_values(
        choices, primitives.discounted(flows), choices.later(values, tile.successors)
    )
    seen = Seen(tile.observed[0], tile.lane, tile.choice[0], tile.successors)
    options = jax.vmap(seen.pick)(choices.as_array(by_choice))
    own = values[len(tile.terminal.group) :]
    best, scale = seen.pick(primitives.in_utils(flows, own)), primitives.scale_of(flows)
    scale = seen.pick(scale) if jnp.ndim(scale) else scale
    # Probabilities come from the solver's own values, which leave out a huge common constant.
    logs = jax.nn.log_softmax(options, axis=0)
    shares = jnp.exp(jnp.stack(kernels.log_shares(program, lanes, tile)))
    return Options(best + scale * logs, best, jnp.exp(logs), shares)


def _probability_slopes(
    program: Program, theta: Theta, tables: Tables, tile: Tile, direction: Theta
) -> Float[Array, "choice slot"]:
    def mixed(at: Theta) -> Array:
        found = _options(program, at, tables, tile)
        return (found.probabilities * found.type_shares).sum(axis=1)

    return jax.jvp(mixed, (theta,), (direction,))[1]


def options_of(solver: Solver, theta: np.ndarray) -> Options:
    """In each history's first state."""
    return Options(*map(solver.tiling.gather, solver.runner.run(_options, theta)))


def probability_slopes(
    solver: Solver, theta: np.ndarray
) -> Float[np.ndarray, "history choice parameter"]:
    """Of the probabilities that are mixed over types."""

    def along(direction: np.ndarray) -> np.ndarray:
        return solver.tiling.gather(solver.runner.run(_probability_slopes, theta, None, direction))

    return np.stack(parallel_map(along, list(np.eye(len(theta)))), axis=-1)
