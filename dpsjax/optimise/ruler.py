"""How far apart two sets of parameters are, as measured from the scores.

A step of length 1 moves a typical person's log-likelihood by a half, as a unit of utility does.
Since the scores' correlations count, a covariate's zero changes lengths no more than its unit does.
"""

import numpy as np

from dpsjax.optimise.criterion import Criterion, Theta

NO_SLOPE = 1e-13
COLLINEAR = 3e-14  # an eigenvalue of the scores' correlations that is only rounding


def power_of_two(scale: np.ndarray) -> np.ndarray:
    """Dividing by it loses nothing, so a bound or a fixed value comes back exactly."""
    return 2.0 ** np.round(np.log2(scale))


def scales_and_ruler(
    criterion: Criterion, theta: Theta, unset: np.ndarray, fallback: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scales of the `unset` parameters, and squared lengths in those scales.

    A parameter's types are measured together, so that it does not matter if they are alike here,
    or if one has no people. A direction with no slope at all gets an ordinary length, and such a
    parameter its `fallback` scale.
    """
    model = criterion.model
    owners = [
        (at, k) for at, x in enumerate(model.parameters) for k, _ in enumerate(model.labels(x))
    ]
    owner, type_ = np.array(owners)[unset[: len(owners)]].T
    owner = np.unique(owner, return_inverse=True)[1]
    members = np.arange(owner.max() + 1)[:, None] == owner
    information = criterion.mean_information(theta, members @ np.eye(len(theta))[unset])
    size = np.sqrt(np.diag(information))
    sloped = size > NO_SLOPE
    scale = np.where(sloped, 0.5 / np.where(sloped, size, 1), (members * fallback).max(axis=1))

    correlation = np.eye(len(size))
    if sloped.any():
        block = np.ix_(sloped, sloped)
        values, vectors = np.linalg.eigh(information[block] / np.outer(size, size)[block])
        correlation[block] = (vectors * _without_zeros(values, vectors)) @ vectors.T

    # The mean over the types of the squared change in that type's parameters.
    typed, count = members.sum(axis=1)[owner] > 1, model.types.count
    concerns = np.where(typed, type_ == np.arange(count)[:, None], True) * 1.0
    ruler = correlation[np.ix_(owner, owner)] * (concerns.T @ concerns) / count
    stretch = np.where(typed, np.sqrt(count), 1)
    return scale[owner] * stretch, ruler * np.outer(stretch, stretch)


def _without_zeros(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """A unit along a direction with no slope moves each parameter in it as far as other units do.

    With age, birth year and an intercept, the intercept would otherwise hide the part that age has.
    """
    null = values <= COLLINEAR
    part, usual = (vectors[:, null] ** 2).sum(axis=1), vectors[:, ~null] ** 2 @ (1 / values[~null])
    involved = (part > 1e-12) & (usual > 0)
    return np.where(null, max((part[involved] / usual[involved]).min(initial=1), 1e-9), values)
