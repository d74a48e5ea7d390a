"""Linear limits on several parameters at once, and the geometry of moving among them."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.optimize import nnls

Normals = Float[np.ndarray, "wall free"]

TOUCHING = 1e-10  # in scales
ROUNDING = 1e-13


class Walls(NamedTuple):
    """Points with `normals @ point` at least `limits`, or equal to them where `exact`."""

    normals: Normals
    limits: np.ndarray
    exact: np.ndarray

    @classmethod
    def of(cls, normals: Normals, limits: np.ndarray, exact: np.ndarray | bool = False) -> "Walls":
        """With normals of length 1. Those of no length drop out."""
        lengths = np.linalg.norm(normals, axis=1)
        kept, exact = lengths > 0, np.broadcast_to(exact, lengths.shape)
        return cls(normals[kept] / lengths[kept, None], limits[kept] / lengths[kept], exact[kept])

    @classmethod
    def none(cls, size: int) -> "Walls":
        return cls.of(np.zeros((0, size)), np.zeros(0))

    @classmethod
    def box(cls, lower: np.ndarray, upper: np.ndarray) -> "Walls":
        unit, pinned = np.eye(len(lower)), lower == upper
        both = cls(np.vstack([unit, -unit]), np.r_[lower, -upper], np.r_[pinned, pinned])
        return both.only(np.isfinite(both.limits))

    @property
    def involved(self) -> np.ndarray:
        """[free], boolean."""
        return np.abs(self.normals).sum(axis=0) > 0

    def joined(self, other: "Walls") -> "Walls":
        return Walls(*map(np.concatenate, zip(self, other, strict=True)))

    def only(self, chosen: np.ndarray) -> "Walls":
        return Walls(*(each[chosen] for each in self))

    def slack(self, point: np.ndarray) -> np.ndarray:
        return self.normals @ point - self.limits

    def touched(self, point: np.ndarray) -> "Walls":
        return self.only(self.exact | (self.slack(point) < TOUCHING))

    def allow(self, point: np.ndarray, tolerance: float = ROUNDING) -> bool:
        slack, sizes = self.slack(point), 1 + np.abs(self.normals) @ np.abs(point)
        return bool((np.where(self.exact, np.abs(slack), -slack) <= tolerance * sizes).all())

    def nearest(self, point: np.ndarray) -> np.ndarray:
        """The closest point that they allow, if any: Lawson and Hanson's least distance."""
        level, rest = self.only(self.exact), self.only(~self.exact)
        if len(level.limits):
            point = point - np.linalg.lstsq(level.normals, level.slack(point))[0]
        if rest.allow(point):
            return point
        basis, short = along(level.normals), -rest.slack(point)
        size = short.max()
        # Rounding must not empty a region that is a single point.
        short -= ROUNDING / 100 * (1 + np.abs(rest.normals) @ np.abs(point))
        matrix, target = (
            np.vstack([(rest.normals @ basis).T, short / size]),
            np.eye(basis.shape[1] + 1)[-1],
        )
        miss = matrix @ nnls(matrix, target, maxiter=30 * len(short))[0] - target
        return point - size * basis @ miss[:-1] / miss[-1] if miss[-1] < -ROUNDING else point

    def forces(self, gradient: np.ndarray) -> np.ndarray:
        """Lagrange's multipliers: how hard the gradient presses on each wall, if it touches all."""
        if not len(self.limits):
            return np.zeros(0)
        level = self.normals[self.exact]
        basis, forces = along(level), np.zeros(len(self.limits))
        if basis.size and not self.exact.all():
            matrix = (self.normals[~self.exact] @ basis).T
            matrix[np.abs(matrix) < ROUNDING] = 0
            forces[~self.exact] = nnls(matrix, -gradient @ basis, maxiter=30 * len(forces))[0]
        return forces

    def holding(self, gradient: np.ndarray) -> np.ndarray:
        return self.exact | (self.forces(gradient) > 0)


def along(normals: Normals) -> Float[np.ndarray, "free direction"]:
    """An orthonormal basis of the moves that stay on these walls.

    Coordinates that no wall involves keep their own axes, and those that cannot move get zeros.
    """
    involved, unit = np.abs(normals).sum(axis=0) > 0, np.eye(normals.shape[1])
    if not involved.any():
        return unit
    within = scipy.linalg.null_space(normals[:, involved], rcond=1e-10)
    within[np.linalg.norm(within, axis=1) < 1e-10] = 0
    return np.hstack([unit[:, ~involved], unit[:, involved] @ within])
