"""The states that can be reached from observed ones, and the moves between them."""

from dataclasses import dataclass

import numpy as np

from dpsjax.engine.model import Model
from dpsjax.engine.precision import in_float64
from dpsjax.engine.primitives import Primitives
from dpsjax.engine.probe import Probe
from dpsjax.engine.sample import Sample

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


@in_float64
def reachable_graph(model: Model, primitives: Primitives, sample: Sample) -> Graph:
    probe = Probe(model, primitives, sample)
    observed = np.zeros_like(sample.state)
    values: list[np.ndarray] = []
    successors = []
    arrivals = np.zeros((0, 0), dtype=np.int64)
    periods = range(sample.period.min(), len(model.periods) + 1)
    first_node = 0
    for period in periods:
        seen = sample.period == period
        states = np.union1d(sample.state[seen], arrivals)
        observed[seen] = first_node + np.searchsorted(states, sample.state[seen])
        if values:
            successors.append(first_node + np.searchsorted(states, arrivals))
        values.append(_decode(model, period, states))
        first_node += len(states)
        if period != periods[-1]:
            arrivals, branch_counts = probe.arrivals(values[-1])
    probe.check_terminal(values[-1])

    by_branch = np.concatenate(successors, axis=1)
    distinct: dict[bytes, int] = {}
    edge = np.array([distinct.setdefault(row.tobytes(), len(distinct)) for row in by_branch])
    return Graph(
        period=np.repeat(periods, [each.shape[1] for each in values]),
        values=np.concatenate(values, axis=1),
        successors=by_branch[np.unique(edge, return_index=True)[1]],
        edges=tuple(tuple(each.tolist()) for each in np.split(edge, np.cumsum(branch_counts)[:-1])),
        observed=observed,
    )


def _decode(model: Model, period: int, states: np.ndarray) -> np.ndarray:
    values = []
    for grid in reversed(list(model.states.values())):
        states, position = np.divmod(states, len(grid))
        values.append(np.asarray(grid)[position])
    return np.array([np.full(len(states), model.periods[0] + period), *reversed(values)])
