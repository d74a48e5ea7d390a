"""What people's rows say of their types, and of any states that were not seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from dpsjax.layout.sample import Sample, share_indexes
from dpsjax.layout.steps import LEFT_OUT
from dpsjax.layout.tiles import Tile
from dpsjax.layout.trellis import NONE, ranges
from dpsjax.model.declaration import Model
from dpsjax.solver import kernels
from dpsjax.solver.kernels import Theta
from dpsjax.solver.observations import IMPOSSIBLE, Observer
from dpsjax.solver.solver import Solver
from dpsjax.solver.values import Program, Tables

ByEntry = Float[np.ndarray, "entry type"]


class _Evidence(NamedTuple):
    """Log probabilities, by type."""

    steps: Any  # [type, step, slot]: of what was seen in known states
    stretches: Any  # the same, of the stretch that begins at each step
    cells: Any  # [cell, type]


def _evidence(program: Program, theta: Theta, tables: Tables, tile: Tile) -> _Evidence:
    observer = Observer.of(program, kernels.in_lanes(theta, tile), tables, tile)
    steps, stretches, cells = kernels.log_steps(observer)
    shape = program.primitives.type_count, *tile.observed.shape
    by_cell = None if cells is None else cells.log_at(jnp.arange(len(cells.amount)))
    return _Evidence(jnp.zeros(shape) + steps, jnp.zeros(shape) + stretches, by_cell)


def _evidence_and_slopes(
    program: Program, theta: Theta, tables: Tables, tile: Tile, direction: Theta
) -> list[_Evidence]:
    return list(jax.jvp(lambda at: _evidence(program, at, tables, tile), (theta,), (direction,)))


def _arcs_taken(program: Program, theta: Theta, tables: Tables, tile: Tile) -> Array:
    """Each arc's probability, given a type and its whole stretch: the filter's own derivative."""
    observer = Observer.of(program, kernels.in_lanes(theta, tile), tables, tile)
    trellis: Any = tile.trellis

    def total(tilt: Array) -> Array:
        return kernels.filtered(observer, trellis, tilt).log_at(trellis.last_cells).sum()

    return jax.grad(total)(jnp.zeros((*trellis.source.shape, program.primitives.type_count)))


def histories_matter(model: Model, sample: Sample, rows: np.ndarray) -> bool:
    """Whether anything that came before these rows bears on what is done in them."""
    rows = rows[sample.step_of_row[rows] != LEFT_OUT]
    step, history = sample.step_of_row[rows], sample.history_of_row[rows]
    return not sample.known[step, history].all() or (model.types.count > 1 and bool(step.any()))


class Beliefs:
    """Of some of a sample's rows. An entry is a row with a state that it may be in.

    `filter` is the model laid out for the sample. Without it, types have their shares.
    """

    def __init__(
        self, model: Model, sample: Sample, rows: np.ndarray, filter: Solver | None
    ) -> None:
        self.model, self.sample, self.filter, self.rows = model, sample, filter, len(rows)
        self.row = np.flatnonzero(sample.step_of_row[rows] != LEFT_OUT)  # each entry's, of `rows`
        step, history = (x[rows[self.row]] for x in (sample.step_of_row, sample.history_of_row))
        self._candidate = np.full(len(self.row), NONE)
        if filter and filter.trellis and sample.seen is not None:
            thread, threads = filter.trellis.thread[step, history], filter.trellis.candidates.thread
            begins, ends = (np.searchsorted(threads, thread, side) for side in ("left", "right"))
            known = sample.known[step, history]
            entry, candidate = ranges(begins, np.where(known, 1, ends - begins))
            self.row, step, history = self.row[entry], step[entry], history[entry]
            self._candidate = np.where(known[entry], NONE, candidate)
        self._place = step, history

    @property
    def states(self) -> dict[str, np.ndarray]:
        """Each entry's period and states."""
        found = self.sample.values_at(self.model, *self._place)
        if self.filter and self.filter.trellis and (inferred := self._candidate >= 0).any():
            nodes = self.filter.trellis.candidates.node[self._candidate[inferred]]
            for own, values in zip(found.values(), self.filter.graph.values, strict=True):
                own[inferred] = values[nodes]
        return found

    def at(self, theta: np.ndarray, type: int | None = None) -> ByEntry:
        """Given the person's earlier rows, and the states seen in this one. A row's sum to 1.

        With a `type`, from 1, they are given that too.
        """
        logs = share_indexes(self.model, self.sample, theta)[self._place[1]]
        if self.filter:
            found = _Evidence(*self.filter.runner.run(_evidence, theta))
            logs = logs + self._earlier(found, found)
        if type is not None:
            logs = np.where(np.arange(logs.shape[1]) == type - 1, logs, -np.inf)
        largest = np.full(self.rows, -np.inf)
        np.maximum.at(largest, self.row, logs.max(axis=1))
        odds = np.exp(logs - largest[self.row, None])
        return odds / self.by_row(odds.sum(axis=1))[self.row, None]

    def slopes(self, theta: np.ndarray, direction: np.ndarray, weights: ByEntry) -> ByEntry:
        """Of the `weights` that `at` gave."""
        changes = share_indexes(self.model, self.sample, direction)[self._place[1]]
        if self.filter:
            found, slopes = self.filter.runner.run(_evidence_and_slopes, theta, None, direction)
            changes = np.where(weights > 0, changes + self._earlier(slopes, found), 0)
        return weights * (changes - self.by_row((weights * changes).sum(axis=1))[self.row, None])

    def of_types(self, theta: np.ndarray) -> Float[np.ndarray, "row type"]:
        """Given all of the person's rows."""
        once = np.diff(self.row, prepend=-1) > 0
        return self.by_row(self._of_types(theta)[self._place[1]] * once[:, None])

    def smoothed(self, theta: np.ndarray) -> np.ndarray:
        """Each entry's probability, given all of the person's rows. Stretches must be `apart`."""
        if not self.filter or not (inferred := self._candidate >= 0).any():
            return np.ones(len(self.row))
        trellis, places = self.filter.trellis, self.filter.tiling.places
        assert trellis and places
        taken = self.filter.runner.run(_arcs_taken, theta)
        taken = taken.reshape(len(taken), -1, taken.shape[-1])[places.arc]
        leaves = trellis.options.candidate[trellis.arcs.option]
        by_candidate = np.zeros((len(trellis.candidates.cell) + 1, taken.shape[1]))
        np.add.at(by_candidate, leaves, taken)
        found = (by_candidate[self._candidate] * self._of_types(theta)[self._place[1]]).sum(axis=1)
        return np.where(inferred, found, 1)

    def by_row(self, by_entry: np.ndarray) -> np.ndarray:
        """Sums over each row's entries. A row that has none gets NaN."""
        found = np.full((self.rows, *by_entry.shape[1:]), np.nan)
        begins = np.flatnonzero(np.diff(self.row, prepend=-1))
        single = len(begins) == len(self.row)
        found[self.row[begins]] = by_entry if single else np.add.reduceat(by_entry, begins)
        return found

    def _of_types(self, theta: np.ndarray) -> Float[np.ndarray, "history type"]:
        logs = share_indexes(self.model, self.sample, theta)
        if self.filter:
            found = _Evidence(*self.filter.runner.run(_evidence, theta))
            logs = logs + sum(each[..., -1] for each in self._cumulated(found, found))
        return softmax(logs, axis=1)

    def _cumulated(self, terms: _Evidence, logs: _Evidence) -> list[np.ndarray]:
        """Sums of the terms before each step: [history, type, step].

        What no type could have done, as in a state that was edited, says nothing of the type.
        """
        assert self.filter
        gather, found = self.filter.tiling.gather, []
        for own, of in zip(terms[:2], logs[:2], strict=True):
            told = np.where((gather(of) <= IMPOSSIBLE).all(axis=1, keepdims=True), 0, gather(own))
            found.append(np.pad(told, ((0, 0), (0, 0), (1, 0))).cumsum(axis=2))
        return found

    def _earlier(self, terms: _Evidence, logs: _Evidence) -> ByEntry:
        assert self.filter
        (step, history), (steps, stretches) = self._place, self._cumulated(terms, logs)
        known = self.sample.known
        latest_known = np.maximum.accumulate(known * np.arange(len(known))[:, None])
        found = steps[history, :, step] + stretches[history, :, latest_known[step, history]]
        trellis, tiling = self.filter.trellis, self.filter.tiling
        if trellis and tiling.places and (inferred := self._candidate >= 0).any():
            cell = tiling.places.cell[trellis.candidates.cell[self._candidate[inferred]]]
            found[inferred] += terms.cells[tiling.place[0][history[inferred]], cell]
        return found
