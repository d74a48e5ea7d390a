"""The fixed point of an infinite horizon, by Newton steps.

Near a discount factor of 1, values share a huge constant that drowns their differences. So we
solve W = T(W) - W[0], whose choices are the same and whose system is well conditioned. The values
themselves are W + W[0] / (1 - discount).

A step's system is dense if states are few. Otherwise BiCGSTAB is many times quicker than the surer
ways, but fails where the chain mixes slowly. The host then takes over.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jax.scipy.sparse.linalg import bicgstab
from jaxtyping import Array, Bool, Float, Int

from dpsjax.model.functions import Flows
from dpsjax.runtime.compiler import on_cpu
from dpsjax.solver import slow_mixing
from dpsjax.solver.choices import ByChoice, Choices, Values
from dpsjax.solver.newton import Progress

Weights = Float[Array, "edge item type lane"]
Successors = Int[Array, "edge item"]
Solver = Callable[[Values], Values]
Slow = Bool[Array, ""]  # whether BiCGSTAB has failed on this chain, or is not worth trying

MOST_DENSE = 250  # states
LONG = 20_000  # states, beyond which a CPU factors a narrow band sooner than it tries BiCGSTAB
TRIAL_STEPS, PROMISING = 40, 0.05  # BiCGSTAB goes on only if it misses by less after so many steps
QUICK_STEPS, SOLVED = 300, 1e-11


def fixed_point(
    choices: Choices,
    flows: Flows,
    successors: Successors,
    bellman: Callable[[Values], tuple[Values, ByChoice]],
    start: Values,
) -> tuple[Values, Slow]:
    """`bellman` gives T(W) and the choices' shares. Values that do not settle are NaN."""
    count = len(start)

    def newton(carried: tuple) -> tuple:
        values, progress, _ = carried
        better, shares = bellman(values)
        weights, times = _matrix(choices, flows, shares, successors, start.shape)
        residual, slow = better - values[0] - values, jnp.array(False)
        if count <= MOST_DENSE:
            step = _direct(weights, successors)[0](residual)
        else:
            step, slow = _iterated(times, False, residual, skipped=slow)
        values = jnp.where(slow, values, values + step)
        return values, progress.after(residual, step, values), slow

    skipped = count > LONG and on_cpu() and slow_mixing.is_narrow(successors)
    values, progress, slow = lax.while_loop(
        lambda x: x[1].goes_on(count) & ~x[2], newton, (start, Progress(), jnp.array(skipped))
    )
    values = jnp.where(progress.unsettled & ~slow, jnp.nan, values)
    if count <= MOST_DENSE:
        return values, slow

    def arrays() -> tuple[Array, Array]:
        return choices.as_array(flows.utility), choices.by_branch(flows.transitions)

    return slow_mixing.fixed_point(slow, choices.edges, successors, arrays, values), slow


def solvers(
    choices: Choices, flows: Flows, shares: ByChoice, successors: Successors, shape: Any, slow: Slow
) -> tuple[Solver, Solver]:
    """For x - M x + x[0] = b and its transpose, where M moves people as they choose."""
    weights, times = _matrix(choices, flows, shares, successors, shape)
    if shape[0] <= MOST_DENSE:
        return _direct(weights, successors)

    def solve(transpose: bool, right: Values) -> Values:
        found, failed = _iterated(times, transpose, right, slow)
        return slow_mixing.solution(failed, transpose, successors, weights, right, found)

    return functools.partial(solve, False), functools.partial(solve, True)


def _matrix(
    choices: Choices, flows: Flows, shares: ByChoice, successors: Successors, shape: Any
) -> tuple[Weights, Solver]:
    """M has each weight at its edge's successor. The function multiplies by it."""
    single, transitions = choices.under_policy(choices.probabilities(shares), flows.transitions)
    weights, _, times = single.matrix(transitions, successors, shape)
    return weights, times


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


def _iterated(times: Solver, transpose: bool, right: Values, skipped: Slow) -> tuple[Values, Slow]:
    size = jnp.where(right.any(), jnp.abs(right).max(), 1)
    right = right / size

    def forward(x: Values) -> Values:
        return x + x[0] - times(x)

    system = (lambda x: jax.linear_transpose(forward, right)(x)[0]) if transpose else forward

    def attempt(carried: tuple) -> tuple:
        found, _, turn = carried
        steps = jnp.where(turn == 0, TRIAL_STEPS, QUICK_STEPS)
        found = bicgstab(system, right, found, tol=1e-13, maxiter=steps)[0]
        return found, jnp.abs(system(found) - right).max(), turn + 1

    def worth_it(carried: tuple) -> Array:
        _, miss, turn = carried
        return jnp.where(turn == 0, ~skipped, (turn == 1) & (miss >= SOLVED) & (miss < PROMISING))

    found, miss, _ = lax.while_loop(worth_it, attempt, (jnp.zeros_like(right), jnp.inf, 0))
    return size * found, ~jnp.less(miss, SOLVED)
