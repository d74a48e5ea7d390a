"""Standard errors at a maximum, and the parameters that the data do not pin down."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.linalg
from jaxtyping import Float

from dpsjax.layout.people import People
from dpsjax.optimise.convergence import Convergence
from dpsjax.optimise.space import Space, Square

Errors = Literal["sandwich", "hessian", "outer_product"]
Flag = Literal["fixed", "on a bound", "runs off", "not identified", "set by the prior"]

FLAT = 1e-4  # curvature below this means a standard error of over 100 scales
FAR = 10  # scales from the start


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
    space: Space, convergence: Convergence, people: People, errors: Errors
) -> tuple[Uncertainty, dict[str, Flag]]:
    """Errors hold parameters that sit on a bound there. Away from a maximum there are none."""
    point, size = convergence.at.point, len(space.names)
    inside = (point > space.lower) & (point < space.upper)
    flags: dict[str, Flag] = dict.fromkeys(np.array(space.names)[~space.free].tolist(), "fixed")
    names = np.array(space.free_names, dtype=str)
    flags |= dict.fromkeys(names[~inside].tolist(), "on a bound")
    if not inside.any():
        return Uncertainty(np.zeros((size, size)), np.zeros((0, size))), flags
    unknown = Uncertainty(np.zeros((size, size)), space.directions / np.sqrt(FLAT))
    if not np.isfinite(convergence.gain_left):
        return unknown, flags

    block = np.ix_(inside, inside)
    metric, prior = space.metric[block], space.precision[block]
    information, scores = (
        convergence.curvature.information[block],
        convergence.curvature.scores[:, inside],
    )
    posterior, flat = _inverse(information + prior, metric)
    if errors == "sandwich":
        # Without the prior in the meat, the error in a flat direction would collapse.
        covariance = posterior @ (people.score_variance(scores) + prior) @ posterior
    elif errors == "hessian":
        covariance = posterior
    else:
        covariance, also_flat = _inverse(
            (scores.T * people.history_weights) @ scores + prior, metric
        )
        flat = np.vstack([flat, also_flat])

    unit = np.eye(len(metric))
    own = Uncertainty(*_inverse(information, metric, either_sign=space.prior is not None))
    no_information = np.isnan(own.std_errors(unit) + Uncertainty(covariance, flat).std_errors(unit))
    if space.prior:
        from_prior = np.diag(posterior @ prior @ posterior) > np.diag(posterior) / 2
        flags |= dict.fromkeys(names[inside][from_prior].tolist(), "set by the prior")
    flags |= dict.fromkeys(names[inside][no_information].tolist(), "not identified")
    if not space.prior:
        far = np.abs(point - space.point(space.given))[inside] > FAR
        flags |= dict.fromkeys(names[inside][no_information & far].tolist(), "runs off")
    if not convergence.converged:
        return unknown, flags
    directions = space.directions[inside]
    return Uncertainty(directions.T @ covariance @ directions, flat @ directions), flags


def _inverse(
    matrix: Square, metric: Square, either_sign: bool = False
) -> tuple[Square, np.ndarray]:
    """The inverse over the directions that curve, and those that do not. Nothing is ridged.

    At a posterior's maximum the likelihood itself may curve upward, which is not flatness.
    """
    values, vectors = scipy.linalg.eigh(matrix, metric)
    values = np.abs(values) if either_sign else values
    curved = values > max(FLAT, 1e-13 * values.max())
    inverse = (vectors[:, curved] / values[curved]) @ vectors[:, curved].T
    return inverse, vectors[:, ~curved].T / np.sqrt(FLAT)
