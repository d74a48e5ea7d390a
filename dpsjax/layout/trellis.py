"""Every path that a person may have taken between the things that were seen of them.

A *stretch* of a history runs from a state that was seen whole, or from a hidden start, to the next
such state or the last row. A *cell* is a node in which its person may be in some period, and an
*arc* leads from a cell, by a choice, to a cell of the next period. The filter sums over them.

Stretches that have looked the same so far form one *thread* and share their cells. So one pass from
a declared start serves all who entered late, and a kind of skipped period is summed over only once.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpsjax.layout.graph import Graph
from dpsjax.layout.sample import ABSENT, UNSEEN, Sample
from dpsjax.model.declaration import Model
from evaluation import columns
from evaluation.errors import InputError

CERTAIN, NOWHERE, SPARE = 0, 1, 2  # cells of probability 1 and 0, and one that padding leads to
RESERVED = 3
NONE = -1
MOST_ARCS = 40_000_000


class Options(NamedTuple):
    """A choice that may have been made in a cell."""

    profile: np.ndarray
    node: np.ndarray
    choice: np.ndarray  # ABSENT at a hidden start, whose node is the one drawn
    scored: np.ndarray  # false where the choice and its state were both seen, and count already
    outcomes: np.ndarray  # a column of the trellis's, or NONE
    candidate: np.ndarray  # or NONE between rows


class Arcs(NamedTuple):
    layer: np.ndarray  # periods since the stretch began
    source: np.ndarray
    target: np.ndarray
    option: np.ndarray
    following: np.ndarray  # the target's node, or NONE after a last row


class Candidates(NamedTuple):
    """The cells that agree with a row whose state is not known, in order of thread."""

    thread: np.ndarray
    cell: np.ndarray
    node: np.ndarray


@dataclass(frozen=True)
class Trellis:
    arcs: Arcs
    options: Options
    candidates: Candidates
    outcomes: np.ndarray | None  # [outcome, distinct set]
    end: np.ndarray  # [step, history]: the last cell of a stretch that begins here, or CERTAIN
    entry: np.ndarray | None  # [history]: the cell of a late first row's states, or CERTAIN
    thread: np.ndarray  # [step, history]: that of the step's candidates, or NONE
    stranded: np.ndarray  # [step, history]: rows that no path reaches


class _Cells(NamedTuple):
    """Of one layer, in order of thread and node."""

    thread: np.ndarray
    node: np.ndarray
    number: np.ndarray


class _Stretches(NamedTuple):
    history: np.ndarray
    begins: np.ndarray
    step: np.ndarray  # of the row at hand, or else the next
    wait: np.ndarray  # periods until that row
    entering: np.ndarray  # a copy that ends with the states of a late first row
    thread: np.ndarray


def take(parts: Any, index: np.ndarray) -> Any:
    return type(parts)(*(each[index] for each in parts))


def ranges(begins: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of several ranges: whose each is, and its value."""
    owner = np.arange(len(counts)).repeat(counts)
    return owner, np.arange(len(owner)) + (begins - counts.cumsum() + counts)[owner]


def trellis_of(
    model: Model, sample: Sample, graph: Graph, outcomes: np.ndarray | None, apart: bool = False
) -> Trellis | None:
    """None if nothing is unseen. Stretches kept `apart` can be smoothed one by one."""
    known = sample.known
    begins = np.zeros_like(known)
    if sample.elapsed is not None and (follows := sample.follows) is not None:
        begins = known & (sample.elapsed > 0) & ~follows
    if outcomes is not None:
        begins |= known & (sample.choice == UNSEEN) & ~np.isnan(outcomes).all(axis=0)
    begins[0] |= ~known[0]
    return _Builder(model, sample, graph, outcomes, apart).build(begins) if begins.any() else None


