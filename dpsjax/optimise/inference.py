"""Standard errors at a maximum, and the parameters that the data do not pin down."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.linalg
from jaxtyping import Float

from dpsjax.layout.people import People
from dpsjax.optimise.convergence import Convergence
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point, Square
from dpsjax.optimise.walls import along

Errors = Literal["sandwich", "hessian", "outer_product"]
Flag = Literal["fixed", "on a bound", "runs off", "not identified", "set by the prior"]

FLAT = 1e-4  # curvature below this means a standard error of over 100 scales
FAR = 10  # scales from the start
NOTABLE = 0.01  # a fall in log-likelihood
ROUNDING = 1e-13  # of the greatest curvature


@dataclass(frozen=True)
class Uncertainty:
    """`flat` holds the directions with no curvature, each as long as the least error along it."""

    covariance: Float[np.ndarray, "parameter parameter"]
    flat: Float[np.ndarray, "direction parameter"]

    def std_errors(self, gradients: Float[np.ndarray, "quantity parameter"]) -> np.ndarray:
        """By the delta method; NaN for a quantity that moves along a flat direction."""
        variance = ((gradients @ self.covariance) * gradients).sum(axis=-1).clip(0)
        unknown = ((gradients @ self.flat.T) ** 2).sum(axis=-1)
        return np.sqrt(np.where(unknown > variance, np.nan, variance))


def infer(
    objective: Objective, convergence: Convergence, people: People, errors: Errors
) -> tuple[Uncertainty, dict[str, Flag]]:
    """Errors hold the point to any bounds and walls that it lies on. Away from a maximum there
    are none."""
    space, at, size = objective.space, convergence.at, len(objective.space.names)
    basis = along(objective.touched(at).normals)  # [free, direction]
    names, inside = np.array(space.free_names, dtype=str), basis.any(axis=1)
    flags: dict[str, Flag] = dict.fromkeys(np.array(space.names)[~space.free].tolist(), "fixed")
    flags |= dict.fromkeys(names[~inside].tolist(), "on a bound")
    if not inside.any():
        return Uncertainty(np.zeros((size, size)), np.zeros((0, size))), flags
    unknown = Uncertainty(np.zeros((size, size)), space.directions / np.sqrt(FLAT))
    if not np.isfinite(convergence.gain_left):
        return unknown, flags

    information, prior = (
        basis.T @ each @ basis for each in (convergence.curvature.information, space.precision)
    )
    scores, ruler = (
        convergence.curvature.scores @ basis,
        _fair_ruler(objective, at, basis, information),
    )
    posterior, flat = _inverse(information + prior, ruler)
    if errors == "sandwich":
        # Without the prior in the meat, the error in a flat direction would collapse.
        covariance = people.score_variance(scores @ posterior) + posterior @ prior @ posterior
    elif errors == "hessian":
        covariance = posterior
    else:
        covariance, also_flat = _inverse(
            (scores.T * people.history_weights) @ scores + prior, ruler
        )
        flat = np.vstack([flat, also_flat])

    own = Uncertainty(*_inverse(information, ruler, either_sign=space.prior is not None))
    no_information = np.isnan(
        own.std_errors(basis) + Uncertainty(covariance, flat).std_errors(basis)
    )
    if space.prior:
        part, whole = (
            np.diag(basis @ x @ basis.T) for x in (posterior @ prior @ posterior, posterior)
        )
        flags |= dict.fromkeys(names[part > whole / 2].tolist(), "set by the prior")
    flags |= dict.fromkeys(names[no_information].tolist(), "not identified")
    if not space.prior and len(own.flat):
        running = _running_off(objective, at, own.flat @ basis.T, no_information)
        flags |= dict.fromkeys(names[running].tolist(), "runs off")
    if not convergence.converged:
        return unknown, flags
    directions = basis.T @ space.directions
    return Uncertainty(directions.T @ covariance @ directions, flat @ directions), flags


def _fair_ruler(
    objective: Objective, at: Evaluation, basis: np.ndarray, information: Square
) -> Square:
    """A direction may look flat only because its scale is too small. If the likelihood bears out
    its curvature, its unit becomes long enough to show that."""
    ruler = basis.T @ objective.space.ruler @ basis
    values, axes = scipy.linalg.eigh(information, ruler)
    doubtful = np.flatnonzero((values > ROUNDING * values.max()) & (values <= FLAT) & (values > 0))
    if not len(doubtful):
        return ruler
    likelihood, weights = objective.with_prior(None), np.ones(len(values))
    at = likelihood(at.point)
    for each in doubtful:
        if likelihood.curves_evenly(at, basis @ axes[:, each], values[each], within=2):
            weights[each] = values[each] / FLAT / 100
    return (ruler @ axes * weights) @ (ruler @ axes).T if (weights < 1).any() else ruler


def _running_off(
    objective: Objective, at: Evaluation, flat: np.ndarray, suspects: np.ndarray
) -> np.ndarray:
    """Those for which the likelihood is flat here, but not everywhere: it falls one way and not
    the other, or it has led them far along a curved ridge."""
    space, running = objective.space, np.zeros_like(suspects)
    travelled = at.point - space.point(space.given)

    def falls(move: Point) -> list[bool]:
        found = []
        for side in move, -move:
            ends = (at.point + side / 2**halvings for halvings in range(30))
            end = next(filter(space.allows, ends), at.point)
            found.append(objective.anywhere(end).value < at.value - NOTABLE)
        return found

    spread = flat.T @ flat * FLAT  # times the ruler, it projects a move on the flat directions
    endless = any(sum(falls(spread @ space.ruler @ x)) == 1 for x in (travelled, at.point))
    for own in np.flatnonzero(suspects & (np.diag(spread) > 0)):
        back = max(abs(travelled[own]), abs(at.point[own]))  # to its start, or to zero
        move = spread[own] / spread[own, own] * back
        sides = sum(falls(move)) or sum(falls(FAR * move))
        far = abs(travelled[own]) > FAR * np.sqrt(spread[own, own])
        running[own] = sides == 1 or (sides == 2 and (far or endless))
    return running


def _inverse(matrix: Square, ruler: Square, either_sign: bool = False) -> tuple[Square, np.ndarray]:
    """The inverse over the directions that curve, and those that do not. Nothing is ridged.

    At a posterior's maximum the likelihood itself may curve upward, which is not flatness.
    """
    values, vectors = scipy.linalg.eigh(matrix, ruler)
    values = np.abs(values) if either_sign else values
    curved = values > max(FLAT, ROUNDING * values.max())
    inverse = (vectors[:, curved] / values[curved]) @ vectors[:, curved].T
    return inverse, vectors[:, ~curved].T / np.sqrt(FLAT)
