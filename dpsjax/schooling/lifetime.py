"""What a schedule buys and costs over the children's remaining years, with exact derivatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsjax.engine import kernels
from dpsjax.engine.bellman import rows
from dpsjax.engine.logs import probabilities
from dpsjax.engine.occupancy import starting_mass
from dpsjax.engine.solution import Program, Tables, solved, worth
from dpsjax.engine.tiles import Tile
from dpsjax.schooling.fit import SCHOOL, SchoolingFit

ENROLMENT, GRADES, COST = range(3)


class Totals(NamedTuple):
    """For the mean child: years enrolled, grades at the end, and discounted spending."""

    values: np.ndarray
    by_parameter: np.ndarray  # [total, parameter]
    by_grant: np.ndarray  # [total, male, age, grades completed]


def _totals(
    program: Program, theta: Array, tables: Tables, tile: Tile, weights: Array, first_age: Array
) -> tuple:
    def totals(theta: Array, grant: Array) -> Array:
        lanes = kernels.in_lanes(theta, tile)
        flows, (values, shares) = solved(program, lanes, {**tables, "grant": grant}, tile)
        chosen, start = probabilities(shares), starting_mass(program, lanes, tile, weights)
        (age, grade), ends = tile.items.state, len(tile.terminal.group)
        male = rows(tile.covariates[0], tile.items.group)[:, None]  # the model's first covariate
        for_girl, for_boy = grant[:, age - first_age, grade][..., None, None]
        nothing = jnp.zeros_like(values[:ends])
        sums = (
            (flows, chosen[SCHOOL], nothing),
            (flows, jnp.zeros_like(start), nothing + tile.terminal.state[1][:, None, None]),
            (
                program.primitives.discounted(flows),
                chosen[SCHOOL] * jnp.where(male, for_boy, for_girl),
                nothing,
            ),
        )
        return jnp.stack(
            [jnp.sum(start * worth(program, tile, x, chosen, *rest)[ends:]) for x, *rest in sums]
        )

    values, pull_back = jax.vjp(totals, theta, tables["grant"])
    return values, *jax.lax.map(pull_back, jnp.eye(len(values)))


class Lifetime:
    """Every child is entitled to the schedule from now on."""

    def __init__(self, fit: SchoolingFit, frame: pd.DataFrame | None) -> None:
        frame, likelihood = fit.rows(fit.untreated_if_unsaid(frame))
        weights = likelihood.sample.per_history(fit.row_weights(frame))
        placed = likelihood.weighted(weights / weights.sum()).placed
        self._given = placed, fit.schooling.settings.first_age
        self._likelihood = likelihood.with_tables({"entitled": np.ones(2)})

    def __call__(self, theta: np.ndarray, grant: np.ndarray) -> Totals:
        by_tile = self._likelihood.with_tables({"grant": grant}).run(_totals, theta, *self._given)
        return Totals(*(each.sum(axis=0) for each in by_tile))
