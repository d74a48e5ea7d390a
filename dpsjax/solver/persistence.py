"""How what people do in one period goes with what they did before, exactly."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from dpsjax.layout.sample import type_shares
from dpsjax.solver import kernels
from dpsjax.solver.occupancy import FINAL, Occupancy
from dpsjax.solver.solver import Solver

MOST_CARRIED = 4_000_000  # numbers at a time, which bounds the memory


def products_with_the_past(
    solver: Solver,
    occupancy: Occupancy,
    weights: np.ndarray,
    theta: np.ndarray,
    terms: sparse.csr_array,
) -> Float[np.ndarray, "term earlier_term"]:
    """The mean person's sum, over pairs of periods, of one term times another at the earlier.

    `terms` has a column for each of the occupancy's cells. A forward recursion carries, beside the
    mass in each state and of each type, its sum of each term so far.
    """
    tiles, edges, stationary = solver.tiling.tiles, solver.graph.edges, solver.model.stationary
    found = solver.runner.run(kernels.choice_and_transition_probabilities, theta)
    shares, chances = solver.runner.program.choices.on_host(*found)
    policy = [1 - sum(shares, np.zeros((*tiles.items.group.shape, 1, 1))), *shares]
    successors = tiles.successors.reshape(*tiles.successors.shape[:2], -1)
    of_items, of_ends = _cells(solver, occupancy)
    ends, items = tiles.terminal.group.shape[1], tiles.items.group.shape[1]
    shape = ends + items, solver.model.types.count, tiles.covariates.shape[-1]
    starting = type_shares(solver.model, solver.sample, theta) * (weights / weights.sum())[:, None]

    def of_tile(tile: int, carried_terms: np.ndarray) -> np.ndarray:
        """[cell, term]: the sums so far of those who come to the cell."""
        past, carried = np.zeros_like(carried_terms), np.zeros((*shape, 1 + carried_terms.shape[1]))
        own = solver.tiling.place[0] == tile
        slot = solver.tiling.place[1][own]
        first: Any = ends + tiles.observed[tile, 0, slot], slice(None), tiles.lane[tile, slot], 0
        np.add.at(carried, first, starting[own])
        if stationary:
            steps = [(step, np.arange(items)) for step in range(len(of_items))]
        else:
            period = tiles.items.state[tile, 0]
            steps = [(0, np.flatnonzero(period == each)) for each in np.unique(period)]
        for step, now in steps:
            here = carried[ends + now]
            carried[ends + now] = 0
            for choice, cells in enumerate(of_items[step, tile, now].T):
                choosing = here * policy[choice][tile, now, ..., None]
                np.add.at(past, cells, choosing[..., 1:].sum(axis=(1, 2)))
                choosing[..., 1:] += choosing[..., :1] * carried_terms[cells, None, None]
                for edge, chance in zip(edges[choice], chances[choice], strict=True):
                    moving = choosing * chance[tile, now, ..., None]
                    _add_rows(carried, successors[tile, edge, now], moving)
        np.add.at(past, of_ends[tile], carried[: of_ends.shape[1], ..., 1:].sum(axis=(1, 2)))
        return past

    count = terms.shape[0]
    size = max(MOST_CARRIED // max(int(np.prod(shape)), terms.shape[1]), 1)
    parts = (terms[begin : begin + size].toarray().T for begin in range(0, count, size))
    return np.hstack(
        [terms @ sum(of_tile(x, part) for x in range(len(successors))) for part in parts]
    )


def _add_rows(array: np.ndarray, rows: np.ndarray, amounts: np.ndarray) -> None:
    """`np.add.at`, many times faster."""
    reached, position = np.unique(rows, return_inverse=True)
    gather = sparse.csr_array((np.ones(len(rows)), (position, np.arange(len(rows)))))
    array[reached] += (gather @ amounts.reshape(len(rows), -1)).reshape(-1, *array.shape[1:])


def _cells(solver: Solver, occupancy: Occupancy) -> tuple[np.ndarray, np.ndarray]:
    """The cell of each [step, tile, item, choice], and of each final [tile, item].

    With a horizon an item has its own period, so there is one step.
    """
    tiles = solver.tiling.tiles
    known = pd.MultiIndex.from_frame(occupancy.cells.assign(choice=occupancy.choice))

    def find(state: np.ndarray, choice: int, *clock: int) -> np.ndarray:
        keys = np.broadcast_arrays(*clock, *state.swapaxes(0, 1), choice)
        wanted = pd.MultiIndex.from_arrays([each.ravel() for each in keys])
        return known.get_indexer(wanted).reshape(keys[0].shape)

    def of_choices(*clock: int) -> np.ndarray:
        codes = range(len(solver.model.choices))
        return np.stack([find(tiles.items.state, code, *clock) for code in codes], axis=-1)

    if not solver.model.stationary:
        return of_choices()[None], find(tiles.terminal.state, FINAL)
    periods = occupancy.cells.iloc[:, 0].max()
    return np.array(list(map(of_choices, range(periods)))), find(tiles.items.state, FINAL, periods)
