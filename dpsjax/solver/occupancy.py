"""Where people will be and what they will choose, exactly, by forward recursion."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsjax.layout.tiles import Tile
from dpsjax.runtime.threads import parallel_map
from dpsjax.solver import kernels
from dpsjax.solver.choices import Values
from dpsjax.solver.kernels import BySlot, Program, Tables, Theta
from dpsjax.solver.solver import Solver
from dpsjax.solver.values import policy_value, solved
from evaluation import columns
from evaluation.errors import InputError

FINAL = -1  # in place of a choice, for the state in which people end


def starting_mass(program: Program, theta: Array, tile: Tile, weights: BySlot) -> Values:
    """Weights that have no axis of types are split by the types' shares."""
    if weights.ndim == 1:
        shares = jnp.exp(jnp.stack(kernels.log_shares(program, theta, tile), axis=1))
        weights = shares * weights[:, None]
    empty = jnp.zeros((len(tile.items.group), weights.shape[1], tile.covariates.shape[-1]))
    return empty.at[tile.observed[0], :, tile.lane].add(weights)


def masses(
    program: Program, theta: Theta, tables: Tables, tile: Tile, weights: BySlot, periods: Array
) -> Array:
    """Of each item's choices (by period, with no horizon) and of final items; then welfare."""
    lanes = kernels.in_lanes(theta, tile)
    flows, (values, shares) = solved(program, lanes, tables, tile)
    choices = program.choices
    chosen, start = choices.probabilities(shares), starting_mass(program, lanes, tile, weights)
    ends = len(tile.terminal.group)
    if program.primitives.stationary:
        single, transitions = choices.under_policy(chosen, flows.transitions)
        times = single.matrix(transitions, tile.successors[:, 0], start.shape)[2]
        moving = jax.linear_transpose(times, start)
        final, visits = jax.lax.scan(lambda mass, _: (moving(mass)[0], mass), start, periods)
    else:
        # Visits are the derivative of a reward's expected sum: the solver's transpose gives them.
        def total(reward: Values, terminal: Values) -> Array:
            sums = policy_value(choices, tile, flows.transitions, chosen, reward, terminal)
            return jnp.sum(start * sums[ends:])

        visits, final = jax.grad(total, (0, 1))(
            jnp.zeros_like(start), jnp.zeros_like(values[:ends])
        )
    by_choice = jnp.sum(
        visits[..., None, :, :] * choices.as_array(chosen).swapaxes(0, 1), axis=(-2, -1)
    )
    welfare = jnp.sum(start * program.primitives.in_utils(flows, values[ends:]))
    return jnp.concatenate([by_choice.ravel(), final.sum(axis=(1, 2)), welfare[None]])


def mass_slopes(
    program: Program,
    theta: Theta,
    tables: Tables,
    tile: Tile,
    weights: BySlot,
    periods: Array,
    direction: Theta,
) -> Array:
    def function(at: Theta) -> Array:
        return masses(program, at, tables, tile, weights, periods)

    return jax.jvp(function, (theta,), (direction,))[1]


class Occupancy:
    """`cells` has a row for each period, state and choice. Masses are shares of all the people.

    `weights` are by history, or by history and type.
    """

    def __init__(self, solver: Solver, weights: np.ndarray, periods: int | None) -> None:
        model, tiles = solver.model, solver.tiling.tiles
        if model.stationary != (periods is not None) or (periods is not None and periods < 1):
            raise InputError(
                "Give a positive number of `periods` if, and only if, there is no horizon."
            )
        placed = solver.placed(weights / weights.sum())
        self._solver, self._given = solver, (placed, np.arange(periods or 0))
        now, final = tiles.items.state, tiles.terminal.state  # [tile, variable, item]
        if periods:
            clock = np.arange(periods + 1).repeat(now.shape[2])
            timed = np.concatenate([np.tile(clock, (len(now), 1, 1)), np.tile(now, periods + 1)], 1)
            now, final = np.split(timed, [periods * now.shape[2]], axis=2)
        choices = len(model.choices)
        states = np.concatenate([now.repeat(choices, axis=2), final], axis=2)
        choice = np.r_[np.tile(np.arange(choices), now.shape[2]), np.full(final.shape[2], FINAL)]
        keys = [*(each.ravel() for each in states.swapaxes(0, 1)), np.tile(choice, len(now))]
        self._cell, example = columns.distinct_rows(keys, len(keys[0]))
        *variables, self.choice = (each[example] for each in keys)
        self.cells = pd.DataFrame(dict(zip([model.period, *model.states], variables, strict=True)))

    def named_cells(self) -> pd.DataFrame:
        """`cells` with each one's `choice` by name, which is "final" where people end."""
        names = np.array([*self._solver.model.choices, "final"], dtype=object)
        return self.cells.assign(choice=names[self.choice])

    def at(self, theta: np.ndarray) -> np.ndarray:
        """The cells' masses, and then the mean welfare."""
        return self._collected(self._solver.runner.run(masses, theta, *self._given))

    def of_others(self, theta: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """As `at`, from other shares, or changes of shares, in the same first states."""
        given = self._solver.placed(shares), self._given[1]
        return self._collected(self._solver.runner.run(masses, theta, *given))

    def slopes(
        self, theta: np.ndarray, directions: np.ndarray, summary: Callable[[np.ndarray], Any]
    ) -> np.ndarray:
        """[summary, direction], for a summary of the slopes of what `at` gives."""

        def along(direction: np.ndarray) -> np.ndarray:
            if not direction.any():
                return summary(np.zeros(len(self.cells) + 1))
            return summary(
                self._collected(
                    self._solver.runner.run(mass_slopes, theta, *self._given, direction)
                )
            )

        return np.column_stack(parallel_map(along, list(directions)))

    def _collected(self, by_tile: np.ndarray) -> np.ndarray:
        return np.append(np.bincount(self._cell, by_tile[:, :-1].ravel()), by_tile[:, -1].sum())
