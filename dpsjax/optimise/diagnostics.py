"""The reasons to distrust a fit, in plain words."""

from collections.abc import Mapping, Sequence

import numpy as np

from dpsjax.layout.people import People
from dpsjax.optimise.convergence import Convergence
from dpsjax.optimise.inference import Flag
from dpsjax.optimise.objective import Evaluation
from dpsjax.optimise.search import LocalMaximum
from dpsjax.optimise.space import Space

CLOSE = 2.0  # in log-likelihood

MEANINGS: dict[Flag, str] = {
    "runs off": "Runaway parameters: {}. They are very large, and the likelihood has flattened "
    "out, so its maximum may lie at infinity. Use a prior, or fix or bound them.",
    "not identified": "The data do not identify {}: the likelihood is flat there.",
    "set by the prior": "Set more by the prior than by the data: {}.",
    "on a bound": "On a bound: {}. They get no standard errors, and the others take them as known.",
}


def warnings_of(
    space: Space,
    best: Convergence,
    maxima: Sequence[LocalMaximum],
    flags: Mapping[str, Flag],
    people: People,
    errors: str,
) -> list[str]:
    found = []
    if not np.isfinite(best.gain_left):
        found.append(
            "The likelihood's curvature is not finite here, so this is no confirmed maximum."
        )
    elif not best.converged:
        found.append(
            f"The fit did not converge: another step could still gain {best.gain_left:.2g} in "
            "log-likelihood. There are no standard errors. Try a prior, or other starting values."
        )
    for flag, meaning in MEANINGS.items():
        if names := [name for name in space.names if flags.get(name) == flag]:
            found.append(meaning.format(", ".join(names)))
    found += _about_walls(space, best.at)
    found += _about_search(maxima, space)
    clusters, free = people.clusters, space.basis.shape[1]
    if clusters and errors == "sandwich" and clusters <= free:
        found.append(
            f"The {clusters} clusters do not outnumber the {free} parameters, so the clustered "
            "errors are unreliable."
        )
    if errors != "sandwich" and (clusters or np.ptp(people.sampling) > 0):
        found.append(f'errors = "{errors}" makes no allowance for clusters or sampling weights.')
    return found


def _about_walls(space: Space, at: Evaluation) -> list[str]:
    touched, found = space.walls.touched(at.point), []
    ties = touched.only(~touched.exact & ((touched.normals != 0).sum(axis=1) > 1))
    for walls, text in (
        (ties, "The declared order binds, so some of {} are equal."),
        (at.edges, "A probability or deviation that depends on {} is estimated at zero."),
    ):
        if names := ", ".join(np.array(space.free_names)[walls.involved]):
            found.append(f"{text.format(names)} The standard errors take that as known.")
    return found


def _about_search(maxima: Sequence[LocalMaximum], space: Space) -> list[str]:
    starts = sum(maximum.starts for maximum in maxima)
    if starts == 1:
        text = (
            "There was one start, and a model with types or hidden states often has higher maxima."
        )
        return [text] if space.mixture else []
    found = []
    if maxima[0].starts == 1:
        found.append("Only one start reached the best maximum, so there may be a higher one.")
    if len(maxima) > 1 and (gap := maxima[0].at.value - maxima[1].at.value) < CLOSE:
        found.append(
            f"Another maximum is only {gap:.2g} lower. The standard errors describe the best alone."
        )
    return found
