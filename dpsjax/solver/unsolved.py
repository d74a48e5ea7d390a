"""Why a model with no horizon has no solution. One bad state spoils all the others' values."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.layout.tiles import Tile
from dpsjax.solver import kernels
from dpsjax.solver.solver import Solver
from dpsjax.solver.transitions import fault_in_transitions
from dpsjax.solver.values import Program, Tables, solved
from evaluation.errors import InputError

GUARD = "Look for a logarithm or square root of a negative number, a division by 0, or an overflow."
FAULTS = (
    "`utility` gives NaN or plus infinity at {}. " + GUARD,
    "`moves` gives a probability that is not a number at {}. " + GUARD,
    "no choice is available at {}. Allow one there.",
)


def _faults(program: Program, theta: Array, tables: Tables, tile: Tile) -> tuple[Array, Array]:
    """Whether the values are finite; and for each of `FAULTS`, the items that have it."""
    flows, (values, _) = solved(program, kernels.in_lanes(theta, tile), tables, tile)
    utility = program.choices.as_array(flows.utility)
    faults = (
        ~(utility < jnp.inf).all(axis=0),
        ~jnp.isfinite(program.choices.by_branch(flows.transitions)).all(axis=0),
        (utility == -jnp.inf).all(axis=0),
    )
    return jnp.isfinite(values).all(), jnp.stack([each.any(axis=(1, 2)) for each in faults])


def refuse_unsolved(solver: Solver, theta: np.ndarray) -> None:
    """It solves the model again, so call it only when something has come out as not finite."""
    if not solver.model.stationary:
        return
    finite, faults = solver.runner.run(_faults, theta)
    if finite.all():
        return
    opening = "The model has no solution at these parameters"
    for text, at in zip(FAULTS, faults.any(axis=0), strict=True):
        if at.any():
            state = zip(solver.model.variables, solver.graph.values[:, at.argmax()], strict=True)
            raise InputError(f"{opening}: {text.format(', '.join(f'{x} = {y}' for x, y in state))}")
    if fault := fault_in_transitions(solver, theta, solver.model.tables):
        raise InputError(f"{fault} They must be non-negative and sum to 1.")
    raise InputError(
        f"Bellman's equation did not converge on the {len(solver.graph.period):,} reachable "
        "states at these parameters. Check that the discount factor is below 1 and that no utility "
        "is near overflow. If so, the moves link too many states for the memory: coarsen a state, "
        "or lower the discount factor."
    )
