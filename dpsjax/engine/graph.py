"""The states that can be reached from observed ones, and the moves between them."""

import functools
from dataclasses import dataclass

import jax
import numpy as np

from dpsjax.engine.model import Model
from dpsjax.engine.precision import in_float64
from dpsjax.engine.primitives import Inputs, Primitives, example_inputs
from dpsjax.engine.sample import Sample
from evaluation.errors import InputError

BATCH = 1024  # states a call: one shape, so that `moves` compiles once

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
    inputs = example_inputs(model)._replace(covariates=list(sample.covariates[:, 0]))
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
            arrivals, branch_counts = _arrivals(model, primitives, inputs, values[-1])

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


@functools.partial(jax.jit, static_argnums=0)
def _moves(primitives: Primitives, inputs: Inputs) -> tuple:
    def one(scalars: Inputs) -> tuple:
        return primitives.next_states(scalars), primitives.chances(scalars)

    return jax.vmap(one, (Inputs(0, None, None, None, None),))(inputs)


def _arrivals(
    model: Model, primitives: Primitives, inputs: Inputs, values: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """Next states [branch, node], and each choice's number of branches."""
    count = values.shape[1]
    padded = np.pad(values, ((0, 0), (0, -count % BATCH)), mode="edge")
    batches = [
        _moves(primitives, inputs._replace(state=list(batch)))
        for batch in np.split(padded, padded.shape[1] // BATCH, axis=1)
    ]
    next_states, chances = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)

    def place(wrong: np.ndarray) -> str:
        found = zip(model.variables, values[:, wrong.argmax()], strict=True)
        return ", ".join(f"{name} = {value}" for name, value in found)

    for choice, branches in zip(model.choices, chances, strict=True):
        wrong = ~(np.abs(sum(branches) - 1) < 1e-9) | (np.min(branches, axis=0) < 0)
        if wrong.any():
            shown = [float(each[wrong.argmax()]) for each in branches]
            raise InputError(
                f"After '{choice}' at {place(wrong)}, `moves` gives the probabilities {shown}. "
                "They must be non-negative and sum to 1."
            )
    arrivals = np.zeros((len(next_states), count), dtype=np.int64)
    for arrival, branch in zip(arrivals, next_states, strict=True):
        for (name, grid), following in zip(model.states.items(), branch, strict=True):
            wrong = ~np.isin(following, grid)
            if wrong.any():
                raise InputError(
                    f"From {place(wrong)}, `moves` leads to {name} = {following[wrong][0]}, which "
                    "is off its grid. Widen the grid, or cap the move with jnp.minimum."
                )
            arrival[:] = arrival * len(grid) + np.searchsorted(grid, following)
    return arrivals, [len(each) for each in chances]
