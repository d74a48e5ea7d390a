"""What a schedule buys and costs over the children's remaining years, with exact derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from dpsjax.engine import kernels
from dpsjax.engine.bellman import rows
from dpsjax.engine.logs import probabilities
from dpsjax.engine.occupancy import starting_mass
from dpsjax.engine.solution import Program, Tables, solved, worth
from dpsjax.engine.tiles import Tile
from dpsjax.schooling.fit import SCHOOL, SchoolingFit

# For the mean child: years enrolled, grades at the end, and discounted spending.
ENROLMENT, GRADES, COST = EVERY_TOTAL = range(3)


def _total(
    program: Program, theta: Array, tables: Tables, tile: Tile, weights: Array, given: tuple
) -> Array:
    """`which` is traced, so that the three share one compiled kernel, and a small one."""
    first_age, which = given
    lanes = kernels.in_lanes(theta, tile)
    flows, (values, shares) = solved(program, lanes, tables, tile)
    chosen, start = probabilities(shares), starting_mass(program, lanes, tile, weights)
    (age, grade), ends = tile.items.state, len(tile.terminal.group)
    male = rows(tile.covariates[0], tile.items.group)[:, None]  # the model's first covariate
    for_girl, for_boy = tables["grant"][:, age - first_age, grade][..., None, None]
    in_school = (which == ENROLMENT) + (which == COST) * jnp.where(male, for_boy, for_girl)
    at_the_end = (which == GRADES) * tile.terminal.state[1][:, None, None]
    discount = jnp.where(which == COST, program.primitives.discount, 1)
    flows = flows._replace(chances=jax.tree.map(lambda chance: discount * chance, flows.chances))
    rewards = chosen[SCHOOL] * in_school, jnp.zeros_like(values[:ends]) + at_the_end
    return jnp.sum(start * worth(program, tile, flows, chosen, *rewards)[ends:])


def _by_grant(program: Program, theta: Array, tables: Tables, *rest: Any) -> tuple:
    def under(grant: Array) -> Array:
        return _total(program, theta, {**tables, "grant": grant}, *rest)

    return jax.value_and_grad(under)(tables["grant"])


def _by_parameter(program: Program, *rest: Any) -> Array:
    return jax.grad(_total, 1)(program, *rest)


class Lifetime:
    """Every child is entitled to the schedule from now on."""

    def __init__(self, fit: SchoolingFit, frame: pd.DataFrame | None) -> None:
        frame, likelihood = fit.rows(fit.untreated_if_unsaid(frame))
        weights = likelihood.sample.per_history(fit.row_weights(frame))
        placed = likelihood.weighted(weights / weights.sum()).placed
        self._placed, self._first_age = placed, fit.schooling.settings.first_age
        self._likelihood = likelihood.with_tables({"entitled": np.ones(2)})

    def total(self, which: int, theta: np.ndarray, grant: np.ndarray) -> tuple[float, np.ndarray]:
        """With its derivative by the grant: [male, age, grades completed]."""
        return self._sum(_by_grant, which, theta, grant)

    def totals(self, theta: np.ndarray, grant: np.ndarray) -> np.ndarray:
        return np.array([self.total(which, theta, grant)[0] for which in EVERY_TOTAL])

    def slopes(self, theta: np.ndarray, grant: np.ndarray) -> Float[np.ndarray, "total parameter"]:
        return np.array([self._sum(_by_parameter, which, theta, grant) for which in EVERY_TOTAL])

    def _sum(self, kernel: Any, which: int, theta: np.ndarray, grant: np.ndarray) -> Any:
        run = self._likelihood.with_tables({"grant": grant}).runner.run
        by_tile = run(
            kernel, theta, self._placed, (self._first_age, which), hot=kernel is _by_grant
        )
        return jax.tree.map(lambda each: each.sum(axis=0), by_tile)
