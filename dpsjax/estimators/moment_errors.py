"""How sampling makes moments miss together, and what follows for errors and the test of fit."""

import functools
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy import sparse
from scipy.special import chdtrc

from dpsjax.optimise.inference import Uncertainty
from dpsjax.solver.occupancy import Occupancy
from dpsjax.solver.persistence import products_with_the_past
from dpsjax.solver.solver import Solver

Samples = Literal["panel", "cross_sections", "independent"]
SAMPLES = get_args(Samples)
Noise = Float[np.ndarray, "moment moment"]  # the covariance of the moments over their std_errors
NOTABLE = 1.1  # a ratio of variances


def noise_of(
    solver: Solver,
    occupancy: Occupancy,
    weights: np.ndarray,
    theta: np.ndarray,
    sums: sparse.csr_array,
    errors: np.ndarray,
    samples: Samples | None,
) -> tuple[list[Noise], np.ndarray]:
    """Under each way of sampling that is left open; and the moments whose errors were too small.

    The model gives the correlations. A moment is a ratio of sums over people, so a person moves it
    by the sum, over their selected periods, of the expression less its mean.
    """
    count = len(errors)
    found, pooled = {"independent": np.eye(count)}, np.zeros(count, bool)
    if samples == "independent":
        return [found[samples]], pooled
    mass = occupancy.at(theta)[:-1].clip(0)
    totals, selected = sums[:count, :-1], sums[count:, :-1]
    size = selected @ mass
    means = totals @ mass / size
    terms = sparse.diags_array(1 / size) @ (totals - sparse.diags_array(means) @ selected)
    within = (terms @ sparse.diags_array(mass) @ terms.T).toarray()
    varies = np.diag(within) * size > 1e-20 * means**2  # and not by rounding alone
    found["cross_sections"] = _correlation(within, varies)
    if samples != "cross_sections":
        past = products_with_the_past(solver, occupancy, weights, theta, terms)
        panel = within + past + past.T
        variances = np.diag(panel), np.diag(within)
        stretch = _for_pooled_periods(*variances, errors, varies, weights.sum())
        varies &= variances[0] > 1e-10 * variances[1]
        found["panel"] = _correlation(panel, varies) * np.outer(stretch, stretch)
        pooled = stretch > 1
    return [found[samples]] if samples else list(found.values()), pooled


def _correlation(covariance: np.ndarray, varies: np.ndarray) -> Noise:
    """A moment that the model makes certain goes with no other."""
    scale = varies / np.sqrt(np.where(varies, np.diag(covariance), 1))
    return covariance * np.outer(scale, scale) + np.diag(~varies)


def _for_pooled_periods(
    clustered: np.ndarray, plain: np.ndarray, errors: np.ndarray, varies: np.ndarray, people: float
) -> np.ndarray:
    """What to multiply each error by, if it was computed as though rows were independent.

    An error implies a number of people, and too many if it is of that kind. Moments for which
    clustering makes no difference show the true number; without any, the table of people does.
    """
    ratio = np.divide(clustered, plain, out=np.ones_like(plain), where=varies).clip(0)
    implied = clustered / errors**2
    if (alike := varies & (ratio < NOTABLE) & (ratio > 1 / NOTABLE)).any():
        people = np.median(implied[alike])
    return np.sqrt(np.where((ratio > NOTABLE) & (implied > people * np.sqrt(ratio)), ratio, 1))


def widened(uncertainty: Uncertainty, jacobian: np.ndarray, noises: list[Noise]) -> Uncertainty:
    """From the errors of independent moments, to a sandwich that is wide enough for each noise."""
    response = uncertainty.covariance @ jacobian.T
    sandwiches = [response @ noise @ response.T for noise in noises]
    return replace(uncertainty, covariance=functools.reduce(_covering, sandwiches))


def _covering(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A covariance that gives every quantity at least the variance that either gives it.

    On axes along which both are uncorrelated it has the larger variance, so units do not matter.
    """
    scale = np.sqrt(np.diag(first + second).clip(0))
    scale[scale == 0] = 1
    sizes, axes = np.linalg.eigh((first + second) / np.outer(scale, scale))
    kept = sizes > 1e-14
    whiten = axes[:, kept] / np.sqrt(sizes[kept]) / scale[:, None]
    shares, turn = np.linalg.eigh(whiten.T @ first @ whiten)
    back = (axes[:, kept] * np.sqrt(sizes[kept]) * scale[:, None]) @ turn
    return (back * np.maximum(shares, 1 - shares)) @ back.T


def p_value(distance: float, jacobian: np.ndarray, noise: Noise) -> float:
    """The chance of so large a minimum distance if the model is true.

    It is a weighted sum of chi-squares. One chi-square with the same three cumulants stands in for
    it, and is exact for equal weights. Inverting the noise instead would magnify any rounding.
    """
    spare = scipy.linalg.null_space(jacobian.T, rcond=1e-7)
    sizes = np.linalg.eigvalsh(spare.T @ noise @ spare).clip(0)
    if sizes.sum() < 1e-8:  # the spare moments repeat others, so nothing is tested
        return 1.0
    first, second, third = (np.sum(sizes**power) for power in (1, 2, 3))
    degrees = second**3 / third**2
    return float(chdtrc(degrees, max((distance - first) * second / third + degrees, 0)))
