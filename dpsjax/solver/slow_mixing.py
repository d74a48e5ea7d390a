"""The host's part in an infinite horizon: the chains that mix too slowly for plain iterations.

All of Newton's steps are taken in one call, so that one step's factors can serve the next and still
be freed at the end. Types and lanes take turns, so only one set of factors is ever held.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array
from scipy import sparse

from dpsjax.layout.graph import Edges
from dpsjax.runtime.host import on_host
from dpsjax.solver.elimination import NARROW, Chain, chain_of
from dpsjax.solver.newton import Progress
from dpsjax.solver.systems import Systems

ROUGHLY = 1e-3  # the residual left by a Newton step's solve, which the next step corrects


def is_narrow(successors: Array) -> Array:
    """Whether its exact factors cost no more than a few iterations."""
    return on_host(lambda x: np.array(chain_of(x).band <= NARROW, float), (), successors) > 0


def fixed_point(
    needed: Array, edges: Edges, successors: Array, flows: Callable[[], Any], start: Array
) -> Array:
    """From `start`. `flows` gives arrays of the choices' utilities and the branches' chances."""
    return _if_needed(needed, functools.partial(_newton, edges), successors, flows, start)


def solution(
    needed: Array,
    transpose: bool,
    successors: Array,
    weights: Array,
    right: Array,
    otherwise: Array,
) -> Array:
    """Of x - M x + x[0] = b, or its transpose."""

    def solve(chain: Chain, weights: np.ndarray, right: np.ndarray, _: np.ndarray) -> np.ndarray:
        return Systems(chain).solve(weights, right, transpose)

    return _if_needed(needed, solve, successors, lambda: (weights, right), otherwise)


def _if_needed(
    needed: Array, function: Any, successors: Array, arrays: Callable[[], Any], otherwise: Array
) -> Array:
    """`function` takes the chain, and one type's and lane's part of `arrays` and `otherwise`."""

    def for_each(needed: np.ndarray, successors: np.ndarray, *given: np.ndarray) -> np.ndarray:
        found = given[-1].copy()
        if needed:  # under `vmap`, both branches of a `cond` run
            chain = chain_of(successors)
            for type_, lane in np.ndindex(found.shape[1:]):
                own = (x[..., type_ % x.shape[-2], lane % x.shape[-1]] for x in given)
                with np.errstate(all="ignore"):  # a search may try parameters that give NaN
                    found[:, type_, lane] = function(chain, *map(np.ascontiguousarray, own))
        return found

    def call() -> Array:
        return on_host(for_each, otherwise.shape, needed, successors, *arrays(), otherwise)

    return lax.cond(needed, call, lambda: otherwise)


def _newton(
    edges: Edges, chain: Chain, utility: np.ndarray, chances: np.ndarray, values: np.ndarray
) -> np.ndarray:
    edge = np.concatenate(edges)
    choice = np.repeat(np.arange(len(edges)), list(map(len, edges)))
    by_choice, by_edge = (
        sparse.csr_array((np.ones(len(x)), (x, np.arange(len(x))))) for x in (choice, edge)
    )
    arrivals, systems, progress = chain.successors[edge], Systems(chain), Progress()
    while progress.goes_on(len(values)):
        options = utility + by_choice @ (chances * values[arrivals])
        largest = options.max(axis=0)
        ratios = np.exp(options - largest)
        whole = ratios.sum(axis=0)
        residual = largest + np.log(whole) - values[0] - values
        weights = by_edge @ (chances * (ratios / whole)[choice])
        step = systems.solve(weights, residual, within=ROUGHLY)
        values = values + step
        progress = progress.after(residual, step, values)
    return np.where(progress.unsettled, np.nan, values)