class _Builder:
    def __init__(
        self, model: Model, sample: Sample, graph: Graph, outcomes: np.ndarray | None, apart: bool
    ) -> None:
        self._model, self._sample, self._graph, self._apart = model, sample, graph, apart
        self._known, self._nodes, shape = sample.known, len(graph.period), sample.choice.shape
        self._elapsed = np.zeros(shape, np.int64) if sample.elapsed is None else sample.elapsed
        values = zip(model.states.values(), graph.values[not model.stationary :], strict=True)
        self._positions = np.array([np.searchsorted(np.asarray(x), y) for x, y in values])
        self._outcome, self._outcomes = np.full(shape, NONE), None
        if outcomes is not None and (some := ~np.isnan(outcomes).all(axis=0)).any():
            given = outcomes[:, some]
            keys = list(np.nan_to_num(given, nan=np.inf))
            self._outcome[some], example = columns.distinct_rows(keys, given.shape[1])
            self._outcomes = given[:, example]
        self._end, self._thread = np.full(shape, CERTAIN), np.full(shape, NONE)
        self._entry = None if sample.late is None else np.full(shape[1], CERTAIN)
        self._stranded = np.zeros(shape, dtype=bool)
        self._arcs: list[Arcs] = []
        self._options: list[Options] = []
        self._candidates = [Candidates(*np.zeros((3, 0), np.int64))]
        self._cell_count, self._thread_count = RESERVED, 0

    def build(self, begins: np.ndarray) -> Trellis:
        step, history = np.nonzero(begins)
        late = history[:0] if self._sample.late is None else np.flatnonzero(self._sample.late)
        entering = np.arange(len(step) + len(late)) >= len(step)
        step, history = np.append(step, np.zeros_like(late)), np.append(history, late)
        keys = [self._sample.profile[history], self._graph.observed[step, history]]
        thread, example = columns.distinct_rows(keys, len(step))
        cells = self._first_cells(step[example], history[example])
        live = _Stretches(history, step, step, np.zeros_like(step), entering, thread)
        while len((live := self._unfinished(live, cells)).step):
            live, cells = self._advanced(live, cells)
        candidates = Candidates(*map(np.concatenate, zip(*self._candidates, strict=True)))
        options = Options(*map(np.concatenate, zip(*self._options, strict=True)))
        ends = np.append(self._end, CERTAIN if self._entry is None else self._entry)
        arcs = self._useful(np.append(ends, candidates.cell))
        found = self._outcomes, self._end, self._entry, self._thread, self._stranded
        return Trellis(arcs, options, candidates, *found)

    def _first_cells(self, step: np.ndarray, history: np.ndarray) -> _Cells:
        threads = np.arange(len(step))
        if not self._model.hidden:
            node = self._graph.observed[step, history]
            return _Cells(threads, node, np.full(len(step), CERTAIN))
        node = self._graph.observed[len(self._known) :, history].T
        thread, none = threads.repeat(node.shape[1]), np.full(node.size, NONE)
        profile, absent = self._sample.profile[history[thread]], np.full(node.size, ABSENT)
        options = Options(profile, node.ravel(), absent, np.zeros(node.size, bool), none, none)
        every = np.arange(node.size)
        return self._add(options, np.full(node.size, CERTAIN), thread, every, node.ravel())

    def _unfinished(self, live: _Stretches, cells: _Cells) -> _Stretches:
        """The others have reached a state that was seen whole."""
        done = (live.wait == 0) & (live.step > live.begins) & self._known[live.step, live.history]
        self._finish(
            ended := take(live, done), cells, self._graph.observed[ended.step, ended.history]
        )
        return take(live, ~done)

    def _finish(self, ended: _Stretches, cells: _Cells, node: np.ndarray | int) -> None:
        keys = np.append(self._key(cells.thread, cells.node), np.iinfo(np.int64).max)
        wanted = self._key(ended.thread, node)
        at = np.searchsorted(keys, wanted)
        cell = np.where(keys[at] == wanted, np.append(cells.number, NOWHERE)[at], NOWHERE)
        own = ~ended.entering
        self._end[ended.begins[own], ended.history[own]] = cell[own]
        if self._entry is not None:
            self._entry[ended.history[~own]] = cell[~own]
        self._stranded[ended.step, ended.history] |= cell == NOWHERE

    def _advanced(self, live: _Stretches, cells: _Cells) -> tuple[_Stretches, _Cells]:
        """By one period. Threads split by what is seen in it."""
        sample, here, at_row = self._sample, (live.step, live.history), live.wait == 0
        unknown = at_row & ~self._known[here]
        cut = at_row & live.entering & (live.step > 0)
        choice = np.where(at_row & ~cut, sample.choice[here], UNSEEN)
        scored = unknown | (choice == UNSEEN)
        outcome = np.where(at_row & ~cut & scored, self._outcome[here], NONE)
        last = cut | (at_row & (self._elapsed[here] == 0))
        listing = unknown & ~live.entering
        seen = np.zeros((0, len(last)), np.int64)
        if sample.seen is not None:
            seen = np.where(unknown, sample.seen[:, *here], NONE)
        starting = live.step < (0 if sample.late is None else sample.late[live.history])
        own = np.where(listing & self._apart & ~starting, np.arange(len(last)), NONE)
        keys = [live.thread, choice, unknown, outcome, last, cut, own, *seen]
        thread, example = columns.distinct_rows(keys, len(last))

        of_pair, cell = self._agreeing(live.thread[example], seen[:, example], cells)
        candidate = np.full(len(cell), NONE)
        listed = (unknown & ~cut)[example][of_pair]
        candidate[listed] = sum(len(x.cell) for x in self._candidates) + np.arange(listed.sum())
        found = self._thread_count + of_pair, cells.number[cell], cells.node[cell]
        self._candidates.append(take(Candidates(*found), listed))
        self._thread[live.step[listing], live.history[listing]] = (
            self._thread_count + thread[listing]
        )
        self._thread_count += len(example)

        made = choice[example][of_pair]
        pair, option_choice = ranges(made.clip(0), np.where(made < 0, len(self._graph.edges), 1))
        of_option = example[of_pair[pair]]
        profile, node = sample.profile[live.history[of_option]], cells.node[cell[pair]]
        details = scored[of_option], outcome[of_option], candidate[pair]
        options = Options(profile, node, option_choice, *details)
        moves = self._moves(options, last[of_option])
        cells = self._add(options, cells.number[cell[pair]], of_pair[pair], *moves)

        live, lost = live._replace(thread=thread), ~np.isin(thread, of_pair)
        self._finish(take(live, last | lost), cells, NONE)
        wait = np.where(at_row, self._elapsed[here], live.wait) - 1
        return take(live._replace(step=live.step + at_row, wait=wait), ~(last | lost)), cells

    def _agreeing(
        self, parent: np.ndarray, seen: np.ndarray, cells: _Cells
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each new thread, with every cell of its parent that has the states that it shows."""
        pattern, example = columns.distinct_rows(list(seen >= 0), len(parent))
        threads, found = [], []
        for number, shown in enumerate(seen[:, example].T >= 0):
            asked = np.flatnonzero(pattern == number)
            keys = [np.append(cells.thread, parent[asked])]
            for state in np.flatnonzero(shown):
                keys.append(np.append(self._positions[state, cells.node], seen[state, asked]))
            codes = columns.distinct_rows(keys, len(keys[0]))[0]
            have, wanted = np.split(codes, [len(cells.node)])
            counts = np.bincount(have, minlength=codes.max() + 1)
            self._refuse_too_many(counts[wanted].sum())
            owner, at = ranges((counts.cumsum() - counts)[wanted], counts[wanted])
            threads.append(asked[owner])
            found.append(np.argsort(have, kind="stable")[at])
        order = np.argsort(np.concatenate(threads), kind="stable")
        return np.concatenate(threads)[order], np.concatenate(found)[order]

    def _moves(self, options: Options, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each option with each node that it leads to, or with NONE after a last row."""
        edges = [sorted(set(each)) for each in self._graph.edges]
        sizes = np.array(list(map(len, edges)))
        counts = np.where(last, 1, sizes[options.choice])
        self._refuse_too_many(counts.sum())
        option, at = ranges((sizes.cumsum() - sizes)[options.choice], counts)
        following = self._graph.successors[np.concatenate(edges)[at], options.node[option]]
        following = np.where(last[option], NONE, following)
        # Edges that part elsewhere may meet here, as at a cap.
        once = np.unique(self._key(option, following), return_index=True)[1]
        return option[once], following[once]

    def _add(
        self,
        options: Options,
        source: np.ndarray,
        thread: np.ndarray,
        option: np.ndarray,
        following: np.ndarray,
    ) -> _Cells:
        """A layer of arcs, and the cells that they lead to. The first three are by option."""
        keys = self._key(thread[option], following)
        _, example, target = np.unique(keys, return_index=True, return_inverse=True)
        earlier = sum(len(each.node) for each in self._options)
        layer = np.full(len(option), len(self._arcs))
        found = layer, source[option], self._cell_count + target, earlier + option, following
        self._arcs.append(Arcs(*(each.astype(np.int32) for each in found)))
        self._options.append(options)
        numbers = self._cell_count + np.arange(len(example))
        self._cell_count += len(example)
        return _Cells(thread[option[example]], following[example], numbers)

    def _useful(self, wanted: np.ndarray) -> Arcs:
        """The arcs that lead to these cells."""
        alive = np.zeros(self._cell_count, dtype=bool)
        alive[wanted] = True
        kept = []
        for arcs in reversed(self._arcs):
            kept.append(take(arcs, alive[arcs.target]))
            alive[kept[-1].source] = True
        return Arcs(*map(np.concatenate, zip(*reversed(kept), strict=True)))

    def _key(self, owner: np.ndarray, node: np.ndarray | int) -> np.ndarray:
        return owner * (self._nodes + 1) + node + 1

    def _refuse_too_many(self, further: int) -> None:
        if sum(len(each.layer) for each in self._arcs) + further > MOST_ARCS:
            raise InputError(
                f"Summing over what was not seen takes over {MOST_ARCS:,} moves, which are too "
                "many for memory. Round a covariate, use a sample of the people, or leave out the "
                f"rows after the longest gaps. Does '{self._model.period}' count the periods?"
            )
