"""The fixed point of an infinite horizon, by Newton steps.

Near a discount factor of 1, values share a huge constant that drowns their differences. So we
solve W = T(W) - W[0], whose choices are the same and whose system is well conditioned. The values
themselves are W + W[0] / (1 - discount).
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jax.scipy.sparse.linalg import bicgstab, gmres
from jaxtyping import Array, Float, Int

from dpsjax.runtime.compiler import on_cpu

Values = Float[Array, "item type lane"]
Weights = Float[Array, "edge item type lane"]
Solver = Callable[[Values], Values]

FEW, MOST_DENSE = 250, 1500  # states; beyond the second, the matrix is never formed
MOST_STEPS, SETTLED = 80, 1e-8
QUICK_STEPS = 300

Successors = Int[Array, "edge item"]


def solvers(weights: Weights, successors: Successors, times: Solver) -> tuple[Solver, Solver]:
    """For x - M x + x[0] = b and its transpose. M has each weight at its edge's successor, and
    `times` multiplies by it.

    BiCGSTAB is many times quicker than the surer ways, but fails where the chain mixes slowly.
    """
    count = len(weights[0])
    if count <= FEW:
        return _direct(weights, successors)

    def system(x: Values) -> Values:
        return x + x[0] - times(x)

    def solve(transpose: int, right: Values) -> Values:
        apply = (lambda x: jax.linear_transpose(system, right)(x)[0]) if transpose else system

        def surely() -> Values:
            if count <= MOST_DENSE:
                return _direct(weights, successors)[transpose](right)
            found, miss = _iterated(gmres, apply, right, restart=40, maxiter=200)
            return jnp.where(miss < 1e-8, found, jnp.nan)

        found, miss = _iterated(bicgstab, apply, right, maxiter=QUICK_STEPS)
        return lax.cond(miss < 1e-11, lambda: found, surely)

    return functools.partial(solve, 0), functools.partial(solve, 1)


def _direct(weights: Weights, successors: Successors) -> tuple[Solver, Solver]:
    count, types, lanes = weights[0].shape
    matrix = jnp.broadcast_to(jnp.eye(count).at[:, 0].add(1), (types, lanes, count, count))
    here = jnp.tile(jnp.arange(count), len(weights))
    moved = jnp.moveaxis(weights.reshape(-1, types, lanes), 0, -1)
    factors = _for_each(lu_factor, matrix.at[:, :, here, successors.ravel()].add(-moved))

    def solve(transpose: int, right: Values) -> Values:
        given = factors, jnp.moveaxis(right, 0, -1)
        return jnp.moveaxis(_for_each(lambda x: lu_solve(*x, transpose), given), -1, 0)

    return functools.partial(solve, 0), functools.partial(solve, 1)


def _for_each(function: Callable[[Any], Any], given: Any) -> Any:
    """Over the leading axes of types and lanes, and on a CPU one matrix at a time.

    JAX hands a batch's matrices to its pool of threads, and waits for them from within that pool.
    With a solve running on every core, none would ever start.
    """
    batch = jax.tree.leaves(given)[0].shape[:2]
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), given)
    in_turn = on_cpu() and batch != (1, 1)
    found = lax.map(function, flat) if in_turn else jax.vmap(function)(flat)
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)


def _iterated(method: Any, system: Solver, right: Values, **limits: int) -> tuple[Values, Array]:
    """The solution, and its largest miss as a share of the right side."""
    size = jnp.where(right.any(), jnp.abs(right).max(), 1)
    found = size * method(system, right / size, tol=1e-13, **limits)[0]
    return found, jnp.abs(system(found) - right).max() / size


def fixed_point(bellman: Callable[[Values], Any], solver_at: Any, start: Values) -> Values:
    """`bellman` gives T(W) and the choices' shares. Values that do not settle are NaN."""

    def unsettled(carried: tuple) -> Array:
        values, step, _ = carried
        return step > SETTLED * (1 + jnp.abs(values).max())

    def newton(carried: tuple) -> tuple:
        values, _, steps = carried
        better, shares = bellman(values)
        step = solver_at(shares)(better - values[0] - values)
        return values + step, jnp.abs(step).max(), steps + 1

    ended = lax.while_loop(
        lambda x: unsettled(x) & (x[2] < MOST_STEPS), newton, (start, jnp.inf, 0)
    )
    return jnp.where(unsettled(ended), jnp.nan, ended[0])
