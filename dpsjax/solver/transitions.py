"""Checks that transition probabilities are probabilities, at parameters other than the start."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.layout.probe import ROUNDING
from dpsjax.layout.tiles import Tile
from dpsjax.solver import kernels
from dpsjax.solver.solver import Solver
from dpsjax.solver.values import Program, Tables, on_grid
from evaluation.errors import InputError


def _worst(program: Program, theta: Array, tables: Tables, tile: Tile) -> tuple[Array, Array]:
    """The least probability, and the sum that is farthest from 1."""
    flows, choices = (
        on_grid(program.primitives, kernels.in_lanes(theta, tile), tables, tile)[0],
        program.choices,
    )
    ones = choices.later(jnp.ones((1, 1, 1)), jnp.zeros_like(tile.successors))
    sums = choices.as_array(choices.expected(flows.transitions, ones)).ravel()
    least = jnp.array([each.min() for each in jax.tree.leaves(flows.transitions)]).min()
    return least, sums[jnp.abs(sums - 1).argmax()]


def fault_in_transitions(
    solver: Solver, theta: np.ndarray, tables: Collection[str] = ()
) -> str | None:
    """`tables` name those that were replaced. The model's own were checked when it was laid out."""
    flows = solver.primitives.flows
    read = jax.tree.leaves(flows.outputs.unflatten(flows.sources).transitions)
    inputs = set().union(*read)
    if not any(x in ("common", "by_type") or (x == "tables" and y in tables) for x, y in inputs):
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
