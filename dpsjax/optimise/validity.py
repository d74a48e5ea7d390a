"""Keeps a search where the model's probabilities are valid, though nothing was declared.

With chances `q0`, `q1` and `1 - q0 - q1`, the maximum may lie where the last is zero. Such an edge
is found from the model's own functions, and near it is treated as a wall.
"""

import numpy as np

from dpsjax.model.constraints import ROUNDING
from dpsjax.optimise.space import Point, Space, Square
from dpsjax.optimise.walls import Walls
from dpsjax.solver.transitions import Margins
from evaluation.errors import InputError

SPARE = 1e-12  # what is left of a probability on the edge, so that rounding keeps it positive
SMALL, ON_THE_EDGE = 1e-6, 1e-9  # as a probability; in scales
MOST_CORRECTIONS = 20


def made_valid(margins: Margins, space: Space, point: Point) -> tuple[Point, Walls] | None:
    """A valid point nearby, by Newton's method, and the edges that it lies on."""
    cuts = edges = Walls.none(len(point))
    for _ in range(MOST_CORRECTIONS):
        least, miss = margins(space.theta(point))
        if np.isnan(least).any() or not miss < ROUNDING:
            return None
        if least.min() > SMALL or not margins.reads[space.free].any():
            return (point, edges) if least.min() > -ROUNDING else None
        slopes = margins.slopes(space.theta(point), space.directions)
        near = least < ON_THE_EDGE * np.linalg.norm(slopes, axis=1)
        tangents = Walls.of(slopes[near], slopes[near] @ point - least[near] + SPARE)
        if least.min() >= 0:
            return point, tangents._replace(limits=tangents.normals @ point)
        cuts = cuts.joined(tangents)
        before, point = point, space.within_bounds(point, cuts)
        if np.array_equal(before, point):
            return (point, tangents) if least.min() > -ROUNDING else None
    return None


def refuse_loose_sums(margins: Margins | None, space: Space) -> None:
    """Probabilities that sum to 1 only at the start would leave the search nowhere to go."""
    if not margins:
        return
    point = space.point(space.given)
    names = ", ".join(np.array(space.names)[margins.reads])
    nearby = point + 1e-3 * (space.start(1, seed=0) - point)
    if any(margins(space.theta(each))[1] > ROUNDING for each in (point, nearby)):
        raise InputError(
            f"The probabilities in `moves` do not sum to 1 for all values of {names}. Declare "
            "those that must with `constraints=[dpsjax.SumToOne(...)]`."
        )


def bending(
    margins: Margins, space: Space, point: Point, edges: Walls, forces: np.ndarray
) -> Square:
    """What curved edges add to the information: the rest of the Lagrangian's Hessian."""
    theta, found = space.theta(point), np.zeros((len(point),) * 2)
    slopes = margins.slopes(theta, space.directions)
    lengths = np.linalg.norm(slopes, axis=1)
    alike = edges.normals @ slopes.T > (1 - 1e-12) * lengths
    which = np.where(alike, margins(theta)[0], np.inf).argmin(axis=1)
    for at in np.flatnonzero(margins.reads[space.free]):
        step = 1e-6 if point[at] + 1e-6 < space.upper[at] else -1e-6
        moved = margins.slopes(theta + step * space.directions[at], space.directions)
        change = (moved - slopes)[which] / lengths[which, None]
        # A jump means that the least probability is now another state's.
        found[at] = -(forces * (np.abs(change).max(axis=1) < 1e-3)) @ change / step
    return (found + found.T) / 2
