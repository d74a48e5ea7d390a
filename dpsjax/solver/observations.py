"""The log probability of what was seen in a state: a choice, its outcomes, and where it led."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.layout.tiles import Tile
from dpsjax.model.distributions import log_chance
from dpsjax.model.functions import Flows, Inputs
from dpsjax.solver.choices import BySeen, Seen, Values, rows
from dpsjax.solver.values import LaneTheta, Program, Tables, solved

# The log probability of an unavailable choice: minus infinity for every type would mix to NaN.
IMPOSSIBLE = -1e100


class Observer(NamedTuple):
    """A solved tile. Its methods take items and choices [step, slot], and each slot's lane."""

    program: Program
    theta: LaneTheta
    tables: Tables
    tile: Tile
    flows: Flows
    values: Values

    @classmethod
    def of(cls, program: Program, theta: LaneTheta, tables: Tables, tile: Tile) -> "Observer":
        flows, (values, _) = solved(program, theta, tables, tile)
        return cls(program, theta, tables, tile, flows, values)

    def seen(self, item: Array, lane: Array, choice: Array) -> Seen:
        return Seen(item, lane, choice, self.tile.successors.reshape(len(self.tile.successors), -1))

    def log_probability(self, seen: Seen, outcomes: Any, following: Any = None) -> BySeen:
        """It is 0 where there is no choice."""
        program, tile = self.program, self.tile
        utility, transitions = program.primitives.discounted(self.flows)[:2]
        option, value = program.choices.options_seen(utility, transitions, self.values, seen)
        if tile.policy is None and not program.primitives.stationary:  # the solver has it already
            value = seen.pick(self.values, seen.item + len(tile.terminal.group))
        found = option - value
        if following is not None:
            found += log_chance(self.chance_of_move(seen, following))
        found = jnp.where(seen.choice >= 0, found, 0)
        if outcomes is not None:
            found += self._log_outcomes(seen, outcomes)
        return jnp.where(found < IMPOSSIBLE, IMPOSSIBLE, found)

    def chance_of_move(self, seen: Seen, following: Array) -> BySeen:
        """It is 1 where no item follows."""
        chance = self.program.choices.move_seen(self.flows.transitions, following, seen)
        return jnp.where(following >= 0, chance, 1)

    def chance_of_start(self, seen: Seen) -> BySeen:
        """That hidden states begin as they are in these items."""
        chances = self.program.primitives.starts_in_rows(self._inputs(seen))
        return chances.reshape(-1, *seen.item.shape)

    def _inputs(self, seen: Seen) -> Inputs:
        """With one axis, of types by steps by slots."""
        primitives, tile = self.program.primitives, self.tile
        common, by_type, _ = primitives.split(rows(self.theta.T, seen.lane).T)
        group = rows(tile.items.group, seen.item)
        inputs = Inputs(
            [rows(each, seen.item) for each in tile.items.state],
            [each[group, seen.lane] for each in tile.covariates],
            common,
            {name: each[:, None] for name, each in by_type.items()},
            None,
        )
        shape = (primitives.type_count, *seen.item.shape)
        flat = jax.tree.map(lambda each: jnp.broadcast_to(each, shape).ravel(), inputs)
        return flat._replace(tables=self.tables)

    def _log_outcomes(self, seen: Seen, outcomes: Array) -> BySeen:
        """Their distributions are needed only where they were seen, so not on the grid of items."""
        shape = (self.program.primitives.type_count, *seen.item.shape)
        distributions = self.program.primitives.outcomes_in_rows(self._inputs(seen))
        found, choice = jnp.zeros(shape), jnp.broadcast_to(seen.choice, shape).ravel()
        for values, by_choice in zip(outcomes, distributions, strict=True):
            for codes, given in by_choice.items():
                distribution, made = of_choices_made(codes, given, choice)
                shown = made & jnp.broadcast_to(~jnp.isnan(values), shape).ravel()
                # Harmless values elsewhere, since the branch not taken still reaches the gradient.
                value, safe = jax.tree.map(
                    lambda x, shown=shown: jnp.where(shown, x, 1),
                    (jnp.broadcast_to(values, shape).ravel(), distribution),
                )
                found += jnp.where(shown, safe.log_density(value), 0).reshape(shape)
        return found


def of_choices_made(codes: tuple[int, ...], distribution: Any, choice: Any) -> tuple[Any, Any]:
    """Each row's own distribution, from one that these choices share; and the rows that have it."""
    if jax.tree.leaves(distribution)[0].ndim == 1:
        return distribution, choice == codes[0]
    position = np.full(max(codes) + 2, -1)
    position[list(codes)] = range(len(codes))
    own = jnp.asarray(position)[jnp.clip(choice, -1, len(position) - 1)]
    return jax.tree.map(lambda x: x[jnp.arange(len(own)), own], distribution), own >= 0
