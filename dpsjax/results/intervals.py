"""95% intervals that do not rest on one maximum or one prior."""

from collections.abc import Callable

import numpy as np

from dpsjax.optimise.diagnostics import CLOSE
from dpsjax.optimise.estimate import Estimate, Optimum


def covering_rivals(
    estimate: Estimate, value_at: Callable[[Optimum], float], margin: float
) -> tuple[float, float]:
    """The shortest interval that holds one about the best maximum, each other prior's, and each
    close rival. A rival has used up part of the drop in the objective that an interval allows, so
    its margin is what the rest allows."""
    best = estimate.optima[0].objective
    drops = [(each, best - each.objective) for each in estimate.optima]
    drops += [(each, 0.0) for each in estimate.other_priors]
    values, margins = np.transpose(
        [(value_at(x), margin * np.sqrt(1 - drop / CLOSE)) for x, drop in drops if drop < CLOSE]
    )
    return float(np.fmin.reduce(values - margins)), float(np.fmax.reduce(values + margins))
