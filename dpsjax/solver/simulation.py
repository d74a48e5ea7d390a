"""Draws people's types, choices and moves from a solved model."""

from typing import NamedTuple

import jax
import numpy as np

from dpsjax.model.distributions import among
from dpsjax.model.functions import Inputs
from dpsjax.model.primitives import Primitives
from dpsjax.runtime.compiler import compiled
from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.streams import stream
from dpsjax.solver import kernels
from dpsjax.solver.beliefs import Beliefs
from dpsjax.solver.observations import of_choices_made
from dpsjax.solver.solver import Solver


class Paths(NamedTuple):
    """One entry for each person and period, in that order."""

    person: np.ndarray
    type: np.ndarray
    values: np.ndarray  # [variable, entry]: the period and states
    choice: np.ndarray
    outcomes: list[np.ndarray]  # NaN under the choices that do not show them


def draw_paths(
    solver: Solver, beliefs: Beliefs, theta: np.ndarray, periods: int, seed: int
) -> Paths:
    """For `periods` or to the horizon. The solver's rows are the entries of the beliefs.

    Every draw is one uniform number at a fixed place in the stream, so policies share them all.
    """
    generator, tiles = stream(seed, "simulation"), solver.tiling.tiles
    found = solver.runner.run(kernels.choice_and_transition_probabilities, theta)
    choice_shares, chances = solver.runner.program.choices.on_host(*found)
    successors = tiles.successors.reshape(*tiles.successors.shape[:2], -1)
    entry, type_ = _drawn(beliefs, theta, generator)
    history = solver.sample.history_of_row[entry]
    tile, slot = (each[history] for each in solver.tiling.place)
    first = tiles.observed[tile, 0, slot]
    people = np.array([np.arange(len(history)), tile, first, type_, tiles.lane[tile, slot]])

    def at_people(arrays: list[np.ndarray]) -> np.ndarray:
        _, tile, item, type_, lane = people
        return np.array([a[tile, item, type_ % a.shape[2], lane % a.shape[3]] for a in arrays])

    def draw_among(chances: np.ndarray) -> np.ndarray:
        return among(chances, generator.random(len(chances[0])))

    entries = []
    for _ in range(periods):
        person, tile, item, type_, _ = people
        others = at_people(choice_shares)
        choice = draw_among(np.vstack([(1 - others.sum(axis=0)).clip(0), others]))
        entries.append(np.vstack([person, type_, choice, tiles.items.state[tile, :, item].T]))
        edges = [
            np.asarray(branches)[draw_among(at_people(of_choice))]
            for branches, of_choice in zip(solver.graph.edges, chances, strict=True)
        ]
        edge = np.array(edges)[choice, np.arange(len(choice))]
        people[2] = successors[tile, edge, item] - tiles.terminal.group.shape[1]
        people = people[:, people[2] >= 0]
    joined = np.hstack(entries)
    joined = joined[:, np.argsort(joined[0], kind="stable")]
    paths = Paths(joined[0], joined[1], joined[3:], joined[2], [])
    outcomes = _outcomes(solver, theta, paths, history[paths.person], generator)
    return paths._replace(person=beliefs.row[entry[paths.person]], outcomes=outcomes)


def _drawn(
    beliefs: Beliefs, theta: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An entry and a type for each row that has entries."""
    weights = beliefs.at(theta)
    begins = np.flatnonzero(np.diff(beliefs.row, prepend=-1)) * weights.shape[1]
    below = np.append(0, weights.cumsum())
    at = np.searchsorted(below, below[begins] + generator.random(len(begins)), "right") - 1
    return np.divmod(at.clip(begins, np.append(begins[1:], weights.size) - 1), weights.shape[1])


@in_float64
def _outcomes(
    solver: Solver,
    theta: np.ndarray,
    paths: Paths,
    history: np.ndarray,
    generator: np.random.Generator,
) -> list[np.ndarray]:
    if not solver.model.outcomes:
        return []
    primitives, sample = solver.primitives, solver.sample
    common, by_type, _ = primitives.split(theta)
    inputs = Inputs(
        list(paths.values),
        list(sample.covariates[:, sample.profile[history]]),
        {name: np.full(len(paths.person), value) for name, value in common.items()},
        {name: values[paths.type] for name, values in by_type.items()},
        solver.runner.tables,
    )
    found = []
    for by_choice in compiled(Primitives.outcomes_in_rows)(primitives, inputs):
        found.append(np.full(len(paths.person), np.nan))
        uniform = generator.random(len(paths.person))
        for codes, given in by_choice.items():
            distribution, made = jax.device_get(of_choices_made(codes, given, paths.choice))
            own = jax.tree.map(lambda x, made=made: x[made], distribution)
            found[-1][made] = own.quantile(uniform[made])
    return found
