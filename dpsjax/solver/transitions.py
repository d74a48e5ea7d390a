"""Checks that probabilities are probabilities, at parameters other than the start."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.layout.tiles import Tile
from dpsjax.model.constraints import ROUNDING
from dpsjax.model.distributions import Categorical, Distribution, Poisson
from dpsjax.model.functions import Inputs
from dpsjax.model.primitives import PARAMETERS, Primitives
from dpsjax.solver import kernels
from dpsjax.solver.choices import rows
from dpsjax.solver.solver import Solver
from dpsjax.solver.values import Program, Tables, on_grid
from evaluation.errors import InputError

ZERO = 1e-14  # a branch that some states lack must not hide how near zero it is in the others


def _sum_farthest_from_one(program: Program, transitions: Any, tile: Tile) -> Array:
    choices = program.choices
    ones = choices.later(jnp.ones((1, 1, 1)), jnp.zeros_like(tile.successors))
    sums = choices.as_array(choices.expected(transitions, ones)).ravel()
    return sums[jnp.abs(sums - 1).argmax()]


def _worst(program: Program, theta: Array, tables: Tables, tile: Tile) -> tuple[Array, Array]:
    """The least probability, and the sum that is farthest from 1."""
    flows = on_grid(program.primitives, kernels.in_lanes(theta, tile), tables, tile)[0]
    least = jnp.array([each.min() for each in jax.tree.leaves(flows.transitions)]).min()
    return least, _sum_farthest_from_one(program, flows.transitions, tile)


def fault_in_transitions(
    solver: Solver, theta: np.ndarray, tables: Collection[str] = ()
) -> str | None:
    """`tables` name those that were replaced. The model's own were checked when it was laid out."""
    inputs = solver.primitives.read_by_transitions
    if not any(x in PARAMETERS or (x == "tables" and y in tables) for x, y in inputs):
        return None
    least, sums = solver.runner.run(_worst, theta)
    whole = sums[np.abs(sums - 1).argmax()]
    if least.min() >= -ROUNDING and abs(whole - 1) < ROUNDING:
        return None
    found = (
        f"a probability of {least.min():.4g}"
        if least.min() < -ROUNDING
        else f"probabilities that sum to {whole:.6g}"
    )
    return f"With these parameters and tables, `moves` gives {found}."


def refuse_bad_transitions(
    solver: Solver, theta: np.ndarray, tables: Collection[str] | None
) -> None:
    if fault := fault_in_transitions(solver, theta, tables or ()):
        raise InputError(f"{fault} They must be non-negative and sum to 1.")


def _never_negative(distribution: Distribution) -> list[Any]:
    if isinstance(distribution, Categorical):
        return list(distribution.chances)
    return [distribution.mean if isinstance(distribution, Poisson) else distribution.sd]


def _read_by_margins(primitives: Primitives) -> set[tuple[str, str]]:
    outcomes = primitives.outcomes.outputs.unflatten(primitives.outcomes.sources)
    read = (
        x for by_choice in outcomes for each in by_choice.values() for x in _never_negative(each)
    )
    return primitives.read_by_transitions.union(*read)


def _of_outcomes(
    program: Program, theta: Array, tables: Tables, tile: Tile, utility: Any
) -> list[Array]:
    """Arrays [item, choice, type, lane], which are zero where a choice is unavailable."""
    primitives, items = program.primitives, tile.items
    shape = len(items.group), primitives.type_count, tile.covariates.shape[-1]
    common, by_type, _ = primitives.split(theta)
    inputs = Inputs(
        [each[:, None, None] for each in items.state],
        [rows(each, items.group)[:, None] for each in tile.covariates],
        common,
        {name: each[:, None] for name, each in by_type.items()},
        None,
    )
    flat = jax.tree.map(lambda each: jnp.broadcast_to(each, shape).ravel(), inputs)
    available = program.choices.as_array(utility).swapaxes(0, 1) > -jnp.inf
    return [
        jnp.where(available[:, np.array(codes)], jnp.moveaxis(x.reshape(*shape, -1), -1, 1), 0)
        for by_choice in primitives.outcomes_in_rows(flat._replace(tables=tables))
        for codes, distribution in by_choice.items()
        for x in _never_negative(distribution)
    ]


def _least(array: Array) -> Array:
    """Over the first and last axes. The derivative of `min` looks for entries equal to the least,
    and finds none if the compiler has computed them twice and rounded them differently."""
    flat = jnp.moveaxis(array, -1, 0).reshape(array.shape[0] * array.shape[-1], -1)
    return jnp.take_along_axis(flat, flat.argmin(axis=0)[None], axis=0)[0]


def _margins(program: Program, theta: Array, tables: Tables, tile: Tile) -> tuple[Array, Array]:
    primitives = program.primitives
    if all(kind != "covariates" for kind, _ in _read_by_margins(primitives)):
        tile = tile._replace(covariates=tile.covariates[..., :1])  # one lane speaks for all
    flows = on_grid(primitives, kernels.in_lanes(theta, tile), tables, tile)[0]
    arrays = jax.tree.leaves(flows.transitions)
    if primitives.outcomes.sources:
        arrays += _of_outcomes(program, theta, tables, tile, flows.utility)
    least = [_least(jnp.where(jnp.abs(x) < ZERO, 1, x)) for x in arrays]
    return jnp.concatenate(least), _sum_farthest_from_one(program, flows.transitions, tile)


def _margin_slopes(
    program: Program, theta: Array, tables: Tables, tile: Tile, direction: Array
) -> tuple[Array, Array]:
    return jax.jvp(lambda at: _margins(program, at, tables, tile)[0], (theta,), (direction,))


class Margins:
    """What parameters must not make negative: each branch's probability, and each outcome's
    deviation, chances or Poisson mean. For each type, it is the least over all states and people.
    """

    def __init__(self, solver: Solver) -> None:
        self._runner, model = solver.runner, solver.model
        read = {name for kind, name in _read_by_margins(solver.primitives) if kind in PARAMETERS}
        labels = [label for name in read for label in model.labels(name)]
        self.reads = np.isin(model.parameter_names, labels)  # [parameter]

    @classmethod
    def of(cls, solver: Solver) -> "Margins | None":
        """Unless no parameter can touch them."""
        margins = cls(solver)
        return margins if margins.reads.any() else None

    def __call__(self, theta: np.ndarray) -> tuple[np.ndarray, float]:
        """Also how far from 1 the probabilities of a choice's moves may sum."""
        least, sums = self._runner.run(_margins, theta)
        return least.min(axis=0), float(np.abs(sums - 1).max())

    def slopes(self, theta: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """[margin, direction]. Some direction must move a parameter that they read."""
        moving = directions[:, self.reads].any(axis=1)
        columns = []
        for direction in directions[moving]:
            least, slopes = self._runner.run(_margin_slopes, theta, None, direction)
            columns.append(slopes[least.argmin(axis=0), np.arange(least.shape[1])])
        found = np.zeros((len(columns[0]), len(directions)))
        found[:, moving] = np.column_stack(columns)
        return np.nan_to_num(found, posinf=0, neginf=0)
