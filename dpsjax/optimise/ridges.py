"""A second look at a maximum that seems flat, with a ruler measured there.

With utility `a * c**(1 - g)` and `c` in thousands, `a` grows a thousandfold for each unit of `g`.
The scales change as much along that ridge, so those from its foot say nothing of its top.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import scipy.linalg

from dpsjax.optimise.ascent import ascend
from dpsjax.optimise.convergence import Convergence, finish
from dpsjax.optimise.inference import FLAT
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.space import measured_at
from dpsjax.optimise.type_labels import TypeLabels
from dpsjax.optimise.walls import along

WEAK = 100 * FLAT
MOST_RULERS = 6
SETTLED = 1e-8  # so small a gain shows that the ruler was measured at the maximum
NUDGE = 0.01  # of a standard error


def looked_at_again(
    objective: Objective, first: Convergence, labels: TypeLabels
) -> tuple[Objective, Convergence]:
    """Scores also vanish where a parameter runs off. So the new ruler stands only if it finds
    curvature that the old one missed, and the likelihood bears all of it out."""
    space = objective.space
    if space.prior or not space.measured.any() or not np.isfinite(first.gain_left):
        return objective, first
    weak = (_axes(objective, first)[0] < WEAK).sum()
    if first.converged and not weak:
        return objective, first
    found, settled = first, False
    try:
        for _ in range(MOST_RULERS):
            theta, height = space.theta(found.at.point), found.at.value
            ruler = space.ruler_of(measured_at(objective.criterion, space, theta))
            there = Objective(objective.criterion, replace(space, ruler=ruler, given=theta))
            found = finish(there, found.at, labels.in_order)
            if (settled := found.at.value < height + SETTLED) or not np.isfinite(found.gain_left):
                break
    except np.linalg.LinAlgError:  # the scores here are too collinear to be a ruler
        return objective, first
    if not (settled and found.converged):
        return objective, first
    better = not first.converged or (_axes(there, found)[0] < WEAK).sum() < weak
    if better and borne_out(there, found):
        return Objective(objective.criterion, replace(space, ruler=ruler)), found
    return objective, first


def _axes(objective: Objective, found: Convergence) -> tuple[np.ndarray, np.ndarray]:
    """The curvatures by the ruler, and their directions, along any walls that the point lies on."""
    basis = along(objective.touched(found.at).normals)
    if not basis.size:
        return np.zeros(0), basis
    values, axes = scipy.linalg.eigh(
        *(basis.T @ each @ basis for each in (found.curvature.information, objective.space.ruler))
    )
    return values, basis @ axes


def borne_out(objective: Objective, found: Convergence) -> bool:
    """Whether each parameter's profile falls as it should, a nudge to either side. A straight
    nudge leaves a curved ridge, so the other parameters climb back to it."""
    space, expected = objective.space, NUDGE**2 / 2
    values, axes = _axes(objective, found)
    curved = values > FLAT
    covariance = axes[:, curved] / values[curved] @ axes[:, curved].T
    for own, nudge in product(np.flatnonzero(np.diag(covariance) > 0), (NUDGE, -NUDGE)):
        point = found.at.point + nudge * covariance[own] / np.sqrt(covariance[own, own])
        if not space.allows(point):
            return False
        held = np.arange(len(point)) == own
        lower, upper = (np.where(held, point, each) for each in (space.lower, space.upper))
        profile = Objective(objective.criterion, replace(space, lower=lower, upper=upper))
        if not np.isfinite((at := profile(point)).value):
            return False
        at = ascend(profile, at, found.curvature.information, expected / 1000)
        if not expected / 2 < found.at.value - at.value < 2 * expected:
            return False
    return True
