"""The states that can be reached from observed ones, and the moves between them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from dpsjax.layout.probe import BATCH, Probe
from dpsjax.layout.sample import Sample
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import Primitives
from dpsjax.runtime.precision import in_float64
from evaluation.errors import InputError

MOST_VALUES = 60_000_000  # nodes times types times choices and branches: a few GiB with a Hessian
SOLVER_ARRAYS = 20  # that the linear solver adds, with no horizon
MOST_GLANCED = 4_000_000  # states times branches
LONG = 200  # steps of the search, after which it is worth compiling a way to run ahead

Edges = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Graph:
    """A node is a period and a state. Nodes are in order of period, and the terminal ones last.

    Branches that always lead to the same node, such as failing a grade and working, share an edge.
    """

    period: np.ndarray  # [node], counted from 0
    values: np.ndarray  # [variable, node]: the period and states as the user's functions see them
    successors: np.ndarray  # [edge, node that is not terminal]
    edges: Edges  # the edge of each branch of each choice
    observed: np.ndarray  # [step, history]: the node of each observation

    @property
    def arrays(self) -> int:
        """Of values, that the solver holds at each node: one for each choice and branch."""
        return len(self.edges) + sum(map(len, self.edges))

    def allows(self, sample: Sample) -> np.ndarray:
        """[step, history]: whether the choice can lead to the state seen in the next period."""
        allowed = np.ones_like(self.observed, dtype=bool)
        if sample.follows is not None:
            allowed, then = ~sample.follows, np.roll(self.observed, -1, axis=0)
            for choice, edges in enumerate(self.edges):
                made = np.nonzero(sample.choice == choice)
                for edge in set(edges):
                    allowed[made] |= self.successors[edge, self.observed[made]] == then[made]
        return allowed


@in_float64
def reachable_graph(model: Model, primitives: Primitives, sample: Sample) -> Graph:
    probe = Probe(model, primitives, sample)
    explore = _closure if model.stationary else _to_the_horizon
    period, values, by_branch, observed = explore(model, probe, sample)
    distinct: dict[bytes, int] = {}
    edge = np.array([distinct.setdefault(row.tobytes(), len(distinct)) for row in by_branch])
    edges = tuple(tuple(each.tolist()) for each in np.split(edge, np.cumsum(probe.branches)[:-1]))
    return Graph(period, values, by_branch[np.unique(edge, return_index=True)[1]], edges, observed)


def _to_the_horizon(model: Model, probe: Probe, sample: Sample) -> tuple[np.ndarray, ...]:
    observed = np.zeros_like(sample.state)
    values: list[np.ndarray] = []
    successors = []
    arrivals = np.zeros((0, 0), dtype=np.int64)
    calendar = model.grids[model.period]
    periods = range(sample.period.min(), len(calendar) + 1)
    first_node = 0
    for period in periods:
        seen = sample.period == period
        states = np.union1d(sample.state[seen], arrivals)
        _refuse_too_many(model, probe, first_node + len(states) * (periods.stop - period))
        observed[seen] = first_node + np.searchsorted(states, sample.state[seen])
        if values:
            successors.append(first_node + np.searchsorted(states, arrivals))
        values.append(
            np.array([np.full(len(states), calendar[0] + period), *probe.decoded(states)])
        )
        first_node += len(states)
        if period != periods[-1]:
            arrivals = probe.arrivals(values[-1])
    probe.check_terminal(values[-1])
    of_node = np.repeat(periods, [each.shape[1] for each in values])
    return of_node, np.concatenate(values, axis=1), np.concatenate(successors, axis=1), observed


def _closure(model: Model, probe: Probe, sample: Sample) -> tuple[np.ndarray, ...]:
    new = _at_a_glance(model, probe, np.unique(sample.state))
    known, met, arrivals = set(new.tolist()), [], []
    while len(new):
        _refuse_too_many(model, probe, len(known))
        met.append(new)
        arrivals.append(probe.arrivals(np.array(probe.decoded(new))))
        new = _newly_known(known, arrivals[-1])
        if len(met) > LONG and 0 < len(new) < BATCH // 4:
            new = np.append(new, _newly_known(known, probe.ahead(new, turn=len(met))))
    states, order = np.unique(np.concatenate(met), return_index=True)
    successors = np.searchsorted(states, np.concatenate(arrivals, axis=1)[:, order])
    values = np.array(probe.decoded(states))
    return np.zeros_like(states), values, successors, np.searchsorted(states, sample.state)


def _newly_known(known: set[int], states: np.ndarray) -> np.ndarray:
    new = set(states.ravel().tolist()) - known
    known |= new
    return np.sort(np.fromiter(new, np.int64))


def _at_a_glance(model: Model, probe: Probe, seen: np.ndarray) -> np.ndarray:
    """What a small grid lets them reach. Step by step, a long chain would take a call a link."""
    size = math.prod(map(len, model.states.values()))
    if size * sum(probe.branches) > MOST_GLANCED:
        return seen
    leads = probe.unchecked_arrivals(np.array(probe.decoded(np.arange(size))))
    # The search starts from one further state, which leads to all that were seen.
    origins = np.append(np.nonzero(leads >= 0)[1], np.full(len(seen), size))
    moves = origins, np.append(leads[leads >= 0], seen)
    linked = sparse.csr_array((np.ones(len(origins)), moves), (size + 1, size + 1))
    return breadth_first_order(linked, size, return_predecessors=False)[1:].astype(np.int64)


def _refuse_too_many(model: Model, probe: Probe, nodes: int) -> None:
    arrays = len(model.choices) + sum(probe.branches) + (SOLVER_ARRAYS if model.stationary else 0)
    most = MOST_VALUES // (model.types.count * arrays)
    if nodes > most:
        whole = math.prod(map(len, model.grids.values()))
        raise InputError(
            f"The state space is too large: of its {whole:,} points, some {nodes:,} or more can "
            f"be reached, and memory allows {most:,} with these types, choices and moves. Coarsen "
            "or cap a state, or shorten the horizon."
        )
