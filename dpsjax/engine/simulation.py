"""Draws people's types, choices and moves from a solved model."""

from typing import NamedTuple

import numpy as np

from dpsjax.engine import kernels
from dpsjax.engine.likelihood import Likelihood


class Paths(NamedTuple):
    """One entry for each person and period, in that order."""

    person: np.ndarray
    type: np.ndarray
    values: np.ndarray  # [variable, entry]: the period and states
    choice: np.ndarray


def _draw(chances: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """One outcome for each column of [outcome, person]."""
    below = chances.cumsum(axis=0)
    return (generator.random(chances.shape[1]) * below[-1] >= below[:-1]).sum(axis=0)


def draw_paths(
    likelihood: Likelihood, theta: np.ndarray, shares: np.ndarray, periods: int, seed: int
) -> Paths:
    """From each person's first state, for `periods` or to the horizon. `shares`: [person, type]."""
    generator = np.random.default_rng(seed)
    tiles, history = likelihood.tiling.tiles, likelihood.sample.history_of_person
    choice_shares, chances = likelihood.run(kernels.behaviour, theta)
    successors = tiles.successors.reshape(*tiles.successors.shape[:2], -1)
    tile, slot = (each[history] for each in likelihood.tiling.place)
    type_ = _draw(shares.T, generator)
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
        choice = _draw(np.vstack([(1 - others.sum(axis=0)).clip(0), others]), generator)
        entries.append(np.vstack([person, type_, choice, tiles.items.state[tile, :, item].T]))
        edges = [
            np.asarray(branches)[_draw(at_people(of_choice), generator)]
            for branches, of_choice in zip(likelihood.graph.edges, chances, strict=True)
        ]
        edge = np.array(edges)[choice, np.arange(len(choice))]
        people[2] = successors[tile, edge, item] - tiles.terminal.group.shape[1]
        people = people[:, people[2] >= 0]
    joined = np.hstack(entries)
    joined = joined[:, np.argsort(joined[0], kind="stable")]
    return Paths(joined[0], joined[1], joined[3:], joined[2])
