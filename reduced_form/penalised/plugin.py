"""The plug-in penalty of Belloni, Chen, Chernozhukov and Hansen (2012), with hdm's constants."""

import numpy as np
from scipy.special import ndtri, stdtrit

from reduced_form.penalised.descent import EXACT, Descent
from reduced_form.penalised.partialled import Partialled

SLACK, FIRST_GUESS, MOST_FITS, SETTLED = 1.1, 5, 15, 1e-5


def plugin_lasso(problem: Partialled, unit: np.ndarray | None) -> tuple[np.ndarray, float]:
    """The lasso's slopes, and the penalty on each variable in standard errors of its score."""
    slopes = np.zeros(problem.size)
    count = problem.rows if unit is None else len(np.unique(unit))
    level = 0.1 / np.log(max(count, 2))
    tail = level / (2 * max(problem.size, 1))
    penalty = -SLACK * float(ndtri(tail) if unit is None else stdtrit(max(count - 1, 1), tail))
    if not problem.correlations.any():
        return slopes, penalty
    chosen = np.argsort(-np.abs(problem.correlations))[:FIRST_GUESS]
    residuals, deviation = problem.residuals(problem.least_squares(chosen)[0]), 1.0
    for fit in range(MOST_FITS):
        noise = residuals if unit is None else residuals * problem.unpulling(chosen, unit)
        cost = np.maximum(problem.score_deviations(noise, unit), 1e-6 / np.sqrt(count))
        slopes = Descent(problem, cost).solve(penalty / (1 if fit else 2), slopes, EXACT)
        if not slopes.any():
            break
        chosen = np.flatnonzero(slopes)
        residuals = problem.residuals(problem.least_squares(chosen)[0])
        deviation, before = float(np.linalg.norm(residuals)), deviation
        if fit and abs(deviation - before) < SETTLED:
            break
    return slopes, penalty
