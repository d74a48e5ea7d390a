"""Orders profiles so that those solved side by side need much the same nodes."""

import numpy as np
import pandas as pd

from dpsjax.layout.graph import Graph
from dpsjax.layout.sample import Sample

MOST_COMPARED = 1_000_000  # profiles times nodes
POWER_ITERATIONS = 8


def distinct(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hashing is ten times slower where most integers differ."""
    return np.sort(pd.unique(values.ravel()))


def rank_within(group: np.ndarray, *by: np.ndarray) -> np.ndarray:
    order = np.lexsort((*by, group))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return rank


def rank_by_start(sample: Sample, graph: Graph) -> np.ndarray:
    """A quick order, which is all that profiles seen in one state need."""
    profiles, nodes = sample.covariates.shape[1], len(graph.period)
    earliest = np.full(profiles, nodes)
    np.minimum.at(earliest, sample.profile, graph.observed[0])
    # The highest final state that each node can lead to tells apart those who start together.
    highest = np.arange(nodes)
    for period in range(graph.period[-1] - 1, graph.period[0] - 1, -1):
        now = np.flatnonzero(graph.period == period)
        highest[now] = highest[graph.successors[:, now]].max(axis=0)
    furthest = np.zeros(profiles, dtype=np.int64)
    np.maximum.at(furthest, sample.profile, highest[graph.observed[0]])
    return np.argsort(np.lexsort((earliest, furthest, graph.period[earliest])))


def reach(graph: Graph, group_of_history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The group and node of every item, in that order."""
    nodes = len(graph.period)
    observed = distinct(group_of_history * nodes + graph.observed)
    period = graph.period[observed % nodes]
    found, arrivals = [], observed[:0]
    for now in range(graph.period[0], graph.period[-1]):
        found.append(distinct(np.append(arrivals, observed[period == now])))
        group, node = np.divmod(found[-1], nodes)
        arrivals = group * nodes + graph.successors[:, node]
    return np.divmod(np.sort(np.concatenate([*found, distinct(arrivals)])), nodes)


def regrouped(sample: Sample, graph: Graph, rank: np.ndarray, lanes: int) -> np.ndarray:
    """`rank`, or an order from comparing all that each profile reaches, if that needs less work."""
    if len(rank) <= lanes or len(rank) * len(graph.period) > MOST_COMPARED:
        return rank
    reached = np.zeros((len(rank), len(graph.period)))
    reached[reach(graph, sample.profile)] = 1
    compared = np.argsort(_halve(reached, np.argsort(rank), lanes))
    return min(rank, compared, key=lambda x: len(reach(graph, (x // lanes)[sample.profile])[0]))


def _halve(reached: np.ndarray, members: np.ndarray, lanes: int) -> np.ndarray:
    """Split along the first principal component, again and again, down to groups of `lanes`."""
    if len(members) <= lanes:
        return members
    centred = reached[members] - reached[members].mean(axis=0)
    position = np.linspace(-1, 1, len(members))
    for _ in range(POWER_ITERATIONS):  # einsum, since BLAS may round by its number of threads
        position = np.einsum("pn,n->p", centred, np.einsum("pn,p->n", centred, position))
        position /= np.abs(position).max() or 1
    cut = max(len(members) // (2 * lanes), 1) * lanes
    halves = np.split(members[np.argsort(position, kind="stable")], [cut])
    return np.concatenate([_halve(reached, half, lanes) for half in halves])
