"""Draws people's types, choices and moves from a solved model."""

from typing import NamedTuple

import jax
import numpy as np

from dpsjax.engine import kernels
from dpsjax.engine.compiler import compiled
from dpsjax.engine.declared import Inputs
from dpsjax.engine.distributions import draw_among
from dpsjax.engine.likelihood import Likelihood
from dpsjax.engine.precision import in_float64
from dpsjax.engine.primitives import Primitives


class Paths(NamedTuple):
    """One entry for each person and period, in that order."""

    person: np.ndarray
    type: np.ndarray
    values: np.ndarray  # [variable, entry]: the period and states
    choice: np.ndarray
    outcomes: list[np.ndarray]  # NaN under the choices that do not show them


def draw_paths(
    likelihood: Likelihood, theta: np.ndarray, shares: np.ndarray, periods: int, seed: int
) -> Paths:
    """From each person's first state, for `periods` or to the horizon. `shares`: [person, type]."""
    generator = np.random.default_rng(seed)
    tiles, history = likelihood.tiling.tiles, likelihood.sample.history_of_person
    choice_shares, chances = likelihood.runner.run(kernels.behaviour, theta)
    successors = tiles.successors.reshape(*tiles.successors.shape[:2], -1)
    tile, slot = (each[history] for each in likelihood.tiling.place)
    type_ = draw_among(shares.T, generator)
    people = np.array(
        [
            np.arange(len(history)),
            tile,
            tiles.observed[tile, 0, slot],
            type_,
            tiles.lane[tile, slot],
        ]
    )

    def at_people(arrays: list[np.ndarray]) -> np.ndarray:
        _, tile, item, type_, lane = people
        return np.array([a[tile, item, type_ % a.shape[2], lane % a.shape[3]] for a in arrays])

    entries = []
    for _ in range(periods):
        person, tile, item, type_, _ = people
        others = at_people(choice_shares)
        choice = draw_among(np.vstack([(1 - others.sum(axis=0)).clip(0), others]), generator)
        entries.append(np.vstack([person, type_, choice, tiles.items.state[tile, :, item].T]))
        edges = [
            np.asarray(branches)[draw_among(at_people(of_choice), generator)]
            for branches, of_choice in zip(likelihood.graph.edges, chances, strict=True)
        ]
        edge = np.array(edges)[choice, np.arange(len(choice))]
        people[2] = successors[tile, edge, item] - tiles.terminal.group.shape[1]
        people = people[:, people[2] >= 0]
    joined = np.hstack(entries)
    joined = joined[:, np.argsort(joined[0], kind="stable")]
    paths = Paths(joined[0], joined[1], joined[3:], joined[2], [])
    return paths._replace(outcomes=_outcomes(likelihood, theta, paths, generator))


@in_float64
def _outcomes(
    likelihood: Likelihood, theta: np.ndarray, paths: Paths, generator: np.random.Generator
) -> list[np.ndarray]:
    if not likelihood.model.outcomes:
        return []
    primitives, sample = likelihood.primitives, likelihood.sample
    common, by_type, _ = primitives.split(theta)
    inputs = Inputs(
        list(paths.values),
        list(sample.covariates[:, sample.profile[sample.history_of_person[paths.person]]]),
        {name: np.full(len(paths.person), value) for name, value in common.items()},
        {name: values[paths.type] for name, values in by_type.items()},
        likelihood.runner.tables,
    )
    found = []
    for by_choice in compiled(Primitives.outcomes_in_rows)(primitives, inputs):
        found.append(np.full(len(paths.person), np.nan))
        for code, distribution in by_choice.items():
            made = paths.choice == code
            found[-1][made] = jax.tree.map(
                lambda x, made=made: np.asarray(x)[made], distribution
            ).draw(generator)
    return found
